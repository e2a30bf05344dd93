package web_test

import (
	"os"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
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
	b.See("#confirm", "collector.example")
	b.Check("connectors-activate")
	b.Click("Activate")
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
