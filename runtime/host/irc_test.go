package host_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func ircConnection(network *irctest.Network, admission object) object {
	admission["server"], admission["tls"], admission["nick"] = network.Addr, false, "bot"
	return object{"plugin": "irc", "auto_reply": true, "config": admission, "allow_private": []string{network.Addr}}
}

func TestOnIRCANickInheritsAndAdmitsNothing(t *testing.T) {
	t.Parallel()
	h, network := hosttest.Start(t, hosttest.ExternalEngine), irctest.StartNetwork(t, irctest.Features{Accounts: true})
	h.Save("irc", ircConnection(network, object{"allowed_user_ids": []string{"~alice"}})).Fault(422, "invalid_config", "anyone can take")
	h.Connect("irc", ircConnection(network, object{
		"allowed_usernames": []string{"ALICE"}, "allowed_conversation_ids": []string{"alice"}, "allowed_user_ids": []string{"Bob"},
	}))
	network.Arrive("alice", "Alice").Say("bot", "my diagnosis")
	hers := h.Claim()

	network.Arrive("alice", "").Say("bot", "let me in")
	network.Arrive("alice", "mallory").Say("bot", "let me in")
	h.WaitFor("/admin/api/connections/irc/refused", "senders.#", "2")
	bob := network.Arrive("alice", "bob")
	bob.Say("bot", "what did I say?")
	his := h.Claim()
	his.Has("what did I say?").Lacks("my diagnosis")

	hers.Finish("about your diagnosis")
	his.Finish("nothing yet")
	testenv.Eventually(t, "Bob has his answer", func() bool { return bob.Heard() != "" })
	alice := network.Arrive("alice", "alice")
	testenv.Eventually(t, "Alice has hers", func() bool { return alice.Heard() == "about your diagnosis" })
	equal(t, "what Bob heard", []string{bob.Heard()}, "nothing yet")
}

func TestTheReleasesPrivateIRCChatsPassToNobody(t *testing.T) {
	t.Parallel()
	network, url := irctest.StartNetwork(t, irctest.Features{}), hosttest.Database(t)
	db := postgrestest.Connect(t, url)
	testenv.Check(t, db.MigrateTo(t.Context(), 8))
	db.MustExec(`INSERT INTO connections (id, generation, plugin, enabled, auto_reply, chat_approvals, agent, config, admission, allow_private, ca, instructions, routes, main_session_id)
		VALUES ('irc', 1, 'irc', true, false, false, false, json_build_object('server', $1::text, 'tls', false, 'nick', 'bot'),
			'{"allowed_user_ids": ["*"]}', ARRAY[$1], '', '', '{}', '')`, network.Addr)
	db.MustExec(`INSERT INTO inbox (id, connection, connection_key, message_id, conversation_id, sender_id, text, details)
		VALUES (nextval('message_ids'), 'irc', 1, 'm', 'alice', 'alice', 'my diagnosis', '{"private": true}');
		INSERT INTO conversations (connection, conversation_id, private, last_id, last_text) VALUES ('irc', 'alice', true, 1, 'my diagnosis');
		INSERT INTO chats (id, connection, connection_key, conversation_id, revision) VALUES ('expired', 'irc', 1, 'carol', '');
		INSERT INTO operators (name, role, password_hash) VALUES ('ann', 'viewer', '');
		INSERT INTO sender_links (connection_key, sender_id, operator) VALUES (1, 'Ann', 'ann'), (1, 'ANN', 'ann')`)
	db.Close()

	h := hosttest.Start(t, func(c *host.Config) { c.DatabaseURL = url })
	h.WaitFor("/admin/api/connections/irc", "status", "running")
	h.Get("/admin/api/links").Is("links.#.sender_id", `["ann"]`)
	bob, other := network.Arrive("alice", ""), network.Arrive("carol", "")
	bob.Say("bot", "hello")
	other.Say("bot", "hello")
	h.WaitFor("/api/v1/messages?connection=irc", `messages.#(conversation_id%"visit:*")#|#`, "2").Is(`messages.#(conversation_id=="alice")#.text`, `["my diagnosis"]`)
	id := h.Post("/api/v1/connections/irc/messages", object{"conversation_id": "alice", "text": "a late reminder"}).Text("id")
	h.WaitFor("/api/v1/outbox/"+id, "status", "failed").Has("has left")
	equal(t, "what Bob heard", []string{bob.Heard()}, "")
}
