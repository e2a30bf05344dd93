package admin

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/gofiber/fiber/v2"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

const (
	maxWait = 60 * time.Second
	// A body gets bodyTimeout, and a second more for each slowestUpload bytes of its limit.
	bodyTimeout   = 30 * time.Second
	slowestUpload = 100 << 10
	// chunked is fasthttp's content length for a body of unknown size.
	chunked = -1
)

// request is one request, and who it is from. It is valid until its handler returns.
type request struct {
	*fiber.Ctx
	ctx    context.Context
	server *Server
	// caller is set for an operator or a client's backend, and agent for a local agent or an outside engine.
	caller access.Caller
	agent  gate.Agent
}

// bodyRead is the key of a local that is set once the whole body has been read.
type bodyRead struct{}

// body reads the raw bytes that were sent, or refuses as soon as it is clear that there are too many.
func (r *request) body(limit int) ([]byte, error) {
	if encoding := r.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, fault.Request("", "send the body without a Content-Encoding")
	}
	tooLarge := fault.New(fault.TooLarge, "too_large", "the body is larger than this route's limit of %s", formatSize(limit))
	length := r.Request().Header.ContentLength()
	if length > limit {
		return nil, tooLarge
	}
	stream := r.Context().RequestBodyStream()
	if stream == nil || length <= 0 && length != chunked {
		return []byte{}, nil
	}
	if err := r.Context().Conn().SetReadDeadline(time.Now().Add(bodyTimeout + time.Duration(limit/slowestUpload)*time.Second)); err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(stream, int64(limit)+1))
	// fasthttp mistakes a hang-up between two chunks for the end of the body.
	if err != nil || len(body) < length || hungUp(r.Context().Conn()) {
		return nil, fault.Request("", "the body was cut off, or came too slowly")
	} else if len(body) > limit {
		return nil, tooLarge
	}
	r.Locals(bodyRead{}, true)
	return body, nil
}

// decode reads a strict JSON body into a struct. An empty body is an empty object.
func (r *request) decode(into any, nullable ...string) error {
	body, err := r.body(maxJSON)
	if err != nil {
		return err
	} else if len(body) == 0 {
		body = []byte("{}")
	}
	return strictjson.Complete(body, into, nullable...)
}

func formatSize(bytes int) string {
	if bytes%(1<<20) == 0 {
		return strconv.Itoa(bytes>>20) + " MiB"
	}
	return strconv.Itoa(bytes>>10) + " KiB"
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
	return p, nil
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

// longPoll returns a context for a long poll, which ends after the given seconds or when the server stops.
func (r *request) longPoll(seconds float64) (context.Context, context.CancelFunc, error) {
	if inRange := seconds >= 0 && seconds <= maxWait.Seconds(); !inRange {
		return nil, nil, fault.Request("wait", `"wait" must be a number of seconds from 0 to %.0f`, maxWait.Seconds())
	}
	ctx, cancel := context.WithTimeout(r.server.stopping, time.Duration(seconds*float64(time.Second)))
	return ctx, cancel, nil
}

func (r *request) header() http.Header {
	header := http.Header{}
	r.Request().Header.VisitAll(func(name, value []byte) { header.Add(string(name), string(value)) })
	return header
}
