// Package audit records who did what. An event is written in the transaction of
// its action, so an action that cannot be recorded does not happen.
package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Detail is further facts about an event. It must hold no secret.
type Detail map[string]any

// Record writes an event. The action is a noun and a verb, such as "connection.save".
func Record(ctx context.Context, tx sqlx.ExecerContext, by access.Caller, action, target string, detail Detail) error {
	if detail == nil {
		detail = Detail{}
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO audit_log (actor, actor_kind, actor_label, via, action, target, detail) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
		postgres.Text(by.Name), by.Kind, postgres.Text(by.Label), postgres.AsJSON(by.Via), action, postgres.Text(target), postgres.AsJSON(detail))
	return err
}

// Refusal records that a caller was forbidden something, and ignores any other error.
// It is the one place where refusals are audited. Nothing was done, so it needs no transaction.
func Refusal(ctx context.Context, db sqlx.ExecerContext, by access.Caller, action, target string, cause error, detail Detail) error {
	refusal, ok := errors.AsType[*fault.Error](cause)
	if !ok || refusal.Kind != fault.Forbidden {
		return nil
	}
	facts := Detail{"reason": refusal.Code}
	maps.Copy(facts, detail)
	return Record(ctx, db, by, action, fmt.Sprintf("%.80s", target), facts)
}

// Event is a recorded action.
type Event struct {
	ID    int64     `db:"id" json:"id,string"`
	At    time.Time `db:"at" json:"at"`
	Actor string    `db:"actor" json:"actor"`
	// ActorKind tells an operator from another party of the same name.
	ActorKind access.Kind `db:"actor_kind" json:"actor_kind"`
	// ActorLabel is the person for whom a local agent acted.
	ActorLabel string          `db:"actor_label" json:"actor_label"`
	Via        access.Via      `db:"-" json:"via"`
	Action     string          `db:"action" json:"action"`
	Target     string          `db:"target" json:"target"`
	Detail     json.RawMessage `db:"detail" json:"detail"`
}

// Events is a page of the log, newest first.
type Events struct {
	Events []Event `json:"events"`
	Next   string  `json:"next"`
}

// Log reads the events.
type Log struct{ db *postgres.DB }

// NewLog returns the log in db.
func NewLog(db *postgres.DB) *Log { return &Log{db} }

// List returns a page of events.
func (l *Log) List(ctx context.Context, r page.Request) (list Events, err error) {
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	var rows []struct {
		Event
		StoredVia postgres.JSON[access.Via] `db:"via"`
	}
	err = l.db.SelectContext(ctx, &rows, `
		SELECT id, at, actor, actor_kind, actor_label, via, action, target, detail FROM audit_log
		WHERE id < $1 AND concat_ws(' ', actor, action, target) ILIKE $3 ORDER BY id DESC LIMIT $2`, before, r.Limit+1, r.Pattern())
	for _, row := range rows {
		row.Via = row.StoredVia.V
		list.Events = append(list.Events, row.Event)
	}
	list.Events, list.Next = page.Cut(r, list.Events, func(e Event) int64 { return e.ID })
	return list, err
}
