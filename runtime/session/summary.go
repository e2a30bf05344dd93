package session

import (
	"context"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// Summary stands for a session's oldest entries in one person's turns. Each person has their own, since it may repeat
// what only they were shown.
type Summary struct {
	Text string
	// Through is the id of the last entry that it covers, or 0 if there is no summary.
	Through int64
}

// Summary returns the summary for a run's person, with saved secrets masked. A damaged one counts as none.
func (s *Store) Summary(ctx context.Context, run *Run) (Summary, error) {
	var row struct {
		Through int64
		Sealed  []byte
	}
	if err := s.db.GetContext(ctx, &row, `SELECT through, sealed FROM summaries WHERE session = $1 AND person = $2`, run.SessionID, run.Person); err != nil {
		return Summary{}, postgres.IfNoRows(err, nil)
	}
	text, err := s.unseal(run.SessionID, row.Sealed)
	if err != nil {
		s.damaged("a summary of the session " + run.SessionID)
		return Summary{}, nil //nolint:nilerr // The entries are still there, and are summarized again.
	}
	secrets, err := s.catalog.Guard(ctx)
	if err != nil {
		return Summary{}, err
	}
	return Summary{secrets.RedactString(string(text)), row.Through}, nil
}

// SaveSummary replaces the summary for a run's person. It does nothing once the run has ended.
func (s *Store) SaveSummary(ctx context.Context, run *Run, summary Summary) error {
	_, err := s.db.ExecContext(ctx, `
		INSERT INTO summaries SELECT session, $2, $3, $4 FROM runs WHERE `+activeRunSQL+`
		ON CONFLICT (session, person) DO UPDATE SET through = excluded.through, sealed = excluded.sealed`,
		run.ID, run.Person, summary.Through, s.seal(run.SessionID, []byte(summary.Text)))
	return err
}
