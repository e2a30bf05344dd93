package messages

// NeedsAttentionSQL is the condition for an entry that an operator should retry or discard.
// It leaves out typing notices and approval prompts, which are useless when late.
const NeedsAttentionSQL = `status IN ('failed', 'unknown') AND NOT dismissed AND action <> 'typing' AND prompt = ''`

// StuckSQL is the condition for a queued entry that is not getting through: an attempt at it or at the entry before it has
// failed, its connection is disabled or in error, or it has waited for a minute. The table must be named outbox, with no alias.
const StuckSQL = `(` + waitingSQL + ` AND outbox.cancelled_by IS NULL AND (outbox.tries > 0 OR ` + overdueSQL + `
	OR outbox.connection_key IN (SELECT key FROM ` + stoppedConnectionsSQL + ` stopped)
	OR EXISTS (SELECT FROM outbox head WHERE ` + isHeadSQL + ` AND head.tries > 0)))`

const (
	// waitingSQL leaves out typing notices, which end by themselves.
	waitingSQL  = `outbox.status = 'queued' AND outbox.action <> 'typing'`
	queuedAtSQL = `coalesce(outbox.retried_at, outbox.created_at)`
	overdueSQL  = `(` + queuedAtSQL + ` < now() - interval '1 minute')`
	// isHeadSQL matches, as head, the entry whose turn it is in the queue of a row of outbox.
	isHeadSQL = `head.connection_key = outbox.connection_key AND head.queue = outbox.queue AND head.due_at IS NOT NULL`
	// stoppedConnectionsSQL selects the connections that attempt no send, each with the cause.
	stoppedConnectionsSQL = `(
		SELECT c.key, CASE WHEN c.enabled THEN 'the connection is not running: ' || l.error ELSE 'the connection is disabled' END AS cause
		FROM connections c LEFT JOIN leases l ON l.connection_key = c.key AND l.generation = c.generation
		WHERE NOT c.enabled OR l.state = 'error')`
	stoppedCauseSQL = `(SELECT cause FROM ` + stoppedConnectionsSQL + ` stopped WHERE key = outbox.connection_key)`

	// sendingSQL matches an entry with an attempt in flight. A crash leaves the mark behind, so it expires.
	sendingSQL = `(outbox.status = 'queued' AND coalesce(outbox.sending_since > now() - interval '2 minutes', false))`

	nextTrySQL = `(CASE WHEN outbox.status = 'queued' AND outbox.cancelled_by IS NULL AND ` + stoppedCauseSQL + ` IS NULL
		THEN (SELECT head.due_at FROM outbox head WHERE ` + isHeadSQL + ` LIMIT 1) END)`
	// postponedSQL reads the clock, since now() is older than the rows that a statement sees: one that has just become due would seem to wait.
	postponedSQL = nextTrySQL + ` > clock_timestamp()`

	// reasonSQL is the reason that operators read. A retried entry keeps its earlier one stored, which is not shown.
	reasonSQL = `(CASE WHEN outbox.status <> 'queued' THEN outbox.reason
		WHEN outbox.cancelled_by IS NOT NULL THEN 'cancelled by ' || outbox.cancelled_by || '; an attempt that is under way may still arrive'
		ELSE coalesce(` + stoppedCauseSQL + `,
			CASE WHEN outbox.tries > 0 THEN outbox.reason END,
			(SELECT 'it waits behind an earlier message: ' || head.reason FROM outbox head WHERE ` + isHeadSQL + ` AND head.tries > 0 LIMIT 1),
			CASE WHEN NOT ` + overdueSQL + ` THEN ''
				WHEN ` + sendingSQL + ` THEN 'the platform has not answered yet'
				WHEN outbox.due_at IS NULL THEN 'it waits behind an earlier message'
				ELSE 'the connection is still starting, or is busy with other messages' END)
		END)`
)
