package maintenance

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

// minDedupeDays is how long a duplicate message must still be recognized, and a repeated tool call get its answer.
const minDedupeDays = 7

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

// Retention returns the saved retention. Until an admin saves one, only connection logs expire.
func (s *Service) Retention(ctx context.Context) (RevisedRetention, error) {
	r, err := s.retention.Get(ctx, "")
	if !r.Saved() {
		r.Value = Retention{Logs: 14}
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
