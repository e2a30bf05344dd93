package catalog

import (
	"context"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// Expectation is what a release that is being checked expects of a connection.
type Expectation string

// The expectations.
const (
	Unchecked Expectation = ""
	// MustWork is for a connection that worked: it runs again, its sends succeed, and its tools can be read.
	MustWork Expectation = "work"
	// MustNotFail is for one that was starting, or worked in part: it does not crash, and does not keep failing.
	MustNotFail Expectation = "not fail"
)

// Assignment says how a replica should run a connection.
type Assignment struct {
	Fingerprint
	Trial    string      `db:"trial"`
	Expected Expectation `db:"expected"`
	// Failure is why the connection has failed the check. It may quote the connector.
	Failure string `db:"check_failure"`
}

const selectAssignments = `SELECT key, generation, id, plugin, enabled, trial, expected, check_failure FROM connections `

// Assignments returns those of the listed connections that exist, or of all if ids is nil.
func Assignments(ctx context.Context, q sqlx.QueryerContext, ids []string) (list []Assignment, err error) {
	if ids == nil {
		err = sqlx.SelectContext(ctx, q, &list, selectAssignments)
	} else {
		err = sqlx.SelectContext(ctx, q, &list, selectAssignments+`WHERE id = ANY($1)`, pq.Array(ids))
	}
	return list, err
}

// Checked returns a connector's enabled connections of which a release expects something.
func Checked(ctx context.Context, q sqlx.QueryerContext, plugin string) (list []Assignment, err error) {
	err = sqlx.SelectContext(ctx, q, &list, selectAssignments+`WHERE plugin = $1 AND expected <> '' AND enabled ORDER BY id`, plugin)
	return list, err
}

// Trials returns the connections that have a version on trial.
func Trials(ctx context.Context, q sqlx.QueryerContext) (list []Assignment, err error) {
	err = sqlx.SelectContext(ctx, q, &list, selectAssignments+`WHERE trial <> '' ORDER BY id`)
	return list, err
}

// FailCheck records the first failure of a connection that is being checked. It does nothing once the check has ended,
// or the connection has been restarted.
func (c *Catalog) FailCheck(ctx context.Context, connection Fingerprint, cause string) error {
	_, err := c.db.ExecContext(ctx, `
		WITH failed AS (UPDATE connections SET check_failure = $3 WHERE key = $1 AND generation = $2 AND expected <> '' AND check_failure = '' RETURNING plugin)
		SELECT `+postgres.NotifyColumnsSQL(pq.QuoteLiteral(registry.Topic), "plugin")+` FROM failed`, connection.Key, connection.Generation, postgres.Text(cause))
	return err
}

// EndCheck lifts the expectations of a connector's connections. The caller must hold the catalog.
func EndCheck(ctx context.Context, tx *sqlx.Tx, plugin string) error {
	_, err := tx.ExecContext(ctx, `UPDATE connections SET expected = '', check_failure = '' WHERE plugin = $1 AND expected <> ''`, plugin)
	return err
}

// EndTrial takes the connections that have a version on trial back among the others, once that version is the active one.
func EndTrial(ctx context.Context, tx *sqlx.Tx, digest string) error {
	_, err := tx.ExecContext(ctx, `UPDATE connections SET trial = '' WHERE trial = $1`, digest)
	return err
}
