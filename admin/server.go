// Package admin is a host's HTTP server: the API, the webhook addresses and the
// panel's pages. It holds no SQL and few rules.
//
// Each HTTP route is one entry in a table (table.go), from which come its
// authentication, its body limit and its part of /openapi.json. The table is
// made of parts, one to a file, and New gives each part only the stores that it
// uses. A handler gets a request whose caller is already known (auth.go), and
// passes that caller to a store. admit.go bounds the requests in flight, and listener.go the memory of idle sockets.
package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/gofiber/fiber/v2"
	"github.com/gofiber/fiber/v2/middleware/recover"
	"github.com/valyala/fasthttp"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

const (
	headerTimeout = 15 * time.Second
	// maxHeaders leaves room for the cookies of a sign-in proxy. The read buffer must also hold the request's first line.
	maxHeaders = 64 << 10
	readBuffer = maxHeaders + 8<<10
	// drainTimeout is how long requests in flight get to finish when the server stops.
	drainTimeout = 10 * time.Second
)

// Server serves one host.
type Server struct {
	version, publicURL, publicName string
	trustedProxies                 []netip.Prefix
	log                            *slog.Logger
	draining                       func() bool
	// These three identify callers. The sign-in pages also ask operators whether any account exists.
	operators *operator.Store
	audit     *audit.Log
	clients   *route.Store
	sessions  *session.Store
	// business reviews the open approvals after a change of the rules.
	business *business.Hub

	app     *fiber.App
	routes  []httpRoute
	origins *http.CrossOriginProtection
	metrics *metrics
	// anonymous limits the requests that need no credential.
	anonymous *throttle
	admission *admission
	// stopping ends long polls and streams as soon as the server stops. working ends other requests after drainTimeout.
	stopping, working    context.Context
	stop, cancelRequests context.CancelFunc
}

// apiRoutes is the only place that hands out the host's parts.
func apiRoutes(h *host.Host) []httpRoute {
	return slices.Concat(
		webhookAPI{h.Connections, newThrottle(10, 100)}.routes(),
		operatorAPI{h.Operators, h.Audit}.routes(),
		newConnectorAPI(h).routes(),
		connectionAPI{h.Connections, h.Logs, h.Inbox, h.Catalog}.routes(),
		messageAPI{h.Inbox, h.Outbox, h.Agent}.routes(),
		conversationAPI{h.Attention, h.Outbox}.routes(),
		fileAPI{h.Connections, h.Outbox}.routes(),
		clientAPI{h.Routes, h.Business}.routes(),
		routeAPI{h.Routes, h.Business}.routes(),
		toolsetAPI{h.Business}.routes(),
		tryAPI{h.Business, h.Gate}.routes(),
		authorizeAPI{h.Routes}.routes(),
		localAgentAPI{h.Business, h.Gate}.routes(),
		mcpAPI{h.Business, h.Gate, h.Agent}.routes(),
		sessionAPI{h.Sessions, h.Agent}.routes(),
		approvalAPI{h.Gate, h.Approvals}.routes(),
		eventAPI{h.Events}.routes(),
		engineAPI{h.Agent, h.Connections}.routes(),
		agentAPI{h.Agent, h.Configure, h.Sessions}.routes(),
		chatAPI{h.Agent, h.Controls}.routes(),
		driveAPI{h.Sessions, h.Drive}.routes(),
		controlAPI{h.Controls, h.Guide, h.Network, h.Lifecycle}.routes(),
		maintenanceAPI{h.Maintenance}.routes(),
	)
}

// New returns a server for the host. version is the binary's.
func New(h *host.Host, version string) (*Server, error) {
	s := &Server{
		version: version, publicURL: h.PublicURL, trustedProxies: h.TrustedProxies, log: h.Log, draining: h.Draining,
		operators: h.Operators, audit: h.Audit, clients: h.Routes, sessions: h.Sessions, business: h.Business,
		origins: http.NewCrossOriginProtection(), metrics: newMetrics(h.Maintenance, h.Business, h.Connections, h.Log), anonymous: newThrottle(5, 100),
	}
	s.working, s.cancelRequests = context.WithCancel(context.Background())
	s.stopping, s.stop = context.WithCancel(s.working)
	public, err := url.Parse(h.PublicURL)
	if err = errors.Join(err, s.origins.AddTrustedOrigin(h.PublicURL)); err != nil {
		return nil, err
	}
	if s.admission, err = newAdmission(); err != nil {
		return nil, err
	}
	s.publicName = strings.ToLower(public.Hostname())
	s.app = newApp(s.writeError)
	s.app.Use(setDefaultHeaders, limitHeaders, recover.New(recover.Config{EnableStackTrace: true}), s.refuseWhileHeld(h.Held))
	s.routes = slices.Concat(apiRoutes(h), s.healthRoutes(h.Ready), pageRoutes())
	for _, rt := range s.routes {
		if rt.auth.identify == nil {
			return nil, errors.New("the route " + rt.path + " does not say who may call it")
		}
		for _, method := range rt.methods() {
			s.app.Add(method, rt.path, s.handler(rt))
		}
	}
	return s, nil
}

// newApp returns the HTTP server, with no routes. A socket sets its own deadlines for writing.
func newApp(writeError fiber.ErrorHandler) *fiber.App {
	app := fiber.New(fiber.Config{
		Immutable: true, CaseSensitive: true, DisableStartupMessage: true, ErrorHandler: writeError,
		// A body is read only once its caller is known, and then within its route's limit.
		StreamRequestBody: true, BodyLimit: prefetched, DisablePreParseMultipartForm: true,
		ReadBufferSize: readBuffer, ReadTimeout: headerTimeout, IdleTimeout: parkAfter,
	})
	app.Server().Handler = closeUnlessRead(app.Server().Handler)
	app.Server().ConnState = func(conn net.Conn, state fasthttp.ConnState) {
		switch s := conn.(*socket); state {
		case fasthttp.StateActive:
			s.idle.Store(false)
			s.rest(bufferedSocket)
		case fasthttp.StateIdle:
			s.idle.Store(true)
			s.rest(silentSocket)
		}
	}
	return app
}

// Serve answers requests until ctx ends, and then lets those in flight finish.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	defer s.cancelRequests()
	listener = newSocketListener(listener, s.admission)
	served := make(chan error, 1)
	go func() { served <- s.app.Listener(listener) }()
	select {
	case err := <-served:
		listener.Close()
		return err
	case <-ctx.Done():
	}
	s.stop()
	if err := s.app.ShutdownWithTimeout(drainTimeout); err != nil {
		s.log.Warn("some requests did not finish before the stop", "error", err)
	}
	listener.Close() // Shutdown misses a listener that was not being served yet.
	<-served
	return nil
}

// setDefaultHeaders sets the security headers and the request id. Pages replace the content policy with their own.
func setDefaultHeaders(c *fiber.Ctx) error {
	c.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox")
	c.Set("X-Content-Type-Options", "nosniff")
	c.Set("Referrer-Policy", "same-origin")
	c.Set("Cache-Control", "no-store")
	c.Set(fiber.HeaderXRequestID, rand.Text()[:16])
	return c.Next()
}

var errLargeHeaders = fault.New(http.StatusRequestHeaderFieldsTooLarge, "headers_too_large",
	"the request's headers are larger than %d KiB, or %d KiB with its address; in a browser, clear this site's cookies", maxHeaders>>10, readBuffer>>10)

func limitHeaders(c *fiber.Ctx) error {
	if len(c.Request().Header.RawHeaders()) > maxHeaders+len("\r\n") {
		return errLargeHeaders
	}
	return c.Next()
}

// closeUnlessRead closes the connection if the body was not read, so that it is not parsed as the next request.
// It wraps Fiber, which answers an unknown method before any middleware.
func closeUnlessRead(next fasthttp.RequestHandler) fasthttp.RequestHandler {
	return func(c *fasthttp.RequestCtx) {
		next(c)
		if length := c.Request.Header.ContentLength(); (length > 0 || length == chunked) && c.UserValue(bodyRead{}) == nil {
			c.SetConnectionClose()
		}
	}
}

// requestID is also in the log line of anything that went wrong with the request.
func requestID(c *fiber.Ctx) string { return c.GetRespHeader(fiber.HeaderXRequestID) }

// writeError answers with the error as a JSON fault, or with an HTML page if a browser asked for an unknown address.
func (s *Server) writeError(c *fiber.Ctx, err error) error {
	if wantsUnknownPage(c, err) {
		return s.handler(rawRoute("GET /*", public, "", unknownPage))(c)
	}
	if _, unread := errors.AsType[*fiber.Error](err); unread && c.Context().Conn().(*socket).evicted.Load() {
		err = errBusy
	}
	status, f := s.toFault(err, "request_id", requestID(c), "method", c.Method(), "route", c.Route().Path)
	switch status {
	case http.StatusServiceUnavailable, http.StatusTooManyRequests:
		c.Set("Retry-After", "5")
	case http.StatusUnauthorized:
		c.Set("WWW-Authenticate", "Bearer")
	}
	return c.Status(status).JSON(f)
}

// toFault returns the status and fault that the caller may see. An internal error's text is hidden.
// Whatever is not the caller's own mistake is logged, with the attributes in where.
func (s *Server) toFault(err error, where ...any) (status int, _ *fault.Error) {
	f, isFault := errors.AsType[*fault.Error](err)
	routing, isRouting := errors.AsType[*fiber.Error](err)
	switch {
	case isFault:
	case isRouting && (routing.Code == http.StatusNotFound || routing.Code == http.StatusMethodNotAllowed):
		f = fault.New(fault.NotFound, "not_found", "there is no such route; /openapi.json lists them")
	case isRouting && routing.Code == http.StatusRequestHeaderFieldsTooLarge:
		f = errLargeHeaders
	case isRouting:
		return routing.Code, fault.Request("", "the request cannot be read: %s", http.StatusText(routing.Code))
	default:
		if f = host.Outage(err); f == nil {
			s.log.Error("a request failed", append(where, "error", err)...)
			return http.StatusInternalServerError, &fault.Error{Code: "internal", Message: "the host failed; its log has the cause"}
		}
	}
	switch {
	case errors.Is(err, errBusy):
		s.log.Warn("too many requests are in flight, and some are refused", where...)
	case f.Kind.Status() >= http.StatusInternalServerError && !errors.Is(fault.Cause(err), context.Canceled):
		s.log.Warn("a request failed", append(where, "status", f.Kind.Status(), "error", fault.Cause(err))...)
	}
	return f.Kind.Status(), f
}
