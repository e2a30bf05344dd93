package main

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/matrix/matrixtest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

// fault answers one request whose path holds a word, in place of the homeserver.
type fault struct {
	word   string
	status int
	body   string
}

// noAnswer is the status of a fault that keeps the request waiting.
const noAnswer = 0

func TestFaultsOnTheWayToDendrite(t *testing.T) {
	server := matrixtest.Start(t)
	target, _ := url.Parse(server.URL)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	var next atomic.Pointer[fault]
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f := next.Load(); f != nil && strings.Contains(r.URL.Path, f.word) && next.CompareAndSwap(f, nil) {
			if f.status == noAnswer {
				<-r.Context().Done()
				return
			}
			w.WriteHeader(f.status)
			_, _ = w.Write([]byte(f.body))
			return
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	bot, alice := server.Register(t), server.Register(t)
	module, s := connectortest.Build(t, "."), settings(proxy.URL, bot.Token)

	next.Store(&fault{"/join", 502, "Bad Gateway"})
	room := alice.CreateRoom(bot, nil)
	c := module.Start(t, s)
	alice.WaitJoined(room, bot)
	first := alice.Say(room, "joined at the second try")
	c.NextMessage()

	// A reply arrives without its quote if the lookup fails, or gets no answer.
	for _, status := range []int{500, 401, noAnswer} {
		next.Store(&fault{"/event/", status, ""})
		alice.Send(room, "m.room.message", object{"msgtype": "m.text", "body": "?", "m.relates_to": object{"m.in_reply_to": object{"event_id": first}}})
		m := c.NextMessage()
		expect.Equal(t, []any{m.Text, m.ReplyTo, len(m.Quotes)}, []any{"?", first, 0})
	}

	next.Store(&fault{"/send/", 429, `{"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": 2500}`})
	result := c.Send(abi.Outgoing{ConversationID: room, Text: "x"})
	expect.Equal(t, []any{result.Outcome, result.RetryAfter}, []any{connectortest.Retry, 2500 * time.Millisecond})

	next.Store(&fault{"/v1/media/", 404, `{"errcode": "M_UNRECOGNIZED"}`})
	alice.Share(room, "a", []byte("from an older server"))
	_, data, _ := c.Attachment(c.NextMessage().Attachments[0])
	expect.Equal(t, string(data), "from an older server")

	for code, status := range map[string]int{"M_USER_LOCKED": 401, "M_RESOURCE_LIMIT_EXCEEDED": 403} {
		next.Store(&fault{"/send/", status, `{"errcode": "` + code + `", "error": "Ask the admin"}`})
		result = c.Send(abi.Outgoing{ConversationID: room, Text: "x"})
		expect.Equal(t, result.Outcome, connectortest.Retry)
		expect.Contains(t, result.Reason, "Ask the admin")
	}
	wrong := module.Start(t, settings(server.URL+"/_matrix/client", bot.Token))
	expect.Contains(t, wrong.WaitStatus(abi.Failing).Error, "without /_matrix")
	wrong.Stop()

	// A sync that is too large is asked for again, one event at a time.
	c.Stop()
	s.State = c.State()
	alice.Say(room, "one")
	alice.Say(room, "two")
	next.Store(&fault{"/sync", 200, strings.Repeat(" ", 5<<20)})
	c = module.Start(t, s)
	expect.Equal(t, []string{c.NextMessage().Text, c.NextMessage().Text}, []string{"one", "two"})
}

func TestADownloadIsRedirectedOnlyToTheMediaHost(t *testing.T) {
	store := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write([]byte(r.URL.RequestURI() + r.Header.Get("Authorization")))
	}))
	t.Cleanup(store.Close)
	homeserver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, "/download/") {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		http.Redirect(w, r, store.URL+"/bucket/a1?signature=x%2Fy", http.StatusTemporaryRedirect)
	}))
	t.Cleanup(homeserver.Close)
	module, s := connectortest.Build(t, "."), settings(homeserver.URL, "made-up-access-token")
	attachment := abi.Attachment{Ref: "mxc://example.org/a1"}

	if _, _, err := module.Start(t, s).Attachment(attachment); err == nil {
		t.Error("a redirect to an undeclared host was followed")
	}
	s.Config = map[string]any{"homeserver": homeserver.URL, "media_host": store.URL + "/"}
	_, data, err := module.Start(t, s).Attachment(attachment)
	expect.Equal(t, []any{string(data), err}, []any{"/bucket/a1?signature=x%2Fy", nil})
}
