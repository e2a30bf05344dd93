// Package audit records who did what. An event is written in the transaction of
// its action, so an action that cannot be recorded does not happen.
//
// A record keeps its own copy of the names that it needs, so it outlives its actor. changes.go says what a
// save changed, attempts.go bounds the records of refusals, and log.go reads the records in the words of words.go.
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
)

// Detail is further facts about an event. It must hold no secret.
type Detail map[string]any

// Record writes an event. The action is a noun and a verb, such as "connection.save", and needs a title in actions.go.
func Record(ctx context.Context, tx sqlx.ExecerContext, by access.Caller, action, target string, detail Detail) error {
	e, err := newEvent(by, action, target, detail)
	if err != nil {
		return err
	}
	return e.insert(ctx, tx, "")
}

// Refusal records that an agent was forbidden a call, and ignores any other error. Nothing was done, so it needs no transaction.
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
	// Times counts the equal attempts that the record stands for. LastAt is set if there were several.
	Times  int64      `db:"times" json:"times"`
	LastAt *time.Time `db:"last_at" json:"last_at"`
	Words  Words      `db:"-" json:"words"`
}

func newEvent(by access.Caller, action, target string, detail Detail) (e Event, err error) {
	e = Event{Actor: postgres.Text(by.Name), ActorKind: by.Kind, ActorLabel: postgres.Text(by.Label), Via: by.Via, Action: action, Target: postgres.Text(target)}
	if detail == nil {
		detail = Detail{}
	}
	e.Detail, err = json.Marshal(detail)
	e.describe()
	return e, err
}

func (e Event) insert(ctx context.Context, tx sqlx.ExecerContext, attemptGroup string) error {
	_, err := tx.ExecContext(ctx, `
		INSERT INTO audit_log (actor, actor_kind, actor_label, via, action, target, detail, search_text, attempt_group)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, nullif($9, ''))`,
		e.Actor, e.ActorKind, e.ActorLabel, postgres.AsJSON(e.Via), e.Action, e.Target, string(e.Detail), e.searchText(), attemptGroup)
	return err
}
