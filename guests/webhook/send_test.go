package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

var answer = abi.Outgoing{ConversationID: "c", ThreadID: "t", ReplyTo: "m", Text: "Hello <b> \"я\"\n", Prompt: "ABCD2345"}

func TestRepliesAreSignedInEachScheme(t *testing.T) {
	for _, scheme := range schemes {
		t.Run(scheme, func(t *testing.T) {
			requests, bodies := make(chan *http.Request, 1), make(chan []byte, 1)
			server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				requests <- r
				bodies <- body
			}))
			defer server.Close()
			c := start(t, map[string]any{"scheme": scheme, "reply_url": server.URL + "/in/?key=1"})
			began := time.Now()
			result := c.Send(answer)
			if result.Outcome != connectortest.Sent {
				t.Fatalf("%+v", result)
			}
			r, body := <-requests, <-bodies
			var got reply
			want := reply{ID: result.MessageIDs[0], ConversationID: "c", ThreadID: "t", ReplyTo: "m", Text: answer.Text, Prompt: "ABCD2345"}
			if err := json.Unmarshal(body, &got); err != nil || got != want || r.RequestURI != "/in/?key=1" {
				t.Errorf("%s got %s", r.RequestURI, body)
			}
			for at := began; at.Unix() <= time.Now().Unix(); at = at.Add(time.Second) {
				if carries(r.Header, sign(scheme, want.ID, string(body), at)) {
					return
				}
			}
			t.Errorf("not signed: %v", r.Header)
		})
	}
}

func carries(header, want http.Header) bool {
	for name := range want {
		if header.Get(name) != want.Get(name) {
			return false
		}
	}
	return true
}

func TestReplyOutcomes(t *testing.T) {
	status := func(code int, retryAfter string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", retryAfter)
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(code)
		}
	}
	for name, test := range map[string]struct {
		serve   http.HandlerFunc
		outcome connectortest.Outcome
		wait    time.Duration
	}{
		"accepted":        {status(202, ""), connectortest.Sent, 0},
		"throttled":       {status(429, "7"), connectortest.Retry, 7 * time.Second},
		"a date gone by":  {status(503, "Wed, 21 Oct 2015 07:28:00 GMT"), connectortest.Retry, 0},
		"refused":         {status(400, ""), connectortest.Failed, 0},
		"redirected":      {status(307, ""), connectortest.Failed, 0},
		"gateway timeout": {status(504, ""), connectortest.Unknown, 0},
		"cut off":         {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, connectortest.Unknown, 0},
	} {
		t.Run(name, func(t *testing.T) {
			var count atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				count.Add(1)
				test.serve(w, r)
			}))
			defer server.Close()
			result := start(t, map[string]any{"reply_url": server.URL}).Send(answer)
			if result.Outcome != test.outcome || result.RetryAfter != test.wait || count.Load() != 1 {
				t.Errorf("%+v after %d requests", result, count.Load())
			}
		})
	}
}

func TestAReplyThatCannotLeave(t *testing.T) {
	server := httptest.NewServer(nil)
	server.Close()
	if result := start(t, map[string]any{"reply_url": server.URL}).Send(answer); result.Outcome != connectortest.Retry {
		t.Errorf("with the server down: %+v", result)
	}
	if result := start(t, nil).Send(answer); result.Outcome != connectortest.Failed || !strings.Contains(result.Reason, "Reply URL") {
		t.Errorf("with no reply_url: %+v", result)
	}
}
