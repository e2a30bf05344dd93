package maintenance_test

import (
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// age moves every past moment in the database 400 days back, except those of running processes.
func age(t *testing.T, h *hosttest.Host) {
	h.SQL(`INSERT INTO connection_logs (connection_key, at, level, text) SELECT key, now(), 'info', 'an old line' FROM connections`)
	var updates []string
	db := postgrestest.Connect(t, h.Config.DatabaseURL)
	testenv.Check(t, db.Select(&updates, `
		SELECT format('UPDATE %I SET %2$I = %2$I - interval ''400 days'' WHERE %2$I <= now()', table_name, column_name) FROM information_schema.columns
		WHERE table_schema = 'public' AND data_type IN ('timestamp with time zone', 'date')
			AND table_name NOT IN ('replicas', 'leases', 'guest_time', 'token_usage')`))
	for _, update := range updates {
		db.MustExec(update)
	}
}

// sweep has the host sweep, and waits until it has finished.
func sweep(t *testing.T, h *hosttest.Host) {
	db := postgrestest.Connect(t, h.Config.DatabaseURL)
	var asked time.Time
	testenv.Check(t, db.Get(&asked, `SELECT now()`))
	testenv.Eventually(t, "a new sweep has ended", func() (ended bool) {
		// An earlier sweep, which may still be running, would make this one not due.
		db.MustExec(`DELETE FROM last_sweep WHERE began_at < $1`, asked)
		testenv.Check(t, postgres.Notify(t.Context(), db, settings.Topic, "retention/"), db.Get(&ended, `SELECT EXISTS (SELECT FROM last_sweep WHERE began_at >= $1)`, asked))
		return ended
	})
}

func keepAWeek(h *hosttest.Host) {
	h.Put("/admin/api/retention", object{
		"revision": h.Get("/admin/api/retention").Text("revision"), "messages_days": 7, "files_days": 7, "runs_days": 7, "logs_days": 7, "audit_days": 7,
	}).Want(200)
}

func TestOnlyLogsExpireUntilAnAdminChooses(t *testing.T) {
	h, bot := startWithBot(t)
	exchange(h, bot, "a", "ancient words")
	h.Post("/api/v1/files?name=ancient+file", "a").Want(201)
	age(t, h)
	sweep(t, h)
	h.Get("/api/v1/connections/bot/history?conversation_id=a").Has("ancient words")
	h.Get("/api/v1/sessions/" + h.Get("/api/v1/sessions").Text("sessions.0.id") + "/entries").Want(200).Has("ancient words")
	if !strings.Contains(h.Dump(), "ancient file") {
		t.Error("the file was deleted")
	}
	h.Get("/admin/api/audit").Has("connection.save").Is(`events.#(action=="retention.sweep")#.target`, `["events","sender_pace","connection_logs"]`)
}

func TestOpenItemsNeverExpire(t *testing.T) {
	h, bot := startWithBot(t)
	exchange(h, bot, "done", "closed words")
	h.Post("/api/v1/files?name=closed+file", "a").Want(201)
	exchange(h, bot, "live", "the start")

	bot.Say("handed", "ann", "open handoff")
	turn := h.Claim()
	turn.Call("handoff", object{"reason": "needs a person"}).Want(200)
	turn.Finish("A person will answer.")
	bot.WaitReply("handed", "A person")
	bot.Say("reminded", "ann", "remind me")
	turn = h.Claim()
	turn.Call("schedule", object{"prompt": "wake up", "delay_seconds": 86400}).Want(200)
	turn.Finish("I will.")
	bot.WaitReply("reminded", "I will")

	h.OpenBot("drafts", object{"auto_reply": false}).Say("drafted", "ann", "open question")
	h.Claim().Finish("a draft")
	quiet := h.OpenBot("quiet", object{"agent": false})
	quiet.Say("waiting", "ann", "open message\x00")
	quiet.Say("room", "ann", "closed chatter")
	h.SQL(`UPDATE inbox SET details = replace(details::text, '"addressed":true', '"addressed":false')::json WHERE conversation_id = 'room'`)

	for _, status := range []string{"failed", "unknown", "queued"} {
		file := h.Post("/api/v1/files?name=open+file+of+"+status, "a").Text("id")
		id := h.Post("/api/v1/connections/quiet/messages", object{"conversation_id": "x", "text": "open send " + status}).Want(202).Text("id")
		h.WaitFor("/api/v1/outbox/"+id, "status", "sent")
		h.SQL(`UPDATE outbox SET status = $2, files = json_build_array(json_build_object('handle', $3::text)),
			due_at = CASE $2 WHEN 'queued' THEN now() + interval '1 hour' END WHERE id = $1`, id, status, file)
		h.SQL(`INSERT INTO file_references SELECT $2, id, connection_key, conversation_id FROM outbox WHERE id = $1`, id, file)
	}
	age(t, h)
	bot.Say("live", "ann", "the end")
	h.Claim().Finish("the end")
	keepAWeek(h)
	sweep(t, h)

	dump := h.Dump()
	for _, open := range []string{
		"open handoff", "open question", "open message", "open send queued", "open send failed", "open send unknown",
		"open file of queued", "open file of failed", "open file of unknown",
	} {
		if !strings.Contains(dump, open) {
			t.Errorf("%q was deleted", open)
		}
	}
	for _, closed := range []string{"closed words", "closed file", "closed chatter"} {
		if strings.Contains(dump, closed) {
			t.Errorf("%q was kept", closed)
		}
	}
	sessions := h.Get("/api/v1/sessions").Is("sessions.#", "4")
	for conversation, first := range map[string]string{"live": "the start", "handed": "open handoff", "reminded": "remind me", "drafted": "open question"} {
		path := "/api/v1/sessions/" + sessions.Text(`sessions.#(conversation_id=="`+conversation+`").id`)
		h.Get(path + "/entries").Has(first)
		h.Get(path + "/runs").Has(first)
	}
	h.Get("/api/v1/conversations").Has("waiting").Lacks(`"done"`)
	h.Get("/admin/api/audit").Is(`events.#(target=="sessions").detail.deleted`, "1", `events.#(target=="files").detail.deleted`, "1")
}

func TestAnInvocationIDNeverRunsAgain(t *testing.T) {
	h, _ := startWithBot(t)
	shop := h.OpenShop()
	agent := h.LocalAgent(shop, "clerk", "*")
	const invoke = "/agent-api/v1/tool-invocations"
	for _, id := range []string{"ran", "uncertain"} {
		refund := call(id, "refundOrder")
		agent.Post(invoke, refund).Is("state", "awaiting_approval")
		h.Decide(true)
		agent.Post(invoke, refund).Want(200)
	}
	agent.Post(invoke, call("waiting", "refundOrder")).Is("state", "awaiting_approval")
	h.SQL(`UPDATE invocations SET state = 'reconciliation_required' WHERE id = 'uncertain'`)
	age(t, h)
	keepAWeek(h)
	sweep(t, h)

	h.Get("/admin/api/invocations").Is("calls.#.subject", `["clerk","clerk",""]`)
	agent.Post(invoke, call("ran", "refundOrder")).Is("state", "executed", "reason", "record_expired").Lacks("1002")
	agent.Post(invoke, call("uncertain", "refundOrder")).Is("state", "reconciliation_required")
	h.Decide(true)
	agent.Post(invoke, call("waiting", "refundOrder")).Is("state", "business_rejected") // The order was refunded by the first call.
	if calls := shop.Calls(); len(calls) != 3 {
		t.Errorf("three ids caused these calls: %v", calls)
	}
}
