package diagnostics

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// Failures and other lines are limited apart, so that a connection's successes never crowd out its failures.
const (
	// maxWaitingLines of each kind wait for a flush, for one connection. More are only counted.
	maxWaitingLines = 250
	// maxKeptLines of each kind are kept for a connection.
	maxKeptLines = 5000
)

type queuedLine struct {
	Key    int64     `json:"key"`
	At     time.Time `json:"at"`
	Failed bool      `json:"failed"`
	Text   string    `json:"text"`
	Path   string    `json:"path"`
}

// lineKind is a connection's failures, or its other lines.
type lineKind struct {
	key    int64
	failed bool
}

// lineQueue holds the lines that wait to be stored.
type lineQueue struct {
	mu    sync.Mutex
	lines []queuedLine
	// counts includes the lines that were left out.
	counts map[lineKind]int
	// unstored is a batch that the database did not take. Only Run uses it.
	unstored []queuedLine
}

// Trace queues a line.
func (r *Recorder) Trace(line driver.TraceLine) {
	q, kind := &r.service.lines, lineKind{r.key, line.Failed}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.counts == nil {
		q.counts = map[lineKind]int{}
	}
	if q.counts[kind]++; q.counts[kind] <= maxWaitingLines {
		q.lines = append(q.lines, queuedLine{r.key, time.Now(), line.Failed, postgres.Text(line.Text), postgres.Text(line.Path)})
	}
	r.service.waiting.Raise()
}

// take empties the queue. For each kind that overflowed, it adds a line that says by how many.
func (q *lineQueue) take() []queuedLine {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines := q.lines
	for kind, count := range q.counts {
		if count > maxWaitingLines {
			what := map[bool]string{false: "calls and requests", true: "failures"}[kind.failed]
			text := fmt.Sprintf("left out: %d more %s, which came faster than the trace is stored", count-maxWaitingLines, what)
			lines = append(lines, queuedLine{Key: kind.key, At: time.Now(), Failed: kind.failed, Text: text})
		}
	}
	q.lines, q.counts = nil, nil
	return lines
}

func (s *Service) storeLines(ctx context.Context) error {
	batch := s.lines.unstored
	if len(batch) == 0 {
		batch = s.lines.take()
	} else {
		s.waiting.Raise() // for the lines that have come since
	}
	if len(batch) == 0 {
		return nil
	}
	err := s.config.DB.Tx(ctx, func(tx *sqlx.Tx) error { return s.insertLines(ctx, tx, batch) })
	if s.lines.unstored = nil; err != nil && worthRetrying(ctx, err) {
		s.lines.unstored = batch
	}
	return err
}

func (s *Service) insertLines(ctx context.Context, tx *sqlx.Tx, batch []queuedLine) error {
	wanted := map[int64]bool{}
	for _, line := range batch {
		wanted[line.Key] = true
	}
	existing, err := catalog.Lock(ctx, tx, slices.Collect(maps.Keys(wanted)))
	if err != nil {
		return err
	}
	keys := slices.Collect(maps.Keys(existing))
	if _, err := tx.ExecContext(ctx, `
		INSERT INTO trace_lines (connection_key, at, failed, text, path, replica)
		SELECT l.*, $3::text FROM json_to_recordset($1) AS l (key bigint, at timestamptz, failed boolean, text text, path text) WHERE key = ANY($2)`,
		postgres.AsJSON(batch), pq.Array(keys), postgres.Text(s.config.Replica)); err != nil {
		return err
	}
	// Another replica may be deleting the same lines. Waiting for it could deadlock.
	if _, err := tx.ExecContext(ctx, `
		DELETE FROM trace_lines WHERE (connection_key, id) IN (
			SELECT connection_key, id FROM trace_lines JOIN (
				SELECT key, kind, (
					SELECT id FROM trace_lines WHERE connection_key = key AND failed = kind ORDER BY id DESC OFFSET $2 LIMIT 1
				) AS newest_dropped FROM unnest($1::bigint[]) AS key, unnest(ARRAY[false, true]) AS kind OFFSET 0
			) cut ON connection_key = key AND failed = kind AND id <= newest_dropped FOR UPDATE OF trace_lines SKIP LOCKED)`,
		pq.Array(keys), maxKeptLines); err != nil {
		return err
	}
	return event.Publish(ctx, tx, event.ForConnections(event.Log, keys...)...)
}
