package driver

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestUndeclaredRequestsDoNotLeave(t *testing.T) {
	server := serve(t, nil)
	with := func(name string) abi.Request {
		return abi.Request{Target: abi.Target{Endpoint: "named", Path: "/v1"}, Headers: map[string]string{name: "x"}}
	}
	list := []abi.Request{
		get("other", "/v1"), get("ws", ""), get("api", ""), get("api", "/admin"), get("api", "/v10"), get("api", "/v1/../admin"),
		get("api", "/v1/%2e%2e/admin"), get("api", "//localhost/v1"), get("api", "@localhost/v1"), get("api", server.URL+"/v1"),
		post("query", "/v1", ""), post("json", "/v1/login", "[]"), post("json", "/v1/login", `{"auth":1}`),
		{Target: abi.Target{Endpoint: "api", Path: "/v1"}, Method: "PUT"},
		{Target: abi.Target{Endpoint: "api", Path: "/v1", Host: "localhost"}},
		{Target: abi.Target{Endpoint: "query", Path: "/v1", Query: "a=1&KEY=mine"}},
		{Target: abi.Target{Endpoint: "api", Path: "/v1"}, Save: true},
		{Target: abi.Target{Endpoint: "api", Path: "/v1"}, File: "guessed"},
		with("Host"), with("Authorization"), with("x-chosen"), with("Range"), with("Accept-Encoding"), with("X-Bulkhead-Subject"), with("A\r\nB"),
	}
	for i, answer := range ask(t, server.config(), list...) {
		equal(t, fmt.Sprintf("%+v", list[i]), code(answer), abi.CodeDenied)
	}
	equal(t, "requests", len(server.received()), 0)
}

func TestAPrivateAddressNeedsAnOperator(t *testing.T) {
	server := serve(t, nil)
	address := strings.Replace(server.Listener.Addr().String(), "127.0.0.1", "localhost", 1)
	config := map[string]any{"http": "https://" + address, "token_url": "https://" + address, "ws": "wss://" + address, "lines": address}
	for name, open := range map[string]script.Script{
		"request":   requests(get("api", "/v1")),
		"token":     requests(get("oauth", "/v1")),
		"WebSocket": effects(op(abi.OpSocketOpen, abi.Target{Endpoint: "ws"})),
		"lines":     effects(op(abi.OpSocketOpen, abi.Target{Endpoint: "lines"})),
	} {
		report := start(t, setup{config: config, closed: true, scripts: script.Set{"open": open}}).waitFor(abi.Failing)
		if report.Refused != address || !strings.Contains(report.Error, "is a private address") {
			t.Errorf("%s: %+v", name, report)
		}
	}
	equal(t, "requests", len(server.received()), 0)
}

func TestCredentialPositions(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI, r.Header) })
	const body = `{"AUTH":1,"auth":{"token":"mine"},"id":12345678901234567890}`
	ask(t, server.config(), get("api", "/v1"), get("query", "/v1"), get("named", "/v1"), get("prefix", "/v1/a b"),
		get("basic", "/v1"), post("json", "/v1/login", body), post("json", "/v1/say", body))
	seen := server.received()
	equal(t, "header", seen[0].Header.Get("Authorization"), "Bearer "+token)
	equal(t, "query", seen[1].RequestURI+seen[1].Header.Get("Authorization"), "/v1?key="+url.QueryEscape(token))
	equal(t, "named header", seen[2].Header.Get("X-Chosen"), token)
	equal(t, "named parameter", seen[2].URL.Query().Get("X-Chosen"), token)
	equal(t, "path", seen[3].RequestURI, "/bot"+url.PathEscape(token)+"/v1/a%20b")
	equal(t, "basic", seen[4].Header.Get("Authorization"), "Basic "+base64.StdEncoding.EncodeToString([]byte("sam:"+token)))
	equal(t, "JSON", seen[5].body, fmt.Sprintf(`{"auth":{"token":%s},"id":12345678901234567890,"url":"https://host.example/hook"}`, testenv.Must(json.Marshal(token))(t)))
	equal(t, "JSON of another request", seen[6].body, body)
}

func TestAnAccessTokenIsKeptUntilItIsRefused(t *testing.T) {
	var issued atomic.Int32
	issuer := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"%s-%d","expires_in":3600}`, core, issued.Add(1))
	})
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/revoked" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, r.Header.Get("Authorization"))
	})
	answers := ask(t, map[string]any{"http": server.URL, "token_url": issuer.URL},
		get("oauth", "/v1"), get("oauth", "/v1/revoked"), get("oauth", "/v1"))
	for i, number := range []string{"1", "1", "2"} {
		equal(t, "sent", server.received()[i].Header.Get("Authorization"), "Bearer "+core+"-"+number)
		equal(t, "echoed", string(decode[abi.Response](answers[i].OK).Body), "Bearer "+guard.Placeholder)
	}
	user, password, _ := issuer.received()[0].BasicAuth()
	equal(t, "grant", user+" "+password+" "+issuer.received()[0].body, "sam "+url.QueryEscape(token)+" grant_type=client_credentials")
}

func TestARefusedClientSendsNoRequest(t *testing.T) {
	issuer := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusUnauthorized)
		_ = json.NewEncoder(w).Encode(map[string]string{"error": "invalid_client: no client has the secret " + token})
	})
	server := serve(t, nil)
	failure := ask(t, map[string]any{"http": server.URL, "token_url": issuer.URL}, get("oauth", "/v1"))[0].Err
	if failure.Code != abi.CodeUnreachable || !strings.Contains(failure.Message, `401 "invalid_client`) || len(server.received()) > 0 {
		t.Errorf("%+v after %d requests", failure, len(server.received()))
	}
}

func TestAnEmptyResponseMayNameAnEncoding(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(http.StatusNoContent)
	})
	equal(t, "error", code(ask(t, server.config(), post("api", "/v1", "x"))[0]), "")
}

func TestNothingLeavesWhileTheLeaseHasLapsed(t *testing.T) {
	var asked atomic.Int32
	server := serve(t, func(http.ResponseWriter, *http.Request) { equal(t, "the lease is back", asked.Load() > 2, true) })
	lease := func() bool { return asked.Add(1) > 2 }
	start(t, setup{config: server.config(), lease: lease, scripts: script.Set{"open": requests(post("api", "/v1", ""))}}).waitFor(abi.Running)
	equal(t, "requests", len(server.received()), 1)
}
