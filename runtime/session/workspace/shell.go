package workspace

import (
	"cmp"
	"context"
	"net"
	"os"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/shell"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

const homeMount = "/home/operator"

// Writes reports whether the modes give an author of this rank write_file and bash.
func Writes(modes session.Modes, rank session.Rank) bool {
	return modes.Bash || AutoApproved(modes, rank)
}

// AutoApproved reports whether an author of this rank may use write_file and bash without an approval.
func AutoApproved(modes session.Modes, rank session.Rank) bool {
	return modes.AutoMode || modes.AdminMode && rank == session.Admin
}

// Policy says whether a turn may write to its workspace, and whether that needs an approval.
type Policy string

// The policies, from the narrowest.
const (
	PolicyReadOnly Policy = "read-only"
	PolicyAsk      Policy = "ask"
	PolicyAuto     Policy = "auto"
)

// PolicyOf returns the policy that the modes give an author of this rank.
func PolicyOf(modes session.Modes, rank session.Rank) Policy {
	if AutoApproved(modes, rank) {
		return PolicyAuto
	} else if Writes(modes, rank) {
		return PolicyAsk
	}
	return PolicyReadOnly
}

// Facts describe what a chat's tools can reach.
type Facts struct {
	Workspace string `json:"workspace"`
	Custom    bool   `json:"custom"`
	Policy    Policy `json:"policy"`
	// Shell is "available", or the reason that the shell is unavailable.
	Shell string `json:"shell"`
	// Extra holds the mounts beyond those that every shell has.
	Extra       []ExtraMount      `json:"extra_mounts"`
	Enforcement shell.Enforcement `json:"enforcement"`
	Space       Limits            `json:"space"`
	// Withheld says why a mount that the modes would give is left out.
	Withheld string `json:"withheld_mount,omitempty"`
}

// ExtraMount is a folder of the host that the shell can write to.
type ExtraMount struct {
	At     string `json:"at"`
	Source string `json:"source"`
}

// extraMounts returns a run's mounts, and the reason if the operator's home is not among them despite Admin mode.
func (f *Folders) extraMounts(ctx context.Context, run *session.Run) (mounts []ExtraMount, withheld string, err error) {
	mounts = []ExtraMount{}
	if run.InTrustedRoot() {
		mounts = append(mounts, ExtraMount{f.paths.Plugins, f.paths.Plugins})
	}
	if f.paths.Home == "" || !run.Policy.AdminMode || run.Policy.Rank != session.Admin {
		return mounts, "", nil
	}
	rules, err := f.rulesFor(ctx, f.db, run.Owner)
	if err != nil {
		return nil, "", err
	}
	for _, other := range rules.others {
		if other.private() && other.Operator != run.Author.Operator && within(other.Workdir, f.paths.Home) {
			return mounts, homeMount + " is not mounted, because it holds the workspace of an operator's private chat", nil
		}
	}
	return append(mounts, ExtraMount{homeMount, f.paths.Home}), "", nil
}

// Facts returns the access that the run would have if it had started with the given modes.
func (f *Folders) Facts(ctx context.Context, run session.Run, modes session.Modes) (facts Facts, err error) {
	run.Policy.Modes = modes
	facts = Facts{
		Workspace: cmp.Or(modes.Workdir, f.Default(run.Owner)), Custom: modes.Workdir != "", Policy: PolicyOf(modes, run.Policy.Rank), Shell: "available",
		Enforcement: f.shell.Enforcement(), Space: f.limits,
	}
	facts.Enforcement.FileBytes = min(facts.Enforcement.FileBytes, f.limits.Size)
	if err := f.ShellAvailable(); err != nil {
		facts.Shell = err.Error()
	}
	facts.Extra, facts.Withheld, err = f.extraMounts(ctx, &run)
	return facts, err
}

// ShellAvailable returns a fault that says what to install, if commands cannot run here.
func (f *Folders) ShellAvailable() error {
	if err := f.shell.Available(); err != nil {
		return fault.New(fault.Invalid, "unsupported", "%v", err)
	}
	return nil
}

// Bash runs a command in a run's workspace.
func (f *Folders) Bash(ctx context.Context, run *session.Run, command string, dial func(context.Context, string, uint16) (net.Conn, error)) (shell.Result, error) {
	root, err := f.Open(ctx, run.Owner, run.Policy.Workdir)
	if err != nil {
		return shell.Result{}, err
	}
	defer root.Close()
	job := shell.Job{Command: command, Dial: dial}
	if job.Workspace, err = openDir(root, "."); err != nil {
		return shell.Result{}, fileFault(".", err)
	}
	defer job.Workspace.Close()
	mounts, _, err := f.extraMounts(ctx, run)
	if err != nil {
		return shell.Result{}, err
	}
	for _, mount := range mounts {
		dir, err := os.Open(mount.Source)
		if err != nil {
			return shell.Result{}, err
		}
		defer dir.Close()
		if mount.Source == f.paths.Plugins {
			if err := f.Chown(dir); err != nil {
				return shell.Result{}, err
			}
		}
		job.Mounts = append(job.Mounts, shell.Mount{Dir: dir, At: mount.At, Writable: true})
	}
	result, err := f.runWithinSpace(ctx, root, job)
	if err != nil && ctx.Err() == nil && fault.Code(err) == "" {
		err = fault.New(fault.Invalid, "shell_failed", "the command did not start: %v", err)
	}
	return result, err
}
