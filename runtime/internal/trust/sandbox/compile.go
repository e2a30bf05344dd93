package sandbox

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
)

var (
	errNotCompiled = errors.New("the module is not in the cache")
	errCacheDir    = errors.New("open the cache of compiled modules")
)

func runtimeConfig() wazero.RuntimeConfig {
	return wazero.NewRuntimeConfigCompiler().WithCoreFeatures(api.CoreFeaturesV2).WithDebugInfoEnabled(false)
}

// withoutCompiling returns a context in which wazero validates a module and
// looks in its cache, but fails with errNotCompiled where it would compile:
// its workers, when it has several, stop at a cancelled context.
func withoutCompiling() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(errNotCompiled)
	return experimental.WithCompilationWorkers(ctx, 2)
}

// loadCompiled reads machine code from a cache entry, and never compiles.
func loadCompiled(entry string, metered []byte) (*compiled, error) {
	return compileCached(withoutCompiling(), entry, metered)
}

func compileCached(ctx context.Context, entry string, metered []byte) (*compiled, error) {
	cache, err := wazero.NewCompilationCacheWithDir(entry)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errCacheDir, err)
	}
	code := &compiled{cache: cache, runtime: wazero.NewRuntimeWithConfig(ctx, runtimeConfig().WithCompilationCache(cache))}
	if code.module, err = code.runtime.CompileModule(ctx, metered); err != nil {
		code.close()
		return nil, err
	}
	return code, nil
}

// rewrite returns the module as it is compiled, and the data that was taken out of it.
func rewrite(wasm []byte) (metered *meter.Module, data []meter.Segment, err error) {
	if metered, err = meter.Rewrite(wasm); err == nil {
		metered.Wasm, data, err = meter.SplitData(metered.Wasm)
	}
	if err != nil {
		return nil, nil, invalid("%v", err)
	}
	return metered, data, nil
}

// compileInto validates a module as uploaded, then meters and compiles it into a cache entry.
func compileInto(ctx context.Context, entry string, wasm []byte) (err error) {
	defer func() {
		// wazero's validator indexes past the end of some malformed bodies.
		if recover() != nil {
			err = invalid("the module is not valid WebAssembly: it crashed the compiler")
		}
	}()
	validator := wazero.NewRuntimeWithConfig(ctx, runtimeConfig())
	defer validator.Close(ctx)
	if _, err := validator.CompileModule(withoutCompiling(), wasm); err != nil && !errors.Is(err, errNotCompiled) {
		return invalid("the module is not valid WebAssembly: %s", printable(err.Error(), 300))
	}
	metered, _, err := rewrite(wasm)
	if err != nil {
		return err
	}
	// At least two workers, since a single one does not heed the context.
	ctx = experimental.WithCompilationWorkers(ctx, min(max(runtime.GOMAXPROCS(0), 2), 4))
	code, err := compileCached(ctx, entry, metered.Wasm)
	var errno syscall.Errno
	switch {
	case err == nil:
		code.close()
		return nil
	case ctx.Err() != nil || errors.Is(err, errCacheDir) || errors.As(err, &errno):
		return fmt.Errorf("compile the module: %w", err)
	default:
		return invalid("the module cannot be compiled: %s", printable(err.Error(), 300))
	}
}
