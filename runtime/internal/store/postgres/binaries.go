package postgres

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"time"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
)

const (
	oldestMajor   = 14
	downloadMajor = "18"
	// rootDownloads is outside root's home, which the server's account cannot enter.
	rootDownloads = "/var/cache/bulkhead-postgres"
)

var releases = map[string]embedded.PostgresVersion{
	"15": embedded.V15,
	"16": embedded.V16,
	"17": embedded.V17,
	"18": embedded.V18,
}

var versionLine = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// findBinaries returns a directory with the programs of the given major
// version. For a new cluster, major is empty and the newest installed one wins.
func (c *Cluster) findBinaries(ctx context.Context, config ClusterConfig, major string) (string, error) {
	dirs := config.BinDirs
	if dirs == nil {
		dirs = defaultBinDirs()
	}
	best, bestVersion := "", oldestMajor-1
	for _, dir := range dirs {
		version := installedVersion(ctx, dir)
		if version > bestVersion && (major == "" || major == strconv.Itoa(version)) && c.account.canEnter(dir) == nil {
			best, bestVersion = dir, version
		}
	}
	if best != "" {
		return best, nil
	}
	major = cmp.Or(major, downloadMajor)
	bin, err := c.download(ctx, config, major)
	if err != nil {
		return "", fmt.Errorf("PostgreSQL %s is not installed, and fetching it failed (install it, or set DATABASE_URL): %w", major, err)
	}
	return bin, nil
}

func defaultBinDirs() []string {
	var dirs []string
	if path, err := exec.LookPath("postgres"); err == nil {
		if path, err = filepath.EvalSymlinks(path); err == nil {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	for _, pattern := range []string{
		"/usr/lib/postgresql/*/bin",
		"/usr/pgsql-*/bin",
		"/opt/homebrew/opt/postgresql*/bin",
		"/usr/local/opt/postgresql*/bin",
	} {
		matches, _ := filepath.Glob(pattern)
		dirs = append(dirs, matches...)
	}
	return dirs
}

// installedVersion returns 0 unless dir holds a working server.
func installedVersion(ctx context.Context, dir string) int {
	if _, err := os.Stat(filepath.Join(dir, "initdb")); err != nil {
		return 0
	}
	output, _ := exec.CommandContext(ctx, filepath.Join(dir, "postgres"), "--version").Output()
	match := versionLine.FindSubmatch(output)
	if match == nil {
		return 0
	}
	version, _ := strconv.Atoi(string(match[1]))
	return version
}

// download fetches a release once, and checks it against the library's pinned digest.
func (c *Cluster) download(ctx context.Context, config ClusterConfig, major string) (string, error) {
	release, ok := releases[major]
	if !ok {
		return "", fmt.Errorf("there is no download of version %s", major)
	}
	defaultDir := filepath.Join(config.Dir, "postgres-binaries")
	if c.account != nil {
		defaultDir = rootDownloads
	}
	cache := cmp.Or(config.DownloadDir, defaultDir)
	request := embedded.BinaryRequest{Version: release, GOOS: runtime.GOOS, GOARCH: runtime.GOARCH}
	provider := embedded.DownloadProvider{
		CacheDir: cache,
		BaseURL:  config.DownloadURL,
		Client:   &http.Client{Timeout: 20 * time.Minute},
		Offline:  true,
	}
	installation, err := provider.Acquire(ctx, request)
	if err != nil {
		c.log.Info("downloading PostgreSQL; this happens once", "version", release, "dir", cache)
		provider.Offline = false
		if installation, err = provider.Acquire(ctx, request); err != nil {
			return "", err
		}
	}
	// The library's lease only protects the download from pruning, which the host never does.
	if err := installation.Release(); err != nil {
		return "", err
	}
	if c.account != nil {
		if err := shareReadOnly(cache); err != nil {
			return "", err
		}
	}
	bin := filepath.Join(installation.Dir, "bin")
	return bin, c.account.canEnter(bin)
}

// shareReadOnly lets everyone read and run what the owner of dir can.
func shareReadOnly(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		owner := info.Mode() & 0o500
		return os.Chmod(path, info.Mode()|owner>>3|owner>>6)
	})
}
