// Package sandbox runs connector modules on wazero. It passes bytes in and out, and enforces the
// limits on time and memory. Start at Engine.Load (module.go) and Pool.Call (pool.go).
//
// An Engine loads a Module once. Each connection calls it through a Pool of its own, so no instance
// ever serves two connections. Loading rewrites the module (see package meter) so that running code
// calls the host many times a second. On that call, and on every other import, the sandbox checks
// the limits, and aborts the guest with a panic that wazero turns into an error (call.go). No
// goroutine has to watch a guest.
//
// Guests share execution slots and a memory budget. The slots bound how many guests run at once. A
// guest releases its slot while it waits, and long calls take turns on all CPUs but one. The budget
// bounds the memory of all instances, and idle ones are evicted first (memory.go). Eviction is
// cheap, since a new instance is a copy-on-write mapping of the module's snapshot.
//
// A hostile module can make compiling arbitrarily expensive, so a child process compiles it under
// time and memory limits (compile.go). The host only loads machine code from the disk cache.
package sandbox

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Config sets up an Engine. The zero value works.
type Config struct {
	// CacheDir holds machine code, so only the host's user may write there.
	// Several processes can share it. The default is a temporary directory,
	// which Close removes.
	CacheDir string
	// CompileCommand starts a process that calls CompileChild. Without it, modules are compiled in
	// this process with no memory limit, which is safe only for trusted modules.
	CompileCommand []string
	// MemoryBudget is the bytes that all instances may hold. The default is 2 GiB.
	MemoryBudget int64
	// Slots is how many guests run at once, at least 2. One pool may use all but one. The default
	// is one more than the number of CPUs. In each slot, a runaway recursion can briefly use about
	// 150 MB outside the budget.
	Slots int
	// Programs lets the engines of one process share machine code. By default nothing is shared.
	Programs *Programs
}

// Engine holds what all modules share. It is safe for concurrent use.
type Engine struct {
	cache *cache
	// programs is Config.Programs, or else points to ownPrograms.
	programs    *Programs
	ownPrograms Programs
	slots       semaphore
	// A call that has used up its first time slice must also hold one of longSlots.
	longSlots      semaphore
	admissionQueue semaphore
	budget         int64
	calls          atomic.Uint64 // calls started
	executed       atomic.Int64  // nanoseconds of execution, in calls that have ended

	// closing is cancelled by Close, which stops the sweeper and any loads. work waits for both.
	closing context.Context
	stop    context.CancelFunc
	work    sync.WaitGroup

	// mu also guards the mutable fields of every Module and Pool.
	mu      sync.Mutex
	modules map[*Module]struct{}
	used    int64
	idle    list.List     // of *instance, the longest idle first
	freed   chan struct{} // closed when memory may be available again; nil if nobody is waiting
}

// NewEngine prepares the cache directory and returns an engine, which must be closed.
func NewEngine(config Config) (*Engine, error) {
	slots := cmp.Or(config.Slots, runtime.GOMAXPROCS(0)+1)
	if slots < 2 {
		return nil, errors.New("the sandbox needs at least 2 execution slots, so that one connection cannot take them all")
	}
	if config.MemoryBudget < 0 {
		return nil, errors.New("the sandbox's memory budget is negative")
	}
	cache, err := openCache(config.CacheDir, config.CompileCommand)
	if err != nil {
		return nil, fmt.Errorf("open the cache of compiled modules: %w", err)
	}
	e := &Engine{
		cache:          cache,
		slots:          make(semaphore, slots),
		longSlots:      make(semaphore, max(slots-2, 1)),
		admissionQueue: make(semaphore, 1),
		budget:         cmp.Or(config.MemoryBudget, 2<<30),
		modules:        map[*Module]struct{}{},
	}
	e.programs = cmp.Or(config.Programs, &e.ownPrograms)
	e.closing, e.stop = context.WithCancel(context.Background())
	e.work.Go(e.sweepUntilClosed)
	return e, nil
}

// Close cancels loads in progress and closes every module. Calls in flight run to their end.
func (e *Engine) Close() {
	e.mu.Lock()
	e.stop()
	e.mu.Unlock()
	e.work.Wait()

	e.mu.Lock()
	modules := slices.Collect(maps.Keys(e.modules))
	e.mu.Unlock()
	for _, m := range modules {
		m.Close()
	}
	e.ownPrograms.freeUnused()
	e.cache.close()
}

func (e *Engine) sweepUntilClosed() {
	tick := time.NewTicker(spareIdleTime)
	defer tick.Stop()
	for {
		select {
		case now := <-tick.C:
			e.sweep(now)
		case <-e.closing.Done():
			return
		}
	}
}

// sweep drops the instances that have been idle for too long.
func (e *Engine) sweep(now time.Time) {
	e.dropIdle(func(in *instance) bool {
		if len(in.pool.idle) > warmInstances {
			return now.Sub(in.idleSince) >= spareIdleTime
		}
		return now.Sub(in.idleSince) >= warmIdleTime
	})
}

// takeSurplus returns an idle instance to discard, if there are too many. The caller holds e.mu.
func (e *Engine) takeSurplus() *instance {
	if e.idle.Len() <= maxIdle {
		return nil
	}
	for element := e.idle.Front(); element != nil; element = element.Next() {
		if in := element.Value.(*instance); !in.costly {
			in.leaveIdle()
			return in
		}
	}
	return nil
}

// dropIdle discards the idle instances that match. It calls matches with e.mu held.
func (e *Engine) dropIdle(matches func(*instance) bool) {
	var dropped []*instance
	e.mu.Lock()
	for element := e.idle.Front(); element != nil; {
		in := element.Value.(*instance)
		element = element.Next()
		if matches(in) {
			in.leaveIdle()
			dropped = append(dropped, in)
		}
	}
	e.mu.Unlock()
	for _, in := range dropped {
		in.discard()
	}
}

// Usage returns how many calls have begun, and how long guests have executed.
func (e *Engine) Usage() (calls uint64, executed time.Duration) {
	return e.calls.Load(), time.Duration(e.executed.Load())
}
