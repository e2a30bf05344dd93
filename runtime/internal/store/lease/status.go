package lease

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// Topic is notified when a status changes.
const Topic = string(event.Status)

// Status is what a lease's holder reports about its connection.
type Status struct {
	// Generation is the version of the connection's settings that the status describes.
	Generation int64     `db:"generation" json:"generation"`
	State      abi.State `db:"state" json:"state"`
	Detail     string    `db:"detail" json:"detail"`
	Error      string    `db:"error" json:"error"`
	Refused    string    `db:"refused" json:"refused"`
	Failures   int       `db:"failures" json:"failures"`
	RetryAt    time.Time `db:"-" json:"-"`
	// Holder is the replica's name. Only Statuses sets it.
	Holder string `db:"name" json:"-"`
}

// statusRow carries the retry time as seconds from now, since the database's clock may differ from the host's.
type statusRow struct {
	Status
	Key     int64   `db:"connection_key" json:"connection_key"`
	Epoch   int64   `db:"epoch" json:"epoch"`
	RetryIn float64 `db:"retry_in" json:"retry_in"`
}

const statusColumns = `connection_key, epoch, generation, state, detail, error, refused, failures,
	greatest(0, extract(epoch FROM retry_at - now())) AS retry_in`

func (r statusRow) status() Status {
	r.RetryAt = time.Now().Add(time.Duration(r.RetryIn * float64(time.Second)))
	return r.Status
}

// Report queues the status to be saved, and does not block. The save is retried while the database is unavailable.
func (l *Lease) Report(status Status) {
	status.Detail, status.Error, status.Refused = postgres.Text(status.Detail), postgres.Text(status.Error), postgres.Text(status.Refused)
	l.keeper.mu.Lock()
	defer l.keeper.mu.Unlock()
	l.keeper.reports[l.Key] = statusRow{Status: status, Key: l.Key, Epoch: l.Epoch}
	l.keeper.wake.Raise()
}

func (k *Keeper) saveReports(ctx context.Context) error {
	k.mu.Lock()
	reports := maps.Clone(k.reports)
	k.mu.Unlock()
	if len(reports) == 0 {
		return nil
	}
	var rows []statusRow
	for _, key := range slices.Sorted(maps.Keys(reports)) {
		row := reports[key]
		row.RetryIn = max(0, time.Until(row.RetryAt).Seconds())
		rows = append(rows, row)
	}
	if _, err := k.db.ExecContext(ctx, `
		WITH announced AS (`+event.PublishSQL(event.Status, `SELECT connection_key, '' FROM json_to_recordset($1) AS r (connection_key bigint)`)+`)
		UPDATE leases l SET reported_epoch = r.epoch, generation = r.generation, state = r.state, detail = r.detail,
			error = r.error, refused = r.refused, failures = r.failures, retry_at = now() + r.retry_in * interval '1 second'
		FROM json_to_recordset($1) AS r (connection_key bigint, epoch bigint, generation bigint, state text,
			detail text, error text, refused text, failures integer, retry_in float8)
		WHERE l.connection_key = r.connection_key AND l.epoch = r.epoch`, postgres.AsJSON(rows)); err != nil {
		return err
	}
	k.mu.Lock()
	maps.DeleteFunc(k.reports, func(key int64, r statusRow) bool { return reports[key] == r })
	k.mu.Unlock()
	return nil
}

// Statuses returns the status of each of these connections whose current holder is live and has reported.
func Statuses(ctx context.Context, q sqlx.QueryerContext, keys []int64) (map[int64]Status, error) {
	var rows []statusRow
	err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT `+statusColumns+`, name FROM leases JOIN replicas ON replicas.id = holder
		WHERE connection_key = ANY($1) AND reported_epoch = epoch AND expires_at > now()`, pq.Array(keys))
	statuses := make(map[int64]Status, len(rows))
	for _, row := range rows {
		statuses[row.Key] = row.status()
	}
	return statuses, err
}

// Epochs returns the current epoch of each of these connections, and blocks a
// takeover until tx ends. The caller must commit only what was made under that epoch.
func Epochs(ctx context.Context, tx *sqlx.Tx, keys []int64) (map[int64]int64, error) {
	var rows []statusRow
	err := tx.SelectContext(ctx, &rows, `
		SELECT connection_key, epoch FROM leases WHERE connection_key = ANY(`+postgres.KeysSQL(keys)+`) ORDER BY connection_key FOR KEY SHARE`)
	epochs := make(map[int64]int64, len(rows))
	for _, row := range rows {
		epochs[row.Key] = row.Epoch
	}
	return epochs, err
}

// Continue creates a free lease whose epochs follow the given one. A connection that gets a key back
// needs this, or a replica that has been frozen since it held that key could meet its old epoch again.
func Continue(ctx context.Context, tx *sqlx.Tx, key, epoch int64) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO leases (connection_key, epoch) VALUES ($1, $2)`, key, epoch)
	return err
}
