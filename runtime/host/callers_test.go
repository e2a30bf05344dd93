package host_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// admits says, by the start of a route, who gets past its door. The first row that matches counts, and a route that none matches fails the test.
// V is a viewer, E an editor, A an admin, N a token narrowed to messages:read, C a client token, S an agent session, R a run token, and - nobody.
var admits = [][2]string{
	{`^GET /(healthz|readyz|openapi.json)$|^POST /(hooks/|admin/api/(login|setup)$|agent-auth/v1/(authorizations|token|revoke|status)$)`, "-VEANCSR"},
	{`^\w+ /agent-auth/v1/authorizations/`, "C"},
	{`^\w+ /agent-api/`, "S"},
	{`^POST /mcp`, "SR"},
	{`^\w+ /api/v1/runs/\{id\}/(heartbeat|tools|finish|attachments)`, "R"},
	{`^DELETE /admin/api/tokens`, "A"}, // Without a sign-in, a token needs operators:write to revoke one.
	{`^POST /admin/api/me/link-code`, "VEA"},
	{`^\w+ /admin/api/(me|logout|tokens|links)`, "VEAN"},
	{`^POST /api/v1/runs/claim|^\w+ /admin/api/(operators|audit|folders)`, "A"},
	{`^\w+ /api/v1/chats/\{id\}/drive-(preview|confirm|trash/empty)`, "A"},
	{`^GET /api/v1/chats/\{id\}/drive-trash`, "EA"},
	{`^GET /admin/api/(authorizations|connectors/\{id\}/versions|routes/\{route_key\}/operations)`, "EA"},
	{`^GET /admin/api/connections/\{id\}/crashes/`, "VEAN"},
	{`^GET /api/v1/messages/\{id\}/trace`, "VEA"},
	{`^GET /api/v1/(messages|conversations|connections|outbox|waiting)`, "VEAN"},
	{`^POST /api/v1/markdown|^GET /`, "VEA"},
	{`^\w+ /admin/api/(model|transcription|limits|guide|drive|vpn-profiles|update|restart|retention|signing)`, "A"},
	{`^\w+ /(admin/api/(connectors|connections|catalog|clients|routes|agent-sessions|authorizations|invocations|tool-invocations)|api/v1)`, "EA"},
}

func TestEveryRouteWithEveryKindOfCaller(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	tokenOf := func(c *hosttest.Client, request object) *hosttest.Client {
		return h.As(c.Post("/admin/api/tokens", request).Want(201).Text("token"))
	}
	shop := &hosttest.Shop{ClientToken: h.Post("/admin/api/clients", object{"app_id": "shop", "name": "Shop"}).Text("client_token")}
	h.Amend("/admin/api/clients/shop/agent-setup", object{"agent_authorize_url": "https://shop.example/", "allowed_routes": []string{"*"}}).Want(200)
	h.Say(h.OpenRoot(), "hello")
	turn, admin := h.Claim(), h.Operator("ada", "admin")
	callers := map[rune]*hosttest.Client{
		'-': h.As(""), 'V': tokenOf(h.Operator("vic", "viewer"), object{"name": "x"}), 'E': tokenOf(h.Operator("eda", "editor"), object{"name": "x"}),
		'A': tokenOf(admin, object{"name": "x"}), 'N': tokenOf(admin, object{"name": "x", "permissions": []string{"messages:read"}}),
		'C': h.As(shop.ClientToken), 'S': h.LocalAgent(shop, "clerk", "*"), 'R': turn.Engine,
	}
	for path, item := range h.Get("/openapi.json").Get("paths").Map() {
		for method := range item.Map() {
			method = strings.ToUpper(method)
			row := slices.IndexFunc(admits, func(row [2]string) bool { return regexp.MustCompile(row[0]).MatchString(method + " " + path) })
			if row < 0 {
				t.Errorf("the table has no row for %s %s", method, path)
				continue
			}
			for who, caller := range callers {
				target := path
				if admits[row][1] == "R" {
					target = strings.Replace(path, "{id}", turn.ID, 1)
				}
				// A body that no route takes keeps an admitted call from doing anything, and only the headers are read, since some routes stream.
				response, err := http.DefaultClient.Do(testenv.Must(caller.Request(method, regexp.MustCompile(`\{\w+\}`).ReplaceAllString(target, "x"), `{"?": 1}`))(t))
				if err != nil {
					t.Fatal(err)
				}
				response.Body.Close()
				stopped := response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden
				if strings.Contains(path, "/tools/") && who == 'R' || strings.Contains(path, "system-info") && who == 'S' {
					stopped = response.StatusCode == http.StatusUnauthorized // Past the door, the tool and the route "x" are refused.
				}
				if stopped == strings.ContainsRune(admits[row][1], who) || response.StatusCode >= 500 {
					t.Errorf("%s %s as %c: %d", method, path, who, response.StatusCode)
				}
			}
		}
	}
}

// raw sends a request's head as it is, and returns the response's status.
func raw(t *testing.T, h *hosttest.Host, head string) int {
	conn := testenv.Must(net.Dial("tcp", hosttest.Address(h.URL)))(t)
	defer conn.Close()
	fmt.Fprint(conn, strings.ReplaceAll(head+"\n\n", "\n", "\r\n"))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatalf("%.60s: %v", head, err)
	}
	conn.Close()
	response.Body.Close()
	return response.StatusCode
}

func TestHostileRequestsAreRefusedByTheirHeads(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, func(c *host.Config) { c.PublicURL = "https://Bulkhead.example.com" })
	const token = "\nAuthorization: Bearer " + hosttest.AdminToken
	// No more of a body follows than fits the first read, so an answer shows that the host did not wait for the rest.
	huge := "\nContent-Length: 99999999999\n\n" + strings.Repeat("x", 8<<10)
	for head, want := range map[string]int{
		"GET /admin/api/me HTTP/1.1\nHost: bulkhead.example.com:443" + token:     200,
		"GET /admin/api/me HTTP/1.1\nHost: localhost:1" + token:                  200,
		"GET /admin/api/me HTTP/1.1\nHost: evil.example" + token:                 403,
		"GET /sign-in HTTP/1.1\nHost: 127.0.0.1.evil.example":                    403,
		"GET /readyz HTTP/1.1\nHost: probe.internal":                             200,
		"GET /healthz HTTP/1.1\nHost: a\nCookie: " + strings.Repeat("a", 80<<10): 431,
		"POST /admin/api/login HTTP/1.1\nHost: a\nOrigin: https://evil.example":  403,
		"POST /admin/api/login HTTP/1.1\nHost: a" + huge:                         413,
		"POST /admin/api/connectors HTTP/1.1\nHost: a" + huge:                    401,
		"POST /admin/api/connectors HTTP/1.1\nHost: a" + token + huge:            413,
		"POST /admin/api/catalog HTTP/1.1\nHost: a" + token + huge:               413,
		"PUT /admin/api/connections/x HTTP/1.1\nHost: a" + token + huge:          413,
		"POST /api/v1/files?name=x HTTP/1.1\nHost: a" + token + huge:             413,
		"POST /hooks/x HTTP/1.1\nHost: a" + huge:                                 404,
	} {
		if got := raw(t, h, head); got != want {
			t.Errorf("%.90q: %d, want %d", head, got, want)
		}
	}
}

func TestAnUnreadBodyIsNeverTheNextRequest(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	for _, start := range []string{"PROPFIND /", "POST /admin/api/connectors", "POST /nowhere", "GET /healthz"} {
		conn := testenv.Must(net.Dial("tcp", hosttest.Address(h.URL)))(t)
		fmt.Fprint(conn, start+" HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nGET /healthz HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
		if answers := string(testenv.Must(io.ReadAll(conn))(t)); strings.Count(answers, "HTTP/1.1 ") != 1 {
			t.Errorf("%s was answered with %q", start, answers)
		}
		conn.Close()
	}
}

func TestAChunkedBodyThatIsCutOffIsRefused(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	const head = "POST /api/v1/files?name=x HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer " + hosttest.AdminToken + "\r\n"
	const chunk = "Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n"
	for _, test := range []struct{ name, rest, want string }{
		{"whole", chunk + "0\r\n\r\n", `"size":5}`},
		{"cut between chunks", chunk, "cut off"},
		{"cut in a chunk", chunk + "5\r\nwo", "cut off"},
	} {
		conn := testenv.Must(net.Dial("tcp", hosttest.Address(h.URL)))(t).(*net.TCPConn)
		fmt.Fprint(conn, head+test.rest)
		if err := conn.CloseWrite(); err != nil {
			t.Fatal(err)
		}
		if answer, _ := io.ReadAll(conn); !strings.Contains(string(answer), test.want) {
			t.Errorf("%s: got %q, want %s", test.name, answer, test.want)
		}
		conn.Close()
	}
}

func TestASlowClientIsDroppedAndHoldsUpNobody(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	var slow []net.Conn
	for range 200 {
		conn := testenv.Must(net.Dial("tcp", hosttest.Address(h.URL)))(t)
		defer conn.Close()
		fmt.Fprint(conn, "POST /admin/api/login HTTP/1.1\r\nHost: a\r\nX-")
		slow = append(slow, conn)
	}
	h.Get("/readyz").Want(200)
	for _, conn := range slow {
		if line, _ := bufio.NewReader(conn).ReadString('\n'); line != "" && !strings.Contains(line, " 408 ") {
			t.Fatalf("a slow client got %q", line)
		}
	}
}

func TestOneCallerCannotUseUpAnothersLimit(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, func(c *host.Config) { c.TrustedProxies = []string{"127.0.0.1"} })
	h.Connect("hooks", hosttest.WebhookConnection(""))
	// The proxy adds the last entry; those before it are the caller's own claim. Some proxies add the port.
	from := func(address string, i int) *hosttest.Client {
		return h.As("").With("X-Forwarded-For", fmt.Sprintf("10.0.%d.%d, %s", i/256, i%256, address))
	}
	for path, refused := range map[string]int{"/hooks/hooks": 401, "/agent-auth/v1/token": 400, "/admin/api/login": 400} {
		status, sent := refused, 0
		for ; status == refused && sent < 2000; sent++ {
			status = from(fmt.Sprint("192.0.2.1:", 1000+sent), sent).Post(path, "{}").Status
		}
		if status != 429 {
			t.Errorf("%s answered %d after %d requests", path, status, sent)
		}
		from("192.0.2.2", 0).Post(path, "{}").Want(refused)
		from("192.0.2.3:1000", 0).Post(path, "{}").Want(refused)
	}
}
