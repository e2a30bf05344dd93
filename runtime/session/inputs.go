package session

import (
	"context"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
)

// Handling is what the agent did with a received message.
type Handling string

// The handlings that are recorded.
const (
	HandledByRun    Handling = "run"
	HandledByHost   Handling = "command"     // a chat command, or a decision on an approval
	SkippedPaused   Handling = "paused"      // the agent was paused in the conversation
	SkippedLimited  Handling = "limited"     // the sender had reached a limit
	SkippedBudget   Handling = "over_budget" // the connection had used up the day's tokens
	SkippedAgentOff Handling = "agent_off"   // the connection's agent was switched off
	SkippedDisabled Handling = "disabled"    // the connection was disabled or gone
	SkippedReplayed Handling = "replayed"    // it was sent before a restore
	SkippedOnError  Handling = "host_error"  // the log has the cause
)

// UnhandledSQL is the condition that the agent has not yet come to the received message with an id.
func UnhandledSQL(id string) string {
	return `(` + id + ` > (SELECT after FROM agent_cursor) OR EXISTS (SELECT FROM backlog WHERE message = ` + id + `))`
}

// Input is a received message's record. A message has none if it was not addressed to the bot, or came while no engine was set.
type Input struct {
	Message  int64    `db:"message"`
	Handling Handling `db:"handling"`
	Run      string   `db:"run"`
	// Reply is the outbox entry with which the host itself answered, or 0.
	Reply int64 `db:"reply"`
}

// RecordInput stores what was done with a message, unless the message is gone.
func RecordInput(ctx context.Context, tx *sqlx.Tx, in Input) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO inputs SELECT id, $2, $3, $4 FROM inbox WHERE id = $1 FOR KEY SHARE ON CONFLICT DO NOTHING`,
		in.Message, in.Handling, in.Run, in.Reply)
	return err
}

// RecordAgentOff marks the messages in a range of ids whose connection has its agent switched off, so that no transcript takes them in.
func RecordAgentOff(ctx context.Context, tx *sqlx.Tx, after, last int64) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO inputs SELECT id, $3 FROM inbox WHERE id > $1 AND id <= $2 AND connection_key IN (SELECT key FROM connections WHERE NOT agent)
		FOR KEY SHARE ON CONFLICT DO NOTHING`, after, last, SkippedAgentOff)
	return err
}

// InputsOf returns the records of those messages that have one.
func InputsOf(ctx context.Context, q sqlx.QueryerContext, messages ...int64) (map[int64]Input, error) {
	var rows []Input
	err := sqlx.SelectContext(ctx, q, &rows, `SELECT message, handling, run, reply FROM inputs WHERE message = ANY($1)`, pq.Array(messages))
	inputs := map[int64]Input{}
	for _, in := range rows {
		inputs[in.Message] = in
	}
	return inputs, err
}
