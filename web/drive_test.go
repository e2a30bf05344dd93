package web_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestADriveSyncAsksInThePanelAndItsTrashRestores(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "rclone")
	h, b := signedIn(t)
	remote, chat := t.TempDir(), h.OpenBot("bot", nil).Chat("client")
	path, folder := "/api/v1/chats/"+chat, filepath.Join(remote, "folder1")
	workspace := h.Get(path).Text("workspace.workspace")
	put := func(dir, name string) {
		testenv.Check(t, os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, name), []byte(dir+name), 0o644))
	}
	for i := range 3 {
		put(filepath.Join(folder, "reports"), fmt.Sprintf("<b>%d.txt", i))
	}
	put(workspace, "prod.env")

	// Saving the form again keeps the remote behind its mask.
	b.ClickIn("nav", "Host")
	b.Click("Sync with Drive")
	b.Fill("Another remote", ":local,description=hunter2:"+remote)
	b.ClickIn("#drive", "Save")
	b.See("#drive .state", "Ready")
	equal(t, "the saved remote", b.Value("Another remote"), ":local,••••••••")
	b.Fill("Minutes between syncs", "30")
	b.ClickIn("#drive", "Save")
	h.WaitFor("/admin/api/drive", "interval_minutes", "30")

	h.EditChat(chat, hosttest.Object{"drive_link": "folder1"}).Want(200)
	h.Post(path+"/drive-sync", nil).Want(200)
	b.See("#stopped-syncs", "client on bot", "waiting for an admin")
	b.Check("drive-notice")
	b.Click("Open its controls")
	review := func(texts ...string) {
		b.SeeNo("#drive .state", "Syncing")
		b.Click("Review")
		b.See("#drive-preview", texts...)
	}
	b.See("#drive .state", "until an admin confirms")
	review("reports/<b>0.txt", "Is downloaded")
	put(workspace, "late.txt")
	put(folder, "late.txt")
	b.ExpectRefusal(409)
	b.Click("Confirm and sync")
	b.See("#drive-preview", "out of date")
	b.ClickIn("#drive-preview", "Cancel")
	review("late.txt", "both versions")
	b.Check("drive-preview")
	b.Click("Confirm and sync")
	b.See("#drive", "both sides: 5", "late.conflict1.txt")
	b.Click("Not synced: 1")
	b.See("#drive", "prod.env", "usually hold keys")
	b.Check("drive-card")

	testenv.Check(t, os.RemoveAll(filepath.Join(folder, "reports")))
	b.Click("Sync now")
	b.See("#drive .state", "Many files were deleted")
	review("Is gone from Drive", "Put them back")
	b.Check("drive-deletions")
	b.Click("Delete them")
	b.See("#drive .state", "Put in the trash: 3")
	b.Click("Trash")
	b.Click("Restore")
	b.See("#drive-trash", "Restored as reports/<b>2.txt", "Files in the trash: 3")
	b.Check("drive-trash")
	b.Click("Restore all that this sync deleted")
	b.See("#drive-trash", "Files restored: 2", "Files in the trash: 1")
	testenv.Must(os.Stat(filepath.Join(workspace, "reports", "<b>1.txt")))(t)
	b.Click("Empty the trash")
	b.Click("Erase for good")
	h.WaitFor(path+"/drive-trash", "count", "0")
}
