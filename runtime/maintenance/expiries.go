package maintenance

import (
	"github.com/bulkhead-host/bulkhead/runtime/connection/diagnostics"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// existsSQL is a lookup that is made for each row. OFFSET 0 keeps the planner from reading the whole other table
// in its place, which it would do again for every batch.
func existsSQL(from string) string { return `EXISTS (SELECT FROM ` + from + ` OFFSET 0)` }

// inConversationSQL selects the rows that are in the conversation of the row "old".
func inConversationSQL(from string) string {
	return messages.UnderEachIDSQL(`conversation_ids(old.connection_key, old.conversation_id)`, from)
}

// These conditions find the open items, which never expire. Each calls its row "old", and needs an index for every lookup.
// JSON columns are searched as text, since PostgreSQL's JSON operators refuse an escaped NUL.
var (
	// openRunSQL includes wake-ups, which are queued runs.
	openRunSQL  = `(runs.status IN ('queued', 'running') OR runs.draft)`
	openSendSQL = `(status = 'queued' OR ` + messages.NeedsAttentionSQL + `)`
	// waitingCallSQL matches a call whose approval can still be given or used.
	waitingCallSQL = `(state = 'awaiting_approval' AND ` + existsSQL(`approvals WHERE id = approval AND status IN ('pending', 'approved') AND expires_at > now()`) + `)`
	openCallSQL    = `(state = 'reconciliation_required' OR state = 'running' AND writes OR ` + waitingCallSQL + `)`

	// handedOverSQL matches a message of a conversation that waits for a person, under any id that it has had.
	handedOverSQL = existsSQL(inConversationSQL(`chats WHERE connection_key = old.connection_key AND connection_key <> 0`) + ` c WHERE c.paused OR c.flag <> ''`)
	// laterReplySQL does not count the host's own notices, such as that of a rate limit.
	laterReplySQL = existsSQL(inConversationSQL(`outbox WHERE connection_key = old.connection_key AND id > old.id
		AND status = 'sent' AND action = '' AND author <> '`+session.ByHost+`'`) + ` reply`)
	// A message is answered once a reply follows it, or the agent's turn has ended with nothing to send. Talk among a group's members needs no answer.
	openMessageSQL = `(` + session.UnhandledSQL("old.id") + `
		OR strpos(old.details::text, '"addressed":false') = 0 AND NOT ` + laterReplySQL + `
			AND NOT ` + hasRunSQL(`status = 'succeeded' AND outbox_ids = '{}'`) + `
		OR ` + hasRunSQL(openRunSQL) + ` OR ` + handedOverSQL + `)`

	openFileSQL    = carriedBySQL("outbox", openSendSQL+` OR `+handedOverSQL) + ` OR ` + carriedBySQL("inbox", openMessageSQL)
	openSessionSQL = existsSQL(`runs WHERE session = old.id AND (`+openRunSQL+` OR ended_at >= $1
			OR `+existsSQL(`invocations WHERE run = runs.id AND `+openCallSQL)+`)`) + `
		OR ` + existsSQL(`chats WHERE id = old.chat AND (paused OR flag <> '')`) + `
		OR ` + existsSQL(`approvals WHERE session = old.id AND status = 'pending' AND expires_at > now()`) + `
		OR old.id IN (SELECT main_session_id FROM connections)`
)

// carriedBySQL matches a file that a message in the table carries, if that message meets the condition.
func carriedBySQL(table, condition string) string {
	return existsSQL(`(SELECT found.* FROM file_references r, LATERAL (SELECT * FROM ` + table + ` WHERE id = r.message OFFSET 0) found
		WHERE r.file = old.id OFFSET 0) old WHERE ` + condition)
}

// hasRunSQL matches a message with such a run: one that it started, or one that took it along with others.
func hasRunSQL(condition string) string {
	return existsSQL(`(
		SELECT * FROM runs WHERE message = old.id AND message <> 0
		UNION ALL SELECT * FROM runs WHERE id = (SELECT run FROM inputs WHERE message = old.id) OFFSET 0) runs WHERE ` + condition)
}

// keptSendSQL also matches the reply that shows its conversation's remaining messages to be answered.
// remains is a condition on such a message.
func keptSendSQL(remains string) string {
	return openSendSQL + ` OR ` + handedOverSQL + ` OR old.status = 'sent' AND old.action = '' AND NOT ` + laterReplySQL + ` AND ` +
		existsSQL(inConversationSQL(`inbox WHERE connection = old.connection AND connection_key = old.connection_key AND id < old.id`)+` old WHERE `+remains)
}

// forgetCallSQL empties a journal entry. The row stays, so that its id can never run again.
const forgetCallSQL = `sealed = NULL, arguments = NULL, answer = NULL, paths = NULL, device = '', subject = '', conversation = '', run = NULL, agent_session = NULL, reason = 'record_expired',
	state = CASE state WHEN 'awaiting_approval' THEN 'denied' WHEN 'running' THEN 'failed' ELSE state END`

// expiry says which rows of a table go: those that are older than days, unless they match keep. In keep, $1 is the cutoff.
type expiry struct {
	table, timeColumn string
	// what names the rows for a person.
	what string
	days uint16
	keep string
	// keepInPreview, if set, is what keep will come to once the earlier tables have been swept.
	keepInPreview string
	// follows marks rows that only go along with an earlier table's. A preview leaves them out.
	follows bool
	// heavy marks rows that take much data with them, and so go in small batches.
	heavy bool
	// blank, if set, is assigned to a row that must stay.
	blank string
}

// expiries is in order: a row goes before the rows that show it to be closed.
func (r Retention) expiries() []expiry {
	return []expiry{
		{table: "files", what: "Files", timeColumn: "created_at", days: r.Files, keep: openFileSQL, heavy: true},
		// A rollback to this state would receive the messages since then again, and only those that are still stored count as repeats.
		{table: "state_copies", what: "Copies of state", timeColumn: "taken_at", days: r.Messages, keep: "false", follows: true, heavy: true},
		{table: "inbox", what: "Received messages", timeColumn: "received_at", days: r.Messages, keep: openMessageSQL},
		{table: "outbox", what: "Sent messages", timeColumn: "created_at", days: r.Messages,
			keep: keptSendSQL("true"), keepInPreview: keptSendSQL(`received_at >= $1 OR ` + openMessageSQL)},
		// A former connection's conversations are listed under its id, "~" and its key.
		{table: "conversations", what: "Empty conversations", timeColumn: "last_at", days: r.Messages, keep: messages.HasMessagesSQL("old"), follows: true},
		{table: "refused_senders", what: "Refused senders", timeColumn: "last_at", days: r.Messages, keep: "false"},
		// A session's runs and entries go only with it.
		{table: "sessions", what: "Sessions", timeColumn: "active_at", days: r.Runs, keep: openSessionSQL, heavy: true},
		{table: "approvals", what: "Approvals", timeColumn: "expires_at", days: r.Runs, keep: existsSQL(`sessions WHERE id = old.session`), follows: true},
		{table: "connection_logs", what: "Log lines", timeColumn: "at", days: r.Logs, keep: "false"},
		{table: "audit_log", what: "Audit records", timeColumn: "at", days: r.Audit, keep: "false"},
		{table: "invocations", what: "Results of business calls", timeColumn: "started_at", days: r.Audit,
			keep: `reason = 'record_expired' OR ` + openCallSQL, blank: forgetCallSQL},
		{table: "agent_sessions", what: "Ended logins of local agents", timeColumn: "expires_at", days: r.Audit,
			keep: existsSQL(`invocations WHERE agent_session = old.id AND ` + openCallSQL)},
		{table: "token_usage", what: "Daily token counts", timeColumn: "day", days: r.Audit, keep: "false"},
		{table: "guest_time", what: "Hourly connector figures", timeColumn: "hour", days: r.Audit, keep: "false"},

		// These are no records, but working state that has lost its use.
		{table: "spent_refresh_tokens", what: "Spent refresh tokens", timeColumn: "spent_at", days: 30,
			keep: existsSQL(`agent_sessions WHERE id = old.agent_session AND expires_at > now() AND NOT revoked`)},
		{table: "sender_pace", what: "Senders' rate counts", timeColumn: "last_at", days: 1, keep: "false"},
		{table: "events", what: "Events for streams", timeColumn: "at", days: 1, keep: "false"},
		{table: "trace_lines", what: "Lines of call traces", timeColumn: "at", days: 1, keep: "false"},
		{table: "crashed_inputs", what: "Inputs that connectors crashed on", timeColumn: "at", days: diagnostics.KeptDays, keep: "false", heavy: true},
		{table: "restarts", what: "Past restarts", timeColumn: "deadline", days: 7, keep: "false"},
		// An upload that a crash cut off has neither data nor a size.
		{table: "files", what: "Unfinished uploads", timeColumn: "created_at", days: 1, keep: `data IS NOT NULL OR size IS NOT NULL`, heavy: true},
		// Only its message leads to such a file. An upload stays, since its owner can send it again.
		{table: "files", what: "Files whose messages are gone", timeColumn: "created_at", days: 1, heavy: true,
			keep: `origin = 'upload' OR ` + carriedBySQL("inbox", "true") + ` OR ` + carriedBySQL("outbox", "true")},
	}
}
