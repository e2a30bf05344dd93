package host_test

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestAChatsRecordsSayWhatChangedAndASearchTakesWords(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Post("/admin/api/connectors", emitting(t, "talk", abi.Message{MessageID: "1", ConversationID: "c1", ConversationName: "Night shift", SenderID: "7", Text: "hi"})).Want(201)
	h.Connect("bot", object{"plugin": "talk", "config": object{"allowed_user_ids": []string{"*"}}})
	h.As("").Post("/hooks/bot", "{}")
	h.WaitFor("/api/v1/messages", "messages.#", "1")
	chat := h.Post("/api/v1/chats", object{"connection": "bot", "conversation_id": "c1"}).Text("chat_id")

	h.EditChat(chat, object{"managers": []string{"7", "8"}, "bash": true, "auto_mode": false}).Want(200)
	folder := t.TempDir()
	h.SQL(`UPDATE chats SET workdir = $1`, folder)
	h.EditChat(chat, object{"managers": []string{"7"}, "bash": true, "auto_mode": false, "workdir": ""}).Want(200)
	equal(t, "removals", newest(h, "chat.save"), "Managers: removed 8", "Custom folder: cleared; it was "+folder, "Connection: bot", "Conversation id: c1")
	h.Get("/admin/api/audit?q=chat.save").Lacks(`"edit"`, "auto_mode").Is("events.0.detail.changed.#.field", `["managers","workdir"]`)

	notes := "/api/v1/chats/" + chat + "/notes"
	for _, c := range []struct{ instructions, memory, title, line string }{
		{"1234", "", "instructions", "Instructions: set to 4 characters"},
		{"4321", "", "instructions", "Instructions: changed; still 4 characters"},
		{"4321", "é", "memory", "Memory: set to 1 character"},
	} {
		h.Put(notes, object{"revision": h.Get(notes).Text("revision"), "instructions": c.instructions, "memory": c.memory}).Want(200)
		equal(t, "notes", newest(h, "chat.notes"), c.line)
		h.Get("/admin/api/audit?q=chat.notes").Is("events.0.words.what", "Changed a chat's "+c.title).Lacks(fmt.Sprintf("%.4x", sha256.Sum256([]byte(c.instructions))))
	}

	eve, zoe := h.Operator("eve", "viewer"), h.Operator("zoe", "viewer")
	h.As(eve.Post("/admin/api/tokens", object{"name": "narrow"}).Text("token")).Get("/admin/api/operators").Want(403)
	zoe.Get("/admin/api/operators").Want(403)
	eve.Post("/admin/api/logout", nil).Want(204)
	for search, want := range map[string]string{
		"eve refused":          `["request.refuse"]`,
		"Signed out eve":       `["operator.sign_out"]`,
		`with token "narrow"`:  `["request.refuse"]`,
		"shift chat’s MEMORY":  `["chat.notes"]`,
		"night custom cleared": `["chat.save"]`,
		"zoe narrow":           `[]`,
		"eve %":                `[]`,
	} {
		equal(t, search, []string{h.Get("/admin/api/audit?q=" + url.QueryEscape(search)).Get("events.#.action").Raw}, want)
	}
	h.Get("/admin/api/audit?q="+strings.Repeat("a+", 101)).Fault(400, "invalid_request", "100 words")
}

func TestTheAuditLogUsesTheFormsWordsAndErrorsAreTrue(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	shop := h.OpenShop()
	provider := shop.Provider()
	provider["enabled"] = false
	for _, c := range [][2]string{
		{"http://127.0.0.1:1/a-t0ken-1n-the-path", "Base URL: from " + shop.URL + " to http://127.0.0.1:1"},
		{"http://127.0.0.1:1/b-t0ken-1n-the-path", "Base URL: changed; still http://127.0.0.1:1"},
	} {
		provider["config"].(object)["base_url"] = c[0]
		h.Save("orders-api", provider).Want(200)
		h.Get("/admin/api/audit?q=connection.save&limit=1").Has(c[1]).Lacks("t0ken", "digest")
	}
	h.Put("/admin/api/update-source", object{
		"revision": h.Get("/admin/api/update-source").Text("revision"), "url": "https://127.0.0.1:1/t0ken?k=t0ken", "public_key": strings.Repeat("A", 43) + "=",
	}).Want(200)
	h.Get("/admin/api/audit?q=update.save").Has("set to https://127.0.0.1:1").Lacks("t0ken")

	h.Put("/admin/api/model", object{"revision": h.Get("/admin/api/model").Text("revision"), "provider": "openai", "base_url": "http://127.0.0.1:1/v1", "model": "m"}).Want(200)
	equal(t, "blank fields", newest(h, "model.save"), "Address: set to http://127.0.0.1:1/v1", "Model: set to m", "Provider: set to openai")
	keepFiles := func(days int64) hosttest.Reply {
		edit := h.Get("/admin/api/retention").Get("@this").Value().(object)
		edit["files_days"] = days
		return h.Put("/admin/api/retention", edit)
	}
	keepFiles(30).Want(200)
	equal(t, "retention", newest(h, "retention.save"), "Days to keep files: from 0 to 30")
	h.Operator("bob", "editor")
	h.Put("/admin/api/operators/bob", object{"revision": h.Get("/admin/api/operators?q=bob").Text("operators.0.revision"), "role": "viewer"}).Want(200)
	equal(t, "an operator", newest(h, "operator.update"), "Role: from editor to viewer")

	for _, days := range []int64{-1, 99999999999} {
		keepFiles(days).Fault(400, "invalid_request", "from 0 to 65535")
	}
	drive := object{"revision": h.Get("/admin/api/drive").Text("revision"), "enabled": false}
	for _, minutes := range []int64{0, -1, 99999999999} {
		drive["interval_minutes"] = minutes
		h.Put("/admin/api/drive", drive).Fault(400, "invalid_request", "from 1 to 65535").Is("field", "interval_minutes")
	}
	delete(drive, "interval_minutes")
	h.Put("/admin/api/drive", drive).Want(200).Is("interval_minutes", "15")

	h.Post("/admin/api/routes", object{"route_key": "second", "name": "ORDERS", "permission": "read"}).Fault(409, "already_exists", "choose another name").Lacks("that spelling")
}
