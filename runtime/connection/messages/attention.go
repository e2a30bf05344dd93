package messages

// NeedsAttentionSQL is the condition for an entry that an operator should retry or discard.
// It leaves out typing notices and approval prompts, which are useless when late.
const NeedsAttentionSQL = `status IN ('failed', 'unknown') AND NOT dismissed AND action <> 'typing' AND prompt = ''`

// StuckSQL is the condition for a queued entry that is not getting through: an attempt at it or at the entry before it has
// failed, its connection is disabled or in error, or it has waited for a minute. The table must be named outbox, with no alias.
const StuckSQL = `(` + waitingSQL + ` AND outbox.cancelled_by IS NULL AND (outbox.tries > 0 OR ` + queuedAtSQL + ` < now() - interval '1 minute'
	OR outbox.connection_key IN (SELECT key FROM ` + stoppedConnectionsSQL + ` stopped)
	OR EXISTS (SELECT FROM outbox head WHERE ` + isHeadSQL + ` AND head.tries > 0)))`

// SendsFailingSQL selects the key and generation of each connection whose latest attempt at a send failed, as (connection_key, generation).
const SendsFailingSQL = `(SELECT connection_key, generation FROM send_failures)`

const (
	// waitingSQL leaves out typing notices, which end by themselves.
	waitingSQL  = `outbox.status = 'queued' AND outbox.action <> 'typing'`
	queuedAtSQL = `coalesce(outbox.retried_at, outbox.created_at)`
	// isHeadSQL matches, as head, the entry whose turn it is in the queue of a row of outbox.
	isHeadSQL = `head.connection_key = outbox.connection_key AND head.queue = outbox.queue AND head.due_at IS NOT NULL`
	// stoppedConnectionsSQL selects the connections that attempt no send, each with the cause.
	stoppedConnectionsSQL = `(
		SELECT c.key, CASE WHEN c.enabled THEN 'the connection is not running: ' || l.error ELSE 'the connection is disabled' END AS cause
		FROM connections c LEFT JOIN leases l ON l.connection_key = c.key AND l.generation = c.generation
		WHERE NOT c.enabled OR l.state = 'error')`
)
