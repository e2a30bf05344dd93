package sandbox

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// timeSlice is how long a guest runs before it lets waiting ones have a turn.
	timeSlice = 10 * time.Millisecond
	// giveWayEvery is well below the kernel's own time slice.
	giveWayEvery = 500 * time.Microsecond
)

// call is the state of one call, or of an instance's start.
type call struct {
	ctx      context.Context
	host     HostFunc
	deadline time.Time
	starting bool

	resumed  time.Time     // when the guest last got its slot
	executed time.Duration // before that
	queued   time.Duration // spent waiting for a slot or memory

	// These serve giveWay.
	callsSeen        uint64
	sawCall, gaveWay time.Time

	hostReply []byte
	printed   printed
	aborted   error
}

// begin needs the instance to hold a slot.
func (in *instance) begin(ctx context.Context, host HostFunc) {
	now := time.Now()
	in.call = call{ctx: ctx, host: host, deadline: now.Add(in.limits.Call), resumed: now}
	in.call.callsSeen = in.pool.module.engine.calls.Add(1)
}

// finish turns what wazero returned into the call's error.
func (in *instance) finish(err error) error {
	in.stdout.flush()
	in.stderr.flush()
	var fault *GuestError
	switch {
	case in.call.aborted != nil:
		err = in.call.aborted
	case err != nil && !errors.As(err, &fault):
		var stack string
		stack, err = describeTrap(err)
		in.printStack(stack)
	}
	if len(in.held) > 0 {
		in.call.executed += time.Since(in.call.resumed)
	}
	in.pool.module.engine.executed.Add(int64(in.call.executed))
	in.call = call{} // an idle instance keeps nothing of its caller
	return err
}

// abort ends the call from inside an import. wazero recovers the panic.
func (in *instance) abort(err error) {
	in.call.aborted = err
	panic(err)
}

// checkpoint is passed on entering any import, the meter's among them.
func (in *instance) checkpoint() {
	c := &in.call
	running := time.Since(c.resumed)
	in.checkExecution(running)
	in.checkDeadline(c.resumed.Add(running))
	if running > timeSlice {
		in.pause()
		in.resume()
	} else if c.executed >= timeSlice {
		in.giveWay(c.resumed.Add(running))
	}
	in.checkStack()
}

// giveWay keeps a long call from delaying the threads that serve other calls,
// the database's among them. It does so only while such calls arrive, and stops the guest's clock meanwhile.
func (in *instance) giveWay(now time.Time) {
	c := &in.call
	if now.Sub(c.gaveWay) < giveWayEvery {
		return
	}
	if calls := in.pool.module.engine.calls.Load(); calls != c.callsSeen {
		c.callsSeen, c.sawCall = calls, now
	}
	if now.Sub(c.sawCall) < timeSlice {
		yieldCPU()
	}
	c.gaveWay = time.Now()
	away := c.gaveWay.Sub(now)
	c.resumed, c.queued = c.resumed.Add(away), c.queued+away
}

func (in *instance) checkExecution(running time.Duration) {
	if in.call.executed+running > in.limits.Execution {
		in.abort(guestError("the connector ran for more than its limit of %v of execution time", in.limits.Execution))
	}
}

func (in *instance) checkDeadline(now time.Time) {
	c := &in.call
	switch {
	case c.ctx.Err() != nil:
		in.abort(c.ctx.Err())
	case now.Before(c.deadline):
	case c.queued > in.limits.Call/2: // others used up most of its time
		in.abort(busy("execution slot"))
	default:
		in.abort(guestError("the call took longer than its limit of %v, host calls and sleeps included", in.limits.Call))
	}
}

// pause stops the guest's clock and gives up its slot, until resume.
func (in *instance) pause() {
	in.call.executed += time.Since(in.call.resumed)
	in.dropSlot()
}

func (in *instance) resume() {
	c := &in.call
	began := time.Now()
	in.checkDeadline(began)
	err := in.takeSlot(c.ctx, c.deadline)
	c.resumed = time.Now()
	c.queued += c.resumed.Sub(began)
	if err != nil {
		// The deadline passed in the queue, perhaps only just: see whose fault that is.
		in.checkDeadline(c.resumed)
		in.abort(err)
	}
}

// sleep serves poll_oneoff. While starting it counts as execution, so that a
// module which sleeps there is refused as quickly as one that loops.
func (in *instance) sleep(nanoseconds int64) {
	c := &in.call
	duration := min(time.Duration(nanoseconds), time.Until(c.deadline))
	in.pause()
	if c.starting {
		c.executed += duration
		in.checkExecution(0)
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

// takeSlot waits for the right to execute. The pool's share comes first, so a
// pool's backlog never stands in the engine's queue. Calls that run long leave
// a CPU to the short ones, and to the rest of the host.
func (in *instance) takeSlot(ctx context.Context, deadline time.Time) error {
	p, e := in.pool, in.pool.module.engine
	needed := []semaphore{p.longSlots, e.longSlots, p.slots, e.slots}
	if in.call.executed < timeSlice {
		needed = needed[2:]
	}
	for _, s := range needed {
		if err := s.acquire(ctx, deadline, "execution slot"); err != nil {
			in.dropSlot()
			return err
		}
		in.held = append(in.held, s)
	}
	return nil
}

func (in *instance) dropSlot() {
	for _, s := range slices.Backward(in.held) {
		s.release()
	}
	in.held = in.held[:0]
}
