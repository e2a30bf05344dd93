package approval

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// ErrDecided is the answer to a decision that comes second, or too late.
var ErrDecided = fault.New(fault.Conflict, "already_decided", "this was decided already, or has expired")

// Decide records a decision, if it is the first and in time.
func Decide(ctx context.Context, tx *sqlx.Tx, a *Approval, by access.Caller, allow bool) error {
	status := Denied
	if allow {
		status = Approved
	}
	err := tx.GetContext(ctx, &a.Status, `UPDATE approvals SET status = $2, decided_by = $3 WHERE id = $1 AND `+currentStatus+` = 'pending' RETURNING status`,
		a.ID, status, postgres.Text(by.Name))
	if errors.Is(err, sql.ErrNoRows) {
		return ErrDecided
	} else if err != nil {
		return err
	}
	a.DecidedBy = by.Name
	if err := audit.Record(ctx, tx, by, "approval.decide", a.Tool, audit.Detail{"approval": a.ID, "allow": allow}); err != nil {
		return err
	}
	return postgres.Notify(ctx, tx, Topic, a.ID)
}

// Consume spends an approval, and reports whether it was still there to spend.
func Consume(ctx context.Context, tx *sqlx.Tx, id string) (spent bool, err error) {
	err = tx.GetContext(ctx, &spent, `
		WITH spent AS (UPDATE approvals SET used = true WHERE id = $1 AND NOT used AND `+currentStatus+` = 'approved' RETURNING id)
		SELECT EXISTS (SELECT FROM spent)`, id)
	return spent, err
}

// Wait returns an approval once it is no longer pending. If ctx ends first, the question is withdrawn.
func (s *Store) Wait(ctx context.Context, id string) (a Approval, err error) {
	changed, cancel := s.db.Watch(Topic, id)
	defer cancel()
	defer s.withdraw(context.WithoutCancel(ctx), id)
	for deadline := time.After(Lasts); ; {
		// While the database is away, the question stays open.
		if a, err = s.Get(ctx, s.db, id); err == nil && a.Status != Pending || err != nil && !postgres.Unavailable(err) {
			return a, err
		}
		select {
		case <-changed:
		case <-deadline:
		case <-ctx.Done():
			return a, ctx.Err()
		}
	}
}

// withdraw frees the run's place for its next question. If it fails, the approval still expires by its time.
func (s *Store) withdraw(ctx context.Context, id string) {
	if s.db.GetContext(ctx, &id, `UPDATE approvals SET status = 'expired' WHERE id = $1 AND status = 'pending' RETURNING id`, id) == nil {
		_ = postgres.Notify(ctx, s.db, Topic, id)
	}
}
