package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const superuser = "bulkhead"

// ClusterConfig says where a private cluster lives.
type ClusterConfig struct {
	// Dir is the host's data directory. The cluster is in postgres/data below it.
	Dir string
	// Log may be nil, which discards the output.
	Log *slog.Logger
	// BinDirs are searched for installed binaries. Nil means PATH and the usual places.
	BinDirs []string
	// DownloadURL is a mirror to fetch binaries from when none are installed.
	DownloadURL string
	// DownloadDir keeps fetched binaries. The default is postgres-binaries in Dir, or under root /var/cache/bulkhead-postgres.
	DownloadDir string
}

// Cluster is a PostgreSQL server that runs for as long as the host does. It
// listens only on a Unix socket, in a directory that no other user can enter.
type Cluster struct {
	log       *slog.Logger
	home      string   // holds the data and, if its path allows, the socket
	socketDir string   // the socket's directory, as clients reach it
	bin       string   // holds initdb and postgres
	account   *account // nil unless the host runs as root
	stop      context.CancelFunc
	stopped   chan struct{}
}

// StartCluster creates or recovers the cluster, and returns once it accepts
// connections. It restarts the server whenever it dies, until Stop; ctx bounds
// only the start.
//
// It removes the PG* variables from the process's environment. They describe
// some other server, and pq has no way to connect without reading them.
func StartCluster(ctx context.Context, config ClusterConfig) (*Cluster, error) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "PG") {
			os.Unsetenv(name)
		}
	}
	var err error
	if config.Dir, err = filepath.Abs(config.Dir); err != nil {
		return nil, err
	}
	unlock, err := lockFile(config.Dir, "postgres.lock")
	if err != nil {
		return nil, err
	}
	c := &Cluster{log: config.Log, home: filepath.Join(config.Dir, "postgres"), stopped: make(chan struct{})}
	if c.log == nil {
		c.log = slog.New(slog.DiscardHandler)
	}
	if err := c.prepare(ctx, config); err != nil {
		unlock()
		return nil, fmt.Errorf("preparing the private PostgreSQL: %w", err)
	}

	running, stop := context.WithCancel(context.Background())
	c.stop = stop
	started := make(chan error, 1)
	go func() {
		defer close(c.stopped)
		defer unlock()
		c.supervise(running, started)
	}()
	select {
	case err = <-started:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		c.Stop()
		return nil, fmt.Errorf("starting the private PostgreSQL: %w", err)
	}
	return c, nil
}

// URL is the address for Open. It is the same at every start.
func (c *Cluster) URL() string {
	// libpq's tools would not read + as a space.
	host := strings.ReplaceAll(url.QueryEscape(c.socketDir), "+", "%20")
	return "postgres://" + superuser + "@/postgres?host=" + host
}

// Stop shuts the server down and waits for it. It is safe to call twice.
func (c *Cluster) Stop() {
	c.stop()
	<-c.stopped
}

func (c *Cluster) prepare(ctx context.Context, config ClusterConfig) (err error) {
	if err := os.MkdirAll(c.home, 0o700); err != nil {
		return err
	}
	if c.account, err = serverAccount(c.home); err != nil {
		return err
	}
	if err := c.account.takeOwnership(c.home); err != nil {
		return err
	}
	version, err := os.ReadFile(filepath.Join(c.home, "data", "PG_VERSION"))
	fresh := errors.Is(err, fs.ErrNotExist)
	if err != nil && !fresh {
		return err
	}
	if c.bin, err = c.findBinaries(ctx, config, strings.TrimSpace(string(version))); err != nil {
		return err
	}
	c.socketDir = socketDirFor(c.home)
	if fresh {
		return c.create(ctx)
	}
	return nil
}

// create runs initdb in a staging directory and renames it, so that an interrupted
// run leaves no partial cluster.
func (c *Cluster) create(ctx context.Context) error {
	data, staging := filepath.Join(c.home, "data"), filepath.Join(c.home, "data.new")
	if entries, _ := os.ReadDir(data); len(entries) > 0 {
		return fmt.Errorf("%s has files but no PG_VERSION; restore it from a backup, or move it away to start afresh", data)
	}
	c.log.Info("creating the private PostgreSQL", "dir", data)
	home, err := c.lockHome(ctx)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := errors.Join(os.RemoveAll(staging), os.RemoveAll(data)); err != nil {
		return err
	}
	initdb, output := c.command(ctx, home, "initdb", "--pgdata", filepath.Join(c.serverHome(), "data.new"),
		"--username", superuser, "--encoding", "UTF8", "--locale", "C", "--auth-local", "trust", "--auth-host", "reject")
	if err := initdb.Run(); err != nil {
		return fmt.Errorf("initdb: %w: %s", err, output)
	}
	if err := os.Rename(staging, data); err != nil {
		return err
	}
	return home.Sync()
}

// supervise reports the outcome of the first start. If that succeeds, it restarts
// the server whenever it exits, until ctx ends.
func (c *Cluster) supervise(ctx context.Context, started chan<- error) {
	if c.socketDir != c.home {
		defer os.Remove(c.socketDir)
	}
	everReady := false
	ready := func() {
		if everReady {
			c.log.Info("the private PostgreSQL is running again")
			return
		}
		everReady = true
		started <- nil
	}
	for {
		err := c.serve(ctx, ready)
		if !everReady {
			started <- err
			return
		}
		if ctx.Err() != nil {
			return
		}
		c.log.Error("the private PostgreSQL stopped; restarting it", "error", err)
		if !Sleep(ctx, time.Second) {
			return
		}
	}
}

// ErrDirInUse means that another process has locked the data directory.
var ErrDirInUse = errors.New("another Bulkhead is already using the data directory")

// LockDir creates the data directory if needed, and locks it until release is
// called or the process ends.
func LockDir(dir string) (release func(), err error) {
	return lockFile(dir, "bulkhead.lock")
}

func lockFile(dir, name string) (release func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the data directory; choose another with --data: %w", err)
	}
	lock := flock.New(filepath.Join(dir, name))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("cannot write to the data directory; run as its owner, or choose another with --data: %w", err)
	}
	if !locked {
		return nil, fmt.Errorf("%w %s; stop it, or choose another with --data", ErrDirInUse, dir)
	}
	return func() { lock.Close() }, nil
}

// RequireCluster fails if the data directory has no private cluster.
func RequireCluster(dir string) error {
	_, err := os.Stat(filepath.Join(dir, "postgres", "data", "PG_VERSION"))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s holds no database", dir)
	}
	return err
}

// ClusterURL is the address of a data directory's private cluster, while that runs.
func ClusterURL(dir string) string {
	return (&Cluster{socketDir: socketDirFor(filepath.Join(dir, "postgres"))}).URL()
}
