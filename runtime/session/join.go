package session

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// maxInputs is how many messages one run may answer.
const maxInputs = 20

// JoinLast is Join for the last run that waits in a thread's session. A run further up would let the message pass other
// people's. A run that can start at once is left to do so, unless the message itself waits for more. It returns the run's id, or "".
func (s *Store) JoinLast(ctx context.Context, tx *sqlx.Tx, chat, thread string, r RunRequest) (string, error) {
	var last string
	if err := tx.GetContext(ctx, &last, `
		WITH current AS (SELECT id FROM sessions WHERE chat = $1 AND thread_id = $2 ORDER BY selected_at DESC LIMIT 1), waiting AS (
			SELECT id, held, due_at, seq FROM runs WHERE session = (TABLE current) AND status = 'queued' AND (due_at <= statement_timestamp() OR origin = 'channel')
		)
		SELECT id FROM (SELECT * FROM waiting ORDER BY due_at DESC, seq DESC LIMIT 1) last
		WHERE $3 OR held <> '' OR due_at > statement_timestamp() OR EXISTS (SELECT FROM waiting WHERE id <> last.id)
			OR EXISTS (SELECT FROM runs WHERE session = (TABLE current) AND status = 'running')`, chat, thread, r.After > 0); err != nil {
		return "", postgres.IfNoRows(err, nil)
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
