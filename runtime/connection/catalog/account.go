package catalog

import (
	"cmp"
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// AccountState says how sure the host is of the platform account that a connection acts as.
type AccountState struct {
	// Account is what the connector last named. It is empty if the connector has never named one.
	Account string `db:"account"`
	// UnconfirmedFrom is the generation of the last change of secrets or settings, or 0 once
	// the connector has named its account since.
	UnconfirmedFrom int64 `db:"unconfirmed_from"`
	// AccountFrom is the first generation whose messages are known to be of Account.
	AccountFrom int64 `db:"account_from"`
}

// MayHaveChanged reports whether the connection has an account, and has since been given settings that may be another's.
func (s AccountState) MayHaveChanged() bool { return s.Account != "" && s.UnconfirmedFrom != 0 }

// SameAccountFrom returns the first generation whose messages are certainly of the present account.
func (s AccountState) SameAccountFrom() int64 { return max(s.UnconfirmedFrom, s.AccountFrom) }

// doubtAccount records that a save has changed what the connection signs in with, or where.
func doubtAccount(ctx context.Context, tx *sqlx.Tx, key int64) error {
	_, err := tx.ExecContext(ctx, `UPDATE connections SET unconfirmed_from = generation WHERE key = $1`, key)
	return err
}

// AccountReport is a connector's word on its platform account, and who heard it.
type AccountReport struct {
	Fingerprint
	// Epoch is that of the lease under which the connector ran.
	Epoch   int64
	Account string
	// Earlier is the account that the connector's state came from. It counts only if none is recorded.
	Earlier string
}

// SetAccount records a connection's platform account. If the connection had another, it gets the key of this one, and
// so this account's state, chats and history. SetAccount then returns driver.ErrFenced, as it does for a stale report.
func (c *Catalog) SetAccount(ctx context.Context, report AccountReport) error {
	account, switched := postgres.Text(report.Account), false
	var confirmed bool
	// Most reports say nothing new, and need no lock.
	if err := c.db.GetContext(ctx, &confirmed, `SELECT EXISTS (SELECT FROM connections WHERE key = $1 AND account = $2 AND unconfirmed_from = 0)`,
		report.Key, account); err != nil || confirmed {
		return err
	}
	err := c.db.Tx(ctx, func(tx *sqlx.Tx) error {
		recorded, err := lockAccount(ctx, tx, report)
		if err != nil {
			return err
		}
		before := cmp.Or(recorded.Account, postgres.Text(report.Earlier), account)
		if recorded.Account == "" {
			recorded.AccountFrom = recorded.SameAccountFrom()
		}
		if _, err := tx.ExecContext(ctx, `UPDATE connections SET account = $2, unconfirmed_from = 0, account_from = $3 WHERE key = $1`,
			report.Key, account, recorded.AccountFrom); err != nil {
			return err
		}
		if switched = before != account; !switched {
			return nil
		}
		return switchAccount(ctx, tx, report, before, account)
	})
	if err == nil && switched {
		return driver.ErrFenced
	}
	return err
}

// lockAccount blocks saves and a takeover until tx ends, and returns what is recorded unless the report is stale.
func lockAccount(ctx context.Context, tx *sqlx.Tx, report AccountReport) (recorded AccountState, err error) {
	if _, err := tx.ExecContext(ctx, `SELECT FROM catalog FOR SHARE`); err != nil {
		return recorded, err
	}
	if err := tx.GetContext(ctx, &recorded, `SELECT account, unconfirmed_from, account_from FROM connections WHERE key = $1 AND generation = $2 FOR UPDATE`,
		report.Key, report.Generation); err != nil {
		return recorded, postgres.IfNoRows(err, driver.ErrFenced)
	}
	epochs, err := lease.Epochs(ctx, tx, []int64{report.Key})
	if err == nil && epochs[report.Key] != report.Epoch {
		err = driver.ErrFenced
	}
	return recorded, err
}

// switchAccount moves the connection to the key of another account, and keeps the present key for the account that
// it had. The catalog's revision stays, since no setting changes.
func switchAccount(ctx context.Context, tx *sqlx.Tx, report AccountReport, before, account string) error {
	var key int64
	if err := tx.GetContext(ctx, &key, `
		WITH parked AS (INSERT INTO former_connections (key, id, account, cause) VALUES ($1, $2, $3, $5))
		SELECT coalesce((SELECT key FROM former_connections WHERE id = $2 AND account = $4), nextval(pg_get_serial_sequence('connections', 'key')))`,
		report.Key, report.ID, before, account, OtherAccount); err != nil {
		return err
	}
	if err := moveToKey(ctx, tx, report.Key, key); err != nil {
		return err
	}
	if err := lease.Continue(ctx, tx, key, report.Epoch); err != nil {
		return err
	}
	if err := audit.Record(ctx, tx, access.Host, "connection.account", report.ID, audit.Detail{
		"account": account, "former_account": before, "former_name": Pinned(report.ID, report.Key),
	}); err != nil {
		return err
	}
	return event.Publish(ctx, tx, event.Event{Kind: event.Connection, Subject: report.ID, ConnectionKey: key})
}

// moveToKey gives a connection another key, with its settings, entered secrets, restore points and log.
//
// Generated secrets are left behind: the platform that had them may still send webhooks with them.
func moveToKey(ctx context.Context, tx *sqlx.Tx, from, to int64) error {
	// One statement, so that foreign keys are checked only when the row is back. jsonb_populate_record copies every other column.
	_, err := tx.ExecContext(ctx, `
		WITH secrets AS (UPDATE connection_secrets SET connection_key = $2 WHERE connection_key = $1 AND NOT generated),
			points AS (UPDATE restore_points SET connection_key = $2 WHERE connection_key = $1),
			logs AS (UPDATE connection_logs SET connection_key = $2 WHERE connection_key = $1),
			removed AS (DELETE FROM connections c WHERE key = $1 RETURNING c)
		INSERT INTO connections OVERRIDING SYSTEM VALUE
		SELECT copied.* FROM removed, jsonb_populate_record(c, jsonb_build_object('key', $2::bigint, 'generation', (c).generation + 1)) copied`,
		from, to)
	return err
}
