package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/netutil"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const maxRefusals = 5

// discardLog keeps a command's traffic out of the host's log.
var discardLog = log.New(io.Discard, "", 0)

// proxy is the HTTP proxy of one run.
type proxy struct {
	// run ends with the run. Tunnels use it, because a request's context also ends on a half-close.
	run     context.Context
	dialJob func(context.Context, string, uint16) (net.Conn, error)
	forward *httputil.ReverseProxy
	// serving is read-locked by each request, so that serveProxy can wait for them all.
	serving sync.RWMutex

	mu      sync.Mutex
	refused []string
}

// serveProxy serves until ctx ends, closes every connection, and returns what dial refused.
func serveProxy(ctx context.Context, listener net.Listener, dial func(context.Context, string, uint16) (net.Conn, error), connections int) []string {
	p := &proxy{run: ctx, dialJob: dial}
	p.forward = &httputil.ReverseProxy{
		// Forward the query as it is. By default, ReverseProxy drops parameters that it cannot parse.
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport:     p,
		FlushInterval: -1,
		ErrorLog:      discardLog,
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, err error) { writeError(w, err) },
	}
	server := &http.Server{
		Handler: p, ErrorLog: discardLog, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	var accepting sync.WaitGroup
	accepting.Go(func() { _ = server.Serve(netutil.LimitListener(listener, connections)) })
	<-ctx.Done()
	server.Close()
	accepting.Wait()
	p.serving.Lock()
	defer p.serving.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.refused)
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.serving.RLock()
	defer p.serving.RUnlock()
	switch {
	case p.run.Err() != nil:
		http.Error(w, "the run has ended", http.StatusServiceUnavailable)
	case r.Method == http.MethodConnect:
		p.tunnel(w, r)
	case r.URL.Scheme == "http" && r.URL.Host != "":
		p.forward.ServeHTTP(w, r)
	default:
		http.Error(w, "this is a proxy: send CONNECT, or a whole http:// URL", http.StatusBadRequest)
	}
}

// refusal is an error from the job's Dial.
type refusal struct{ error }

func writeError(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if _, refused := errors.AsType[refusal](err); refused {
		status = http.StatusForbidden
	}
	http.Error(w, fault.Plain(err), status)
}

func (p *proxy) dial(ctx context.Context, host, portText string) (conn net.Conn, err error) {
	port, err := strconv.ParseUint(portText, 10, 16)
	switch {
	case err != nil || port == 0 || host == "" || len(host) > 254:
		return nil, refusal{errors.New("the destination must be a host and a port from 1 to 65535")}
	case p.dialJob == nil:
		err = errors.New("the network is off")
	default:
		if conn, err = p.dialJob(ctx, strings.ToLower(host), uint16(port)); err == nil {
			return conn, nil
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() == nil && len(p.refused) < maxRefusals && !slices.Contains(p.refused, fault.Plain(err)) {
		p.refused = append(p.refused, fault.Plain(err))
	}
	return nil, refusal{err}
}

// RoundTrip dials a connection for this one request. It does not let the transport
// dial, because those dials outlive their requests and would escape the connection limit.
func (p *proxy) RoundTrip(r *http.Request) (*http.Response, error) {
	conn, err := p.dial(r.Context(), r.URL.Hostname(), cmp.Or(r.URL.Port(), "80"))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(r.Context(), func() { conn.Close() })
	transport := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return conn, nil },
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: 256 << 10,
	}
	return transport.RoundTrip(r)
}

// tunnel answers CONNECT.
func (p *proxy) tunnel(w http.ResponseWriter, r *http.Request) {
	upstream, err := p.dial(p.run, r.URL.Hostname(), r.URL.Port())
	if err != nil {
		writeError(w, err)
		return
	}
	defer upstream.Close()
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		writeError(w, err)
		return
	}
	defer client.Close()
	defer context.AfterFunc(p.run, func() {
		client.Close()
		upstream.Close()
	})()
	if _, err := fmt.Fprint(client, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		return
	}
	var sending sync.WaitGroup
	sending.Go(func() {
		_, err := io.Copy(upstream, buffered.Reader)
		if half, ok := upstream.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			upstream.Close()
		}
	})
	_, _ = io.Copy(client, upstream)
	client.Close()
	upstream.Close()
	sending.Wait()
}
