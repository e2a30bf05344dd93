package control_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// wantHeld sends a message, and waits until its turn is held.
func (r *room) wantHeld(t *testing.T) {
	t.Helper()
	r.bot.Say("a", "pat", "hello")
	db := postgrestest.Connect(t, r.Config.DatabaseURL)
	testenv.Eventually(t, "the turn is queued", func() bool { return db.Get(new(string), `SELECT id FROM runs WHERE status = 'queued'`) == nil })
	r.Post("/api/v1/runs/claim", object{}).Want(204)
	if problem := r.turnProblem(); !strings.Contains(problem, "INSTRUCTIONS.md") {
		t.Fatalf("the problem is %q", problem)
	}
}

// claimHeld does not wait for a held turn's next try.
func (r *room) claimHeld() *hosttest.Turn {
	r.SQL(`UPDATE runs SET retry_at = NULL`)
	return r.Claim()
}

func TestInstructionsThatDisappearHoldTheTurns(t *testing.T) {
	allowed := t.TempDir()
	dir := filepath.Join(allowed, "site")
	write(t, "Never refund.", dir, "INSTRUCTIONS.md")
	r := open(t, func(c *host.Config) { c.AllowedRoot = allowed })
	r.set(object{"workdir": dir})
	r.turn("pat").Finish("No.")
	goOn := notesOf(r.chat) + "/go-on-without"

	testenv.Check(t, os.Rename(dir, dir+"-old"), os.Mkdir(dir, 0o755))
	r.wantHeld(t)
	// Saving the memory alone says nothing about the instructions.
	saveNotes(r.Client, r.chat, "", "A memory.").Want(200)
	r.Get("/api/v1/chats/"+r.chat).Is("missing_instructions", "true")
	testenv.Check(t, os.RemoveAll(dir), os.Rename(dir+"-old", dir))
	r.Post(goOn, nil).Fault(409, "conflict")
	turn := r.claimHeld()
	turn.Has("Never refund.")
	turn.Finish("No.")

	write(t, "\n", dir, "INSTRUCTIONS.md")
	r.wantHeld(t)
	r.Operator("vic", "viewer").Post(goOn, nil).Want(403)
	r.Post(goOn, nil).Want(204)
	r.claimHeld().Finish("Yes.")
	r.Get("/admin/api/audit").Has("chat.go_on_without_instructions")

	// Neither the form nor another folder holds a turn.
	saveNotes(r.Client, r.chat, "Be brief.", "").Want(200)
	r.turn("pat").Finish("Yes.")
	saveNotes(r.Client, r.chat, "", "").Want(200)
	r.turn("pat").Finish("Yes.")
	saveNotes(r.Client, r.chat, "Be brief.", "").Want(200)
	r.turn("pat").Finish("Yes.")
	r.set(object{"workdir": ""})
	r.turn("pat").Finish("Yes.")
}

func TestAMissingDefaultWorkspaceIsNotMadeAgainEmpty(t *testing.T) {
	r := open(t)
	dir := folderOf(r.Client, r.chat)
	write(t, "Never refund.", dir, "INSTRUCTIONS.md")
	r.turn("pat").Finish("No.")
	testenv.Check(t, os.RemoveAll(dir))
	r.wantHeld(t)
	if exists(dir) {
		t.Error("an empty folder is in the way of the one to be restored")
	}
	r.Post(notesOf(r.chat)+"/go-on-without", nil).Want(204)
	r.claimHeld().Call("list_files", nil).Want(200)
}

func TestInstructionsFromBeforeTheUpgradeAreExpectedToo(t *testing.T) {
	t.Parallel()
	url, root := hosttest.Database(t), t.TempDir()
	db := postgrestest.Connect(t, url)
	testenv.Check(t, db.MigrateTo(t.Context(), 8))
	db.MustExec(`INSERT INTO chats (id, connection, connection_key, conversation_id, revision) VALUES ('with', 'bot', 1, 'a', 'r'), ('without', 'bot', 1, 'b', 'r')`)
	write(t, "Never refund.", root, "bot", "with", "INSTRUCTIONS.md")
	h := hosttest.Start(t, func(c *host.Config) { c.DatabaseURL, c.WorkspaceRoot = url, root })
	testenv.Check(t, os.RemoveAll(filepath.Join(root, "bot")))
	h.Get("/api/v1/chats/with").Is("missing_instructions", "true")
	h.Get("/api/v1/chats/without").Want(200).Is("problem", "")
}
