package business

import (
	"context"
	"time"
)

// slowCheck is how long a check of arguments runs before its caller is watched.
const slowCheck = 20 * time.Millisecond

// HangUpWatch starts to watch a caller, and calls left when it leaves or stop is called.
type HangUpWatch func(left func()) (stop func())

type hangUpKey struct{}

// WithHangUpWatch has a call's check of its arguments end when the caller leaves.
// The rest of the call goes on, so that a caller that leaves cannot make a write's outcome uncertain.
func WithHangUpWatch(ctx context.Context, watch HangUpWatch) context.Context {
	return context.WithValue(ctx, hangUpKey{}, watch)
}

func untilCallerLeaves(ctx context.Context) (_ context.Context, stop func()) {
	watch, offered := ctx.Value(hangUpKey{}).(HangUpWatch)
	if !offered {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	watching := make(chan func(), 1)
	timer := time.AfterFunc(slowCheck, func() { watching <- watch(cancel) })
	return ctx, func() {
		if !timer.Stop() {
			(<-watching)()
		}
		cancel()
	}
}
