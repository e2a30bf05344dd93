package browsertest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) {
	defer Close()
	m.Run()
}

// recorder keeps the errors that would have failed a test.
type recorder struct {
	testing.TB
	mu     sync.Mutex
	errors string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errors += fmt.Sprintf(format, args...) + "\n"
}

func (r *recorder) has(text string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Contains(r.errors, text)
}

func TestAClickFollowsAButtonThatMoves(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<!doctype html><p hidden><button onclick="document.title += 'wrong'">Other</button></p>
			<p><button onclick="document.title += 'right'" onmousedown="document.querySelector('p').hidden = false">Go</button></p>`)
	}))
	t.Cleanup(server.Close)
	b := Start(t, server.URL)
	b.Open("/")
	b.Click("Go")
	if clicked := b.Eval("document.title"); clicked != "right" {
		t.Errorf("the clicks were %q", clicked)
	}
}

func TestAFaultyPageFailsTheTest(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/expected" || r.URL.Path == "/unexpected" {
			w.WriteHeader(http.StatusConflict)
		}
		w.Header().Set("Content-Security-Policy", "style-src 'none'")
		_, _ = io.WriteString(w, `<!doctype html><p style="color: red"><input size="200"><script>console.error("logged"); throw new Error("thrown")</script>`)
	}))
	t.Cleanup(server.Close)
	r := &recorder{TB: t}
	b := Start(r, server.URL)
	b.Open("/")
	b.Check("faulty")
	b.ExpectRefusal(http.StatusConflict)
	b.Eval(`fetch("/expected").then(() => fetch("/unexpected"))`)
	for _, text := range []string{"logged", "thrown", "Content Security Policy", "scrolls sideways", "has no label", "/unexpected"} {
		testenv.Eventually(t, text+" is reported", func() bool { return r.has(text) })
	}
	if r.has("/expected") {
		t.Error("an expected refusal was reported")
	}

	b.Eval(`document.body.appendChild(document.createElement("button")).append("Plain")`)
	b.Eval(`document.querySelector("button").style.outline = "none"`)
	b.UseKeyboard()
	b.Click("Plain")
	if !r.has("does not show that it has the focus") {
		t.Error("a hidden focus was not reported")
	}
}
