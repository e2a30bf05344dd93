package maintenance

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

const sweepBatch = 5000

// These conditions find the open items, which never expire. Those on a row of inbox or outbox call it "old".
// JSON columns are searched as text, since PostgreSQL's JSON operators refuse an escaped NUL.
const (
	// openRunSQL includes wake-ups, which are queued runs.
	openRunSQL  = `(runs.status IN ('queued', 'running') OR runs.draft)`
	openSendSQL = `(status = 'queued' OR ` + messages.NeedsAttentionSQL + `)`
	// waitingCallSQL matches a call whose approval can still be given or used.
	waitingCallSQL = `(state = 'awaiting_approval' AND approval IN (SELECT id FROM approvals WHERE status IN ('pending', 'approved') AND expires_at > now()))`
	openCallSQL    = `(state = 'reconciliation_required' OR state = 'running' AND writes OR ` + waitingCallSQL + `)`

	// handedOverSQL matches a message of a conversation that waits for a person, under any id that it has had.
	handedOverSQL = `(old.connection_key, old.conversation_id) IN (
		SELECT c.connection_key, unnest(array_remove(ARRAY[c.conversation_id, first.to_id, other.from_id], NULL)) FROM chats c
		LEFT JOIN conversation_moves first ON first.connection_key = c.connection_key AND first.from_id = c.conversation_id
		LEFT JOIN conversation_moves other ON other.connection_key = c.connection_key AND other.to_id = first.to_id
		WHERE c.paused OR c.flag <> '')`

	// laterReplySQL does not count the host's own notices, such as that of a rate limit.
	laterReplySQL = `EXISTS (
		SELECT FROM outbox reply WHERE reply.connection = old.connection AND reply.conversation_id = old.conversation_id AND reply.id > old.id
			AND reply.connection_key = old.connection_key AND reply.status = 'sent' AND reply.action = '' AND reply.author <> '` + session.ByHost + `')`

	// A message is answered once a reply follows it, or the agent's turn has ended with nothing to send. Talk among a group's members needs no answer.
	openMessageSQL = `(old.id > (SELECT after FROM agent_cursor) OR ` + handedOverSQL + `
		OR old.id IN (SELECT message FROM runs WHERE ` + openRunSQL + `)
		OR strpos(old.details::text, '"addressed":false') = 0 AND NOT ` + laterReplySQL + `
			AND NOT EXISTS (SELECT FROM runs WHERE message = old.id AND message <> 0 AND status = 'succeeded' AND outbox_ids = '{}'))`

	// lastReplySQL matches the reply that shows the conversation's remaining messages to be answered.
	lastReplySQL = `(old.status = 'sent' AND old.action = '' AND NOT ` + laterReplySQL + `
		AND EXISTS (SELECT FROM inbox WHERE connection = old.connection AND connection_key = old.connection_key
			AND conversation_id = old.conversation_id AND id < old.id))`

	openFileSQL = `(id IN (SELECT (regexp_matches(files::text, '"handle" *: *"([^"]*)"', 'g'))[1] FROM outbox old WHERE ` + openSendSQL + ` OR ` + handedOverSQL + `)
		OR EXISTS (SELECT FROM inbox old WHERE old.id = substring(files.id FROM '^([0-9]{1,18})-')::bigint AND ` + openMessageSQL + `))`

	openSessionSQL = `(EXISTS (SELECT FROM runs WHERE session = sessions.id AND (` + openRunSQL + ` OR ended_at >= $1))
		OR chat IN (SELECT id FROM chats WHERE paused OR flag <> '')
		OR id IN (SELECT session FROM approvals WHERE status = 'pending' AND expires_at > now())
		OR id IN (SELECT session FROM runs WHERE id IN (SELECT run FROM invocations WHERE ` + openCallSQL + `))
		OR id IN (SELECT main_session_id FROM connections))`
)

// forgetCallSQL empties a journal entry. The row stays, so that its id can never run again.
const forgetCallSQL = `sealed = NULL, subject = '', conversation = '', run = NULL, agent_session = NULL, reason = 'record_expired',
	state = CASE state WHEN 'awaiting_approval' THEN 'denied' WHEN 'running' THEN 'failed' ELSE state END`

// expiry says which rows of a table go: those that are older than days, unless they match keep. In keep, $1 is the cutoff.
type expiry struct {
	table, alias, timeColumn string
	days                     uint16
	keep                     string
	// blank, if set, is assigned to a row that must stay.
	blank string
}

// expiries is in order: a row goes before the rows that show it to be closed.
func (r Retention) expiries() []expiry {
	return []expiry{
		{table: "files", timeColumn: "created_at", days: r.Files, keep: openFileSQL},
		{table: "inbox", alias: "old", timeColumn: "received_at", days: r.Messages, keep: openMessageSQL},
		{table: "outbox", alias: "old", timeColumn: "created_at", days: r.Messages, keep: openSendSQL + ` OR ` + handedOverSQL + ` OR ` + lastReplySQL},
		// A former connection's conversations are listed under its id, "~" and its key.
		{table: "conversations", alias: "old", timeColumn: "last_at", days: r.Messages, keep: messages.HasMessagesSQL("old")},
		{table: "refused_senders", timeColumn: "last_at", days: r.Messages, keep: "false"},
		// A session's runs and entries go only with it.
		{table: "sessions", timeColumn: "active_at", days: r.Runs, keep: openSessionSQL},
		{table: "approvals", timeColumn: "expires_at", days: r.Runs, keep: `EXISTS (SELECT FROM sessions WHERE id = approvals.session)`},
		{table: "connection_logs", timeColumn: "at", days: r.Logs, keep: "false"},
		{table: "audit_log", timeColumn: "at", days: r.Audit, keep: "false"},
		{table: "invocations", timeColumn: "started_at", days: r.Audit, keep: `reason = 'record_expired' OR ` + openCallSQL, blank: forgetCallSQL},
		{table: "agent_sessions", timeColumn: "expires_at", days: r.Audit, keep: `id IN (SELECT agent_session FROM invocations WHERE ` + openCallSQL + `) IS TRUE`},
		{table: "token_usage", timeColumn: "day", days: r.Audit, keep: "false"},
		{table: "guest_time", timeColumn: "hour", days: r.Audit, keep: "false"},
		// These are no records, but working state that has lost its use.
		{table: "spent_refresh_tokens", timeColumn: "spent_at", days: 30, keep: `agent_session IN (SELECT id FROM agent_sessions WHERE expires_at > now() AND NOT revoked)`},
		{table: "sender_pace", timeColumn: "last_at", days: 1, keep: "false"},
		// An upload that a crash cut off has neither data nor a size.
		{table: "files", timeColumn: "created_at", days: 1, keep: `data IS NOT NULL OR size IS NOT NULL`},
	}
}

// sweep deletes expired rows, on one replica at a time. It works in batches, so that no transaction holds its locks for long.
func (s *Service) sweep(ctx context.Context) error {
	release, err := s.config.Keeper.Claim(ctx, "retention")
	if errors.Is(err, lease.ErrClaimed) {
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	r, err := s.Retention(ctx)
	if err != nil {
		return err
	}
	var began time.Time
	if err := s.config.DB.GetContext(ctx, &began, `SELECT now()`); err != nil {
		return err
	}
	var failures error
	for _, e := range r.expiries() {
		for more := e.days != 0; more; {
			if err := s.config.DB.Tx(ctx, func(tx *sqlx.Tx) (err error) {
				more, err = e.sweepBatch(ctx, tx, began.AddDate(0, 0, -int(e.days)))
				return err
			}); err != nil {
				more, failures = false, errors.Join(failures, fmt.Errorf("retention of %s: %w", e.table, err))
			}
		}
	}
	return failures
}

// sweepBatch deletes some expired rows, and audits their number in the same transaction.
func (e expiry) sweepBatch(ctx context.Context, tx *sqlx.Tx, cutoff time.Time) (more bool, err error) {
	table, expired := e.table+" "+e.alias, e.timeColumn+` < $1::timestamptz AND NOT (`+e.keep+`)`
	var rows pq.StringArray
	if err := tx.GetContext(ctx, &rows, `SELECT ARRAY(SELECT ctid FROM `+table+` WHERE `+expired+` LIMIT $2 FOR UPDATE SKIP LOCKED)`, cutoff, sweepBatch); err != nil || len(rows) == 0 {
		return false, err
	}
	// The condition is checked again under the locks, since a session may have got a new run just before them.
	statement := `DELETE FROM ` + table
	if e.blank != "" {
		statement = `UPDATE ` + table + ` SET ` + e.blank
	}
	var deleted int
	if err := tx.GetContext(ctx, &deleted, `
		WITH gone AS (`+statement+` WHERE ctid = ANY($2::tid[]) AND `+expired+` RETURNING 1) SELECT count(*) FROM gone`, cutoff, rows); err != nil || deleted == 0 {
		return false, err
	}
	return len(rows) == sweepBatch, audit.Record(ctx, tx, access.Host, "retention.sweep", e.table, audit.Detail{"deleted": deleted, "older_than_days": e.days})
}
