package postgres

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// ErrDirInUse means that another process has claimed the data directory.
var ErrDirInUse = errors.New("another Bulkhead is already using the data directory")

// LockDir creates the data directory if need be and claims it for this host,
// until release is called or the process ends in any way.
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
