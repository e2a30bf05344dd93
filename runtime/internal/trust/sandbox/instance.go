package sandbox

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
)

// instance is one guest with its memory. It has one owner at a time: a call,
// or the idle lists.
type instance struct {
	pool   *Pool
	limits Limits
	// ctx is the context that wazero passes to imports. It only carries this instance.
	ctx context.Context

	guest          api.Module // nil until started
	alloc, handle  api.Function
	memory         memory
	startedAt      time.Time
	startedMemory  int64
	startEffects   startEffects
	stacks         []nativeStack
	stackCharged   int64
	charged        int64       // total bytes charged to the budget
	held           []semaphore // the semaphores that make up its slot
	call           call
	stdout, stderr stream

	costly      bool
	idleSince   time.Time
	idleElement *list.Element
}

type instanceKey struct{}

func instanceOf(ctx context.Context) *instance {
	return ctx.Value(instanceKey{}).(*instance)
}

// start acquires memory and a slot. It then restores the snapshot, or runs the module's start
// function and _initialize.
func (in *instance) start(ctx context.Context, deadline time.Time) error {
	m := in.pool.module
	in.ctx = context.WithValue(context.Background(), instanceKey{}, in)
	in.memory.owner, in.stdout.owner, in.stderr.owner = in, in, in
	size := m.metered.InitialMemory
	if m.snapshot != nil {
		size = m.snapshot.size
	}
	if err := in.admit(ctx, size+m.metered.TableMemory, deadline); err != nil {
		return err
	}
	if err := in.acquireSlot(ctx, deadline); err != nil {
		return err
	}
	if err := in.memory.prepare(m, in.limits.Memory); err != nil {
		return err
	}

	in.begin(ctx, nil)
	in.call.starting, in.call.printed.cut = true, in.pool.started.Swap(true)
	guest, err := in.instantiate()
	if err = in.finish(err); err != nil {
		if guest != nil {
			_ = guest.Close(in.ctx) // it has no file that could fail to close
		}
		if guestErr := (*GuestError)(nil); errors.As(err, &guestErr) {
			return &GuestError{cause: fmt.Errorf("the module failed to start: %w", guestErr.cause), Report: guestErr.Report}
		}
		return err
	}
	in.guest, in.startedAt, in.startedMemory = guest, time.Now(), in.memory.size
	in.alloc, in.handle = guest.ExportedFunction("bh_alloc"), guest.ExportedFunction("bh_call")
	in.stacks = []nativeStack{stackOf(in.alloc), stackOf(in.handle)}
	return nil
}

func (in *instance) instantiate() (api.Module, error) {
	config := wazero.NewModuleConfig().
		WithName("").
		WithStartFunctions().
		WithStdout(&in.stdout).
		WithStderr(&in.stderr).
		WithSysWalltime().
		WithSysNanotime().
		WithNanosleep(in.sleep).
		WithRandSource(randomSource{in})
	allocator := experimental.MemoryAllocatorFunc(func(_, _ uint64) experimental.LinearMemory {
		return &in.memory
	})
	code := in.pool.module.code
	guest, err := code.runtime.InstantiateModule(experimental.WithMemoryAllocator(in.ctx, allocator), code.module, config)
	if err != nil {
		return nil, err
	}
	if s := in.pool.module.snapshot; s != nil {
		s.restore(in, guest)
		return guest, nil
	}
	for _, name := range []string{meter.StartExport, "_initialize"} {
		if function := guest.ExportedFunction(name); function != nil {
			in.stacks = []nativeStack{stackOf(function)}
			if _, err := function.Call(in.ctx); err != nil {
				return guest, err
			}
		}
	}
	return guest, nil
}

// invoke makes one call. The instance must hold a slot, which invoke releases.
func (in *instance) invoke(ctx context.Context, request []byte, host HostFunc) ([]byte, error) {
	defer in.releaseSlot()
	in.begin(ctx, host)
	reply, err := in.exchange(request)
	in.costly = in.costly || in.call.executed+time.Since(in.call.resumed) >= costlyCall
	return reply, in.finish(err)
}

func (in *instance) exchange(request []byte) ([]byte, error) {
	stack := []uint64{uint64(len(request)), uint64(len(request))}
	if err := in.alloc.CallWithStack(in.ctx, stack[:1]); err != nil {
		return nil, err
	}
	address := uint32(stack[0])
	if !in.guest.Memory().Write(address, request) {
		return nil, guestError("bh_alloc returned an address outside the connector's memory")
	}
	stack[0] = uint64(address)
	if err := in.handle.CallWithStack(in.ctx, stack); err != nil {
		return nil, err
	}
	address, size := uint32(stack[0]>>32), uint32(stack[0])
	reply, inBounds := in.guest.Memory().Read(address, size)
	if !inBounds {
		return nil, guestError("bh_call returned a reply outside the connector's memory")
	}
	if len(reply) > in.limits.Envelope {
		return nil, tooLarge("the connector's reply", int64(size), in.limits.Envelope)
	}
	return reply, nil
}

// shouldRetire reports whether to replace an instance although its call succeeded. Wasm memory
// never shrinks, so a slow leak would otherwise fail some later call. An old instance has also
// written to many pages that a new one would share with the snapshot.
func (in *instance) shouldRetire() bool {
	grown, room := in.memory.size-in.startedMemory, in.limits.Memory-in.startedMemory
	return grown > room/4*3 || in.stackSize() > in.stackCharged+stackAllowance || time.Since(in.startedAt) > maxAge
}

// discard frees all that an instance holds, whether or not it ever started.
func (in *instance) discard() {
	in.releaseSlot()
	if in.guest != nil {
		_ = in.guest.Close(in.ctx) // it has no file that could fail to close
	}
	p, m, e := in.pool, in.pool.module, in.pool.module.engine
	if m.snapshot != nil {
		m.snapshot.recycle(&in.memory)
	}
	in.memory.unmap()

	e.mu.Lock()
	e.used -= in.charged
	p.instances--
	m.instances--
	last := m.closed && m.instances == 0
	p.wake()
	e.wakeMemoryWaiters()
	e.mu.Unlock()
	if last {
		m.free()
	}
}
