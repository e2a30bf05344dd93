package host_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

const otherHookSecret = "whsec_YW5vdGhlciBjb21wYW55J3Mga2V5"

// crm is a webhook connection with a secret, a reply address and any further keys.
func crm(secret, address string, more object) object {
	edit := hosttest.WebhookConnection(address)
	edit["enabled"], edit["secrets"] = true, object{"secret": secret}
	maps.Copy(edit, more)
	return edit
}

func TestANewSecretAndAddressStartOtherConversations(t *testing.T) {
	t.Parallel()
	h, second := hosttest.Start(t, hosttest.ExternalEngine), startAddressLog(t)
	h.Connect("crm", crm(otherHookSecret, "http://127.0.0.1:1/first", nil))
	h.Connect("crm", crm(hosttest.HookSecret, "http://127.0.0.1:1/first", nil))
	h.Hook("crm", "1", say("1", "ann", "my diagnosis")).Want(200)
	h.Claim().Finish("noted")
	entry := send(h.Client, "crm", "1", "for Ann only")
	first := h.Get(entry).Text("connection_ref")

	saved := h.Save("crm", crm(otherHookSecret, second.URL+"/second", nil)).Want(200)
	h.Connect("crm", crm(hosttest.HookSecret, second.URL+"/second", nil))
	h.Hook("crm", "2", say("1", "bob", "what did I say?")).Want(200)
	h.Claim().Has("what did I say?").Lacks("my diagnosis")
	h.WaitFor(entry, "status", "failed").Is("connection", first, "former_cause", "system")
	h.Post(entry+"/retry", nil).Fault(409, "connection_disabled")
	saved.Is("former_connection", first)
	h.Get("/api/v1/connections/"+first+"/history?conversation_id=1").Is("former_cause", "system").Has("my diagnosis")
	h.Get("/admin/api/audit").Has(`"former_name":"` + first + `"`)
}

func TestWhichSavesKeepTheConversations(t *testing.T) {
	t.Parallel()
	const here, there = "http://127.0.0.1:1/a", "http://127.0.0.1:2/a"
	same, other := hosttest.HookSecret, otherHookSecret
	const kept, anew = "keeps its conversations", "starts other conversations"
	h := hosttest.Start(t)
	for id, c := range map[string]struct {
		edit object
		says string
	}{
		"rotated":  {crm(other, here, nil), kept},
		"moved":    {crm(same, there, nil), kept},
		"both":     {crm(other, there, nil), anew},
		"path":     {crm(other, "http://127.0.0.1:1/b", nil), anew},
		"told-yes": {crm(other, there, object{"keep_conversations": true}), kept},
		"told-no":  {crm(same, there, object{"keep_conversations": false}), anew},
	} {
		history := "/api/v1/connections/" + id + "/history?conversation_id=1"
		h.Save(id, crm(same, here, object{"enabled": false})).Want(200)
		before := h.Get(history).Text("connection_ref")
		c.edit["enabled"] = false
		file := object{"version": 2, "connections": object{id: c.edit}}
		preview := h.Post("/admin/api/catalog/preview", file).Want(200).Has(c.says).Lacks("Everyone who")
		h.Post("/admin/api/catalog?revision="+h.Revision()+"&confirm="+preview.Text("code"), file).Want(200)
		if after := h.Get(history).Text("connection_ref"); (after == before) != (c.says == kept) {
			t.Errorf("%s became %s, though the preview says that it %s", before, after, c.says)
		}
		h.Post("/admin/api/catalog/preview", file).Is("changes.#", "0")
	}
	h.Save("moved", crm(same, there, object{"enabled": false, "keep_conversations": false})).Want(200).Has(`"former_connection":"moved~`)
}

func TestANamedAccountDecidesTheConversations(t *testing.T) {
	t.Parallel()
	h, server := hosttest.Start(t), telegramtest.Start(t)
	edit := object{
		"plugin": "telegram", "enabled": true, "config": object{"api_base": server.URL},
		"secrets": object{"token": telegramtest.Token}, "allow_private": []string{hosttest.Address(server.URL)},
	}
	h.Connect("bot", edit)
	edit["secrets"] = object{"token": telegramtest.Token + "x"}
	h.Post("/admin/api/catalog/preview", object{"version": 2, "connections": object{"bot": edit}}).Want(200).Has("another account", "other conversations")
	edit["keep_conversations"] = true
	h.Save("bot", edit).Fault(422, "invalid_config", "keep_conversations", "names its account")
}

func TestAMessageThatTwoConnectionsHaveNeedsThePinnedName(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	h.OpenBot("support", nil)
	h.Hook("support", "1", say("42", "ann", "from Ann")).Want(200)
	h.Claim().Finish("noted")
	deleteConnection(h, "support")
	second := h.OpenBot("support", object{"auto_reply": true})
	h.Hook("support", "1", say("42", "bob", "from Bob")).Want(200)

	h.Post(supportMessages, object{"conversation_id": "42", "text": "for Ann", "reply_to": "1"}).Fault(409, "ambiguous_connection", "connection_ref")
	h.Claim().Call("channel_send", object{"text": "from the agent", "reply_to": "1"}).Want(200)
	second.WaitReply("42", "from the agent")
	pinned := h.Get(supportHistory).Text("connection_ref")
	h.Post("/api/v1/connections/"+pinned+"/messages", object{"conversation_id": "42", "text": "for Bob", "reply_to": "1"}).Want(202)
	second.WaitReply("42", "for Bob")
	h.Get("/api/v1/conversations").Is("conversations.1.former_cause", "deleted")
}

func TestAKeyThatIsAShortWordIsRefused(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	save := func(auth, key string) hosttest.Reply {
		return h.Save("api", object{"plugin": "openapi", "enabled": false, "secrets": object{"api_key": key},
			"config": object{"base_url": "http://127.0.0.1:1", "auth": auth, "username": "ann"}})
	}
	for _, key := range []string{"salary", "qwzrtpx", "1234567"} {
		save("bearer", key).Fault(422, "invalid_config", "secrets.api_key", "8 bytes").Lacks(key)
	}
	save("bearer", "qwzrtpxv").Want(200)
	save("basic", "qwzrtpx").Want(200)
}

// The release takes any text in connections.config for the address itself.
func TestTheStoredConfigHasNoMaskWhereAnAddressBelongs(t *testing.T) {
	t.Parallel()
	h, server := hosttest.Start(t), startAddressLog(t)
	check := func(h *hosttest.Host) {
		t.Helper()
		var kind string
		if err := h.Runtime.DB.Get(&kind, `SELECT json_typeof(config -> 'reply_url') FROM connections`); err != nil || kind != "object" {
			t.Errorf("reply_url is stored as a %s (%v)", kind, err)
		}
		h.Get("/admin/api/connections/hook").Is("config.reply_url", server.URL+"/[redacted]")
		server.gets(t, h, "/t0k3n-in-path")
	}
	h.Connect("hook", hosttest.WebhookConnection(server.URL+"/t0k3n-in-path"))
	check(h)
	h.Stop()
	h.SQL(`UPDATE connections SET config = json_build_object('reply_url', $1::text)`, server.URL+"/t0k3n-in-path")
	check(h.Restart())
}

func TestWordsOfAnAddressStayInMessages(t *testing.T) {
	t.Parallel()
	const path, words = "/_hooks/notifications/customer-support-desk/k8s0q2zz", "_hooks, notifications and customer-support-desk"
	h := hosttest.Start(t)
	h.Connect("hook", hosttest.WebhookConnection("http://127.0.0.1:1"+path))
	h.Hook("hook", "1", say("1", "ann", words+" k8s0q2zz "+path)).Want(200)
	h.Get("/api/v1/messages").Is("messages.0.text", words+" [redacted] [redacted]")
}

func TestASendFoldsItsConversationAsTheConnectorDoes(t *testing.T) {
	t.Parallel()
	h, network := hosttest.Start(t, hosttest.ExternalEngine), irctest.StartNetwork(t, irctest.Features{Accounts: true})
	h.Connect("irc", ircConnection(network, object{"allowed_user_ids": []string{"*"}}))
	network.Arrive("alice", "Alice").Say("bot", "hello")
	turn := h.Claim()
	turn.Call("channel_send", object{"conversation_id": "account:ALICE", "text": "from the agent"}).Want(200).Lacks("reaches no other")
	turn.Finish("")
	h.WaitFor(send(h.Client, "irc", "account:Alice", "from an operator"), "status", "sent")
	h.Get("/api/v1/conversations").Is("conversations.#.conversation_id", `["account:alice"]`)
	h.Post("/api/v1/chats", object{"connection": "irc", "conversation_id": "account:Alice"}).Is("conversation_id", "account:alice")
	h.Get("/api/v1/sessions/" + h.Get("/api/v1/sessions").Text("sessions.0.id") + "/entries").Has("from an operator")
	const history = "/api/v1/connections/irc/history?conversation_id=account:Alice"
	h.Get(history).Has("hello", "from an operator")
	h.Delete(history).Want(204)
	h.Get("/api/v1/conversations").Is("conversations.#", "0")

	network.Arrive("Guest", "").Say("bot", "hello")
	visit := h.WaitFor("/api/v1/conversations", "conversations.#", "1").Text("conversations.0.conversation_id")
	h.WaitFor(send(h.Client, "irc", strings.ToUpper(visit), "to a visitor"), "status", "sent").Is("conversation_id", visit)
}
