package sandbox

import (
	"context"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
)

const (
	errnoBadFile = 8
	errnoInvalid = 28

	// maxWASIItems bounds buffers and subscriptions in one call, like IOV_MAX.
	maxWASIItems = 1024
)

// wasiImports returns all of WASI preview 1. Only what a guest without files
// or sockets can use reaches wazero's own implementation.
func wasiImports() map[string]hostImport {
	ctx := context.Background()
	runtime := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter())
	defer runtime.Close(ctx)
	module, err := wasi.NewBuilder(runtime).Compile(ctx)
	if err != nil {
		panic(err) // it has no input
	}
	imports := map[string]hostImport{}
	for name, definition := range module.ExportedFunctions() {
		run := definition.GoFunction().(api.GoModuleFunction).Call
		switch name {
		case "args_get", "args_sizes_get", "environ_get", "environ_sizes_get", "clock_res_get", "clock_time_get",
			"fd_fdstat_get", "fd_fdstat_set_flags", "fd_filestat_get", "proc_exit", "proc_raise",
			"random_get", "sched_yield":
		case "fd_close":
			run = notingClose(run)
		case "fd_read", "fd_write", "poll_oneoff":
			run = withBoundedItems(run)
		default:
			run = noSuchFile
		}
		signature := meter.Signature{Params: string(definition.ParamTypes()), Results: string(definition.ResultTypes())}
		imports[name] = hostImport{signature, run}
	}
	return imports
}

// withBoundedItems guards a function whose third parameter is a count.
func withBoundedItems(run api.GoModuleFunc) api.GoModuleFunc {
	return func(ctx context.Context, guest api.Module, stack []uint64) {
		if uint32(stack[2]) > maxWASIItems {
			stack[0] = errnoInvalid
			return
		}
		run(ctx, guest, stack)
	}
}

func notingClose(run api.GoModuleFunc) api.GoModuleFunc {
	return func(ctx context.Context, guest api.Module, stack []uint64) {
		instanceOf(ctx).outside.closedFile = true
		run(ctx, guest, stack)
	}
}

func noSuchFile(_ context.Context, _ api.Module, stack []uint64) {
	stack[0] = errnoBadFile
}
