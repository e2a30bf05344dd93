package maintenance

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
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

// savedRetention is the setting "retention/".
type savedRetention struct {
	Retention
	// Default says that no admin chose it. A save by any version drops this mark.
	Default bool `json:"default,omitempty"`
}

var defaultRetention = savedRetention{Retention: Retention{Logs: 14}, Default: true}

func retentionIn(store *settings.Store) settings.Kind[savedRetention] {
	return settings.Of[savedRetention](store, "retention")
}

// StoreDefaultRetention stores the default unless a retention is stored. Without one, a binary of schema 8 applies
// its own, which deletes messages, files and sessions. No migration can store a setting, since it has no key.
func StoreDefaultRetention(ctx context.Context, db *postgres.DB, store *settings.Store) error {
	return db.Tx(ctx, func(tx *sqlx.Tx) error {
		var stored bool
		if err := tx.GetContext(ctx, &stored, `SELECT EXISTS (SELECT FROM settings WHERE name = 'retention/')`); err != nil || stored {
			return err
		}
		_, err := retentionIn(store).Change(ctx, tx, "", func(r *settings.Record[savedRetention]) error {
			if !r.Saved() {
				r.Value = defaultRetention
			}
			return nil
		})
		return err
	})
}

// inForce shows the default as a retention that was never saved.
func inForce(r settings.Record[savedRetention]) RevisedRetention {
	if !r.Saved() || r.Value.Default {
		return RevisedRetention{settings.Unset, defaultRetention.Retention}
	}
	return RevisedRetention{r.Revision, r.Value.Retention}
}

// Retention returns the saved retention. Until an admin saves one, only connection logs expire.
func (s *Service) Retention(ctx context.Context) (RevisedRetention, error) {
	r, err := s.retention.Get(ctx, "")
	return inForce(r), err
}

// SaveRetention stores the retention. Its notice makes Run sweep at once.
func (s *Service) SaveRetention(ctx context.Context, by access.Caller, edit RevisedRetention) (RevisedRetention, error) {
	for field, days := range map[string]uint16{"messages_days": edit.Messages, "audit_days": edit.Audit} {
		if days != 0 && days < minDedupeDays {
			return edit, fault.Request(field, "%q must be at least %d, so that a duplicate is still recognized, or 0 to keep for ever", field, minDedupeDays)
		}
	}
	var saved settings.Record[savedRetention]
	err := s.config.DB.Tx(ctx, func(tx *sqlx.Tx) (err error) {
		saved, err = s.retention.Change(ctx, tx, "", func(r *settings.Record[savedRetention]) error {
			before := inForce(*r)
			if before.Revision != edit.Revision {
				return settings.ErrStale
			}
			r.Value = savedRetention{Retention: edit.Retention}
			return audit.Record(ctx, tx, by, "retention.save", "", audit.Detail{"before": before.Retention, "after": edit.Retention})
		})
		return err
	})
	return inForce(saved), err
}
