package agent_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAnAnswerWithTooManyCallsRunsNone(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	model := h.StartModel("openai")
	calls := func(n int) modeltest.Step {
		return modeltest.Calls(slices.Repeat([]modeltest.Step{modeltest.Call("list_files", `{}`)}, n)...)
	}
	called := func() int { return strings.Count(h.Get("/admin/api/audit?limit=1000").Body, `"tool.call"`) }

	for _, n := range []int{65, 1500} {
		model.Play(calls(n))
		h.WaitFor("/api/v1/runs/"+h.Say(h.OpenRoot(), "go"), "status", "failed")
		if got := called(); got != 0 {
			t.Errorf("%d of %d calls ran", got, n)
		}
	}
	model.Play(slices.Repeat([]modeltest.Step{calls(64)}, 7)...)
	h.WaitFor("/api/v1/runs/"+h.Say(h.OpenRoot(), "go"), "status", "failed").Has("400 tools in one turn")
	if got := called(); got != 6*64 {
		t.Errorf("%d calls ran, want %d", got, 6*64)
	}
}

func TestATurnIsHeldWhileItsInstructionsCannotBeRead(t *testing.T) {
	t.Parallel()
	allowed := testenv.Must(filepath.EvalSymlinks(t.TempDir()))(t)
	folder, moved := filepath.Join(allowed, "shop"), filepath.Join(allowed, "renamed")
	testenv.Check(t, os.Mkdir(folder, 0o755))
	testenv.Check(t, os.WriteFile(filepath.Join(folder, "INSTRUCTIONS.md"), []byte("Never promise a refund."), 0o644))
	h := hosttest.Start(t, hosttest.ExternalEngine, func(c *host.Config) { c.AllowedRoot = allowed })
	bot := h.OpenBot("bot", automatic)
	h.EditChat(bot.Chat("a"), object{"workdir": folder}).Want(200)
	testenv.Check(t, os.Rename(folder, moved))

	bot.Say("a", "ann", "first")
	bot.Say("a", "ann", "second")
	h.WaitFor("/api/v1/sessions/"+sessionOf(h, bot, "a")+"/runs", "runs.#", "2")
	turnIn(h, bot, "b", "bob", "elsewhere").Finish("")
	noRun(h)
	bot.Say("a", "ann", "are you there?")
	bot.Say("a", "bob", "third")
	h.WaitFor("/api/v1/sessions/"+sessionOf(h, bot, "a")+"/runs", "runs.#.input", `["third","second\n\nare you there?","first"]`)
	held := h.Get("/api/v1/sessions?chat=" + bot.Chat("a")).Has("instructions cannot be read")
	if !strings.Contains(h.Log(), "a turn is held") {
		t.Error("the log does not say that a turn is held")
	}

	h.Say(held.Text("sessions.0.id"), "what is wrong?")
	aside := h.Claim()
	aside.Is("input", "what is wrong?").Has("The workspace cannot be read")
	aside.Finish("")

	testenv.Check(t, os.Rename(moved, folder))
	h.SQL(`UPDATE runs SET retry_at = now() + interval '100 ms' WHERE held <> ''`)
	for _, text := range []string{"first", "second\n\nare you there?", "third"} {
		turn := h.Claim()
		turn.Is("input", text).Has("Never promise a refund.")
		turn.Finish("")
	}
	h.Get("/api/v1/sessions?chat="+bot.Chat("a")).Is("sessions.0.held", "")
	h.Get("/api/v1/sessions/"+sessionOf(h, bot, "a")+"/entries").Is("entries.#.text", `["third","are you there?","second","first","what is wrong?"]`)
	traceOf(h, "are you there?").Is("run.id", traceOf(h, "second").Text("run.id"))
}
