package admin

import (
	"context"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/gofiber/fiber/v2"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// maxJSON is the most bytes in a JSON body, unless a route says otherwise.
const maxJSON = 1 << 20

// httpRoute is an entry of the table.
type httpRoute struct {
	// method may list several, separated by commas.
	method, path string
	auth         auth
	// summary is empty for a route that /openapi.json leaves out, such as a page.
	summary string
	query   []queryParameter
	// in and out are the types of the bodies, or nil. []byte stands for raw bytes.
	in, out reflect.Type
	status  int
	anyHost bool
	// strangers, if set, names the group in which a request that needs no credential is counted.
	strangers func(*request) string
	handle    func(*request) error
}

func (rt httpRoute) methods() []string { return strings.Split(rt.method, ",") }

// changesRules reports whether the route may change who can make or approve a business call.
func (rt httpRoute) changesRules() bool {
	return rt.method != http.MethodGet && slices.Contains([]access.Permission{
		access.ClientsWrite, access.RoutesWrite, access.ConnectionsWrite, access.OperatorsWrite,
	}, access.Permission(rt.auth.needs))
}

// rawRoute declares a route whose handler writes its own response. The pattern is
// a method, a path and any query parameters: "GET /things/:id?after&limit". See parseQuery.
func rawRoute(pattern string, a auth, summary string, handle func(*request) error) httpRoute {
	method, target, _ := strings.Cut(pattern, " ")
	path, query, _ := strings.Cut(target, "?")
	return httpRoute{method: method, path: path, query: parseQuery(query), auth: a, summary: summary, status: http.StatusOK, handle: handle}
}

// noContent is the reply of a route that answers 204.
type noContent struct{}

// jsonRoute declares a route that answers with JSON.
func jsonRoute[Out any](pattern string, a auth, summary string, handle func(*request) (Out, error)) httpRoute {
	rt := rawRoute(pattern, a, summary, func(r *request) error {
		out, err := handle(r)
		if err != nil || r.Response().StatusCode() == http.StatusNoContent {
			return err
		}
		return r.JSON(out)
	})
	if rt.out = reflect.TypeFor[Out](); rt.out == reflect.TypeFor[noContent]() {
		rt.out, rt.status = nil, http.StatusNoContent
	}
	return rt
}

// bodyRoute declares a route that takes strict JSON and answers with JSON. Each key
// of In that is not marked omitempty is required, and those in nullable may be null.
func bodyRoute[In, Out any](pattern string, a auth, summary string, handle func(*request, In) (Out, error), nullable ...string) httpRoute {
	return jsonRoute(pattern, a, summary, func(r *request) (out Out, err error) {
		var in In
		if err := r.decode(&in, nullable...); err != nil {
			return out, err
		}
		return handle(r, in)
	}).withBody(*new(In))
}

// withBody documents the body of a route that reads it itself.
func (rt httpRoute) withBody(example any) httpRoute {
	rt.in = reflect.TypeOf(example)
	return rt
}

func (rt httpRoute) onAnyHost() httpRoute {
	rt.anyHost = true
	return rt
}

func (rt httpRoute) countedIn(group func(*request) string) httpRoute {
	rt.strangers = group
	return rt
}

func (rt httpRoute) withStatus(status int) httpRoute {
	rt.status = status
	return rt
}

// Most handlers only call a store. These adapters make the handler from the store's method, and are named for
// what it takes: the caller, the name or number that is the path's one parameter, and an input, which is a body or a page.

func noArguments[Out any](method func(context.Context) (Out, error)) func(*request) (Out, error) {
	return func(r *request) (Out, error) { return method(r.ctx) }
}

func withCaller[Out any](method func(context.Context, access.Caller) (Out, error)) func(*request) (Out, error) {
	return func(r *request) (Out, error) { return method(r.ctx, r.caller) }
}

func withName[Out any](method func(context.Context, access.Caller, string) (Out, error)) func(*request) (Out, error) {
	return func(r *request) (Out, error) { return method(r.ctx, r.caller, r.name()) }
}

func withNumber[Out any](method func(context.Context, access.Caller, int64) (Out, error)) func(*request) (Out, error) {
	return func(r *request) (Out, error) { return method(r.ctx, r.caller, r.intParam(r.Route().Params[0])) }
}

func withInput[In, Out any](method func(context.Context, access.Caller, In) (Out, error)) func(*request, In) (Out, error) {
	return func(r *request, in In) (Out, error) { return method(r.ctx, r.caller, in) }
}

func withNameAndInput[In, Out any](method func(context.Context, access.Caller, string, In) (Out, error)) func(*request, In) (Out, error) {
	return func(r *request, in In) (Out, error) { return method(r.ctx, r.caller, r.name(), in) }
}

// pagedBy adapts a list that the named query parameter filters.
func pagedBy[Out any](filter string, method func(context.Context, access.Caller, string, page.Request) (Out, error)) func(*request) (Out, error) {
	return paged(func(r *request, p page.Request) (Out, error) { return method(r.ctx, r.caller, r.query(filter), p) })
}

func deletion(method func(context.Context, access.Caller, string) error) func(*request) (noContent, error) {
	return func(r *request) (noContent, error) { return noContent{}, method(r.ctx, r.caller, r.name()) }
}

func deletionAtRevision(method func(ctx context.Context, by access.Caller, name, revision string) error) func(*request) (noContent, error) {
	return func(r *request) (noContent, error) {
		return noContent{}, method(r.ctx, r.caller, r.name(), r.query("revision"))
	}
}

// handler checks the Host header, admits the request and its caller, checks the query, runs the route, and records the request.
func (s *Server) handler(rt httpRoute) fiber.Handler {
	return func(c *fiber.Ctx) error {
		began := time.Now()
		r := &request{Ctx: c, ctx: s.working, server: s, route: &rt, socket: c.Context().Conn().(*socket)}
		var err error
		// Webhooks and health probes may use any Host header, since they are signed or reveal nothing.
		if !rt.anyHost {
			err = r.checkHost()
		}
		if err == nil {
			err = s.admission.admit(r, rt)
		}
		if err == nil {
			err = rt.checkQuery(r)
		}
		if err == nil {
			c.Status(rt.status)
			if err = rt.handle(r); err == nil && rt.changesRules() {
				s.business.ReviewRules(r.ctx)
			}
		}
		if r.throttleRefusal && fault.Code(err) != "" && !s.anonymous.charge(r.clientAddress()) {
			err = errThrottled
		}
		s.auditRefusal(r, rt, err)
		if err != nil {
			err = s.writeError(c, err)
		}
		if !r.known {
			// A stranger who does not read the response can be evicted. A caller's request counts until it is written.
			r.socket.rest(bufferedSocket)
		}
		if s.draining() {
			// The host is stopping, and would otherwise close this connection during a later request.
			c.Context().SetConnectionClose()
		}
		s.metrics.observe(rt, c.Response().StatusCode(), time.Since(began))
		if s.log.Enabled(s.working, slog.LevelDebug) {
			s.log.Debug("request", "request_id", requestID(c), "method", c.Method(), "route", rt.path,
				"status", c.Response().StatusCode(), "operator", r.caller.Name, "took", time.Since(began))
		}
		return err
	}
}
