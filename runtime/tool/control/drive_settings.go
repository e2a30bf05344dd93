package control

import (
	"cmp"
	"context"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/drive"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

const defaultSyncMinutes = 15

// DriveSettings hold for every conversation.
type DriveSettings struct {
	Enabled bool `json:"enabled"`
	// Remote names another rclone remote, or a local folder, in place of Drive.
	Remote  string `json:"remote,omitempty"`
	Minutes uint16 `json:"interval_minutes,omitempty"`
}

// DriveView is the settings as an operator sees them.
type DriveView struct {
	DriveSettings
	Revision string `json:"revision"`
	// Account is the service account's address, which folders must be shared with. It is empty without a key.
	Account string `json:"account"`
	// Problem is what stands in the way of any sync.
	Problem string `json:"problem"`
}

// DriveEdit is a save of the settings. A key that is left out is kept, and an empty one is cleared.
type DriveEdit struct {
	Revision string `json:"revision"`
	DriveSettings
	Key *string `json:"key,omitempty"`
}

// ready returns how to reach the remote, or a fault that says what is missing.
func (d *Drive) ready(ctx context.Context) (drive.Config, DriveView, error) {
	r, err := d.settings.Get(ctx, "")
	config, view := drive.Config{Key: r.Secret, Remote: r.Value.Remote}, DriveView{DriveSettings: r.Value, Revision: r.Revision}
	view.Minutes = cmp.Or(view.Minutes, defaultSyncMinutes)
	view.Account, _ = drive.CheckKey(r.Secret) // A saved key has passed this, and no key has no account.
	switch {
	case err != nil:
		return config, view, err
	case !view.Enabled:
		view.Problem = "Drive sync is off for the whole host; an admin turns it on under Host."
	case config.Key == "" && config.Remote == "":
		view.Problem = "No service account key is saved; an admin adds one under Host."
	default:
		if err := drive.Available(ctx); err != nil {
			view.Problem = err.Error()
		}
	}
	if view.Problem != "" {
		err = fault.New(fault.Conflict, "drive_not_ready", "%s", view.Problem)
	}
	return config, view, err
}

// Settings returns the settings, without the key.
func (d *Drive) Settings(ctx context.Context) (DriveView, error) {
	_, view, err := d.ready(ctx)
	if view.Problem != "" {
		err = nil
	}
	return view, err
}

// Save stores the settings.
func (d *Drive) Save(ctx context.Context, by access.Caller, e DriveEdit) (DriveView, error) {
	if _, err := d.settings.Save(ctx, by, "", e.Revision, func(_ *sqlx.Tx, r *settings.Record[DriveSettings]) (err error) {
		e.Remote = strings.TrimSpace(e.Remote)
		if r.Value, r.Secret = e.DriveSettings, strings.TrimSpace(*cmp.Or(e.Key, &r.Secret)); r.Secret != "" {
			_, err = drive.CheckKey(r.Secret)
		}
		return cmp.Or(err, drive.CheckRemote(e.Remote))
	}); err != nil {
		return DriveView{}, err
	}
	return d.Settings(ctx)
}
