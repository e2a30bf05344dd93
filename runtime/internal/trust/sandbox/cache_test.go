package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// countedChild returns a command for the real child, and how often it has run.
func countedChild(t *testing.T) (command []string, runs func() int) {
	countFile := filepath.Join(t.TempDir(), "tally")
	return append(childCommand(t), countFile), func() int {
		marks, _ := os.ReadFile(countFile)
		return len(marks)
	}
}

func only(t *testing.T, pattern ...string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(pattern...))
	if len(paths) != 1 {
		t.Fatalf("%v matches %v", pattern, paths)
	}
	return paths[0]
}

func TestEveryMissGoesToTheChild(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	command, runs := countedChild(t)
	wantCompiles := func(when string, wasm []byte, want int) {
		t.Helper()
		before := runs()
		e := newEngine(t, Config{CacheDir: dir, CompileCommand: command})
		wantReply(t, load(t, e, wasm, generous).NewPool(nil), "hello", nil, "hello")
		if got := runs() - before; got != want {
			t.Errorf("%s: the child ran %d times, want %d", when, got, want)
		}
	}
	wantCompiles("at first", w.Echoing(), 1)
	wantCompiles("after a restart", w.Echoing(), 0)
	wantCompiles("with another manifest", w.WithCustom(w.Echoing(), "bulkhead.manifest", []byte{0xa0}), 0)

	for _, c := range []struct {
		when   string
		damage func(code, entry string) error
	}{
		{"without the code", func(code, _ string) error { return os.Remove(code) }},
		{"with the code cut short", func(code, _ string) error { return os.Truncate(code, 40) }},
		{"with a function's offset changed", func(code, _ string) error {
			content, _ := os.ReadFile(code)
			content[7+int(content[6])+4] ^= 0x10 // wazero's own checksum leaves these out
			return os.WriteFile(code, content, 0o600)
		}},
		{"without the seal", func(_, entry string) error { return os.Remove(filepath.Join(entry, sealName)) }},
		{"without the directory", func(_, _ string) error { return os.RemoveAll(dir) }},
		{"with sound code for another CPU", func(code, entry string) error {
			return errors.Join(os.Rename(code, code+"0"), seal(entry))
		}},
	} {
		code := only(t, dir, "*", "wazero-*", "*")
		if err := c.damage(code, filepath.Dir(filepath.Dir(code))); err != nil {
			t.Fatal(err)
		}
		wantCompiles(c.when, w.Echoing(), 1)
	}
	wantCompiles("for other code", w.Replying([]byte("hello")), 1)
}

func TestEnginesSharingACacheCompileOnce(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	command, runs := countedChild(t)
	var loads sync.WaitGroup
	for range 4 {
		e := newEngine(t, Config{CacheDir: dir, CompileCommand: command})
		loads.Go(func() {
			if _, err := e.Load(t.Context(), w.Echoing(), generous); err != nil {
				t.Error(err)
			}
		})
	}
	if loads.Wait(); runs() != 1 {
		t.Errorf("the child ran %d times", runs())
	}
}

func TestTheChildRefusesInvalidCode(t *testing.T) {
	t.Parallel()
	e := newEngine(t, Config{CompileCommand: childCommand(t)})
	for want, body := range map[string]w.Code{
		"i64": w.Const(0),
		// The rewritten form of this one is valid.
		"undeclared function": w.Seq(w.RefFunc(2), w.Drop, noReply),
	} {
		m := w.Connector(body)
		m.Funcs = append(m.Funcs, w.Func{})
		_, err := e.Load(t.Context(), m.Bytes(), generous)
		wantError[*InvalidError](t, err, "not valid WebAssembly")
		wantError[*InvalidError](t, err, want)
	}
}

// costly is a small module that would take the compiler minutes and gigabytes:
// thousands of values are live across thousands of loops.
func costly() []byte {
	const locals = 5000
	m := w.Connector(nil)
	m.Funcs[0].Locals = strings.Repeat(w.I32, locals)
	var body w.Code
	for range 20_000 {
		body = append(body, w.Loop(w.LocalGet(0), w.BrIf(0))...)
	}
	for local := range uint32(locals) {
		body = append(body, w.Seq(w.LocalGet(local), w.LocalGet(local), w.Store)...)
	}
	m.Funcs[0].Body = w.Seq(body, noReply)
	return m.Bytes()
}

func TestCompilingIsCapped(t *testing.T) {
	t.Parallel()
	for want, lower := range map[string]func(*compiler){
		"takes more than 300ms":            func(c *compiler) { c.maxTime = 300 * time.Millisecond },
		"takes more than 64 MiB of memory": func(c *compiler) { c.maxMemory = 64 << 20 },
	} {
		dir := t.TempDir()
		e := newEngine(t, Config{CacheDir: dir, CompileCommand: childCommand(t)})
		lower(&e.cache.compiler)
		_, err := e.Load(t.Context(), costly(), generous)
		wantError[*InvalidError](t, err, "too costly to compile: it "+want)
		if left := only(t, dir, "*"); !strings.HasSuffix(left, lockSuffix) {
			t.Errorf("%s was left behind", left)
		}
	}
}

func TestClosingTheEngineEndsACompile(t *testing.T) {
	t.Parallel()
	command, runs := countedChild(t)
	e := newEngine(t, Config{CompileCommand: command})
	done := make(chan error)
	go func() {
		_, err := e.Load(t.Context(), costly(), generous)
		done <- err
	}()
	testenv.Eventually(t, "the child runs", func() bool { return runs() == 1 })
	e.Close()
	if err := <-done; !errors.Is(err, ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestABrokenCompilerIsNotTheModulesFault(t *testing.T) {
	t.Parallel()
	self := childCommand(t)[0]
	for _, command := range [][]string{{"/no/such/compiler"}, {self, "-no-such-flag"}, {self, "-test.run=^$"}} {
		_, err := newEngine(t, Config{CompileCommand: command}).Load(t.Context(), w.Echoing(), generous)
		if _, isInvalid := errors.AsType[*InvalidError](err); err == nil || isInvalid {
			t.Errorf("%v: got %T %v", command, err, err)
		}
	}
}

func TestUnusedEntriesArePruned(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	e := newEngine(t, Config{CacheDir: dir})
	load(t, e, w.Echoing(), generous)
	old, longAgo := only(t, dir, "*"+lockSuffix), time.Now().Add(-unusedEntryTime-time.Hour)
	if err := os.Chtimes(old, longAgo, longAgo); err != nil {
		t.Fatal(err)
	}
	load(t, e, w.Relaying(), generous)

	newEngine(t, Config{CacheDir: dir})
	if kept := only(t, dir, "*", sealName); filepath.Dir(kept)+lockSuffix == old {
		t.Error("the wrong entry was kept")
	}
}
