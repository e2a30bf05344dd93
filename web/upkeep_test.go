package web_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/vpntest"
)

func TestShorteningRetentionAsksAndTheSweepIsShown(t *testing.T) {
	t.Parallel()
	// A first start may sweep at once, since it stores the default retention. A later one does not.
	first := hosttest.Start(t)
	first.Stop()
	first.SQL(`DELETE FROM last_sweep`)
	h, b := signedIn(t, func(c *host.Config) { *c = first.Config })
	h.Post("/api/v1/files?name=old.txt", "old").Want(201)
	h.SQL(`UPDATE files SET created_at = now() - interval '40 days';
		INSERT INTO guest_time VALUES (now() - interval '40 days', 1, 1); CREATE TABLE pins AS SELECT hour FROM guest_time;
		ALTER TABLE pins ADD FOREIGN KEY (hour) REFERENCES guest_time`)
	b.Open("/host")
	b.See("#retention", "None yet")
	b.Fill("Days to keep files", "30")
	b.Fill("Days to keep the audit log", "30")
	b.ClickIn("#retention", "Save")
	b.See("dialog", "Files older than 30 days: 1", "Audit records older than 30 days: none yet", "permanently deleted")
	b.Check("host-retention-question")
	b.ClickIn("dialog", "Cancel")
	h.Get("/admin/api/retention").Is("files_days", "0")

	b.ClickIn("#retention", "Save")
	b.ClickIn("dialog", "Save and delete")
	b.See("#retention", "Incomplete", "Files: 1", "Hourly connector figures could not be swept")
	b.Check("host-sweep")

	b.Fill("Days to keep files", "60")
	b.ClickIn("#retention", "Save")
	h.WaitFor("/admin/api/retention", "files_days", "60")
}

func TestHostShowsWhatHoldsARestart(t *testing.T) {
	t.Parallel()
	var restarted atomic.Bool
	h, b := signedIn(t, hosttest.ExternalEngine, func(c *host.Config) { c.Restart = func() { restarted.Store(true) } })
	h.OpenBot("desk", nil).Send(object{"conversation_id": "77", "private": true, "sender_name": "Uma Roy", "sender_id": "uma", "text": "hello"})
	h.Claim()
	b.Open("/host")
	restart := func() {
		b.ClickIn("#restart", "Restart")
		b.ClickIn("dialog", "Restart")
		b.See("#restart", "is waiting to restart", "A turn in Uma Roy on desk, since", "answered meanwhile")
	}
	restart()
	equal(t, "Restart is hidden", b.Eval(`String(document.querySelector("#restart-now").hidden)`), "true")
	b.Check("host-restart-held")
	b.Click("Cancel restart")
	b.See("#restart", "did not happen", "ann cancelled it")

	restart()
	equal(t, "restarted during the turn", restarted.Load(), false)
	b.Click("Stop turn")
	b.ClickIn("dialog", "Stop")
	b.See("#restart", "began to restart")
	testenv.Eventually(t, "the process is told to restart", restarted.Load)
}

func TestAProfileThatSomeoneElseChangedAsksForAChoice(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	peer := vpntest.Start(t)
	const office = "/admin/api/vpn-profiles/office"
	revision := h.Put(office, object{"profile": peer.WithoutKeys()}).Want(200).Text("revision")
	b.Open("/host")
	b.ClickIn("#profiles", "Change")
	b.Fill("Private key", peer.PrivateKey)
	h.Put(office, object{"revision": revision, "preshared_key": peer.PresharedKey}).Want(200)
	b.Click("Save profile")
	b.See("dialog", "Save mine")
	h.Get("/admin/api/vpn-profiles").Has("PrivateKey")
	b.Check("host-profile-conflict")
	b.Click("Save mine")
	b.See("#profiles", "Ready")
}

func TestTheNotesFormFollowsItsFolder(t *testing.T) {
	t.Parallel()
	allowed := t.TempDir()
	first, second, long := filepath.Join(allowed, "first"), filepath.Join(allowed, "second"), strings.Repeat("A line.\r\n", 5000)
	testenv.Check(t, os.Mkdir(first, 0o755), os.Mkdir(second, 0o755), os.WriteFile(filepath.Join(first, "MEMORY.md"), []byte(long), 0o644))
	h, b := signedIn(t, func(c *host.Config) { c.AllowedRoot = allowed })
	id := h.OpenBot("desk", nil).Chat("a")
	notes := "/api/v1/chats/" + id + "/notes"
	b.Open("/controls?chat=" + id)
	b.Click("Bash")
	b.ClickIn("#modes", "Save")
	b.See("#toasts", "from the next message")

	b.Fill("Custom folder", first)
	b.ClickIn("#workspace", "Save")
	b.See("#notes", "MEMORY.md is longer than 32 KiB")
	b.Fill("Instructions", "Be brief.")
	b.ClickIn("#notes", "Save")
	h.WaitFor(notes, "instructions", "Be brief.").Is("memory", long)

	b.Fill("Instructions", "Only for the first.")
	b.Fill("Custom folder", second)
	b.ClickIn("#workspace", "Save")
	b.See("#notes", "given another folder")
	for range 2 {
		b.ClickIn("#notes", "Save")
		b.See("#notes", "given another folder")
	}
	b.SeeNo("#notes", "someone else")
	b.Check("controls-other-folder")
	equal(t, "what was typed", b.Value("Instructions"), "Only for the first.")
	b.ClickIn("#notes", "Open the new one")
	b.ClickIn("dialog", "Discard")
	b.SeeNo("#notes", "given another folder")
	h.Get(notes).Is("folder", second, "instructions", "")
}
