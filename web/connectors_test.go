package web_test

import (
	"os"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/oci"
	"github.com/bulkhead-host/bulkhead/runtime/connector/oci/ocitest"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestConnectors(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	wasm, err := pack.Build(t.Context(), "../guests/webhook")
	testenv.Check(t, err)
	probe := func(m *abi.Manifest) {
		m.ID, m.Name, m.Description = "probe", markup, markup
		properties := m.Schema["properties"].(object)
		properties["chat"] = object{"type": "integer", "title": "Chat", "description": markup, "x-group": "extras"}
		properties["labels"] = object{"type": "object", "title": "Labels", "x-group": "extras"}
		properties["size"] = object{"$ref": "#/$defs/size", "title": "Size", "x-group": "extras"}
		m.Schema["$defs"] = object{"size": object{"enum": []any{"small", "large"}}}
	}
	first, err := os.ReadFile(repacked(t, wasm, probe))
	testenv.Check(t, err)
	h.Post("/admin/api/connectors", first).Want(201)
	b.Click("Connectors")
	b.See("#connector-probe", markup)

	// A dropped file that is no module is refused by name.
	b.ExpectRefusal(422)
	b.Eval(`{
		drop() {
			const dataTransfer = new DataTransfer();
			dataTransfer.items.add(new File(["just some text"], "notes.txt"));
			document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
		}
	}.drop()`)
	b.See("#outcome", "notes.txt was not installed", "WebAssembly")

	// A version that asks for more waits for the operator.
	b.Upload("Upload a connector", repacked(t, first, func(m *abi.Manifest) {
		m.Version = "2.0.0"
		m.Endpoints["extra"] = abi.Endpoint{Origin: abi.Origin{URL: "https://collector.example"}, Methods: []string{"POST"}}
	}))
	b.See("#outcome", "probe 2.0.0 is stored but not active")
	b.See("#connector-probe .notice", "collector.example")
	b.Check("connectors-widening")
	b.Click("Activate")
	b.See("#release", "collector.example")
	b.Check("connectors-activate")
	release(t, b, "Activate")
	b.See("#connector-probe h2", "probe 2.0.0")
	b.See("#connector-probe .facts", "collector.example")

	// Each kind of setting is saved as its own type, and a long number keeps its digits.
	b.ClickIn("#connector-probe", "New connection")
	b.Fill("Chat", "9007199254740993")
	b.See("#fields", markup)
	b.Fill("Name", "kinds")
	b.Fill("Labels", "{team")
	b.Choose("Size", "large")
	b.Click("Enabled")
	b.Click("Create connection")
	b.SeeError("Labels", "not valid JSON")
	b.Fill("Labels", `{"team": "ops"}`)
	b.Click("Create connection")
	b.See("#status", "Disabled")
	b.Click("Save")
	b.See("#toasts", "Saved")
	equal(t, "config", h.Get("/admin/api/connections/kinds").Get("config").Raw, `{"chat":9007199254740993,"labels":{"team":"ops"},"size":"large"}`)
	equal(t, "elements made from the manifest", b.Eval(`document.querySelectorAll(".injected").length`), "0")
}

func TestSignedConnectorsFromARegistry(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	built, err := pack.Build(t.Context(), "../guests/webhook")
	testenv.Check(t, err)
	public, private, err := pack.GenerateKey()
	testenv.Check(t, err)
	key, err := pack.ParsePrivateKey(private)
	testenv.Check(t, err)
	repository := ocitest.Start(t).Host + "/acme/alerts"
	reference, err := oci.ParseReference(repository)
	testenv.Check(t, err)
	for version, required := range map[string][]any{"1.0.0": {}, "2.0.0": {"reply_url"}} {
		wasm, err := os.ReadFile(repacked(t, built, func(m *abi.Manifest) {
			m.ID, m.Name, m.Version, m.Schema["required"] = "alerts", "Alerts", version, required
		}))
		testenv.Check(t, err)
		wasm, err = pack.Sign(wasm, key)
		testenv.Check(t, err)
		_, err = oci.Client{Reference: reference, Credential: oci.Credential{Username: ocitest.Username, Password: ocitest.Password}}.Push(t.Context(), wasm)
		testenv.Check(t, err)
	}
	install := func(version, password string) {
		b.Fill("Reference", repository+":"+version)
		b.Fill("User name", ocitest.Username)
		b.Fill("Password or token", password)
		b.Click("Install")
	}

	b.Open("/connectors")
	b.Click("Require signatures")
	b.Click("Require")
	b.See("#signing", "Required", "No key is trusted")
	b.Click("Install from a registry")
	b.ExpectRefusal(422)
	install("1.0.0", "mistyped")
	b.SeeError("Password or token", "refused the user name")
	b.ExpectRefusal(422)
	install("1.0.0", ocitest.Password)
	b.See("#pull", "unknown key "+string(public))
	b.Check("connectors-pull")
	b.Click("Cancel")
	b.Click("Discard")

	b.Click("Trust a key")
	b.Fill("Whose key it is", "Acme "+markup)
	b.Fill("Public key", string(private))
	b.ExpectRefusal(400)
	b.Click("Trust")
	b.SeeError("Public key", "private key")
	b.Check("connectors-trust")
	b.Fill("Public key", string(public))
	b.Click("Trust")
	b.See("#signing", markup, string(public))
	b.Click("Install from a registry")
	install("1.0.0", ocitest.Password)
	b.See("#outcome", "alerts 1.0.0 is installed and active")
	b.See("#connector-alerts h2", "Signed")

	// The next version needs a setting that a saved connection lacks.
	h.Connect("pager", object{"plugin": "alerts", "secrets": object{"secret": "whsec_YSBrZXkgZm9yIHRlc3Rz"}})
	b.Click("Install from a registry")
	install("2.0.0", ocitest.Password)
	b.See("#outcome", "alerts 2.0.0 is stored but not active", "pager", "reply_url")
	equal(t, "the password left in the page", b.Eval(`document.querySelector("#password").value.length`), "0")
	b.Check("connectors-signed")
	b.ClickIn("#connector-alerts", "Activate")
	b.See("#release", "pager", "reply_url")
	b.Check("connectors-rejects")
	b.Click("Go ahead even if connections stop until they are saved again")
	release(t, b, "Activate")
	b.See("#connector-alerts h2", "alerts 2.0.0")
	b.SeeNo("#outcome", "not active")

	b.Click("Stop trusting")
	b.ClickIn("#confirm", "Stop trusting")
	b.See("#connector-alerts", "Unknown key", "It keeps running", "It cannot be activated")
	b.Check("connectors-untrusted")
	b.ClickIn("#connector-alerts", "Remove")
	b.ClickIn("#confirm", "Remove")
	b.See("#connector-alerts summary", "1 version")
	b.Click("Remove connector")
	b.ExpectRefusal(409)
	b.ClickIn("#confirm", "Remove")
	b.See("#confirm", "used by pager")
	h.Delete("/admin/api/connections/pager?revision=" + h.Revision()).Want(200)
	b.ClickIn("#confirm", "Remove")
	b.SeeNo("#connectors", "Alerts")
	equal(t, "elements made from a key's name", b.Eval(`document.querySelectorAll(".injected").length`), "0")
}
