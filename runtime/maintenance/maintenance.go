// Package maintenance does the jobs that span the whole database: deleting old rows
// (retention.go, expiries.go, sweep.go), erasing a conversation (erase.go, files.go), counting for the overview and
// the metrics (figures.go), backup.go and restore.go, holding a restored host until someone
// has seen what came back (hold.go, review.go), and changing the master key (rotate.go).
//
// Its SQL deliberately uses other packages' tables, so that each job is one list that can
// be checked for completeness. A backup finds the tables by itself, but a new table may need
// an entry in Retention.expiries, transientTables, closeOpenWorkSQL, reviewKinds or sealedColumns.
//
// Service runs inside a host; start at Service.Run. Backup, Restore and RotateKey are
// for commands, and need no running host.
package maintenance

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

// Config holds a Service's dependencies.
type Config struct {
	DB       *postgres.DB
	Vault    *vault.Vault
	Settings *settings.Store
	Folders  *workspace.Folders
	Keeper   *lease.Keeper
	Log      *slog.Logger
	// GuestTime returns how many guest calls this process has made, and how long they ran.
	GuestTime func() (calls uint64, spent time.Duration)
}

// Service applies retention, erases conversations and reports figures. It is safe for concurrent use.
type Service struct {
	config    Config
	retention settings.Kind[savedRetention]
}

// New returns a Service, which deletes no old rows until Run.
func New(config Config) *Service {
	return &Service{config: config, retention: retentionIn(config.Settings)}
}

// Run records guest time, removes the folders of erased chats, seals plain files and deletes expired rows, until ctx ends. None waits for another.
func (s *Service) Run(ctx context.Context) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	jobs.Go(func() {
		var recorded guestTime
		for postgres.Sleep(ctx, 10*time.Second) {
			postgres.LogUnexpected(ctx, s.config.Log.Warn, "recording guest time", s.recordGuestTime(ctx, &recorded))
		}
	})
	jobs.Go(func() {
		for again := true; again; again = postgres.Sleep(ctx, time.Minute) {
			postgres.LogUnexpected(ctx, s.config.Log.Warn, "removing the folders of erased chats", s.finishErasures(ctx))
		}
	})
	jobs.Go(func() {
		for again := true; again; again = postgres.Sleep(ctx, time.Minute) {
			postgres.LogUnexpected(ctx, s.config.Log.Warn, "sealing the files of an older version", s.SealPlainFiles(ctx))
		}
	})
	edited := postgres.NewSignal()
	defer s.config.DB.Subscribe(settings.Topic, func(name string) {
		if name == "retention/" {
			edited.Raise()
		}
	})()
	for edited.WaitAtMost(ctx, time.Minute) {
		postgres.LogUnexpected(ctx, s.config.Log.Warn, "applying retention", s.sweepIfDue(ctx))
	}
}
