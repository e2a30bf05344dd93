package sandbox

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const childArgument = "compile-child"

// sharedCache lets the tests compile the Go guest once.
var sharedCache string

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == childArgument {
		if len(os.Environ()) > 0 {
			panic("the child inherited an environment")
		}
		for _, countFile := range os.Args[2:] {
			marks, _ := os.ReadFile(countFile)
			if err := os.WriteFile(countFile, append(marks, '|'), 0o600); err != nil {
				panic(err)
			}
		}
		CompileChild()
	}
	var err error
	if sharedCache, err = os.MkdirTemp("", "sandbox-test-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(sharedCache)
	m.Run()
}

func childCommand(t testing.TB) []string {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return []string{self, childArgument}
}

// generous limits are never reached by a healthy guest, however loaded the machine is.
var generous = Limits{Execution: testenv.Timeout, Call: testenv.Timeout}

// newEngine also checks that the test leaves no memory charged and no slot taken.
func newEngine(t testing.TB, config Config) *Engine {
	t.Helper()
	e, err := NewEngine(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		e.Close()
		if used := e.usedMemory(); used != 0 || len(e.slots) != 0 {
			t.Errorf("after Close, %d bytes are charged and %d slots taken", used, len(e.slots))
		}
	})
	return e
}

func (e *Engine) usedMemory() int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.used
}

func (p *Pool) size() int {
	p.module.engine.mu.Lock()
	defer p.module.engine.mu.Unlock()
	return p.instances
}

func load(t testing.TB, e *Engine, wasm []byte, limits Limits) *Module {
	t.Helper()
	m, err := e.Load(t.Context(), wasm, limits)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func ask(ctx context.Context, p *Pool, request string, host HostFunc) (reply string, err error) {
	err = p.Call(ctx, []byte(request), host, func(bytes []byte) error {
		reply = string(bytes)
		return nil
	})
	return reply, err
}

func wantReply(t testing.TB, p *Pool, request string, host HostFunc, want string) {
	t.Helper()
	if reply, err := ask(t.Context(), p, request, host); err != nil || reply != want {
		t.Errorf("got %.100q, %v; want %.100q", reply, err, want)
	}
}

func wantError[E error](t testing.TB, err error, text string) {
	t.Helper()
	if _, ok := errors.AsType[E](err); !ok || !strings.Contains(err.Error(), text) {
		t.Errorf("got %T %q; want %T with %q", err, err, *new(E), text)
	}
}

func echo(_ context.Context, request []byte) []byte { return request }

// transcript collects a pool's output.
type transcript struct {
	mu    sync.Mutex
	lines []string
}

func (l *transcript) add(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, line)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.lines, "\n")
}
