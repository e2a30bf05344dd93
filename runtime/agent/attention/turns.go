package attention

import (
	"context"
	"fmt"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// turnOfSQL selects the run that last took up a received message, alone or with others.
func turnOfSQL(message string) string {
	return fmt.Sprintf(`(
		SELECT * FROM (
			SELECT id, seq, status, error FROM runs WHERE message = %[1]s AND message <> 0
			UNION ALL SELECT id, seq, status, error FROM runs WHERE id = (SELECT run FROM inputs WHERE message = %[1]s)
		) turns ORDER BY seq DESC LIMIT 1)`, message)
}

// unansweredSQL is the condition that the latest message for the agent in the chat c has no reply. A command needs none,
// and nor does a message whose turn succeeded. If its turn did not, a later message of the agent's answers something else.
// The details are searched as text, since the JSON operators refuse an escaped NUL.
var unansweredSQL = `EXISTS (
	SELECT FROM (
		SELECT max(latest.id) AS id FROM unnest(conversation_ids(c.connection_key, c.conversation_id)) AS known, LATERAL (
			SELECT id FROM inbox m WHERE m.connection = c.connection AND m.conversation_id = known AND m.connection_key = c.connection_key
				AND coalesce(
					(SELECT handling <> '` + string(session.HandledByHost) + `' FROM inputs WHERE message = m.id AND handling <> '` + string(session.SkippedAgentOff) + `'),
					strpos(details::text, '"addressed":false') = 0)
			ORDER BY id DESC LIMIT 1) latest
	) asked LEFT JOIN LATERAL ` + turnOfSQL("asked.id") + ` turn ON true
	WHERE asked.id IS NOT NULL AND turn.status IS DISTINCT FROM 'succeeded' AND NOT EXISTS (
		SELECT FROM ` + messages.UnderEachIDSQL(`conversation_ids(c.connection_key, c.conversation_id)`, `outbox WHERE connection = c.connection AND id > asked.id`) + ` reply
		WHERE reply.connection_key = c.connection_key AND reply.status IN ('queued', 'sent') AND reply.action = ''
			AND reply.author <> '` + session.ByHost + `' AND (reply.author <> '` + session.ByAgent + `' OR turn.id IS NULL) OFFSET 0))`

// EndedTurn is a turn that failed, or was stopped or interrupted.
type EndedTurn struct {
	// Message is the id of a received message that it was to answer.
	Message int64          `db:"message" json:"message,string"`
	Status  session.Status `db:"status" json:"status"`
	Error   string         `db:"error" json:"error"`
}

// History is a page of a conversation's messages, with those of their turns that ended without an answer.
type History struct {
	messages.History
	// EndedTurns is empty without sessions:read.
	EndedTurns []EndedTurn `json:"ended_turns"`
}

// History returns a page of a conversation in the caller's scope.
func (f *Finder) History(ctx context.Context, by access.Caller, connection, conversation string, r page.Request) (h History, err error) {
	h.EndedTurns = []EndedTurn{}
	if h.History, err = f.Inbox.History(ctx, by, connection, conversation, r); err != nil || !by.Can(access.SessionsRead) {
		return h, err
	}
	var received pq.Int64Array
	for _, item := range h.Items {
		if item.In != nil {
			received = append(received, item.In.ID)
		}
	}
	if err := f.DB.SelectContext(ctx, &h.EndedTurns, `
		SELECT shown.id AS message, status, error FROM unnest($1::bigint[]) shown (id), LATERAL `+turnOfSQL("shown.id")+` turn
		WHERE status IN ('failed', 'cancelled', 'interrupted')`, received); err != nil || len(h.EndedTurns) == 0 {
		return h, err
	}
	secrets, err := f.Catalog.Guard(ctx)
	if err != nil {
		return h, err
	}
	for i, turn := range h.EndedTurns {
		h.EndedTurns[i].Error = secrets.RedactString(turn.Error)
	}
	return h, nil
}
