package session

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
)

// maxInputs is how many messages one run may answer.
const maxInputs = 20

// waitingMessageSQL matches a queued run that is due, or that only waits for the rest of an album.
const waitingMessageSQL = `status = 'queued' AND (due_at <= statement_timestamp() OR origin = 'channel')`

// joinLast is Join for the last run in the session's queue. A run further up would let the message pass other people's.
func (s *Store) joinLast(ctx context.Context, tx *sqlx.Tx, r RunRequest) (string, error) {
	var last string
	if err := tx.GetContext(ctx, &last, `
		SELECT coalesce((SELECT id FROM runs WHERE session = $1 AND `+waitingMessageSQL+` ORDER BY due_at DESC, seq DESC LIMIT 1), '')`, r.SessionID); err != nil {
		return "", err
	}
	if joined, err := s.Join(ctx, tx, last, r); !joined || err != nil {
		return "", err
	}
	return last, nil
}

// Join adds a message to a run, if that is the same sender's, has not started, and has room. The caller records the
// message as the run's input.
func (s *Store) Join(ctx context.Context, tx *sqlx.Tx, id string, r RunRequest) (joined bool, err error) {
	// A run that is locked is about to start, and to wait for it could deadlock.
	runs, err := s.selectRuns(ctx, tx, `WHERE r.id = $1 AND status = 'queued' FOR NO KEY UPDATE OF r SKIP LOCKED`, id)
	if err != nil || len(runs) == 0 {
		return false, err
	}
	run := runs[0]
	input := run.Input + "\n\n" + r.Input
	if run.Origin != Channel || run.Damaged || !run.Author.Is(r.Author) || len(run.Messages()) >= maxInputs || len(input) > messages.MaxText {
		return false, nil
	}
	if _, err := tx.ExecContext(ctx, `UPDATE runs SET input = $2 WHERE id = $1`, run.ID, s.seal(run.SessionID, []byte(input))); err != nil {
		return false, err
	}
	if r.After > 0 {
		if err := delay(ctx, tx, run, r.After); err != nil {
			return false, err
		}
	}
	return true, publishRun(ctx, tx, run.SessionID, run.ID)
}

// delay makes a run wait for more messages. The messages behind it wait too, so that they keep their order.
func delay(ctx context.Context, tx *sqlx.Tx, run *Run, wait time.Duration) error {
	_, err := tx.ExecContext(ctx, `
		UPDATE runs SET due_at = greatest(due_at, statement_timestamp() + $3 * interval '1 second')
		WHERE session = $1 AND status = 'queued' AND origin = 'channel' AND seq >= $2`, run.SessionID, run.Seq, wait.Seconds())
	return err
}
