package control

import (
	"context"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// RestartCause is what asked for a restart.
type RestartCause string

// The causes.
const (
	CauseRequest RestartCause = "request" // the panel, the API or restart_gateway
	CauseUpdate  RestartCause = "update"
	CauseSignal  RestartCause = "signal"
)

// RestartState is the stage that a restart has reached.
type RestartState string

// The states.
const (
	RestartWaiting   RestartState = "waiting"
	RestartCancelled RestartState = "cancelled"
	Restarting       RestartState = "restarting"
	// Restarted is not stored. It is Restarting once a later replica of the same name is running.
	Restarted RestartState = "restarted"
)

// RestartView is a restart of one replica.
type RestartView struct {
	ID      string `db:"id" json:"id"`
	Replica string `db:"replica_name" json:"replica"`
	// Here says that it is the replica that answers this request.
	Here    bool         `db:"here" json:"here"`
	Cause   RestartCause `db:"cause" json:"cause"`
	AskedBy string       `db:"asked_by" json:"asked_by"`
	AskedAt time.Time    `db:"asked_at" json:"asked_at"`
	// At Deadline a request is cancelled. A restart with another cause goes ahead.
	Deadline time.Time    `db:"deadline" json:"deadline"`
	State    RestartState `db:"state" json:"state"`
	// Pausing says that the replica starts no turns at present.
	Pausing bool   `db:"pausing" json:"pausing"`
	HeldBy  []Work `db:"-" json:"held_by"`
	// Reason says why it was cancelled, or that it cut work short.
	Reason  string     `db:"reason" json:"reason"`
	EndedAt *time.Time `db:"ended_at" json:"ended_at,omitempty"`
}

// Work is something that holds a restart.
type Work struct {
	Kind  WorkKind  `json:"kind"`
	Since time.Time `json:"since"`
	RunID string    `json:"run_id,omitempty"`
	// Chat is absent if the work has none, or the caller may not see it.
	Chat *session.NamedChat `json:"chat,omitempty"`
}

// RestartList has the waiting restarts, oldest first, and then the last one that ended.
type RestartList struct {
	Restarts []RestartView `json:"restarts"`
}

var restartEvent = event.Event{Kind: event.Setting, Subject: "restart/"}

func (l *Lifecycle) recordRestart(ctx context.Context, id string, cause RestartCause, askedBy string) error {
	replica, err := l.config.Keeper.Replica(ctx)
	if err != nil {
		return err
	}
	return l.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if _, err := tx.ExecContext(ctx, `
			INSERT INTO restarts (id, replica, replica_name, cause, asked_by, deadline)
			VALUES ($1, $2, coalesce((SELECT name FROM replicas WHERE id = $2), ''), $3, $4, now() + $5 * interval '1 second')`,
			id, replica, cause, postgres.Text(askedBy), l.config.DrainTimeout.Seconds()); err != nil {
			return err
		}
		return event.Publish(ctx, tx, restartEvent)
	})
}

var errNotWaiting = fault.New(fault.Conflict, "not_waiting", "this restart is not waiting any more; it has begun, or was cancelled")

func endRestart(ctx context.Context, tx *sqlx.Tx, id string, state RestartState, reason string) error {
	if err := tx.GetContext(ctx, &id, `
		UPDATE restarts SET state = $2, reason = $3, ended_at = now(), pausing = false, work = '[]' WHERE id = $1 AND state = 'waiting' RETURNING id`,
		id, state, postgres.Text(reason)); err != nil {
		return postgres.IfNoRows(err, errNotWaiting)
	}
	return event.Publish(ctx, tx, restartEvent)
}

// Restarts lists the restarts of every replica.
func (l *Lifecycle) Restarts(ctx context.Context, by access.Caller) (RestartList, error) {
	list := RestartList{Restarts: []RestartView{}}
	var rows []struct {
		RestartView
		Work  postgres.JSON[[]work] `db:"work"`
		Alive bool                  `db:"alive"`
		Back  bool                  `db:"back"`
	}
	replica, err := l.config.Keeper.Replica(ctx)
	if err != nil {
		return list, err
	}
	if err := l.config.DB.SelectContext(ctx, &rows, `
		WITH known AS (
			SELECT id, replica_name, cause, asked_by, asked_at, deadline, state, pausing, work, reason, ended_at, replica IN `+lease.LiveReplicasSQL+` AS alive,
				replica = $1 AS here, EXISTS (SELECT FROM replicas WHERE name = replica_name AND started_at > ended_at) AS back
			FROM restarts)
		(SELECT * FROM known WHERE state = 'waiting' AND alive ORDER BY asked_at)
		UNION ALL (SELECT * FROM known WHERE state <> 'waiting' OR NOT alive ORDER BY coalesce(ended_at, asked_at) DESC LIMIT 1)`, replica); err != nil {
		return list, err
	}
	for _, row := range rows {
		if row.State == RestartWaiting && !row.Alive {
			row.State, row.Reason, row.Pausing, row.Work.V = RestartCancelled, "the replica stopped or lost its database while it waited", false, nil
		} else if row.State == Restarting && row.Back {
			row.State = Restarted
		}
		if row.HeldBy, err = l.describeWork(ctx, by, row.Work.V); err != nil {
			return list, err
		}
		list.Restarts = append(list.Restarts, row.RestartView)
	}
	return list, nil
}

func (l *Lifecycle) describeWork(ctx context.Context, by access.Caller, stored []work) ([]Work, error) {
	var ids []string
	for _, w := range stored {
		if by.Can(access.SessionsRead) {
			ids = append(ids, w.Chat)
		}
	}
	chats, err := l.config.Sessions.NamedChats(ctx, by, ids)
	if err != nil {
		return nil, err
	}
	secrets, err := l.config.Catalog.Guard(ctx)
	if err != nil {
		return nil, err
	}
	for _, chat := range chats {
		chat.ConversationName = secrets.RedactString(chat.ConversationName)
	}
	described := make([]Work, len(stored))
	for i, w := range stored {
		if described[i] = (Work{Kind: w.Kind, Since: w.Since, Chat: chats[w.Chat]}); w.Kind == WorkTurn {
			described[i].RunID = w.ID
		}
	}
	return described, nil
}

// CancelRestart ends a waiting restart of any replica. An update that waits for it is rolled back.
func (l *Lifecycle) CancelRestart(ctx context.Context, by access.Caller, id string) error {
	return l.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := endRestart(ctx, tx, id, RestartCancelled, by.Name+" cancelled it"); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "host.restart_cancel", id, nil)
	})
}

// StopTurn stops a turn that holds a waiting restart. An admin may also stop one in a chat that they cannot see.
func (l *Lifecycle) StopTurn(ctx context.Context, by access.Caller, id, runID string) error {
	if !by.IsAdmin() {
		if _, err := l.config.Sessions.VisibleRun(ctx, by, runID); err != nil {
			return err
		}
	}
	return l.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		var awaited postgres.JSON[[]work]
		if err := tx.GetContext(ctx, &awaited, `SELECT work FROM restarts WHERE id = $1 AND state = 'waiting'`, id); err != nil {
			return postgres.IfNoRows(err, errNotWaiting)
		} else if !slices.ContainsFunc(awaited.V, work{Kind: WorkTurn, ID: runID}.is) {
			return fault.New(fault.Conflict, "conflict", "this turn does not hold the restart; it may have ended")
		}
		if err := l.config.Sessions.Cancel(ctx, tx, runID, "stopped by "+by.Name+" for a restart"); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "run.cancel", runID, audit.Detail{"restart": id})
	})
}
