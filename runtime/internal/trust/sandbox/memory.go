package sandbox

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/tetratelabs/wazero/api"
	"golang.org/x/sys/unix"
)

// memory is a guest's linear memory. Address space for the whole limit is reserved at once, and
// made accessible as the guest grows. It never moves, and is outside Go's heap.
type memory struct {
	owner   *instance
	mapping []byte
	size    int64
}

// prepare reserves the address space, and fills it with an instance's initial contents.
func (m *memory) prepare(module *Module, limit int64) (err error) {
	if module.snapshot != nil && module.snapshot.reuse(m) {
		return nil
	}
	m.mapping, err = unix.Mmap(-1, 0, int(limit), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return fmt.Errorf("%w: map guest memory: %w", ErrBusy, err)
	}
	if module.snapshot != nil {
		return module.snapshot.mapInto(m)
	}
	if err := m.makeAccessible(module.metered.InitialMemory); err != nil {
		return err
	}
	for _, segment := range module.data {
		copy(m.mapping[segment.Offset:], segment.Bytes)
	}
	return nil
}

func (m *memory) makeAccessible(size int64) error {
	if size == m.size {
		return nil
	}
	if err := unix.Mprotect(m.mapping[m.size:size], unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return fmt.Errorf("%w: grow guest memory: %w", ErrBusy, err)
	}
	m.size = size
	return nil
}

// Reallocate implements experimental.LinearMemory. Over the limit it aborts the call, since a guest
// that saw the growth fail would only crash and hide the cause.
func (m *memory) Reallocate(size uint64) []byte {
	in := m.owner
	if size > uint64(len(m.mapping)) {
		in.abort(guestError("the connector asked for more than its limit of %s of memory", formatBytes(in.limits.Memory)))
	}
	if more := int64(size) - m.size; more > 0 {
		in.grow(more)
		if err := m.makeAccessible(int64(size)); err != nil {
			in.abort(err)
		}
	}
	return m.mapping[:size:size]
}

// Free implements experimental.LinearMemory. It does nothing, and instance.discard unmaps the
// memory instead: wazero calls Free while guest frames are still live at an exit, and never after a
// failed start.
func (m *memory) Free() {}

func (m *memory) unmap() {
	if m.mapping != nil {
		_ = unix.Munmap(m.mapping) // fails only for what was never mapped
		m.mapping = nil
	}
}

// memoryWait is short because guests that are all waiting to grow would deadlock.
const memoryWait = time.Second

// grow charges a running guest's growth to the budget.
func (in *instance) grow(bytes int64) {
	if in.tryCharge(bytes, 0) == nil {
		return
	}
	in.pause()
	start := time.Now()
	err := in.charge(in.call.ctx, bytes, 0, start.Add(min(memoryWait, in.call.deadline.Sub(start))))
	if err != nil {
		in.abort(err)
	}
	in.call.queued += time.Since(start)
	in.resume()
}

// admit charges a new instance to the budget. New instances queue, so that freed memory wakes one
// waiter and not thousands. They leave part of the budget free for running guests to grow into.
func (in *instance) admit(ctx context.Context, bytes int64, deadline time.Time) error {
	e := in.pool.module.engine
	queue := e.admissionQueue
	if err := queue.acquire(ctx, deadline, "memory"); err != nil {
		return err
	}
	defer queue.release()
	return in.charge(ctx, bytes, min(e.budget/16, e.budget-bytes), deadline)
}

// charge takes bytes from the budget, so that at least spare bytes stay free. It waits for them
// until the deadline.
func (in *instance) charge(ctx context.Context, bytes, spare int64, deadline time.Time) error {
	for {
		freed := in.tryCharge(bytes, spare)
		if freed == nil {
			return nil
		}
		select {
		case <-freed:
		case <-time.After(time.Until(deadline)):
			return busy("memory")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// tryCharge charges the budget, evicting idle instances as needed. It returns nil on success, or
// else a channel that is closed when it is worth retrying.
func (in *instance) tryCharge(bytes, spare int64) <-chan struct{} {
	e := in.pool.module.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	for e.used+bytes+spare > e.budget {
		if e.idle.Len() == 0 {
			if e.freed == nil {
				e.freed = make(chan struct{})
			}
			return e.freed
		}
		oldest := e.idle.Front().Value.(*instance)
		oldest.leaveIdle()
		e.mu.Unlock()
		oldest.discard()
		e.mu.Lock()
	}
	e.used += bytes
	in.charged += bytes
	return nil
}

// wakeMemoryWaiters must be called with e.mu held.
func (e *Engine) wakeMemoryWaiters() {
	if e.freed != nil {
		close(e.freed)
		e.freed = nil
	}
}

// wazero keeps a guest's call stack on Go's heap, doubles it until it passes 50 MB, and keeps it
// for the next call. Without these limits, every instance could hold that much outside the budget.
const (
	// maxStack allows at least 8 MiB of frames, whatever size the doubling started from.
	maxStack = 16 << 20
	// stackAllowance is how much a stack may grow before the growth is charged to the budget.
	stackAllowance = 256 << 10
)

var errStack = guestError("the connector overflowed its stack")

// nativeStack is the unexported field in which wazero keeps a function's stack. wazero has no API
// for its size, so a test checks that the field still exists.
type nativeStack struct {
	field reflect.Value
}

func stackOf(function api.Function) nativeStack {
	return nativeStack{reflect.ValueOf(function).Elem().FieldByName("stack")}
}

func (in *instance) stackSize() int64 {
	var size int64
	for _, stack := range in.stacks {
		size += int64(stack.field.Len())
	}
	return size
}

func (in *instance) checkStack() {
	size := in.stackSize()
	if size > maxStack {
		in.abort(errStack)
	}
	if more := size - in.stackCharged; more > stackAllowance {
		in.stackCharged = size
		in.grow(more)
	}
}
