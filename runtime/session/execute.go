package session

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// leaseDuration is how long an external engine may go without a request before its run is interrupted.
const leaseDuration = 60 * time.Second

// TokenPrefix starts every run token.
const TokenPrefix = "bhn"

// ErrRunEnded is returned for any action on a run that has ended.
var ErrRunEnded = fault.New(fault.Conflict, "run_ended", "the run has ended; it may have been stopped, or its lease may have run out")

// Begin marks a run as running and stores its tool policy and person. The built-in engine passes its replica, and the run is
// interrupted if that replica dies. An external engine passes "", and the run gets a token and a lease instead. Such a run is
// never repeated, since the host cannot know what its engine has done.
func Begin(ctx context.Context, tx *sqlx.Tx, run *Run, replica string) (token string, err error) {
	var hash []byte
	if replica == "" {
		token, hash = access.NewToken(TokenPrefix)
	}
	if _, err := tx.ExecContext(ctx, `
		UPDATE runs SET status = 'running', terms = $2, replica = nullif($3, ''), token_hash = nullif($4::bytea, ''), started_at = now(), person = $6, held = '',
			repeatable = $3 <> '', retry_at = NULL,
			lease_until = CASE WHEN $3 = '' THEN now() + $5 * interval '1 second' END
		WHERE id = $1`, run.ID, postgres.AsJSON(run.Policy), replica, hash, leaseDuration.Seconds(), run.Person); err != nil {
		return "", err
	}
	run.Status, run.Held = Running, ""
	return token, publishRun(ctx, tx, run.SessionID, run.ID)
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

// CheckRunning returns ErrRunEnded if the run is not running.
func (s *Store) CheckRunning(ctx context.Context, id string) error {
	return postgres.IfNoRows(s.db.GetContext(ctx, &id, `SELECT id FROM runs WHERE `+activeRunSQL, id), ErrRunEnded)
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

// SetProgress says, for operators, why a running run is taking long. An empty text takes that back.
func (s *Store) SetProgress(ctx context.Context, run *Run, text string) error {
	return s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if _, err := tx.ExecContext(ctx, `UPDATE runs SET progress = $2 WHERE id = $1`, run.ID, text); err != nil {
			return err
		}
		return publishRun(ctx, tx, run.SessionID, run.ID)
	})
}

// SetNotice tells operators what a run had to do without, or which other model answered it.
func (s *Store) SetNotice(ctx context.Context, run *Run, text string) error {
	_, err := s.db.ExecContext(ctx, `UPDATE runs SET notice = $2 WHERE id = $1`, run.ID, postgres.Text(text))
	return errors.Join(err, publishRun(ctx, s.db, run.SessionID, run.ID))
}

// RunResult is how a run ended.
type RunResult struct {
	Status Status
	// Output is for the person, and Error for operators.
	Output, Error string
	Draft         bool
}

// End records a run's result. The caller must have locked the run in the same transaction.
func (s *Store) End(ctx context.Context, tx *sqlx.Tx, run *Run, result RunResult) error {
	var output []byte
	if result.Output != "" {
		output = s.seal(run.SessionID, []byte(result.Output))
	}
	if _, err := tx.ExecContext(ctx, `UPDATE runs SET status = $2, output = nullif($3::bytea, ''), error = $4, draft = $5, ended_at = now() WHERE id = $1`,
		run.ID, result.Status, output, postgres.Text(result.Error), result.Draft); err != nil {
		return err
	}
	return publishRun(ctx, tx, run.SessionID, run.ID)
}
