package business

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// uncertainSQL matches a write whose outcome is unknown, and that no operator has settled.
const uncertainSQL = `(state = 'reconciliation_required' OR writes AND ` + abandonedSQL + `)`

const (
	uncertainWriteText = "The write may have taken effect. Check in the business system; it will not be repeated."
	abandonedText      = "The host stopped while this call was on its way."
	restoredText       = "The call was open when a backup was taken, and the host was restored from that backup."
)

// UncertainSQL selects the run of each uncertain write on the routes in the numbered parameter. A local agent's write has NULL.
func UncertainSQL(parameter int) string {
	return `(SELECT run FROM invocations WHERE ` + uncertainSQL + ` AND ` + access.InScopeSQL(sameRouteSQL, parameter) + `)`
}

// CountUncertain counts the uncertain writes on routes in the caller's scope.
func (h *Hub) CountUncertain(ctx context.Context, by access.Caller) (count int64, err error) {
	err = h.config.DB.GetContext(ctx, &count, `SELECT count(*) FROM `+UncertainSQL(1)+` uncertain`, by.Scope.Routes)
	return count, err
}

// Evidence is what an operator needs to find an uncertain write in the business system. Secrets are masked in it.
type Evidence struct {
	// Cause is in the host's own words, and holds none of the business system's data.
	Cause string `json:"cause"`
	// Arguments is absent if they are withheld or unreadable, or were not recorded.
	Arguments json.RawMessage `json:"arguments,omitempty"`
	// Answer is the start of the connector's own report, which may quote the business system.
	Answer string `json:"answer"`
	// Withheld is true if the caller may not see the answer, and so the arguments only if they may settle or approve the call.
	Withheld bool `json:"withheld"`
	// Unreadable is true if a stored part cannot be decrypted. The write can be settled all the same.
	Unreadable bool `json:"unreadable"`
}

// mayFollow reports whether an operator may see the arguments and the answer of the call.
func (row callRow) mayFollow(by access.Caller) bool {
	if row.Run != "" {
		return row.Session != "" && session.MayFollow(by, row.Person)
	}
	tried := row.TriedBy != "" && row.TriedBy == by.OperatorName() && row.TriedByKey == by.Key
	return tried || by.Can(access.ResultsRead) || row.Operator != "" && row.Operator == by.OperatorName()
}

// maySettle reports whether an operator may settle the call, and would be shown its card if it had one.
func (row callRow) maySettle(by access.Caller) bool {
	return by.Can(access.ClientsWrite) && by.Can(access.SessionsRead) && (row.Run == "" || row.Session != "")
}

// evidenceOf returns what the caller may see of an uncertain write.
func (h *Hub) evidenceOf(ctx context.Context, by access.Caller, row callRow, secrets *guard.Guard) (*Evidence, error) {
	var stored struct {
		Running                 bool
		Text, Arguments, Answer []byte
	}
	// The write may have been settled since it was listed. It then has no evidence left.
	if err := h.config.DB.GetContext(ctx, &stored, `
		SELECT state = 'running' AS running, CASE WHEN state = 'reconciliation_required' THEN sealed END AS text,
			CASE WHEN state = 'running' THEN sealed ELSE arguments END AS arguments, answer
		FROM invocations WHERE seq = $1`, row.Entry); err != nil {
		return nil, err
	}
	e := &Evidence{Withheld: !row.mayFollow(by)}
	open := func(sealed []byte) []byte {
		plain, readable := h.unseal(row.Owner, row.ID, sealed)
		e.Unreadable = e.Unreadable || !readable
		return plain
	}
	switch e.Cause = strings.TrimSuffix(string(open(stored.Text)), " "+uncertainWriteText); {
	case stored.Running:
		e.Cause = abandonedText
	case row.Reason == "restored":
		e.Cause = restoredText
	}
	if !e.Withheld {
		e.Answer = secrets.RedactString(string(open(stored.Answer)))
	}
	if !e.Withheld || row.maySettle(by) {
		if arguments, err := grant.DecodeObject(open(stored.Arguments)); err == nil {
			encoded, _ := json.Marshal(maskSecrets(arguments)) // It was decoded from JSON.
			card, err := approval.Card{Arguments: encoded}.Masked(secrets)
			e.Arguments = card.Arguments
			return e, err
		}
	}
	if row.Approval == "" || !by.Can(access.SessionsRead) {
		return e, nil
	}
	a, err := h.config.Approvals.Shown(ctx, by, row.Approval)
	if err == nil && !a.Withheld {
		e.Arguments = a.Arguments
	} else if err != nil && fault.Code(err) == "" {
		return nil, err
	}
	return e, nil
}

// text returns all that a page shows of the evidence, for a search.
func (e *Evidence) text() string {
	return strings.Join([]string{e.Cause, e.Answer, approval.Card{Arguments: e.Arguments}.SearchText()}, "\n")
}

// Reconciliation is what an operator found when checking an uncertain write in the business system.
type Reconciliation struct {
	TookEffect bool `json:"took_effect"`
}

// Reconcile records the outcome of an uncertain write. Nothing is sent, and the invocation id stays used.
func (h *Hub) Reconcile(ctx context.Context, by access.Caller, seq int64, found Reconciliation) error {
	state, text := Failed, "An operator checked in the business system: the write did not take effect."
	if found.TookEffect {
		state, text = Executed, "An operator checked in the business system: the write took effect."
	}
	return h.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		entry := &journalEntry{}
		switch err := tx.GetContext(ctx, entry, `
			SELECT seq, owner, id, route, tool, subject, approval, `+currentStateSQL+` AS state FROM invocations WHERE seq = $1 AND `+access.InScopeSQL(sameRouteSQL, 2)+` FOR UPDATE`,
			seq, by.Scope.Routes); {
		case errors.Is(err, sql.ErrNoRows):
			return fault.New(fault.NotFound, "not_found", "the journal has no such entry")
		case err != nil:
			return err
		case entry.State != ReconciliationRequired:
			return fault.New(fault.Conflict, "not_uncertain", "this call is not uncertain but %s; someone else may have settled it", strings.ReplaceAll(string(entry.State), "_", " "))
		}
		if _, err := tx.ExecContext(ctx, `
			UPDATE invocations SET state = $2, reason = 'reconciled', sealed = $3, arguments = NULL, answer = NULL, ended_at = now() WHERE seq = $1`,
			seq, state, h.seal(entry, []byte(text))); err != nil {
			return err
		}
		entry.State = state
		if err := entry.announce(ctx, tx); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "invocation.reconcile", entry.Tool,
			audit.Detail{"invocation_id": entry.ID, "route": entry.Route, "user": entry.Subject, "took_effect": found.TookEffect})
	})
}
