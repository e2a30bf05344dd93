package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Nothing in these settings lets Gitea reach out, and it listens only on a Unix socket in its own folder.
const giteaSettings = `
[server]
PROTOCOL = http+unix
HTTP_ADDR = %[1]s/socket
ROOT_URL = http://127.0.0.1/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[oauth2]
ENABLED = false
[cron.update_checker]
ENABLED = false
[federation]
ENABLED = false
[mailer]
ENABLED = false
[mirror]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Warn
`

// gitea is a real Gitea, behind a proxy on loopback.
type gitea struct {
	url, token string

	mu sync.Mutex
	// asUser has each request that carried a caller's identity.
	asUser []string
}

func startGitea(t *testing.T) *gitea {
	program, dir := testenv.Program(t, "gitea"), testenv.Must(os.MkdirTemp("", "gitea-"))(t)
	t.Cleanup(func() { os.RemoveAll(dir) })
	settings := filepath.Join(dir, "app.ini")
	testenv.Check(t, os.WriteFile(settings, fmt.Appendf(nil, giteaSettings, dir), 0o600))
	var user *syscall.Credential
	if os.Geteuid() == 0 { // Gitea does not run as root.
		const nobody = 65534
		user = &syscall.Credential{Uid: nobody, Gid: nobody}
		testenv.Check(t, os.Chown(dir, nobody, nobody))
		testenv.Check(t, os.Chown(settings, nobody, nobody))
	}
	prepare := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, append([]string{"--work-path", dir, "--config", settings}, args...)...)
		cmd.Dir, cmd.Env, cmd.Stderr = dir, []string{"HOME=" + dir, "PATH=" + os.Getenv("PATH")}, t.Output()
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
		return cmd
	}
	administer := func(args ...string) string {
		output, err := prepare(args...).Output()
		if err != nil {
			t.Fatalf("gitea %s: %v\n%s", args[0], err, output)
		}
		return string(output)
	}
	administer("migrate")
	created := administer("admin", "user", "create", "--username", "ada", "--email", "ada@example.com", "--random-password",
		"--must-change-password=false", "--access-token", "--access-token-scopes", "all")
	g := &gitea{token: regexp.MustCompile(`[0-9a-f]{40}`).FindString(created)}
	server := prepare("web")
	server.Stdout = t.Output()
	testenv.Check(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // It is killed when the test ends.

	dial := func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", filepath.Join(dir, "socket"))
	}
	testenv.Eventually(t, "Gitea listens", func() bool {
		conn, err := dial(t.Context(), "", "")
		return err == nil && conn.Close() == nil
	})
	proxy := httptest.NewServer(&httputil.ReverseProxy{Transport: &http.Transport{DialContext: dial}, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", r.In.Host
		if subject := r.In.Header.Get("X-Bulkhead-Subject"); subject != "" {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.asUser = append(g.asUser, subject+" "+r.In.Method+" "+r.In.URL.Path)
		}
	}})
	t.Cleanup(proxy.Close)
	g.url = proxy.URL
	return g
}

// api calls Gitea as its user, and returns the body of a success.
func (g *gitea) api(t *testing.T, method, path, body string) string {
	t.Helper()
	request := testenv.Must(http.NewRequestWithContext(t.Context(), method, g.url+"/api/v1"+path, strings.NewReader(body)))(t)
	request.Header = http.Header{"Authorization": {"token " + g.token}, "Content-Type": {"application/json"}}
	response, err := new(http.Transport).RoundTrip(request)
	testenv.Check(t, err)
	defer response.Body.Close()
	answer := string(testenv.Must(io.ReadAll(response.Body))(t))
	if response.StatusCode/100 != 2 {
		t.Fatalf("%s %s: %s %s", method, path, response.Status, answer)
	}
	return answer
}

func (g *gitea) wantRequests(t *testing.T, want ...string) {
	t.Helper()
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.Equal(g.asUser, want) {
		t.Errorf("Gitea got %q, want %q", g.asUser, want)
	}
	g.asUser = nil
}

func TestAConnectorOnGiteasOwnSDK(t *testing.T) {
	t.Parallel()
	steps := codeBlocks(t, "go-libraries.md", "sh", 2)
	download := exec.Command("go", "mod", "download", regexp.MustCompile(`code\.gitea\.io/\S+`).FindString(steps[0]))
	if download.Dir = t.TempDir(); download.Run() != nil {
		testenv.Missing(t, "Gitea's SDK, which comes from the Go module proxy,")
	}
	g, h := startGitea(t), hosttest.Start(t)
	g.api(t, "POST", "/user/repos", `{"name": "notes", "private": true}`)
	g.api(t, "POST", "/repos/ada/notes/issues", `{"title": "The kettle leaks"}`)

	term := newTerminal(t, &process{Client: h.Client})
	term.env = slices.DeleteFunc(term.env, func(setting string) bool { return setting == "GOPROXY=off" || setting == "NO_PROXY=*" })
	term.run(steps[0])
	for _, name := range []string{"main.go", "connector.json"} {
		term.write(name, fileText(t, "../../docs/examples/_gitea/"+name))
	}
	wantText(t, term.run(steps[1]), "gitea 0.1.0 is active")

	shop := h.OpenShop()
	h.Connect("code", object{
		"plugin": "gitea", "config": object{"url": g.url}, "secrets": object{"token": g.token}, "allow_private": []string{hosttest.Address(g.url)},
	})
	h.Amend("/admin/api/routes/orders/agent-setup", object{
		"tool_sources": []object{{"provider": "code", "allow": []string{"*"}}},
		"agent_direct": object{"enabled": true, "write_tools": []string{"closeIssue"}},
	}).Want(200)
	const calls, version, issue = "/agent-api/v1/tool-invocations", "bea GET /api/v1/version", "/api/v1/repos/ada/notes/issues/1"
	agent := h.LocalAgent(shop, "bea", "*")
	call := func(id, tool string, arguments object) hosttest.Reply {
		arguments["owner"], arguments["repo"] = "ada", "notes"
		return agent.Post(calls, object{"invocation_id": id, "route": "orders", "tool": tool, "arguments": arguments}).Lacks(g.token)
	}

	call("1", "getIssue", object{"number": 1}).Is("state", "executed").Has("The kettle leaks")
	g.wantRequests(t, version, "bea GET "+issue)
	call("2", "closeIssue", object{"number": 1, "comment": "Replaced it, grüße"}).Is("state", "awaiting_approval")
	g.wantRequests(t)
	wantText(t, h.Decide(true).Raw, "POST", "/issues/{number}/comments", "PATCH")
	agent.Post(calls+"/2/resume", nil).Is("state", "executed").Has("closed")
	g.wantRequests(t, version, "bea GET "+issue, "bea POST "+issue+"/comments", "bea PATCH "+issue)
	wantText(t, g.api(t, "GET", "/repos/ada/notes/issues/1", ""), `"state":"closed"`, `"comments":1,`)
	wantText(t, g.api(t, "GET", "/repos/ada/notes/issues/1/comments", ""), "Replaced it, grüße")

	call("3", "closeIssue", object{"number": 2, "comment": "There is no such issue."}).Is("state", "awaiting_approval")
	h.Decide(true)
	agent.Post(calls+"/3/resume", nil).Is("state", "business_rejected")
	g.wantRequests(t, version, "bea GET /api/v1/repos/ada/notes/issues/2")
}
