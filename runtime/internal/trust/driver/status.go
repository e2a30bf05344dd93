package driver

import (
	"context"
	"sync"

	"github.com/bulkhead-host/bulkhead/abi"
)

// status is the latest Report, which can be waited on.
type status struct {
	store Store

	mu      sync.Mutex
	report  Report
	changed chan struct{}
}

func (s *status) update(change func(*Report)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.report
	change(&s.report)
	if s.report == before {
		return
	}
	s.store.Report(s.report)
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *status) current() (Report, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.report, s.changed
}

// Failing reports whether the last attempt failed and none has worked since.
func (d *Driver) Failing() bool {
	report, _ := d.status.current()
	return report.State == abi.Failing
}

// WaitRunning returns once the connection is running on this replica.
func (d *Driver) WaitRunning(ctx context.Context) error {
	for {
		report, changed := d.status.current()
		if report.State == abi.Running {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
