package sandbox

import (
	"testing"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

func TestAProgramInMemoryIsNotReadAgainAndStillMeetsTheLimits(t *testing.T) {
	t.Parallel()
	programs := &Programs{}
	load(t, newEngine(t, Config{Programs: programs}), w.Echoing(), generous).Close()

	// This engine has neither a cache nor a compiler.
	e := newEngine(t, Config{Programs: programs, CompileCommand: []string{"/no/such/compiler"}})
	_, err := e.Load(t.Context(), w.Echoing(), Limits{Memory: 1})
	wantError[*InvalidError](t, err, "over its limit")
	m := load(t, e, w.Echoing(), generous)
	programs.freeUnused()
	wantReply(t, m.NewPool(nil), "in use", nil, "in use")

	m.Close()
	programs.freeUnused()
	if _, err := e.Load(t.Context(), w.Echoing(), generous); err == nil || programs.unused != 0 {
		t.Errorf("the program stayed, with %d bytes unused", programs.unused)
	}
}

func TestUnusedProgramsAreBounded(t *testing.T) {
	t.Parallel()
	e := newEngine(t, Config{})
	for _, name := range []string{"a", "b", "c"} {
		load(t, e, w.WithCustom(w.Echoing(), name, make([]byte, 30<<20)), generous).Close()
	}
	if kept := len(e.programs.loaded); kept != 2 {
		t.Errorf("%d modules of 30 MiB are kept", kept)
	}
}
