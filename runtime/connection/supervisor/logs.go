package supervisor

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// LogTopic is notified when lines are added to a connection's log.
const LogTopic = string(event.Log)

const (
	// maxLines is how many lines are kept for each connection.
	maxLines = 500
	// maxQueued lines may wait for the database. More are dropped, since logging must never delay a message.
	maxQueued = 4096
)

// Logs keeps each connection's log.
type Logs struct {
	db    *postgres.DB
	log   *slog.Logger
	queue chan queuedLine
}

// Line is a line of a connection's log. It may quote the connector.
type Line struct {
	ID    int64     `db:"id" json:"id,string"`
	At    time.Time `db:"at" json:"at"`
	Level string    `db:"level" json:"level"`
	Text  string    `db:"text" json:"text"`
}

type queuedLine struct {
	Line
	Key int64 `json:"key"`
}

// NewLogs returns the logs, which store nothing until Run.
func NewLogs(db *postgres.DB, log *slog.Logger) *Logs {
	return &Logs{db: db, log: log, queue: make(chan queuedLine, maxQueued)}
}

func (l *Logs) add(key int64, level slog.Level, text string) {
	select {
	case l.queue <- queuedLine{Line{At: time.Now(), Level: strings.ToLower(level.String()), Text: postgres.Text(text)}, key}:
	default:
	}
}

// Run stores lines in batches until ctx ends.
func (l *Logs) Run(ctx context.Context) {
	var batch []queuedLine
	for ctx.Err() == nil {
		// The lines that are queued when ctx ends are still stored.
		postgres.Sleep(ctx, 200*time.Millisecond)
		for len(l.queue) > 0 && len(batch) < maxQueued {
			batch = append(batch, <-l.queue)
		}
		if len(batch) == 0 {
			continue
		}
		err := l.store(context.WithoutCancel(ctx), batch)
		if err != nil {
			l.log.Error("storing connections' logs", "error", err)
		}
		if !postgres.Unavailable(err) {
			batch = nil
		}
	}
}

func (l *Logs) store(ctx context.Context, batch []queuedLine) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var keys []int64
	for _, line := range batch {
		keys = append(keys, line.Key)
	}
	return l.db.Tx(ctx, func(tx *sqlx.Tx) error {
		existing, err := catalog.Lock(ctx, tx, keys)
		if err != nil {
			return err
		}
		keys = slices.Collect(maps.Keys(existing))
		if _, err := tx.ExecContext(ctx, `
			INSERT INTO connection_logs (connection_key, at, level, text)
			SELECT * FROM json_to_recordset($1) AS l (key bigint, at timestamptz, level text, text text) WHERE key = ANY($2)`,
			postgres.AsJSON(batch), pq.Array(keys)); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `
			DELETE FROM connection_logs USING (
				SELECT key, (SELECT id FROM connection_logs WHERE connection_key = key ORDER BY id DESC OFFSET $2 LIMIT 1) AS newest_dropped
				FROM unnest($1::bigint[]) AS key OFFSET 0
			) cut WHERE connection_key = key AND id <= newest_dropped`, pq.Array(keys), maxLines); err != nil {
			return err
		}
		return event.Publish(ctx, tx, event.ForConnections(event.Log, keys...)...)
	})
}

// Lines is a page of a log, newest first.
type Lines struct {
	Lines []Line `json:"lines"`
	Next  string `json:"next"`
}

// Read returns a page of a connection's log.
func (l *Logs) Read(ctx context.Context, by access.Caller, id string, r page.Request) (list Lines, err error) {
	if err := by.Scope.Connections.Require(id); err != nil {
		return list, err
	}
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	connection, err := catalog.Get(ctx, l.db, id)
	if err != nil {
		return list, err
	}
	err = l.db.SelectContext(ctx, &list.Lines, `
		SELECT id, at, level, text FROM connection_logs WHERE connection_key = $1 AND id < $2 AND concat_ws(' ', level, text) ~ $4
		ORDER BY id DESC LIMIT $3`, connection.Key, before, r.Limit+1, r.Pattern())
	list.Lines, list.Next = page.Cut(r, list.Lines, func(line Line) int64 { return line.ID })
	return list, err
}
