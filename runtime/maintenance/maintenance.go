// Package maintenance looks after the database as a whole: what it keeps and for how
// long, its figures, its backups and its key. It is the one package whose SQL
// crosses the others' tables, since each of these jobs must cover them all.
package maintenance

import (
	"context"
	"log/slog"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

// Config is what an Upkeep is made of.
type Config struct {
	DB       *postgres.DB
	Settings *settings.Store
	Folders  *workspace.Folders
	Keeper   *lease.Keeper
	Log      *slog.Logger
	// GuestTime returns how many guest calls this process has made, and how long they ran.
	GuestTime func() (calls uint64, spent time.Duration)
}

// Service is safe for concurrent use.
type Service struct {
	config    Config
	retention settings.Kind[Retention]
}

// New returns an Upkeep, which removes nothing until Run.
func New(config Config) *Service {
	return &Service{config: config, retention: settings.Of[Retention](config.Settings, "retention")}
}

// Run records guest time, and removes what has outlived its retention, until ctx ends.
func (u *Service) Run(ctx context.Context) {
	edited := postgres.NewSignal()
	defer u.config.DB.Subscribe(settings.Topic, func(name string) {
		if name == "retention/" {
			edited.Raise()
		}
	})()
	var recorded guestTime
	for often, sweep := time.Tick(10*time.Second), time.After(time.Minute); ; {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-often:
			err = u.recordGuestTime(ctx, &recorded)
		case <-edited:
			sweep = time.After(0)
		case <-sweep:
			sweep, err = time.After(time.Hour), u.sweep(ctx)
		}
		if err != nil && ctx.Err() == nil && !postgres.Unavailable(err) {
			u.config.Log.Warn("upkeep failed", "error", err)
		}
	}
}
