// Package messages is the inbox and the outbox.
//
// The inbox stores what a guest call emitted, together with the call's state, in
// one transaction. The platform gets its acknowledgement only after that commit,
// so a crash causes a redelivery, which the inbox drops as a duplicate. Start at
// Inbox.Commit in inbox.go; admission.go decides whose messages are stored, and
// repeats.go what is a duplicate once the platform account may have changed.
// state.go has the state, with the copies that a rollback restores.
//
// The outbox keeps a queue for each conversation. Outbox.EnqueueIn (enqueue.go)
// adds an entry on any replica. The replica with the connection's lease runs
// Outbox.Deliver (deliver.go), which sends the first entry of each queue, one part
// at a time. It records each attempt before the part is sent, so that a crash
// never causes a second copy.
//
// Rows belong to a connection by its key, since its id can be given out again (catalog.Ref).
// What operators read has saved secrets masked (mask.go).
//
// Writes in both directions are fenced: their transaction checks that the lease's
// epoch, or for a webhook the connection's generation, is still current.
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

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// The topics that this package notifies.
const (
	InboxTopic   = string(event.Inbox)   // messages were stored
	RefusedTopic = string(event.Refused) // a sender was refused
	OutboxTopic  = string(event.Outbox)  // an entry was queued or finished, or waits for a retry
)

const (
	maxBatch      = 256
	maxBatchBytes = 8 << 20
	commitTimeout = 10 * time.Second
)

var errStopped = errors.New("the inbox has stopped")

// Inbox stores and lists received messages.
type Inbox struct {
	db      *postgres.DB
	catalog *catalog.Catalog
	log     *slog.Logger
	queue   chan *pendingCommit
	stopped chan struct{}
	// insertStmt is prepared once, since planning it takes longer than running it. Only Run uses it.
	insertStmt *sqlx.Stmt

	fetches fetchLimits
}

// pendingCommit is one guest call's commit, waiting to be stored with its batch.
type pendingCommit struct {
	connection catalog.Fingerprint
	driver.Commit
	// fenced is set if the commit is stale, and so is left out of its batch.
	fenced bool
	done   chan error
}

// NewInbox returns an inbox, which stores nothing until Run.
func NewInbox(db *postgres.DB, catalog *catalog.Catalog, log *slog.Logger) *Inbox {
	return &Inbox{db: db, catalog: catalog, log: log, queue: make(chan *pendingCommit), stopped: make(chan struct{})}
}

// Commit stores all of a guest call's result or nothing. It fails with
// driver.ErrFenced if the connection was changed, or another replica has its lease.
func (in *Inbox) Commit(ctx context.Context, connection catalog.Fingerprint, commit driver.Commit) error {
	if commit.Account != "" {
		report := catalog.AccountReport{Fingerprint: connection, Epoch: commit.Epoch, Account: commit.Account, Earlier: commit.EarlierAccount}
		if err := in.catalog.SetAccount(ctx, report); err != nil {
			return err
		}
	}
	c := &pendingCommit{connection: connection, Commit: commit, done: make(chan error, 1)}
	select {
	case in.queue <- c:
		// Wait even if ctx ends. Otherwise a restarted event loop could read state that this commit then changes.
		return <-c.done
	case <-in.stopped:
		return errStopped
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Run stores commits until ctx ends. Commits that arrive during one transaction share the next, and so its fsync.
func (in *Inbox) Run(ctx context.Context) {
	defer close(in.stopped)
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-in.queue:
			in.commitBatch(context.WithoutCancel(ctx), in.collectBatch(first))
		}
	}
}

// collectBatch adds the commits that are already waiting to the first one.
func (in *Inbox) collectBatch(first *pendingCommit) []*pendingCommit {
	batch, size := []*pendingCommit{first}, first.size()
	for len(batch) < maxBatch && size < maxBatchBytes {
		select {
		case next := <-in.queue:
			batch, size = append(batch, next), size+next.size()
		default:
			return batch
		}
	}
	return batch
}

func (c *pendingCommit) size() (size int) {
	for _, m := range c.Messages {
		size += len(m.Text)
		for _, quote := range m.Quotes {
			size += len(quote.Text)
		}
	}
	return size
}

// commitBatch stores a batch and answers its callers. If the database rejects the batch's
// content, each commit is retried alone, so that a bad one cannot fail the others.
func (in *Inbox) commitBatch(ctx context.Context, batch []*pendingCommit) {
	limited, cancel := context.WithTimeout(ctx, commitTimeout)
	err := in.storeInTx(limited, batch)
	cancel()
	for _, c := range batch {
		switch {
		case err == nil && c.fenced:
			c.done <- driver.ErrFenced
		case err == nil:
			c.done <- nil
		case len(batch) > 1 && !postgres.Unavailable(err):
			in.commitBatch(ctx, []*pendingCommit{c})
		default:
			in.log.Error("storing received messages", "connection", c.connection.ID, "error", err)
			c.done <- err
		}
	}
}

func (in *Inbox) storeInTx(ctx context.Context, batch []*pendingCommit) (err error) {
	if in.insertStmt == nil {
		if in.insertStmt, err = in.db.PreparexContext(ctx, insertSQL); err != nil {
			return err
		}
	}
	return in.db.Tx(ctx, func(tx *sqlx.Tx) error { return in.store(ctx, tx, batch) })
}

// incoming is a message with the connection that received it.
type incoming struct {
	connection catalog.Locked
	abi.Message
	// generation is that of the settings under which the message was received.
	generation int64
	// commitID and index locate the message in its driver.Commit.
	commitID string
	index    int
}

// store writes the state, moves and messages of each commit that is not fenced.
func (in *Inbox) store(ctx context.Context, tx *sqlx.Tx, batch []*pendingCommit) error {
	connections, err := fence(ctx, tx, batch)
	if err != nil {
		return err
	}
	var admitted, refused []incoming
	for _, c := range batch {
		if c.fenced {
			continue
		}
		connection := connections[c.connection.Key]
		// A guest that has not yet heard of a rollback or a reset keeps its messages, but must not undo that.
		if c.connection.Generation >= connection.StateFrom {
			if err := writeState(ctx, tx, connection.Key, c.connection.Generation, c.State); err != nil {
				return err
			}
		}
		if err := recordMoves(ctx, tx, connection.Key, c.Moves); err != nil {
			return err
		}
		for index, m := range c.Messages {
			msg := incoming{connection: connection, Message: m, generation: c.connection.Generation, commitID: c.ID, index: index}
			if ok, err := Admits(ctx, tx, connection.Key, connection.Admission.V, m); err != nil {
				return err
			} else if ok {
				admitted = append(admitted, msg)
			} else {
				refused = append(refused, msg)
			}
		}
	}
	if err := recordRefused(ctx, tx, refused); err != nil {
		return err
	}
	if admitted, err = judgeOldRepeats(ctx, tx, admitted); err != nil {
		return err
	}
	return in.insert(ctx, tx, admitted)
}

// fence marks the stale commits, and locks the connections and leases so that the others stay current
// until tx ends. A call under a lease needs the current epoch; a webhook needs the current generation,
// and waits for the connector to say whose account the current settings are.
func fence(ctx context.Context, tx *sqlx.Tx, batch []*pendingCommit) (map[int64]catalog.Locked, error) {
	var keys, leased []int64
	for _, c := range batch {
		keys = append(keys, c.connection.Key)
		if c.Epoch != 0 {
			leased = append(leased, c.connection.Key)
		}
	}
	connections, err := catalog.Lock(ctx, tx, keys)
	var epochs map[int64]int64
	if err == nil && len(leased) > 0 {
		epochs, err = lease.Epochs(ctx, tx, leased)
	}
	var unconfirmed map[int64]bool
	if err == nil {
		unconfirmed, err = awaitingAccount(ctx, tx, connections)
	}
	for _, c := range batch {
		if saved, exists := connections[c.connection.Key]; c.Epoch == 0 {
			c.fenced = !exists || saved.Generation != c.connection.Generation || unconfirmed[saved.Key]
		} else {
			c.fenced = !exists || epochs[saved.Key] != c.Epoch
		}
	}
	return connections, err
}

// awaitingAccount returns the connections whose platform account may have changed. It leaves out those that are running
// all the same, since their connector has been replaced by a version that names no account.
func awaitingAccount(ctx context.Context, tx *sqlx.Tx, connections map[int64]catalog.Locked) (map[int64]bool, error) {
	var keys []int64
	for key, connection := range connections {
		if connection.MayHaveChanged() {
			keys = append(keys, key)
		}
	}
	awaiting := map[int64]bool{}
	if len(keys) == 0 {
		return awaiting, nil
	}
	statuses, err := lease.Statuses(ctx, tx, keys)
	for _, key := range keys {
		awaiting[key] = statuses[key].State != abi.Running || statuses[key].Generation != connections[key].Generation
	}
	return awaiting, err
}

func (in *Inbox) insert(ctx context.Context, tx *sqlx.Tx, admitted []incoming) (err error) {
	if len(admitted) == 0 {
		return nil
	}
	rows := make([]inboxRow, len(admitted))
	for i, msg := range admitted {
		if rows[i], err = msg.row(); err != nil {
			return err
		}
	}
	_, err = tx.StmtxContext(ctx, in.insertStmt).ExecContext(ctx, postgres.AsJSON(rows))
	return err
}

// inboxRow is a message as insertSQL reads it.
type inboxRow struct {
	Connection     string  `json:"connection"`
	Key            int64   `json:"key"`
	Generation     int64   `json:"generation"`
	Dedupe         *string `json:"dedupe"`
	MessageID      string  `json:"message_id"`
	ConversationID string  `json:"conversation_id"`
	SenderID       string  `json:"sender_id"`
	Text           string  `json:"text"`
	// Details is JSON, passed as a string because json_to_recordset rejects an escaped NUL in a nested object.
	Details string `json:"details"`
	Name    string `json:"name"`
	Private bool   `json:"private"`
}

// row gives the message its deduplication key: its ids, or failing that its position in a commit that may be retried.
func (msg incoming) row() (inboxRow, error) {
	details, err := json.Marshal(detailsOf(msg.Message))
	row := inboxRow{
		Connection: msg.connection.ID, Key: msg.connection.Key, Generation: msg.generation, MessageID: postgres.Text(msg.MessageID),
		ConversationID: postgres.Text(msg.ConversationID), SenderID: postgres.Text(msg.SenderID), Text: postgres.Text(msg.Text),
		Details: string(details), Name: postgres.Text(msg.ConversationName), Private: msg.Private,
	}
	if msg.MessageID != "" {
		row.Dedupe = new(fmt.Sprintf(`\x%x`, dedupeKey(msg.ConversationID, msg.MessageID)))
	} else if msg.commitID != "" {
		row.Dedupe = new(fmt.Sprintf(`\x%x`, sha256.Sum256(fmt.Appendf(nil, "%s %d", msg.commitID, msg.index))))
	}
	return row, err
}

// insertSQL stores the messages that are not duplicates, and updates the list of conversations. It holds a
// lock from taking ids until the commit, so ids become visible in order and a reader's cursor skips nothing.
var insertSQL = `
	WITH locked AS MATERIALIZED (
		SELECT ` + postgres.LockSQL("inbox") + `
	), given AS (
		SELECT nextval('message_ids') AS id, r.* FROM locked, json_to_recordset($1) AS r (connection text, key bigint, generation bigint, dedupe bytea,
			message_id text, conversation_id text, sender_id text, text text, details text, name text, private boolean)
	), stored AS (
		INSERT INTO inbox (id, connection, connection_key, generation, dedupe, message_id, conversation_id, sender_id, text, details)
		SELECT id, connection, key, generation, dedupe, message_id, conversation_id, sender_id, text, details::json FROM given ORDER BY id
		ON CONFLICT DO NOTHING RETURNING id, connection_key
	), announced AS (
		` + event.PublishSQL(event.Inbox, `SELECT connection_key, max(id)::text FROM stored GROUP BY connection_key`) + `
	)
	INSERT INTO conversations AS c (connection, conversation_id, name, private, last_id, last_text)
	SELECT DISTINCT ON (connection, conversation_id) connection, conversation_id, name, private, id, left(text, 200)
	FROM given JOIN stored USING (id) ORDER BY connection, conversation_id, id DESC
	ON CONFLICT (connection, conversation_id) DO UPDATE SET name = coalesce(nullif(excluded.name, ''), c.name),
		private = excluded.private, last_id = excluded.last_id, last_text = excluded.last_text, last_at = now()`
