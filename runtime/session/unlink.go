package session

import (
	"context"

	"github.com/jmoiron/sqlx"
)

// UnlinkOperator removes an operator's link code, and every link that gives a sender their role.
func UnlinkOperator(ctx context.Context, tx *sqlx.Tx, name string) error {
	// The code goes first, so that a link which is being made with it has committed before the second statement looks.
	if _, err := tx.ExecContext(ctx, `DELETE FROM link_codes WHERE operator = $1`, name); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `DELETE FROM sender_links WHERE operator = $1`, name)
	return err
}
