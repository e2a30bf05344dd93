package drive

import (
	"cmp"
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// Job is one conversation's sync.
type Job struct {
	// Folder is an id from ParseLink.
	Folder    string
	Workspace *os.Root
	// StateDir belongs to this conversation alone, and must be out of the shell's reach. It holds the trash too.
	StateDir string
	// Place identifies the workspace, the folder and the account. The trash records it with each file.
	Place string
	// Pairing identifies one period in which they have been linked. Nothing moves under a new one until a preview is confirmed.
	Pairing string
	// Serial is that of the latest Result. State with a lower one is out of date, and is not used.
	Serial int64
	// Mirrored, unless empty, names the folder in StateDir where a sync with a mirror may have left its state for this pairing.
	Mirrored string
	// Answer, unless nil, confirms a preview.
	Answer *Answer
	// Secrets finds the host's saved secrets. A file that holds one stays where it is.
	Secrets *guard.Guard
	// HostSecrets are the host's own credentials, which stay too.
	HostSecrets []string
	// Own, unless nil, sets the owner of each file and folder that is created in the workspace.
	Own func(*os.File) error
	// Reserve returns a fault unless a file of the workspace may go from one length to another. A new file or folder had the length -1.
	Reserve func(from, to int64) error
	// CheckFree returns a fault unless so many more bytes may be written to StateDir.
	CheckFree func(bytes int64) error
}

// Result describes a pass.
type Result struct {
	// Files is how many are the same on both sides.
	Files int `json:"files"`
	// Skipped is how many could not be copied, or changed meanwhile. The next pass retries them.
	Skipped int `json:"skipped,omitempty"`
	// Resynced says that the sides were merged, as at the first sync: that deletes nothing.
	Resynced bool `json:"resynced,omitempty"`
	// Trashed is how many files the pass put in the trash.
	Trashed int      `json:"trashed,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	// Stayed lists the first of the StayedCount files and folders that are not synced.
	Stayed      []Stayed `json:"stayed,omitempty"`
	StayedCount int      `json:"stayed_count,omitempty"`
	// Conflicts lists the latest of the ConflictCount open conflicts.
	Conflicts     []Conflict `json:"conflicts,omitempty"`
	ConflictCount int        `json:"conflict_count,omitempty"`
	// Preview is set if the pass changed nothing, and waits for an Answer.
	Preview *Summary `json:"preview,omitempty"`

	Serial int64 `json:"-"`
	// Stale says that the job's Answer was not used, since its preview is out of date.
	Stale bool `json:"-"`
}

// maxListed is the most entries in a list of a Result.
const maxListed = 100

type pass struct {
	config    Config
	job       Job
	dir       *stateDir
	rclone    rclone
	rules     rules
	secrets   guards
	workspace tree
	// local and remote are the two sides, as the survey found them.
	local, remote side
	state         state
	// confirmed says that state belongs to this pairing.
	confirmed bool
	// earlier holds the hash of each file when it was last synced under another pairing.
	earlier map[string]string
	// staged holds the remote's files that are in the staging folder.
	staged map[string]bool
	began  time.Time
	// full says that the workspace has no room for more downloads.
	full bool
	// failure is the first error that affected only some files.
	failure error
	result  Result
}

// Sync runs one pass in both directions, and needs an rclone that is Available. Its error is the context's if that ended,
// and otherwise a fault that never quotes the key, the remote, rclone's log or a file. The result is valid in either case.
func (c Config) Sync(ctx context.Context, job Job) (Result, error) {
	p := &pass{config: c, job: job, workspace: tree{root: job.Workspace, own: job.Own}, staged: map[string]bool{}}
	p.secrets = guards{job.Secrets, guard.New(append(c.secrets(), job.HostSecrets...)...)}
	err := p.start(ctx)
	p.result.Serial = max(p.result.Serial, job.Serial)
	if err != nil && ctx.Err() != nil {
		return p.result, ctx.Err()
	}
	return p.result, diskFault(err)
}

// diskFault turns an error that may name a file into a fault that does not.
func diskFault(err error) error {
	if err == nil {
		return nil
	} else if known, ok := errors.AsType[*fault.Error](err); ok {
		return known
	}
	reason := "an unexpected error"
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		reason = errno.Error()
	}
	return fault.New(fault.Unavailable, "sync_failed", "The sync could not use the host's disk: %s.", reason)
}

func (p *pass) start(ctx context.Context) (err error) {
	if p.rclone, err = p.config.rclone(p.job.Folder); err != nil {
		return err
	}
	if p.dir, err = lockStateDir(p.job.StateDir, p.job.Workspace); err != nil {
		return err
	}
	defer p.dir.close()
	if p.rclone.log, err = p.dir.root.Create("rclone.log"); err != nil {
		return err
	}
	defer p.rclone.log.Close()
	p.rclone.lock, p.began = p.dir.lock, time.Now()
	if p.rules, err = readRules(p.job.Workspace); err != nil {
		return err
	}
	if p.rules.hasNegation {
		p.result.Notes = append(p.result.Notes, "Lines of "+ignoreFile+" that begin with ! have no effect.")
	}
	if err := errors.Join(p.dir.root.RemoveAll(stagingDir), p.loadState(ctx)); err != nil {
		return err
	}
	return errors.Join(p.run(ctx), p.dir.root.RemoveAll(stagingDir))
}

// run surveys both sides, plans, and then either asks or applies the plan.
func (p *pass) run(ctx context.Context) error {
	if err := p.survey(ctx); err != nil {
		return err
	}
	p.recallEarlier()
	plan := makePlan(p.local, p.remote, p.state.Synced)
	preview := p.previewOf(plan)
	answer := p.job.Answer
	if answer != nil && (preview == nil || answer.Preview != preview.ID) {
		p.result.Stale, answer = true, nil
	}
	if preview != nil && answer == nil {
		p.result.Preview = preview.summary()
		p.report(plan)
		return p.dir.write(previewFile, preview)
	}
	if answer != nil {
		if err := answer.Check(preview.Reason); err != nil {
			return err
		} else if answer.Deletions == PutBack {
			plan.putBack()
		}
	}
	if err := p.checkTrashRoom(plan); err != nil {
		return err
	}
	if !p.confirmed {
		p.confirmed, p.result.Resynced = true, true
		if err := p.saveState(); err != nil {
			return err
		}
	}
	if err := errors.Join(p.dir.root.RemoveAll(previewFile), p.dir.removeMirrors()); err != nil {
		return err
	}
	err := p.apply(ctx, plan)
	p.report(plan)
	return cmp.Or(errors.Join(err, p.saveState(), p.saveSeen()), p.failure)
}
