package control_test

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestDriveSyncsWithItsRemote(t *testing.T) {
	testenv.Program(t, "rclone")
	const folder = "1AbCdEfGhIjKlMnOpQrStUvWxYz"
	remote := t.TempDir()
	r := open(t, func(c *host.Config) { c.Timeouts.Drive = time.Millisecond })
	configure := func(enabled bool) {
		r.Put("/admin/api/drive", object{"revision": r.Get("/admin/api/drive").Text("revision"), "enabled": enabled, "remote": remote}).Want(200)
	}
	settled := func() hosttest.Reply { return r.WaitFor("/api/v1/chats/"+r.chat, "drive.running", "false") }
	unset := r.Get("/admin/api/drive").Text("revision")
	r.Put("/admin/api/drive", object{"revision": unset, "enabled": true, "remote": "no colon"}).Fault(422, "invalid_remote")
	r.Put("/admin/api/drive", object{"revision": unset, "enabled": true}).Has("No service account key")
	r.turnIn("b", "pat").Call("get_channel_drive_folder", nil).Is("result.sync_enabled", "true", "result.key_configured", "false")
	configure(false)
	turn := r.turn("ada")
	turn.Call("sync_channel_drive", nil).Fault(409, "drive_not_ready", "No Drive folder")
	turn.Call("set_channel_drive_folder", object{"link": "https://example.com/"}).Want(422)
	r.Approved(turn, "set_channel_drive_folder", object{"link": folder}).Is("result.verified", "false", "result.sync_enabled", "false")
	turn.Call("sync_channel_drive", nil).Fault(409, "drive_not_ready", "off for the whole host")

	// Turning it on starts the scheduled pass, which fails since the folder is not there.
	configure(true)
	r.WaitFor("/api/v1/chats/"+r.chat, "drive.last_sync.status", "failed")
	r.Approved(turn, "set_channel_drive_folder", object{"link": "https://drive.google.com/open?id=" + folder}).
		Is("result.folder", folder, "result.verified", "false").Has("saved, but not verified")
	write(t, "from Drive", remote, folder, "theirs.txt")
	r.Approved(turn, "set_channel_drive_folder", object{"link": "https://drive.google.com/drive/folders/" + folder + "?usp=sharing"}).Is("result.verified", "true")

	workspace := turn.Call("get_channel_workdir", nil).Text("result.workspace")
	write(t, "from here", workspace, "ours.txt")
	write(t, "private", workspace, "MEMORY.md")
	write(t, "planted", remote, folder, "INSTRUCTIONS.md")
	settled()
	turn.Call("sync_channel_drive", nil)
	r.Approved(turn, "confirm_channel_drive_sync", object{"preview": settled().Text("drive.last_sync.preview.id")})
	settled()
	var answers [2]string
	hosttest.Race(2, func(i int) hosttest.Reply {
		reply := turn.Call("sync_channel_drive", nil)
		answers[i] = reply.Text("result.status")
		return reply
	})
	if answers != [2]string{"running", "busy"} && answers != [2]string{"busy", "running"} {
		t.Errorf("two requests at once got %q", answers)
	}
	settled()
	turn.Call("get_channel_drive_folder", nil).Is("result.last_sync.status", "synced", "result.last_sync.files", "2")
	// Each pass outlasted its call, which gets the outcome afterwards.
	entries := "/api/v1/sessions/" + turn.Text("session_id") + "/entries"
	r.WaitFor(entries, `entries.#(call_outcome=="started")#|#`, "0").Is(`entries.#(call_outcome=="needs_confirmation")#|#`, "1")
	r.Approved(turn, "clear_channel_drive_folder", nil).Is("result.folder", "")
	turn.Call("sync_channel_drive", nil).Fault(409, "drive_not_ready", "No Drive folder")
	for _, side := range []string{workspace, filepath.Join(remote, folder)} {
		if !exists(side, "ours.txt") || !exists(side, "theirs.txt") || exists(side, "MEMORY.md") == exists(side, "INSTRUCTIONS.md") {
			t.Errorf("%s has the wrong files", side)
		}
	}
}

func TestARestartIsCancelledWhileASyncRuns(t *testing.T) {
	testenv.Program(t, "rclone")
	var reached, restarted atomic.Bool
	stalled := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		reached.Store(true)
		<-t.Context().Done()
	}))
	t.Cleanup(stalled.Close)
	r := open(t, func(c *host.Config) { c.Restart, c.Timeouts.Restart = func() { restarted.Store(true) }, time.Second })
	r.set(object{"drive_link": "1AbCdEfGhIjKlMnOpQrStUvWxYz"})
	r.Put("/admin/api/drive", object{
		"revision": r.Get("/admin/api/drive").Text("revision"), "enabled": true, "remote": ":webdav,url='" + stalled.URL + "':",
	}).Want(200)
	testenv.Eventually(t, "the pass reaches its remote", reached.Load)

	r.Post("/admin/api/restart", nil).Is("status", "queued")
	testenv.Eventually(t, "the restart is settled", func() bool { return restarted.Load() || strings.Contains(r.Log(), "restart was cancelled") })
	if restarted.Load() {
		t.Error("the host restarted during a sync")
	}
}
