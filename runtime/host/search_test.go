package host_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

// The tests' database is a private cluster, whose locale knows the cases of ASCII only.
func TestEverySearchIgnoresCaseInAnyScript(t *testing.T) {
	t.Parallel()
	const written = "Иван Müller ÉQUIPE οδός İzmir (a+b)"
	h := hosttest.Start(t, hosttest.ExternalEngine)
	desk := h.OpenBot("desk", nil)
	desk.Send(object{"conversation_id": "Ёлка", "sender_id": "1", "sender_name": written, "private": true, "text": written})
	h.Claim().Finish("Hello")
	h.WaitFor(send(h.Client, "desk", "2", hosttest.Refused+" "+written), "status", "failed")
	h.Post("/admin/api/tokens", object{"name": written, "permissions": []string{"messages:read"}}).Want(201)
	h.SQL(`INSERT INTO connection_logs (connection_key, at, level, text) SELECT key, now(), 'info', $1 FROM connections`, written)

	for list, want := range map[string][2]string{
		"/api/v1/conversations?": {"conversations.#", "2"}, "/api/v1/outbox?": {"entries.#", "1"},
		"/api/v1/connections/desk/history?conversation_id=2&": {"history.#", "1"},
		"/admin/api/tokens?": {"tokens.#", "1"}, "/admin/api/audit?": {"events.#", "1"}, "/admin/api/connections/desk/log?": {"lines.#", "1"},
	} {
		for _, search := range []string{"иван", "MÜLLER", "équipe", "ΟΔΌΣ", "izmir (A+B)"} {
			h.Get(list+"q="+url.QueryEscape(search)).Is(want[0], want[1])
		}
		for _, search := range []string{"ив.н", "[и]ван", `иван\`, "***:иван", "(?i)иван", "^иван", strings.Repeat("ив", 500)} {
			h.Get(list+"q="+url.QueryEscape(search)).Is(want[0], "0")
		}
		h.Get(list+"q="+strings.Repeat("a", 1001)).Fault(400, "invalid_request", "1000 characters")
	}
	for _, search := range []string{"ёЛКА", "иван"} {
		h.Get("/api/v1/sessions?q="+url.QueryEscape(search)).Is("sessions.#", "1")
	}
}
