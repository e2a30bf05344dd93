package maintenance_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAFolderThatOutlastsItsErasureGoesAtTheNextStart(t *testing.T) {
	h, bot := startWithBot(t, func(c *host.Config) { c.WorkspaceRoot = filepath.Join(t.TempDir(), "workspaces") })
	folder, root := exchange(h, bot, "a", "forget this"), h.Config.WorkspaceRoot
	testenv.Check(t, os.WriteFile(filepath.Join(folder, "private.txt"), nil, 0o600))

	// With the volume away, the host is where a crash would leave it: after the commit, and before the removal.
	testenv.Check(t, os.Rename(root, root+".away"))
	h.Delete("/api/v1/connections/bot/history?conversation_id=a").Fault(503, "folder_remains", "records are erased")
	h.Get("/api/v1/sessions").Is("sessions.#", "0")
	h.Get(sweepPath).Is("remaining_folders.#", "1").Has("no such file")
	h.Stop()
	testenv.Check(t, os.Rename(root+".away", root))

	h = h.Restart()
	h.WaitFor(sweepPath, "remaining_folders.#", "0")
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the folder is still there: %v", err)
	}
}
