package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// These files in the data directory hold the id of the run that asked for a restart
// or an update, so that the next process can report the outcome to its chat.
const (
	restartRequesterFile = "restart-asked-by"
	updateRequesterFile  = "update-asked-by"
)

// checkTimeout limits the check that comes before a restart.
const checkTimeout = 30 * time.Second

// Process describes the host's own process, and how to restart it.
type Process struct {
	// Restart makes the process stop and execute its binary again. Without it, restart and update are unavailable.
	Restart func()
	// Check reports why the new process would not start.
	Check   func(context.Context) error
	Version string
	// ReadyURL is this process's /readyz, and UpdateArgs make its binary call update.RunChild.
	ReadyURL   string
	UpdateArgs []string
	// DrainTimeout is how long a restart waits for remaining work. The default is 5 minutes.
	DrainTimeout time.Duration
}

// LifecycleConfig holds a Lifecycle's dependencies.
type LifecycleConfig struct {
	DB       *postgres.DB
	Settings *settings.Store
	Sessions *session.Store
	Catalog  *catalog.Catalog
	Keeper   *lease.Keeper
	Drive    *Drive
	Log      *slog.Logger
	DataDir  string
	// Calling and Configuring report whether this replica is calling a business system, and has a configuration to apply.
	Calling, Configuring func() bool
	Process
}

// Lifecycle restarts and updates this replica.
type Lifecycle struct {
	config LifecycleConfig
	source settings.Kind[UpdateSource]
	// restartSlot is full from a request for a restart until its end.
	restartSlot     chan struct{}
	restartRequests chan restartRequest
	updateStarted   postgres.Signal
}

// NewLifecycle returns a Lifecycle. The caller must call Run.
func NewLifecycle(config LifecycleConfig) *Lifecycle {
	config.DrainTimeout = cmp.Or(config.DrainTimeout, 5*time.Minute)
	return &Lifecycle{
		config: config, source: settings.Of[UpdateSource](config.Settings, "update").WithSecretAddress("the update source's address"),
		restartSlot: make(chan struct{}, 1), restartRequests: make(chan restartRequest, 1), updateStarted: postgres.NewSignal(),
	}
}

var errEmbedded = fault.New(fault.Conflict, "unsupported", "this host was not started by `bulkhead serve`, so it cannot replace its own process")

// Run reports a restart or update that has just happened, and then performs queued restarts until ctx ends.
func (l *Lifecycle) Run(ctx context.Context) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() { l.watchUpdates(ctx) })
	l.report(ctx, restartRequesterFile, session.CallDone, "Bulkhead has restarted, and is running "+l.config.Version+".")
	for {
		select {
		case <-ctx.Done():
			return
		case request := <-l.restartRequests:
			l.restart(ctx, request)
			<-l.restartSlot
		}
	}
}

// check returns a fault, which it also logs and audits, if a new process could not start.
func (l *Lifecycle) check(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	cause := l.config.Check(limited)
	if cause == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	l.config.Log.Error("not restarting, because the host would not start again; it goes on serving", "error", cause)
	postgres.LogUnexpected(ctx, l.config.Log.Error, "auditing a refused restart",
		audit.Record(ctx, l.config.DB, access.Host, "host.restart_refused", "", audit.Detail{"cause": fault.Plain(cause)}))
	return fault.New(fault.Conflict, "cannot_restart", "the host would not start again, so it goes on serving: %v", cause)
}

func (l *Lifecycle) saveRequester(name, runID string) error {
	if runID == "" {
		return nil
	}
	return os.WriteFile(filepath.Join(l.config.DataDir, name), []byte(runID), 0o600)
}

// report sends text to the chat of the run in a requester file, if the file exists, and removes the file. The
// call that asked gets the outcome.
func (l *Lifecycle) report(ctx context.Context, name string, outcome session.CallOutcome, text string) {
	path := filepath.Join(l.config.DataDir, name)
	runID, err := os.ReadFile(path)
	if err == nil {
		tool := map[string]string{restartRequesterFile: "restart_gateway", updateRequesterFile: "update_gateway"}[name]
		postgres.LogUnexpected(ctx, l.config.Log.Warn, "recording the outcome of "+tool, approval.Settle(ctx, l.config.DB, string(runID), tool, outcome))
		// A fault means that the conversation has been deleted.
		if err = l.config.Sessions.Report(ctx, string(runID), text); err == nil || fault.Code(err) != "" {
			err = os.Remove(path)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.config.Log.Warn("could not report to the conversation that asked", "error", err)
	}
}

func (c *Controls) restart(_ context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return gate.Plan{
		Approval: c.config.Lifecycle.card("It waits until running work has finished, holds new turns back for a moment, and then starts again from its binary on disk."),
		Do: func(ctx context.Context) (any, error) {
			return c.config.Lifecycle.queueRestart(ctx, run.Caller(), run.ID)
		},
	}, nil
}

func (l *Lifecycle) card(after string) *gate.ApprovalRequest {
	return card("This replica of the host is running version "+l.config.Version+".", after)
}

const manualUpdate = "No update source is set, so the host cannot update itself. To update by hand, replace the bulkhead binary with a newer " +
	"release and restart it; its data is migrated as it starts. An admin can set a source and its public key under Host."

// UpdateSource is the public part of the update settings. The source's URL is encrypted, since it may contain credentials.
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
	// Problem says why the saved source cannot be used, or is empty.
	Problem string `json:"problem"`
}

// UpdateEdit holds new update settings. If URL is empty, the saved one is kept.
type UpdateEdit struct {
	Revision string `json:"revision"`
	URL      string `json:"url,omitempty"`
	UpdateSource
}

// Source returns the update source.
func (l *Lifecycle) Source(ctx context.Context) (UpdateView, error) {
	r, err := l.source.Get(ctx, "")
	view := UpdateView{UpdateSource: r.Value, Revision: r.Revision, Version: l.config.Version}
	if r.Unreadable != nil {
		view.Problem = r.Unreadable.Error()
	} else if address, _ := url.Parse(r.Secret); address != nil {
		address.User, address.RawQuery = nil, ""
		view.Source = address.String()
	}
	if err == nil {
		view.Last, err = update.ReadStatus(l.config.DataDir)
	}
	return view, err
}

// SaveSource stores the URL of releases, and the public key that verifies them.
func (l *Lifecycle) SaveSource(ctx context.Context, by access.Caller, e UpdateEdit) (UpdateView, error) {
	if _, err := l.source.Save(ctx, by, "", e.Revision, func(_ *sqlx.Tx, r *settings.Record[UpdateSource]) error {
		r.Value.PublicKey, r.Secret = strings.TrimSpace(e.PublicKey), cmp.Or(strings.TrimSpace(e.URL), r.Secret)
		if r.Secret == "" && r.Unreadable != nil {
			return fault.Locate(r.Unreadable, "url")
		}
		return update.Source{URL: r.Secret, PublicKey: r.Value.PublicKey}.Check()
	}); err != nil {
		return UpdateView{}, err
	}
	return l.Source(ctx)
}

// DeleteSource removes the update source, after which the host cannot update itself.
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

// startUpdate returns at once. If runID is not empty, the outcome is reported to that run's chat.
func (l *Lifecycle) startUpdate(ctx context.Context, runID string) (update.Status, error) {
	r, err := l.source.Get(ctx, "")
	switch {
	case err != nil || r.Unreadable != nil:
		return update.Status{}, cmp.Or(err, r.Unreadable)
	case !r.Saved():
		return update.Status{State: update.None, Message: manualUpdate}, nil
	case l.config.Restart == nil:
		return update.Status{}, errEmbedded
	}
	if err := l.check(ctx); err != nil {
		return update.Status{}, err
	}
	status, err := update.Start(update.Config{
		Source: update.Source{URL: r.Secret, PublicKey: r.Value.PublicKey}, DataDir: l.config.DataDir, Version: l.config.Version,
		ReadyURL: l.config.ReadyURL, ChildArgs: l.config.UpdateArgs, Drain: l.config.DrainTimeout + time.Minute,
	})
	if err != nil && fault.Code(err) == "" {
		return status, fault.New(fault.Conflict, "update_failed", "the update could not start: %v", err)
	} else if err == nil {
		err = l.saveRequester(updateRequesterFile, runID)
		l.updateStarted.Raise()
	}
	return status, err
}

// watchUpdates reports each update when it ends, whichever binary is running by then.
func (l *Lifecycle) watchUpdates(ctx context.Context) {
	for ctx.Err() == nil {
		if status, err := update.ReadStatus(l.config.DataDir); err != nil || status.State == update.Running {
			l.updateStarted.WaitAtMost(ctx, time.Second)
		} else {
			l.report(ctx, updateRequesterFile, updateOutcome(status), "The update has ended ("+strings.ReplaceAll(string(status.State), "_", " ")+"). "+status.Message)
			l.updateStarted.Wait(ctx)
		}
	}
}

// update names only the source's host on its card, since anyone in the chat may see that.
func (c *Controls) update(ctx context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	source, err := c.config.Lifecycle.source.Get(ctx, "")
	if err != nil {
		return gate.Plan{}, err
	}
	after := "Nothing changes, because no update source is set."
	if address, err := url.Parse(source.Secret); source.Saved() && err == nil {
		after = fmt.Sprintf("It restarts with the newest release from %s that is signed by the key %s (revision %.8s of the update settings), unless that is no newer.",
			address.Host, source.Value.PublicKey, source.Revision)
	}
	return gate.Plan{
		Approval: c.config.Lifecycle.card(after),
		Do:       func(ctx context.Context) (any, error) { return c.config.Lifecycle.startUpdate(ctx, run.ID) },
	}, nil
}
