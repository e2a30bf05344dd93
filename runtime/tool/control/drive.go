package control

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

// DriveConfig is what a Drive is made of.
type DriveConfig struct {
	DB       *postgres.DB
	Settings *settings.Store
	Folders  *workspace.Folders
	Keeper   *lease.Keeper
	Log      *slog.Logger
	// Wait is how long a request waits for its pass. The default is 40 seconds.
	Wait time.Duration
}

// Drive syncs workspaces with their linked folders: one pass per chat at a time, across replicas.
type Drive struct {
	config   DriveConfig
	settings settings.Kind[DriveSettings]
	// life bounds every pass, which outlasts the request that began it.
	life    context.Context
	end     context.CancelFunc
	mu      sync.Mutex
	passes  sync.WaitGroup
	running atomic.Int32
}

// NewDrive returns a Drive. Run must follow.
func NewDrive(config DriveConfig) *Drive {
	config.Wait = cmp.Or(config.Wait, 40*time.Second)
	d := &Drive{config: config, settings: settings.Of[DriveSettings](config.Settings, "drive")}
	d.life, d.end = context.WithCancel(context.Background())
	return d
}

// DriveStatus is a chat's link. It holds no key, and no file's name.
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

// Status says how a chat's link is doing.
func (d *Drive) Status(ctx context.Context, chat session.Chat) (DriveStatus, error) {
	view, err := d.Settings(ctx)
	s := DriveStatus{
		Folder: chat.DriveFolder, Verified: chat.DriveVerified, SyncEnabled: view.Enabled,
		KeyConfigured: view.Account != "" || view.Remote != "", ShareWith: view.Account, Problem: view.Problem,
	}
	if err == nil {
		s.Running, err = d.config.Keeper.Claimed(ctx, claimOf(chat))
	}
	if err == nil {
		s.Last, err = d.lastPass(ctx, chat)
	}
	return s, err
}

// Verify runs the read-only test of a chat's link, and records a success.
func (d *Drive) Verify(ctx context.Context, chat session.Chat) (DriveStatus, error) {
	config, _, failure := d.ready(ctx)
	if failure == nil {
		failure = config.Test(ctx, chat.DriveFolder)
	}
	if failure == nil {
		failure = d.markVerified(ctx, &chat)
	}
	if failure != nil && fault.Code(failure) == "" {
		return DriveStatus{}, failure
	}
	status, err := d.Status(ctx, chat)
	if failure != nil {
		status.Problem = "The link is saved, but not verified. " + failure.Error()
	}
	return status, err
}

func (d *Drive) markVerified(ctx context.Context, chat *session.Chat) error {
	chat.DriveVerified = true
	if _, err := d.config.DB.ExecContext(ctx, `UPDATE chats SET drive_verified = true WHERE id = $1 AND drive_folder = $2`, chat.ChatID, chat.DriveFolder); err != nil {
		return err
	}
	return postgres.Notify(ctx, d.config.DB, session.ChatTopic, chat.ChatID)
}
