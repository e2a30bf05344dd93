package control_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAnOverrideOfTheGuideReachesEveryConversation(t *testing.T) {
	r := open(t)
	notes := "/api/v1/chats/" + r.chat + "/notes"
	edit := object{"revision": r.Get(notes).Text("revision"), "instructions": "Answer in Dutch.", "memory": "Pat likes tea."}
	r.Put(notes, edit).Want(200)
	r.Put(notes, edit).Fault(409, "stale_revision")
	system := func(conversation string) string {
		turn := r.turnIn(conversation, "pat")
		defer turn.Finish("")
		return turn.Text("system")
	}
	wantSystem := func(conversation string, texts map[string]bool) {
		t.Helper()
		got := system(conversation)
		for text, present := range texts {
			if strings.Contains(got, text) != present {
				t.Errorf("in %s, %q should be present: %t\n%s", conversation, text, present, got)
			}
		}
	}
	admin := r.turnIn("c", "ada")
	for _, path := range []string{"../SKILL.md", "/etc/passwd", "references/../x.md", "references/a/b.md", "notes.md", "references/x.txt", "MEMORY.md"} {
		admin.Call("update_gateway_guide", object{"file": path, "content": "x"}).Fault(422, "invalid_path")
		admin.Call("reset_gateway_guide", object{"file": path}).Fault(422, "invalid_path")
		admin.Call("get_gateway_guide", object{"file": path}).Fault(422, "invalid_path")
	}
	admin.Call("get_gateway_guide", object{"file": "references/absent.md"}).Fault(404, "not_found")
	admin.Call("update_gateway_guide", object{"content": strings.Repeat("x", 65<<10)}).Fault(413, "too_large")
	r.Approved(admin, "update_gateway_guide", object{"content": "Be terse."}).Want(200)
	r.Approved(admin, "update_gateway_guide", object{"file": "references/reporting.md", "content": "Link each item."}).Want(200)
	admin.Call("get_gateway_guide", nil).Is(`result.files.#(origin=="override")#.file`, `["SKILL.md","references/reporting.md"]`).Has("references/reminders.md")
	admin.Call("get_gateway_guide", object{"file": "references/reporting.md"}).Is("result.origin", "override", "result.content", "Link each item.")
	admin.Call("get_gateway_guide", object{"file": "references/reminders.md"}).Is("result.origin", "shipped")
	wantSystem("a", map[string]bool{"Be terse.": true, "Link each item.": true, "Operating guide": false, "Dutch": true, "tea": true})
	wantSystem("b", map[string]bool{"Be terse.": true, "Link each item.": true, "Dutch": false, "tea.": false})

	r.Approved(admin, "reset_gateway_guide", object{"file": "references/reporting.md"}).Want(200)
	wantSystem("b", map[string]bool{"Be terse.": true, "Link each item.": false})
	r.Approved(admin, "reset_gateway_guide", nil).Want(200)
	admin.Call("get_gateway_guide", object{"file": "SKILL.md"}).Is("result.origin", "shipped").Has("Operating guide")
	wantSystem("a", map[string]bool{"Be terse.": false, "Operating guide": true, "Dutch": true, "tea": true})
}

func TestOneRestartIsQueuedAndWaitsForItsTurnToEnd(t *testing.T) {
	var restarted atomic.Bool
	r := open(t, func(c *host.Config) { c.Restart = func() { restarted.Store(true) } })
	turn := r.turn("ada")
	r.Approved(turn, "restart_gateway", nil).Is("result.status", "queued")
	r.Post("/admin/api/restart", nil).Fault(409, "busy")
	if restarted.Load() {
		t.Error("the host restarted during a turn")
	}
	turn.Finish("")
	testenv.Eventually(t, "the host restarts", restarted.Load)
}

func TestARestartIsCancelledWhileWorkRemains(t *testing.T) {
	r := open(t, func(c *host.Config) {
		c.Restart, c.Timeouts.Restart = func() { t.Error("the host restarted") }, 1500*time.Millisecond
	})
	endless := r.turnIn("b", "pat")
	turn := r.turn("ada")
	r.Approved(turn, "update_gateway", nil).Is("result.state", "none").Has("by hand")
	r.bot.Prompt("a")
	turn.Call("restart_gateway", object{"force": true}).Fault(400, "invalid_request", "force")
	r.Approved(turn, "restart_gateway", nil).Is("result.status", "queued")
	r.bot.Prompt("a")
	turn.Finish("")
	r.bot.WaitReply("a", "restart was cancelled")
	r.Get("/admin/api/restarts").Is("restarts.#.state", `["cancelled"]`).Has("still running after 1.5s")
	endless.Finish("")
}
