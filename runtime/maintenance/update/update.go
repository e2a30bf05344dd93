// Package update signs releases, and replaces the running host with one.
//
// Start hands the work to a runner: the same binary, detached, so that it
// outlives the host. The runner fetches and verifies the release, swaps the
// binary and sends SIGHUP, on which the host drains and executes its path
// again. Unless the new version becomes ready, the runner brings the old one back.
//
// Read runner.update in runner.go first. release.go has the signed manifest and its
// download, and status.go the status file and the lock that allows one update at a time.
package update

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/mod/semver"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Config describes the host that calls Start.
type Config struct {
	Source  Source
	DataDir string
	// Version is the running version.
	Version string
	// ReadyURL is the host's /readyz, as this machine reaches it.
	ReadyURL string
	// ChildArgs are the arguments with which the binary calls RunChild.
	ChildArgs []string

	// Drain is how long the host may take to act on SIGHUP. The default is 6 minutes.
	Drain time.Duration
	// Ready is how long a binary may take to become ready. The default is 3 minutes.
	Ready time.Duration
	// Grace is how long a failed new version has to act on each signal, and how
	// long a supervisor has to restart the host. The default is 15 seconds.
	Grace time.Duration
}

// plan is the runner's input. It goes through a pipe, as the source may hold credentials.
type plan struct {
	Config
	Status Status
	Binary string
	Args   []string
	PID    int
}

// The descriptors that the runner starts with.
const (
	lockFD = 3 + iota
	exitPipeFD
)

// detachEnv marks the intermediate process, which starts the real runner and exits.
const detachEnv = "BULKHEAD_UPDATE_DETACH"

// exitPipe is the write end of a pipe, which closes when this process exits or executes a
// binary. The runner uses it to tell an old host that is still draining from a new one that hangs.
var exitPipe atomic.Pointer[os.File]

// Start begins an update of this process's own binary, and returns without waiting for it.
func Start(config Config) (Status, error) {
	if err := config.Source.Check(); err != nil {
		return Status{}, err
	}
	if len(config.ChildArgs) == 0 || config.ReadyURL == "" {
		return Status{}, errors.New("an update needs ChildArgs and ReadyURL")
	}
	if !semver.IsValid(canonicalVersion(config.Version)) {
		return Status{}, fault.New(fault.Conflict, "not_a_release", "This binary was not built as a release, so replace it by hand.")
	}
	config.Drain, config.Ready = cmp.Or(config.Drain, 6*time.Minute), cmp.Or(config.Ready, 3*time.Minute)
	config.Grace = cmp.Or(config.Grace, 15*time.Second)
	p := plan{Config: config, Args: os.Args, PID: os.Getpid()}
	binary, err := os.Executable()
	if err != nil {
		return Status{}, err
	}
	if p.Binary, err = filepath.EvalSymlinks(binary); err != nil {
		return Status{}, err
	}
	lockFile, err := lock(config.DataDir)
	if err != nil {
		return Status{}, err
	}
	defer lockFile.Close()
	p.Status = Status{ID: rand.Text(), State: Running, From: config.Version, Message: "Fetching the release.", Started: time.Now().UTC()}
	if err := p.Status.write(config.DataDir); err != nil {
		return Status{}, err
	}
	if err := p.launch(lockFile); err != nil {
		return Status{}, fmt.Errorf("start the update's runner: %w", err)
	}
	return p.Status, nil
}

func (p plan) launch(lockFile *os.File) error {
	encoded, err := json.Marshal(p)
	if err != nil {
		return err
	}
	readEnd, writeEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer readEnd.Close()
	exitPipe.Swap(writeEnd).Close()
	cmd := detached(p.Binary, p.ChildArgs)
	cmd.Env = append(os.Environ(), detachEnv+"=1")
	cmd.Stdin, cmd.ExtraFiles = bytes.NewReader(encoded), []*os.File{lockFile, readEnd}
	return cmd.Run()
}

func detached(binary string, args []string) *exec.Cmd {
	cmd := exec.Command(binary, args...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// RunChild is the runner's main function. It never returns.
func RunChild() {
	if err := runChild(); err != nil {
		fmt.Fprintln(os.Stderr, "update:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runChild() error {
	var pipe syscall.Stat_t
	if syscall.Fstat(exitPipeFD, &pipe) != nil || pipe.Mode&syscall.S_IFMT != syscall.S_IFIFO {
		return errors.New("this command is for the host's own use")
	}
	// A host that the runner starts must not inherit the lock.
	syscall.CloseOnExec(lockFD)
	syscall.CloseOnExec(exitPipeFD)
	lockFile, exitPipe := os.NewFile(lockFD, "lock"), os.NewFile(exitPipeFD, "exitPipe")
	defer lockFile.Close()
	if os.Getenv(detachEnv) != "" {
		// Start a grandchild. A direct child would stay a zombie, because the host's next binary never waits for it.
		binary, err := os.Executable()
		if err := errors.Join(err, os.Unsetenv(detachEnv)); err != nil {
			return err
		}
		cmd := detached(binary, os.Args[1:])
		cmd.Stdin, cmd.ExtraFiles = os.Stdin, []*os.File{lockFile, exitPipe}
		return cmd.Start()
	}
	var p plan
	if err := json.NewDecoder(os.Stdin).Decode(&p); err != nil {
		return err
	}
	return run(p, exitPipe)
}
