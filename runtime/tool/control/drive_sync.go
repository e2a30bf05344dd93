package control

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/drive"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

// passTimeout ends a pass that hangs, so that later ones can run.
const passTimeout = 2 * time.Hour

// SyncStatus is the state of a pass.
type SyncStatus string

// Only the first three are stored. Sync returns the others when it has no finished pass to report.
const (
	passSynced  SyncStatus = "synced"
	passFailed  SyncStatus = "failed"
	passAsks    SyncStatus = "needs_confirmation"
	passRunning SyncStatus = "running"
	passBusy    SyncStatus = "busy"
)

var questions = map[drive.Question]string{
	drive.NewPairing:    "No file moves between this workspace and this folder until an admin confirms the preview.",
	drive.ManyDeletions: "Many files were deleted, so the sync has stopped until an admin chooses to delete them on the other side too, or to put them back.",
}

// SyncResult is the outcome of a pass.
type SyncResult struct {
	Status  SyncStatus `json:"status"`
	Folder  string     `json:"folder"`
	Message string     `json:"message,omitempty"`
	At      time.Time  `json:"at"`
	drive.Result
}

func syncClaim(chat session.Chat) string { return "drive " + chat.ChatID }

// pairing is a row of drive_pairings. Changing a chat's workspace or folder, or the remote or account, deletes it.
type pairing struct {
	Key    string
	Serial int64
}

// place identifies the chat's workspace and folder, with the remote and account.
func (s driveSetup) place(chat session.Chat) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%d %q %q", s.generation, chat.DriveFolder, chat.Workdir)))
}

// lastPass returns the latest pass of the chat's pairing, or nil if there was none.
func (d *Drive) lastPass(ctx context.Context, chat session.Chat) (*SyncResult, error) {
	var last postgres.JSON[*SyncResult]
	err := d.config.DB.GetContext(ctx, &last, `SELECT last_pass FROM drive_pairings WHERE chat = $1`, chat.ChatID)
	if last.V != nil && last.V.Folder != chat.DriveFolder {
		last.V = nil
	}
	return last.V, postgres.IfNoRows(err, nil)
}

// announce makes open pages read a chat's Drive status again. If it fails, they only show it later.
func (d *Drive) announce(ctx context.Context, chat session.Chat) {
	_ = event.Publish(ctx, d.config.DB, event.Event{Kind: event.Service, Subject: chat.ChatID, Chat: chat.ChatID})
}

// Sync starts a pass and returns its result. If the pass takes longer than DriveConfig.SyncTimeout, it continues in the background.
func (d *Drive) Sync(ctx context.Context, chat session.Chat) (SyncResult, error) {
	return d.sync(ctx, chat, nil, toolCall{})
}

// toolCall is the call that asked for a pass, if one did.
type toolCall struct{ run, tool string }

func (d *Drive) sync(ctx context.Context, chat session.Chat, answer *drive.Answer, call toolCall) (SyncResult, error) {
	unfinished := SyncResult{Status: passRunning, Folder: chat.DriveFolder, Message: "The pass goes on; get_channel_drive_folder tells how it ends.", At: time.Now()}
	done, returned := make(chan SyncResult), make(chan struct{})
	defer close(returned)
	err := d.start(ctx, chat, answer, func(ctx context.Context, pass SyncResult) {
		select {
		case done <- pass:
		case <-returned:
			if call.run != "" {
				postgres.LogUnexpected(ctx, d.config.Log.Warn, "recording a Drive sync's outcome on its call",
					approval.Settle(ctx, d.config.DB, call.run, call.tool, pass.outcome()))
			}
		}
	})
	switch {
	case errors.Is(err, lease.ErrClaimed) && answer != nil:
		return SyncResult{}, drive.ErrBusy
	case errors.Is(err, lease.ErrClaimed):
		unfinished.Status, unfinished.Message = passBusy, "A pass is running already, so no other was started."
		return unfinished, nil
	case err != nil:
		return SyncResult{}, err
	}
	select {
	case pass := <-done:
		if pass.Stale {
			return SyncResult{}, drive.ErrStale
		}
		return pass, nil
	case <-time.After(d.config.SyncTimeout):
	case <-ctx.Done():
	}
	return unfinished, nil
}

// start begins a pass in the background, which calls ended with its result.
func (d *Drive) start(ctx context.Context, chat session.Chat, answer *drive.Answer, ended func(context.Context, SyncResult)) error {
	if chat.DriveFolder == "" {
		return fault.New(fault.Conflict, "drive_not_ready", "No Drive folder is linked; an admin links one with set_channel_drive_folder.")
	}
	setup, err := d.readySetup(ctx)
	if err != nil {
		return err
	}
	release, err := d.config.Keeper.Claim(ctx, syncClaim(chat))
	if err != nil {
		return err
	}
	// The lock on the chat makes a change of its folders come wholly before this row, or delete it.
	var p pairing
	err = d.config.DB.GetContext(ctx, &p, `
		INSERT INTO drive_pairings (chat) SELECT id FROM chats WHERE id = $1 AND drive_folder = $2 AND workdir = $3 FOR SHARE
		ON CONFLICT (chat) DO UPDATE SET chat = $1 RETURNING key, serial`, chat.ChatID, chat.DriveFolder, chat.Workdir)
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := cmp.Or(postgres.IfNoRows(err, errPairingEnded), d.passCtx.Err()); err != nil {
		release()
		return err
	}
	began := time.Now()
	d.running[chat.ChatID] = began
	d.passes.Go(func() {
		d.announce(d.passCtx, chat)
		pass, stopped := d.runPass(chat, setup, p, answer)
		uncancelled := context.WithoutCancel(d.passCtx)
		if err := d.record(uncancelled, chat, p, pass, stopped); err != nil {
			d.config.Log.Warn("could not record a Drive sync", "error", err)
		}
		release()
		d.announce(uncancelled, chat)
		d.mu.Lock()
		// The chat's next pass may have begun since the release.
		if d.running[chat.ChatID].Equal(began) {
			delete(d.running, chat.ChatID)
		}
		d.mu.Unlock()
		ended(uncancelled, pass)
	})
	return nil
}

// work lists the passes that are running on this replica.
func (d *Drive) work() (passes []work) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, chat := range slices.Sorted(maps.Keys(d.running)) {
		passes = append(passes, work{Kind: WorkSync, ID: chat + d.running[chat].String(), Chat: chat, Since: d.running[chat]})
	}
	return passes
}

var errPairingEnded = fault.New(fault.Conflict, "drive_not_ready", "The workspace, the Drive folder or the remote has just changed; sync again.")

// openJob returns the part of a job that any work on a chat's files needs. The caller closes its Workspace.
func (d *Drive) openJob(ctx context.Context, chat session.Chat) (drive.Job, error) {
	folders := d.config.Folders
	root, err := folders.Open(ctx, chat.Owner, chat.Workdir)
	return drive.Job{
		Folder: chat.DriveFolder, Workspace: root, StateDir: folders.SyncState(chat.Owner), Own: folders.Chown,
		CheckFree: func(bytes int64) error { return folders.CheckFree(folders.SyncState(chat.Owner), bytes) },
		Reserve: func(from, to int64) error {
			growth := workspace.Footprint(to)
			if from >= 0 {
				growth -= workspace.Footprint(from)
			}
			return folders.Reserve(ctx, root, growth)
		},
	}, err
}

// runPass also reports whether the sync needs a person.
func (d *Drive) runPass(chat session.Chat, setup driveSetup, p pairing, answer *drive.Answer) (pass SyncResult, stopped bool) {
	ctx, cancel := context.WithTimeout(d.passCtx, passTimeout)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	watcher.Go(func() {
		d.waitForEnd(ctx, chat, p)
		cancel()
	})
	result, err := d.syncFiles(ctx, chat, setup, p, answer)
	pass = SyncResult{Status: passSynced, Folder: chat.DriveFolder, At: time.Now(), Result: result}
	switch {
	case fault.Code(err) != "":
		pass.Status, pass.Message, pass.Preview = passFailed, err.Error(), nil
	case err != nil:
		pass.Status, pass.Message, pass.Preview = passFailed, "The pass was interrupted. The next one continues its work.", nil
		postgres.LogUnexpected(ctx, d.config.Log.With("chat", chat.ChatID).Warn, "a Drive sync was interrupted", err)
		return pass, !errors.Is(err, context.Canceled)
	case result.Preview != nil:
		pass.Status, pass.Message = passAsks, questions[result.Preview.Reason]
	}
	if result.Stale {
		pass.Notes = append(pass.Notes, "A confirmation was not applied, because the files had changed since its preview.")
	}
	return pass, pass.Status != passSynced
}

func (d *Drive) syncFiles(ctx context.Context, chat session.Chat, setup driveSetup, p pairing, answer *drive.Answer) (drive.Result, error) {
	job, err := d.openJob(ctx, chat)
	if err != nil {
		return drive.Result{}, err
	}
	defer job.Workspace.Close()
	if job.Secrets, err = d.config.Catalog.Guard(ctx); err != nil {
		return drive.Result{}, err
	}
	if job.HostSecrets, err = d.config.Vault.KeyTexts(ctx, d.config.DB); err != nil {
		return drive.Result{}, err
	}
	job.HostSecrets = append(job.HostSecrets, d.config.AdminToken)
	job.Place, job.Serial, job.Answer = setup.place(chat), p.Serial, answer
	if job.Pairing = job.Place + p.Key; p.Key == "" {
		job.Mirrored = drive.MirrorName(setup.config.Remote, chat.DriveFolder, chat.Workdir)
	}
	return setup.config.Sync(ctx, job)
}

// waitForEnd returns when the pairing has ended, or ctx has.
func (d *Drive) waitForEnd(ctx context.Context, chat session.Chat, p pairing) {
	changed, cancel := d.config.DB.WatchAll(session.ChatTopic, settings.Topic)
	defer cancel()
	for changed.Raise(); changed.Wait(ctx); {
		err := d.config.DB.GetContext(ctx, new(string), `SELECT key FROM drive_pairings WHERE chat = $1 AND key = $2`, chat.ChatID, p.Key)
		if errors.Is(err, sql.ErrNoRows) {
			return
		}
	}
}

// record stores a pass, unless its pairing has ended. It logs and audits the pass with which a sync stops.
func (d *Drive) record(ctx context.Context, chat session.Chat, p pairing, pass SyncResult, stopped bool) error {
	last, err := d.lastPass(ctx, chat)
	if err != nil {
		return err
	}
	err = d.config.DB.GetContext(ctx, new(string), `
		UPDATE drive_pairings SET serial = greatest(serial, $3), last_pass = $4, stopped = $5 WHERE chat = $1 AND key = $2 RETURNING key`,
		chat.ChatID, p.Key, pass.Serial, postgres.AsJSON(pass), stopped)
	if errors.Is(err, sql.ErrNoRows) {
		// If the chat was erased, the pass may have made its folders again.
		if _, err = session.GetChat(ctx, d.config.DB, chat.ChatID); fault.Code(err) != "" {
			return d.config.Folders.Erase(chat.Owner)
		}
	}
	switch {
	case err != nil:
		return err
	case pass.Status == passSynced && pass.Files > 0 && !chat.DriveVerified:
		return session.MarkDriveVerified(ctx, d.config.DB, &chat)
	case !stopped || last != nil && last.Message == pass.Message:
		return nil
	}
	d.config.Log.Warn("a Drive sync has stopped", "chat", chat.ChatID, "reason", pass.Message)
	if pass.Preview == nil {
		return nil
	}
	return audit.Record(ctx, d.config.DB, access.Host, "drive.ask", chat.ChatID, audit.Detail{"folder": chat.DriveFolder, "preview": pass.Preview})
}

// Run starts scheduled passes until ctx ends. It then cancels the running passes, and waits for them.
func (d *Drive) Run(ctx context.Context) {
	changed, cancel := d.config.DB.Watch(settings.Topic, "drive/")
	defer cancel()
	unscrubbed, err := d.config.Folders.SyncStates()
	postgres.LogUnexpected(ctx, d.config.Log.Warn, "listing the state of Drive syncs", err)
	for changed.Raise(); changed.Wait(ctx); {
		unscrubbed = slices.DeleteFunc(unscrubbed, d.scrub)
		postgres.LogUnexpected(ctx, d.config.Log.Warn, "starting Drive syncs", d.syncDue(ctx))
	}
	d.mu.Lock()
	d.cancelPasses()
	d.mu.Unlock()
	d.passes.Wait()
}

// scrub removes a remote's token from what a sync of schema 8 left on the disk. It returns false if it must be called again.
func (d *Drive) scrub(stateDir string) bool {
	err := drive.ScrubMirrors(stateDir)
	if errors.Is(err, drive.ErrBusy) {
		return false
	} else if err != nil {
		d.config.Log.Warn("could not remove the remote from a Drive sync's old state; the next start tries again", "error", err)
	}
	return true
}

func (d *Drive) syncDue(ctx context.Context) error {
	setup, err := d.readSetup(ctx, d.config.DB)
	if err == nil && setup.unsealed {
		err = d.sealRemote(ctx)
	}
	if err != nil || setup.view.Revision == settings.Unset {
		return err
	}
	chats, err := session.WithServices(ctx, d.config.DB)
	if err != nil {
		return err
	}
	scheduled := pq.StringArray{}
	for _, chat := range chats {
		if setup.view.Enabled && chat.DriveFolder != "" {
			scheduled = append(scheduled, chat.ChatID)
		}
	}
	// A sync that is off, or whose connection is gone, needs nobody.
	if _, err := d.config.DB.ExecContext(ctx, `UPDATE drive_pairings SET stopped = false WHERE stopped AND chat <> ALL($1)`, scheduled); err != nil {
		return err
	}
	for _, id := range scheduled {
		// Read the chat again, since its folder may have been unlinked during an earlier pass.
		chat, err := session.GetChat(ctx, d.config.DB, id)
		if err != nil || chat.DriveFolder == "" {
			continue
		}
		last, err := d.lastPass(ctx, chat)
		if err == nil && (last == nil || time.Since(last.At) >= time.Duration(setup.view.Minutes)*time.Minute) {
			_, err = d.Sync(ctx, chat)
		}
		if err != nil && fault.Code(err) == "" {
			return err
		}
	}
	return nil
}
