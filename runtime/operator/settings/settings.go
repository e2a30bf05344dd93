// Package settings keeps the host's own settings, such as its model. Each
// setting is a JSON value with a revision, and may have one secret, which is
// sealed under the master key. A feature declares its own Kind with Of, so this
// package knows none of them.
package settings

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/distinct"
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

// Revisions returns a text that changes whenever a setting of the kinds does.
func Revisions(ctx context.Context, q sqlx.QueryerContext, kinds ...string) (revisions string, err error) {
	err = sqlx.GetContext(ctx, q, &revisions, `
		SELECT coalesce(string_agg(revision, '' ORDER BY name), '') FROM settings WHERE split_part(name, '/', 1) = ANY($1)`, pq.StringArray(kinds))
	return revisions, err
}

// Record is a setting as it is stored.
type Record[T any] struct {
	Name     string
	Value    T
	Secret   string
	Revision string
	// Unreadable is a fault if the stored secret cannot be decrypted, and Secret is then empty. Such a
	// secret stays until a change sets another, or sets this to nil.
	Unreadable error
}

// Saved reports whether the setting exists.
func (r Record[T]) Saved() bool { return r.Revision != Unset }

// Kind is a family of settings with one type. A kind that has only one uses the name "".
type Kind[T any] struct {
	store *Store
	kind  string
	// secret is what people call the kind's secret, or empty if it has none.
	secret string
	// isAddress says that the secret is a URL.
	isAddress bool
	// split is set if the secret holds several.
	split func(secret string) (main string, others map[string]string)
}

// Of returns a kind of setting.
func Of[T any](store *Store, kind string) Kind[T] { return Kind[T]{store: store, kind: kind} }

// WithSecret returns the kind as one whose settings have a secret, such as "the model's key".
func (k Kind[T]) WithSecret(called string) Kind[T] {
	k.secret = called
	return k
}

// WithSecretParts is WithSecret for a secret that holds others beside the main one. The audit log
// says which of them changed, by the names that split gives them.
func (k Kind[T]) WithSecretParts(called string, split func(secret string) (main string, others map[string]string)) Kind[T] {
	k.secret, k.split = called, split
	return k
}

// WithSecretAddress is WithSecret for a URL. The audit log keeps its origin.
func (k Kind[T]) WithSecretAddress(called string) Kind[T] {
	k.secret, k.isAddress = called, true
	return k
}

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
		records[i] = Record[T]{Name: strings.TrimPrefix(row.Name, k.key("")), Value: row.Value.V, Revision: row.Revision}
		if k.secret == "" {
			continue
		}
		secret, err := k.store.vault.Unseal(row.Sealed, "setting", row.Name)
		if records[i].Secret = string(secret); err != nil {
			records[i].Unreadable = k.unreadable(records[i].Name)
		}
	}
	return records, nil
}

func (k Kind[T]) unreadable(name string) error {
	called := k.secret
	if name != "" {
		called += " " + strconv.Quote(name)
	}
	return fault.New(fault.Conflict, "secret_unreadable", "%s is damaged, and cannot be decrypted; enter it again, and save", called)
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

// Any reports whether a setting of the kind is saved.
func (k Kind[T]) Any(ctx context.Context, q sqlx.QueryerContext) (found bool, err error) {
	err = sqlx.GetContext(ctx, q, &found, `SELECT EXISTS (SELECT FROM settings WHERE starts_with(name, $1))`, k.key(""))
	return found, err
}

// CheckNewName refuses a name that a setting of the kind has in another letter case.
func (k Kind[T]) CheckNewName(ctx context.Context, tx *sqlx.Tx, name distinct.Name) error {
	return name.FromStored(ctx, tx, `SELECT substr(name, length($1) + 1) FROM settings WHERE starts_with(name, $1)`, k.key(""))
}

// Save applies a change to a setting that still has the revision, and audits what it changed.
func (k Kind[T]) Save(ctx context.Context, by access.Caller, name, revision string, change func(*sqlx.Tx, *Record[T]) error) (r Record[T], err error) {
	err = k.store.db.Tx(ctx, func(tx *sqlx.Tx) error {
		var before Record[T]
		r, err = k.Change(ctx, tx, name, func(r *Record[T]) error {
			if before = *r; r.Revision != revision {
				return ErrStale
			}
			return change(tx, r)
		})
		if err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, k.kind+".save", name, audit.Detail{"changed": k.changes(before, r)})
	})
	return r, err
}

// changes says how a setting has changed. Of its secret it says only that it did, or where an address points.
func (k Kind[T]) changes(before, after Record[T]) []audit.Change {
	changes := audit.Changes(before.audited(), after.audited())
	if k.isAddress {
		return append(changes, audit.Changes(audit.Detail{k.secret: audit.Origin(before.Secret)}, audit.Detail{k.secret: audit.Origin(after.Secret)})...)
	}
	was, is := k.parts(before.Secret), k.parts(after.Secret)
	names := maps.Clone(was)
	maps.Copy(names, is)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		switch hadOne := was[name] != "" || before.Unreadable != nil; {
		case is[name] != "" && is[name] != was[name]:
			changes = append(changes, audit.Change{Field: name, To: "a new value"})
		case hadOne && is[name] == "" && after.Unreadable == nil:
			changes = append(changes, audit.Change{Field: name, From: "set"})
		}
	}
	return changes
}

// parts returns what a secret holds, by what people call each part.
func (k Kind[T]) parts(secret string) map[string]string {
	if k.split == nil {
		return map[string]string{k.secret: secret}
	}
	main, others := k.split(secret)
	parts := map[string]string{k.secret: main}
	maps.Copy(parts, others)
	return parts
}

// audited returns what the audit log may keep of the value. A type that must leave something out has the method Audited.
func (r Record[T]) audited() any {
	if !r.Saved() {
		return nil
	}
	switch value := any(r.Value).(type) {
	case interface{ Audited() any }:
		return value.Audited()
	case string:
		return audit.Detail{"text": audit.Summary(value)}
	}
	return r.Value
}

// Lock keeps the kind's settings from being saved or deleted until tx ends.
func (k Kind[T]) Lock(ctx context.Context, tx *sqlx.Tx) error {
	return postgres.Lock(ctx, tx, "settings", k.kind)
}

// Change applies a change to a setting as it is now. Changes within a kind are serialized.
func (k Kind[T]) Change(ctx context.Context, tx *sqlx.Tx, name string, change func(*Record[T]) error) (r Record[T], err error) {
	if err = k.Lock(ctx, tx); err == nil {
		r, err = k.In(ctx, tx, name)
	}
	if err == nil {
		err = change(&r)
	}
	if err != nil {
		return r, err
	}
	if r.Revision = postgres.NewRevision(); r.Secret != "" {
		r.Unreadable = nil
	}
	if _, err := tx.ExecContext(ctx, `
		INSERT INTO settings VALUES ($1, $2, $3, $4)
		ON CONFLICT (name) DO UPDATE SET value = $2, sealed = CASE WHEN $5 THEN settings.sealed ELSE $3 END, revision = $4`,
		k.key(name), postgres.AsJSON(r.Value), k.store.vault.Seal([]byte(r.Secret), "setting", k.key(name)), r.Revision, r.Unreadable != nil); err != nil {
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
	return k.DeleteAfter(ctx, by, name, revision, func(*sqlx.Tx, Record[T]) error { return nil })
}

// DeleteAfter is Delete with a step that comes first in its transaction, and may refuse it.
func (k Kind[T]) DeleteAfter(ctx context.Context, by access.Caller, name, revision string, first func(*sqlx.Tx, Record[T]) error) error {
	return k.store.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := k.Lock(ctx, tx); err != nil {
			return err
		}
		r, err := k.In(ctx, tx, name)
		if err != nil {
			return err
		} else if !r.Saved() || r.Revision != revision {
			return ErrStale
		}
		if err := first(tx, r); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM settings WHERE name = $1`, k.key(name)); err != nil {
			return err
		}
		return errors.Join(audit.Record(ctx, tx, by, k.kind+".delete", name, nil), event.Publish(ctx, tx, event.Event{Kind: event.Setting, Subject: k.key(name)}))
	})
}
