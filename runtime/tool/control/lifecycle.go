package control

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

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

const manualUpdate = "No update source is set, so the host cannot update itself. To update by hand, replace the bulkhead binary with a newer " +
	"release and restart it; its data is migrated as it starts. An admin can set a source and its public key under Host."

// UpdateSource is the public part of where releases come from. The address is sealed, since it may hold credentials.
type UpdateSource struct {
	PublicKey string `json:"public_key"`
}

// UpdateView is the update source, and the latest update.
type UpdateView struct {
	UpdateSource
	Revision string `json:"revision"`
	// Source is the address without its credentials and query.
	Source  string        `json:"source"`
	Version string        `json:"version"`
	Last    update.Status `json:"last"`
}

// UpdateEdit is a save of the source. An address that is left out is kept.
type UpdateEdit struct {
	Revision string `json:"revision"`
	URL      string `json:"url,omitempty"`
	UpdateSource
}

// Source returns the update source.
func (l *Lifecycle) Source(ctx context.Context) (UpdateView, error) {
	r, err := l.source.Get(ctx, "")
	view := UpdateView{UpdateSource: r.Value, Revision: r.Revision, Version: l.config.Version}
	if address, _ := url.Parse(r.Secret); address != nil {
		address.User, address.RawQuery = nil, ""
		view.Source = address.String()
	}
	if err == nil {
		view.Last, err = update.ReadStatus(l.config.DataDir)
	}
	return view, err
}

// SaveSource stores where updates come from, and whose signature they need.
func (l *Lifecycle) SaveSource(ctx context.Context, by access.Caller, e UpdateEdit) (UpdateView, error) {
	if _, err := l.source.Save(ctx, by, "", e.Revision, func(_ *sqlx.Tx, r *settings.Record[UpdateSource]) error {
		r.Value.PublicKey, r.Secret = strings.TrimSpace(e.PublicKey), cmp.Or(strings.TrimSpace(e.URL), r.Secret)
		return update.Source{URL: r.Secret, PublicKey: r.Value.PublicKey}.Check()
	}); err != nil {
		return UpdateView{}, err
	}
	return l.Source(ctx)
}

// DeleteSource ends managed updates.
func (l *Lifecycle) DeleteSource(ctx context.Context, by access.Caller, revision string) error {
	return l.source.Delete(ctx, by, "", revision)
}

// Update audits an operator's request for an update, and starts it.
func (l *Lifecycle) Update(ctx context.Context, by access.Caller) (update.Status, error) {
	if err := audit.Record(ctx, l.config.DB, by, "host.update", "", nil); err != nil {
		return update.Status{}, err
	}
	return l.startUpdate(ctx, "")
}

// startUpdate returns at once. If run is not empty, its chat is told how the update went.
func (l *Lifecycle) startUpdate(ctx context.Context, run string) (update.Status, error) {
	r, err := l.source.Get(ctx, "")
	switch {
	case err != nil:
		return update.Status{}, err
	case !r.Saved():
		return update.Status{State: update.None, Message: manualUpdate}, nil
	case l.config.Restart == nil:
		return update.Status{}, errEmbedded
	}
	status, err := update.Start(update.Config{
		Source: update.Source{URL: r.Secret, PublicKey: r.Value.PublicKey}, DataDir: l.config.DataDir, Version: l.config.Version,
		ReadyURL: l.config.ReadyURL, ChildArgs: l.config.UpdateArgs, Drain: l.config.DrainTimeout + time.Minute,
	})
	if err != nil && fault.Code(err) == "" {
		return status, fault.New(fault.Conflict, "update_failed", "the update could not start: %v", err)
	} else if err == nil {
		err = l.mark(updateMark, run)
		l.updating.Raise()
	}
	return status, err
}

// followUpdates reports each update when it ends, whichever binary is running by then.
func (l *Lifecycle) followUpdates(ctx context.Context) {
	for ctx.Err() == nil {
		var again <-chan time.Time
		if status, err := update.ReadStatus(l.config.DataDir); err != nil || status.State == update.Running {
			again = time.After(time.Second)
		} else {
			l.report(ctx, updateMark, "The update has ended ("+strings.ReplaceAll(string(status.State), "_", " ")+"). "+status.Message)
		}
		select {
		case <-ctx.Done():
		case <-again:
		case <-l.updating:
		}
	}
}

func (c *Controls) update(_ context.Context, run *session.Run, _ none) (gate.Plan, error) {
	return gate.Plan{Do: func(ctx context.Context) (any, error) { return c.config.Lifecycle.startUpdate(ctx, run.ID) }}, nil
}
