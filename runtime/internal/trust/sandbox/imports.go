package sandbox

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"sync"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
)

const (
	i32 = string(rune(api.ValueTypeI32))
	i64 = string(rune(api.ValueTypeI64))
)

// hostImport is a function that a guest may import.
type hostImport struct {
	signature meter.Signature
	run       api.GoModuleFunc
}

// hostImports holds every import by module and name.
var hostImports = sync.OnceValue(func() map[string]map[string]hostImport {
	return map[string]map[string]hostImport{
		"bulkhead": {
			"call": {meter.Signature{Params: i32 + i32, Results: i32}, callHost},
			"read": {meter.Signature{Params: i32}, readHostReply},
		},
		// The meter's import has no body: it exists for the checkpoint that precedes every import.
		meter.ImportModule: {meter.ImportName: {run: func(context.Context, api.Module, []uint64) {}}},
		wasi.ModuleName:    wasiImports(),
	}
})

func checkImports(imports []meter.Import) error {
	for _, imported := range imports {
		provided, known := hostImports()[imported.Module][imported.Name]
		if !known {
			return invalid("the module imports %s, which the host does not provide; only bulkhead.call, bulkhead.read and WASI preview 1 are available", imported)
		}
		if imported.Signature != provided.signature {
			return invalid("the import %s has the signature %.200s, but must have %s", imported, imported.Signature, provided.signature)
		}
	}
	return nil
}

func provideImports(ctx context.Context, runtime wazero.Runtime) error {
	for module, functions := range hostImports() {
		builder := runtime.NewHostModuleBuilder(module)
		for name, function := range functions {
			checked := api.GoModuleFunc(func(ctx context.Context, guest api.Module, stack []uint64) {
				instanceOf(ctx).checkpoint()
				function.run(ctx, guest, stack)
			})
			params, results := []api.ValueType(function.signature.Params), []api.ValueType(function.signature.Results)
			builder.NewFunctionBuilder().WithGoModuleFunction(checked, params, results).Export(name)
		}
		if _, err := builder.Instantiate(ctx); err != nil {
			return fmt.Errorf("provide the imports of %s: %w", module, err)
		}
	}
	return nil
}

// callHost is bulkhead.call(address, length), which returns the reply's length.
func callHost(ctx context.Context, guest api.Module, stack []uint64) {
	in := instanceOf(ctx)
	c := &in.call
	if c.starting {
		in.abort(guestError("it made a host call, which is not allowed before its first bh_call"))
	}
	if c.host == nil {
		in.abort(guestError("the connector made a host call, which this call does not allow"))
	}
	request, inBounds := guest.Memory().Read(uint32(stack[0]), uint32(stack[1]))
	if !inBounds {
		in.abort(guestError("the connector passed bulkhead.call a request outside its memory"))
	}
	if len(request) > in.limits.Envelope {
		err := tooLarge("the connector's host call", int64(len(request)), in.limits.Envelope)
		in.abort(guestError("%w; send less, or raise limits.envelope_kib in the manifest", err))
	}
	request = bytes.Clone(request)
	in.releaseHeld()

	in.pause()
	hostCtx, cancel := context.WithDeadline(c.ctx, c.deadline)
	defer cancel()
	c.hostReply = c.host(hostCtx, request)
	in.resume()

	if len(c.hostReply) > in.limits.Envelope {
		in.abort(tooLarge("the host's reply", int64(len(c.hostReply)), in.limits.Envelope))
	}
	stack[0] = uint64(len(c.hostReply))
}

// readHostReply is bulkhead.read(address), which copies in the reply to this call's latest host call.
func readHostReply(ctx context.Context, guest api.Module, stack []uint64) {
	in := instanceOf(ctx)
	if !guest.Memory().Write(uint32(stack[0]), in.call.hostReply) {
		in.abort(guestError("the connector passed bulkhead.read an address outside its memory"))
	}
}

const (
	errnoBadFile = 8
	errnoInvalid = 28

	// maxWASIItems bounds buffers and subscriptions in one call, like IOV_MAX.
	maxWASIItems = 1024
)

// wasiImports returns all of WASI preview 1. Only the functions that work without files or sockets
// use wazero's implementation. The others fail with EBADF.
func wasiImports() map[string]hostImport {
	ctx := context.Background()
	runtime := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter())
	defer runtime.Close(ctx)
	module, err := wasi.NewBuilder(runtime).Compile(ctx)
	if err != nil {
		panic(err) // it depends on no input, so it cannot fail at run time
	}
	imports := map[string]hostImport{}
	for name, definition := range module.ExportedFunctions() {
		run := definition.GoFunction().(api.GoModuleFunction).Call
		switch name {
		case "args_get", "args_sizes_get", "environ_get", "environ_sizes_get", "clock_res_get", "clock_time_get",
			"fd_fdstat_get", "fd_fdstat_set_flags", "fd_filestat_get", "proc_exit", "proc_raise",
			"random_get", "sched_yield":
		case "fd_close":
			run = recordClose(run)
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

// withBoundedItems limits the count that a function takes as its third parameter.
func withBoundedItems(run api.GoModuleFunc) api.GoModuleFunc {
	return func(ctx context.Context, guest api.Module, stack []uint64) {
		if uint32(stack[2]) > maxWASIItems {
			stack[0] = errnoInvalid
			return
		}
		run(ctx, guest, stack)
	}
}

func recordClose(run api.GoModuleFunc) api.GoModuleFunc {
	return func(ctx context.Context, guest api.Module, stack []uint64) {
		instanceOf(ctx).startEffects.closedFile = true
		run(ctx, guest, stack)
	}
}

func noSuchFile(_ context.Context, _ api.Module, stack []uint64) {
	stack[0] = errnoBadFile
}

// randomSource implements random_get in chunks, and checks the call's limits between them.
type randomSource struct {
	owner *instance
}

func (r randomSource) Read(buffer []byte) (int, error) {
	r.owner.checkpoint()
	buffer = buffer[:min(len(buffer), 64<<10)]
	r.owner.startEffects.randomBytes += len(buffer)
	return rand.Read(buffer)
}
