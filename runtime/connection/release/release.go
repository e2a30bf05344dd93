// Package release moves connections from one version of their connector to another.
//
// A release is an activation, which moves all of a connector's connections, the start of a
// trial, which moves one, or the end of a trial. It commits in one transaction with the new
// settings and a restore point for each connection (start.go). It is then checked: any
// replica judges whether the connections that worked still do, and either keeps the release
// or rolls it back (check.go). All of that is in the database, so it outlives a replica.
//
// review.go says what a release would change, and upload.go lets a new version through by
// itself if nothing in that needs an operator. wayback.go decides what becomes of the state
// on the way back to a version, and dev.go ends the builds of `connector dev`.
package release

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// Config holds the dependencies of Releases.
type Config struct {
	DB          *postgres.DB
	Registry    *registry.Registry
	Catalog     *catalog.Catalog
	Connections *supervisor.Supervisor
	Log         *slog.Logger
	// Steady is how long the connections must work before a release is kept. The default is 3 s.
	Steady time.Duration
}

// Releases is safe for concurrent use. Its Run must be called.
type Releases struct{ config Config }

// New returns the releases.
func New(config Config) *Releases { return &Releases{config} }

// Kind says which connections a release moves.
type Kind string

// The kinds.
const (
	Activation  Kind = "activation"
	Trial       Kind = "trial"
	Abandonment Kind = "abandonment"
)

// State is how far a release has come.
type State string

// The states.
const (
	Checking   State = "checking"
	Kept       State = "kept"
	RolledBack State = "rolled_back"
)

// Release is one move of connections.
type Release struct {
	ID          int64  `db:"id" json:"id,string"`
	Connector   string `db:"connector" json:"-"`
	Kind        Kind   `db:"kind" json:"kind"`
	FromDigest  string `db:"from_digest" json:"from_digest"`
	FromVersion string `db:"from_version" json:"from_version"`
	Digest      string `db:"digest" json:"digest"`
	Version     string `db:"version" json:"version"`
	State       State  `db:"state" json:"state"`
	// Cause says why it was rolled back. It may quote the connector.
	Cause     string    `db:"cause" json:"cause,omitempty"`
	StartedBy string    `db:"started_by" json:"started_by"`
	StartedAt time.Time `db:"started_at" json:"started_at"`

	// These go by the database's clock, which all replicas share. SteadyFor is 0 unless every connection works.
	Age       seconds `db:"age" json:"-"`
	Allowed   seconds `db:"allowed" json:"-"`
	SteadyFor seconds `db:"steady_for" json:"-"`
}

type seconds float64

func (s seconds) duration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }

const selectReleases = `
	SELECT id, connector, kind, from_digest, from_version, digest, version, state, cause, started_by, started_at,
		extract(epoch FROM clock_timestamp() - started_at) AS age, extract(epoch FROM deadline - started_at) AS allowed,
		coalesce(extract(epoch FROM clock_timestamp() - steady_since), 0) AS steady_for
	FROM releases `

// find returns the release that meets a condition, or nil.
func find(ctx context.Context, q sqlx.QueryerContext, condition string, argument any) (*Release, error) {
	found := new(Release)
	err := sqlx.GetContext(ctx, q, found, selectReleases+`WHERE `+condition, argument)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, nil //nolint:nilnil // Most connectors have none.
	}
	return found, err
}

func beingChecked(ctx context.Context, q sqlx.QueryerContext, connector string) (*Release, error) {
	return find(ctx, q, `connector = $1 AND state = 'checking'`, connector)
}
