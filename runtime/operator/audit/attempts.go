package audit

import (
	"context"
	"fmt"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

const (
	attemptWindow = time.Hour
	// maxAttempts is how many different attempts of one group get a record each within the window.
	maxAttempts = 20
)

// Attempt is something that was tried and refused. Whoever tries decides how many there are.
type Attempt struct {
	By             access.Caller
	Action, Target string
	Detail         Detail
	// PerTarget gives each target its own allowance of records. The targets must then be few.
	PerTarget bool
}

// RecordAttempt counts an attempt in the record of an equal one from the last hour, or else makes a record. Once
// an actor's credential has maxAttempts records in that hour, one more record counts all that would need another.
func RecordAttempt(ctx context.Context, db *postgres.DB, a Attempt) error {
	sharedTarget := ""
	if a.PerTarget {
		sharedTarget = a.Target
	}
	group := postgres.Text(fmt.Sprintln(a.Action, a.By.Name, a.By.Via.TokenID, sharedTarget))
	single, err := newEvent(a.By, a.Action, a.Target, a.Detail)
	if err != nil {
		return err
	}
	return db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := postgres.Lock(ctx, tx, "audit attempts", group); err != nil {
			return err
		}
		var recent []struct {
			ID   int64
			Text string
		}
		if err := tx.SelectContext(ctx, &recent, `
			SELECT id, coalesce(search_text, '') AS text FROM audit_log WHERE attempt_group = $1 AND at > now() - $2 * interval '1 second'`,
			group, attemptWindow.Seconds()); err != nil {
			return err
		}
		idOf := map[string]int64{}
		for _, record := range recent {
			idOf[record.Text] = record.ID
		}
		e := single
		if idOf[e.searchText()] == 0 && len(recent) >= maxAttempts {
			if e, err = newEvent(a.By, a.Action, sharedTarget, Detail{"note": "too many different attempts in an hour to list each"}); err != nil {
				return err
			}
		}
		id := idOf[e.searchText()]
		if id == 0 {
			return e.insert(ctx, tx, group)
		}
		_, err := tx.ExecContext(ctx, `UPDATE audit_log SET times = times + 1, last_at = clock_timestamp() WHERE id = $1`, id)
		return err
	})
}
