package lease

import (
	"context"

	"github.com/jmoiron/sqlx"
)

// Continue creates a free lease whose epochs follow the given one. A connection that gets a key back
// needs this, or a replica that has been frozen since it held that key could meet its old epoch again.
func Continue(ctx context.Context, tx *sqlx.Tx, key, epoch int64) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO leases (connection_key, epoch) VALUES ($1, $2)`, key, epoch)
	return err
}
