// Package releasetest has a connector in many versions, good and broken, and the platform that it talks to.
package releasetest

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var built = sync.OnceValue(func() []byte {
	_, file, _, _ := runtime.Caller(0)
	return testenv.Fixture(pack.Build(context.Background(), filepath.Join(filepath.Dir(file), "testdata", "feed")))
})

// Module returns a version of the connector "feed". Its source has the traits. With "renamed", the setting "room" is
// "channel" and the secret "token" is "key". With "provides", it also offers the operation "refund".
func Module(version string, traits ...string) []byte {
	m := testenv.Fixture(pack.Inspect(built()))
	properties := m.Schema["properties"].(map[string]any)
	m.Version, properties["build"] = version, map[string]any{"type": "string", "default": strings.Join(traits, " ")}
	if slices.Contains(traits, "renamed") {
		properties["channel"], properties["key"] = properties["room"], properties["token"]
		delete(properties, "room")
		delete(properties, "token")
		m.Schema["required"], m.Credentials[0].Secret = []any{"url", "channel", "key"}, "key"
	}
	if slices.Contains(traits, "provides") {
		m.Tools = &abi.Tools{Endpoint: "api"}
	}
	return testenv.Fixture(pack.Pack(built(), m))
}

// Token is the credential that a Feed accepts at first.
const Token = "first-token-of-the-feed"

// Feed is the platform. It has the one room "lobby", keeps every message, and drops a send whose key it has seen.
type Feed struct {
	URL string

	mu           sync.Mutex
	token        string
	pushed, sent []string
	keys         map[string]bool
	// arrived is closed when a message is pushed.
	arrived chan struct{}
}

// StartFeed starts a platform, until the test ends.
func StartFeed(t testing.TB) *Feed {
	f := &Feed{token: Token, keys: map[string]bool{}, arrived: make(chan struct{})}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /feed", f.poll)
	mux.HandleFunc("POST /send", f.send)
	mux.HandleFunc("POST /broken", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	f.URL = server.URL
	return f
}

// Connection returns the settings of a connection to the feed, for a version that has not renamed any.
func (f *Feed) Connection() hosttest.Object {
	return hosttest.Object{
		"plugin": "feed", "config": hosttest.Object{"url": f.URL, "room": "lobby", "allowed_user_ids": []string{"*"}},
		"secrets": hosttest.Object{"token": Token}, "allow_private": []string{hosttest.Address(f.URL)}, "agent": false,
	}
}

// SetToken revokes the credential for another.
func (f *Feed) SetToken(token string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.token = token
}

// Push adds a message to the room.
func (f *Feed) Push(text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pushed = append(f.pushed, text)
	close(f.arrived)
	f.arrived = make(chan struct{})
}

// Sent returns what the connector has sent.
func (f *Feed) Sent() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.sent)
}

func (f *Feed) poll(w http.ResponseWriter, r *http.Request) {
	after, _ := strconv.Atoi(r.FormValue("after")) // Anything else reads from the start.
	f.mu.Lock()
	admitted, arrived, waits := r.Header.Get("Authorization") == f.token && r.FormValue("room") == "lobby", f.arrived, after >= len(f.pushed)
	f.mu.Unlock()
	if !admitted {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	if waits {
		// The connector is running once its first poll has ended, so a poll is short.
		select {
		case <-arrived:
		case <-time.After(200 * time.Millisecond):
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = json.NewEncoder(w).Encode(append([]string{}, f.pushed[min(after, len(f.pushed)):]...)) // The connector may have been stopped.
}

func (f *Feed) send(w http.ResponseWriter, r *http.Request) {
	text, err := io.ReadAll(r.Body)
	f.mu.Lock()
	defer f.mu.Unlock()
	if key := r.URL.Query().Get("key"); err != nil || r.Header.Get("Authorization") != f.token {
		w.WriteHeader(http.StatusUnauthorized)
	} else if key == "" || !f.keys[key] {
		f.keys[key], f.sent = true, append(f.sent, string(text))
	}
}

// Received returns the texts that a host has stored of a conversation, in their order.
func Received(c *hosttest.Client, conversation string) (texts []string) {
	for page := c.Get("/api/v1/messages"); page.Get("messages.#").Int() > 0; page = c.Get("/api/v1/messages?after=" + page.Text("next")) {
		for _, text := range page.Get(`messages.#(conversation_id=="` + conversation + `")#.text`).Array() {
			texts = append(texts, text.String())
		}
	}
	return texts
}
