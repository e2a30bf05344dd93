package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// streakPause is how long a sender must be silent to end a streak.
const streakPause = 10 * time.Minute

// Most running turns only wait for a model or a person, so many fit on one replica.
const (
	defaultTurns = 256
	maxTurns     = 10_000
)

// The notices that a sender gets, once, on reaching a limit.
const (
	rateLimitNotice   = "You are sending messages faster than I may answer them. Please wait a minute, then send yours again."
	streakLimitNotice = "We have gone on for a long time without a break, so I am stopping here. Write again after ten quiet minutes."
	budgetNotice      = "I cannot answer any more today. Please write again after midnight UTC."
)

// Limits bound what senders can make the agent do.
type Limits struct {
	RunsPerMinute int64 `json:"runs_per_sender_per_minute"`
	// Streak is how many runs one sender gets without a pause of ten minutes. It stops two bots that answer each
	// other, even if they stay under the rate limit.
	Streak       int64 `json:"runs_per_sender_without_pause"`
	TokensPerDay int64 `json:"tokens_per_connection_per_day"`
	// Steps is how many requests one run may make to the model.
	Steps int64 `json:"steps_per_run"`
	// Turns is how many runs the built-in engine executes at once on each replica. An edit that leaves it out keeps it.
	Turns int64 `json:"runs_at_once,omitempty"`
}

// RevisedLimits are the limits with the revision that an edit must name.
type RevisedLimits struct {
	Revision string `json:"revision"`
	Limits
}

func (a *Agent) readLimits(ctx context.Context, q sqlx.QueryerContext) (RevisedLimits, error) {
	r, err := a.limits.In(ctx, q, "")
	limits := cmp.Or(r.Value, Limits{RunsPerMinute: 20, Streak: 200, TokensPerDay: 5_000_000, Steps: 40})
	limits.Turns = cmp.Or(limits.Turns, defaultTurns)
	return RevisedLimits{r.Revision, limits}, err
}

// Limits returns the saved limits, or the defaults.
func (a *Agent) Limits(ctx context.Context) (RevisedLimits, error) {
	return a.readLimits(ctx, a.config.DB)
}

// SaveLimits refuses a limit below 1, and an edit of a stale revision.
func (a *Agent) SaveLimits(ctx context.Context, by access.Caller, edit RevisedLimits) (RevisedLimits, error) {
	for field, value := range map[string]int64{
		"runs_per_sender_per_minute": edit.RunsPerMinute, "runs_per_sender_without_pause": edit.Streak,
		"tokens_per_connection_per_day": edit.TokensPerDay, "steps_per_run": edit.Steps,
	} {
		if value < 1 {
			return edit, fault.Request(field, "%q must be 1 or more", field)
		}
	}
	if edit.Turns < 0 || edit.Turns > maxTurns {
		return edit, fault.Request("runs_at_once", `"runs_at_once" must be from 1 to %d`, maxTurns)
	}
	saved, err := a.limits.Save(ctx, by, "", edit.Revision, func(_ *sqlx.Tx, r *settings.Record[Limits]) error {
		edit.Turns = cmp.Or(edit.Turns, r.Value.Turns, defaultTurns)
		r.Value = edit.Limits
		return nil
	})
	return RevisedLimits{saved.Revision, saved.Value}, err
}

// countMessage counts a message against its sender's limits. If one is exceeded, it returns the notice to send.
func countMessage(ctx context.Context, tx *sqlx.Tx, m messages.Message, limits Limits) (notice string, err error) {
	var inMinute, streak int64
	if err := tx.QueryRowContext(ctx, `
		INSERT INTO sender_pace AS p VALUES ($1, $2, $3, 1, 1, $3) ON CONFLICT (connection_key, sender_id) DO UPDATE SET
			minute_began = CASE WHEN p.minute_began > $3::timestamptz - interval '1 minute' THEN p.minute_began ELSE $3 END,
			in_minute = CASE WHEN p.minute_began > $3::timestamptz - interval '1 minute' THEN p.in_minute + 1 ELSE 1 END,
			streak = CASE WHEN p.last_at > $3::timestamptz - $4 * interval '1 second' THEN p.streak + 1 ELSE 1 END, last_at = $3
		RETURNING in_minute, streak`, m.ConnectionKey, m.SenderID, m.ReceivedAt, streakPause.Seconds()).Scan(&inMinute, &streak); err != nil {
		return "", err
	}
	if streak > limits.Streak {
		return streakLimitNotice, nil
	} else if inMinute > limits.RunsPerMinute {
		return rateLimitNotice, nil
	}
	return "", nil
}

// markLimited records whether a sender is over a limit, and reports whether that has changed.
func markLimited(ctx context.Context, tx *sqlx.Tx, m messages.Message, limited bool) (changed bool, err error) {
	return postgres.Changed(tx.ExecContext(ctx, `
		UPDATE sender_pace SET told = $3 WHERE connection_key = $1 AND sender_id = $2 AND told <> $3`, m.ConnectionKey, m.SenderID, limited))
}

const todaySQL = `(now() AT TIME ZONE 'UTC')::date`

// overBudget reports whether a connection has used up the day's tokens. Web roots have no budget.
func (a *Agent) overBudget(ctx context.Context, q sqlx.QueryerContext, connection string, limits Limits) (over bool, err error) {
	err = sqlx.GetContext(ctx, q, &over, `
		SELECT EXISTS (SELECT FROM token_usage WHERE connection = $1 AND connection <> '' AND day = `+todaySQL+` AND input + output >= $2)`, connection, limits.TokensPerDay)
	if over {
		a.config.Log.Warn("a connection has used up the day's tokens; raise the limit on the Model page", "connection", connection)
	}
	return over, err
}

// recordUsage adds tokens to the run's count, and to its connection's count for the day.
// A connection that was deleted during the run is counted under its pinned name, and so costs its successor nothing.
func recordUsage(ctx context.Context, tx *sqlx.Tx, run *session.Run, usage model.Usage) error {
	input, output := max(usage.Input, 0), max(usage.Output, 0)
	cached := min(max(usage.Cached, 0), input)
	if err := session.AddTokens(ctx, tx, run.ID, input, output, cached); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `
		INSERT INTO token_usage AS u (connection, day, input, output, cached)
		VALUES (coalesce((SELECT id FROM connections WHERE key = $4 FOR KEY SHARE), $1), `+todaySQL+`, $2, $3, $5)
		ON CONFLICT (connection, day) DO UPDATE SET input = u.input + $2, output = u.output + $3, cached = u.cached + $5`,
		run.PinnedConnection(), input, output, run.ConnectionKey, cached)
	return err
}

// DayUsage is the tokens that one connection used on one day. Connection is empty for the web roots.
type DayUsage struct {
	Day        string `db:"day" json:"day"`
	Connection string `db:"connection" json:"connection"`
	Input      int64  `db:"input" json:"input_tokens"`
	Output     int64  `db:"output" json:"output_tokens"`
	// Cached is the part of Input that the provider read from its cache.
	Cached int64 `db:"cached" json:"cached_tokens"`
}

// Usage is the last 30 days, the latest and largest first, in at most 1,000 rows.
type Usage struct {
	Days []DayUsage `json:"days"`
	// OverBudget names the connections that have used up today's tokens.
	OverBudget []string `json:"over_budget"`
}

// Usage returns the tokens that each connection has used.
func (a *Agent) Usage(ctx context.Context) (Usage, error) {
	usage := Usage{Days: []DayUsage{}, OverBudget: []string{}}
	limits, err := a.Limits(ctx)
	if err != nil {
		return usage, err
	}
	if err := a.config.DB.SelectContext(ctx, &usage.OverBudget, `
		SELECT id FROM connections JOIN token_usage ON connection = id AND day = `+todaySQL+` WHERE input + output >= $1 ORDER BY id`, limits.TokensPerDay); err != nil {
		return usage, err
	}
	err = a.config.DB.SelectContext(ctx, &usage.Days, `
		SELECT to_char(day, 'YYYY-MM-DD') AS day, connection, input, output, cached FROM token_usage u WHERE u.day > `+todaySQL+` - 30
		ORDER BY u.day DESC, input + output DESC LIMIT 1000`)
	return usage, err
}
