package admin

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/gofiber/fiber/v2"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

const maxWait = 60 * time.Second

// request is one request, and who it is from. It is valid until its handler returns.
type request struct {
	*fiber.Ctx
	ctx    context.Context
	server *Server
	route  *httpRoute
	// caller is set for an operator or a client's backend, and agent for a local agent or an outside engine.
	caller access.Caller
	agent  gate.Agent
	// known is set once either of them is.
	known  bool
	socket *socket
	// share is what the request holds of a budget.
	share *share
	// takesEncodings is set by a handler that passes the body's Content-Encoding on with it.
	takesEncodings bool
	// throttleRefusal counts the request against its address's rate limit only if it is refused.
	throttleRefusal bool
}

// param returns a path parameter, decoded, as text that the database can hold.
func (r *request) param(name string) string {
	decoded, _ := url.PathUnescape(r.Params(name)) // A badly encoded name becomes "", which matches nothing.
	return validText(decoded)
}

// name returns the first path parameter.
func (r *request) name() string { return r.param(r.Route().Params[0]) }

func (r *request) query(name string) string { return validText(r.Query(name)) }

func validText(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

// intParam returns a path parameter that is a record's number, or -1, which no record has.
func (r *request) intParam(name string) int64 {
	n, err := strconv.ParseInt(r.Params(name), 10, 64)
	if err != nil {
		return -1
	}
	return n
}

// page reads "after", "limit" and "q".
func (r *request) page(defaultLimit int) (page.Request, error) {
	p := page.Request{After: r.query("after"), Limit: defaultLimit, Search: r.query("q")}
	if text := r.Query("limit"); text != "" {
		var err error
		if p.Limit, err = strconv.Atoi(text); err != nil || p.Limit < 1 || p.Limit > page.MaxLimit {
			return p, fault.Request("limit", `"limit" must be a whole number from 1 to %d`, page.MaxLimit)
		}
	}
	return p, p.CheckSearch()
}

// paged adapts the handler of a list.
func paged[Out any](list func(*request, page.Request) (Out, error)) func(*request) (Out, error) {
	return func(r *request) (out Out, err error) {
		p, err := r.page(page.DefaultLimit)
		if err != nil {
			return out, err
		}
		return list(r, p)
	}
}

// longPoll returns a context for a long poll, which ends after the given seconds,
// when the caller's authority changes, or when the server stops.
func (r *request) longPoll(seconds float64) (context.Context, context.CancelFunc, error) {
	if inRange := seconds >= 0 && seconds <= maxWait.Seconds(); !inRange {
		return nil, nil, fault.Request("wait", `"wait" must be a number of seconds from 0 to %.0f`, maxWait.Seconds())
	}
	allowed, unwatch := r.server.operators.WhileUnchanged(r.server.stopping, r.caller)
	ctx, cancel := context.WithTimeout(allowed, time.Duration(seconds*float64(time.Second)))
	return ctx, func() {
		cancel()
		unwatch()
	}, nil
}

func (r *request) header() http.Header {
	header := http.Header{}
	r.Request().Header.VisitAll(func(name, value []byte) { header.Add(string(name), string(value)) })
	return header
}
