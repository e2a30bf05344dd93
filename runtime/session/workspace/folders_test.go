package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// The rest of this package is tested through the controls. Root may remove anything, so this bites only for another user.
func TestErasingRemovesReadOnlyFolders(t *testing.T) {
	f, owner := &Folders{paths: Paths{Root: t.TempDir()}}, session.Owner{ChatID: "chat"}
	cache := filepath.Join(f.Default(owner), "cache")
	if err := errors.Join(os.MkdirAll(cache+"/closed/inner", 0o700), os.Chmod(cache+"/closed", 0), os.Chmod(cache, 0o500), f.Erase(owner)); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(f.Default(owner)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the workspace is left: %v", err)
	}
}
