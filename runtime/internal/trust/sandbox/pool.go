package sandbox

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// maxInstances is what the driver's lanes and its event loop use together, so that one kind of call never waits for another's instances.
	maxInstances = 55
	// A pool keeps warmInstances for warmIdleTime, and any more for spareIdleTime.
	warmInstances = 2
	warmIdleTime  = 2 * time.Minute
	spareIdleTime = 5 * time.Second
	// The engine keeps maxIdle idle instances. Beyond that it keeps only those that have had a call
	// as long as costlyCall, since they may have cached something that is slow to rebuild.
	maxIdle    = 64
	costlyCall = 100 * time.Millisecond
	// maxAge retires an instance that is never idle for long.
	maxAge = 10 * time.Minute
	// growthWait is how long a call waits for a warm instance before a new one is started. A pool
	// grows by at most one instance in that time.
	growthWait = 20 * time.Millisecond
)

// HostFunc answers a guest's host call. It must return once ctx ends, which is
// at the call's deadline at the latest. It may keep the request.
type HostFunc func(ctx context.Context, request []byte) (reply []byte)

// Pool holds the instances of one connection. It is safe for concurrent use.
type Pool struct {
	module *Module
	output func(line string)
	// started is set once an instance has started. What the later ones print as they start is dropped.
	started atomic.Bool
	// slots and longSlots bound this pool's share of the engine's slots.
	slots, longSlots semaphore
	// Calls wait for an instance in order on queue, and changed wakes the first of them.
	queue   semaphore
	changed chan struct{}

	closed     bool
	instances  int
	idle       []*instance // the longest idle first
	lastGrowth time.Time
}

// NewPool returns an empty pool. Output gets each line that a guest prints,
// possibly from several calls at once, and must not block. It may be nil.
func (m *Module) NewPool(output func(line string)) *Pool {
	if output == nil {
		output = func(string) {}
	}
	return &Pool{
		module:    m,
		output:    output,
		slots:     make(semaphore, cap(m.engine.slots)-1),
		longSlots: make(semaphore, cap(m.engine.longSlots)),
		queue:     make(semaphore, 1),
		changed:   make(chan struct{}, 1),
	}
}

// Call passes a request to a guest, and its reply to accept. The reply is the
// guest's own memory, valid only until accept returns.
//
// A trap, a limit or an error from accept discards the instance and returns a
// *GuestError. Other errors are ErrBusy, ErrClosed and ctx.Err().
func (p *Pool) Call(ctx context.Context, request []byte, host HostFunc, accept func(reply []byte) error) error {
	if limit := p.module.limits.Envelope; len(request) > limit {
		return tooLarge("the request", int64(len(request)), limit)
	}
	in, err := p.acquire(ctx)
	if err != nil {
		return err
	}
	reusable := false
	defer func() { p.release(in, reusable) }()

	reply, err := in.invoke(ctx, request, host)
	if err != nil {
		return err
	}
	if err := accept(reply); err != nil {
		return guestError("the connector's reply was refused: %w", err)
	}
	reusable = !in.shouldRetire()
	return nil
}

// Close drops the pool's instances and refuses further calls. Calls in flight run to their end.
func (p *Pool) Close() {
	e := p.module.engine
	e.mu.Lock()
	p.closed = true
	p.wake()
	e.mu.Unlock()
	e.dropIdle(func(in *instance) bool { return in.pool == p })
}

// acquire returns a started instance that holds a slot.
func (p *Pool) acquire(ctx context.Context) (*instance, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	arrived := time.Now()
	deadline := arrived.Add(p.module.limits.Call)
	in, err := p.take(ctx, arrived, deadline)
	if err != nil {
		return nil, err
	}
	if in.guest == nil {
		err = in.start(ctx, deadline)
	} else {
		err = in.acquireSlot(ctx, deadline)
	}
	if err != nil {
		p.release(in, in.guest != nil)
		return nil, err
	}
	return in, nil
}

// take waits in order of arrival for an idle instance, or until a new one may be started.
func (p *Pool) take(ctx context.Context, arrived, deadline time.Time) (*instance, error) {
	if err := p.queue.acquire(ctx, deadline, "instance"); err != nil {
		return nil, err
	}
	defer p.queue.release()
	for {
		in, retry, err := p.tryTake(arrived)
		if in != nil || err != nil {
			return in, err
		}
		if !time.Now().Before(deadline) {
			return nil, busy("instance")
		}
		if retry.IsZero() || retry.After(deadline) {
			retry = deadline
		}
		select {
		case <-p.changed:
		case <-time.After(time.Until(retry)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// tryTake returns an idle or a new instance. If there is none, it returns the time at which the
// pool may grow, or the zero time if the pool is full.
func (p *Pool) tryTake(arrived time.Time) (in *instance, retry time.Time, err error) {
	e := p.module.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if p.closed || p.module.closed {
		return nil, retry, ErrClosed
	}
	if len(p.idle) > 0 {
		in = p.idle[len(p.idle)-1]
		in.leaveIdle()
		return in, retry, nil
	}
	if p.instances == maxInstances {
		return nil, retry, nil
	}
	now := time.Now()
	if wait := growthWait - min(now.Sub(arrived), now.Sub(p.lastGrowth)); p.instances > 0 && wait > 0 {
		return nil, now.Add(wait), nil
	}
	p.lastGrowth = now
	p.instances++
	p.module.instances++
	return &instance{pool: p, limits: p.module.limits}, retry, nil
}

func (p *Pool) release(in *instance, reusable bool) {
	in.releaseSlot()
	e := p.module.engine
	e.mu.Lock()
	reusable = reusable && !p.closed && !p.module.closed
	if reusable {
		in.idleSince = time.Now()
		in.idleElement = e.idle.PushBack(in)
		p.idle = append(p.idle, in)
		p.wake()
		e.wakeMemoryWaiters()
		in = e.takeSurplus()
	}
	e.mu.Unlock()
	if in != nil {
		in.discard()
	}
}

func (p *Pool) wake() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// leaveIdle removes the instance from the idle lists, and the caller then owns it. The caller holds
// the engine's lock.
func (in *instance) leaveIdle() {
	p := in.pool
	p.module.engine.idle.Remove(in.idleElement)
	p.idle = slices.DeleteFunc(p.idle, func(other *instance) bool { return other == in })
}

func busy(what string) error {
	return fmt.Errorf("%w: no %s became free in time", ErrBusy, what)
}
