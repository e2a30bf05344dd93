package supervisor

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// While a release is being checked, its runners report what the connection's status would not show, or show too late.
// The package release judges the reports.

// crashed is told of each call in which the guest trapped or exceeded a limit. It must not block.
func (r *runner) crashed(crash driver.Crash) {
	cause := strings.TrimPrefix(crash.Cause, "the connector crashed: ")
	if strings.HasPrefix(crash.Message, "panic") {
		cause = crash.Message
	}
	r.failCheck(fmt.Sprintf("crashed in %q: %s", crash.Op, cause))
}

// failCheck halts a runner that is being checked, and records why, as a sentence without its subject.
// A guest that went on would be told to skip the input that it crashes on, or use up the attempts of a send,
// and the earlier version could not make up for that.
func (r *runner) failCheck(cause string) {
	if !r.checked.Load() || r.halted.Swap(true) {
		return
	}
	r.halt()
	if stopLoop := r.stopLoop.Load(); stopLoop != nil {
		(*stopLoop)()
	}
	s := r.supervisor
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return
	}
	s.workers.Go(func() {
		for s.config.Catalog.FailCheck(r.ctx, r.fingerprint, cause) != nil && postgres.Sleep(r.ctx, time.Second) {
		}
		// If the check had just ended, nothing else would replace this runner.
		s.markDirty(r.fingerprint.ID)
	})
}

// retryAfterRollback takes the result of a call that is safe to repeat. If it failed on a runner that has failed its check, it
// waits for the rollback and returns driver.ErrFenced, so that the earlier version gets the call.
func (r *runner) retryAfterRollback(ctx context.Context, err error) error {
	if err == nil || !r.halted.Load() {
		return err
	}
	select {
	case <-r.ctx.Done():
		return driver.ErrFenced
	case <-ctx.Done():
	case <-time.After(startTimeout):
	}
	return err
}
