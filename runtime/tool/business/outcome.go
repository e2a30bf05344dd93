package business

import (
	"cmp"
	"context"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// State is the state of a call in the journal.
type State string

// The states. All but the first two are final.
const (
	AwaitingApproval       State = "awaiting_approval"
	Running                State = "running" // never returned: a duplicate waits for the first call's result
	Executed               State = "executed"
	BusinessRejected       State = "business_rejected"
	Denied                 State = "denied"
	Failed                 State = "failed" // nothing was changed, so it is safe to retry with a new id
	ReconciliationRequired State = "reconciliation_required"
)

// Outcome says in one word what became of a call. It tells apart the endings that share a State.
type Outcome string

// The outcomes.
const (
	OutcomeWaiting   Outcome = "waiting"
	OutcomeRunning   Outcome = "running"
	OutcomeExecuted  Outcome = "executed"
	OutcomeRejected  Outcome = "rejected"  // by the business system
	OutcomeDenied    Outcome = "denied"    // by a person
	OutcomeWithdrawn Outcome = "withdrawn" // a person took the approval back, or its card stopped being true
	OutcomeStopped   Outcome = "stopped"   // with the turn that asked for it
	OutcomeExpired   Outcome = "expired"
	OutcomeRefused   Outcome = "refused" // by a rule, or by the connector
	OutcomeFailed    Outcome = "failed"
	OutcomeUncertain Outcome = "uncertain"
)

// outcomes has the outcome of each state, and of each state and reason that differs from it. Queries take it as JSON.
var outcomes = map[string]Outcome{
	"awaiting_approval":       OutcomeWaiting,
	"running":                 OutcomeRunning,
	"executed":                OutcomeExecuted,
	"business_rejected":       OutcomeRejected,
	"reconciliation_required": OutcomeUncertain,
	"failed":                  OutcomeFailed,
	"failed refused":          OutcomeRefused,

	"denied":                      OutcomeRefused,
	"denied approval_denied":      OutcomeDenied,
	"denied approval_expired":     OutcomeExpired,
	"denied record_expired":       OutcomeExpired,
	"denied turn_stopped":         OutcomeStopped,
	"denied record_unreadable":    OutcomeFailed,
	"denied approval_withdrawn":   OutcomeWithdrawn,
	"denied approval_outdated":    OutcomeWithdrawn,
	"denied approver_not_allowed": OutcomeWithdrawn,
	"denied author_not_allowed":   OutcomeWithdrawn,
	"denied principal_changed":    OutcomeWithdrawn,
	"denied operation_changed":    OutcomeWithdrawn,
	"denied address_changed":      OutcomeWithdrawn,
	"denied account_changed":      OutcomeWithdrawn,
	"denied provider_changed":     OutcomeWithdrawn,
	"denied route_deleted":        OutcomeWithdrawn,
	"denied client_deleted":       OutcomeWithdrawn,
	"denied login_ended":          OutcomeWithdrawn,
}

func outcomeOf(state State, reason string) Outcome {
	return cmp.Or(outcomes[string(state)+" "+reason], outcomes[string(state)])
}

// The row of an abandoned call, or of one whose approval was denied, taken back or has expired, is only updated when
// the call is retried. These are a row's state and reason as that retry would leave them.
const (
	currentStateSQL = `CASE
		WHEN ` + abandonedSQL + ` THEN CASE WHEN writes THEN 'reconciliation_required' ELSE 'failed' END
		WHEN state = 'awaiting_approval' AND ` + approvalEndSQL + ` <> '' THEN 'denied'
		ELSE state END`
	currentReasonSQL = `CASE
		WHEN ` + abandonedSQL + ` AND NOT writes THEN 'interrupted'
		WHEN state = 'awaiting_approval' THEN ` + approvalEndSQL + `
		ELSE reason END`
	// approvalEndSQL is empty while a call's approval is open.
	approvalEndSQL = `coalesce((
		SELECT CASE WHEN a.status = 'denied' THEN 'approval_denied' WHEN a.withdrawn <> '' THEN 'approval_withdrawn' WHEN a.stopped THEN 'turn_stopped'
			WHEN a.status IN ('pending', 'approved') AND a.expires_at > now() THEN '' END
		FROM approvals a WHERE a.id = approval), 'approval_expired')`
)

// sentSQL matches a call whose request has left the host, or may have.
const sentSQL = `(state NOT IN ('awaiting_approval', 'denied', 'failed') OR reason = 'reconciled')`

// endingOf is the gate.Tool.Ending of call_tool and resume.
func endingOf(result any) session.CallEnding {
	call, _ := result.(Result)
	return session.CallEnding{CallOutcome: session.CallOutcome(call.Outcome), Invocation: call.entry}
}

// Outcomes returns the present outcomes of the journal's rows. A call that is approved, and waits to be resumed, has "not_run_yet".
func (h *Hub) Outcomes(ctx context.Context, entries []int64) (map[int64]session.CallOutcome, error) {
	var rows []struct {
		Seq      int64
		State    State
		Reason   string
		Approved bool
	}
	err := h.config.DB.SelectContext(ctx, &rows, `
		SELECT seq, `+currentStateSQL+` AS state, `+currentReasonSQL+` AS reason,
			EXISTS (SELECT FROM approvals a WHERE a.id = approval AND a.status = 'approved') AS approved
		FROM invocations WHERE seq = ANY($1)`, pq.Array(entries))
	present := make(map[int64]session.CallOutcome, len(rows))
	for _, row := range rows {
		if present[row.Seq] = session.CallOutcome(outcomeOf(row.State, row.Reason)); row.State == AwaitingApproval && row.Approved {
			present[row.Seq] = "not_run_yet"
		}
	}
	return present, err
}
