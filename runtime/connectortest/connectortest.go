// Package connectortest tests a connector the way the host runs it: as WebAssembly, in the real
// sandbox, under its own manifest. Only the database is replaced, by an in-memory store. The
// connector can reach only loopback, so a test points its addresses at the test's own servers.
//
//	module := connectortest.Build(t, ".")
//	c := module.Start(t, connectortest.Settings{Config: map[string]any{"api_base": server.URL}})
//	c.WaitStatus(abi.Running)
//	message := c.NextMessage()
//	result := c.Send(abi.Outgoing{ConversationID: message.ConversationID, Text: "Hello"})
//
// [Module.Conform] runs the checks that every channel should pass, and [Connection.Invoke] calls a
// connector's tools.
//
// The limits on memory and size are the manifest's. The limits on time are ten times as long,
// because tests often share a busy machine. Use a benchmark to measure speed.
//
// Methods that wait fail the test after 90 seconds, and a failed test prints the connection's log.
package connectortest

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Module is a compiled connector, from which any number of connections can start.
type Module struct {
	Manifest *abi.Manifest
	compiled *sandbox.Module
}

// timeLimitFactor multiplies the manifest's limits on time.
const timeLimitFactor = 10

var built struct {
	sync.Mutex
	modules map[string]*Module
}

// Build compiles the Go connector in dir, with the connector.json in that folder, as
// `bulkhead connector build` does. Compiling takes seconds, so the result is cached until the test
// binary exits.
func Build(t testing.TB, dir string) *Module {
	t.Helper()
	dir, err := filepath.Abs(dir)
	testenv.Check(t, err)
	built.Lock()
	defer built.Unlock()
	if module := built.modules[dir]; module != nil {
		return module
	}
	wasm, err := pack.Build(t.Context(), dir)
	testenv.Check(t, err)
	if built.modules == nil {
		built.modules = map[string]*Module{}
	}
	built.modules[dir] = Load(t, wasm)
	return built.modules[dir]
}

// Load compiles a packed module, written in any language.
func Load(t testing.TB, wasm []byte) *Module {
	t.Helper()
	m, err := manifest.FromModule(wasm)
	testenv.Check(t, err)
	// The machine code is in memory once loaded, so the module outlives this directory.
	engine, err := sandbox.NewEngine(sandbox.Config{CacheDir: filepath.Join(testenv.CacheDir(t.TempDir()), "machine-code")})
	testenv.Check(t, err)
	limits := manifest.SandboxLimits(m)
	limits.Execution, limits.Call = timeLimitFactor*limits.Execution, timeLimitFactor*limits.Call
	compiled, err := engine.Load(context.Background(), wasm, limits)
	testenv.Check(t, err)
	return &Module{Manifest: m, compiled: compiled}
}
