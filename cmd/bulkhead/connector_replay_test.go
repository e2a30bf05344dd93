package main

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestAnInputThatAHostKeptCanBeReplayed(t *testing.T) {
	t.Parallel()
	const crashes = "/admin/api/connections/alerts/crashes"
	module := hosttest.Pack(hosttest.CrashingAfterOpen(), `{"abi": 1, "id": "brittle", "version": "1.0.0", "channel": {}, "webhook": {"verify": "none"}}`)
	h := serve(t, t.TempDir())
	h.Post("/admin/api/connectors", module).Want(201)
	h.Connect("alerts", hosttest.Object{"plugin": "brittle"})
	h.As("").Post("/hooks/alerts", "bad \xff").Want(502)
	crash := crashes + "/" + h.WaitFor(crashes, "crashes.#", "1").Text("crashes.0.id")

	dir := t.TempDir()
	wasm := writeFile(t, dir, "brittle.wasm", string(module))
	for name, path := range map[string]string{"crash.json": crash, "crash.cbor": crash + "/envelope"} {
		input := writeFile(t, dir, name, h.Get(path).Want(200).Body)
		runJSON(t, false, nil, "connector", "call", wasm, "--input", input, "--offline").has("error", "connector_crashed", "result.op", "webhook")
	}
}
