package host_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const ntfyToken = "tk_0123456789abcdefghijklmnopqrs"

// startNtfy runs a real ntfy that admits only ntfyToken, and returns its address. ntfy cannot say which port the
// system gave it, so it listens on a Unix socket, to which a loopback port is forwarded byte for byte.
func startNtfy(t *testing.T) string {
	program, dir := testenv.Program(t, "ntfy"), testenv.Must(os.MkdirTemp("", "ntfy-"))(t)
	t.Cleanup(func() { os.RemoveAll(dir) })
	socket, config := filepath.Join(dir, "socket"), filepath.Join(dir, "server.yml")
	// Upstream servers, Firebase, mail and web push are off unless they are set here. The hash is of no known password.
	testenv.Check(t, os.WriteFile(config, fmt.Appendf(nil, `
listen-http: "127.0.0.1:0"
listen-unix: %q
cache-file: %q
auth-file: %q
auth-default-access: deny-all
auth-users: ["ada:$2a$10$%s:admin"]
auth-tokens: ["ada:%s"]
web-root: disable
visitor-request-limit-burst: 10000
`, socket, filepath.Join(dir, "cache.db"), filepath.Join(dir, "auth.db"), strings.Repeat("a", 53), ntfyToken), 0o600))
	server := exec.CommandContext(t.Context(), program, "serve", "--config", config)
	server.Env, server.Stderr = []string{}, t.Output()
	testenv.Check(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // It is killed when the test ends.
	testenv.Eventually(t, "ntfy listens", func() bool {
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	})

	listener := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	var forwarders sync.WaitGroup
	forward := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	forwarders.Go(func() {
		for outer, err := listener.Accept(); err == nil; outer, err = listener.Accept() {
			inner, err := net.Dial("unix", socket)
			if err != nil {
				outer.Close()
				continue
			}
			forwarders.Go(func() { forward(inner, outer) })
			forwarders.Go(func() { forward(outer, inner) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		forwarders.Wait()
	})
	return "http://" + listener.Addr().String()
}

func TestTheNtfyExampleReceivesOverItsStream(t *testing.T) {
	t.Parallel()
	server := startNtfy(t)
	var want []string
	publish := func(text string) {
		request := testenv.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, server+"/alerts", strings.NewReader(text)))(t)
		request.Header.Set("Authorization", "Bearer "+ntfyToken)
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		testenv.Check(t, err)
		if err := response.Body.Close(); err != nil || response.StatusCode != http.StatusOK {
			t.Fatalf("publishing: %s, %v", response.Status, err)
		}
		want = append(want, strings.ReplaceAll(text, ntfyToken, "[redacted]"))
	}
	h := hosttest.Start(t)
	waitForAll := func() {
		t.Helper()
		var got []string
		testenv.Eventually(t, "every message is stored", func() bool {
			got = nil
			for _, text := range h.Get("/api/v1/messages?limit=100").Want(200).Get("messages.#.text").Array() {
				got = append(got, text.String())
			}
			return !slices.ContainsFunc(want, func(text string) bool { return !slices.Contains(got, text) })
		})
		if len(got) != len(want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	h.Post("/admin/api/connectors", testenv.Must(pack.Build(t.Context(), "../../docs/examples/ntfy"))(t)).Want(201)
	edit := hosttest.Object{
		"plugin": "ntfy", "allow_private": []string{hosttest.Address(server)},
		"config": hosttest.Object{"server": server, "topic": "alerts", "allowed_user_ids": []string{"alerts"}},
	}
	h.Save("alerts", edit).Want(200)
	h.WaitFor("/admin/api/connections/alerts", "error", "the server refused the stream with HTTP 403")

	edit["secrets"] = hosttest.Object{"token": ntfyToken}
	h.Connect("alerts", edit)
	publish("Disk full\non two lines")
	publish("The token is " + ntfyToken)
	waitForAll()

	h.Stop()
	for i := range 20 {
		publish(fmt.Sprint("while the host is down ", i))
	}
	h = h.Restart()
	waitForAll()
	publish("after the restart")
	waitForAll()
}
