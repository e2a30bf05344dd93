package main

import (
	"bufio"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// serveBehindProxy starts a host whose public URL is a reverse proxy's, with TLS and HTTP/2. The process's client bypasses the proxy.
func serveBehindProxy(t *testing.T) (*process, *httptest.Server) {
	own := &url.URL{Scheme: "http", Host: freeAddress(t)}
	proxy := httptest.NewUnstartedServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(own)
		r.SetXForwarded()
		r.Out.Host = r.In.Host
	}})
	proxy.EnableHTTP2 = true
	proxy.StartTLS()
	t.Cleanup(proxy.Close)
	p := serve(t, t.TempDir(), "--listen", own.Host, "--public-url", proxy.URL, "--trusted-proxy", "127.0.0.1")
	p.Client = hosttest.NewClient(t, own.String(), hosttest.AdminToken)
	return p, proxy
}

func TestLoginsThroughATLSProxy(t *testing.T) {
	t.Parallel()
	p, proxy := serveBehindProxy(t)
	shop := p.OpenShop()
	p.Operator("ann", "admin")
	b := browsertest.Start(t, proxy.URL)
	b.TrustAnyCertificate()

	b.SignInAt("/approvals", "ann", hosttest.Password)
	cookies := b.Cookies()
	if len(cookies) != 1 || !cookies[0].Secure || !cookies[0].HTTPOnly || cookies[0].SameSite != network.CookieSameSiteLax {
		t.Fatalf("the browser's cookies are %s", testenv.Must(json.Marshal(cookies))(t))
	}

	// Another port is another origin of the same site, so the browser sends the cookie with its requests.
	other := browsertest.Start(t, proxy.URL)
	other.TrustAnyCertificate()
	other.SignIn("ann", hosttest.Password)
	neighbour := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><link rel="icon" href="data:,"><form method="post" action="%s/admin/api/logout"><button>Go</button></form>`, proxy.URL)
	}))
	defer neighbour.Close()
	other.Visit(neighbour.URL)
	other.ExpectRefusal(http.StatusForbidden)
	other.Click("Go")
	other.See("body", "came from another site")

	if runtime.GOOS != "linux" {
		t.Skip("only on Linux does SSL_CERT_FILE make a command trust the proxy")
	}
	home := t.TempDir()
	certificate, settings := filepath.Join(home, "proxy.pem"), filepath.Join(home, "orders.json")
	testenv.Check(t,
		os.WriteFile(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}), 0o600),
		os.WriteFile(settings, []byte(p.Get("/admin/api/clients/shop/connection-settings?workspace=orders").Is("hubUrl", proxy.URL).Body), 0o600))
	env := []string{"BULKHEAD_LOGINS=" + filepath.Join(home, "logins.json")}
	wantText(t, run(t, false, env, "agent", "login", settings), "the server's certificate is signed by an unknown authority")

	env = append(env, "SSL_CERT_FILE="+certificate)
	login := command(binary, env, "agent", "login", settings, "--name", "boss")
	printed := testenv.Must(login.StdoutPipe())(t)
	testenv.Check(t, login.Start())
	t.Cleanup(func() { _ = login.Process.Kill() }) // It has ended, unless the test failed.
	lines := bufio.NewScanner(printed)
	for lines.Scan() && !strings.Contains(lines.Text(), shop.URL) {
	}
	other.Visit(strings.TrimSpace(lines.Text()))
	other.Eval(`document.querySelector("select").value = "supervisor"`)
	other.Click("Allow")
	other.See("main", "The agent is authorized")
	wantText(t, string(testenv.Must(io.ReadAll(printed))(t)), `Logged in as "boss"`)
	testenv.Check(t, login.Wait())

	agent := testenv.Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(),
		&mcp.CommandTransport{Command: command(binary, env, "agent", "mcp", "boss")}, nil))(t)
	defer agent.Close()
	call := func(arguments string) string {
		result := testenv.Must(agent.CallTool(t.Context(), &mcp.CallToolParams{Name: "call_tool", Arguments: json.RawMessage(arguments)}))(t)
		return result.Content[0].(*mcp.TextContent).Text
	}
	wantText(t, call(`{"tool": "listOrders"}`), "Kettle")
	const refund = `{"tool": "refundOrder", "arguments": {"path": {"id": "1002"}}}`
	wantText(t, call(refund), "awaiting_approval")

	// The page was open before the call, so only the event stream can have brought the card.
	b.See("main", "refundOrder")
	b.ClickIn("main", "Approve")
	p.WaitFor("/api/v1/approvals?status=pending", "approvals.#", "0")
	wantText(t, call(refund), "refunded")
	run(t, true, env, "agent", "logout", "boss")
	p.Get("/admin/api/agent-sessions").Is("agent_sessions.#.active", "[false]")

	b.ExpectRefusals(401)
	b.Click("Sign out")
	b.See("main", "Sign in")
}
