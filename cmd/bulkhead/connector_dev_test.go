package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestDevReloadsAndShowsWhatHappens(t *testing.T) {
	t.Parallel()
	api := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer api.Close()
	p := serve(t, t.TempDir(), "--allow-private", hosttest.Address(api.URL))
	term := newTerminal(t, p)
	term.run("bulkhead connector new hello; cd hello")
	edit := func(name string, pairs ...string) {
		term.write(name, strings.NewReplacer(pairs...).Replace(fileText(t, filepath.Join(term.dir, name))))
	}
	edit("main.go", `"/messages"`, `"/posts"`, "\tc.Emit(", "\tif in.Text == \"boom\" {\npanic(in.Text)\n}\nc.Emit(", "return nil\n}\n\n// send", "return nill\n}\n\n// send")

	screen, err := os.Create(filepath.Join(t.TempDir(), "screen"))
	if err != nil {
		t.Fatal(err)
	}
	defer screen.Close()
	dev := command(binary, term.env, "connector", "dev")
	dev.Dir, dev.Stdout, dev.Stderr = term.dir, screen, screen
	// Under nohup the command would inherit an ignored hangup. A signal that is handled is not inherited.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	err = dev.Start()
	if signal.Stop(hangups); err != nil {
		t.Fatal(err)
	}
	closeTerminal := sync.OnceFunc(func() {
		_ = dev.Process.Signal(syscall.SIGHUP) // Wait reports it if the process had already failed.
		if err := dev.Wait(); err != nil || t.Failed() || testing.Verbose() {
			t.Logf("it printed:\n%s", fileText(t, screen.Name()))
			if err != nil {
				t.Error(err)
			}
		}
	})
	defer closeTerminal()
	waitForOutput := func(texts ...string) {
		t.Helper()
		for _, text := range texts {
			testenv.Eventually(t, "dev prints "+text, func() bool { return strings.Contains(fileText(t, screen.Name()), text) })
		}
	}
	hook := func(text string) hosttest.Reply {
		return p.As("").With("X-Secret", "open-sesame").Post("/hooks/first", object{"chat": "lobby", "from": "ada", "text": text})
	}
	reply := func() {
		p.Post("/api/v1/connections/first/messages", object{"conversation_id": "lobby", "text": "Hi"}).Want(202)
	}

	waitForOutput("undefined: nill", "Not reloaded")
	edit("main.go", "nill", "nil")
	waitForOutput("Reloaded hello 0.1.0+dev", "no connection yet")
	p.Connect("first", object{"plugin": "hello", "config": object{"api_base": api.URL}, "secrets": object{"secret": "open-sesame"}})
	hook("Hello").Want(200)
	waitForOutput("first debug call webhook", "ok, emit")
	hook("boom").Want(502)
	waitForOutput("\n  panic: boom\n", "main.receive(", "hello/main.go:")
	reply()
	waitForOutput(`write in the manifest's endpoints.api: "paths": ["/messages","/posts"]`)

	edit("connector.json", `"paths": ["/messages"]`, `"paths": ["/messages","/posts"]`)
	waitForOutput("only under /messages, /posts", "first info  running")
	testenv.Eventually(t, "the new build runs", func() bool { return strings.Count(fileText(t, screen.Name()), "call open") > 1 })
	reply()
	waitForOutput("request POST api /posts: 200")
	p.WaitFor("/admin/api/connectors", `connectors.#(id=="hello").versions.#`, "1")

	// The host had no other version, so the last build stays as an ordinary one.
	closeTerminal()
	waitForOutput("hello 0.1.0 is active")
	p.Get("/admin/api/connectors").Is(`connectors.#(id=="hello").versions.#.version`, `["0.1.0"]`)
}
