// Package diagnostics helps to debug a live connection. It traces a connection's calls for a few minutes
// (trace.go), keeps the last inputs that its connector crashed on (crashes.go), and counts each connector's
// calls, crashes and time (figures.go).
//
// A driver reports to its Recorder, which only touches memory. Service.Run writes to the database, so a
// slow database never delays a call.
package diagnostics

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
)

const (
	// flushPause lets lines and crashes gather into one transaction.
	flushPause   = 250 * time.Millisecond
	flushTimeout = 5 * time.Second
)

// Config holds a Service's dependencies.
type Config struct {
	DB      *postgres.DB
	Vault   *vault.Vault
	Catalog *catalog.Catalog
	Log     *slog.Logger
	// Replica is this replica's name, for the lines of a trace.
	Replica string
}

// Service keeps the traces, crashed inputs and figures. It is safe for concurrent use.
type Service struct {
	config Config
	// waiting is raised when there is something to store.
	waiting postgres.Signal

	// traced holds when each trace ends, by the connection's key. It is nil while there is none, and is
	// replaced rather than changed, under refreshing.
	traced     atomic.Pointer[map[int64]time.Time]
	refreshing sync.Mutex

	lines   lineQueue
	crashes crashQueue
	figures figureTable
}

// New returns a service, which traces and stores nothing until Run.
func New(config Config) *Service { return &Service{config: config, waiting: postgres.NewSignal()} }

// Run follows the traces that operators start, and stores what the recorders take, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { s.followTraces(ctx) })
	for s.waiting.Wait(ctx) && postgres.Sleep(ctx, flushPause) {
		s.flush(ctx)
	}
	s.flush(ctx)
}

// flush stores what waits, also if ctx has ended. What the database could not take is tried again.
func (s *Service) flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
	defer cancel()
	for doing, store := range map[string]func(context.Context) error{"storing a trace": s.storeLines, "storing a crashed input": s.storeCrashes} {
		if err := store(ctx); err != nil {
			s.config.Log.Error(doing, "error", err)
			s.waiting.Raise()
		}
	}
}

// worthRetrying reports whether a write failed for want of the database or of time, and not for what it holds.
func worthRetrying(ctx context.Context, err error) bool {
	return postgres.Unavailable(err) || ctx.Err() != nil
}

// Recorder takes the reports of one connection's driver, which runs one version of a connector.
type Recorder struct {
	service         *Service
	key             int64
	version, digest string
	figures         connectorFigures
}

// Recorder returns the recorder for the connection with this key.
func (s *Service) Recorder(key int64, m *abi.Manifest, digest string) *Recorder {
	return &Recorder{service: s, key: key, version: m.Version, digest: digest, figures: s.figures.of(m.ID)}
}
