// Package sandbox runs connector modules on wazero: bytes in, bytes out.
//
// An Engine loads a Module once, and each connection calls it through a Pool of
// its own, so no instance ever serves two connections. Loading meters the
// module (see package meter), so that running code calls out many times a
// second. There, and in every import, the sandbox checks the call's limits and
// ends the call by a panic that wazero turns into an error. No goroutine
// watches a guest.
//
// Guests share two things. Execution slots bound how many run at once: a guest
// gives its slot up while it waits, and takes turns when it runs long, on all
// CPUs but one. The memory budget bounds what all instances hold, and idle ones
// give way first. That costs little, since a new instance is a copy-on-write
// mapping of the module's snapshot.
//
// Compiling costs whatever a module's author wants it to, so it happens in a
// child process with caps. The host itself only loads machine code from the
// cache on disk.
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
	// CompileCommand starts a process that calls CompileChild. Without it,
	// modules compile in this process with no memory cap: only for trusted ones.
	CompileCommand []string
	// MemoryBudget is the bytes that all instances may hold. The default is 2 GiB.
	MemoryBudget int64
	// Slots is how many guests run at once, at least 2; one pool gets all but
	// one. The default is one more than the CPUs. A runaway recursion can take
	// about 150 MB outside the budget, briefly, in each slot.
	Slots int
	// Programs lets the engines of one process share machine code. The default is one of the engine's own.
	Programs *Programs
}

// Engine holds what all modules share. It is safe for concurrent use.
type Engine struct {
	cache *cache
	// programs points to own unless it is shared.
	programs *Programs
	own      Programs
	slots    semaphore
	// longSlots must be held too by a call that has used up its first time slice.
	longSlots semaphore
	admitting semaphore
	budget    int64
	calls     atomic.Uint64 // how many have begun
	executed  atomic.Int64  // nanoseconds, of those that have ended

	// closing ends the sweeper and loads in progress, and work counts both.
	closing context.Context
	stop    context.CancelFunc
	work    sync.WaitGroup

	// mu also guards the changing fields of every Module and Pool.
	mu      sync.Mutex
	modules map[*Module]struct{}
	used    int64
	idle    list.List     // of *instance, the longest idle first
	freed   chan struct{} // closed when memory may be had again; nil while nobody waits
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
		cache:     cache,
		slots:     make(semaphore, slots),
		longSlots: make(semaphore, max(slots-2, 1)),
		admitting: make(semaphore, 1),
		budget:    cmp.Or(config.MemoryBudget, 2<<30),
		modules:   map[*Module]struct{}{},
	}
	e.programs = cmp.Or(config.Programs, &e.own)
	e.closing, e.stop = context.WithCancel(context.Background())
	e.work.Go(e.sweepUntilClosed)
	return e, nil
}

// Close ends loads in progress and closes every module. Calls in flight run to their end.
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
	e.own.freeUnused()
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

// takeSurplus returns an idle instance to discard, if there are too many. It needs the lock.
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

// dropIdle discards the idle instances that match, which it asks about under the lock.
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
