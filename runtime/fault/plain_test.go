package fault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

func TestGosOwnErrorsBecomePlainWords(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	rude := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer rude.Close()
	closed := httptest.NewServer(http.NotFoundHandler())
	closed.Close()
	get := func(server *httptest.Server, patience time.Duration) error {
		response, err := (&http.Client{Timeout: patience, Transport: &http.Transport{}}).Get(server.URL + "/secret")
		if err == nil {
			response.Body.Close()
		}
		return err
	}
	at := func(server *httptest.Server) string { return server.Listener.Addr().String() }
	_, taken := net.Listen("tcp", at(rude))
	unknown := &net.OpError{Op: "dial", Net: "tcp", Err: &net.DNSError{Name: "a.example", Err: "no such host", IsNotFound: true}}

	for _, c := range []struct {
		err  error
		want string
	}{
		{get(closed, time.Minute), "connection refused by " + at(closed)},
		{get(rude, time.Nanosecond), at(rude) + " did not answer in time"},
		{get(rude, time.Minute), "the request to " + at(rude) + " failed: it was cut off"},
		{get(untrusted, time.Minute), "the request to " + at(untrusted) + " failed: the server's certificate is signed by an unknown authority"},
		{taken, "cannot listen on " + at(rude) + ": address already in use"},
		{unknown, "DNS knows no such host as a.example"},
		{json.Unmarshal([]byte(`{"N": "1"}`), new(struct{ N int })), `"N" must be a whole number, without quotes or a point`},
		{json.Unmarshal([]byte(`<html>`), new(any)), "the JSON is not valid at byte 1"},
		{fmt.Errorf("reading EOF.txt: %w; try again", io.EOF), "reading EOF.txt: it was cut off; try again"},
		{errors.Join(context.Canceled, fmt.Errorf("saving: %w", context.DeadlineExceeded)), "it was interrupted\nsaving: it timed out"},
		{New(Upstream, "failed", "the test: %v", context.DeadlineExceeded).Because(io.EOF), "the test: it timed out"},
	} {
		if got := Plain(c.err); got != c.want {
			t.Errorf("%q became %q, want %q", c.err, got, c.want)
		}
	}
}
