package agent

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

const today = `(now() AT TIME ZONE 'UTC')::date`

// overBudget is never true of a web root, whose operator holds the purse.
func overBudget(ctx context.Context, q sqlx.QueryerContext, connection string, limits Limits) (over bool, err error) {
	err = sqlx.GetContext(ctx, q, &over, `
		SELECT EXISTS (SELECT FROM token_usage WHERE connection = $1 AND connection <> '' AND day = `+today+` AND input + output >= $2)`, connection, limits.TokensPerDay)
	return over, err
}

func recordUsage(ctx context.Context, q sqlx.ExecerContext, run *session.Run, usage model.Usage) error {
	_, err := q.ExecContext(ctx, `
		WITH own AS (UPDATE runs SET input_tokens = input_tokens + $3, output_tokens = output_tokens + $4 WHERE id = $1)
		INSERT INTO token_usage AS u VALUES ($2, `+today+`, $3, $4)
		ON CONFLICT (connection, day) DO UPDATE SET input = u.input + $3, output = u.output + $4`, run.ID, run.Connection, max(usage.Input, 0), max(usage.Output, 0))
	return err
}

// DayUsage is the tokens that one connection, or with none the web chat, used on one day.
type DayUsage struct {
	Day        string `db:"day" json:"day"`
	Connection string `db:"connection" json:"connection"`
	Input      int64  `db:"input" json:"input_tokens"`
	Output     int64  `db:"output" json:"output_tokens"`
}

// Usage returns the last 30 days, the latest and largest first, in at most 1,000 rows.
func (a *Agent) Usage(ctx context.Context) ([]DayUsage, error) {
	days := []DayUsage{}
	err := a.config.DB.SelectContext(ctx, &days, `
		SELECT to_char(day, 'YYYY-MM-DD') AS day, connection, input, output FROM token_usage u WHERE u.day > `+today+` - 30
		ORDER BY u.day DESC, input + output DESC LIMIT 1000`)
	return days, err
}
