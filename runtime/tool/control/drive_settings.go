package control

import (
	"cmp"
	"context"
	"math"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/drive"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

const defaultSyncMinutes = 15

// DriveSettings apply to every conversation.
type DriveSettings struct {
	Enabled bool `json:"enabled"`
	// Remote names another rclone remote, or a local folder, in place of Drive. One that could
	// hold a credential is read back masked, and saving that mask keeps it.
	Remote  string `json:"remote,omitempty"`
	Minutes uint16 `json:"interval_minutes,omitempty"`
}

// DriveView is the settings as an operator sees them.
type DriveView struct {
	DriveSettings
	Revision string `json:"revision"`
	// Account is the service account's address, which folders must be shared with. It is empty without a key.
	Account string `json:"account"`
	// Problem says why no sync can run, or is empty.
	Problem string `json:"problem"`
}

// DriveEdit holds new settings. If Key is nil the saved key is kept, and if it is empty the key is cleared.
type DriveEdit struct {
	Revision string `json:"revision"`
	Enabled  bool   `json:"enabled"`
	Remote   string `json:"remote,omitempty"`
	// Minutes is nil for the default.
	Minutes *int    `json:"interval_minutes,omitempty"`
	Key     *string `json:"key,omitempty"`
}

// savedDrive is the setting "drive/", whose secret is the key. Its Remote is masked.
type savedDrive struct {
	// Syncs is not stored as "enabled", which would let a binary of schema 8 sync without a preview.
	Syncs   bool   `json:"syncs"`
	Remote  string `json:"remote,omitempty"`
	Minutes uint16 `json:"interval_minutes,omitempty"`
	// Generation rises whenever the remote or the account changes.
	Generation int64 `json:"generation,omitempty"`
}

// Audited returns the settings as the form shows them. It masks a remote that schema 8 stored as plain text.
func (s savedDrive) Audited() any {
	s.Remote, s.Minutes, s.Generation = drive.MaskRemote(s.Remote), cmp.Or(s.Minutes, defaultSyncMinutes), 0
	return s
}

// sealedRemote names the setting whose secret is the whole of a masked remote.
const sealedRemote = "remote"

// driveSetup is the settings with their secrets.
type driveSetup struct {
	config     drive.Config
	view       DriveView
	generation int64
	// unsealed says that the remote is stored as plain text, but should not be.
	unsealed bool
	// These are faults for the secrets that cannot be decrypted.
	keyErr, remoteErr error
}

func (d *Drive) readSetup(ctx context.Context, q sqlx.QueryerContext) (driveSetup, error) {
	records, err := d.settings.All(ctx, q)
	main, sealed := settings.Record[savedDrive]{Revision: settings.Unset}, ""
	var remoteErr error
	for _, r := range records {
		if r.Name == sealedRemote {
			sealed, remoteErr = r.Secret, r.Unreadable
		} else {
			main = r
		}
	}
	s := driveSetup{
		config: drive.Config{Key: main.Secret, Remote: main.Value.Remote}, generation: main.Value.Generation, keyErr: main.Unreadable, remoteErr: remoteErr,
		view: DriveView{DriveSettings: DriveSettings{Enabled: main.Value.Syncs, Minutes: main.Value.Minutes}, Revision: main.Revision},
	}
	if sealed != "" && drive.MaskRemote(sealed) == main.Value.Remote {
		s.config.Remote = sealed
	}
	s.view.Remote, s.view.Minutes = drive.MaskRemote(s.config.Remote), cmp.Or(s.view.Minutes, defaultSyncMinutes)
	s.view.Account, _ = drive.CheckKey(main.Secret) // A key was checked when it was saved. With no key, the account is empty.
	s.unsealed = s.view.Remote != main.Value.Remote
	return s, err
}

// readySetup returns the settings. If no sync can run, it also returns a fault that says why.
func (d *Drive) readySetup(ctx context.Context) (driveSetup, error) {
	s, err := d.readSetup(ctx, d.config.DB)
	switch {
	case err != nil:
		return s, err
	case s.keyErr != nil || s.remoteErr != nil:
		s.view.Problem = cmp.Or(s.keyErr, s.remoteErr).Error()
	case !s.view.Enabled:
		s.view.Problem = "Drive sync is off for the whole host; an admin turns it on under Host."
	case s.config.Key == "" && s.config.Remote == "":
		s.view.Problem = "No service account key is saved; an admin adds one under Host."
	default:
		if err := drive.Available(ctx); err != nil {
			s.view.Problem = err.Error()
		}
	}
	if s.view.Problem != "" {
		err = fault.New(fault.Conflict, "drive_not_ready", "%s", s.view.Problem)
	}
	return s, err
}

// Settings returns the settings, without the key.
func (d *Drive) Settings(ctx context.Context) (DriveView, error) {
	s, err := d.readySetup(ctx)
	if s.view.Problem != "" {
		err = nil
	}
	return s.view, err
}

// Save stores the settings. Another remote or account ends every pairing.
func (d *Drive) Save(ctx context.Context, by access.Caller, e DriveEdit) (DriveView, error) {
	minutes := *cmp.Or(e.Minutes, new(defaultSyncMinutes))
	if minutes < 1 || minutes > math.MaxUint16 {
		return DriveView{}, fault.Request("interval_minutes", `"interval_minutes" must be from 1 to %d; to stop syncing, turn off "enabled"`, math.MaxUint16)
	}
	if _, err := d.settings.Save(ctx, by, "", e.Revision, func(tx *sqlx.Tx, r *settings.Record[savedDrive]) error {
		old, err := d.readSetup(ctx, tx)
		if err != nil {
			return err
		}
		remote, account := strings.TrimSpace(e.Remote), ""
		if remote == old.view.Remote && old.remoteErr != nil {
			return fault.Locate(old.remoteErr, "remote")
		} else if remote == old.view.Remote {
			remote = old.config.Remote
		}
		if e.Key != nil {
			r.Unreadable = nil
		}
		if r.Secret = strings.TrimSpace(*cmp.Or(e.Key, &r.Secret)); r.Secret != "" {
			account, err = drive.CheckKey(r.Secret)
		}
		if err := cmp.Or(err, drive.CheckRemote(remote)); err != nil {
			return err
		}
		if r.Value.Syncs, r.Value.Minutes = e.Enabled, uint16(minutes); remote != old.config.Remote || remote == "" && account != old.view.Account {
			r.Value.Generation++
			if _, err := tx.ExecContext(ctx, `DELETE FROM drive_pairings`); err != nil {
				return err
			}
		}
		return d.setRemote(ctx, tx, r, remote)
	}); err != nil {
		return DriveView{}, err
	}
	return d.Settings(ctx)
}

// setRemote puts the masked remote in the record, and seals the whole if the mask hides any of it.
func (d *Drive) setRemote(ctx context.Context, tx *sqlx.Tx, r *settings.Record[savedDrive], remote string) error {
	if r.Value.Remote = drive.MaskRemote(remote); r.Value.Remote == remote {
		return d.settings.Remove(ctx, tx, sealedRemote)
	}
	_, err := d.settings.Change(ctx, tx, sealedRemote, func(sealed *settings.Record[savedDrive]) error {
		sealed.Secret = remote
		return nil
	})
	return err
}

// sealRemote seals a remote that is stored as plain text. No migration can, since it has no key.
func (d *Drive) sealRemote(ctx context.Context) error {
	return d.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		_, err := d.settings.Change(ctx, tx, "", func(r *settings.Record[savedDrive]) error {
			s, err := d.readSetup(ctx, tx)
			if err != nil {
				return err
			}
			return d.setRemote(ctx, tx, r, s.config.Remote)
		})
		return err
	})
}
