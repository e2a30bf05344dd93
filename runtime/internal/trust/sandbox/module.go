package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
)

const (
	maxModuleSize = 32 << 20
	// maxMemory keeps sizes inside the 32 bits in which wazero holds them.
	maxMemory = 2 << 30
)

// Limits bound each instance and call of a module. A zero field takes its default.
type Limits struct {
	// Memory is the bytes of one instance's memory: 64 MiB by default, 2 GiB at most.
	Memory int64
	// Execution is the time that the guest itself runs in one call: 2 s by default.
	Execution time.Duration
	// Call is the time of one call with its host calls and sleeps: 30 s by
	// default. A call may wait as long again for its turn to begin.
	Call time.Duration
	// Envelope is the bytes of one request or reply, either way: 4 MiB by default.
	Envelope int
}

func (l Limits) withDefaults() (Limits, error) {
	if l.Memory < 0 || l.Memory > maxMemory || l.Execution < 0 || l.Call < 0 || l.Envelope < 0 {
		return l, fmt.Errorf("sandbox limits must not be negative, nor memory over %s: %+v", formatBytes(maxMemory), l)
	}
	return Limits{
		Memory:    cmp.Or(l.Memory, 64<<20),
		Execution: cmp.Or(l.Execution, 2*time.Second),
		Call:      cmp.Or(l.Call, 30*time.Second),
		Envelope:  cmp.Or(l.Envelope, 4<<20),
	}, nil
}

// Module is a compiled connector. It is safe for concurrent use.
type Module struct {
	engine *Engine
	limits Limits
	*program
	// snapshot is nil if instances must run their start code, beginning from the program's data.
	snapshot *snapshot

	closed    bool
	instances int
}

// Load checks and compiles a module, and starts one instance to test that it can start. The error
// is an *InvalidError when the module is at fault.
func (e *Engine) Load(ctx context.Context, wasm []byte, limits Limits) (*Module, error) {
	limits, err := limits.withDefaults()
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	if e.closing.Err() != nil {
		e.mu.Unlock()
		return nil, ErrClosed
	}
	e.work.Add(1)
	e.mu.Unlock()
	defer e.work.Done()

	loading, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.closing, cancel)()
	m, err := e.load(loading, wasm, limits)
	switch {
	case err == nil:
		return m, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case e.closing.Err() != nil:
		return nil, ErrClosed
	default:
		return nil, err
	}
}

func (e *Engine) load(ctx context.Context, wasm []byte, limits Limits) (*Module, error) {
	if len(wasm) > maxModuleSize {
		return nil, invalid("the module has %d bytes, over the limit of %s", len(wasm), formatBytes(maxModuleSize))
	}
	p, err := e.programs.acquire(ctx, e.cache, wasm, func(p *program) error {
		if err := inspect(p.metered, p.data, limits); err != nil {
			return err
		}
		if need := p.metered.InitialMemory + p.metered.TableMemory; need > e.budget {
			return invalid("the module starts with %s of memory, and the server has %s for all connectors", formatBytes(need), formatBytes(e.budget))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	m := &Module{engine: e, limits: limits, program: p}
	e.mu.Lock()
	e.modules[m] = struct{}{}
	e.mu.Unlock()

	if err := m.testStart(ctx); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// testStart starts an instance, takes the snapshot, and discards the instance. The guest has seen
// no connection's data, so the error may quote what it printed.
func (m *Module) testStart(ctx context.Context) error {
	var printed []string
	pool := m.NewPool(func(line string) { printed = append(printed, line) })
	defer pool.Close()
	in, err := pool.acquire(ctx)
	var guestErr *GuestError
	switch {
	case err == nil:
		captured := in.takeSnapshot(printed)
		in.discard()
		m.snapshot = captured
		return nil
	case !errors.As(err, &guestErr):
		return err
	case guestErr.Report != "" && !strings.HasPrefix(guestErr.Report, stackHeading):
		return invalid("%v; it printed %q", guestErr, printable(guestErr.Report, 400))
	case len(printed) == 0:
		return invalid("%v", guestErr)
	default:
		return invalid("%v; it printed %q", guestErr, printable(printed[0], 200))
	}
}

// Close refuses further calls. Calls in flight run to their end, and the last
// of them releases the machine code.
func (m *Module) Close() {
	e := m.engine
	e.mu.Lock()
	unused := !m.closed && m.instances == 0
	m.closed = true
	delete(e.modules, m)
	e.mu.Unlock()
	if unused {
		m.free()
	}
	e.dropIdle(func(in *instance) bool { return in.pool.module == m })
}

func (m *Module) free() {
	m.engine.programs.release(m.program)
	if m.snapshot != nil {
		m.snapshot.close()
	}
}

// inspect makes the checks that need no compiler: imports, exports and initial memory.
func inspect(metered *meter.Module, data []meter.Segment, limits Limits) error {
	if err := checkImports(metered.Imports); err != nil {
		return err
	}
	if err := checkExports(metered); err != nil {
		return err
	}
	if metered.InitialMemory > limits.Memory {
		return invalid("the module starts with %s of memory, over its limit of %s", formatBytes(metered.InitialMemory), formatBytes(limits.Memory))
	}
	for _, segment := range data {
		if int64(segment.Offset)+int64(len(segment.Bytes)) > metered.InitialMemory {
			return invalid("a data segment at %d is out of bounds of the module's memory", segment.Offset)
		}
	}
	return nil
}

func checkExports(m *meter.Module) error {
	if !slices.Contains(m.Memories, "memory") {
		return invalid(`the module does not export its memory as "memory"`)
	}
	var hint string
	if _, isCommand := m.Functions["_start"]; isCommand {
		hint = "; it was built as a program, so build it as a library (in Go, with -buildmode=c-shared)"
	}
	for _, export := range []struct {
		name     string
		want     meter.Signature
		optional bool
	}{
		{name: "bh_alloc", want: meter.Signature{Params: i32, Results: i32}},
		{name: "bh_call", want: meter.Signature{Params: i32 + i32, Results: i64}},
		// A program's runtime is set up by _start, which the host never calls.
		{name: "_initialize", optional: hint == ""},
	} {
		got, exported := m.Functions[export.name]
		if !exported && !export.optional {
			return invalid("the module does not export the function %q%s", export.name, hint)
		}
		if exported && got != export.want {
			return invalid("the export %q has the signature %.200s, but must have %s", export.name, got, export.want)
		}
	}
	return nil
}
