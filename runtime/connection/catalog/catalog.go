// Package catalog stores the connections: each one's connector, settings and secrets.
//
// The whole catalog has one revision. Every change names the revision that its
// author saw, and fails if the catalog has changed since, so no save overwrites
// another. A change commits with its audit record and with a notice on Topic, which
// the supervisor acts on. Start at Catalog.Save in save.go, which makes
// a Plan (plan.go) and applies it. describe.go puts a plan into words. move.go plans
// what a change of the connector's version does to a connection, and restore.go applies
// that and keeps the way back.
//
// A secret is encrypted together with the origins that it was entered for
// (secrets.go), so neither an edit nor a new version of a connector can send it
// anywhere else. An address that may hold a token is sealed too (addresses.go).
// Secrets leave this package only inside a grant.Grant (grant.go),
// or inside a guard.Guard that detects them in text.
package catalog

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Topic is notified with a connection's id when it is saved or deleted.
const Topic = string(event.Connection)

// Reference checks a change against records that other packages own, in the change's
// transaction. For a new connection before is nil, and for a deleted one after is nil.
type Reference func(ctx context.Context, tx *sqlx.Tx, before, after *Connection) error

// Catalog is safe for concurrent use.
type Catalog struct {
	db           *postgres.DB
	vault        *vault.Vault
	registry     *registry.Registry
	references   []Reference
	guard        atomic.Pointer[cachedGuard]
	otherSecrets SecretReader
}

// New returns the catalog.
func New(db *postgres.DB, v *vault.Vault, registry *registry.Registry, references ...Reference) *Catalog {
	return &Catalog{db: db, vault: v, registry: registry, references: references}
}

// Vault returns the master key, under which the connections' files are sealed too.
func (c *Catalog) Vault() *vault.Vault { return c.vault }

// Connection is a saved connection, without its secrets.
type Connection struct {
	Fingerprint
	AutoReply     bool `db:"auto_reply" json:"auto_reply"`
	ChatApprovals bool `db:"chat_approvals" json:"chat_approvals"`
	// The API's "config" is stored in two parts: Config for the connector, and Admission for the host.
	Config            Config                   `db:"config" json:"-"`
	Admission         postgres.JSON[Admission] `db:"admission" json:"-"`
	ConfiguredSecrets pq.StringArray           `db:"configured_secrets" json:"configured_secrets"`
	MainSessionID     string                   `db:"main_session_id" json:"main_session_id"`
	// Trial is the digest of the version that the connection runs in place of the active one, if any.
	Trial string `db:"trial" json:"trial,omitempty"`
	// NamesAccount is set once the connector has named its platform account, which then decides whose conversations it has.
	NamesAccount bool `db:"names_account" json:"names_account"`

	AllowPrivate pq.StringArray `db:"allow_private" json:"allow_private"`
	CA           string         `db:"ca" json:"ca"`
	Agent        bool           `db:"agent" json:"agent"`
	Instructions string         `db:"instructions" json:"instructions"`
	Routes       pq.StringArray `db:"routes" json:"routes"`
	// Model names the model that answers. It is empty for the default one.
	Model string `db:"model" json:"model"`
	// SenderLinks allows a sender to be linked to an operator. Principals is keyed by sender id.
	SenderLinks bool                                `db:"sender_links" json:"sender_links"`
	Principals  postgres.JSON[map[string]Principal] `db:"principals" json:"-"`
}

const selectConnections = `
	SELECT key, generation, id, plugin, enabled, auto_reply, chat_approvals, agent, config, admission, allow_private, ca, instructions, routes,
		model, main_session_id, sender_links, principals, trial, account <> '' AS names_account,
		ARRAY(SELECT field FROM connection_secrets WHERE connection_key = key AND NOT generated
			AND NOT starts_with(field, '` + sealedSetting + `') ORDER BY field) AS configured_secrets
	FROM connections `

// PublicConfig returns config as an operator gave it: the connector's settings and admission together.
func (c *Connection) PublicConfig() (map[string]json.RawMessage, error) {
	config := map[string]json.RawMessage{}
	lists := c.Admission.V
	lists.IDs = IDRules{}
	admission, err := json.Marshal(lists)
	return config, errors.Join(err, json.Unmarshal(c.Config, &config), json.Unmarshal(admission, &config))
}

// Revision returns the catalog's revision. Call it before reading connections, so that a change in between makes it stale.
func (c *Catalog) Revision(ctx context.Context) (revision string, err error) {
	err = c.db.GetContext(ctx, &revision, `SELECT revision FROM catalog`)
	return revision, err
}

func noConnection(id string) error {
	return fault.New(fault.NotFound, "not_found", "there is no connection %.80q", id)
}

// Get returns any connection, for the host's own use. A request uses Catalog.Get.
func Get(ctx context.Context, q sqlx.QueryerContext, id string) (*Connection, error) {
	connection := new(Connection)
	err := sqlx.GetContext(ctx, q, connection, selectConnections+`WHERE id = $1`, postgres.Text(id))
	if errors.Is(err, sql.ErrNoRows) {
		return nil, noConnection(id)
	} else if err != nil {
		return nil, fmt.Errorf("reading a connection: %w", err)
	}
	return connection, nil
}

// Get returns a connection in the caller's scope.
func (c *Catalog) Get(ctx context.Context, by access.Caller, id string) (*Connection, error) {
	if err := by.Scope.Connections.Require(id); err != nil {
		return nil, err
	}
	return Get(ctx, c.db, id)
}

// ManifestOf returns the manifest of the version that a connection runs.
func (c *Catalog) ManifestOf(ctx context.Context, q sqlx.QueryerContext, connection *Connection) (*abi.Manifest, error) {
	version, err := c.registry.For(ctx, q, connection.Plugin, connection.Trial)
	return version.Manifest, err
}

// ChannelOf returns what a connection's connector declares of its messages. It is empty if the connection is gone.
func (c *Catalog) ChannelOf(ctx context.Context, key int64) (abi.Channel, error) {
	var runs struct{ Plugin, Trial string }
	if err := c.db.GetContext(ctx, &runs, `SELECT plugin, trial FROM connections WHERE key = $1`, key); err != nil {
		return abi.Channel{}, postgres.IfNoRows(err, nil)
	}
	version, err := c.registry.For(ctx, c.db, runs.Plugin, runs.Trial)
	if err != nil && fault.Code(err) == "" {
		return abi.Channel{}, err
	} else if version.Manifest == nil || version.Manifest.Channel == nil {
		return abi.Channel{}, nil
	}
	return *version.Manifest.Channel, nil
}

// List returns a page of the connections in the caller's scope, by id.
func (c *Catalog) List(ctx context.Context, by access.Caller, r page.Request) (list []Connection, next string, err error) {
	err = c.db.SelectContext(ctx, &list, selectConnections+`WHERE id > $1 AND concat_ws(' ', id, plugin) ~ $3
		AND `+access.InScopeSQL("id", 4)+` ORDER BY id LIMIT $2`, r.After, r.Limit+1, r.Pattern(), by.Scope.Connections)
	list, next = page.Cut(r, list, func(c Connection) string { return c.ID })
	return list, next, err
}

// ByModel returns the ids of the connections, in order, by the name of their model.
func ByModel(ctx context.Context, q sqlx.QueryerContext) (map[string][]string, error) {
	var rows []struct{ ID, Model string }
	err := sqlx.SelectContext(ctx, q, &rows, `SELECT id, model FROM connections ORDER BY id`)
	ids := map[string][]string{}
	for _, row := range rows {
		name := cmp.Or(row.Model, DefaultModel)
		ids[name] = append(ids[name], row.ID)
	}
	return ids, err
}

// Fingerprint identifies a connection and the generation of its settings. A running connector restarts when it changes.
type Fingerprint struct {
	// An id can be reused after a deletion, but a Key never is. Generation counts the saves that restarted the connector.
	Key        int64  `db:"key" json:"-"`
	Generation int64  `db:"generation" json:"-"`
	ID         string `db:"id" json:"id"`
	Plugin     string `db:"plugin" json:"plugin"`
	Enabled    bool   `db:"enabled" json:"enabled"`
}

// Fingerprints returns the fingerprints of the listed connections that exist, or of all if ids is nil.
func Fingerprints(ctx context.Context, q sqlx.QueryerContext, ids []string) (fingerprints []Fingerprint, err error) {
	assignments, err := Assignments(ctx, q, ids)
	for _, a := range assignments {
		fingerprints = append(fingerprints, a.Fingerprint)
	}
	return fingerprints, err
}

// Locked is a connection that Lock has locked, with the rules for admitting its messages.
type Locked struct {
	Fingerprint
	AccountState
	Admission postgres.JSON[Admission] `db:"admission"`
	// StateFrom is the first generation that may write state.
	StateFrom int64 `db:"state_from"`
}

// Lock returns the listed connections that exist, by key, and blocks their restart or deletion until tx ends.
func Lock(ctx context.Context, tx *sqlx.Tx, keys []int64) (map[int64]Locked, error) {
	var rows []Locked
	err := tx.SelectContext(ctx, &rows, `
		SELECT key, generation, id, plugin, enabled, admission, account, unconfirmed_from, account_from, state_from FROM connections
		WHERE key = ANY(`+postgres.KeysSQL(keys)+`) ORDER BY key FOR KEY SHARE`)
	locked := make(map[int64]Locked, len(rows))
	for _, row := range rows {
		locked[row.Key] = row
	}
	return locked, err
}
