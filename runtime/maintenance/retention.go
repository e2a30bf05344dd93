package maintenance

import (
	"context"
	"errors"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

const (
	// minRepeatDays is how long a repeated message or invocation must still be recognized.
	minRepeatDays = 7
	sweepBatch    = "5000"
)

// Retention is in days. Zero keeps for ever.
type Retention struct {
	Messages uint16 `json:"messages_days"`
	Files    uint16 `json:"files_days"`
	Runs     uint16 `json:"runs_days"`
	Logs     uint16 `json:"logs_days"`
	Audit    uint16 `json:"audit_days"`
}

// RevisedRetention has the revision that an edit must name.
type RevisedRetention struct {
	Revision string `json:"revision"`
	Retention
}

// Retention returns how long things are kept.
func (u *Service) Retention(ctx context.Context) (RevisedRetention, error) {
	r, err := u.retention.Get(ctx, "")
	if !r.Saved() {
		r.Value = Retention{Messages: 90, Files: 30, Runs: 90, Logs: 14, Audit: 365}
	}
	return RevisedRetention{r.Revision, r.Value}, err
}

// SaveRetention stores it, and has what is now too old removed.
func (u *Service) SaveRetention(ctx context.Context, by access.Caller, edit RevisedRetention) (RevisedRetention, error) {
	for field, days := range map[string]uint16{"messages_days": edit.Messages, "audit_days": edit.Audit} {
		if days != 0 && days < minRepeatDays {
			return edit, fault.Request(field, "%q must be at least %d, so that a repeat is still recognized, or 0 to keep for ever", field, minRepeatDays)
		}
	}
	saved, err := u.retention.Save(ctx, by, "", edit.Revision, func(_ *sqlx.Tx, r *settings.Record[Retention]) error {
		r.Value = edit.Retention
		return nil
	})
	return RevisedRetention{saved.Revision, saved.Value}, err
}

// expiry removes a table's rows whose time is more than so many days ago, unless they are still needed.
type expiry struct {
	table, time string
	days        uint16
	only        string
}

func (r Retention) expiries() []expiry {
	return []expiry{
		{"inbox", "received_at", r.Messages, `id <= (SELECT after FROM agent_cursor)`},
		{"outbox", "created_at", r.Messages, `status <> 'queued'`},
		{"conversations", "last_at", r.Messages, "true"},
		{"refused_senders", "last_at", r.Messages, "true"},
		{"files", "created_at", r.Files, `NOT EXISTS (SELECT FROM outbox WHERE status = 'queued' AND strpos(outbox.files::text, files.id) > 0)`},
		{"entries", "at", r.Runs, "true"},
		{"runs", "ended_at", r.Runs, "true"},
		{"sessions", "active_at", r.Runs, `NOT EXISTS (SELECT FROM runs WHERE session = sessions.id)`},
		{"approvals", "expires_at", r.Runs, "true"},
		{"connection_logs", "at", r.Logs, "true"},
		{"audit_log", "at", r.Audit, "true"},
		{"invocations", "created_at", r.Audit, "true"},
		{"token_usage", "day", r.Audit, "true"},
		// These are of no use once they are this old.
		{"agent_sessions", "expires_at", 30, "true"},
		{"agent_conversations", "created_at", 90, "true"},
		{"spent_refresh_tokens", "spent_at", 30, "true"},
		{"operator_sessions", "expires_at", 1, "true"},
		{"sender_pace", "last_at", 1, "true"},
		{"guest_time", "hour", 7, "true"},
	}
}

// sweep deletes in batches, so that no statement holds its locks for long.
func (u *Service) sweep(ctx context.Context) error {
	release, err := u.config.Keeper.Claim(ctx, "retention")
	if errors.Is(err, lease.ErrClaimed) {
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	r, err := u.Retention(ctx)
	for _, e := range r.expiries() {
		for more := e.days != 0; more && err == nil; {
			err = u.config.DB.GetContext(ctx, &more, `
				WITH gone AS (
					DELETE FROM `+e.table+` WHERE ctid = ANY(ARRAY(
						SELECT ctid FROM `+e.table+` WHERE `+e.time+` < now() - $1 * interval '1 day' AND `+e.only+` LIMIT `+sweepBatch+`)) RETURNING 1
				)
				SELECT count(*) = `+sweepBatch+` FROM gone`, e.days)
		}
	}
	return err
}
