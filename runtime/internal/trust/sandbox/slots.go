package sandbox

import (
	"context"
	"slices"
	"time"
)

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
