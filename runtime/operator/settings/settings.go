// Package settings keeps the host's own settings, such as its model. Each
// setting is a JSON value with a revision, and may have one secret, which is
// sealed under the master key. A feature declares its own Kind with Of, so this
// package knows none of them.
package settings

import (
	"context"
	"errors"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// Topic is notified with a setting's kind and name, such as "model/", when it changes.
const Topic = string(event.Setting)

// Unset is the revision of a setting that has never been saved.
var Unset = strings.Repeat("0", 64)

// ErrStale is the answer to a save that names an earlier revision.
var ErrStale = fault.New(fault.Conflict, "stale_revision", "someone else has changed this since it was read; read it again, review it, and save again").At("revision")

// Store is safe for concurrent use.
type Store struct {
	db    *postgres.DB
	vault *vault.Vault
}

// NewStore returns the settings in db.
func NewStore(db *postgres.DB, v *vault.Vault) *Store { return &Store{db: db, vault: v} }

// Record is a setting as it is stored.
type Record[T any] struct {
	Name     string
	Value    T
	Secret   string
	Revision string
}

// Saved reports whether the setting exists.
func (r Record[T]) Saved() bool { return r.Revision != Unset }

// Kind is a family of settings with one type. A kind that has only one uses the name "".
type Kind[T any] struct {
	store *Store
	kind  string
}

// Of returns a kind of setting.
func Of[T any](store *Store, kind string) Kind[T] { return Kind[T]{store, kind} }

func (k Kind[T]) key(name string) string { return k.kind + "/" + postgres.Text(name) }

func (k Kind[T]) read(ctx context.Context, q sqlx.QueryerContext, condition, key string) ([]Record[T], error) {
	var rows []struct {
		Name     string
		Value    postgres.JSON[T]
		Sealed   []byte
		Revision string
	}
	if err := sqlx.SelectContext(ctx, q, &rows, `SELECT name, value, sealed, revision FROM settings WHERE `+condition+` ORDER BY name`, key); err != nil {
		return nil, err
	}
	records := make([]Record[T], len(rows))
	for i, row := range rows {
		secret, err := k.store.vault.Unseal(row.Sealed, "setting", row.Name)
		if err != nil {
			return nil, err
		}
		records[i] = Record[T]{strings.TrimPrefix(row.Name, k.key("")), row.Value.V, string(secret), row.Revision}
	}
	return records, nil
}

// In returns a setting as a transaction sees it, or its zero value under the revision Unset.
func (k Kind[T]) In(ctx context.Context, q sqlx.QueryerContext, name string) (Record[T], error) {
	records, err := k.read(ctx, q, `name = $1`, k.key(name))
	if err != nil || len(records) == 0 {
		return Record[T]{Name: name, Revision: Unset}, err
	}
	return records[0], nil
}

// Get is In outside a transaction.
func (k Kind[T]) Get(ctx context.Context, name string) (Record[T], error) {
	return k.In(ctx, k.store.db, name)
}

// All returns every setting of the kind, by name.
func (k Kind[T]) All(ctx context.Context, q sqlx.QueryerContext) ([]Record[T], error) {
	return k.read(ctx, q, `starts_with(name, $1)`, k.key(""))
}

// Save applies a change to a setting that still has the revision, and audits it.
func (k Kind[T]) Save(ctx context.Context, by access.Caller, name, revision string, change func(*sqlx.Tx, *Record[T]) error) (r Record[T], err error) {
	err = k.store.db.Tx(ctx, func(tx *sqlx.Tx) error {
		r, err = k.Change(ctx, tx, name, func(r *Record[T]) error {
			if r.Revision != revision {
				return ErrStale
			}
			return change(tx, r)
		})
		if err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, k.kind+".save", name, nil)
	})
	return r, err
}

// Change applies a change to a setting as it is now. Changes within a kind are serialized.
func (k Kind[T]) Change(ctx context.Context, tx *sqlx.Tx, name string, change func(*Record[T]) error) (r Record[T], err error) {
	if err = postgres.Lock(ctx, tx, "settings", k.kind); err == nil {
		r, err = k.In(ctx, tx, name)
	}
	if err == nil {
		err = change(&r)
	}
	if err != nil {
		return r, err
	}
	r.Revision = postgres.NewRevision()
	if _, err := tx.ExecContext(ctx, `
		INSERT INTO settings VALUES ($1, $2, $3, $4) ON CONFLICT (name) DO UPDATE SET value = $2, sealed = $3, revision = $4`,
		k.key(name), postgres.AsJSON(r.Value), k.store.vault.Seal([]byte(r.Secret), "setting", k.key(name)), r.Revision); err != nil {
		return r, err
	}
	return r, event.Publish(ctx, tx, event.Event{Kind: event.Setting, Subject: k.key(name)})
}

// Remove drops a setting, or with the name "" all of the kind.
func (k Kind[T]) Remove(ctx context.Context, tx *sqlx.Tx, name string) error {
	if _, err := tx.ExecContext(ctx, `DELETE FROM settings WHERE name = $1 OR $2 AND starts_with(name, $1)`, k.key(name), name == ""); err != nil {
		return err
	}
	return event.Publish(ctx, tx, event.Event{Kind: event.Setting, Subject: k.key(name)})
}

// Delete drops a setting that still has the revision, and audits it.
func (k Kind[T]) Delete(ctx context.Context, by access.Caller, name, revision string) error {
	return k.store.db.Tx(ctx, func(tx *sqlx.Tx) error {
		err := tx.GetContext(ctx, new(string), `DELETE FROM settings WHERE name = $1 AND revision = $2 RETURNING name`, k.key(name), revision)
		if err != nil {
			return postgres.IfNoRows(err, ErrStale)
		}
		return errors.Join(audit.Record(ctx, tx, by, k.kind+".delete", name, nil), event.Publish(ctx, tx, event.Event{Kind: event.Setting, Subject: k.key(name)}))
	})
}
