package diagnostics

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

const (
	// traceTopic is notified when a trace starts or is stopped.
	traceTopic = "traces"

	defaultMinutes, maxMinutes = 5, 60
)

// Tracing reports whether the connection is being traced. While no connection is, it reads one pointer.
func (r *Recorder) Tracing() bool {
	traced := r.service.traced.Load()
	if traced == nil {
		return false
	}
	end, found := (*traced)[r.key]
	return found && time.Now().Before(end)
}

func (s *Service) followTraces(ctx context.Context) {
	changed, cancel := s.config.DB.Watch(traceTopic)
	defer cancel()
	for more := true; more; more = changed.Wait(ctx) {
		s.refreshTraces(ctx)
	}
}

// refreshTraces reads which connections are traced. If that fails, the notifier's next poll repeats it.
func (s *Service) refreshTraces(ctx context.Context) {
	s.refreshing.Lock()
	defer s.refreshing.Unlock()
	var rows []struct {
		Key     int64
		Seconds float64
	}
	// The time that is left does not depend on how well this replica's clock agrees with the database's.
	if err := s.config.DB.SelectContext(ctx, &rows, `
		SELECT connection_key AS key, extract(epoch FROM ends_at - now()) AS seconds FROM connection_traces WHERE ends_at > now()`); err != nil {
		postgres.LogUnexpected(ctx, s.config.Log.Warn, "reading which connections are traced", err)
		return
	}
	traced := map[int64]time.Time{}
	for _, row := range rows {
		traced[row.Key] = time.Now().Add(time.Duration(row.Seconds * float64(time.Second)))
	}
	if len(traced) == 0 {
		s.traced.Store(nil)
	} else {
		s.traced.Store(&traced)
	}
}

// TraceRequest starts a trace.
type TraceRequest struct {
	// Minutes is 5 by default, and at most 60.
	Minutes *int `json:"minutes,omitempty"`
}

// TraceState says whether a connection is being traced.
type TraceState struct {
	// EndsAt is null, and SecondsLeft 0, if it is not.
	EndsAt      *time.Time `db:"ends_at" json:"ends_at"`
	SecondsLeft int        `db:"seconds_left" json:"seconds_left"`
}

const stateColumns = `ends_at, coalesce(ceil(extract(epoch FROM ends_at - now()))::int, 0) AS seconds_left`

// hold returns a connection in the caller's scope, and keeps it from being deleted until q's transaction ends.
func hold(ctx context.Context, q sqlx.QueryerContext, by access.Caller, id string) (*catalog.Connection, error) {
	if err := by.Scope.Connections.Require(id); err != nil {
		return nil, err
	}
	return catalog.Hold(ctx, q, id)
}

// StartTrace traces a connection on every replica, from now for the minutes asked. It also sets a running trace's end.
func (s *Service) StartTrace(ctx context.Context, by access.Caller, id string, r TraceRequest) (state TraceState, err error) {
	minutes := defaultMinutes
	if r.Minutes != nil {
		minutes = *r.Minutes
	}
	if minutes < 1 || minutes > maxMinutes {
		return state, fault.Request("minutes", `"minutes" must be a whole number from 1 to %d`, maxMinutes)
	}
	err = s.switchTrace(ctx, by, id, func(tx *sqlx.Tx, key int64) error {
		if err := tx.GetContext(ctx, &state, `
			INSERT INTO connection_traces VALUES ($1, now() + $2 * interval '1 minute')
			ON CONFLICT (connection_key) DO UPDATE SET ends_at = excluded.ends_at RETURNING `+stateColumns, key, minutes); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "connection.trace", id, audit.Detail{"minutes": minutes})
	})
	return state, err
}

// StopTrace ends a connection's trace early, if it has one. Its lines stay.
func (s *Service) StopTrace(ctx context.Context, by access.Caller, id string) error {
	return s.switchTrace(ctx, by, id, func(tx *sqlx.Tx, key int64) error {
		var running bool
		err := tx.GetContext(ctx, &running, `DELETE FROM connection_traces WHERE connection_key = $1 RETURNING ends_at > now()`, key)
		if err != nil || !running {
			return postgres.IfNoRows(err, nil)
		}
		return audit.Record(ctx, tx, by, "connection.trace_stop", id, nil)
	})
}

func (s *Service) switchTrace(ctx context.Context, by access.Caller, id string, change func(tx *sqlx.Tx, key int64) error) error {
	err := s.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		connection, err := hold(ctx, tx, by, id)
		if err != nil {
			return err
		}
		if err := change(tx, connection.Key); err != nil {
			return err
		}
		if err := postgres.Notify(ctx, tx, traceTopic, ""); err != nil {
			return err
		}
		return event.Publish(ctx, tx, event.ForConnections(event.Log, connection.Key)...)
	})
	if err == nil {
		// The caller's next request to this replica must not overtake the notification.
		s.refreshTraces(ctx)
	}
	return err
}

// TraceLine describes one call or request.
type TraceLine struct {
	ID      int64     `db:"id" json:"id,string"`
	At      time.Time `db:"at" json:"at"`
	Replica string    `db:"replica" json:"replica"`
	Failed  bool      `db:"failed" json:"failed"`
	Text    string    `db:"text" json:"text"`
	// Path is a request's path. It is empty for a caller who may not read messages, and in a tool call.
	Path string `db:"path" json:"path"`
}

// Trace is a page of a connection's trace, newest first.
type Trace struct {
	TraceState
	Lines []TraceLine `json:"lines"`
	Next  string      `json:"next"`
}

// ReadTrace returns whether a connection is being traced, and a page of the lines of its traces.
func (s *Service) ReadTrace(ctx context.Context, by access.Caller, id string, r page.Request) (t Trace, err error) {
	connection, err := s.config.Catalog.Get(ctx, by, id)
	if err != nil {
		return t, err
	}
	before, err := r.Descending()
	if err != nil {
		return t, err
	}
	secrets, err := s.config.Catalog.Guard(ctx)
	if err != nil {
		return t, err
	}
	if err := s.config.DB.GetContext(ctx, &t.TraceState, `
		SELECT `+stateColumns+` FROM (SELECT max(ends_at) AS ends_at FROM connection_traces WHERE connection_key = $1 AND ends_at > now()) running`,
		connection.Key); err != nil {
		return t, err
	}
	// A search must not find what its caller is not shown.
	err = s.config.DB.SelectContext(ctx, &t.Lines, `
		SELECT * FROM (
			SELECT id, at, replica, failed, text, CASE WHEN $5 THEN path ELSE '' END AS path FROM trace_lines WHERE connection_key = $1 AND id < $2
		) shown WHERE concat_ws(' ', CASE WHEN failed THEN 'failed' END, text, path, replica) ~ $4 ORDER BY id DESC LIMIT $3`,
		connection.Key, before, r.Limit+1, r.Pattern(), by.Can(access.MessagesRead))
	t.Lines, t.Next = page.Cut(r, t.Lines, func(line TraceLine) int64 { return line.ID })
	for i := range t.Lines {
		t.Lines[i].Path = secrets.RedactString(t.Lines[i].Path)
	}
	return t, err
}
