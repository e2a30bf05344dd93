package session

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
)

// CallOutcome says in a few words, joined by "_", what became of a tool call. It holds nobody's data, so everyone who
// may open the transcript is shown it. A tool may have outcomes of its own besides these.
type CallOutcome string

// The outcomes that several tools have.
const (
	CallDone    CallOutcome = "done"
	CallFailed  CallOutcome = "failed"
	CallRefused CallOutcome = "refused"
	// CallQueued and CallStarted may be replaced later, by SettleCalls.
	CallQueued  CallOutcome = "queued"
	CallStarted CallOutcome = "started"
	// CallStopped never ran. CallCutShort had begun when its turn was stopped.
	CallStopped  CallOutcome = "stopped"
	CallCutShort CallOutcome = "stopped_while_running"
)

// UnsettledSQL lists the outcomes that SettleCalls replaces.
const UnsettledSQL = `('queued', 'started')`

// CallEnding is what a tool's result says of its call.
type CallEnding struct {
	CallOutcome CallOutcome `db:"call_outcome" json:"call_outcome,omitempty"`
	Tool        string      `db:"tool" json:"-"`
	// Invocation is a business call's row in the journal, which has the present outcome.
	Invocation int64 `db:"invocation" json:"-"`
	// Send is the outbox entry that the call queued, which has the present outcome.
	Send int64 `db:"send" json:"-"`
}

// CallOutcomeSQL is the present outcome of a call, given the columns of its stored outcome and of its Send.
func CallOutcomeSQL(stored, send string) string {
	return `CASE WHEN ` + send + ` = 0 THEN ` + stored + ` ELSE coalesce((
		SELECT CASE WHEN outbox.status = 'sent' THEN 'sent' WHEN outbox.status = 'unknown' THEN 'may_not_have_arrived'
			WHEN outbox.status = 'queued' THEN CASE WHEN ` + messages.StuckSQL + ` THEN 'stuck' ELSE 'queued' END
			WHEN outbox.message_ids <> '{}' THEN 'sent_in_part' ELSE 'not_sent' END
		FROM outbox WHERE outbox.id = ` + send + `), 'ended') END`
}

// ExitOutcome returns the outcome of a shell command, which a limit may have ended.
func ExitOutcome(code int, limited bool) CallOutcome {
	switch {
	case limited || code == 137 || code == 143: // A shell reports a signal as 128 plus its number.
		return "killed"
	case code != 0:
		return CallOutcome(fmt.Sprint("exit_code_", code))
	}
	return CallDone
}

// FollowJournal sets the function that returns the present outcomes of the journal's rows. It must be called before the store is used.
func (s *Store) FollowJournal(outcomes func(ctx context.Context, invocations []int64) (map[int64]CallOutcome, error)) {
	s.journal = outcomes
}

// updateOutcomes gives each result the outcome that its call has now. A business call that waited or was uncertain is
// looked up when it is read, since nothing is written when its approval expires.
func (s *Store) updateOutcomes(ctx context.Context, entries []Entry) error {
	var open []int64
	for i, e := range entries {
		if e.Kind == KindResult && e.CallOutcome == "" {
			entries[i].CallOutcome = guessOutcome(e)
		} else if e.Invocation != 0 && (e.CallOutcome == "waiting" || e.CallOutcome == "uncertain") {
			open = append(open, e.Invocation)
		}
	}
	if len(open) == 0 {
		return nil
	}
	present, err := s.journal(ctx, open)
	for i, e := range entries {
		entries[i].CallOutcome = cmp.Or(present[e.Invocation], e.CallOutcome)
	}
	return err
}

// guessOutcome reads the outcome from a result that schema 8 stored without one. It is "ended" if the result does not tell.
func guessOutcome(e Entry) CallOutcome {
	var result struct {
		Error, State, Stopped string
		Invocation            string `json:"invocation_id"`
		ExitCode              *int   `json:"exit_code"`
	}
	_ = json.Unmarshal([]byte(e.Text), &result) // A result of another shape tells nothing.
	switch {
	case e.IsError && result.Error == "approval_denied":
		return "not_approved"
	case e.IsError && result.Error != "withheld":
		return CallFailed
	case result.ExitCode != nil:
		return ExitOutcome(*result.ExitCode, result.Stopped != "")
	case result.Invocation != "":
		renamed := map[string]CallOutcome{"awaiting_approval": "sent_for_approval", "business_rejected": "rejected", "reconciliation_required": "uncertain"}
		return cmp.Or(renamed[result.State], CallOutcome(result.State))
	}
	return "ended"
}

// SettleCalls gives a later outcome to a run's calls of a tool that had only queued or started its work.
func SettleCalls(ctx context.Context, tx *sqlx.Tx, run, tool string, outcome CallOutcome) error {
	var settled []Entry
	err := tx.SelectContext(ctx, &settled, `
		UPDATE entries SET call_outcome = $3
		WHERE session = (SELECT session FROM runs WHERE id = $1) AND run = $1 AND tool = $2 AND call_outcome IN `+UnsettledSQL+` RETURNING id, session`,
		run, tool, outcome)
	for _, e := range settled {
		err = cmp.Or(err, publishEntry(ctx, tx, e.SessionID, e.ID))
	}
	return err
}
