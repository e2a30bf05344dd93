package standalone

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var engine *sandbox.Engine

func TestMain(m *testing.M) {
	dir := testenv.Fixture(os.MkdirTemp("", "standalone-"))
	defer os.RemoveAll(dir)
	engine = testenv.Fixture(sandbox.NewEngine(sandbox.Config{CacheDir: filepath.Join(testenv.CacheDir(dir), "machine-code")}))
	m.Run()
}

func load(t *testing.T, wasm []byte) *sandbox.Module {
	t.Helper()
	return testenv.Must(engine.Load(context.Background(), wasm, sandbox.Limits{}))(t)
}

func encode(value any) []byte { return testenv.Fixture(abi.Marshal(value)) }

// askingFirst returns a module that makes a host call, ignores its answer, and gives the reply.
func askingFirst(op abi.Op, args any, reply abi.Reply) []byte {
	call, answer := encode(abi.Call{Op: op, Args: encode(args)}), encode(reply)
	const drop = 0x1a
	m := wasmtest.Connector(wasmtest.Seq(
		wasmtest.Const(0), wasmtest.Const(int32(len(call))), wasmtest.Call(0), wasmtest.Op(drop),
		wasmtest.Reply(wasmtest.Const(int32(len(call))), wasmtest.Const(int32(len(answer))))), wasmtest.HostCall)
	m.Data = []wasmtest.Data{{Bytes: append(call, answer...)}}
	return m.Bytes()
}

const toolsManifest = `{"abi": 1, "id": "stock", "version": "1.0.0", "tools": {"endpoint": "api"},
	"schema": {"required": ["api_base", "token"], "properties": {"api_base": {"type": "string"}, "token": {"type": "string", "writeOnly": true}}},
	"endpoints": {"api": {"origin": {"config": "api_base"}, "methods": ["GET"]}},
	"credentials": [{"secret": "token", "endpoint": "api", "header": "Authorization", "format": "Bearer {}"}]}`

func TestOperationsAreListedOnlyIfTheyNeedNoConnection(t *testing.T) {
	m := testenv.Must(manifest.FromJSON([]byte(toolsManifest)))(t)
	list := abi.Reply{OK: encode(abi.Toolset{Operations: []abi.Operation{{Name: "search", Schema: "{}", Scope: "item.read", Method: "GET", Path: "/items"}}})}
	for name, c := range map[string]struct {
		wasm    []byte
		unknown string
	}{
		"a fixed list":       {wasmtest.Replying(encode(list)), ""},
		"reads its settings": {askingFirst(abi.OpConfig, struct{}{}, list), ""},
		"makes a request":    {askingFirst(abi.OpHTTP, abi.Request{Target: abi.Target{Endpoint: "api"}}, list), "makes a request"},
		"reads its state":    {askingFirst(abi.OpStateGet, abi.StateKey{Key: "list"}, list), "reads its state"},
		"fails":              {wasmtest.Replying(encode(abi.Reply{Err: &abi.Error{Message: "no address"}})), "no address"},
		"breaks the ABI":     {wasmtest.Replying(nil), "reply is empty"},
	} {
		toolset, err := Operations(t.Context(), load(t, c.wasm), m)
		if c.unknown == "" && (err != nil || len(toolset.Operations) != 1) {
			t.Errorf("%s: got %v, %v", name, toolset, err)
		}
		if c.unknown != "" && (!errors.Is(err, ErrNeedsConnection) || !strings.Contains(err.Error(), c.unknown) || len(toolset.Operations) > 0) {
			t.Errorf("%s: got %v, %v", name, toolset, err)
		}
	}
}

func TestTheOpenAPIConnectorNeedsAConnectionToListOperations(t *testing.T) {
	wasm := testenv.Must(pack.Build(t.Context(), "../../../guests/openapi"))(t)
	if _, err := Operations(t.Context(), load(t, wasm), testenv.Must(pack.Inspect(wasm))(t)); !errors.Is(err, ErrNeedsConnection) {
		t.Errorf("got %v", err)
	}
}
