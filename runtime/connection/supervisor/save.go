package supervisor

import (
	"context"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// saveWait is how long a save waits to tell how the connector took it.
const saveWait = 5 * time.Second

// Saved is the answer to a save.
type Saved struct {
	Revision        string    `json:"revision"`
	Saved           bool      `json:"saved"`
	ConnectorStatus abi.State `json:"connector_status"`
}

// Save stores an edit and applies it. Saving a connection that is in error always starts it afresh.
func (s *Supervisor) Save(ctx context.Context, by access.Caller, id string, edit catalog.Edit) (Saved, error) {
	waiting, cancel := context.WithTimeout(ctx, saveWait)
	defer cancel()
	return s.SaveAndWait(ctx, waiting, by, id, edit)
}

// SaveAndWait is Save that waits for the connector's first status until waiting ends.
func (s *Supervisor) SaveAndWait(ctx, waiting context.Context, by access.Caller, id string, edit catalog.Edit) (Saved, error) {
	if before, err := s.Get(ctx, by, id); err == nil {
		edit.Restart = before.Status == abi.Failing
	}
	connection, revision, err := s.config.Catalog.Save(ctx, by, id, edit)
	if err != nil {
		return Saved{}, err
	}
	_ = s.sync(waiting, []string{id}) // It is saved. If this fails, the notice applies it.
	return Saved{Revision: revision, Saved: true, ConnectorStatus: s.WaitStarted(waiting, connection.Fingerprint())}, nil
}

// WaitStarted waits until a connection is no longer starting, or ctx ends, and returns its state.
func (s *Supervisor) WaitStarted(ctx context.Context, stamp catalog.Fingerprint) abi.State {
	changed, cancel := s.config.DB.Watch(lease.Topic)
	defer cancel()
	for {
		statuses, _ := lease.Statuses(ctx, s.config.DB, []int64{stamp.Key}) // What cannot be read counts as starting.
		if state := statusOf(stamp, statuses).State; state != abi.Starting {
			return state
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return abi.Starting
		}
	}
}

// Deleted is the answer to a deletion.
type Deleted struct {
	Revision string `json:"revision"`
}

// Delete removes a connection and stops it.
func (s *Supervisor) Delete(ctx context.Context, by access.Caller, id, revision string) (Deleted, error) {
	revision, err := s.config.Catalog.Delete(ctx, by, id, revision)
	if err == nil {
		_ = s.sync(ctx, []string{id}) // as in Save
	}
	return Deleted{revision}, err
}
