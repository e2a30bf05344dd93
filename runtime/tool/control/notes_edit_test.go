package control_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestNotesOpenedForOneFolderNeverLandInAnother(t *testing.T) {
	allowed := t.TempDir()
	first, second := filepath.Join(allowed, "first"), filepath.Join(allowed, "second")
	write(t, "The same.", first, "INSTRUCTIONS.md")
	write(t, "The same.", second, "INSTRUCTIONS.md")
	r := open(t, func(c *host.Config) { c.AllowedRoot = allowed })
	r.set(object{"workdir": first})
	edit := object{"revision": r.Get(notesOf(r.chat)).Is("folder", first).Text("revision"), "instructions": "For the first.", "memory": ""}
	r.set(object{"workdir": second})

	r.Put(notesOf(r.chat), edit).Fault(409, "stale_revision")
	edit["folder"], edit["revision"] = first, r.Get(notesOf(r.chat)).Text("revision")
	r.Put(notesOf(r.chat), edit).Fault(409, "folder_changed", first)
	write(t, "Jos\xe9", second, "MEMORY.md")
	r.Post(notesOf(r.chat)+"/replace", object{"file": "MEMORY.md", "text": "For the first.", "folder": first}).Fault(409, "folder_changed")
	r.Post(notesOf(r.chat)+"/replace", object{"file": "MEMORY.md", "text": "", "folder": second}).Want(200)
	r.Get(notesOf(r.chat)).Is("instructions", "The same.", "memory", "")
}

func TestALongNoteLocksNeitherNote(t *testing.T) {
	r := open(t)
	dir, long := folderOf(r.Client, r.chat), strings.Repeat("x", 40<<10)+" The end."
	write(t, long, dir, "MEMORY.md")
	saveNotes(r.Client, r.chat, "Be brief.", long).Want(200).Is("memory", long, "too_long", `["MEMORY.md"]`, "cut", "")
	saveNotes(r.Client, r.chat, "Be brief.", long[1000:]).Want(200).Is("memory", long[1000:])
	saveNotes(r.Client, r.chat, long, long[1000:]).Fault(413, "too_large", "INSTRUCTIONS.md")
	r.turn("pat").Has("Cut here: MEMORY.md").Lacks("The end.")

	huge := strings.Repeat(long, 4)
	write(t, huge, dir, "MEMORY.md")
	start := r.Get(notesOf(r.chat)).Is("cut_files", `["MEMORY.md"]`, "cut", "true").Text("memory")
	saveNotes(r.Client, r.chat, "Be kind.", start).Want(200).Is("instructions", "Be kind.")
	saveNotes(r.Client, r.chat, "Be kind.", start[1:]).Fault(413, "too_large", "lose its end")
	if stored := testenv.Must(os.ReadFile(filepath.Join(dir, "MEMORY.md")))(t); string(stored) != huge {
		t.Errorf("the memory has %d bytes of %d", len(stored), len(huge))
	}
}

func TestAHeldTurnStartsOnceItsNotesAreRepaired(t *testing.T) {
	r := open(t)
	dir := folderOf(r.Client, r.chat)
	for _, c := range []struct {
		broken string
		repair func()
	}{
		{strings.Repeat("x", 33<<10), func() { saveNotes(r.Client, r.chat, "Be brief.", "").Want(200) }},
		{"Jos\xe9", func() {
			r.Post(notesOf(r.chat)+"/replace", object{"file": "INSTRUCTIONS.md", "text": "José"}).Want(200)
		}},
		{"", func() { r.Post(notesOf(r.chat)+"/go-on-without", nil).Want(204) }},
	} {
		write(t, c.broken, dir, "INSTRUCTIONS.md")
		r.bot.Say("a", "pat", "hello")
		testenv.Eventually(t, "the turn is held", func() bool {
			r.Post("/api/v1/runs/claim", object{"wait": 0})
			return r.Get("/admin/api/overview").Text("runs_held") == "1"
		})
		// With its next try this far off, only the repair can start it.
		r.SQL(`UPDATE runs SET retry_at = now() + interval '1 hour' WHERE status = 'queued'`)
		c.repair()
		r.Claim().Finish("")
	}
}

func TestAChangeOfModeSaysWhenItApplies(t *testing.T) {
	r := open(t)
	turn := r.turn("ada")
	for _, control := range []string{"set_channel_bash", "set_channel_auto_mode", "set_channel_admin_mode"} {
		reply := turn.Begin(control, object{"enabled": true})
		if card := r.Decide(true).Raw; !strings.Contains(card, "from the next message") {
			t.Errorf("the card of %s is %s", control, card)
		}
		reply().Is("result.applies", "from the next message")
	}
}
