// Package standalone runs a module with no host and no database, in the real sandbox and under its manifest.
//
// Start at Module.Call (call.go), which is `bulkhead connector call`. input.go reads the op and its arguments,
// and report.go says what happened. Operations (operations.go) asks a module what it offers.
package standalone

import (
	"context"
	"errors"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
)

// Module is a compiled connector, in a sandbox of its own.
type Module struct {
	Manifest *abi.Manifest
	compiled *sandbox.Module
	engine   *sandbox.Engine
}

// Load compiles a packed module, which must be closed. cacheDir and compileCommand are those of sandbox.Config.
func Load(ctx context.Context, wasm []byte, cacheDir string, compileCommand []string) (*Module, error) {
	m, err := manifest.FromModule(wasm)
	if err != nil {
		return nil, err
	}
	engine, err := sandbox.NewEngine(sandbox.Config{CacheDir: cacheDir, CompileCommand: compileCommand})
	if err != nil {
		return nil, err
	}
	compiled, err := engine.Load(ctx, wasm, manifest.SandboxLimits(m))
	if err != nil {
		engine.Close()
		if _, invalid := errors.AsType[*sandbox.InvalidError](err); invalid {
			return nil, manifest.Refuse("%v", err)
		}
		return nil, err
	}
	return &Module{Manifest: m, compiled: compiled, engine: engine}, nil
}

// Close frees the sandbox.
func (m *Module) Close() { m.engine.Close() }

// Operations is the function of that name, for this module.
func (m *Module) Operations(ctx context.Context) (abi.Toolset, error) {
	return Operations(ctx, m.compiled, m.Manifest)
}
