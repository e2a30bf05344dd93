// Package attention finds what waits for a person: in all, and in each conversation.
//
// It only reads. Each kind is found through a partial index, so the cost follows how much waits, and not how much has happened.
package attention

import (
	"context"
	"fmt"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

// Finder is safe for concurrent use.
type Finder struct {
	DB       *postgres.DB
	Catalog  *catalog.Catalog
	Inbox    *messages.Inbox
	Outbox   *messages.Outbox
	Sessions *session.Store
	Business *business.Hub
}

// Counts say how much waits for a person. A kind that the caller has no permission to read counts 0.
type Counts struct {
	// Handoffs are chats in which the agent has asked for a person.
	Handoffs int64 `db:"handoffs" json:"handoffs"`
	// Unanswered are paused conversations whose latest message for the agent has no reply.
	Unanswered int64 `db:"unanswered" json:"unanswered"`
	Drafts     int64 `db:"drafts" json:"drafts"`
	Approvals  int64 `db:"approvals" json:"approvals"`
	// ApprovedCalls are business calls that their agent has not resumed.
	ApprovedCalls int64 `db:"approved_calls" json:"approved_calls"`
	// HeldTurns cannot start until a person repairs their instructions.
	HeldTurns  int64 `db:"held_turns" json:"held_turns"`
	StuckSends int64 `db:"stuck_sends" json:"stuck_sends"`
	// FailedSends include those whose outcome is unknown.
	FailedSends     int64 `db:"failed_sends" json:"failed_sends"`
	UncertainWrites int64 `db:"uncertain_writes" json:"uncertain_writes"`
}

// kinds are the names of the Counts.
var kinds = []string{"handoffs", "unanswered", "drafts", "approvals", "approved_calls", "held_turns", "stuck_sends", "failed_sends", "uncertain_writes"}

// countsSQL sums up rows of itemsSQL as Counts.
var countsSQL = func() (columns string) {
	for _, kind := range kinds {
		columns += fmt.Sprintf(`, count(*) FILTER (WHERE kind = '%[1]s') AS %[1]s`, kind)
	}
	return columns[1:]
}()

// itemsSQL selects each thing that waits in a chat or a conversation that the caller may see. It takes itemArgs. The turns of a
// former connection are left out, since nothing can answer them. Its sends stay until they are discarded.
var itemsSQL = `(
	SELECT kind, connection, connection_key, conversation_id FROM (
		SELECT 'handoffs' AS kind, id AS chat FROM chats WHERE $4 AND flag <> ''
		UNION ALL SELECT 'unanswered', id FROM chats c WHERE $4 AND paused AND ` + unansweredSQL + `
		UNION ALL SELECT 'drafts', ` + chatOfRunSQL + ` FROM runs r WHERE $4 AND ` + session.WaitingDraftSQL(7) + `
		UNION ALL SELECT 'approvals', chat FROM approvals WHERE $4 AND status = 'pending' AND expires_at > now()
		UNION ALL SELECT 'approved_calls', chat FROM approvals WHERE $4 AND ` + approval.UnusedSQL + `
		UNION ALL SELECT 'held_turns', ` + chatOfRunSQL + ` FROM runs r WHERE $4 AND ` + heldSQL + `
		UNION ALL SELECT 'uncertain_writes', (SELECT ` + chatOfRunSQL + ` FROM runs r WHERE r.id = uncertain.run) FROM ` + business.UncertainSQL(3) + ` uncertain WHERE $6
	) item, LATERAL (
		SELECT connection, connection_key, conversation_id FROM chats owner WHERE owner.id = item.chat AND ` + session.ChatVisibleSQL("owner.id", 1) + `
			AND (kind IN ('approvals', 'approved_calls', 'uncertain_writes') OR ` + answerableSQL + `) OFFSET 0
	) place
	UNION ALL SELECT 'stuck_sends', connection, connection_key, conversation_id FROM outbox WHERE $5 AND ` + messages.StuckSQL + ` AND ` + sendInScopeSQL + `
	UNION ALL SELECT 'failed_sends', connection, connection_key, conversation_id FROM outbox WHERE $5 AND ` + messages.NeedsAttentionSQL + ` AND ` + sendInScopeSQL + `
)`

const (
	chatOfRunSQL  = `(SELECT chat FROM sessions WHERE sessions.id = r.session)`
	heldSQL       = `status = 'queued' AND held <> ''`
	answerableSQL = `(owner.connection_key = 0 OR owner.connection_key IN (SELECT key FROM connections))`
)

var sendInScopeSQL = access.InScopeSQL(catalog.NameSQL("outbox"), 2)

func itemArgs(by access.Caller) []any {
	return append([]any{
		by.OperatorName(), by.Scope.Connections, by.Scope.Routes, by.Can(access.SessionsRead), by.Can(access.MessagesRead), by.Can(access.ClientsRead),
	}, session.WaitingDraftArgs(by)...)
}

// Totals are the Counts of everything that the caller may see, with their own web roots and the local agents.
type Totals struct {
	Counts
	// HeldSession is the session whose turn has been held the longest, if there is one.
	HeldSession string `json:"held_session"`
}

// Totals counts all that waits for the caller.
func (f *Finder) Totals(ctx context.Context, by access.Caller) (t Totals, err error) {
	if err := f.DB.GetContext(ctx, &t.Counts, `SELECT `+countsSQL+` FROM `+itemsSQL+` items`, itemArgs(by)...); err != nil {
		return t, err
	}
	// A local agent's approvals and writes belong to no chat.
	if by.Can(access.SessionsRead) {
		if t.Approvals, err = approval.CountPending(ctx, f.DB, by); err != nil {
			return t, err
		}
		if t.ApprovedCalls, err = approval.CountUnused(ctx, f.DB, by); err != nil {
			return t, err
		}
	}
	if by.Can(access.ClientsRead) {
		if t.UncertainWrites, err = f.Business.CountUncertain(ctx, by); err != nil {
			return t, err
		}
	}
	if t.HeldTurns > 0 {
		err = postgres.IfNoRows(f.DB.GetContext(ctx, &t.HeldSession, `
			SELECT session FROM runs r JOIN chats owner ON owner.id = `+chatOfRunSQL+`
			WHERE `+heldSQL+` AND `+answerableSQL+` AND `+session.ChatVisibleSQL("owner.id", 1)+` ORDER BY due_at LIMIT 1`, by.OperatorName(), by.Scope.Connections), nil)
	}
	return t, err
}
