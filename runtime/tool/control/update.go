package control

import (
	"cmp"
	"context"
	"net/url"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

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
