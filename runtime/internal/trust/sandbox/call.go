package sandbox

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// timeSlice is how long a guest runs before it lets waiting guests have its slot.
	timeSlice = 10 * time.Millisecond
	// yieldInterval is well below the kernel's own time slice.
	yieldInterval = 500 * time.Microsecond
)

// call is the state of one call, or of an instance's start.
type call struct {
	ctx      context.Context
	host     HostFunc
	deadline time.Time
	starting bool

	resumed  time.Time     // when the guest last got its slot
	executed time.Duration // how long it had held slots up to that moment
	queued   time.Duration // spent waiting for a slot or memory

	// worked is the processor time that the limit on execution applies to. On a busy machine it is far less than executed.
	// Reading it takes a system call, so it leaves out the first time slice, within which most calls end.
	worked time.Duration
	// While measuring is set, the goroutine keeps its thread, whose clock read threadTime when the guest resumed.
	measuring  bool
	threadTime time.Duration

	// These fields are for yieldIfBusy.
	callsSeen                uint64
	lastOtherCall, lastYield time.Time

	hostReply []byte
	printed   printed
	aborted   error
}

// begin starts the clock of a call. The instance must hold a slot.
func (in *instance) begin(ctx context.Context, host HostFunc) {
	now := time.Now()
	in.call = call{ctx: ctx, host: host, deadline: now.Add(in.limits.Call), resumed: now}
	in.call.callsSeen = in.pool.module.engine.calls.Add(1)
}

// finish turns what wazero returned into the call's error.
func (in *instance) finish(err error) error {
	in.stdout.flush()
	in.stderr.flush()
	if err != nil || in.call.aborted != nil {
		err = in.explain(err)
	}
	in.releaseHeld()
	if len(in.held) > 0 {
		in.call.stopClocks()
	}
	in.pool.module.engine.executed.Add(int64(in.call.executed))
	in.call = call{} // an idle instance keeps no reference to its last caller
	return err
}

// explain returns the error of a call that failed. If the guest is at fault, the error has its report.
func (in *instance) explain(fromWazero error) error {
	err := cmp.Or(in.call.aborted, fromWazero)
	if _, known := errors.AsType[*GuestError](err); !known && in.call.aborted == nil {
		err = describeTrap(err)
	}
	if crash, ok := errors.AsType[*GuestError](err); ok {
		return &GuestError{cause: crash.cause, Report: in.crashReport(fromWazero)}
	}
	return err
}

// abort ends the call from inside an import. wazero recovers the panic.
func (in *instance) abort(err error) {
	in.call.aborted = err
	panic(err)
}

// checkpoint enforces the call's limits. It runs on entry to every import, including the meter's.
func (in *instance) checkpoint() {
	c := &in.call
	running := time.Since(c.resumed)
	if running > timeSlice {
		in.pause()
		in.resume()
	} else {
		in.checkDeadline(c.resumed.Add(running))
		if c.executed >= timeSlice {
			in.yieldIfBusy(c.resumed.Add(running))
		}
	}
	in.checkStack()
}

// yieldIfBusy yields the CPU, so that a long call does not delay the threads that serve other
// calls, such as the database's. It yields only while other calls are arriving, and does not count
// the time against the guest.
func (in *instance) yieldIfBusy(now time.Time) {
	c := &in.call
	if now.Sub(c.lastYield) < yieldInterval {
		return
	}
	if calls := in.pool.module.engine.calls.Load(); calls != c.callsSeen {
		c.callsSeen, c.lastOtherCall = calls, now
	}
	if now.Sub(c.lastOtherCall) < timeSlice {
		yieldCPU()
	}
	c.lastYield = time.Now()
	yielded := c.lastYield.Sub(now)
	c.resumed, c.queued = c.resumed.Add(yielded), c.queued+yielded
}

func (in *instance) checkExecution() {
	if in.call.worked > in.limits.Execution {
		in.abort(guestError("the connector ran for more than its limit of %v of execution time", in.limits.Execution))
	}
}

func (in *instance) checkDeadline(now time.Time) {
	c := &in.call
	switch {
	case c.ctx.Err() != nil:
		in.abort(c.ctx.Err())
	case now.Before(c.deadline):
	case c.queued+c.executed-c.worked > in.limits.Call/2: // it spent most of its time waiting for other guests, or for a processor
		in.abort(busy("execution slot"))
	default:
		in.abort(guestError("the call took longer than its limit of %v, host calls and sleeps included", in.limits.Call))
	}
}

// pause stops the guest's clock and gives up its slot, until resume.
func (in *instance) pause() {
	in.call.stopClocks()
	in.releaseSlot()
	in.checkExecution()
}

func (c *call) stopClocks() {
	c.executed += time.Since(c.resumed)
	if c.measuring {
		c.worked += threadTime() - c.threadTime
		c.measuring = false
		runtime.UnlockOSThread()
	}
}

// threadTime returns the processor time that this thread has used.
func threadTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // it fails only for a clock that the system lacks
	return time.Duration(used.Nano())
}

func (in *instance) resume() {
	c := &in.call
	start := time.Now()
	in.checkDeadline(start)
	err := in.acquireSlot(c.ctx, c.deadline)
	c.resumed = time.Now()
	c.queued += c.resumed.Sub(start)
	if err != nil {
		// If the deadline passed while waiting, checkDeadline decides whether the guest is to blame.
		in.checkDeadline(c.resumed)
		in.abort(err)
	}
	if c.executed >= timeSlice {
		runtime.LockOSThread()
		c.measuring, c.threadTime = true, threadTime()
	}
}

// sleep implements poll_oneoff. During startup, sleeping counts as execution, so that a module that
// sleeps there is refused as quickly as one that loops.
func (in *instance) sleep(nanoseconds int64) {
	c := &in.call
	duration := min(time.Duration(nanoseconds), time.Until(c.deadline))
	in.pause()
	if c.starting {
		c.executed, c.worked = c.executed+duration, c.worked+duration
		in.checkExecution()
	}
	select {
	case <-time.After(duration):
	case <-c.ctx.Done():
	}
	in.resume()
}

// semaphore serves its waiters in order, as a channel does.
type semaphore chan struct{}

// acquire fails with ErrBusy at the deadline.
func (s semaphore) acquire(ctx context.Context, deadline time.Time, what string) error {
	select {
	case s <- struct{}{}:
		return nil
	default:
	}
	select {
	case s <- struct{}{}:
		return nil
	case <-time.After(time.Until(deadline)):
		return busy(what)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) release() { <-s }

// acquireSlot waits for an execution slot. It acquires the pool's share before the engine's slot,
// so that one pool's backlog never fills the engine's queue. Long calls also need a long slot,
// which leaves a CPU for short calls and for the rest of the host.
func (in *instance) acquireSlot(ctx context.Context, deadline time.Time) error {
	p, e := in.pool, in.pool.module.engine
	needed := []semaphore{p.longSlots, e.longSlots, p.slots, e.slots}
	if in.call.executed < timeSlice {
		needed = needed[2:]
	}
	for _, s := range needed {
		if err := s.acquire(ctx, deadline, "execution slot"); err != nil {
			in.releaseSlot()
			return err
		}
		in.held = append(in.held, s)
	}
	return nil
}

func (in *instance) releaseSlot() {
	for _, s := range slices.Backward(in.held) {
		s.release()
	}
	in.held = in.held[:0]
}
