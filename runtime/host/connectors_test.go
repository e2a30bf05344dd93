package host_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestABadUploadNamesItsCause(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	bare := wasmtest.Replying([]byte{0xa0})
	with := func(m object) []byte {
		return wasmtest.WithCustom(bare, abi.ManifestSection, testenv.Must(abi.Marshal(m))(t))
	}
	for _, c := range []struct {
		wasm  []byte
		words []string
	}{
		{nil, []string{"empty"}},
		{[]byte("#!/bin/sh\necho hello\n"), []string{"WebAssembly"}},
		{[]byte("\x00asm\x0d\x00\x01\x00"), []string{"component"}},
		{bare, []string{"bulkhead.manifest"}},
		{module(t, wasmtest.WithUnknownImport("env", "system"), "bad", ""), []string{"env", "system"}},
		{module(t, wasmtest.WithoutExport("bh_call"), "bad", ""), []string{"bh_call"}},
		{with(object{"abi": 2, "id": "bad", "version": "1"}), []string{"ABI 2", "ABI 1"}},
		{with(object{"abi": 1, "id": "bad", "version": "1", "channel": object{}, "endpoint": object{}}), []string{"endpoint"}},
	} {
		h.Post("/admin/api/connectors", c.wasm).Fault(422, "invalid_module", c.words...)
	}
	oversized := bytes.Repeat([]byte{0}, pack.MaxModule+1)
	h.Post("/admin/api/connectors", oversized).Fault(413, "too_large", "32 MiB")
	h.As("").Post("/admin/api/connectors", oversized).Fault(401, "unauthorized")
	h.Get("/admin/api/connectors").Lacks(`"bad"`).Has(`"telegram"`, `"irc"`, `"webhook"`)
}

func TestAVersionThatAsksForMoreWaits(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	says := func(text string) abi.Message {
		return abi.Message{MessageID: text, ConversationID: "c", SenderID: "s", Text: text}
	}
	latest := func(text string) { h.WaitFor("/api/v1/messages", "messages|@reverse|0.text", text) }

	first := h.Post("/admin/api/connectors", emitting(t, "mine", says("one"))).Want(201).Has(`"active":true`, "Connects nowhere", "without verification")
	h.Connect("c", object{"plugin": "mine", "config": object{"allowed_user_ids": []string{"*"}}})
	latest("one")
	h.Post("/admin/api/connectors", asVersion(t, "2.0.0", emitting(t, "mine", says("two")))).Want(201).Has(`"active":true`)
	latest("two")

	wasm := asVersion(t, "3.0.0", emitting(t, "mine", says("three")))
	m := testenv.Must(pack.Inspect(wasm))(t)
	m.Endpoints = map[string]abi.Endpoint{"new": {Origin: abi.Origin{URL: "https://elsewhere.example"}, Methods: []string{"POST"}}}
	wider := h.Post("/admin/api/connectors", testenv.Must(pack.Pack(wasm, m))(t)).Want(201).Has(`"active":false`)
	equal(t, "widens", strs(wider.Get("widens")), "Sends POST requests to https://elsewhere.example.")
	h.As("").Post("/hooks/c", "").Want(200)
	h.Get("/api/v1/messages").Lacks("three")

	h.Post("/admin/api/connectors/mine/activate", object{"digest": wider.Text("digest")}).Want(200)
	latest("three")
	h.Post("/admin/api/connectors/mine/activate", object{"digest": first.Text("digest")}).Want(200)
	h.WaitFor("/admin/api/connectors", `connectors.#(id=="mine").digest`, first.Text("digest"))
	h.Post("/admin/api/connectors/webhook/activate", object{"digest": first.Text("digest")}).Fault(404, "not_found")

	// An upload under a bundled id is compared with the bundled version.
	h.Post("/admin/api/connectors", quiet(t, "telegram", "")).Want(201).Has(`"active":false`, "without verification")
}

func TestRunawayModulesCommitNothingAndHoldUpNobody(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("healthy", hosttest.WebhookConnection(""))
	emit := effect(t, abi.OpEmit, abi.Message{ConversationID: "c", SenderID: "s", Text: "must not be stored"})
	replying := func(effects ...abi.Call) []byte {
		return wasmtest.Replying(testenv.Must(abi.Marshal(abi.Reply{Effects: effects}))(t))
	}
	connector := func(code ...wasmtest.Code) []byte { return wasmtest.Connector(wasmtest.Seq(code...)).Bytes() }
	modules := map[string][]byte{
		"loop":    wasmtest.Looping(),
		"recurse": connector(wasmtest.LocalGet(0), wasmtest.LocalGet(1), wasmtest.Call(0)),
		"fill":    connector(wasmtest.Forever(wasmtest.Const(0, 1, 4<<20), wasmtest.MemoryFill), wasmtest.Const64(0)),
		"grow":    connector(wasmtest.Forever(wasmtest.Const(16), wasmtest.MemoryGrow, wasmtest.Drop), wasmtest.Const64(0)),
		"wild":    connector(wasmtest.Const64(0x7fff0000_00001000)),
		"cbor":    wasmtest.Replying([]byte{0xbf, 0x61}),
		"half":    replying(emit, effect(t, "format.disk", nil)),
		"failed":  wasmtest.Replying(testenv.Must(abi.Marshal(abi.Reply{Effects: []abi.Call{emit}, Err: &abi.Error{Message: "the guest's own words"}}))(t)),
	}
	var ids []string
	for id, wasm := range modules {
		h.Post("/admin/api/connectors", module(t, wasm, id, `, "limits": {"execution_ms": 200}`)).Want(201)
		h.Save(id, object{"plugin": id, "config": object{"allowed_user_ids": []string{"*"}}}).Want(200)
		ids = append(ids, id)
	}
	statuses := hosttest.Race(2*len(ids), func(i int) hosttest.Reply {
		if i%2 == 0 {
			return h.As("").Post("/hooks/"+ids[i/2], "").Fault(502, "connector_failed").Lacks("own words")
		}
		return h.Hook("healthy", fmt.Sprint(i), say("c", "ann", "fine"))
	})
	stored := h.Get("/api/v1/messages").Lacks("must not be stored")
	if statuses[200] != len(ids) || strings.Count(stored.Body, `"fine"`) != len(ids) {
		t.Errorf("statuses %v, stored %s", statuses, stored.Body)
	}
	for _, id := range ids {
		if h.WaitFor("/admin/api/connections/"+id, "status", "error").Text("error") == "" {
			t.Errorf("%s shows no cause", id)
		}
	}
	h.WaitFor("/admin/api/connections/failed/log", `lines.#(text%"webhook*").text`, "webhook: the guest's own words")
}
