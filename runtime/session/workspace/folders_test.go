package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// unprivilegedDir returns a temporary directory in which file permissions apply. Root ignores them, so as root
// the process takes another effective uid until the test ends. The test must therefore not be parallel.
func unprivilegedDir(t *testing.T) string {
	dir := testenv.Must(os.MkdirTemp("", "bulkhead-workspace-"))(t)
	t.Cleanup(func() { os.RemoveAll(dir) })
	if os.Geteuid() == 0 {
		const nobody = 65534
		testenv.Check(t, os.Chown(dir, nobody, -1), syscall.Seteuid(nobody))
		t.Cleanup(func() { testenv.Check(t, syscall.Seteuid(0)) })
	}
	return dir
}

// The rest of this package is tested through the controls.
func TestErasingRemovesReadOnlyFolders(t *testing.T) {
	f, owner := &Folders{paths: Paths{Root: unprivilegedDir(t)}}, session.Owner{ChatID: "chat"}
	cache := filepath.Join(f.Default(owner), "cache")
	testenv.Check(t, os.MkdirAll(cache+"/closed/inner", 0o700), os.Chmod(cache+"/closed", 0), os.Chmod(cache, 0o500))
	if err := os.RemoveAll(cache); !errors.Is(err, fs.ErrPermission) {
		t.Fatalf("a plain removal must fail, or this test shows nothing: %v", err)
	}

	testenv.Check(t, f.Erase(owner))
	if _, err := os.Stat(f.Default(owner)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the workspace is left: %v", err)
	}
}
