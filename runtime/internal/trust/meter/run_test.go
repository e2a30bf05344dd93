package meter

import (
	"context"
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
)

// testingT is what testing.T and rapid.T have in common.
type testingT interface {
	Helper()
	Fatal(args ...any)
	Cleanup(func())
}

// guest is a module running on plain wazero, metered or not.
type guest struct {
	api.Module
	yields int
	// events lists the module's calls to test.note.
	events []uint32
}

func mustRewrite(t testingT, wasm []byte) []byte {
	t.Helper()
	metered, err := Rewrite(wasm)
	if err != nil {
		t.Fatal(err)
	}
	return metered.Wasm
}

func instantiate(t testingT, config wazero.RuntimeConfig, wasm []byte) *guest {
	t.Helper()
	must := func(module api.Module, err error) api.Module {
		if err != nil {
			t.Fatal(err)
		}
		return module
	}
	ctx := context.Background()
	runtime := wazero.NewRuntimeWithConfig(ctx, config)
	t.Cleanup(func() { _ = runtime.Close(ctx) })

	g := &guest{}
	yield := api.GoFunc(func(context.Context, []uint64) { g.yields++ })
	note := func(value uint32) uint32 {
		g.events = append(g.events, value)
		return value + 1
	}
	must(runtime.NewHostModuleBuilder(ImportModule).NewFunctionBuilder().WithGoFunction(yield, nil, nil).Export(ImportName).Instantiate(ctx))
	must(runtime.NewHostModuleBuilder("test").NewFunctionBuilder().WithFunc(note).Export("note").Instantiate(ctx))
	must(runtime.NewHostModuleBuilder("bulkhead").
		NewFunctionBuilder().WithFunc(func(_, _ uint32) uint32 { return 0 }).Export("call").
		NewFunctionBuilder().WithFunc(func(uint32) {}).Export("read").Instantiate(ctx))
	wasi.MustInstantiate(ctx, runtime)
	g.Module = must(runtime.InstantiateWithConfig(ctx, wasm, wazero.NewModuleConfig().WithStartFunctions(StartExport, "_initialize")))
	return g
}

// outcome gives a call's results, or its trap with the names on the stack.
func (g *guest) outcome(function string, params ...uint64) string {
	results, err := g.ExportedFunction(function).Call(context.Background(), params...)
	if err != nil {
		return err.Error()
	}
	for i := range results {
		results[i] = uint64(uint32(results[i]))
	}
	return fmt.Sprint(results)
}

func (g *guest) memoryHash() [32]byte {
	memory, _ := g.Memory().Read(0, g.Memory().Size())
	return sha256.Sum256(memory)
}

// connector returns a function that makes one call by the connector ABI.
func (g *guest) connector(t testing.TB) func(request string) string {
	alloc, call := g.ExportedFunction("bh_alloc"), g.ExportedFunction("bh_call")
	return func(request string) string {
		address, err := alloc.Call(context.Background(), uint64(len(request)))
		if err != nil {
			t.Fatal(err)
		}
		g.Memory().WriteString(uint32(address[0]), request)
		result, err := call.Call(context.Background(), address[0], uint64(len(request)))
		if err != nil {
			t.Fatal(err)
		}
		reply, _ := g.Memory().Read(uint32(result[0]>>32), uint32(result[0]))
		return string(reply)
	}
}
