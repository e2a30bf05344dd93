package web_test

import (
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const (
	deskPath    = "/admin/api/connections/desk"
	secretOfAnn = "whsec_YW5uJ3Mgb3duIHNlY3JldCBvZiAzMiBieXRlcyBvay4="
	secretOfBob = "whsec_Ym9iJ3Mgb3duIHNlY3JldCBvZiAzMiBieXRlcyBvay4="
)

// stopListening makes the page hear of no change, as in a laptop that is asleep.
func stopListening(b *browsertest.Browser) {
	b.Eval(`import("/static/js/live.js").then(({pause}) => String(pause()))`)
}

// loseNextSave makes the page's next PUT fail. If it arrives, the host stores it, and only the answer is lost.
func loseNextSave(b *browsertest.Browser, arrives bool) {
	send := ""
	if arrives {
		send = "await realFetch(path, request);"
	}
	b.Eval(`((realFetch) => globalThis.fetch = async (path, request) => {
		if (request.method !== "PUT") return realFetch(path, request);
		globalThis.fetch = realFetch;
		` + send + `
		throw new TypeError("lost");
	})(fetch)`)
}

// saveForm presses a button, and waits until the page says anew that it has saved.
func saveForm(b *browsertest.Browser, form, button string) {
	b.Eval(`document.querySelector("#toasts").replaceChildren()`)
	b.ClickIn(form, button)
	b.See("#toasts", "Saved")
}

func waitForValue(t *testing.T, b *browsertest.Browser, label, want string) {
	t.Helper()
	testenv.Eventually(t, label+" holds "+want, func() bool { return b.Value(label) == want })
}

func deskWith(instructions, secret string) object {
	edit := idleWebhook(instructions)
	edit["secrets"] = object{"secret": secret}
	return edit
}

func openDesk(t *testing.T) (*hosttest.Host, *browsertest.Browser) {
	t.Helper()
	h, b := signedIn(t)
	h.Save("desk", idleWebhook("Be brief.")).Want(200)
	b.Open("/connections/desk")
	b.Click("Agent")
	return h, b
}

func TestAConflictShowsEverythingAndNeedsAChoice(t *testing.T) {
	t.Parallel()
	h, b := openDesk(t)
	b.Fill("Instructions", "Mine.")
	b.Fill("Allowed usernames", "ann")
	long := strings.Repeat("Be brief, and kind. ", 20) + "\n<b>Never</b> refund."
	h.Save("desk", deskWith(long, secretOfBob)).Want(200)
	// Enter is pressed in a field, on the notice, and in a field again.
	for range 2 {
		b.Fill("Signing secret", "")
		b.Press(kb.Enter)
		b.See(".conflict:focus", long, "Before\nBe brief.", "Yours\nMine.", "Signing secret", "This secret was replaced.")
		b.Press(kb.Enter)
	}
	b.Check("conflict")
	h.Get(deskPath).Is("instructions", long)

	// A choice covers only what it has shown.
	h.Save("desk", deskWith("Later still.", secretOfBob)).Want(200)
	b.Click("Save mine")
	b.See(".conflict", "Saved now\nLater still.")
	b.SeeNo(".conflict", "secret")
	b.Click("Use theirs")
	equal(t, "their instructions", b.Value("Instructions"), "Later still.")
	saveForm(b, "#settings", "Save")
	before := h.Get(deskPath).Is("instructions", "Later still.", "config.allowed_usernames", `["ann"]`).Get("secret_revisions").Raw

	// Another connection's save is no conflict for a secret, though it makes the catalog's revision stale.
	b.Fill("Signing secret", secretOfAnn)
	stale := idleWebhook("")
	stale["revision"] = h.Revision()
	h.Save("other", idleWebhook("")).Want(200)
	h.Put(deskPath, stale).Fault(409, "stale_revision")
	saveForm(b, "#settings", "Save")
	if h.Get(deskPath).Get("secret_revisions").Raw == before {
		t.Error("the secret was not replaced")
	}

	// The hidden part of an address is a secret too.
	b.Fill("Signing secret", hosttest.HookSecret)
	moved := deskWith("Later still.", secretOfBob)
	moved["config"].(object)["reply_url"], moved["keep_conversations"] = "http://127.0.0.1:1/an0ther-t0ken-there", true
	h.Save("desk", moved).Want(200)
	b.Click("Save")
	b.See(".conflict", "This secret was replaced. You have changed it too.", "The secret part of this address was replaced.")
}

func TestASaveWhoseAnswerWasLostIsNoConflict(t *testing.T) {
	t.Parallel()
	h, b := openDesk(t)
	stopListening(b)
	b.Fill("Signing secret", secretOfAnn)
	b.Fill("Instructions", "First.")
	loseNextSave(b, true)
	b.Click("Save")
	b.See("#settings", "did not answer")
	h.Get(deskPath).Is("instructions", "First.")
	// The old text is typed back, which is an edit of what the lost save stored.
	b.Fill("Instructions", "Be brief.")
	saveForm(b, "#settings", "Save")
	h.Get(deskPath).Is("instructions", "Be brief.")

	// A save that never arrived does not hide someone else's secret.
	b.Fill("Signing secret", hosttest.HookSecret)
	loseNextSave(b, false)
	b.Click("Save")
	b.See("#settings", "did not answer")
	h.Save("desk", deskWith("Be brief.", secretOfBob)).Want(200)
	b.Click("Save")
	b.See(".conflict", "This secret was replaced.")

	b.Open("/model")
	b.Fill("Steps per run", "7")
	stopListening(b)
	loseNextSave(b, true)
	b.ClickIn("#limits", "Save")
	b.See("#limits", "did not answer")
	b.Fill("Steps per run", "8")
	saveForm(b, "#limits", "Save")
	h.Get("/admin/api/limits").Is("steps_per_run", "8")

	b.Open("/new-connection?connector=webhook")
	b.Fill("Name", "fresh")
	b.Click("Enabled")
	equal(t, "a warning on leaving a new connection", stopsUnload(b), true)
	loseNextSave(b, true)
	b.Click("Create connection")
	b.See("#settings", "did not answer")
	b.Click("Create connection")
	b.See("#status", "Disabled")
}

func TestAnOpenFormFollowsItsConnectionAndConnector(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	wasm, err := pack.Build(t.Context(), "../guests/webhook")
	testenv.Check(t, err)
	install := func(version string, settings ...string) {
		h.Post("/admin/api/connectors", testenv.Must(os.ReadFile(repacked(t, wasm, func(m *abi.Manifest) {
			m.ID, m.Version = "probe", version
			for _, name := range settings {
				m.Schema["properties"].(object)[strings.ToLower(name)] = object{"type": "string", "title": name}
			}
		})))(t)).Want(201)
	}
	saveProbe := func(enabled bool, config object) {
		h.Save("desk", object{"plugin": "probe", "enabled": enabled, "config": config, "secrets": object{"secret": secretOfAnn}}).Want(200)
	}
	install("1.0.0")
	saveProbe(true, object{})
	b.Open("/connections/desk")
	b.Fill("Allowed usernames", "ann")
	install("2.0.0", "Region")
	saveProbe(false, object{"region": "north"})
	b.See("#about", "probe 2.0.0")
	b.See("#status", "Disabled")
	waitForValue(t, b, "Region", "north")
	equal(t, "the Enabled box", b.Eval(`document.querySelector("[name=enabled]").checked`), "false")
	equal(t, "what was typed", b.Value("Allowed usernames"), "ann")

	b.Click("Connections")
	b.See("dialog", "Discard unsaved changes?", "the connection")
	b.Click("Cancel")
	equal(t, "a warning on closing the tab", stopsUnload(b), true)
	b.Click("Save")
	b.See(".conflict", "Enabled\nBefore\nOn", "Saved now\nOff")
	saveForm(b, "#settings", "Save mine")
	equal(t, "a warning after the save", stopsUnload(b), false)

	stopListening(b)
	b.Fill("Region", "south")
	install("3.0.0", "Region", "Shelf")
	saveProbe(false, object{"region": "north", "shelf": "top", "allowed_usernames": []string{"ann"}})
	saveForm(b, "#settings", "Save")
	h.Get(deskPath).Is("config.region", "south", "config.shelf", "top", "enabled", "false")
}

func TestAReusedNameIsAnotherRecord(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	for _, record := range []struct {
		page, path, label string
		create            func()
	}{
		{"/connections/desk", deskPath, "Allowed usernames", func() { h.Save("desk", idleWebhook("")).Want(200) }},
		{"/routes/stock", "/admin/api/routes/stock", "Name", func() {
			h.Post("/admin/api/routes", object{"route_key": "stock", "name": "Stock", "permission": "read"}).Want(201)
		}},
		{"/configure-connection?workspace=stock", "/admin/api/routes/stock", "System name", func() {
			h.Post("/admin/api/routes", object{"route_key": "stock", "name": "Stock", "permission": "read"})
		}},
		{"/agent-clients/till", "/admin/api/clients/till", "Name", func() { h.Post("/admin/api/clients", object{"app_id": "till", "name": "Till"}).Want(201) }},
	} {
		record.create()
		b.Open(record.page)
		b.Fill(record.label, "earlier")
		stopListening(b)
		// The page's first reads may still be on their way.
		b.ExpectRefusals(404)
		h.Delete(record.path + "?revision=" + h.Get(record.path).Text("revision"))
		h.Get(record.path).Want(404)
		record.create()
		b.Eval(`document.activeElement.form.requestSubmit()`)
		b.See("main form", "was deleted", "Nothing in this form can be saved there")
		h.Get(record.path).Want(200).Lacks("earlier")
		b.Click("Open the new one")
		b.Click("Discard")
		b.SeeNo("main form", "was deleted")
		equal(t, "edits that are left on "+record.page, stopsUnload(b), false)
	}
}

func TestSavingAnOperatorAgainKeepsADemotion(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.Operator("bob", "admin")
	bob := func(key string) string { return h.Get("/admin/api/operators?q=bob").Text("operators.0." + key) }
	b.Open("/operators")
	b.See("#operators", "bob")
	b.ClickIn("#operators tbody tr:last-child", "Change")
	h.Put("/admin/api/operators/bob", object{"revision": bob("revision"), "role": "editor"}).Want(200)
	waitForValue(t, b, "Role", "editor")
	b.See("#operators", "editor")
	b.Fill("New password", "a new password for bob")
	stopListening(b)
	h.Put("/admin/api/operators/bob", object{"revision": bob("revision"), "role": "viewer"}).Want(200)
	demoted := bob("revision")
	for range 2 {
		b.Click("Save")
		b.See("#edit .conflict", "Before\neditor", "Saved now\nviewer")
	}
	b.Check("operator-conflict")
	equal(t, "the revision before a choice", bob("revision"), demoted)
	saveForm(b, "#edit", "Save mine")
	equal(t, "the role", bob("role"), "viewer")
	h.As("").Post("/admin/api/login", object{"name": "bob", "password": "a new password for bob"}).Want(200)
}

func TestBlankModelFieldsStayBlankAndErrorsUseLabels(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	const model = "/admin/api/model"
	b.Open("/model")
	b.Fill("Address", "http://127.0.0.1:1")
	b.Fill("Model", "small")
	b.Fill("API key", "a-secret-key")
	saveForm(b, "#model", "Save")
	equal(t, "the blank fields", b.Value("Context size")+b.Value("Longest answer"), "")

	// A fixed longest answer of 8,192 would not fit in this context.
	b.Fill("Context size", "4096")
	saveForm(b, "#model", "Save")
	h.Get(model).Is("context_tokens", "4096").Lacks("max_tokens")
	b.Fill("Longest answer", "1024")
	saveForm(b, "#model", "Save")
	equal(t, "a number that is typed, and equals the default", b.Value("Longest answer"), "1024")

	b.Fill("Context size", "5")
	theirs := object{"revision": h.Get(model).Text("revision"), "key": "another-secret-key", "context_tokens": 4096, "max_tokens": 1024}
	theirs["provider"], theirs["base_url"], theirs["model"] = "anthropic", "http://127.0.0.1:1", "small"
	h.Put(model, theirs).Want(200)
	b.ClickIn("#model", "Save")
	b.See(".conflict", "API key", "This secret was replaced.")
	b.ExpectRefusal(400)
	b.Click("Save mine")
	b.SeeError("Context size", `"Context size" must be between`)
	b.Click("Agent Clients")
	b.Click("Discard")

	b.Click("New Client")
	b.Fill("Name", "Till")
	b.Fill("Client ID", "7 tills")
	b.ExpectRefusal(400)
	b.ClickIn("dialog", "Register")
	b.SeeError("Client ID", `"Client ID" must start with a letter`)

	b.Open("/host")
	b.Fill("Days to keep messages", "40000000")
	b.ExpectRefusal(400)
	b.ClickIn("#retention", "Save")
	b.SeeError("Days to keep messages", `"Days to keep messages"`)
	b.SeeNo("#retention", "messages_days")
}

func TestBackAndNextInTheFourSteps(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.Post("/admin/api/routes", object{"route_key": "orders", "name": "Orders", "permission": "read"}).Want(201)
	h.Post("/admin/api/clients", object{"app_id": "shop", "name": "Shop"}).Want(201)
	h.Amend(clientSetup, object{"allowed_routes": []string{"orders"}}).Want(200)
	b.Open(fourSteps)
	b.Click("New workspace")
	b.Fill("Name", "Stock")
	b.Fill("Key", "stock")
	b.Click("Create workspace")
	b.See("#allowed", "Stock")
	b.Click("Next")
	b.See("#route-notes", "Workspace not allowed yet")
	equal(t, "the workspace that Next opens", b.Value("Workspace"), "stock")
	b.Fill("System name", "Shelves")
	b.Check("step-2-new-workspace")

	const current = ".steps [aria-current]"
	b.Click("Next")
	b.Click("Next")
	b.See(current, "Check the connection")
	for _, step := range []string{"Tools and approvals", "System description", "Authorization entry"} {
		b.Eval("history.back()")
		b.See(current, step)
	}
	saveForm(b, "#client-form", "Save client")
	b.Click("Tools and approvals")
	b.Click("Back")
	equal(t, "what was typed", b.Value("System name"), "Shelves")
	b.SeeNo("#route-notes", "not allowed yet")

	// The badges and the untouched boxes follow the host.
	h.Amend("/admin/api/routes/stock", object{"enabled": false}).Want(200)
	b.See("#route-state", "Disabled")
	h.Amend("/admin/api/clients/shop", object{"enabled": false, "name": "Corner shop"}).Want(200)
	b.See("#about", "Corner shop")
	testenv.Eventually(t, "the client's box is off", func() bool { return b.Eval(`document.querySelector("#client-form [name=enabled]").checked`) == "false" })
	saveForm(b, "#route-form", "Save workspace")
	h.Get("/admin/api/routes/stock").Is("enabled", "false", "agent_client.system_info.name", "Shelves")
}

func TestTheCommandMakesOneConnectionHoweverOftenItIsAsked(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	for range 2 {
		b.Open("/")
		b.Click("Use a command instead")
		b.See("#command code", "/hooks/first-webhook'")
	}
	h.Get("/admin/api/connections").Is("connections.#", "1")
	b.Click("Send a test message")
	b.See("#outcome", "was received on first-webhook.")
}

func TestUnreadableSecretsAreEnteredAgainInTheForm(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.Save("desk", idleWebhook("")).Want(200)
	h.SQL(`UPDATE connection_secrets SET sealed = set_bit(sealed, 400, 1 - get_bit(sealed, 400))`)
	b.Open("/connections/desk")
	b.See("#unreadable", `"Reply URL" cannot be decrypted`, `"Signing secret" cannot be decrypted`)
	b.Check("connection-unreadable")
	b.Fill("Reply URL", "http://127.0.0.1:1/a-t0ken-in-the-path")
	b.ExpectRefusal(422)
	b.Click("Save")
	b.SeeError("Signing secret", "enter it again")
	b.Fill("Signing secret", hosttest.HookSecret)
	saveForm(b, "#settings", "Save")
	b.SeeNo("#settings", "cannot be decrypted")
	b.SeeNo("#toasts", "other conversations")
}
