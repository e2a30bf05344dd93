package maintenance_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// move restores with --move into a new database and data directory, and starts a host there.
func move(t *testing.T, path string) (h *hosttest.Host, restored host.Restored) {
	t.Helper()
	h = hosttest.Start(t, hosttest.ExternalEngine, func(c *host.Config) {
		c.DatabaseURL = postgrestest.EmptyURL(t)
		restored = testenv.Must(host.Restore(t.Context(), *c, path, host.RestoreOptions{Move: true}))(t)
	})
	return h, restored
}

func TestOpenWorkCarriesOnAfterAMoveAndIsListedAfterARestore(t *testing.T) {
	h, bot := startWithBot(t)
	_, agent := fillSealedColumns(h, bot)
	bot.Say("queued", "ann", "are you there?")
	h.WaitFor("/api/v1/sessions", "sessions.#", "2")
	bot.Say("unread", "ann", "hello?")
	h.WaitFor("/api/v1/sessions", "sessions.#", "3")
	h.Operator("ada", "admin")
	h.As("").Post("/admin/api/login", object{"name": "ada", "password": hosttest.Password}).Want(200)
	h.Stop()
	// The host stopped before it had sent its reply, and before it had read the last message.
	h.SQL(`UPDATE outbox SET status = 'queued', due_at = now(), message_ids = '{}', parts = NULL WHERE conversation_id = 'a' AND action = '';
		DELETE FROM chats WHERE conversation_id = 'unread';
		UPDATE agent_cursor SET after = (SELECT max(id) - 1 FROM inbox)`)
	path := backUp(t, h.Config)
	signIns := func(h *hosttest.Host) (count int) {
		testenv.Check(t, postgrestest.Connect(t, h.Config.DatabaseURL).Get(&count, `SELECT count(*) FROM operator_sessions`))
		return count
	}

	held, _ := restoreHeld(t, path, func(*host.Config) {})
	listed := fmt.Sprint(testenv.Must(host.ShowHold(t.Context(), held.Config))(t))
	if !strings.Contains(listed, "[bot queued bot unread]") || signIns(held) > 0 {
		t.Errorf("after an ordinary restore, %d sign-ins and the list %s", signIns(held), listed)
	}

	moved, _ := move(t, path)
	moved.Get("/api/v1/approvals").Is("approvals.0.status", "pending")
	agent.URL = moved.URL
	agent.Get("/agent-api/v1/workspaces").Want(200)
	agent.Post("/agent-api/v1/tool-invocations", call("waiting", "refundOrder")).Is("state", "awaiting_approval")
	bot.WaitReply("a", "odd text")
	moved.Claim().Is("input", "are you there?")
	moved.Claim().Is("input", "hello?")
	if signIns(moved) != signIns(h) || signIns(h) == 0 {
		t.Errorf("%d of %d sign-ins moved", signIns(moved), signIns(h))
	}
}

func TestAMoveHoldsUnlessTheBackupShowsAStoppedHost(t *testing.T) {
	t.Parallel()
	h, _ := move(t, releaseArchive(t, nil))
	h.Get("/readyz").Fault(503, "held")
	// A held host is a copy, whose original may be running.
	again, restored := move(t, backUp(t, h.Config))
	again.Get("/readyz").Fault(503, "held")
	if !strings.Contains(strings.Join(restored.Notes, " "), "does not show") {
		t.Errorf("notes: %q", restored.Notes)
	}
	release(t, again, restored.Code)
}

func TestADriveLinkCarriesOnOnlyAfterAMove(t *testing.T) {
	testenv.Program(t, "rclone")
	h, bot := startWithBot(t)
	remote, id := t.TempDir(), bot.Chat("a")
	chat := "/api/v1/chats/" + id
	write(t, remote+"/folder/contract.txt", "signed")
	sync := func(h *hosttest.Host, route string, body any) (reply hosttest.Reply) {
		testenv.Eventually(t, "no other pass runs", func() bool {
			reply = h.Post(chat+route, body)
			return reply.Text("status") != "busy" && reply.Text("error") != "busy"
		})
		return reply
	}
	h.Put("/admin/api/drive", object{"revision": h.Get("/admin/api/drive").Text("revision"), "enabled": true, "remote": remote}).Want(200)
	h.EditChat(id, object{"drive_link": "folder"}).Want(200)
	sync(h, "/drive-confirm", object{"preview": sync(h, "/drive-sync", nil).Text("preview.id")}).Is("status", "synced")
	h.Stop()
	path := backUp(t, h.Config)

	moved, _ := move(t, path)
	sync(moved, "/drive-sync", nil).Is("status", "synced", "files", "1")
	sync(restoreAndRelease(t, path, func(*host.Config) {}), "/drive-sync", nil).Is("status", "needs_confirmation")

	// A file that did not come along is no deletion.
	partial, _ := move(t, path)
	testenv.Check(t, os.Remove(filepath.Join(partial.Get(chat).Text("workspace.workspace"), "contract.txt")))
	sync(partial, "/drive-sync", nil).Is("status", "needs_confirmation")
}
