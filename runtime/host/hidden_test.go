package host_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// addressLog is a server that records the path and query of each request.
type addressLog struct {
	*httptest.Server
	mu   sync.Mutex
	seen []string
}

func startAddressLog(t *testing.T) *addressLog {
	l := &addressLog{}
	l.Server = httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.seen = append(l.seen, r.RequestURI)
	}))
	t.Cleanup(l.Close)
	return l
}

// gets sends a reply on the connection "hook", and checks where it arrives.
func (l *addressLog) gets(t *testing.T, h *hosttest.Host, want string) {
	t.Helper()
	h.WaitFor("/admin/api/connections/hook", "status", "running")
	h.Post("/api/v1/connections/hook/messages", object{"conversation_id": "c", "text": "hello"})
	testenv.Eventually(t, "a reply at "+want, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		arrived := len(l.seen) == 1 && l.seen[0] == want
		if arrived {
			l.seen = nil
		}
		return arrived
	})
}

func TestATokenInAnAddressIsSealedAndMasked(t *testing.T) {
	t.Parallel()
	const tail = "/hooks/pathtoken?key=qu3ry-t0ken"
	h, server := hosttest.Start(t), startAddressLog(t)
	masked := server.URL + "/[redacted]"
	hidden := func(h *hosttest.Host) {
		t.Helper()
		for _, path := range []string{"connections", "connections/hook", "catalog"} {
			h.Get("/admin/api/"+path).Has(masked).Lacks("pathtoken", "qu3ry")
		}
		if all := h.Dump() + h.Log(); strings.Contains(all, "pathtoken") || strings.Contains(all, "qu3ry") {
			t.Error("the token is stored or logged in the clear")
		}
	}
	h.Connect("hook", hosttest.WebhookConnection(server.URL+tail))
	hidden(h)
	h.Get("/admin/api/connections/hook").Is("configured_secrets", `["secret"]`)
	server.gets(t, h, tail)

	// The mask, sent back as it was read, keeps the address. Any other use of it is refused.
	h.Save("hook", object{"plugin": "webhook", "config": object{"reply_url": masked, "scheme": "github"}}).Want(200)
	server.gets(t, h, tail)
	for _, address := range []string{masked + "/more", "http://127.0.0.1:1/[redacted]"} {
		h.Save("hook", object{"plugin": "webhook", "enabled": false, "config": object{"reply_url": address}}).Fault(422, "invalid_config", "whole address")
	}
	h.Save("copy", hosttest.WebhookConnection(masked)).Fault(422, "invalid_config", "config.reply_url", "whole address")

	// This is how the release stored it, enabled or not.
	h.Stop()
	h.SQL(`DELETE FROM connection_secrets WHERE field <> 'secret'`)
	h.SQL(`UPDATE connections SET config = $1, enabled = false`, fmt.Sprintf(`{"reply_url":%q}`, server.URL+tail))
	h = h.Restart()
	hidden(h)
	h.Save("hook", object{"plugin": "webhook", "config": object{"reply_url": masked}}).Want(200)
	server.gets(t, h, tail)

	// The release's catalog files have the whole address.
	h.Delete("/admin/api/connections/hook?revision=" + h.Revision()).Want(200)
	entry := hosttest.WebhookConnection(server.URL + "/other" + tail)
	entry["enabled"] = true
	h.Post("/admin/api/catalog?revision="+h.Revision(), object{"version": 1, "connections": object{"hook": entry}}).Want(200).Lacks("pathtoken")
	hidden(h)
	server.gets(t, h, "/other"+tail)
}

func TestASecretTooShortToGuardIsRefused(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	save := func(auth, username, key string) hosttest.Reply {
		return h.Save("api", object{"plugin": "openapi", "enabled": false, "secrets": object{"api_key": key},
			"config": object{"base_url": "http://127.0.0.1:1", "auth": auth, "username": username}})
	}
	save("bearer", "", "k3y9x").Fault(422, "invalid_config", "secrets.api_key", "6 bytes").Lacks("k3y9x")
	save("basic", "ann", "k3y").Fault(422, "invalid_config", "secrets.api_key", "4 bytes")
	save("basic", "admin", "admin").Fault(422, "invalid_config", "config.username")
	save("basic", "ann", "k3y9").Want(200)
	save("bearer", "", "k3y9xq").Want(200)
}

func TestATokenInADocumentsPathStaysWithItsSystem(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	save := func(base, path string) hosttest.Reply {
		return h.Save("api", object{"plugin": "openapi", "enabled": false, "config": object{"base_url": base, "spec_path": path}})
	}
	const masked = "/openapi.json?[redacted]"
	save("http://127.0.0.1:1", "/openapi.json?key=d0cum3nt-k3y").Want(200)
	save("http://127.0.0.1:1", masked).Want(200)
	h.Get("/admin/api/connections/api").Is("config.spec_path", masked)
	save("http://127.0.0.1:2", masked).Fault(422, "invalid_config", "config.spec_path", "whole address")
}
