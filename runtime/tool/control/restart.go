package control

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// These files in the data directory name the run that is to be told, once the process has been replaced.
const (
	restartMark = "restart-asked-by"
	updateMark  = "update-asked-by"
)

// Process is how the host's own process can be replaced.
type Process struct {
	// Restart has the process stop and execute its binary again. Without it, restart and update are unavailable.
	Restart func()
	Version string
	// ReadyURL is this process's /readyz, and UpdateArgs make its binary call update.RunChild.
	ReadyURL   string
	UpdateArgs []string
	// DrainTimeout is how long a restart waits for remaining work. The default is 5 minutes.
	DrainTimeout time.Duration
}

// LifecycleConfig is what a Lifecycle is made of.
type LifecycleConfig struct {
	DB       *postgres.DB
	Settings *settings.Store
	Sessions *session.Store
	Keeper   *lease.Keeper
	Drive    *Drive
	Log      *slog.Logger
	DataDir  string
	// Busy reports work of this replica's that is not a run, a sync or an update.
	Busy func() bool
	Process
}

// Lifecycle restarts and updates this replica.
type Lifecycle struct {
	config LifecycleConfig
	source settings.Kind[UpdateSource]
	// asked carries the id of the run that asked for a restart, or "" for an operator.
	asked      chan string
	restarting atomic.Bool
	updating   postgres.Signal
}

// NewLifecycle returns a Lifecycle. Run must follow.
func NewLifecycle(config LifecycleConfig) *Lifecycle {
	config.DrainTimeout = cmp.Or(config.DrainTimeout, 5*time.Minute)
	return &Lifecycle{config: config, source: settings.Of[UpdateSource](config.Settings, "update"), asked: make(chan string, 1), updating: postgres.NewSignal()}
}

var errEmbedded = fault.New(fault.Conflict, "unsupported", "this host was not started by `bulkhead serve`, so it cannot replace its own process")

// Queued says that something has been begun, and is not done.
type Queued struct {
	Status  string `json:"status"`
	Message string `json:"message"`
}

// Restart audits an operator's request for a restart, and queues it.
func (l *Lifecycle) Restart(ctx context.Context, by access.Caller) (Queued, error) {
	if err := audit.Record(ctx, l.config.DB, by, "host.restart", "", nil); err != nil {
		return Queued{}, err
	}
	return l.queueRestart("")
}

// queueRestart returns at once. If run is not empty, its chat is told how the restart went.
func (l *Lifecycle) queueRestart(run string) (Queued, error) {
	if l.config.Restart == nil {
		return Queued{}, errEmbedded
	} else if l.restarting.Swap(true) {
		return Queued{}, fault.New(fault.Conflict, "busy", "a restart is queued already")
	}
	l.asked <- run
	return Queued{"queued", "The host restarts once running work has finished, this turn included. If work remains after " + l.config.DrainTimeout.String() + ", it does not."}, nil
}

// Run reports on a restart or update that has just happened, and carries out those that are asked for, until ctx ends.
func (l *Lifecycle) Run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { l.followUpdates(ctx) })
	l.report(ctx, restartMark, "Bulkhead has restarted, and is running "+l.config.Version+".")
	for {
		select {
		case <-ctx.Done():
			return
		case run := <-l.asked:
			l.restart(ctx, run)
			l.restarting.Store(false)
		}
	}
}

func (l *Lifecycle) restart(ctx context.Context, run string) {
	defer l.config.Sessions.PauseRuns()()
	idle := l.drain(ctx, true)
	if err := l.mark(restartMark, run); err != nil {
		l.config.Log.Warn("the restart cannot be reported to the conversation that asked for it", "error", err)
	}
	if idle {
		l.config.Restart()
		<-ctx.Done()
	} else if ctx.Err() == nil {
		l.config.Log.Warn("a restart was cancelled, because work remained")
		l.report(ctx, restartMark, "The restart was cancelled, because other work was still running after "+l.config.DrainTimeout.String()+".")
	}
}

// Drain stops taking runs for good, and waits until running work has finished or patience has run out.
func (l *Lifecycle) Drain(ctx context.Context) {
	l.config.Sessions.PauseRuns()
	l.drain(ctx, false)
}

func (l *Lifecycle) drain(ctx context.Context, awaitUpdate bool) (idle bool) {
	ctx, cancel := context.WithTimeout(ctx, l.config.DrainTimeout)
	defer cancel()
	changed, unwatch := l.config.DB.Watch(session.RunTopic)
	defer unwatch()
	for l.busy(ctx, awaitUpdate) {
		select {
		case <-ctx.Done():
			return false
		case <-changed:
		case <-time.After(30 * time.Second): // Only turns announce their end.
		}
	}
	return true
}

// busy reports whether work remains. A failure to find out counts as work.
func (l *Lifecycle) busy(ctx context.Context, awaitUpdate bool) bool {
	replica, err := l.config.Keeper.Replica(ctx)
	if err != nil {
		return true
	}
	running, err := l.config.Sessions.Busy(ctx, replica)
	status, _ := update.ReadStatus(l.config.DataDir) // An unreadable status is not that of a running update.
	return err != nil || running || l.config.Busy() || l.config.Drive.running.Load() > 0 || awaitUpdate && status.State == update.Running
}

func (l *Lifecycle) mark(name, run string) error {
	if run == "" {
		return nil
	}
	return os.WriteFile(filepath.Join(l.config.DataDir, name), []byte(run), 0o600)
}

// report tells the run that a mark names, if there is one, and removes the mark.
func (l *Lifecycle) report(ctx context.Context, name, text string) {
	path := filepath.Join(l.config.DataDir, name)
	run, err := os.ReadFile(path)
	if err == nil {
		// A fault means that the conversation has gone.
		if err = l.config.Sessions.Report(ctx, string(run), text); err == nil || fault.Code(err) != "" {
			err = os.Remove(path)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.config.Log.Warn("could not report to the conversation that asked", "error", err)
	}
}

func (c *Controls) restart(_ context.Context, run *session.Run, _ none) (gate.Plan, error) {
	return gate.Plan{Do: func(context.Context) (any, error) { return c.config.Lifecycle.queueRestart(run.ID) }}, nil
}
