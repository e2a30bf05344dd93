package driver

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var clerk = grant.Identity{Subject: "ann", Tenant: "shop", Invocation: "i1", SubjectField: "clerk"}

func invoke(t *testing.T, server *platform, method, path string, s script.Script) (*probe, Invoked) {
	p := start(t, setup{config: server.config(), scripts: script.Set{"invoke": s}})
	return p, p.Invoke(t.Context(), abi.Operation{Method: method, Path: path, Writes: true}, "{}", clerk)
}

func TestOnlyTheDeclaredWriteLeavesAndOnlyOnce(t *testing.T) {
	server, own := serve(t, nil), post("api", "/v1/ann/items/7", `{"clerk":"bob","n":1}`)
	own.Query = "Clerk=bob&x=1"
	p, result := invoke(t, server, "POST", "/v1/{clerk}/items/{id}", script.Script{Calls: requests(
		post("api", "/v1/bob/items/7", ""), post("api", "/v1/ann/items/7/more", ""), post("json", "/v1/ann/items/7", ""),
		get("api", "/v1/ann/items/7"), own, own,
	).Calls})
	equal(t, "outcome", result.Outcome, Executed)
	for i, answer := range p.waitAnswers(6) {
		equal(t, fmt.Sprint("request ", i, " is refused"), code(answer) == abi.CodeDenied, i != 3 && i != 4)
	}
	seen := server.received()
	equal(t, "requests", len(seen), 2)
	equal(t, "the subject of a read", seen[0].Header.Get("X-Bulkhead-Subject"), "ann")
	r, mac := seen[1], hmac.New(sha256.New, []byte(token))
	equal(t, "imposed", r.Header.Get("X-Bulkhead-Subject")+" "+r.URL.RawQuery+" "+r.body, `ann Clerk=ann&x=1 {"clerk":"ann","n":1}`)
	fmt.Fprintf(mac, "%s\nPOST\n/v1/ann/items/7\nClerk=ann&x=1\n%x\nann\nshop\ni1", r.Header.Get("X-Bulkhead-Timestamp"), sha256.Sum256([]byte(r.body)))
	equal(t, "signature", r.Header.Get("X-Bulkhead-Signature"), fmt.Sprintf("v1=%x", mac.Sum(nil)))
}

func TestAReadOfAnotherSubjectsPathIsNoSideRequest(t *testing.T) {
	server := serve(t, nil)
	_, result := invoke(t, server, "GET", "/v1/{clerk}", requests(get("api", "/v1/bob")))
	equal(t, "outcome", result.Outcome, Unsent)
	equal(t, "requests", len(server.received()), 0)
}

func TestInvokeOutcomes(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/v1/echo":
			fmt.Fprint(w, "key: ", token)
		case "/v1/large":
			fmt.Fprint(w, oversized)
		case "/v1/no":
			http.Error(w, "sold out", http.StatusConflict)
		case "/v1/broken":
			w.WriteHeader(http.StatusBadGateway)
		}
		cutOff(w, r)
	})
	call := func(name string) script.Script { return requests(post("api", "/v1/"+name, "")) }
	for _, test := range []struct {
		script  script.Script
		outcome InvokeOutcome
		text    string
	}{
		{call("echo"), Executed, "withheld"},
		{call("large"), Executed, "too large"},
		{call("no"), Rejected, "sold out"},
		{call("broken"), Uncertain, "502"},
		{call("cut"), Uncertain, "no whole answer"},
		{script.Script{Calls: call("cut").Calls}, Uncertain, "no whole answer"},
		{script.Script{Calls: call("fine").Calls, Panic: true}, Uncertain, "answered 200"},
		{script.Script{}, Unsent, "not sent"},
		{effects(emit("hi")), Unsent, "not sent"},
		{script.Script{Reply: abi.Reply{Err: abi.Errorf(abi.CodeInvalid, "n is odd")}}, Refused, "n is odd"},
	} {
		if _, result := invoke(t, server, "POST", "/v1/{name}", test.script); result.Outcome != test.outcome || !strings.Contains(result.Text, test.text) {
			t.Errorf("got %+v, want %s and %q", result, test.outcome, test.text)
		}
	}
}

func TestAWriteIsNotRepeatedByTheTransport(t *testing.T) {
	for _, method := range []string{"GET", "POST", "DELETE"} {
		for _, body := range []string{"", "{}"} {
			server, r := serve(t, cutOff), post("api", "/v1/cut", body)
			r.Method, r.Headers = method, map[string]string{"X-Idempotency-Key": "k"}
			// The first request leaves a used connection, on which the transport likes to try again.
			_, result := invoke(t, server, method, "/v1/cut", requests(get("api", "/v1"), r))
			if seen := server.received(); result.Outcome != Uncertain || len(seen) != 2 || len(seen[1].TransferEncoding) > 0 {
				t.Errorf("%s %q: %s after %d requests", method, body, result.Outcome, len(seen))
			}
		}
	}
}

func TestToolsMayOnlyReadAndHoldNoSecret(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/echo" {
			fmt.Fprint(w, token)
		}
	})
	listed := abi.Reply{OK: testenv.Must(abi.Marshal(abi.Toolset{Operations: []abi.Operation{{Name: "count"}}}))(t)}
	tools := func(r abi.Request) (*probe, abi.Toolset, error) {
		p := start(t, setup{config: server.config(), scripts: script.Set{"tools": {Calls: requests(r).Calls, Reply: listed}}})
		toolset, err := p.Tools(t.Context())
		return p, toolset, err
	}
	p, toolset, err := tools(post("api", "/v1", ""))
	if err != nil || len(toolset.Operations) != 1 || code(p.waitAnswers(1)[0]) != abi.CodeDenied {
		t.Errorf("after a write: %+v, %v", toolset, err)
	}
	if _, toolset, err = tools(get("api", "/v1/echo")); err == nil || !strings.Contains(err.Error(), "withheld") || len(toolset.Operations) > 0 {
		t.Errorf("after an echo: %+v, %v", toolset, err)
	}
}
