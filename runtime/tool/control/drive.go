package control

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/drive"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// DriveConfig holds a Drive's dependencies.
type DriveConfig struct {
	DB       *postgres.DB
	Settings *settings.Store
	Folders  *workspace.Folders
	Keeper   *lease.Keeper
	Log      *slog.Logger
	// SyncTimeout is how long a request waits for its pass. The default is 40 seconds.
	SyncTimeout time.Duration
}

// Drive syncs workspaces with their linked folders. One run of the sync is a pass.
// A chat has at most one pass at a time, across all replicas.
type Drive struct {
	config   DriveConfig
	settings settings.Kind[DriveSettings]
	// passCtx is the context of all passes, since a pass can outlive its request. mu keeps one from starting after it is cancelled.
	passCtx      context.Context
	cancelPasses context.CancelFunc
	mu           sync.Mutex
	passes       sync.WaitGroup
	running      atomic.Int32
}

// NewDrive returns a Drive. The caller must call Run.
func NewDrive(config DriveConfig) *Drive {
	config.SyncTimeout = cmp.Or(config.SyncTimeout, 40*time.Second)
	d := &Drive{config: config, settings: settings.Of[DriveSettings](config.Settings, "drive")}
	d.passCtx, d.cancelPasses = context.WithCancel(context.Background())
	return d
}

// DriveStatus describes a chat's linked folder. It contains no key and no file name.
type DriveStatus struct {
	Folder        string      `json:"folder"`
	Verified      bool        `json:"verified"`
	SyncEnabled   bool        `json:"sync_enabled"`
	KeyConfigured bool        `json:"key_configured"`
	ShareWith     string      `json:"share_with,omitempty"`
	Problem       string      `json:"problem,omitempty"`
	Running       bool        `json:"running"`
	Last          *SyncResult `json:"last_sync,omitempty"`
}

// Status returns the state of a chat's linked folder.
func (d *Drive) Status(ctx context.Context, chat session.Chat) (DriveStatus, error) {
	view, err := d.Settings(ctx)
	s := DriveStatus{
		Folder: chat.DriveFolder, Verified: chat.DriveVerified, SyncEnabled: view.Enabled,
		KeyConfigured: view.Account != "" || view.Remote != "", ShareWith: view.Account, Problem: view.Problem,
	}
	if err == nil {
		s.Running, err = d.config.Keeper.Claimed(ctx, syncClaim(chat))
	}
	if err == nil {
		s.Last, err = d.lastPass(ctx, chat)
	}
	return s, err
}

// Verify tests access by listing the chat's linked folder, and marks the link as verified if that succeeds.
func (d *Drive) Verify(ctx context.Context, chat session.Chat) (DriveStatus, error) {
	config, _, verifyErr := d.loadConfig(ctx)
	if verifyErr == nil {
		verifyErr = config.Test(ctx, chat.DriveFolder)
	}
	if verifyErr == nil {
		verifyErr = session.MarkDriveVerified(ctx, d.config.DB, &chat)
	}
	if verifyErr != nil && fault.Code(verifyErr) == "" {
		return DriveStatus{}, verifyErr
	}
	status, err := d.Status(ctx, chat)
	if verifyErr != nil {
		status.Problem = "The link is saved, but not verified. " + verifyErr.Error()
	}
	return status, err
}

const defaultSyncMinutes = 15

// DriveSettings apply to every conversation.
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
	// Problem says why no sync can run, or is empty.
	Problem string `json:"problem"`
}

// DriveEdit holds new settings. If Key is nil the saved key is kept, and if it is empty the key is cleared.
type DriveEdit struct {
	Revision string `json:"revision"`
	DriveSettings
	Key *string `json:"key,omitempty"`
}

// loadConfig returns the remote's configuration and the settings. If no sync can run, it also returns a fault that says why.
func (d *Drive) loadConfig(ctx context.Context) (drive.Config, DriveView, error) {
	r, err := d.settings.Get(ctx, "")
	config, view := drive.Config{Key: r.Secret, Remote: r.Value.Remote}, DriveView{DriveSettings: r.Value, Revision: r.Revision}
	view.Minutes = cmp.Or(view.Minutes, defaultSyncMinutes)
	view.Account, _ = drive.CheckKey(r.Secret) // A key was checked when it was saved. With no key, the account is empty.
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
	_, view, err := d.loadConfig(ctx)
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

func (c *Controls) reportDrive(ctx context.Context, chat session.Chat) (any, error) {
	return c.config.Drive.Status(ctx, chat)
}

func (c *Controls) driveStatus(_ context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return c.planReport(run, c.reportDrive)
}

func (c *Controls) syncDrive(_ context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return c.planReport(run, func(ctx context.Context, chat session.Chat) (any, error) { return c.config.Drive.Sync(ctx, chat) })
}

type driveLink struct {
	Link string `json:"link" jsonschema:"The folder's address in Drive, or its id."`
}

func setDriveFolder(folder string) func(*session.Chat) error {
	return func(chat *session.Chat) error {
		chat.DriveFolder, chat.DriveVerified = folder, false
		return nil
	}
}

func (c *Controls) linkDrive(_ context.Context, run *session.Run, l driveLink) (gate.Plan, error) {
	folder, err := drive.ParseLink(l.Link)
	return planChange(run, setDriveFolder(folder), func(ctx context.Context, chat session.Chat) (any, error) { return c.config.Drive.Verify(ctx, chat) }), err
}

func (c *Controls) unlinkDrive(_ context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return planChange(run, setDriveFolder(""), c.reportDrive), nil
}
