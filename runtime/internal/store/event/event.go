// Package event keeps the table of what has changed. An event is written in the transaction of its change, and names
// the changed record and who may know of it. It holds no text and no secret: a reader loads the record itself.
//
// Publishing also notifies the topic that has the kind's name, with the subject as the payload. That only wakes
// readers, so a lost notification loses no event. A wake-up that no person or program outside the host follows is a
// plain postgres.Notify.
package event

import (
	"context"
	"fmt"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// Kind says what sort of record has changed. It is also the name that a stream's change event carries.
type Kind string

// The kinds, each with its subject. An empty subject stands for any number of records.
const (
	Connector     Kind = "connectors" // a connector's id
	Connection    Kind = "catalog"    // a connection's id
	Status        Kind = "status"
	Log           Kind = "log"
	Toolset       Kind = "tools" // a connection's id
	Refused       Kind = "refused"
	Inbox         Kind = "inbox"     // the id of the last message of a batch
	Outbox        Kind = "outbox"    // an outbox entry's id
	Setup         Kind = "setup"     // a route's key; empty for a client or an agent session
	Transcript    Kind = "sessions"  // a transcript entry's id; empty when sessions are created or erased
	Run           Kind = "runs"      // a run's id
	Chat          Kind = "chats"     // a chat's id
	Service       Kind = "services"  // the id of the chat whose VPN or Drive sync it is
	Approval      Kind = "approvals" // an approval's id
	Call          Kind = "calls"     // the journal entry of a write that has become uncertain, or been settled
	Configuration Kind = "configure"
	Setting       Kind = "settings" // a setting's kind and name
	Operator      Kind = "operators"
)

// Event is one change.
type Event struct {
	Kind    Kind   `db:"kind"`
	Subject string `db:"subject"`

	// The rest is the scope. Only those who can reach everything that it names may see the event. With an empty
	// scope, the kind's permission is enough.
	ConnectionKey int64  `db:"connection_key"`
	Route         string `db:"route"`
	Chat          string `db:"chat"`
	// Session stands for its chat.
	Session     string `db:"session"`
	OperatorKey int64  `db:"operator_key"`
}

// Publish stores the events and notifies their topics when tx commits. It takes one round trip.
func Publish(ctx context.Context, tx sqlx.ExecerContext, events ...Event) error {
	if len(events) == 0 {
		return nil
	}
	rows := make([]string, len(events))
	for i, e := range events {
		rows[i] = fmt.Sprintf("(%s, %s, %d, %s, %s, %s, %d)",
			literal(string(e.Kind)), literal(e.Subject), e.ConnectionKey, literal(e.Route), literal(e.Chat), literal(e.Session), e.OperatorKey)
	}
	// A statement with parameters would take two round trips.
	_, err := tx.ExecContext(ctx, `
		INSERT INTO events (kind, subject, connection_key, route, chat, session, operator_key) VALUES `+strings.Join(rows, ", ")+notifySQL)
	return err
}

// ForConnections returns one event of the kind for each connection.
func ForConnections(kind Kind, keys ...int64) (events []Event) {
	seen := map[int64]bool{}
	for _, key := range keys {
		if !seen[key] {
			seen[key], events = true, append(events, Event{Kind: kind, ConnectionKey: key})
		}
	}
	return events
}

// PublishSQL is Publish as the body of a WITH query, which costs a busy statement no round trip of its own.
// rows is a query that gives each event's connection key and subject.
func PublishSQL(kind Kind, rows string) string {
	return `INSERT INTO events (kind, connection_key, subject) SELECT ` + literal(string(kind)) + `, * FROM (` + rows + `) AS published` + notifySQL
}

var notifySQL = ` RETURNING ` + postgres.NotifyColumnsSQL("kind", "subject")

func literal(text string) string { return pq.QuoteLiteral(postgres.Text(text)) }
