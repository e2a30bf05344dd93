package postgres

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	socketName = ".s.PGSQL.5432"
	// maxSocketPath is macOS's limit; Linux allows four bytes more.
	maxSocketPath = 103
	// exitTimeout is how long server processes get to exit after a signal.
	exitTimeout = time.Minute
)

// settings go on the command line, where they override the cluster's configuration files.
var settings = []string{
	"listen_addresses=",
	"port=5432",
	"unix_socket_permissions=0700",
	"fsync=on",
	"synchronous_commit=on",
	"max_connections=200",
	"timezone=UTC",
	// Errors reach the client anyway, and their details can quote stored values.
	"log_min_messages=log",
	"log_error_verbosity=terse",
	"log_checkpoints=off",
	"log_line_prefix=",
}

// serve runs the server once, and returns why it ended.
func (c *Cluster) serve(ctx context.Context, ready func()) error {
	// Linux sends the parent-death signal when the thread that started the child exits.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	socketDir, err := c.makeSocketDir()
	if err != nil {
		return err
	}
	args := []string{"-D", filepath.Join(c.serverHome(), "data"), "-k", `"` + socketDir + `"`}
	for _, setting := range settings {
		args = append(args, "-c", setting)
	}
	home, err := c.lockHome(ctx)
	if err != nil {
		return err
	}
	server, output := c.command(ctx, home, "postgres", args...)
	// We hold the lock, so any process with the id in postmaster.pid is unrelated. This variable
	// makes PostgreSQL ignore that process, but still check that the old shared memory is unused.
	server.Env = append(server.Env, "PG_GRANDPARENT_PID="+strconv.Itoa(c.recordedPID()))
	err = server.Start()
	home.Close()
	if err != nil {
		return err
	}

	alive, exited := context.WithCancel(ctx)
	var probe sync.WaitGroup
	probe.Go(func() {
		if c.awaitConnections(alive) == nil {
			ready()
		}
	})
	_ = server.Wait() // ProcessState says more, and also describes a clean exit.
	exited()
	probe.Wait()
	return fmt.Errorf("postgres ended with %s: %s", server.ProcessState, output)
}

func (c *Cluster) awaitConnections(ctx context.Context) error {
	_, config, err := parseURL(c.URL())
	if err != nil {
		return err
	}
	pool := newPool(connector{config: config, timeout: ioTimeout}, 1)
	defer pool.Close()
	for pool.PingContext(ctx) != nil {
		if !Sleep(ctx, 20*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// lockHome opens and locks the cluster's home. Every server process inherits the lock, so it
// is busy exactly while processes of an earlier run remain. lockHome stops them, and waits.
func (c *Cluster) lockHome(ctx context.Context) (*os.File, error) {
	home, err := os.Open(c.home)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, exitTimeout)
	defer cancel()
	for signaled := false; ; {
		err := syscall.Flock(int(home.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return home, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			// The server leads its process group. An unrelated process that has reused its id is unlikely to.
			if pid := c.recordedPID(); !signaled && leadsGroup(pid) {
				c.log.Info("stopping the PostgreSQL that an earlier run left behind", "pid", pid)
				signaled = syscall.Kill(pid, syscall.SIGINT) == nil
			}
			if Sleep(ctx, 50*time.Millisecond) {
				continue
			}
			err = ctx.Err()
		}
		home.Close()
		return nil, fmt.Errorf("waiting for earlier postgres processes in %s to end: %w", c.home, err)
	}
}

func leadsGroup(pid int) bool {
	group, err := syscall.Getpgid(pid)
	return pid > 1 && err == nil && group == pid
}

// recordedPID returns the process id of the last server that did not stop cleanly, or 0.
func (c *Cluster) recordedPID() int {
	content, _ := os.ReadFile(filepath.Join(c.home, "data", "postmaster.pid"))
	line, _, _ := strings.Cut(string(content), "\n")
	pid, _ := strconv.Atoi(line)
	return pid
}

// command prepares one of PostgreSQL's programs. When ctx ends it gets SIGINT,
// which to the server means a fast, clean shutdown.
func (c *Cluster) command(ctx context.Context, home *os.File, name string, args ...string) (*exec.Cmd, *outputLog) {
	output := &outputLog{log: c.log}
	cmd := exec.CommandContext(ctx, filepath.Join(c.bin, name), args...)
	cmd.Dir = "/"
	cmd.Env = []string{"LC_ALL=C", "PATH=/usr/bin:/bin"}
	cmd.Stderr = output
	cmd.ExtraFiles = []*os.File{home}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGINT) }
	cmd.WaitDelay = exitTimeout
	// In its own session the server gets no Ctrl-C from the terminal, so it stays up while the host drains.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: c.account.credential()}
	if name == "postgres" {
		stopWithParent(cmd.SysProcAttr)
	}
	return cmd, output
}

// socketDirFor returns home, unless its path is too long for a socket or has
// characters that separate or quote a list of hosts.
func socketDirFor(home string) string {
	if len(filepath.Join(home, socketName)) <= maxSocketPath && !strings.ContainsAny(home, `,"`) {
		return home
	}
	digest := sha256.Sum256([]byte(home))
	return fmt.Sprintf("/tmp/bulkhead-%x", digest[:12])
}

// makeSocketDir prepares the socket's directory, and returns the path by which the server reaches it.
func (c *Cluster) makeSocketDir() (string, error) {
	// Lock files that a power cut left empty would stop the server from starting.
	for _, path := range []string{filepath.Join(c.home, "data", "postmaster.pid"), filepath.Join(c.socketDir, socketName+".lock")} {
		if info, err := os.Lstat(path); err == nil && info.Size() == 0 {
			os.Remove(path)
		}
	}
	if c.socketDir == c.home {
		return c.serverHome(), nil
	}
	if err := os.Mkdir(c.socketDir, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	info, err := os.Lstat(c.socketDir)
	if err != nil {
		return "", err
	}
	if owner := ownerOf(info); !info.IsDir() || (owner != os.Geteuid() && !c.account.is(owner)) {
		return "", fmt.Errorf("%s belongs to someone else; remove it, or use a shorter path for --data", c.socketDir)
	}
	return c.socketDir, c.account.takeOwnership(c.socketDir)
}

// outputLog logs a program's output, and keeps the last of it for an error message.
type outputLog struct {
	log  *slog.Logger
	tail []byte
}

func (t *outputLog) Write(p []byte) (int, error) {
	const keep = 1024
	for line := range strings.Lines(string(p)) {
		level := slog.LevelDebug
		if strings.HasPrefix(line, "PANIC") || strings.Contains(line, "terminated by signal") {
			level = slog.LevelError
		}
		t.log.Log(context.Background(), level, "postgres", "output", strings.TrimSpace(line))
	}
	t.tail = append(t.tail, p...)
	t.tail = t.tail[max(0, len(t.tail)-keep):]
	return len(p), nil
}

func (t *outputLog) String() string { return strings.TrimSpace(string(t.tail)) }
