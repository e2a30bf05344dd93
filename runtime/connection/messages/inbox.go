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
	"errors"
	"log/slog"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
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
