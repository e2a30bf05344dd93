package control

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/drive"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

// passTimeout ends a pass that hangs, so that later ones can run.
const passTimeout = 2 * time.Hour

// SyncStatus is the state of a pass.
type SyncStatus string

// Only the first two are stored. Sync returns the others when it has no finished pass to report.
const (
	passSynced  SyncStatus = "synced"
	passFailed  SyncStatus = "failed"
	passRunning SyncStatus = "running"
	passBusy    SyncStatus = "busy"
)

// SyncResult is the outcome of a pass.
type SyncResult struct {
	Status  SyncStatus `json:"status"`
	Folder  string     `json:"folder"`
	Message string     `json:"message,omitempty"`
	At      time.Time  `json:"at"`
	drive.Result
}

func syncClaim(chat session.Chat) string { return "drive " + chat.ChatID }

// lastPass returns the latest pass on the chat's current folder, or nil if there was none.
func (d *Drive) lastPass(ctx context.Context, chat session.Chat) (*SyncResult, error) {
	last, err := workspace.LastDrivePass[*SyncResult](ctx, d.config.DB, chat.ChatID)
	if last != nil && last.Folder != chat.DriveFolder {
		last = nil
	}
	return last, err
}

// Sync starts a pass and returns its result. If the pass takes longer than DriveConfig.SyncTimeout, it continues in the background.
func (d *Drive) Sync(ctx context.Context, chat session.Chat) (SyncResult, error) {
	unfinished := SyncResult{Status: passRunning, Folder: chat.DriveFolder, Message: "The pass goes on; get_channel_drive_folder tells how it ends.", At: time.Now()}
	done, err := d.start(ctx, chat)
	if errors.Is(err, lease.ErrClaimed) {
		unfinished.Status, unfinished.Message = passBusy, "A pass is running already, so no other was started."
		return unfinished, nil
	} else if err != nil {
		return SyncResult{}, err
	}
	select {
	case pass := <-done:
		return pass, nil
	case <-time.After(d.config.SyncTimeout):
	case <-ctx.Done():
	}
	return unfinished, nil
}

func (d *Drive) start(ctx context.Context, chat session.Chat) (<-chan SyncResult, error) {
	if chat.DriveFolder == "" {
		return nil, fault.New(fault.Conflict, "drive_not_ready", "No Drive folder is linked; an admin links one with set_channel_drive_folder.")
	}
	config, _, err := d.loadConfig(ctx)
	if err != nil {
		return nil, err
	}
	release, err := d.config.Keeper.Claim(ctx, syncClaim(chat))
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.passCtx.Err() != nil {
		release()
		return nil, d.passCtx.Err()
	}
	done := make(chan SyncResult, 1)
	d.running.Add(1)
	d.passes.Go(func() {
		_ = postgres.Notify(d.passCtx, d.config.DB, workspace.ServiceTopic, chat.ChatID) // If this fails, open pages just do not show the pass as running.
		pass := d.runPass(chat, config)
		uncancelled := context.WithoutCancel(d.passCtx)
		err := workspace.SaveDrivePass(uncancelled, d.config.DB, chat.ChatID, pass)
		if err == nil && pass.Status == passSynced && !chat.DriveVerified {
			err = session.MarkDriveVerified(uncancelled, d.config.DB, &chat)
		}
		release()
		if err = errors.Join(err, postgres.Notify(uncancelled, d.config.DB, workspace.ServiceTopic, chat.ChatID)); err != nil {
			d.config.Log.Warn("could not record a Drive sync", "error", err)
		}
		d.running.Add(-1)
		done <- pass
	})
	return done, nil
}

func (d *Drive) runPass(chat session.Chat, config drive.Config) SyncResult {
	ctx, cancel := context.WithTimeout(d.passCtx, passTimeout)
	defer cancel()
	pass := SyncResult{Status: passSynced, Folder: chat.DriveFolder}
	root, err := d.config.Folders.Open(ctx, chat.Owner, chat.Workdir)
	if err == nil {
		defer root.Close()
		pass.Result, err = config.Sync(ctx, drive.Job{Folder: chat.DriveFolder, Workspace: root, StateDir: d.stateDir(chat, config), Own: d.config.Folders.Chown})
	}
	if pass.At = time.Now(); fault.Code(err) != "" {
		pass.Status, pass.Message = passFailed, err.Error()
	} else if err != nil {
		pass.Status, pass.Message = passFailed, "The pass was interrupted. The next one continues its work."
	}
	return pass
}

// stateDir returns the directory for the sync's state. It is a new one whenever either folder is
// replaced, because with the old state the new folder would look as if its files had been deleted.
func (d *Drive) stateDir(chat session.Chat, config drive.Config) string {
	parent := d.config.Folders.SyncState(chat.Owner)
	name := fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q%q%q", config.Remote, chat.DriveFolder, chat.Workdir)))
	if _, err := os.Stat(filepath.Join(parent, name)); err != nil {
		_ = os.RemoveAll(parent) // A failure only wastes disk space.
	}
	return filepath.Join(parent, name)
}

// Run starts scheduled passes until ctx ends. It then cancels the running passes, and waits for them.
func (d *Drive) Run(ctx context.Context) {
	changed, cancel := d.config.DB.Watch(settings.Topic, "drive/")
	defer cancel()
	for changed.Wait(ctx) {
		postgres.LogUnexpected(ctx, d.config.Log.Warn, "starting Drive syncs", d.syncDue(ctx))
	}
	d.mu.Lock()
	d.cancelPasses()
	d.mu.Unlock()
	d.passes.Wait()
}

func (d *Drive) syncDue(ctx context.Context) error {
	r, err := d.settings.Get(ctx, "")
	if err != nil || !r.Value.Enabled {
		return err
	}
	chats, err := session.WithServices(ctx, d.config.DB)
	for _, listed := range chats {
		// Read the chat again, since its folder may have been unlinked during an earlier pass.
		chat, err := session.GetChat(ctx, d.config.DB, listed.ChatID)
		if err != nil || chat.DriveFolder == "" {
			continue
		}
		last, err := d.lastPass(ctx, chat)
		if err == nil && (last == nil || time.Since(last.At) >= time.Duration(cmp.Or(r.Value.Minutes, defaultSyncMinutes))*time.Minute) {
			_, err = d.Sync(ctx, chat)
		}
		if err != nil && fault.Code(err) == "" {
			return err
		}
	}
	return err
}
