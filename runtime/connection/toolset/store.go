package toolset

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// Topic is notified with a connection's id when its toolset has a new version.
const Topic = string(event.Toolset)

// maxAudited is how many changes one audit event lists.
const maxAudited = 200

// Store keeps the toolsets in the database.
type Store struct{ DB *postgres.DB }

// Head is what is known of a stored toolset without reading its content. Its Revision is empty if there is none.
type Head struct {
	Revision string `db:"revision"`
	// Source names the settings and the module that gave the operations.
	Source    string    `db:"source"`
	CheckedAt time.Time `db:"checked_at"`
	// Failed is set if the latest read, on any replica, has failed.
	Failed bool `db:"failed"`
	// Now is the database's time, which all replicas share.
	Now time.Time `db:"now"`
}

// Age is how long ago the last successful read began.
func (h Head) Age() time.Duration { return h.Now.Sub(h.CheckedAt) }

// Head returns the head of a connection's toolset.
func (s Store) Head(ctx context.Context, connection int64) (head Head, err error) {
	err = s.DB.GetContext(ctx, &head, `
		SELECT coalesce(revision, '') AS revision, coalesce(source, '') AS source, coalesce(checked_at, now) AS checked_at, now,
			coalesce(failed_at > checked_at, false) AS failed
		FROM clock_timestamp() AS now LEFT JOIN toolsets ON connection_key = $1`, connection)
	return head, err
}

// Evidence returns what was saved with a revision as its Reading.Evidence, or nil if the toolset has changed since.
func (s Store) Evidence(ctx context.Context, connection int64, head Head) (evidence []byte, err error) {
	err = s.DB.GetContext(ctx, &evidence, `SELECT (SELECT evidence FROM toolsets WHERE connection_key = $1 AND revision = $2 AND source = $3)`,
		connection, head.Revision, head.Source)
	return evidence, err
}

// Load returns the present version of a connection's toolset, or sql.ErrNoRows.
func (s Store) Load(ctx context.Context, connection int64) (*Set, error) {
	stored, err := load(ctx, s.DB, connection)
	if err != nil {
		return nil, err
	}
	return stored.set(stored.version, stored.revision), nil
}

type storedToolset struct {
	content
	version  int64
	revision string
}

func load(ctx context.Context, q sqlx.QueryerContext, connection int64) (stored storedToolset, err error) {
	var encoded []byte
	err = q.QueryRowxContext(ctx, `SELECT version, revision, content FROM toolsets WHERE connection_key = $1`, connection).
		Scan(&stored.version, &stored.revision, &encoded)
	if err == nil {
		err = abi.Unmarshal(encoded, &stored.content)
	}
	return stored, err
}

// Confirm records that a read, which began at head.Now, found the source as it was.
func (s Store) Confirm(ctx context.Context, connection int64, head Head) error {
	_, err := s.DB.ExecContext(ctx, `UPDATE toolsets SET checked_at = greatest(checked_at, $4) WHERE connection_key = $1 AND revision = $2 AND source = $3`,
		connection, head.Revision, head.Source, head.Now)
	return err
}

// NoteFailure records that a read, which began at head.Now, has failed.
func (s Store) NoteFailure(ctx context.Context, connection int64, head Head) error {
	_, err := s.DB.ExecContext(ctx, `UPDATE toolsets SET failed_at = greatest(failed_at, $2) WHERE connection_key = $1`, connection, head.Now)
	return err
}

// Reading is a connector's answer.
type Reading struct {
	Offered abi.Toolset
	// Source and Began become the head's Source and CheckedAt.
	Source string
	Began  time.Time
	// Evidence is what the caller needs to tell, without asking the connector, that the answer would be the same.
	Evidence []byte
}

// ErrSavedAgain means that a reading was made with settings that have been replaced.
var ErrSavedAgain = errors.New("the connection was saved again")

// Save takes in a reading, unless one that began later is stored. The first is accepted whole. It returns the changes that are newly held.
func (s Store) Save(ctx context.Context, connection catalog.Fingerprint, reading Reading) (held []Change, err error) {
	// Vetting and comparing may take seconds, so they are done outside the transaction, and again if another write came first.
	for {
		stored, err := load(ctx, s.DB, connection.Key)
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			return nil, err
		}
		offered, err := vet(ctx, reading.Offered.Normalized(), stored.Offered.Operations)
		if err != nil {
			return nil, err
		}
		next, changed := stored.content, stored.revision == "" || !reflect.DeepEqual(offered, stored.Offered)
		var changes []Change
		if stored.revision == "" {
			next.Offered = offered
			next.accept(nil)
		} else if changed {
			next.offer(offered)
			changes = Compare(stored.Offered.Operations, offered.Operations)
		}
		err = s.DB.Tx(ctx, func(tx *sqlx.Tx) error {
			if err := lock(ctx, tx, connection, stored.revision); err != nil {
				return err
			}
			var overtaken bool
			if err := tx.GetContext(ctx, &overtaken, `SELECT coalesce((SELECT source = $2 AND checked_at > $3 FROM toolsets WHERE connection_key = $1 FOR UPDATE), false)`,
				connection.Key, reading.Source, reading.Began); err != nil || overtaken {
				return err
			}
			if changed {
				held = newlyHeld(stored.Held, next.Held)
				detail := audit.Detail{"operations": len(offered.Operations), "held": len(next.Held)}
				if err := write(ctx, tx, access.Host, "toolset.change", connection, next, changes, detail); err != nil {
					return err
				}
			}
			_, err := tx.ExecContext(ctx, `UPDATE toolsets SET source = $2, evidence = $3, checked_at = $4 WHERE connection_key = $1`,
				connection.Key, reading.Source, append([]byte{}, reading.Evidence...), reading.Began)
			return err
		})
		if !errors.Is(err, errChanged) {
			return held, err
		}
	}
}

func newlyHeld(before, after []Change) []Change {
	known := map[Change]bool{}
	for _, change := range before {
		known[change] = true
	}
	return slices.DeleteFunc(slices.Clone(after), func(change Change) bool { return known[change] })
}

var errChanged = fault.New(fault.Conflict, "toolset_conflict", "the operations have changed since you read them; read them again, and review the changes").At("revision")

// lock holds off other writes of a toolset and saves of its connection, and checks that neither has changed.
func lock(ctx context.Context, tx *sqlx.Tx, connection catalog.Fingerprint, revision string) error {
	if err := postgres.Lock(ctx, tx, "toolset", connection.Key); err != nil {
		return err
	}
	var present string
	if err := tx.GetContext(ctx, &present, `
		SELECT coalesce((SELECT revision FROM toolsets WHERE connection_key = $1), '') FROM connections
		WHERE key = $1 AND generation = $2 FOR KEY SHARE`, connection.Key, connection.Generation); err != nil {
		return postgres.IfNoRows(err, ErrSavedAgain)
	} else if present != revision {
		return errChanged
	}
	return nil
}

// write stores a new version, and audits the changes that led to it.
func write(ctx context.Context, tx *sqlx.Tx, by access.Caller, action string, connection catalog.Fingerprint, c content, changes []Change, detail audit.Detail) error {
	encoded, err := abi.Marshal(c)
	if err != nil {
		return err
	}
	var version int64
	if err := tx.GetContext(ctx, &version, `
		INSERT INTO toolsets (connection_key, version, revision, content, source, evidence, checked_at) VALUES ($1, 1, $2, $3, '', '', 'epoch')
		ON CONFLICT (connection_key) DO UPDATE SET version = toolsets.version + 1, revision = $2, content = $3
		RETURNING version`, connection.Key, postgres.NewRevision(), encoded); err != nil {
		return err
	}
	if err := event.Publish(ctx, tx, event.Event{Kind: event.Toolset, Subject: connection.ID, ConnectionKey: connection.Key}); err != nil {
		return err
	}
	detail["version"], detail["changes"], detail["change_count"] = version, append([]Change{}, changes[:min(len(changes), maxAudited)]...), len(changes)
	return audit.Record(ctx, tx, by, action, connection.ID, detail)
}

// Acceptance is an operator's consent to the changes that one revision holds.
type Acceptance struct {
	Revision string `json:"revision"`
	// Operations limits it to some operations.
	Operations []string `json:"operations,omitempty"`
}

// Accept lets held changes apply, if the toolset is still the one that the operator saw.
func (s Store) Accept(ctx context.Context, by access.Caller, connection catalog.Fingerprint, a Acceptance) error {
	if err := by.Scope.Connections.Require(connection.ID); err != nil {
		return err
	}
	stored, err := load(ctx, s.DB, connection.Key)
	if err != nil || stored.revision != a.Revision {
		return cmp.Or[error](postgres.IfNoRows(err, errChanged), errChanged)
	}
	accepted := stored.accept(a.Operations)
	found := map[string]bool{}
	for _, change := range accepted {
		found[change.Operation] = true
	}
	if i := slices.IndexFunc(a.Operations, func(name string) bool { return !found[name] }); i >= 0 {
		return fault.Request("operations", "no change of %.80q is waiting", a.Operations[i])
	} else if len(accepted) == 0 {
		return nil
	}
	err = s.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := lock(ctx, tx, connection, a.Revision); err != nil {
			return err
		}
		return write(ctx, tx, by, "toolset.accept", connection, stored.content, accepted, audit.Detail{})
	})
	if errors.Is(err, ErrSavedAgain) {
		return errChanged
	}
	return err
}
