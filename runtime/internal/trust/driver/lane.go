package driver

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
)

// Lease is this replica's right to run a connection.
type Lease struct {
	Epoch int64
	// Valid reports whether the lease still runs. It is asked before each network write.
	Valid func() bool
	// Failures and RetryAt are the backoff as the last holder left it.
	Failures int
	RetryAt  time.Time
}

// await waits out a lapse, which a renewal mends unless another replica came first.
func (l Lease) await(ctx context.Context) bool {
	for !l.Valid() {
		if !sleep(ctx, 100*time.Millisecond) {
			return false
		}
	}
	return true
}

// Run is the lane: it makes one attempt after another, until ctx ends, the
// store fences it off, or the guest reports a permanent error.
func (d *Driver) Run(ctx context.Context, lease Lease) {
	d.status.update(func(r *Report) { *r = Report{State: abi.Starting, Failures: lease.Failures, RetryAt: lease.RetryAt} })
	for retryAt := lease.RetryAt; sleep(ctx, time.Until(retryAt)); {
		before, _ := d.status.current()
		err := d.runAttempt(ctx, lease, before.Failures+1)
		if ctx.Err() != nil || errors.Is(err, ErrFenced) {
			return
		}
		own, _ := reported(err)
		d.log(slog.LevelError, "%v", err)
		d.status.update(func(r *Report) {
			r.State, r.Detail, r.Error = abi.Failing, "", d.fitToShow(err.Error())
			r.Failures++
			retryAt = time.Now().Add(max(Backoff(r.Failures), retryAfter(own)))
			r.RetryAt = retryAt
			if own.Permanent {
				r.Detail = "Stopped until the connection is saved again."
			}
		})
		if own.Permanent {
			return
		}
	}
}

// Backoff is the delay after so many failures in a row: about a second at
// first, doubling up to five minutes, with jitter.
func Backoff(failures int) time.Duration {
	ceiling := min(time.Second<<min(max(failures-1, 0), 10), 5*time.Minute)
	return ceiling/2 + rand.N(ceiling/2)
}

func retryAfter(e abi.Error) time.Duration { return milliseconds(e.RetryAfterMS, 24*time.Hour) }

func milliseconds(ms int64, ceiling time.Duration) time.Duration {
	return time.Duration(min(max(ms, 0), ceiling.Milliseconds())) * time.Millisecond
}
