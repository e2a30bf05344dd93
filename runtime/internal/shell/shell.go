// Package shell runs an agent's commands in bubblewrap, and never outside it.
//
// Each run has its own user, process, network and mount namespaces. The first
// program inside is the helper, a subcommand of the host's binary (see Child).
// It listens on the proxy's port, passes that listener to the host, and executes
// bash. The host serves the proxy, which is the sandbox's only network access.
//
// Start at run in run_linux.go, which also enforces the limits.
// bubblewrap_linux.go builds the sandbox, helper_linux.go is the helper's side,
// and proxy_linux.go is the HTTP proxy.
package shell

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// maxCommand is below the kernel's limit for one argument.
	maxCommand = 120 << 10
	// probeRetryInterval is how long a failed probe is cached. It expires so that a repair needs no restart.
	probeRetryInterval = 10 * time.Second
)

// Config sets up a Shell.
type Config struct {
	Limits Limits
	// Helper is a command whose process calls Child. It must need no file but
	// its binary and the system's libraries, and every user must be allowed to execute it.
	Helper []string
	// Private names directories that stay hidden even inside a mounted
	// system directory, such as a data directory in /usr/local/var.
	Private []string
}

// Job is one command and everything that it may access. The caller closes its files.
type Job struct {
	Command string
	// Workspace is an open directory, so that a symlink swapped in later cannot redirect the mount.
	Workspace *os.File
	Mounts    []Mount
	// Dial is called for every request to the proxy, and must return when its context
	// ends. The command sees the text of its errors. Nil refuses every request.
	Dial func(ctx context.Context, host string, port uint16) (net.Conn, error)
	// MaxFile, if set, lowers Limits.FileSize. At 0, the command can write to no file.
	MaxFile *int64
	// OnDeleted, if set, is called ten times a second with the bytes that the
	// command holds on the workspace's volume in files that are deleted but open.
	OnDeleted func(bytes int64)
}

// Result is how a command ended.
type Result struct {
	// Output is standard output and error together, as valid UTF-8 without NUL.
	Output   string
	ExitCode int
	// Truncated says that the middle of the output is left out.
	Truncated bool
	// Stopped names the limit that ended the run, if one did.
	Stopped string
	// Refused holds the first few errors of Dial, since programs rarely show a proxy's answer to CONNECT.
	Refused []string
	// Notice is for the caller to fill, with a condition that outlasts the command.
	Notice string
}

// ReachedFileSize reports whether the command ended because a file could not grow.
func (r Result) ReachedFileSize() bool { return r.ExitCode == 128+int(syscall.SIGXFSZ) }

// Shell is safe for concurrent use.
type Shell struct {
	limits  Limits
	helper  []string
	private []string
	// binary is held open because an update replaces the file under its name.
	binary    *os.File
	binaryErr error

	mu       sync.Mutex
	probed   time.Time
	probeErr error
}

// New returns a shell. Available says whether it works here.
func New(config Config) *Shell {
	s := &Shell{limits: config.Limits.withDefaults(), helper: config.Helper, private: config.Private}
	s.binary, s.binaryErr = openHelper(config.Helper)
	return s
}

func openHelper(command []string) (*os.File, error) {
	if len(command) == 0 {
		return nil, errors.New("no helper command is configured")
	}
	path, err := exec.LookPath(command[0])
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

// Available returns an error if a test command cannot run in a real sandbox. The result is cached.
func (s *Shell) Available() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.probed.IsZero() || s.probeErr != nil && time.Since(s.probed) > probeRetryInterval {
		if s.probeErr = s.probe(); s.probeErr != nil {
			s.probeErr = fmt.Errorf("the shell is unavailable: %w", s.probeErr)
		}
		s.probed = time.Now()
	}
	return s.probeErr
}

// Run runs the command, and then kills every process that it started. A command that fails
// or reaches a limit returns a Result. An error means that it did not start, or that ctx ended.
func (s *Shell) Run(ctx context.Context, job Job) (Result, error) {
	switch {
	case len(job.Command) > maxCommand:
		return Result{}, fmt.Errorf("the command is longer than %s; write it to a file and run that", FormatSize(maxCommand))
	case strings.ContainsRune(job.Command, 0):
		return Result{}, errors.New("the command contains a NUL character")
	}
	if err := job.checkMounts(); err != nil {
		return Result{}, err
	}
	if err := s.Available(); err != nil {
		return Result{}, err
	}
	limits := s.limits
	if job.MaxFile != nil {
		limits.FileSize = min(limits.FileSize, *job.MaxFile)
	}
	return s.run(ctx, job, limits)
}

const workspacePath = "/workspace"

var tempPaths = []string{"/tmp", "/dev/shm"}

// Mount is an extra directory that a job sees.
type Mount struct {
	Dir *os.File
	// At is an absolute path, such as /plugins. It must not overlap a system directory or another mount.
	At       string
	Writable bool
}

// systemPaths are the machine's programs and CA certificates, wherever this
// distribution keeps them. The neighbouring directories of private keys are left out.
func systemPaths() []string {
	candidates := []string{
		"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives",
		"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ca-certificates/extracted", "/etc/pki/tls/certs", "/etc/pki/ca-trust",
	}
	return slices.DeleteFunc(candidates, func(at string) bool {
		_, err := os.Stat(at)
		return err != nil
	})
}

func (j Job) directories() []Mount {
	return append([]Mount{{Dir: j.Workspace, At: workspacePath, Writable: true}}, j.Mounts...)
}

// checkMounts forbids nesting, since a command could leave a symlink where the next run mounts.
func (j Job) checkMounts() error {
	reserved := append(systemPaths(), "/etc", "/proc", "/dev")
	for _, mount := range j.directories() {
		if !path.IsAbs(mount.At) || path.Clean(mount.At) != mount.At || mount.At == "/" || mount.At == "/tmp" {
			return fmt.Errorf("cannot mount at %q: it must be a clean absolute path of its own", mount.At)
		}
		for _, other := range reserved {
			if strings.HasPrefix(mount.At+"/", other+"/") || strings.HasPrefix(other, mount.At+"/") {
				return fmt.Errorf("cannot mount at %s: it overlaps %s", mount.At, other)
			}
		}
		reserved = append(reserved, mount.At)
		if info, err := mount.Dir.Stat(); err != nil || !info.IsDir() {
			return errors.New(mount.At + " needs an open directory")
		}
	}
	return nil
}

// account is the user that commands run as when the host runs as root.
type account struct{ UID, GID int }

// unprivilegedAccount picks a user other than root. It never picks bulkhead or postgres, which may own the files of
// the private PostgreSQL cluster.
var unprivilegedAccount = sync.OnceValues(func() (account, error) {
	for _, name := range []string{"bulkhead-shell", "nobody"} {
		found, err := user.Lookup(name)
		if err != nil || found.Uid == "0" || found.Gid == "0" {
			continue
		}
		var a account
		_, err = fmt.Sscan(found.Uid+" "+found.Gid, &a.UID, &a.GID)
		return a, err
	}
	return account{}, errors.New("commands cannot run as root, and there is no other account; " +
		"add one with `useradd --system bulkhead-shell` and restart")
})

// Chown gives a file or directory that the host has just created to the account
// that commands run as, so that they can change it. It does nothing unless the host is root.
func (s *Shell) Chown(file *os.File) error {
	if os.Geteuid() != 0 {
		return nil
	}
	a, err := unprivilegedAccount()
	if err != nil {
		return nil //nolint:nilerr // Without an account no command runs, and file tools must still work.
	}
	return file.Chown(a.UID, a.GID)
}
