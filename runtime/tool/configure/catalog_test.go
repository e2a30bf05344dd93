package configure_test

import (
	"fmt"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestCatalogVersions(t *testing.T) {
	f := open(t)
	load := func(file any) hosttest.Reply { return f.Post("/admin/api/catalog?revision="+f.Revision(), file) }
	entry := object{"plugin": "tiny", "enabled": true, "auto_reply": true, "config": object{"allowed_user_ids": []int{7}}, "secrets": object{"token": secret}}
	load(object{"version": 3, "connections": object{}}).Fault(400, "invalid_request", "version")
	load(object{"version": 2, "connections": object{"a": entry, "b": object{"plugin": "none", "enabled": true}}}).Fault(422, "invalid_config", "connections.b.plugin")
	f.Get("/admin/api/catalog").Is("connections", "{}")

	load(object{"version": 1, "connections": object{"a": entry}}).Is("connections", "1")
	f.Host = f.Restart()
	f.Get("/admin/api/connections/a").Is("auto_reply", "false", "configured_secrets.#", "1")
	f.Get("/admin/api/catalog").Is("version", "1", "connections.a.config.allowed_user_ids", `["7"]`).Lacks(secret, "auto_reply")
	f.Save("b", object{"plugin": "tiny", "auto_reply": true}).Want(200)
	exported := f.Get("/admin/api/catalog").Is("version", "2", "connections.b.auto_reply", "true").Body
	load(exported).Want(200)
	f.Get("/admin/api/connections/a").Is("configured_secrets.#", "1")
	if again := f.Get("/admin/api/catalog").Body; again != exported {
		t.Errorf("a round trip changed\n%s\nto\n%s", exported, again)
	}
}

func TestSettingsAsPeopleGiveThem(t *testing.T) {
	f, server := open(t), telegramtest.Start(t)
	file := func(version, entry string) string {
		return fmt.Sprintf("\uFEFF{\"version\": %s,\r\n\"connections\": {\"bot\": {\"plugin\": \"telegram\", %s}}}\r\n", version, entry)
	}
	load := func(version, entry string) hosttest.Reply {
		return f.Post("/admin/api/catalog?revision="+f.Revision(), file(version, entry))
	}
	for entry, cause := range map[string]string{
		`"secrets": {"token": 12345}`:                  "in quotes",
		`"secrets": {"token": "\u200b\n"}`:             "only white space",
		`"config": {"allowed_user_ids": "1, 2"}`:       "must be a list",
		`"config": {"allowed_user_ids": ["1, 2"]}`:     "an entry of its own",
		`"config": {"allowed_user_ids": [1.0]}`:        "whole number",
		`"config": {"allowed_usernames": ["ann,bob"]}`: "an entry of its own",
		`"config": {"Allowed_Users": ["ann"]}`:         "allowed_usernames",
		`"routes": ["orders, stock"]`:                  "orders, stock",
		`"remarks": ""`:                                "connections.bot.remarks",
		`"config": {},`:                                "line 2",
	} {
		if reply := load("2", `"enabled": false, `+entry).Has(cause); reply.Status/100 != 4 {
			t.Errorf("%s: status %d", entry, reply.Status)
		}
	}
	load(`"2"`, `"enabled": false`).Fault(400, "invalid_request", "version", "without quotes")

	load("1", fmt.Sprintf(`"enabled": true, "allow_private": [" %s "], "secrets": {"token": "\ufeff %s\r\n"},
		"config": {"api_base": " %s/ ", "allowed_user_ids": [100], "allowed_usernames": ["\u202a@USER200\u202c "]}`,
		hosttest.Address(server.URL), telegramtest.Token, server.URL)).Want(200)
	for _, sender := range []int64{300, 100, 200} {
		server.PushText(sender, sender, "hello")
	}
	f.WaitFor("/api/v1/messages?connection=bot", "messages.#.sender_id", `["100","200"]`)
}
