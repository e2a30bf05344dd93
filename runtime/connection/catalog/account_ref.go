package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Ref identifies a connection for good, also one that is gone.
//
// An id can be given out again, so it stands for whichever connection has it at present. The pinned
// name, such as "support~17", adds the key, and never stands for another. It is the only name of a
// former connection: one that was deleted, or given another connector, platform account or system.
type Ref struct {
	ID     string `db:"id"`
	Key    int64  `db:"key"`
	Former bool   `db:"former"`
}

// Cause says how a connection became a former one. It is empty if that is not known.
type Cause string

// The causes.
const (
	Deleted        Cause = "deleted"
	OtherConnector Cause = "connector"
	OtherAccount   Cause = "account"
	OtherSystem    Cause = "system"
)

// recordCause adds the cause to a key that the trigger on connections has just made a former one.
func recordCause(ctx context.Context, tx *sqlx.Tx, key int64, cause Cause) error {
	_, err := tx.ExecContext(ctx, `UPDATE former_connections SET cause = $2 WHERE key = $1`, key, cause)
	return err
}

// CauseSQL is the Cause for the key that an SQL expression gives.
func CauseSQL(key string) string {
	return `coalesce((SELECT cause FROM former_connections WHERE former_connections.key = ` + key + `), '')`
}

// pinSeparator cannot be part of an id.
const pinSeparator = "~"

// Pinned returns the name that stands for this connection and no other.
func Pinned(id string, key int64) string { return id + pinSeparator + strconv.FormatInt(key, 10) }

// Name returns the id of an existing connection, and the pinned name of a former one.
func (r Ref) Name() string {
	if r.Former {
		return Pinned(r.ID, r.Key)
	}
	return r.ID
}

// NameSQL is Ref.Name for a row of the table, which has the columns connection and connection_key. The key 0 stands
// for no connection.
func NameSQL(table string) string {
	return fmt.Sprintf(`(CASE WHEN %[1]s.connection_key = 0 OR EXISTS (SELECT FROM connections WHERE connections.key = %[1]s.connection_key)
		THEN %[1]s.connection ELSE %[1]s.connection || '~' || %[1]s.connection_key END)`, table)
}

// ParseName splits a name into an id and, if the name is pinned, a key.
func ParseName(name string) (id string, key int64, pinned bool) {
	id, suffix, _ := strings.Cut(name, pinSeparator)
	key, err := strconv.ParseInt(suffix, 10, 64)
	if err != nil {
		return name, 0, false
	}
	return id, key, true
}

// Find resolves a name, for reading or erasing history. An id that is not in use stands for the connection that had
// it last. One that was never used gives the key 0, which no message has.
func Find(ctx context.Context, q sqlx.QueryerContext, by access.Caller, name string) (ref Ref, err error) {
	id, key, pinned := ParseName(postgres.Text(name))
	if err := by.Scope.Connections.Require(id); err != nil {
		return ref, err
	}
	ref = Ref{ID: id, Key: key}
	if pinned {
		err = sqlx.GetContext(ctx, q, &ref.Former, `SELECT NOT EXISTS (SELECT FROM connections WHERE id = $1 AND key = $2)`, id, key)
	} else {
		err = postgres.IfNoRows(sqlx.GetContext(ctx, q, &ref, `
			SELECT id, key, former FROM (
				SELECT id, key, false AS former, now() AS ended_at FROM connections WHERE id = $1
				UNION ALL SELECT id, key, true, ended_at FROM former_connections WHERE id = $1
			) named ORDER BY former, ended_at DESC, key DESC LIMIT 1`, id), nil)
	}
	if err != nil {
		return ref, err
	}
	// A scope that names a connection does not cover its predecessors.
	return ref, by.Scope.Connections.Require(ref.Name())
}

// ErrFormer refuses work for a former connection.
var ErrFormer = fault.New(fault.Conflict, "connection_disabled",
	"the connection that this is for was deleted, or given another connector, platform account or system; "+
		"its history can only be read or erased")

// Hold returns an existing connection by its id or its pinned name, and blocks its deletion until the transaction ends.
func Hold(ctx context.Context, q sqlx.QueryerContext, name string) (*Connection, error) {
	id, key, pinned := ParseName(postgres.Text(name))
	connection := new(Connection)
	err := sqlx.GetContext(ctx, q, connection, selectConnections+`WHERE id = $1 FOR KEY SHARE`, id)
	switch missing := errors.Is(err, sql.ErrNoRows); {
	case err != nil && !missing:
		return nil, fmt.Errorf("reading a connection: %w", err)
	case pinned && (missing || connection.Key != key):
		return nil, ErrFormer
	case missing:
		return nil, fault.New(fault.NotFound, "not_found", "there is no connection %.80q", id)
	}
	return connection, nil
}
