package maintenance

import (
	"context"
	"errors"
	"fmt"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// sealedColumns lists every column that the master key encrypts, with SQL for the context that its values
// are bound to. A test searches the whole database for a column that is missing here.
var sealedColumns = []struct{ table, column, binding string }{
	{"connection_secrets", "sealed", `ARRAY['connection', (SELECT id FROM connections WHERE key = connection_key), field COLLATE "C"] || origins`},
	{"former_secrets", "sealed", `ARRAY['` + catalog.FormerContext + `']`},
	{"restore_points", "sealed", `ARRAY['` + catalog.RestoreContext + `', release::text]`},
	{"settings", "sealed", `ARRAY['setting', name]`},
	{"sessions", "title", `ARRAY['session', id]`},
	{"runs", "input", `ARRAY['session', session]`},
	{"runs", "output", `ARRAY['session', session]`},
	{"entries", "sealed", `ARRAY['session', session]`},
	{"summaries", "sealed", `ARRAY['session', session]`},
	{"approvals", "card", `ARRAY['approval', id]`},
	{"invocations", "sealed", `ARRAY['invocation', owner, id]`},
	{"invocations", "arguments", `ARRAY['invocation', owner, id]`},
	{"invocations", "answer", `ARRAY['invocation', owner, id]`},
	{"crashed_inputs", "sealed", `ARRAY['crash', connection_key::text, op]`},
	{"invocations", "paths", `ARRAY['invocation', owner, id]`},
	{"files", "sealed_key", `ARRAY['` + messages.FileContext + `', id, size::text]`},
	{"retired_keys", "sealed", `ARRAY['` + vault.RetiredContext + `', id]`},
}

// ErrHostRunning refuses a rotation before it has changed anything.
var ErrHostRunning = errors.New("a host is running on this database; stop every replica first, and after a crash wait ten seconds")

// Resealed is what a rotation did.
type Resealed struct {
	Values int
	// Damaged names the values that the old key did not open. They are left as they were.
	Damaged []string
}

// RotateKey re-encrypts every value. It uses one transaction, so an interruption leaves the old key in use.
func RotateKey(ctx context.Context, db *postgres.DB, from, to *vault.Vault) (r Resealed, err error) {
	err = db.TxWithoutTimeouts(ctx, nil, func(tx *sqlx.Tx) error {
		if err := from.Replace(ctx, tx, to); err != nil {
			return err
		}
		// A running replica would keep writing with the old key.
		if replicas, err := lease.Replicas(ctx, tx); err != nil {
			return err
		} else if len(replicas) > 0 {
			return ErrHostRunning
		}
		for _, c := range sealedColumns {
			if _, err := tx.ExecContext(ctx, fmt.Sprintf(
				`DECLARE sealed CURSOR FOR SELECT ctid::text AS row_id, %[2]s AS sealed, %[3]s AS binding FROM %[1]s WHERE %[2]s IS NOT NULL`, c.table, c.column, c.binding)); err != nil {
				return err
			}
			for more := true; more; {
				if more, err = r.addBatch(ctx, tx, c.table, c.column, from, to); err != nil {
					return fmt.Errorf("%s.%s: %w", c.table, c.column, err)
				}
			}
			if _, err := tx.ExecContext(ctx, `CLOSE sealed`); err != nil {
				return err
			}
		}
		if err := to.Retire(ctx, tx, from); err != nil {
			return err
		}
		return audit.Record(ctx, tx, access.Host, "host.rotate_key", "", audit.Detail{"from": from.ID(), "to": to.ID(), "damaged": len(r.Damaged)})
	})
	return r, err
}

func (r *Resealed) addBatch(ctx context.Context, tx *sqlx.Tx, table, column string, from, to *vault.Vault) (more bool, err error) {
	var rows []struct {
		RowID   string `db:"row_id"`
		Sealed  []byte
		Binding pq.StringArray
	}
	if err := tx.SelectContext(ctx, &rows, `FETCH 200 FROM sealed`); err != nil || len(rows) == 0 {
		return false, err
	}
	var rowIDs pq.StringArray
	var values pq.ByteaArray
	for _, row := range rows {
		plain, err := from.Unseal(row.Sealed, row.Binding...)
		if err != nil {
			r.Damaged = append(r.Damaged, fmt.Sprintf("%s.%s of %q", table, column, row.Binding))
			continue
		}
		rowIDs, values = append(rowIDs, row.RowID), append(values, to.Seal(plain, row.Binding...))
	}
	r.Values += len(values)
	_, err = tx.ExecContext(ctx, fmt.Sprintf(
		`UPDATE %s SET %s = ($2::bytea[])[array_position($1::tid[], ctid)] WHERE ctid = ANY($1::tid[])`, table, column), rowIDs, values)
	return true, err
}
