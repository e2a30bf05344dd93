package diagnostics

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

const (
	// KeptDays is how long a crashed input is kept. It is the least for which messages can be kept.
	KeptDays = 7
	// maxCrashes are kept for a connection.
	maxCrashes = 5
	// maxInputSize is the default limit of an envelope. A crash on a larger one is kept without it.
	maxInputSize = 4 << 20
	// maxWaitingBytes of inputs wait for a flush. A crash beyond that is kept without its input too.
	maxWaitingBytes = 32 << 20
)

// queuedCrash stands for one or more crashes on the same input.
type queuedCrash struct {
	from  *Recorder
	op    abi.Op
	cause string
	at    time.Time
	times int
	size  int
	// envelope is nil if it is not kept.
	envelope []byte
}

// crashQueue holds the crashes that wait to be stored, oldest first.
type crashQueue struct {
	mu      sync.Mutex
	waiting []*queuedCrash
}

// Crashed counts a crash, and queues its input.
func (r *Recorder) Crashed(crash driver.Crash) {
	if c := r.figures[crash.Op]; c != nil {
		c.crashes.Add(1)
	}
	q := &r.service.crashes
	q.mu.Lock()
	defer q.mu.Unlock()
	defer r.service.waiting.Raise()
	ofConnection, waitingBytes := 0, 0
	for _, earlier := range q.waiting {
		if earlier.from == r && bytes.Equal(earlier.envelope, crash.Envelope) {
			earlier.at, earlier.cause, earlier.times = time.Now(), crash.Cause, earlier.times+1
			return
		}
		if waitingBytes += len(earlier.envelope); earlier.from.key == r.key {
			ofConnection++
		}
	}
	if ofConnection >= maxCrashes {
		oldest := slices.IndexFunc(q.waiting, func(c *queuedCrash) bool { return c.from.key == r.key })
		waitingBytes -= len(q.waiting[oldest].envelope)
		q.waiting = slices.Delete(q.waiting, oldest, oldest+1)
	}
	queued := &queuedCrash{from: r, op: crash.Op, cause: crash.Cause, at: time.Now(), times: 1, size: len(crash.Envelope)}
	if queued.size <= min(maxInputSize, maxWaitingBytes-waitingBytes) {
		queued.envelope = bytes.Clone(crash.Envelope)
	}
	q.waiting = append(q.waiting, queued)
}

// storeCrashes stores the crashes that wait now. If the database is unavailable, they go on waiting.
func (s *Service) storeCrashes(ctx context.Context) error {
	q := &s.crashes
	q.mu.Lock()
	batch := q.waiting
	q.waiting = nil
	q.mu.Unlock()
	for i, crash := range batch {
		if err := s.config.DB.Tx(ctx, func(tx *sqlx.Tx) error { return s.insertCrash(ctx, tx, crash) }); err != nil {
			if !worthRetrying(ctx, err) {
				i++
			}
			q.putBack(batch[i:])
			return err
		}
	}
	return nil
}

// putBack returns crashes to the front of the queue, as far as its limits allow.
func (q *crashQueue) putBack(crashes []*queuedCrash) {
	q.mu.Lock()
	defer q.mu.Unlock()
	all, counts, size := slices.Concat(crashes, q.waiting), map[int64]int{}, 0
	q.waiting = nil
	for _, crash := range slices.Backward(all) {
		if counts[crash.from.key]++; counts[crash.from.key] > maxCrashes {
			continue
		}
		if size += len(crash.envelope); size > maxWaitingBytes {
			crash.envelope = nil
		}
		q.waiting = append(q.waiting, crash)
	}
	slices.Reverse(q.waiting)
}

// binding is what an input is sealed with. maintenance's sealedColumns has it in SQL.
func binding(key int64, op abi.Op) []string {
	return []string{"crash", strconv.FormatInt(key, 10), string(op)}
}

func (s *Service) insertCrash(ctx context.Context, tx *sqlx.Tx, crash *queuedCrash) error {
	key := crash.from.key
	existing, err := catalog.Lock(ctx, tx, []int64{key})
	if _, exists := existing[key]; err != nil || !exists {
		return err
	}
	// Replicas take turns, so that each sees the rows of the other.
	if err := postgres.Lock(ctx, tx, "crashed inputs", key); err != nil {
		return err
	}
	same, err := s.findSameInput(ctx, tx, crash)
	if err != nil {
		return err
	}
	unscreened := fromPlatform(crash.op) && !admitsEveryone(existing[key].Admission.V)
	if same != 0 {
		_, err = tx.ExecContext(ctx, `UPDATE crashed_inputs SET at = $3, times = times + $4, cause = $5 WHERE connection_key = $1 AND id = $2`,
			key, same, crash.at, crash.times, postgres.Text(crash.cause))
	} else {
		var sealed any
		if crash.envelope != nil {
			sealed = s.config.Vault.Seal(crash.envelope, binding(key, crash.op)...)
		}
		_, err = tx.ExecContext(ctx, `
			INSERT INTO crashed_inputs (connection_key, at, times, op, version, digest, cause, unscreened, size, sealed)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
			key, crash.at, crash.times, crash.op, crash.from.version, crash.from.digest, postgres.Text(crash.cause), unscreened, crash.size, sealed)
	}
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		DELETE FROM crashed_inputs WHERE connection_key = $1 AND id IN (
			SELECT id FROM crashed_inputs WHERE connection_key = $1 ORDER BY at DESC, id DESC OFFSET $2)`, key, maxCrashes); err != nil {
		return err
	}
	return event.Publish(ctx, tx, event.ForConnections(event.Log, key)...)
}

// findSameInput returns the id of an earlier crash of this version on this input, or 0. It compares the inputs
// themselves, since a stored hash would let a guess at one be tested.
func (s *Service) findSameInput(ctx context.Context, tx *sqlx.Tx, crash *queuedCrash) (int64, error) {
	var rows []struct {
		ID     int64
		Sealed []byte
	}
	err := tx.SelectContext(ctx, &rows, `
		SELECT id, sealed FROM crashed_inputs WHERE connection_key = $1 AND op = $2 AND digest = $3 AND size = $4 AND sealed IS NOT NULL`,
		crash.from.key, crash.op, crash.from.digest, crash.size)
	for _, row := range rows {
		if envelope, err := s.config.Vault.Unseal(row.Sealed, binding(crash.from.key, crash.op)...); err == nil && bytes.Equal(envelope, crash.envelope) {
			return row.ID, nil
		}
	}
	return 0, err
}

// fromPlatform reports whether an op's input may hold messages whose senders the host does not know yet.
func fromPlatform(op abi.Op) bool {
	return op == abi.OpWebhook || op == abi.OpFetched || op == abi.OpSocket || op == abi.OpStream
}

// admitsEveryone asks about a message in a group, whose empty ids are on no list.
func admitsEveryone(admission catalog.Admission) bool { return admission.Admits(abi.Message{}) }
