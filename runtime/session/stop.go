package session

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// Cancel stops a running run, or removes a queued one from its queue. The transcript marks its request as stopped.
func (s *Store) Cancel(ctx context.Context, tx *sqlx.Tx, id, reason string) error {
	stopped, err := s.cancelMatching(ctx, tx, reason, true, `r.id = $1`, id)
	if err == nil && stopped == 0 {
		return ErrRunEnded
	}
	return err
}

// CancelDue cancels the running and due runs of a session, or of the whole chat if session is empty. Wake-ups that
// are not yet due, or wait for the end of a pause, stay queued.
func (s *Store) CancelDue(ctx context.Context, tx *sqlx.Tx, chat, session, reason string) (int, error) {
	return s.cancelMatching(ctx, tx, reason, true,
		`c.id = $1 AND $2 IN ('', s.id) AND (due_at <= statement_timestamp() OR origin = 'channel') AND NOT (paused AND origin = 'background' AND status = 'queued')`, chat, session)
}

// CancelForPause stops a chat's running runs, and leaves its waiting messages to a person. Its wake-ups stay queued.
func (s *Store) CancelForPause(ctx context.Context, tx *sqlx.Tx, chat, reason string) error {
	_, err := s.cancelMatching(ctx, tx, reason, false, `c.id = $1 AND (status = 'running' OR origin = 'channel')`, chat)
	return err
}

// Skip ends a queued run that may not start. Its message stays in the transcript, unanswered.
func (s *Store) Skip(ctx context.Context, tx *sqlx.Tx, run *Run, reason string) error {
	return s.cancel(ctx, tx, run, reason, false)
}

// cancelMatching cancels the queued and running runs that match an SQL condition, and returns how many there were.
func (s *Store) cancelMatching(ctx context.Context, tx *sqlx.Tx, reason string, withdrawn bool, condition string, args ...any) (int, error) {
	runs, err := s.selectRuns(ctx, tx, `WHERE status IN ('queued', 'running') AND `+condition+` ORDER BY status = 'queued', due_at, seq FOR NO KEY UPDATE OF r`, args...)
	for _, run := range runs {
		if err := s.cancel(ctx, tx, run, reason, withdrawn); err != nil {
			return 0, err
		}
	}
	return len(runs), err
}

// cancel ends a locked run. If it had started, or its request is withdrawn, the transcript says that it was stopped.
func (s *Store) cancel(ctx context.Context, tx *sqlx.Tx, run *Run, reason string, withdrawn bool) error {
	asked := run.Status == Queued && run.Origin != Background
	if asked {
		if err := s.AppendInput(ctx, tx, run); err != nil {
			return err
		}
	}
	if run.Status == Running || asked && withdrawn {
		if err := s.Append(ctx, tx, run.stopMark()); err != nil {
			return err
		}
	}
	return s.End(ctx, tx, run, RunResult{Status: Cancelled, Error: reason})
}

// KeepStoppedText stores what the model had written when its run was stopped.
func (s *Store) KeepStoppedText(ctx context.Context, run *Run, text string) error {
	encoded, err := json.Marshal(model.Message{Role: model.RoleAssistant, Text: text})
	if err != nil {
		return err
	}
	return s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		var id int64
		if err := tx.GetContext(ctx, &id, `UPDATE entries SET sealed = $2 WHERE run = $1 AND kind = 'answer' AND outcome = $3 RETURNING id`,
			run.ID, s.seal(run.SessionID, encoded), Stopped); err != nil {
			return postgres.IfNoRows(err, nil)
		}
		return publishEntry(ctx, tx, run.SessionID, id)
	})
}

// abandonedSQL matches a running run whose replica has died or whose lease has expired, and those of the replica in $1.
const abandonedSQL = `status = 'running' AND (lease_until < now() OR replica = $1 OR replica IS NOT NULL AND replica NOT IN ` + lease.LiveReplicasSQL + `)`

// Abandoned returns the ids of the running runs whose replica or engine has gone. It also returns those of the given
// replica, which alone knows whether it is still executing them.
func (s *Store) Abandoned(ctx context.Context, replica string) (ids []string, err error) {
	err = s.db.SelectContext(ctx, &ids, `SELECT id FROM runs WHERE `+abandonedSQL, replica)
	return ids, err
}

// LockAbandoned is LockRun for a run that Abandoned returned. It returns ErrRunEnded if that is no longer so.
func LockAbandoned(ctx context.Context, tx *sqlx.Tx, id, replica string) error {
	return postgres.IfNoRows(tx.GetContext(ctx, &id, `SELECT id FROM runs WHERE `+abandonedSQL+` AND id = $2 FOR NO KEY UPDATE SKIP LOCKED`, replica, id), ErrRunEnded)
}

// maxAttempts keeps a turn that brings its host down from doing so for ever.
const maxAttempts = 3

// Repeat ends a locked run as interrupted, and queues a new one in its place, if it has changed nothing. The new run has
// another id, so an executor that wakes up with the old one can do nothing.
func (s *Store) Repeat(ctx context.Context, tx *sqlx.Tx, run *Run, cause string) (repeated bool, err error) {
	id := newID()
	if repeated, err = postgres.Changed(tx.ExecContext(ctx, `
		INSERT INTO runs (id, session, connection_key, origin, author, message, thread_id, input, due_at, attempt)
		SELECT $2, session, $4, origin, author, message, thread_id, input, due_at - interval '1 microsecond', attempt + 1
		FROM runs WHERE id = $1 AND repeatable AND attempt < $3`, run.ID, id, maxAttempts, run.ConnectionKey)); !repeated {
		return false, err
	}
	if _, err := tx.ExecContext(ctx, `
		WITH messages AS (UPDATE inputs SET run = $2 WHERE run = $1 AND run <> ''),
			transcript AS (UPDATE entries SET run = $2 WHERE run = $1 AND kind IN ('message', 'wake_up'))
		UPDATE runs SET repeated_as = $2 WHERE id = $1`, run.ID, id); err != nil {
		return false, err
	}
	return true, errors.Join(
		s.End(ctx, tx, run, RunResult{Status: Interrupted, Error: cause + "; it had changed nothing, so it was run again"}), publishRun(ctx, tx, run.SessionID, id))
}
