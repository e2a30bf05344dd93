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
	// minDedupeDays is how long a duplicate message or tool call must still be recognized.
	minDedupeDays = 7
	sweepBatch    = "5000"
)

// Retention says how many days each kind of record is kept. Zero keeps it for ever.
type Retention struct {
	Messages uint16 `json:"messages_days"`
	Files    uint16 `json:"files_days"`
	Runs     uint16 `json:"runs_days"`
	Logs     uint16 `json:"logs_days"`
	Audit    uint16 `json:"audit_days"`
}

// RevisedRetention is a Retention with the revision that an edit must name.
type RevisedRetention struct {
	Revision string `json:"revision"`
	Retention
}

// Retention returns the saved retention, or the defaults.
func (s *Service) Retention(ctx context.Context) (RevisedRetention, error) {
	r, err := s.retention.Get(ctx, "")
	if !r.Saved() {
		r.Value = Retention{Messages: 90, Files: 30, Runs: 90, Logs: 14, Audit: 365}
	}
	return RevisedRetention{r.Revision, r.Value}, err
}

// SaveRetention stores the retention. Its notice makes Run sweep at once.
func (s *Service) SaveRetention(ctx context.Context, by access.Caller, edit RevisedRetention) (RevisedRetention, error) {
	for field, days := range map[string]uint16{"messages_days": edit.Messages, "audit_days": edit.Audit} {
		if days != 0 && days < minDedupeDays {
			return edit, fault.Request(field, "%q must be at least %d, so that a duplicate is still recognized, or 0 to keep for ever", field, minDedupeDays)
		}
	}
	saved, err := s.retention.Save(ctx, by, "", edit.Revision, func(_ *sqlx.Tx, r *settings.Record[Retention]) error {
		r.Value = edit.Retention
		return nil
	})
	return RevisedRetention{saved.Revision, saved.Value}, err
}

// expiry selects the rows to delete from a table: those that are older than days, and meet the condition.
type expiry struct {
	table, timeColumn string
	days              uint16
	condition         string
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
		// These have fixed limits, since older rows are of no use.
		{"agent_sessions", "expires_at", 30, "true"},
		{"agent_conversations", "created_at", 90, "true"},
		{"spent_refresh_tokens", "spent_at", 30, "true"},
		{"operator_sessions", "expires_at", 1, "true"},
		{"sender_pace", "last_at", 1, "true"},
		{"guest_time", "hour", 7, "true"},
	}
}

// sweep deletes expired rows, on one replica at a time. It works in batches, so that no statement holds its locks for long.
func (s *Service) sweep(ctx context.Context) error {
	release, err := s.config.Keeper.Claim(ctx, "retention")
	if errors.Is(err, lease.ErrClaimed) {
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	r, err := s.Retention(ctx)
	for _, e := range r.expiries() {
		for more := e.days != 0; more && err == nil; {
			err = s.config.DB.GetContext(ctx, &more, `
				WITH deleted AS (
					DELETE FROM `+e.table+` WHERE ctid = ANY(ARRAY(
						SELECT ctid FROM `+e.table+` WHERE `+e.timeColumn+` < now() - $1 * interval '1 day' AND `+e.condition+` LIMIT `+sweepBatch+`)) RETURNING 1
				)
				SELECT count(*) = `+sweepBatch+` FROM deleted`, e.days)
		}
	}
	return err
}
