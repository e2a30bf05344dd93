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

const (
	policyReadOnly Policy = "read-only"
	policyAsk      Policy = "ask"
	policyAuto     Policy = "auto"
)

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
}

// ExtraMount is a folder of the host that the shell can write to.
type ExtraMount struct {
	At     string `json:"at"`
	Source string `json:"source"`
}

func (f *Folders) extraMounts(run *session.Run) []ExtraMount {
	mounts := []ExtraMount{}
	if run.InTrustedRoot() {
		mounts = append(mounts, ExtraMount{f.paths.Plugins, f.paths.Plugins})
	}
	if f.paths.Home != "" && run.Policy.AdminMode && run.Policy.Rank == session.Admin {
		mounts = append(mounts, ExtraMount{homeMount, f.paths.Home})
	}
	return mounts
}

// Facts returns the access that the run would have if it had started with the given modes.
func (f *Folders) Facts(run session.Run, modes session.Modes) Facts {
	run.Policy.Modes = modes
	facts := Facts{
		Workspace: cmp.Or(modes.Workdir, f.Default(run.Owner)), Custom: modes.Workdir != "", Policy: policyReadOnly, Shell: "available",
		Extra: f.extraMounts(&run), Enforcement: f.shell.Enforcement(),
	}
	if AutoApproved(modes, run.Policy.Rank) {
		facts.Policy = policyAuto
	} else if Writes(modes, run.Policy.Rank) {
		facts.Policy = policyAsk
	}
	if err := f.ShellAvailable(); err != nil {
		facts.Shell = err.Error()
	}
	return facts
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
	root, err := f.Open(run.Owner, run.Policy.Workdir)
	if err != nil {
		return shell.Result{}, err
	}
	defer root.Close()
	job := shell.Job{Command: command, Dial: dial}
	if job.Workspace, err = openDir(root, "."); err != nil {
		return shell.Result{}, fileFault(".", err)
	}
	defer job.Workspace.Close()
	for _, mount := range f.extraMounts(run) {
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
	result, err := f.shell.Run(ctx, job)
	if err != nil && ctx.Err() == nil {
		err = fault.New(fault.Invalid, "shell_failed", "the command did not start: %v", err)
	}
	return result, err
}
