package sandbox

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const (
	entryPrefix = "module-"
	lockSuffix  = ".lock"
	sealName    = "seal"
	// unusedEntryTime is how long an entry is kept after its last load.
	unusedEntryTime = 30 * 24 * time.Hour
)

// cache keeps machine code on disk. Each module has a directory named for the hash of its metered
// form, so a change to the rewriter causes a miss and a change to the manifest alone does not.
// Inside it, wazero stores the code by wazero version and CPU. The seal file holds a checksum of
// those files, because wazero verifies only part of what it reads. A lock file next to the
// directory excludes other loads, in this process and in others.
type cache struct {
	dir       string
	temporary bool
	compiler  compiler
}

func openCache(dir string, command []string) (*cache, error) {
	c := &cache{temporary: dir == "", compiler: newCompiler(command)}
	var err error
	if c.temporary {
		if dir, err = os.MkdirTemp("", "bulkhead-compiled-"); err != nil {
			return nil, err
		}
	}
	if c.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	c.prune()
	return c, nil
}

func (c *cache) close() {
	if c.temporary {
		_ = os.RemoveAll(c.dir) // leftover files do no harm
	}
}

// load returns a module's machine code, compiling it first if need be.
func (c *cache) load(ctx context.Context, original, metered []byte) (*compiled, error) {
	// Someone may have cleared the cache while the host runs.
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	entry := filepath.Join(c.dir, fmt.Sprintf("%s%x", entryPrefix, sha256.Sum256(metered)))
	lock := flock.New(entry + lockSuffix)
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return nil, fmt.Errorf("lock the cache of compiled modules: %w", err)
	}
	defer lock.Close()
	now := time.Now()
	_ = os.Chtimes(lock.Path(), now, now) // at worst, the entry is pruned early

	if sealed(entry) {
		if code, err := loadCompiled(entry, metered); err == nil {
			return code, nil
		}
		// The code is for another CPU or version of wazero. Keep it, and add ours.
	} else if err := os.RemoveAll(entry); err != nil {
		return nil, err
	}
	if err := c.compiler.compile(ctx, original, entry); err != nil {
		_ = os.RemoveAll(entry) // without a matching seal it is never used
		return nil, err
	}
	if err := seal(entry); err != nil {
		return nil, fmt.Errorf("seal the compiled module: %w", err)
	}
	code, err := loadCompiled(entry, metered)
	if errors.Is(err, errNotCompiled) {
		return nil, errors.New("the compiler left no code for this host; if its program was replaced on disk, restart it")
	}
	return code, err
}

// prune removes entries that have not been loaded for a long time. One that is locked stays until
// the next start.
func (c *cache) prune() {
	files, _ := os.ReadDir(c.dir)
	for _, file := range files {
		name, isLock := strings.CutSuffix(file.Name(), lockSuffix)
		info, err := file.Info()
		if !isLock || !strings.HasPrefix(name, entryPrefix) || err != nil || time.Since(info.ModTime()) < unusedEntryTime {
			continue
		}
		lock := flock.New(filepath.Join(c.dir, file.Name()))
		if locked, _ := lock.TryLock(); locked && os.RemoveAll(filepath.Join(c.dir, name)) == nil {
			_ = os.Remove(lock.Path())
		}
		_ = lock.Close()
	}
}

func seal(entry string) error {
	sum, err := hashEntry(entry)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(entry, sealName), sum, 0o600)
}

func sealed(entry string) bool {
	want, err := os.ReadFile(filepath.Join(entry, sealName))
	if err != nil {
		return false
	}
	got, err := hashEntry(entry)
	return err == nil && bytes.Equal(got, want)
}

func hashEntry(entry string) ([]byte, error) {
	hash := sha256.New()
	files := os.DirFS(entry)
	err := fs.WalkDir(files, ".", func(path string, item fs.DirEntry, err error) error {
		if err != nil || item.IsDir() || path == sealName {
			return err
		}
		file, err := files.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		fmt.Fprintln(hash, path)
		_, err = io.Copy(hash, file)
		return err
	})
	return hash.Sum(nil), err
}
