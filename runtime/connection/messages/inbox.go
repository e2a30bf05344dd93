// Package messages is the inbox and the outbox.
//
// In: what a guest call emitted is admitted, deduplicated and stored with the
// call's state, before anything is acknowledged (inbox.go, store.go). Out: each
// conversation is a queue, whose head is sent one part at a time (enqueue.go,
// sender.go, deliver.go, record.go). Both check, in their transaction, that the
// caller is still the one who may write.
package messages

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// Topics that are notified.
const (
	InboxTopic   = "inbox"   // messages were stored
	RefusedTopic = "refused" // a sender was refused
	OutboxTopic  = "outbox"  // an entry was queued, tried or settled
)

const (
	maxGroup      = 256
	maxGroupBytes = 8 << 20
	commitTimeout = 10 * time.Second
)

var errStopped = errors.New("the inbox has stopped")

// Inbox stores and lists received messages.
type Inbox struct {
	db      *postgres.DB
	log     *slog.Logger
	queue   chan *submission
	stopped chan struct{}
	// inserting belongs to Run. Planning it anew would take longer than running it.
	inserting *sqlx.Stmt
}

// submission is one guest call's commit, waiting for its group.
type submission struct {
	connection catalog.Fingerprint
	driver.Commit
	// verdict is the answer, if the group commits.
	verdict error
	done    chan error
}

// NewInbox returns an inbox, which stores nothing until Run.
func NewInbox(db *postgres.DB, log *slog.Logger) *Inbox {
	return &Inbox{db: db, log: log, queue: make(chan *submission), stopped: make(chan struct{})}
}

// Commit stores all of a guest call's result or nothing. It fails with
// driver.ErrFenced if the connection or its lease is no longer the caller's.
func (in *Inbox) Commit(ctx context.Context, connection catalog.Fingerprint, commit driver.Commit) error {
	s := &submission{connection: connection, Commit: commit, done: make(chan error, 1)}
	select {
	case in.queue <- s:
		// Leaving now could let a restarted lane read state that this commit then changes.
		return <-s.done
	case <-in.stopped:
		return errStopped
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Run commits until ctx ends. Calls that arrive during one commit share the next, and so its fsync.
func (in *Inbox) Run(ctx context.Context) {
	defer close(in.stopped)
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-in.queue:
			in.settle(context.WithoutCancel(ctx), in.gather(first))
		}
	}
}

func (in *Inbox) gather(first *submission) []*submission {
	group, size := []*submission{first}, first.size()
	for len(group) < maxGroup && size < maxGroupBytes {
		select {
		case next := <-in.queue:
			group, size = append(group, next), size+next.size()
		default:
			return group
		}
	}
	return group
}

func (s *submission) size() (size int) {
	for _, m := range s.Messages {
		size += len(m.Text)
	}
	return size
}

// settle commits a group. If its content is at fault, it tries each member alone, so that one cannot fail the rest.
func (in *Inbox) settle(ctx context.Context, group []*submission) {
	bounded, cancel := context.WithTimeout(ctx, commitTimeout)
	err := in.commit(bounded, group)
	cancel()
	for _, s := range group {
		switch {
		case err == nil:
			s.done <- s.verdict
		case len(group) > 1 && !postgres.Unavailable(err):
			in.settle(ctx, []*submission{s})
		default:
			if !postgres.Unavailable(err) {
				in.log.Error("storing what a connection received", "connection", s.connection.ID, "error", err)
			}
			s.done <- err
		}
	}
}

func (in *Inbox) commit(ctx context.Context, group []*submission) (err error) {
	if in.inserting == nil {
		if in.inserting, err = in.db.PreparexContext(ctx, insertMessages); err != nil {
			return err
		}
	}
	return in.db.Tx(ctx, func(tx *sqlx.Tx) error { return in.store(ctx, tx, group) })
}

// arrival is a message with the connection that received it.
type arrival struct {
	connection catalog.InboxSettings
	abi.Message
	// commit and place are those of the message in its driver.Commit.
	commit string
	place  int
}

// store writes a group, leaving out the members that are fenced off.
func (in *Inbox) store(ctx context.Context, tx *sqlx.Tx, group []*submission) error {
	connections, err := fence(ctx, tx, group)
	if err != nil {
		return err
	}
	var admitted, refused []arrival
	for _, s := range group {
		if s.verdict != nil {
			continue
		}
		connection := connections[s.connection.Key]
		if err := writeState(ctx, tx, connection.Key, s.State); err != nil {
			return err
		}
		if err := recordMoves(ctx, tx, connection.Key, s.Moves); err != nil {
			return err
		}
		for place, m := range s.Messages {
			a := arrival{connection: connection, Message: m, commit: s.ID, place: place}
			if ok, err := Admits(ctx, tx, connection.Key, connection.Admission.V, m); err != nil {
				return err
			} else if ok {
				admitted = append(admitted, a)
			} else {
				refused = append(refused, a)
			}
		}
	}
	if err := recordRefused(ctx, tx, refused); err != nil {
		return err
	}
	return in.insert(ctx, tx, admitted)
}

// fence gives each submission its verdict. A call under a lease needs the
// current epoch, and a webhook the current settings.
func fence(ctx context.Context, tx *sqlx.Tx, group []*submission) (map[int64]catalog.InboxSettings, error) {
	var keys, leased []int64
	for _, s := range group {
		if keys = append(keys, s.connection.Key); s.Epoch != 0 {
			leased = append(leased, s.connection.Key)
		}
	}
	connections, err := catalog.LockForInbox(ctx, tx, keys)
	var epochs map[int64]int64
	if err == nil && len(leased) > 0 {
		epochs, err = lease.Epochs(ctx, tx, leased)
	}
	for _, s := range group {
		now, exists := connections[s.connection.Key]
		if s.verdict = nil; !exists || s.Epoch == 0 && now.Generation != s.connection.Generation || s.Epoch != 0 && epochs[now.Key] != s.Epoch {
			s.verdict = driver.ErrFenced
		}
	}
	return connections, err
}

func writeState(ctx context.Context, tx *sqlx.Tx, key int64, state map[string][]byte) error {
	if len(state) == 0 {
		return nil
	}
	var deleted, names, values pq.ByteaArray
	for name, value := range state {
		if value == nil {
			deleted = append(deleted, []byte(name))
		} else {
			names, values = append(names, []byte(name)), append(values, value)
		}
	}
	_, err := tx.ExecContext(ctx, `
		WITH gone AS (DELETE FROM connection_state WHERE connection_key = $1 AND key = ANY($2))
		INSERT INTO connection_state SELECT $1, * FROM unnest($3::bytea[], $4::bytea[])
		ON CONFLICT (connection_key, key) DO UPDATE SET value = excluded.value`, key, deleted, names, values)
	return err
}

func (in *Inbox) insert(ctx context.Context, tx *sqlx.Tx, arrivals []arrival) (err error) {
	if len(arrivals) == 0 {
		return nil
	}
	rows := make([]inboxRow, len(arrivals))
	for i, a := range arrivals {
		if rows[i], err = a.row(); err != nil {
			return err
		}
	}
	_, err = tx.StmtxContext(ctx, in.inserting).ExecContext(ctx, postgres.AsJSON(rows))
	return err
}

// inboxRow is a message as the insert below reads it.
type inboxRow struct {
	Connection     string  `json:"connection"`
	Key            int64   `json:"key"`
	Dedupe         *string `json:"dedupe"`
	MessageID      string  `json:"message_id"`
	ConversationID string  `json:"conversation_id"`
	SenderID       string  `json:"sender_id"`
	Text           string  `json:"text"`
	// Details is JSON text, which passes through as a string since it may hold an escaped NUL.
	Details string `json:"details"`
	Name    string `json:"name"`
	Private bool   `json:"private"`
}

func (a arrival) row() (inboxRow, error) {
	details, err := json.Marshal(detailsOf(a.Message))
	row := inboxRow{
		Connection: a.connection.ID, Key: a.connection.Key, MessageID: postgres.Text(a.MessageID),
		ConversationID: postgres.Text(a.ConversationID), SenderID: postgres.Text(a.SenderID), Text: postgres.Text(a.Text),
		Details: string(details), Name: postgres.Text(a.ConversationName), Private: a.Private,
	}
	if a.MessageID != "" {
		row.Dedupe = new(fmt.Sprintf(`\x%x`, sha256.Sum256(fmt.Appendf(nil, "%q%q", a.ConversationID, a.MessageID))))
	} else if a.commit != "" {
		row.Dedupe = new(fmt.Sprintf(`\x%x`, sha256.Sum256(fmt.Appendf(nil, "%s %d", a.commit, a.place))))
	}
	return row, err
}

// Taking ids and committing under one lock makes id order commit order, so a reader's cursor skips nothing.
var insertMessages = `
	WITH turn AS MATERIALIZED (
		SELECT ` + postgres.LockSQL("inbox") + `, ` + postgres.NotifySQL(InboxTopic, "") + `
	), given AS (
		SELECT nextval('message_ids') AS id, r.* FROM turn, json_to_recordset($1) AS r (connection text, key bigint, dedupe bytea,
			message_id text, conversation_id text, sender_id text, text text, details text, name text, private boolean)
	), stored AS (
		INSERT INTO inbox (id, connection, connection_key, dedupe, message_id, conversation_id, sender_id, text, details)
		SELECT id, connection, key, dedupe, message_id, conversation_id, sender_id, text, details::json FROM given ORDER BY id
		ON CONFLICT DO NOTHING RETURNING id
	)
	INSERT INTO conversations AS c (connection, conversation_id, name, private, last_id, last_text)
	SELECT DISTINCT ON (connection, conversation_id) connection, conversation_id, name, private, id, left(text, 200)
	FROM given JOIN stored USING (id) ORDER BY connection, conversation_id, id DESC
	ON CONFLICT (connection, conversation_id) DO UPDATE SET name = coalesce(nullif(excluded.name, ''), c.name),
		private = excluded.private, last_id = excluded.last_id, last_text = excluded.last_text, last_at = now()`

// State returns a connection's durable state.
func (in *Inbox) State(ctx context.Context, key int64) (map[string][]byte, error) {
	var rows []struct{ Key, Value []byte }
	err := in.db.SelectContext(ctx, &rows, `SELECT key, value FROM connection_state WHERE connection_key = $1`, key)
	state := make(map[string][]byte, len(rows))
	for _, row := range rows {
		state[string(row.Key)] = append([]byte{}, row.Value...)
	}
	return state, err
}
