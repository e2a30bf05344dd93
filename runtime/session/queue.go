package session

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// leaseDuration is how long an external engine may go without a request before its run is interrupted.
const leaseDuration = 60 * time.Second

// TokenPrefix starts every run token.
const TokenPrefix = "bhn"

// ErrRunEnded is returned for any action on a run that has ended.
var ErrRunEnded = fault.New(fault.Conflict, "run_ended", "the run has ended; it may have been stopped, or its lease may have run out")

// RunRequest asks for a run.
type RunRequest struct {
	SessionID string
	Origin    Origin
	Author    Author
	Message   int64
	Input     string
	// After delays the run, which makes it a wake-up.
	After time.Duration
}

// maxWaiting is how many runs may be queued in one session, including wake-ups.
const maxWaiting = 100

// Enqueue adds a run to its session's queue, and returns the run's id.
func (s *Store) Enqueue(ctx context.Context, q sqlx.ExtContext, r RunRequest) (string, error) {
	var waiting int
	if err := sqlx.GetContext(ctx, q, &waiting, `SELECT count(*) FROM runs WHERE session = $1 AND status = 'queued'`, r.SessionID); err != nil {
		return "", err
	} else if waiting >= maxWaiting {
		return "", fault.New(fault.Throttled, "too_many_runs", "%d turns of this session are waiting already; let them run, or stop them", maxWaiting)
	}
	id := newID()
	if err := sqlx.GetContext(ctx, q, &id, `
		INSERT INTO runs (id, session, origin, author, message, thread_id, input, due_at)
		SELECT $1, id, $3, $4, $5, thread_id, $6, now() + $7 * interval '1 second' FROM sessions WHERE id = $2 RETURNING id`,
		id, r.SessionID, r.Origin, postgres.AsJSON(r.Author), r.Message, s.seal(r.SessionID, []byte(r.Input)), r.After.Seconds()); err != nil {
		return "", postgres.IfNoRows(err, fault.NoSuch("session"))
	}
	return id, event.Publish(ctx, q, event.Event{Kind: event.Run, Subject: id, Session: r.SessionID})
}

// NextRun locks and returns the next run to start, or sql.ErrNoRows if none is due. A run is eligible when it is
// first in its session's queue and that session has no running run. An operator's run may pass a held one. The caller
// calls Begin, Hold or Cancel in the same tx.
func (s *Store) NextRun(ctx context.Context, tx *sqlx.Tx) (*Run, error) {
	if s.pauses.Load() > 0 {
		return nil, sql.ErrNoRows
	}
	var id string
	if err := tx.GetContext(ctx, &id, `
		SELECT id FROM runs r WHERE status = 'queued' AND due_at <= now() AND coalesce(retry_at <= now(), true)
			AND NOT EXISTS (SELECT FROM runs WHERE session = r.session AND status = 'running')
			AND NOT EXISTS (SELECT FROM runs e WHERE session = r.session AND status = 'queued' AND (due_at, seq) < (r.due_at, r.seq) AND NOT (r.origin = 'web' AND e.origin <> 'web'
				AND EXISTS (SELECT FROM runs WHERE session = r.session AND status = 'queued' AND held <> '')))
		ORDER BY due_at, seq LIMIT 1 FOR UPDATE SKIP LOCKED`); err != nil {
		return nil, err
	}
	return s.Run(ctx, tx, id)
}

// PauseRuns stops runs from starting on this replica until release is called. They stay queued.
func (s *Store) PauseRuns() (release func()) {
	s.pauses.Add(1)
	return func() {
		s.pauses.Add(-1)
		_ = postgres.Notify(context.Background(), s.db, RunTopic, "") // The periodic poll makes up for a lost notice.
	}
}

// NextDue returns the time until the next queued run becomes due, but at most limit.
func (s *Store) NextDue(ctx context.Context, limit time.Duration) time.Duration {
	seconds := limit.Seconds()
	// If this fails, the caller looks again after limit.
	_ = s.db.GetContext(ctx, &seconds, `
		SELECT least(extract(epoch FROM min(greatest(due_at, retry_at)) - now()), $1) FROM runs
		WHERE status = 'queued' AND greatest(due_at, retry_at) > now() - interval '20 ms'`, seconds)
	return time.Duration(seconds * float64(time.Second))
}

// holdInterval is how long a held run waits before it is tried again.
const holdInterval = 5 * time.Second

// Hold leaves a run queued, with the reason for operators.
func Hold(ctx context.Context, tx *sqlx.Tx, run *Run, reason string) error {
	reason = postgres.Text(reason)
	_, err := tx.ExecContext(ctx, `UPDATE runs SET held = $2, retry_at = now() + $3 * interval '1 second' WHERE id = $1`, run.ID, reason, holdInterval.Seconds())
	if err != nil || reason == run.Held {
		return err
	}
	return event.Publish(ctx, tx, event.Event{Kind: event.Run, Subject: run.ID, Session: run.SessionID})
}

// retryHeld makes a chat's held runs due at once.
func retryHeld(ctx context.Context, tx *sqlx.Tx, chat string) error {
	found, err := postgres.Changed(tx.ExecContext(ctx, `
		UPDATE runs SET retry_at = NULL WHERE status = 'queued' AND held <> '' AND session IN (SELECT id FROM sessions WHERE chat = $1)`, chat))
	if err != nil || !found {
		return err
	}
	return postgres.Notify(ctx, tx, RunTopic, "")
}

// Begin marks a run as running and stores its tool policy and person. The built-in engine passes its replica, and the run is
// interrupted if that replica dies. An external engine passes "", and the run gets a token and a lease instead.
func Begin(ctx context.Context, tx *sqlx.Tx, run *Run, replica string) (token string, err error) {
	var hash []byte
	if replica == "" {
		token, hash = access.NewToken(TokenPrefix)
	}
	if _, err := tx.ExecContext(ctx, `
		UPDATE runs SET status = 'running', terms = $2, replica = nullif($3, ''), token_hash = nullif($4::bytea, ''), started_at = now(), person = $6, held = '',
			lease_until = CASE WHEN $3 = '' THEN now() + $5 * interval '1 second' END
		WHERE id = $1`, run.ID, postgres.AsJSON(run.Policy), replica, hash, leaseDuration.Seconds(), run.Person); err != nil {
		return "", err
	}
	run.Status, run.Held = Running, ""
	return token, event.Publish(ctx, tx, event.Event{Kind: event.Run, Subject: run.ID, Session: run.SessionID})
}

// RunByToken returns an external engine's run, and renews its lease.
func (s *Store) RunByToken(ctx context.Context, token string) (*Run, error) {
	runs, err := s.selectRuns(ctx, s.db, `WHERE token_hash = $1`, access.Hash(token))
	if err != nil {
		return nil, err
	} else if len(runs) == 0 {
		return nil, fault.New(fault.Unauthorized, "unauthorized", `send the token of the claim as "Authorization: Bearer <token>"`)
	}
	return runs[0], s.renew(ctx, runs[0].ID)
}

// RunningSQL is a subquery for the ids of the running runs.
const RunningSQL = `(SELECT id FROM runs WHERE status = 'running')`

const activeRunSQL = `id = $1 AND status = 'running' AND coalesce(lease_until > now(), true)`

func (s *Store) renew(ctx context.Context, id string) error {
	return postgres.IfNoRows(s.db.GetContext(ctx, &id, `
		UPDATE runs SET lease_until = CASE WHEN replica IS NULL THEN now() + $2 * interval '1 second' END WHERE `+activeRunSQL+` RETURNING id`, id, leaseDuration.Seconds()), ErrRunEnded)
}

// LockRun stops anyone else from ending a run until tx ends. It returns ErrRunEnded if the run is not running.
func LockRun(ctx context.Context, tx *sqlx.Tx, id string) error {
	return postgres.IfNoRows(tx.GetContext(ctx, &id, `SELECT id FROM runs WHERE `+activeRunSQL+` FOR NO KEY UPDATE`, id), ErrRunEnded)
}

// MarkActed records that a run is about to change something, so that it is not repeated if it is interrupted.
func MarkActed(ctx context.Context, tx sqlx.ExecerContext, id string) error {
	_, err := tx.ExecContext(ctx, `UPDATE runs SET repeatable = false WHERE id = $1 AND repeatable`, id)
	return err
}

// KeepAlive renews a run's lease until stop is called. The returned context is cancelled when the run ends, with
// ErrRunEnded as its cause.
func (s *Store) KeepAlive(ctx context.Context, id string) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	changed, unwatch := s.db.Watch(RunTopic, id)
	var watching sync.WaitGroup
	watching.Go(func() {
		// Watch also wakes every 15 seconds, which is well within the lease. The first check catches a run that ended just
		// before Watch was called.
		for limit := 200 * time.Millisecond; changed.WaitAtMost(ctx, limit); limit = leaseDuration {
			if err := s.renew(context.WithoutCancel(ctx), id); errors.Is(err, ErrRunEnded) {
				cancel(err)
			}
		}
	})
	return ctx, func() {
		unwatch()
		cancel(nil)
		watching.Wait()
	}
}

// RunResult is how a run ended.
type RunResult struct {
	Status Status
	// Output is for the person, and Error for operators.
	Output, Error string
	Draft         bool
}

// End records a run's result. The caller must have called LockRun in the same transaction.
func (s *Store) End(ctx context.Context, tx *sqlx.Tx, run *Run, result RunResult) error {
	if _, err := tx.ExecContext(ctx, `UPDATE runs SET status = $2, output = $3, error = $4, draft = $5, ended_at = now() WHERE id = $1`,
		run.ID, result.Status, s.seal(run.SessionID, []byte(result.Output)), postgres.Text(result.Error), result.Draft); err != nil {
		return err
	}
	return event.Publish(ctx, tx, event.Event{Kind: event.Run, Subject: run.ID, Session: run.SessionID})
}

// endMatching ends the queued and running runs that match an SQL condition, and returns how many it ended.
func endMatching(ctx context.Context, q sqlx.ExtContext, status Status, reason, condition string, args ...any) (int, error) {
	var ended []event.Event
	if err := sqlx.SelectContext(ctx, q, &ended, `
		UPDATE runs SET status = $1, error = $2, ended_at = now() WHERE status IN ('queued', 'running') AND `+condition+`
		RETURNING '`+RunTopic+`' AS kind, id AS subject, session`,
		append([]any{status, reason}, args...)...); err != nil {
		return 0, err
	}
	return len(ended), event.Publish(ctx, q, ended...)
}

// Cancel stops a running run, or removes a queued one from its queue.
func Cancel(ctx context.Context, q sqlx.ExtContext, id, reason string) error {
	stopped, err := endMatching(ctx, q, Cancelled, reason, `id = $3`, id)
	if err == nil && stopped == 0 {
		return ErrRunEnded
	}
	return err
}

// CancelDue cancels the running and due runs of a session, or of the whole chat if session is empty. Wake-ups that
// are not yet due stay queued.
func CancelDue(ctx context.Context, tx *sqlx.Tx, chat, session, reason string) (int, error) {
	return endMatching(ctx, tx, Cancelled, reason, `due_at <= now() AND session IN (SELECT id FROM sessions WHERE chat = $3 AND $4 IN ('', id))`, chat, session)
}

// Interrupt ends the runs whose replica has died or whose lease has expired.
func (s *Store) Interrupt(ctx context.Context) error {
	_, err := endMatching(ctx, s.db, Interrupted, "its host or engine went away",
		`status = 'running' AND (lease_until < now() OR replica IS NOT NULL AND replica NOT IN `+lease.LiveReplicasSQL+`)`)
	return err
}

// CountRunning returns how many runs are running in a connection's chats.
func (s *Store) CountRunning(ctx context.Context, connection string) (n int, err error) {
	err = s.db.GetContext(ctx, &n, `
		SELECT count(*) FROM runs JOIN sessions s ON s.id = session JOIN chats c ON c.id = chat WHERE status = 'running' AND connection = $1`, connection)
	return n, err
}
