package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

const shop = "/admin/api/connections/shop"

func TestALostSaveKeepsWhatWasTyped(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.Connect("shop", hosttest.WebhookConnection(""))
	b.Click("shop")
	b.See("#hook", h.URL+"/hooks/shop")

	// A save of another connection is no conflict.
	b.Fill("Allowed usernames", "@Ann, bob")
	h.Save("other", object{"plugin": "webhook", "enabled": false}).Want(200)
	b.Click("Save")
	h.WaitFor(shop, "config.allowed_usernames", `["@Ann","bob"]`)
	b.See("#toasts", "Saved")

	b.Fill("Allowed usernames", "mine")
	h.Save("shop", object{"plugin": "webhook", "config": object{"allowed_usernames": []string{"theirs"}, "allowed_user_ids": []string{"7"}}}).Want(200)
	b.Click("Save")
	b.See("#settings [role=alert]", "Not saved: someone else changed", "Allowed usernames", "Saved now\ntheirs", "Allowed user IDs")
	equal(t, "what was typed", b.Value("Allowed usernames"), "mine")
	equal(t, "what was left alone", b.Value("Allowed user IDs"), "7")
	h.Get(shop).Has("theirs").Lacks("mine")
	b.Check("connection-conflict")
	b.Click("Save mine")
	h.WaitFor(shop, "config", `{"allowed_user_ids":["7"],"allowed_usernames":["mine"]}`)

	// The secret was left blank all along, and still verifies. Admit saves nothing else that is being typed.
	h.Hook("shop", "1", object{"conversation_id": "c", "sender_id": "8", "text": "hello"})
	b.See("#refused", "ID 8")
	b.Fill("Allowed user IDs", "7\n9")
	b.Click("Admit")
	b.See("#toasts", "Admitted")
	h.Get(shop).Has(`"allowed_user_ids":["7","8"]`)
	equal(t, "the list being typed", b.Value("Allowed user IDs"), "7\n9\n8")
	b.Click("Save")
	h.WaitFor(shop, "config.allowed_user_ids", `["7","9","8"]`)
	b.See("#toasts", "Saved")

	h.Hook("shop", "2", object{"conversation_id": "c", "sender_id": "*", "text": "hello"})
	b.See("#refused", "ID *")
	b.Click("Admit")
	b.See("#toasts", "cannot be admitted alone")
	h.Get(shop).Lacks(`"*"`)

	// The connector needs its secret, unless the connection is disabled.
	b.Click("Clear the saved secret")
	b.ExpectRefusal(422)
	b.Click("Save")
	b.SeeError("Signing secret", "is required")
	b.Click("Enabled")
	b.Click("Save")
	b.See("#status", "Disabled")
	h.Get(shop).Has(`"configured_secrets":[]`)

	b.Click("Connections")
	b.See("#connections", "shop", "other")
	b.Check("connections")
	b.Click("other")
	// The first requests for the status, log and refused senders may still be on their way.
	b.ExpectRefusals(404)
	b.Click("Delete connection")
	b.Click("Delete")
	b.See("#connections", "shop")
	h.Get("/admin/api/connections/other").Want(404)
}

func TestTheFormFollowsTheSchema(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.Save("shop", object{"plugin": "webhook", "enabled": false}).Want(200)
	b.Click("New connection")
	b.See("#choices", "Telegram")
	b.Check("new-connection-choice")
	b.Open("/new-connection?connector=openapi")
	b.Fill("Base URL", "http://127.0.0.1:1/v1")
	equal(t, "the fields in sight", b.Eval(`[...document.querySelectorAll("#fields [name]")].filter(e => e.checkVisibility()).map(e => e.name)`),
		"config.base_url,config.spec_path,config.spec,config.auth,secrets.signing_secret,enabled")

	b.Choose("Authentication", "header")
	b.Fill("API key name", "X-Key")
	b.Choose("Authentication", "basic")
	b.Fill("User name", "robot")
	b.Fill("Key, token or password", "a password of the shop")
	b.SeeNo("#fields", "API key name")
	b.Fill("Document", "  openapi: 3.1.0\n  paths: {}\n")
	b.Click("Enabled")
	b.Click("Network")
	b.Fill("Private addresses", "127.0.0.1:1")
	b.Fill("Certificate authority", "not a certificate")
	b.Click("Network")

	b.Fill("Name", "shop")
	b.Click("Create connection")
	b.SeeError("Name", "already a connection")
	b.Fill("Name", "orders")
	b.ExpectRefusal(422)
	b.Click("Create connection")
	b.SeeError("Certificate authority", "PEM")
	b.Check("new-connection-openapi")
	b.Fill("Certificate authority", "")
	b.Click("Create connection")
	b.See("#status", "Disabled")

	h.Get(shop).Has(`"plugin":"webhook"`)
	h.Get("/admin/api/connections/orders").
		Has(`"username":"robot"`, `"spec":"  openapi: 3.1.0\n  paths: {}\n"`, `"configured_secrets":["api_key"]`, `"allow_private":["127.0.0.1:1"]`).
		Lacks("X-Key")
}
