package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestAllThatWaitsIsCountedOnEveryPage(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t, hosttest.ExternalEngine)
	desk := h.OpenBot("desk", nil)
	b.Open("/")
	b.See("#figures", "Nothing is waiting.")

	desk.Send(object{"conversation_id": "7", "sender_id": "7", "sender_name": "Uma", "private": true, "text": "A person, please."})
	turn := h.Claim()
	turn.Call("handoff", object{"reason": "She asked."}).Want(200)
	turn.Finish("Someone will be with you.")
	b.See("#needed", "Handoffs\n1", "Drafts\n1")
	b.SeeNo("#figures", "Nothing is waiting.")

	// Each kind gets more than a page holds, in a conversation of its own.
	for _, name := range []string{"drafts", "held", "asks", "stuck", "failed", "writes", "quiet"} {
		desk.Say(name, "sam", "Hello")
		h.Claim().Finish("Hello")
	}
	h.SQL(`
		CREATE TEMPORARY VIEW places AS SELECT conversation_id AS name, c.id AS chat, c.connection_key AS key, r.*, n
			FROM runs r JOIN sessions s ON s.id = session JOIN chats c ON c.id = s.chat, generate_series(1, 110) n;
		UPDATE runs SET draft = false WHERE id IN (SELECT id FROM places WHERE name NOT IN ('7', 'drafts'));
		INSERT INTO runs (id, session, origin, author, message, thread_id, status, input, output, draft, held, due_at, retry_at)
		SELECT name || n, session, origin, author, 0, '', CASE name WHEN 'held' THEN 'queued' ELSE status END, input, output, name = 'drafts',
			CASE name WHEN 'held' THEN 'no instructions' ELSE '' END, now() + interval '1 hour', now() + interval '1 hour' FROM places WHERE name IN ('drafts', 'held');
		INSERT INTO approvals (id, kind, queued, authority, chat, session, run, asked_by, tool, card, handle, expires_at)
		SELECT 'a' || n, 'tool', true, 'participant', chat, session, id, 'sam', 'call_tool', '', 'h' || n, now() + interval '1 hour' FROM places WHERE name = 'asks';
		INSERT INTO outbox (connection, connection_key, conversation_id, queue, author, thread_id, reply_to, text, files, action, message_id, request_hash, delivery_key, status, tries, due_at)
		SELECT 'desk', key, name, name, 'ann', '', '', 'Hi', '[]', '', '', '', 'k', CASE name WHEN 'stuck' THEN 'queued' ELSE 'failed' END, (n = 1)::int,
			CASE WHEN name = 'stuck' AND n = 1 THEN now() + interval '1 hour' END FROM places WHERE name IN ('stuck', 'failed') ORDER BY n;
		INSERT INTO invocations (owner, id, request_hash, client, run, conversation, subject, route, tool, writes, state)
		SELECT 'o', 'i' || n, '', '', id, '', '', 'orders', 'refund', true, 'reconciliation_required' FROM places WHERE name = 'writes';
		DROP VIEW places`)
	h.EditChat(desk.Chat("quiet"), object{"paused": true}).Want(200)
	b.See("#needed", "Handoffs\n1", "Drafts\n112", "Pending approvals\n110", "Held turns\n110", "Stuck sends\n110", "Failed or unknown sends\n110", "Uncertain writes\n110")
	b.See("#menu", "Conversations\n113", "Outbox\n220", "Chat\n110", "Approvals\n220")
	equal(t, "the links", b.Eval(`[...document.querySelectorAll("#needed a")].map((a) => a.getAttribute("href")).join(" ")`),
		"/conversations?waiting=handoffs /conversations?waiting=drafts /approvals /conversations?waiting=held_turns /outbox#queued /outbox#undelivered /approvals#uncertain")
	b.Open("/")
	b.See("#waiting", "110 tool calls")
	b.Check("overview-waiting")

	b.Click("Handoffs")
	b.See("#conversations", "Uma", "Needs a person", "Draft")
	b.SeeNo("#conversations", "quiet")
	b.Choose("Show", "Waiting for a person")
	b.See("#conversations", "Uma", "Drafts: 111", "Held turns: 110", "Pending approvals: 110", "Stuck sends: 110", "Failed or unknown sends: 110", "Uncertain writes: 110")
	b.SeeNo("#conversations", "quiet")
	b.Check("conversations-waiting")
	h.EditChat(desk.Chat("7"), object{"paused": false}).Want(200)
	b.SeeNo("#conversations", "Needs a person")
	b.Choose("Show", "All conversations")
	b.See("#conversations", "quiet")

	h.Get("/api/v1/conversations?waiting=stuck_sends").Is("conversations.#", "1", "conversations.0.waiting.stuck_sends", "110")
	h.Get("/api/v1/conversations?waiting=soon").Fault(400, "invalid_request", "handoffs")
	reader := h.As(h.Post("/admin/api/tokens", object{"name": "sends", "permissions": []string{"messages:read"}}).Want(201).Text("token"))
	reader.Get("/api/v1/waiting").Is("stuck_sends", "110", "drafts", "0", "approvals", "0", "held_turns", "0", "held_session", "", "uncertain_writes", "0")
	reader.Get("/api/v1/connections/desk/conversation?conversation_id=drafts").Is("drafts.#", "0", "chats.#", "0")
}

func TestAConversationShowsTheAgentAtWork(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t, hosttest.ExternalEngine)
	desk := h.OpenBot("desk", nil)
	b.Open("/conversations/desk?id=7")
	desk.Say("7", "uma", "Where is my parcel?")
	b.See("#activity", "Waiting")
	turn := h.Claim()
	b.See("#activity", "Working")
	h.SQL(`UPDATE runs SET progress = 'the model is busy; trying again'`)
	desk.Say("7", "uma", "Hello?")
	b.See("#activity", "Retrying", "The model is busy", "Waiting")
	b.Check("conversation-working")
	b.Click("Stop")
	h.WaitFor("/api/v1/runs/"+turn.ID, "status", "cancelled")
	b.SeeNo("main", "Waiting")
	b.SeeNo(".heading", "Stop")
	b.See("#history .message:first-child", "Turn stopped", "Stopped by")

	desk.Say("7", "uma", "Anyone?")
	turn = h.Claim()
	turn.Finish("It is on its way.")
	b.See("#drafts", "Draft")
	b.Check("conversation-draft")
	// The answer to someone else's aside waits for nobody who cannot read it.
	h.Say(h.Get("/api/v1/runs/"+turn.ID).Text("session_id"), "Is she a regular?")
	h.Claim().Finish("Since May.")
	h.Get("/api/v1/waiting").Is("drafts", "2")
	h.Operator("eve", "editor").Get("/api/v1/waiting").Is("drafts", "1")
	b.Click("Send draft")
	desk.WaitReply("7", "It is on its way.")

	b.Click("Pause")
	b.See("#paused", "only people answer")
	b.SeeNo(".heading", "Pause")
	h.Get("/api/v1/chats/"+desk.Chat("7")).Is("paused", "true")
	b.Click("Resume")
	b.See(".heading", "Pause")

	b.Click("Pause")
	b.See("#paused", "only people answer")
	desk.Say("7", "uma", "Is anybody there?")
	b.See("#activity", "Unanswered")
	b.Open("/")
	b.See("#needed", "Unanswered in a pause\n1")
	b.Click("Unanswered in a pause")
	b.See("#conversations tbody", "Unanswered", "Paused", "Is anybody there?")
	b.Check("conversations-paused")
	b.Open("/conversations/desk?id=7")
	b.Click("Resume")
	b.See("dialog", "has no reply")
	b.ClickIn("dialog", "Resume")
	b.See(".heading", "Pause")

	desk.Say("7", "uma", "Thanks.")
	h.Operator("vic", "viewer")
	b.SignIn("vic", hosttest.Password)
	b.Open("/conversations/desk?id=7")
	b.See("#activity", "Waiting")
	equal(t, "a viewer's buttons", b.Eval(`[...document.querySelectorAll("main button")].filter((b) => b.checkVisibility()).map((b) => b.textContent).join()`), "")
}
