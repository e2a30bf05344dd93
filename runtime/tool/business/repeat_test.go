package business_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
	"golang.org/x/oauth2"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func accessToken(h *hosttest.Host, shop *hosttest.Shop, principal object, routes ...string) string {
	return h.As("").Post(token, h.Authorize(shop, principal, routes, "*")).Want(200).Text("access_token")
}

// mcpAgent is the official MCP client, connected to a host.
type mcpAgent struct {
	t       *testing.T
	session *mcp.ClientSession
}

func connectMCP(t *testing.T, hostURL, token string) mcpAgent {
	session := testenv.Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{
		Endpoint: hostURL + "/mcp", HTTPClient: oauth2.NewClient(t.Context(), oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token})),
	}, nil))(t)
	t.Cleanup(func() { session.Close() })
	return mcpAgent{t, session}
}

func (a mcpAgent) try(ctx context.Context, call object) (gjson.Result, error) {
	result, err := a.session.CallTool(ctx, &mcp.CallToolParams{Name: "call_tool", Arguments: call})
	if err != nil {
		return gjson.Result{}, err
	}
	return gjson.Parse(result.Content[0].(*mcp.TextContent).Text), nil
}

// want makes a call, and checks one value of its result. Any goroutine may call it.
func (a mcpAgent) want(call object, path, want string) gjson.Result {
	a.t.Helper()
	result, err := a.try(a.t.Context(), call)
	if got := result.Get(path).String(); err != nil || got != want {
		a.t.Errorf("%s is %q, want %q, in %s with the error %v", path, got, want, result, err)
	}
	return result
}

// unnamedNote is a write with no id and no route.
func unnamedNote(text string) object {
	return object{"tool": "addNote", "arguments": object{"path": object{"id": "1001"}, "body": object{"text": text}}}
}

func wantSent(t *testing.T, shop *hosttest.Shop, want int) {
	t.Helper()
	if got := shop.Calls(); len(got) != want {
		t.Errorf("the shop saw %d calls, want %d: %q", len(got), want, got)
	}
}

func TestAnMCPClientThatGivesUpAndRetriesCausesOneWrite(t *testing.T) {
	h, shop := open(t)
	login := accessToken(h, shop, object{"id": "clerk"}, "orders")
	agent, onReplica := connectMCP(t, h.URL, login), connectMCP(t, h.Replica().URL, login)
	giveUp := func(call object) (release func()) {
		patience, stop := context.WithCancel(t.Context())
		answer := make(chan struct{})
		shop.Intercept(func(http.ResponseWriter, *http.Request) bool {
			stop()
			select {
			case <-answer:
			case <-t.Context().Done():
			}
			return false
		})
		if _, err := agent.try(patience, call); !errors.Is(err, context.Canceled) {
			t.Errorf("the first call ended with %v", err)
		}
		return func() { close(answer) }
	}

	// The retries arrive while the first call hangs. One goes to another replica, and names the route.
	release := giveUp(unnamedNote("hangs"))
	var retries sync.WaitGroup
	retries.Go(func() { agent.want(unnamedNote("hangs"), "state", "executed") })
	retries.Go(func() { onReplica.want(with(unnamedNote("hangs"), object{"route": "orders"}), "state", "executed") })
	h.WaitFor("/admin/api/audit?q=tool.replay", "events.#", "2")
	release()
	retries.Wait()
	wantSent(t, shop, 1)

	// The first call ends just after the client has given up.
	giveUp(unnamedNote("late"))()
	first := h.WaitFor("/admin/api/invocations", "calls.0.state", "executed").Text("calls.0.invocation_id")
	if joined := agent.want(unnamedNote("late"), "invocation_id", first); !joined.Get("note").Exists() || !joined.Get(`text`).Exists() {
		t.Errorf("the retry is not told that it sent nothing: %s", joined)
	}
	wantSent(t, shop, 2)

	agent.want(with(unnamedNote("late"), object{"invocation_id": "on-purpose"}), "state", "executed")
	wantSent(t, shop, 3)
	// A later write may have undone the first, so joining it would be a wrong answer.
	agent.want(unnamedNote("hangs"), "error", "repeated_write")
	connectMCP(t, h.URL, accessToken(h, shop, object{"id": "other"}, "orders")).want(unnamedNote("late"), "note", "")
	wantSent(t, shop, 4)
	h.SQL(`UPDATE invocations SET ended_at = now() - interval '25 hours'`)
	agent.want(unnamedNote("late"), "note", "")
	agent.want(object{"tool": "listOrders"}, "note", "")
	agent.want(object{"tool": "listOrders"}, "note", "")
	wantSent(t, shop, 7)
}

func TestAnUncertainWriteWithoutAnIDWaitsForItsReconciliation(t *testing.T) {
	h, shop := open(t)
	agent := connectMCP(t, h.URL, accessToken(h, shop, object{"id": "clerk"}, "orders"))
	for sent, tookEffect := range []bool{true, false} {
		call := unnamedNote(fmt.Sprint(tookEffect))
		shop.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
		agent.want(call, "state", "reconciliation_required")
		shop.Intercept(nil)
		h.SQL(`UPDATE invocations SET started_at = now() - interval '1 year'`)
		agent.want(call, "state", "reconciliation_required")
		h.Post("/admin/api/invocations/"+h.Get("/admin/api/invocations").Text("calls.0.entry")+"/reconcile", object{"took_effect": tookEffect}).Want(204)
		agent.want(call, "state", "executed")
		wantSent(t, shop, sent)
	}
}

// Whatever the mix of writes, replicas and spellings of the route, calls that arrive at once send each write once.
func TestWritesWithoutAnIDThatArriveAtOnceAreSentOnce(t *testing.T) {
	h, shop := open(t)
	login := accessToken(h, shop, object{"id": "clerk"}, "orders")
	agents := []mcpAgent{connectMCP(t, h.URL, login), connectMCP(t, h.Replica().URL, login)}
	random, distinct := rand.New(rand.NewPCG(13, 1)), map[int]bool{}
	var calls sync.WaitGroup
	for range 40 {
		which, agent := random.IntN(5), agents[random.IntN(2)]
		call := unnamedNote(fmt.Sprint(which))
		if which == 0 {
			call = object{"tool": "refundOrder", "arguments": object{"path": object{"id": "1002"}}}
		}
		if distinct[which] = true; random.IntN(2) == 0 {
			call["route"] = "orders"
		}
		calls.Go(func() {
			if result, err := agent.try(t.Context(), call); err != nil || !result.Get("state").Exists() && result.Get("error").Str != "repeated_write" {
				t.Errorf("got %s and the error %v", result, err)
			}
		})
	}
	calls.Wait()
	wantSent(t, shop, len(distinct)-1)
	h.Get("/api/v1/approvals").Is("approvals.#", "1")
}

func TestAChatAgentThatRepeatsAWriteSendsItOnce(t *testing.T) {
	h, shop := open(t, hosttest.ExternalEngine)
	root := h.OpenRoot()
	for range 2 {
		h.Say(root, "add the note")
		turn := h.Claim()
		turn.Call("call_tool", unnamedNote("once")).Is("result.state", "executed")
		turn.Call("call_tool", unnamedNote("once")).Is("result.state", "executed").Has("Nothing was sent now")
		turn.Finish("")
	}
	wantSent(t, shop, 1)
}

func TestAnAnswerIsWithheldOnceItsCallIsNoLongerAllowed(t *testing.T) {
	h, shop := open(t)
	agent := h.LocalAgent(shop, "clerk", "*")
	agent.Post(invocations, read("1")).Has("Kettle")
	allow := func(scope string) object {
		return object{"tool_sources": []object{{"provider": "orders-api", "allow": []string{scope}}}}
	}
	for _, rule := range []struct {
		code, path          string
		withdrawn, restored object
	}{
		{"scope_not_allowed_by_route", routeSetup, allow("orders.note"), allow("*")},
		{"audience_mismatch", routePath, object{"audience": []string{"supervisor"}}, object{"audience": []string{}}},
		{"route_not_allowed_by_client", clientSetup, object{"allowed_routes": []string{}}, object{"allowed_routes": []string{"orders"}}},
		{"route_disabled", routePath, object{"enabled": false}, object{"enabled": true}},
		{"tool_calls_disabled", routeSetup, object{"agent_direct": nil}, object{"agent_direct": object{"enabled": true}}},
		{"client_disabled", clientSetup, object{"enabled": false}, object{"enabled": true}},
	} {
		h.Amend(rule.path, rule.withdrawn).Want(200)
		agent.Post(invocations, read("1")).Is("state", "executed", "withheld", rule.code).Lacks("Kettle")
		agent.Post(invocations+"/1/resume", nil).Is("state", "executed", "withheld", rule.code).Lacks("Kettle")
		h.Amend(rule.path, rule.restored).Want(200)
		agent.Post(invocations, read("1")).Is("withheld", "").Has("Kettle")
	}
	h.LocalAgent(shop, "clerk", "orders.note").Post(invocations, read("1")).Is("state", "executed", "withheld", "scope_not_allowed_by_session").Lacks("Kettle")
	wantSent(t, shop, 1)
}
