package control

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

// DriveConfig holds a Drive's dependencies.
type DriveConfig struct {
	DB       *postgres.DB
	Settings *settings.Store
	Sessions *session.Store
	Catalog  *catalog.Catalog
	Folders  *workspace.Folders
	Keeper   *lease.Keeper
	Log      *slog.Logger
	// Vault and AdminToken are credentials of the host, which no synced file may hold.
	Vault      *vault.Vault
	AdminToken string
	// SyncTimeout is how long a request waits for its pass. The default is 40 seconds.
	SyncTimeout time.Duration
}

// Drive syncs workspaces with their linked folders. One run of the sync is a pass.
// A chat has at most one pass at a time, across all replicas.
type Drive struct {
	config   DriveConfig
	settings settings.Kind[savedDrive]
	// passCtx is the context of all passes, since a pass can outlive its request. mu keeps one from starting after it is cancelled.
	passCtx      context.Context
	cancelPasses context.CancelFunc
	mu           sync.Mutex
	passes       sync.WaitGroup
	// running has the start of each pass on this replica, by chat. mu guards it.
	running map[string]time.Time
}

// NewDrive returns a Drive. The caller must call Run.
func NewDrive(config DriveConfig) *Drive {
	config.SyncTimeout = cmp.Or(config.SyncTimeout, 40*time.Second)
	d := &Drive{config: config, settings: settings.Of[savedDrive](config.Settings, "drive").WithSecret("the Drive credential"), running: map[string]time.Time{}}
	d.passCtx, d.cancelPasses = context.WithCancel(context.Background())
	return d
}

// DriveStatus describes a chat's linked folder. It contains no key, and no name from a folder that is not confirmed.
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
	setup, verifyErr := d.readySetup(ctx)
	if verifyErr == nil {
		verifyErr = setup.config.Test(ctx, chat.DriveFolder)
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

// StoppedSync is a chat whose last pass failed or waits for an answer.
type StoppedSync struct {
	session.Owner
	ConversationName string     `json:"conversation_name"`
	Status           SyncStatus `json:"status"`
}

// StoppedSyncs lists the syncs that need a person.
type StoppedSyncs struct {
	Stopped []StoppedSync `json:"stopped"`
}

// Stopped returns the first 100 stopped syncs of chats that the caller may see.
func (d *Drive) Stopped(ctx context.Context, by access.Caller) (StoppedSyncs, error) {
	const most = 100
	var rows []struct {
		Chat   string
		Status SyncStatus
	}
	list := StoppedSyncs{Stopped: []StoppedSync{}}
	err := d.config.DB.SelectContext(ctx, &rows, `SELECT chat, last_pass ->> 'status' AS status FROM drive_pairings WHERE stopped ORDER BY chat`)
	for _, row := range rows {
		if chat, err := d.config.Sessions.Chat(ctx, by, row.Chat); err == nil {
			name, err := d.config.Sessions.ConversationName(ctx, chat.Owner)
			if err != nil {
				return list, err
			}
			list.Stopped = append(list.Stopped, StoppedSync{chat.Owner, name, row.Status})
		} else if fault.Code(err) == "" {
			return list, err
		}
		if len(list.Stopped) == most {
			break
		}
	}
	return list, err
}
