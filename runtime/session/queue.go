package session

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Lease is how long an outside engine may stay silent.
const Lease = 60 * time.Second

// TokenPrefix starts every run token.
const TokenPrefix = "bhn"

// ErrRunEnded is the answer to anything that a run does after its end.
var ErrRunEnded = fault.New(fault.Conflict, "run_ended", "the run has ended; it may have been stopped, or its lease may have run out")

// RunRequest asks for a run.
type RunRequest struct {
	SessionID string
	Origin    Origin
	Author    Author
	Message   int64
	Input     string
	// After puts off a wake-up.
	After time.Duration
}

// MaxWaiting is how many runs of one session may wait, wake-ups among them.
const MaxWaiting = 100

// Enqueue adds a run to its session's queue.
func (s *Store) Enqueue(ctx context.Context, q sqlx.ExtContext, t RunRequest) (string, error) {
	var waiting int
	if err := sqlx.GetContext(ctx, q, &waiting, `SELECT count(*) FROM runs WHERE session = $1 AND status = 'queued'`, t.SessionID); err != nil {
		return "", err
	} else if waiting >= MaxWaiting {
		return "", fault.New(fault.Throttled, "too_many_runs", "%d turns of this session are waiting already; let them run, or stop them", MaxWaiting)
	}
	id := newID()
	if err := sqlx.GetContext(ctx, q, &id, `
		INSERT INTO runs (id, session, origin, author, message, thread_id, input, due_at)
		SELECT $1, id, $3, $4, $5, thread_id, $6, now() + $7 * interval '1 second' FROM sessions WHERE id = $2 RETURNING id`,
		id, t.SessionID, t.Origin, postgres.AsJSON(t.Author), t.Message, s.seal(t.SessionID, []byte(t.Input)), t.After.Seconds()); err != nil {
		return "", found(err, "session")
	}
	return id, postgres.Notify(ctx, q, RunTopic, id)
}

// NextRun locks the run whose turn it is: one at a time in each session, in order. It returns sql.ErrNoRows if none is due.
func (s *Store) NextRun(ctx context.Context, tx *sqlx.Tx) (*Run, error) {
	if s.holds.Load() > 0 {
		return nil, sql.ErrNoRows
	}
	var id string
	if err := tx.GetContext(ctx, &id, `
		SELECT id FROM runs r WHERE status = 'queued' AND due_at <= now()
			AND NOT EXISTS (SELECT FROM runs WHERE session = r.session AND status = 'running')
			AND NOT EXISTS (SELECT FROM runs WHERE session = r.session AND status = 'queued' AND (due_at, seq) < (r.due_at, r.seq))
		ORDER BY due_at, seq LIMIT 1 FOR UPDATE SKIP LOCKED`); err != nil {
		return nil, err
	}
	return s.Run(ctx, tx, id)
}

// PauseRuns keeps runs from starting on this replica, until release. They stay queued.
func (s *Store) PauseRuns() (release func()) {
	s.holds.Add(1)
	return func() {
		s.holds.Add(-1)
		_ = postgres.Notify(context.Background(), s.db, RunTopic, "") // The periodic poll makes up for a lost notice.
	}
}

// NextDue returns how long it is until the next wake-up, or at most limit.
func (s *Store) NextDue(ctx context.Context, limit time.Duration) time.Duration {
	seconds := limit.Seconds()
	// If this fails, the caller looks again after limit.
	_ = s.db.GetContext(ctx, &seconds, `
		SELECT least(extract(epoch FROM min(due_at) - now()), $1) FROM runs WHERE status = 'queued' AND due_at > now() - interval '20 ms'`, seconds)
	return time.Duration(seconds * float64(time.Second))
}

// Begin starts a run under its terms. With a replica it lasts as long as that does; without, it gets a token and a lease.
func Begin(ctx context.Context, tx *sqlx.Tx, run *Run, replica string) (token string, err error) {
	var hash []byte
	if replica == "" {
		token, hash = access.NewToken(TokenPrefix)
	}
	if _, err := tx.ExecContext(ctx, `
		UPDATE runs SET status = 'running', terms = $2, replica = nullif($3, ''), token_hash = nullif($4::bytea, ''), started_at = now(),
			lease_until = CASE WHEN $3 = '' THEN now() + $5 * interval '1 second' END
		WHERE id = $1`, run.ID, postgres.AsJSON(run.Terms), replica, hash, Lease.Seconds()); err != nil {
		return "", err
	}
	run.Status = Running
	return token, postgres.Notify(ctx, tx, RunTopic, run.ID)
}

// RunByToken returns an outside engine's run, and renews its lease.
func (s *Store) RunByToken(ctx context.Context, token string) (*Run, error) {
	runs, err := s.selectRuns(ctx, s.db, `WHERE token_hash = $1`, access.Hash(token))
	if err != nil {
		return nil, err
	} else if len(runs) == 0 {
		return nil, fault.New(fault.Unauthorized, "unauthorized", `send the token of the claim as "Authorization: Bearer <token>"`)
	}
	return runs[0], s.renew(ctx, runs[0].ID)
}

const stillRuns = `id = $1 AND status = 'running' AND coalesce(lease_until > now(), true)`

func (s *Store) renew(ctx context.Context, id string) error {
	return ended(s.db.GetContext(ctx, &id, `
		UPDATE runs SET lease_until = CASE WHEN replica IS NULL THEN now() + $2 * interval '1 second' END WHERE `+stillRuns+` RETURNING id`, id, Lease.Seconds()))
}

// LockRun keeps a run from ending until tx does, or fails if it has ended.
func LockRun(ctx context.Context, tx *sqlx.Tx, id string) error {
	return ended(tx.GetContext(ctx, &id, `SELECT id FROM runs WHERE `+stillRuns+` FOR NO KEY UPDATE`, id))
}

func ended(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return ErrRunEnded
	}
	return err
}

// KeepAlive returns a context that ends with the run, with ErrRunEnded as its cause, and keeps the run's lease until stop.
func (s *Store) KeepAlive(ctx context.Context, id string) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	changed, unwatch := s.db.Watch(RunTopic, id)
	var watching sync.WaitGroup
	watching.Go(func() {
		// Watch also wakes every 15 seconds, which is well within the lease. The first look covers an end just before it.
		for first := time.After(200 * time.Millisecond); ctx.Err() == nil; {
			select {
			case <-ctx.Done():
				return
			case <-first:
			case <-changed:
			}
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

// End records the end of a run that tx holds.
func (s *Store) End(ctx context.Context, tx *sqlx.Tx, run *Run, e RunResult) error {
	if _, err := tx.ExecContext(ctx, `UPDATE runs SET status = $2, output = $3, error = $4, draft = $5, ended_at = now() WHERE id = $1`,
		run.ID, e.Status, s.seal(run.SessionID, []byte(e.Output)), postgres.Text(e.Error), e.Draft); err != nil {
		return err
	}
	return postgres.Notify(ctx, tx, RunTopic, run.ID)
}

// endWhere ends the unfinished runs that a condition picks, and returns how many.
func endWhere(ctx context.Context, q sqlx.ExtContext, status Status, why, condition string, args ...any) (int, error) {
	var ids []string
	if err := sqlx.SelectContext(ctx, q, &ids, `
		UPDATE runs SET status = $1, error = $2, ended_at = now() WHERE status IN ('queued', 'running') AND `+condition+` RETURNING id`,
		append([]any{status, why}, args...)...); err != nil {
		return 0, err
	}
	for _, id := range ids {
		if err := postgres.Notify(ctx, q, RunTopic, id); err != nil {
			return 0, err
		}
	}
	return len(ids), nil
}

// Cancel stops a run, or takes it out of its queue.
func Cancel(ctx context.Context, q sqlx.ExtContext, id, why string) error {
	stopped, err := endWhere(ctx, q, Cancelled, why, `id = $3`, id)
	if err == nil && stopped == 0 {
		return ErrRunEnded
	}
	return err
}

// CancelDue stops what runs or is due in a session, or with none in a whole chat. Later wake-ups stay.
func CancelDue(ctx context.Context, tx *sqlx.Tx, chat, session, why string) (int, error) {
	return endWhere(ctx, tx, Cancelled, why, `due_at <= now() AND session IN (SELECT id FROM sessions WHERE chat = $3 AND $4 IN ('', id))`, chat, session)
}

// Interrupt ends the runs whose replica has died, or whose outside engine has fallen silent.
func (s *Store) Interrupt(ctx context.Context) error {
	_, err := endWhere(ctx, s.db, Interrupted, "its host or engine went away",
		`status = 'running' AND (lease_until < now() OR replica IS NOT NULL AND replica NOT IN `+lease.LiveReplicasSQL+`)`)
	return err
}

// CountRunning returns how many runs are under way on a connection.
func (s *Store) CountRunning(ctx context.Context, connection string) (n int, err error) {
	err = s.db.GetContext(ctx, &n, `
		SELECT count(*) FROM runs JOIN sessions s ON s.id = session JOIN chats c ON c.id = chat WHERE status = 'running' AND connection = $1`, connection)
	return n, err
}

// Busy reports whether a turn is under way that a restart of the replica would disturb.
func (s *Store) Busy(ctx context.Context, replica string) (busy bool, err error) {
	err = s.db.GetContext(ctx, &busy, `SELECT EXISTS (SELECT FROM runs WHERE status = 'running' AND coalesce(replica, $1) = $1)`, replica)
	return busy, err
}
