package main

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

type object = hosttest.Object

func TestStartAndStop(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	p := serveWith(t, binary, nil, data)
	link := regexp.MustCompile(`/setup#(\S+)`)
	testenv.Eventually(t, "the link is printed", func() bool { return link.MatchString(p.output()) })
	p.As("").Post("/admin/api/setup", object{"token": link.FindStringSubmatch(p.output())[1], "name": "ann", "password": hosttest.Password}).Want(201)

	wantText(t, run(t, false, nil, "serve", "--data", data, "--listen", "127.0.0.1:0"), "already using the data directory")
	wantText(t, run(t, false, nil, "serve", "--data", t.TempDir(), "--listen", hosttest.Address(p.URL)), "--listen")
	wantText(t, run(t, false, nil, "serve", "--data", t.TempDir(), "--listen", "127.0.0.1:0", "--public-url", "example.com"), "--public-url")

	if p.signal(syscall.SIGTERM); !p.cmd.ProcessState.Success() {
		t.Errorf("after SIGTERM: %v", p.cmd.ProcessState)
	}
	if _, err := os.Stat(filepath.Join(data, "postgres", "data", "postmaster.pid")); !os.IsNotExist(err) {
		t.Errorf("PostgreSQL was not stopped: %v", err)
	}
	wrongKey := "BULKHEAD_MASTER_KEY=" + base64.StdEncoding.EncodeToString(make([]byte, 32))
	wantText(t, run(t, false, []string{wrongKey}, "serve", "--data", data, "--listen", "127.0.0.1:0"), "master key")

	p = serveWith(t, binary, nil, data)
	p.As("").Post("/admin/api/login", object{"name": "ann", "password": hosttest.Password}).Want(200)
	if link.MatchString(p.output()) {
		t.Error("a link was printed although there is an operator")
	}
}

func TestEveryAcknowledgedWebhookSurvivesAKill(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	p := serve(t, data)
	p.Connect("hooks", hosttest.WebhookConnection(""))

	const senders, maxEach = 16, 5000
	deliver := func(p *process, id string) bool {
		body := fmt.Sprintf(`{"conversation_id": "c", "sender_id": "ann", "text": %q}`, id)
		reply, err := p.Signed(id, body).Try("POST", "/hooks/hooks", body)
		return err == nil && reply.Status == 200
	}
	var acknowledged, unanswered sync.Map
	var count atomic.Int64
	var sending sync.WaitGroup
	for sender := range senders {
		sending.Go(func() {
			for i := range maxEach {
				id := fmt.Sprint(sender, "-", i)
				if !deliver(p, id) {
					unanswered.Store(id, true)
					return
				}
				acknowledged.Store(id, true)
				count.Add(1)
			}
		})
	}
	testenv.Eventually(t, "webhooks flow", func() bool { return count.Load() > 500 })
	p.signal(syscall.SIGKILL)
	sending.Wait()

	p = serve(t, data)
	// A sender retries what was not acknowledged, although some of it may have been stored.
	for id := range unanswered.Range {
		if !deliver(p, id.(string)) {
			t.Fatalf("%s was not accepted after the restart", id)
		}
		acknowledged.Store(id, true)
	}
	stored := map[string]int{}
	for after := ""; ; {
		page := p.Get("/api/v1/messages?limit=1000&after=" + after).Want(200)
		if after = page.Text("next"); page.Get("messages.#").Int() == 0 {
			break
		}
		for _, text := range page.Get("messages.#.text").Array() {
			stored[text.String()]++
		}
	}
	for id := range acknowledged.Range {
		if stored[id.(string)] != 1 {
			t.Errorf("%s is stored %d times", id, stored[id.(string)])
		}
	}
	if len(stored) != int(count.Load())+senders {
		t.Errorf("%d are stored, of %d acknowledged and %d retried", len(stored), count.Load(), senders)
	}
}

func TestAConnectorFromSourceToChat(t *testing.T) {
	t.Parallel()
	server := irctest.Start(t, irctest.Options{})
	p := serve(t, t.TempDir(), "--allow-private", server.Addr)
	built, packed := filepath.Join(t.TempDir(), "built.wasm"), filepath.Join(t.TempDir(), "packed.wasm")
	run(t, true, nil, "connector", "build", "../../guests/irc", "-o", built)
	run(t, true, nil, "connector", "pack", built, "--manifest", "../../guests/irc/connector.json", "--id", "my-irc", "-o", packed)
	wantText(t, run(t, true, nil, "connector", "inspect", packed), "my-irc", `"server_password" goes to`, "PASS")
	wantText(t, run(t, false, nil, "connector", "inspect", "main.go"), "WebAssembly")
	wantText(t, run(t, false, nil, "connector", "upload", packed, "--url", p.URL), "BULKHEAD_TOKEN")
	wantText(t, run(t, true, p.env(), "connector", "upload", packed), "my-irc", "is active")

	alice := server.Connect(t, "alice")
	alice.Join("#ops")
	p.Connect("chat", object{
		"plugin": "my-irc", "secrets": object{"server_password": server.Password},
		"config": object{"server": server.Addr, "tls": false, "nick": "bot", "channels": []string{"#ops"}, "allowed_usernames": []string{"alice"}},
	})
	alice.WaitFor("JOIN")
	alice.Say("#ops", "bot: hello")
	p.Get("/api/v1/messages?wait=60").Has("hello")
	p.Post("/api/v1/connections/chat/messages", object{"conversation_id": "#ops", "text": "hi\r\nQUIT :gone"}).Want(202)
	if first, second := alice.NextMessage(), alice.NextMessage(); first.Text != "hi" || second.Text != "QUIT :gone" {
		t.Errorf("alice got %+v and %+v", first, second)
	}
}
