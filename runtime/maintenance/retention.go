package maintenance

import (
	"cmp"
	"context"
	"time"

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

// ProposedRetention is a Retention to preview. Its revision is ignored, and is there so that a save's body can be previewed as it is.
type ProposedRetention struct {
	Revision string `json:"revision,omitempty"`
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

func (r Retention) check() error {
	for field, days := range map[string]uint16{"messages_days": r.Messages, "audit_days": r.Audit} {
		if days != 0 && days < minDedupeDays {
			return fault.Request(field, "keep these for at least %d days, so that a duplicate is still recognized, or enter 0 to keep them for ever", minDedupeDays)
		}
	}
	return nil
}

// SaveRetention stores the retention. Its notice makes Run sweep at once.
func (s *Service) SaveRetention(ctx context.Context, by access.Caller, edit RevisedRetention) (RevisedRetention, error) {
	if err := edit.check(); err != nil {
		return edit, err
	}
	var saved settings.Record[savedRetention]
	err := s.config.DB.Tx(ctx, func(tx *sqlx.Tx) (err error) {
		saved, err = s.retention.Change(ctx, tx, "", func(r *settings.Record[savedRetention]) error {
			before := inForce(*r)
			if before.Revision != edit.Revision {
				return settings.ErrStale
			}
			r.Value = savedRetention{Retention: edit.Retention}
			return audit.Record(ctx, tx, by, "retention.save", "", audit.Detail{"changed": audit.Changes(before.Retention, edit.Retention)})
		})
		return err
	})
	return inForce(saved), err
}

// previewTime limits the counting for one kind of record.
const previewTime = 2 * time.Second

// Loss is what a shorter retention would delete at once, of one kind of record.
type Loss struct {
	Table string `json:"table"`
	What  string `json:"what"`
	Days  uint16 `json:"days"`
	Count int    `json:"count"`
	// AtLeast says that the counting was cut short.
	AtLeast bool `json:"at_least"`
}

// Preview has an entry for each kind of record that would be kept for less time, even if none is old enough yet.
type Preview struct {
	Losses []Loss `json:"losses"`
}

// PreviewRetention says what saving a retention would delete. It changes nothing.
func (s *Service) PreviewRetention(ctx context.Context, edit Retention) (Preview, error) {
	preview := Preview{Losses: []Loss{}}
	if err := edit.check(); err != nil {
		return preview, err
	}
	saved, err := s.Retention(ctx)
	if err != nil {
		return preview, err
	}
	before := saved.expiries()
	for i, e := range edit.expiries() {
		if e.days == 0 || e.follows || before[i].days != 0 && before[i].days <= e.days {
			continue
		}
		loss, began := Loss{Table: e.table, What: e.what, Days: e.days}, time.Now()
		e.keep = cmp.Or(e.keepInPreview, e.keep)
		for rows, err := range s.expired(ctx, e, began.AddDate(0, 0, -int(e.days))) {
			if err != nil {
				return preview, err
			}
			loss.Count += len(rows)
			if loss.AtLeast = time.Since(began) > previewTime; loss.AtLeast {
				break
			}
		}
		preview.Losses = append(preview.Losses, loss)
	}
	return preview, nil
}
