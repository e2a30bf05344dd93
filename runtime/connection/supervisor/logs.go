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
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// LogTopic is notified when lines are added to a connection's log.
const LogTopic = "log"

const (
	// maxLines is how many lines are kept for each connection.
	maxLines = 500
	// maxWaiting lines may wait for the database. More are dropped, since a log must never hold up a message.
	maxWaiting = 4096
)

// Logs keeps each connection's log.
type Logs struct {
	db      *postgres.DB
	log     *slog.Logger
	waiting chan waitingLine
}

// Line is a line of a connection's log. It may hold the connector's own words.
type Line struct {
	ID    int64     `db:"id" json:"id,string"`
	At    time.Time `db:"at" json:"at"`
	Level string    `db:"level" json:"level"`
	Text  string    `db:"text" json:"text"`
}

type waitingLine struct {
	Line
	Key int64 `json:"key"`
}

// NewLogs returns a journal, which stores nothing until Run.
func NewLogs(db *postgres.DB, log *slog.Logger) *Logs {
	return &Logs{db: db, log: log, waiting: make(chan waitingLine, maxWaiting)}
}

func (j *Logs) add(key int64, level slog.Level, text string) {
	select {
	case j.waiting <- waitingLine{Line{At: time.Now(), Level: strings.ToLower(level.String()), Text: postgres.Text(text)}, key}:
	default:
	}
}

// Run stores lines in batches until ctx ends.
func (j *Logs) Run(ctx context.Context) {
	var batch []waitingLine
	for tick := time.Tick(200 * time.Millisecond); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-tick:
		}
		for len(j.waiting) > 0 && len(batch) < maxWaiting {
			batch = append(batch, <-j.waiting)
		}
		if len(batch) == 0 {
			continue
		}
		if err := j.store(context.WithoutCancel(ctx), batch); postgres.Unavailable(err) {
			continue
		} else if err != nil {
			j.log.Error("storing connections' logs", "lines", len(batch), "error", err)
		}
		batch = nil
	}
}

func (j *Logs) store(ctx context.Context, batch []waitingLine) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var keys []int64
	for _, line := range batch {
		keys = append(keys, line.Key)
	}
	return j.db.Tx(ctx, func(tx *sqlx.Tx) error {
		existing, err := catalog.LockForInbox(ctx, tx, keys)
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
		return postgres.Notify(ctx, tx, LogTopic, "")
	})
}

// Lines is a page of a log, newest first.
type Lines struct {
	Lines []Line `json:"lines"`
	Next  string `json:"next"`
}

// Read returns a page of a connection's log.
func (j *Logs) Read(ctx context.Context, by access.Caller, id string, r page.Request) (list Lines, err error) {
	if err := by.Scope.Connections.Require(id); err != nil {
		return list, err
	}
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	connection, err := catalog.Get(ctx, j.db, id)
	if err != nil {
		return list, err
	}
	err = j.db.SelectContext(ctx, &list.Lines, `
		SELECT id, at, level, text FROM connection_logs WHERE connection_key = $1 AND id < $2 AND concat_ws(' ', level, text) ILIKE $4
		ORDER BY id DESC LIMIT $3`, connection.Key, before, r.Limit+1, r.Pattern())
	list.Lines, list.Next = page.Cut(r, list.Lines, func(l Line) int64 { return l.ID })
	return list, err
}
