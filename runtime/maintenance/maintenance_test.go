package maintenance_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

type object = hosttest.Object

func startWithBot(t *testing.T, options ...func(*host.Config)) (*hosttest.Host, *hosttest.Bot) {
	t.Parallel()
	h := hosttest.Start(t, append(options, hosttest.ExternalEngine)...)
	return h, h.OpenBot("bot", object{"auto_reply": true})
}

// exchange has the agent answer a text with the same text, and returns the conversation's workspace.
func exchange(h *hosttest.Host, bot *hosttest.Bot, conversation, text string) (workspace string) {
	bot.Say(conversation, "ann", text)
	turn := h.Claim()
	workspace = turn.Call("get_channel_workdir", nil).Text("result.workspace")
	turn.Finish(text)
	bot.WaitReply(conversation, text)
	h.WaitFor("/admin/api/overview", "outbox_queued", "0")
	return workspace
}

func TestWhatIsTooOldIsRemoved(t *testing.T) {
	h, bot := startWithBot(t)
	exchange(h, bot, "old", "ancient words")
	h.Post("/api/v1/files?name=ancient.txt", "ancient file").Want(201)
	for table, column := range map[string]string{
		"inbox": "received_at", "outbox": "created_at", "conversations": "last_at", "files": "created_at", "entries": "at", "runs": "ended_at",
		"sessions": "active_at", "audit_log": "at",
	} {
		h.SQL(fmt.Sprintf(`UPDATE %s SET %s = now() - interval '100 days'`, table, column))
	}
	exchange(h, bot, "new", "recent words")

	defaults := h.Get("/admin/api/retention").Is("messages_days", "0", "audit_days", "0", "logs_days", "14").Get("@this").Value().(object)
	defaults["messages_days"] = 3
	h.Put("/admin/api/retention", defaults).Fault(400, "invalid_request", "duplicate")
	defaults["messages_days"], defaults["files_days"], defaults["runs_days"], defaults["audit_days"] = 90, 30, 90, 365
	h.Put("/admin/api/retention", defaults).Want(200)
	h.WaitFor("/api/v1/sessions", "sessions.#.conversation_id", `["new"]`)
	if dump := h.Dump(); strings.Contains(dump, "ancient") || !strings.Contains(dump, "recent words") {
		t.Errorf("the wrong rows were removed:\n%s", dump)
	}
	h.Get("/admin/api/audit").Has("connection.save")
	h.Get("/admin/api/overview").Is("hours.#", "24", "connections_running", "1", "replicas", "1", "hours.#(received>0)#.received", "[1]", "hours.#(sent>0)#.sent", "[1]")
	h.Get("/metrics").Has(`bulkhead_connections{status="running"} 1`, "bulkhead_database_up 1").Lacks("bulkhead_guest_seconds_total 0\n")
}

func TestErasingAConversationLeavesTheOthers(t *testing.T) {
	h, bot := startWithBot(t)
	erased, kept := exchange(h, bot, "a", "forget this"), exchange(h, bot, "b", "keep this")
	bot.Say("a", "ann", "forget this too")
	running := h.Claim()
	h.Operator("vic", "viewer").Delete("/api/v1/connections/bot/history?conversation_id=a").Fault(403, "forbidden")
	h.Delete("/api/v1/connections/bot/history?conversation_id=a").Want(204)
	running.Call("list_files", nil).Fault(401, "unauthorized")
	h.Get("/api/v1/sessions").Is("sessions.#.conversation_id", `["b"]`)
	_, gone := os.Stat(erased)
	if _, err := os.Stat(kept); err != nil || gone == nil || strings.Contains(h.Dump(), "forget") || !strings.Contains(h.Dump(), "keep this") {
		t.Errorf("the wrong things were erased: %v, %v\n%s", gone, err, h.Dump())
	}

	root := h.OpenRoot()
	h.Operator("ada", "admin").Delete("/api/v1/sessions/"+root).Fault(404, "not_found")
	h.Delete("/api/v1/sessions/"+h.Get("/api/v1/sessions").Text(`sessions.#(conversation_id=="b").id`)).Fault(404, "not_found")
	h.Delete("/api/v1/sessions/" + root).Want(204)
	h.Get("/api/v1/sessions").Is("sessions.#", "1")
}

func TestATroubledEntryIsRetriedOrDiscardedOnce(t *testing.T) {
	h, bot := startWithBot(t)
	exchange(h, bot, "a", "first")
	exchange(h, bot, "a", "second")
	h.SQL(`UPDATE outbox SET message_ids = '{}', status = CASE text WHEN 'first' THEN 'failed' ELSE 'unknown' END`)
	list := h.Get("/api/v1/outbox").Is("entries.#.status", `["unknown","failed"]`)
	unknown, failed := "/api/v1/outbox/"+list.Text("entries.0.id"), "/api/v1/outbox/"+list.Text("entries.1.id")
	if statuses := hosttest.Race(4, func(int) hosttest.Reply { return h.Post(failed+"/retry", nil) }); statuses[202] != 1 || statuses[409] != 3 {
		t.Errorf("retries: %v", statuses)
	}
	bot.WaitReply("a", "first")
	h.Post(unknown+"/discard", nil).Want(204)
	h.Post(unknown+"/retry", nil).Fault(409, "not_troubled")
	h.Get(unknown).Is("status", "unknown")
	h.Get("/api/v1/outbox").Is("entries.#", "0")
}

func TestConnectionsSpreadOverReplicasAndComeBack(t *testing.T) {
	h, bot := startWithBot(t)
	for i := range 5 {
		h.Connect(fmt.Sprint("hook", i), hosttest.WebhookConnection(""))
	}
	second := h.Replica()
	h.WaitFor("/admin/api/replicas", "replicas.#.connections", "[3,3]")
	third := h.Replica()
	h.WaitFor("/admin/api/replicas", "replicas.#.connections", "[2,2,2]")
	name := h.Get("/admin/api/replicas").Text("replicas.2.name")
	h.WaitFor("/admin/api/connections", `connections.#(replica=="`+name+`")#.status`, `["running","running"]`)

	h.Runtime.Drain()
	h.Get("/readyz").Fault(503, "unavailable")
	h.WaitFor("/admin/api/replicas", "replicas.#.connections", "[0,3,3]")
	third.Stop()
	h.WaitFor("/admin/api/replicas", "replicas.#.connections", "[0,6]")
	exchange(second, bot, "a", "received by a replica that is draining, and sent by another")
}

func TestEachAlertNamesAMetricThatExists(t *testing.T) {
	h, _ := startWithBot(t)
	h.Get("/healthz")
	metrics, alerts := h.Get("/metrics").Body, string(testenv.Must(os.ReadFile(filepath.Join("..", "..", "docs", "deploy", "alerts.yml")))(t))
	names := 0
	for word := range strings.FieldsFuncSeq(alerts, func(r rune) bool { return r != '_' && (r < 'a' || r > 'z') }) {
		if strings.HasPrefix(word, "bulkhead_") {
			if names++; !strings.Contains(metrics, "\n"+word) {
				t.Errorf("there is no metric %s", word)
			}
		}
	}
	if names == 0 {
		t.Error("no alert names a metric")
	}
}

func waitForCount(t *testing.T, h *hosttest.Host, atLeast int64) {
	testenv.Eventually(t, "messages flow", func() bool { return h.Get("/api/v1/messages").Get("messages.#").Int() >= atLeast })
}

func TestErasingAndTracingNeedPermissionForBothMessagesAndSessions(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	for has, lacks := range map[string]string{"messages": "sessions", "sessions": "messages"} {
		token := h.Post("/admin/api/tokens", object{"name": has, "permissions": []string{has + ":read", has + ":write"}}).Text("token")
		h.As(token).Delete("/api/v1/connections/bot/history?conversation_id=a").Fault(403, "forbidden", lacks+":write")
		h.As(token).Get("/api/v1/messages/1/trace").Fault(403, "forbidden", lacks+":read")
	}
}
