package session

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// RunRequest asks for a run.
type RunRequest struct {
	SessionID string
	Origin    Origin
	Author    Author
	Message   int64
	Input     string
	// After delays the run. A wake-up has it, and so has a message that more may follow, as in an album.
	After time.Duration
	// IdempotencyKey, if set, makes its author's duplicate request return the first one's run.
	IdempotencyKey string
}

// maxWaiting is how many runs may be queued in one session, including wake-ups.
const maxWaiting = 100

// Enqueue adds a request to its session's queue, and returns the id of the run that will answer it.
func (s *Store) Enqueue(ctx context.Context, tx *sqlx.Tx, r RunRequest) (id string, err error) {
	if r.IdempotencyKey != "" {
		r.IdempotencyKey = string(r.Author.PersonOn(nil)) + " " + r.IdempotencyKey
		if id, err := s.findDuplicate(ctx, tx, r); id != "" || err != nil {
			return id, err
		}
	}
	var waiting int
	if err := tx.GetContext(ctx, &waiting, `SELECT count(*) FROM runs WHERE session = $1 AND status = 'queued'`, r.SessionID); err != nil {
		return "", err
	}
	if waiting >= maxWaiting {
		return "", fault.New(fault.Throttled, "too_many_runs", "%d turns of this session are waiting already; let them run, or stop them", maxWaiting)
	}
	// now() is when the transaction began, which may be before an earlier message's did. A message does not pass an album that waits.
	if err := tx.GetContext(ctx, &id, `
		INSERT INTO runs (id, session, connection_key, origin, author, message, thread_id, input, due_at, idempotency_key)
		SELECT $1, s.id, connection_key, $3, $4, $5, thread_id, $6, greatest(statement_timestamp() + $7 * interval '1 second',
			(SELECT max(due_at) FROM runs WHERE session = $2 AND status = 'queued' AND origin = 'channel' AND origin = $3)), nullif($8, '')
		FROM sessions s JOIN chats c ON c.id = s.chat WHERE s.id = $2 RETURNING id`,
		newID(), r.SessionID, r.Origin, postgres.AsJSON(r.Author), r.Message, s.seal(r.SessionID, []byte(r.Input)), r.After.Seconds(), r.IdempotencyKey); err != nil {
		return "", postgres.IfNoRows(err, fault.NoSuch("session"))
	}
	return id, publishRun(ctx, tx, r.SessionID, id)
}

// findDuplicate returns the id of the run that has the request's idempotency key, or "".
func (s *Store) findDuplicate(ctx context.Context, tx *sqlx.Tx, r RunRequest) (string, error) {
	if err := postgres.Lock(ctx, tx, "question", r.SessionID, r.IdempotencyKey); err != nil {
		return "", err
	}
	runs, err := s.selectRuns(ctx, tx, `WHERE session = $1 AND idempotency_key = $2`, r.SessionID, r.IdempotencyKey)
	if err != nil || len(runs) == 0 {
		return "", err
	} else if runs[0].Input != r.Input || runs[0].Author.ToChat != r.Author.ToChat {
		return "", fault.New(fault.Conflict, "idempotency_conflict", "this Idempotency-Key was used for a different request; use a new key")
	}
	return runs[0].ID, nil
}

// Share says whose run may start next. Web roots count as one connection, with the key 0.
type Share struct {
	// After is the key of the connection that started the last run. The others come before it again.
	After int64
	// Except holds the keys of the connections that have their share already.
	Except []int64
}

// nextRunSQL selects the first eligible run of the first connection whose key compares with $1 as the operator says.
func nextRunSQL(operator string) string {
	return `(
		SELECT id FROM runs r WHERE status = 'queued' AND connection_key ` + operator + ` $1 AND connection_key <> ALL($2)
			AND due_at <= statement_timestamp() AND coalesce(retry_at <= now(), true)
			AND NOT EXISTS (SELECT FROM runs WHERE session = r.session AND status = 'running' OFFSET 0)
			AND NOT EXISTS (
				SELECT FROM runs e WHERE session = r.session AND status = 'queued' AND (due_at, seq) < (r.due_at, r.seq) AND (held <> '' OR retry_at IS NULL)
					AND NOT (r.origin = 'web' AND e.origin <> 'web' AND EXISTS (SELECT FROM runs WHERE session = r.session AND status = 'queued' AND held <> ''))
				OFFSET 0)
		ORDER BY connection_key, due_at, seq LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)`
}

// NextRun locks and returns the next run to start, or sql.ErrNoRows if none is due. Connections take turns, in the
// order of their keys. A run is eligible when it is first in its session's queue and that session has no running
// run. An operator's run may pass a held one, and any run may pass a parked one. The caller calls Begin, Hold, Park
// or Skip in the same tx.
func (s *Store) NextRun(ctx context.Context, tx *sqlx.Tx, share Share) (*Run, error) {
	if s.pauses.Load() > 0 {
		return nil, sql.ErrNoRows
	}
	var id string
	// OFFSET 0 keeps each subquery a probe for one session. As a join it would read the whole queue.
	if err := tx.GetContext(ctx, &id, `SELECT coalesce(`+nextRunSQL(">")+`, `+nextRunSQL("<=")+`, '')`,
		share.After, pq.Array(append([]int64{}, share.Except...))); err != nil {
		return nil, err
	} else if id == "" {
		return nil, sql.ErrNoRows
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
	return publishRun(ctx, tx, run.SessionID, run.ID)
}

// Park leaves a wake-up queued until its paused chat is changed. The lock on the chat keeps it from missing that change.
func Park(ctx context.Context, tx *sqlx.Tx, run *Run) error {
	_, err := tx.ExecContext(ctx, `
		UPDATE runs SET held = '', retry_at = now() + interval '1 day' WHERE id = $1 AND EXISTS (SELECT FROM chats WHERE id = $2 AND paused FOR SHARE)`, run.ID, run.ChatID)
	return cmp.Or(err, publishRun(ctx, tx, run.SessionID, run.ID))
}

// retryHeld makes a chat's held and parked runs due at once.
func retryHeld(ctx context.Context, tx *sqlx.Tx, chat string) error {
	found, err := postgres.Changed(tx.ExecContext(ctx, `
		UPDATE runs SET retry_at = NULL WHERE status = 'queued' AND retry_at IS NOT NULL AND session IN (SELECT id FROM sessions WHERE chat = $1)`, chat))
	if err != nil || !found {
		return err
	}
	return postgres.Notify(ctx, tx, RunTopic, "")
}

// CountRunning returns how many runs are running in a connection's chats.
func (s *Store) CountRunning(ctx context.Context, connection string) (n int, err error) {
	err = s.db.GetContext(ctx, &n, `
		SELECT count(*) FROM runs JOIN sessions s ON s.id = session JOIN chats c ON c.id = chat WHERE status = 'running' AND connection = $1`, connection)
	return n, err
}
