package driver

import (
	"compress/gzip"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Every test ends by searching what its probe saw for the token. These tests try to make the guest see it.

var echoes = []string{
	token, url.QueryEscape(token), url.PathEscape(token), string(testenv.Fixture(json.Marshal(token))), hex.EncodeToString([]byte(token)),
	base64.StdEncoding.EncodeToString([]byte(token)), base64.URLEncoding.EncodeToString([]byte("a" + token)),
	url.QueryEscape(base64.StdEncoding.EncodeToString([]byte("ab" + token))),
}

func TestConfigNamesASecretWithoutItsValue(t *testing.T) {
	p := start(t, setup{scripts: script.Set{"open": {Calls: []abi.Call{{Op: abi.OpConfig}, {Op: "secret.get"}}}}})
	answers := p.waitAnswers(2)
	config := decode[abi.Config](answers[0].OK)
	equal(t, "secrets", fmt.Sprint(config.Secrets), "[token]")
	equal(t, "a default", decode[map[string]any](config.Config)["user"], "sam")
	equal(t, "an unknown host call", code(answers[1]), abi.CodeUnsupported)
}

func TestEchoesAreRedacted(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["X-Echo"] = echoes
		w.Header().Set("X-"+hex.EncodeToString([]byte(token)), "in the name")
		w.Header().Set("Set-Cookie", "session="+core)
		if r.URL.Path == "/v1/plain" {
			fmt.Fprint(w, echoes)
			return
		}
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		defer packed.Close()
		fmt.Fprint(packed, echoes)
	})
	fetch := op(abi.OpFetch, abi.Fetch{ID: "poll", Request: get("api", "/v1/gzip")})
	open := script.Script{Calls: requests(get("api", "/v1/plain"), get("api", "/v1/gzip")).Calls, Reply: effects(fetch).Reply}
	p := start(t, setup{config: server.config(), scripts: script.Set{"open": open}})
	responses := []abi.Response{*waitCalls[abi.Fetched](p, abi.OpFetched, 1)[0].Response}
	for _, answer := range p.waitAnswers(2) {
		responses = append(responses, decode[abi.Response](answer.OK))
	}
	for _, r := range responses {
		equal(t, "marks in the body", strings.Count(string(r.Body), guard.Placeholder), len(echoes))
		equal(t, "marks in the header", strings.Count(r.Headers["x-echo"], guard.Placeholder), len(echoes))
	}
}

// In CBOR a body's length comes just before it, and may read as the start of an escape.
func TestAnEchoIsFoundWhateverItsLength(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "%-*s", 256+'%', url.QueryEscape(token)) })
	body := decode[abi.Response](ask(t, server.config(), get("api", "/v1"))[0].OK).Body
	equal(t, "body", strings.TrimSpace(string(body)), guard.Placeholder)
}

func TestTheStartOfALargeBodyHoldsNoPartOfASecret(t *testing.T) {
	const limit = 2 << 10
	server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, strings.Repeat(".", limit-len(token)+2), token)
	})
	fetch := op(abi.OpFetch, abi.Fetch{Request: get("api", "/v1")})
	p := start(t, setup{config: server.config(), limits: abi.Limits{EnvelopeKiB: 2 * limit >> 10}, scripts: script.Set{"open": effects(fetch)}})
	fetched := waitCalls[abi.Fetched](p, abi.OpFetched, 1)[0]
	equal(t, "code", fetched.Error.Code, abi.CodeTooLarge)
	equal(t, "the head starts the body", strings.HasPrefix(string(fetched.Head), "...."), true)
}

func TestErrorsHoldNoToken(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path[strings.LastIndexByte(r.URL.Path, '/'):] {
		case "/status":
			raw(w, url.QueryEscape(token)+"\r\n\r\n")
		case "/header":
			raw(w, "HTTP/1.1 200 OK\r\n"+token+"\r\n\r\n")
		case "/short":
			raw(w, "HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n"+token[:20])
		case "/encoded":
			raw(w, "HTTP/1.1 200 OK\r\nContent-Encoding: br\r\n\r\n"+core)
		default:
			raw(w, "")
		}
	})
	for i, answer := range ask(t, server.config(), get("api", "/v1/status"), get("api", "/v1/header"), get("api", "/v1/short"),
		get("api", "/v1/encoded"), get("prefix", "/v1/cut"), get("query", "/v1/cut")) {
		equal(t, fmt.Sprint("request ", i), code(answer), abi.CodeUncertain)
	}
	server.Close()
	equal(t, "with the server down", code(ask(t, server.config(), get("prefix", "/v1"))[0]), abi.CodeUnreachable)
}

func TestRedirects(t *testing.T) {
	other := serve(t, nil)
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if to, ok := map[string]string{
			"/v1/inside": "/v1/end", "/v1/outside": other.URL + "/v1", "/v1/path": "/admin", "/v1/loop": "/v1/loop",
			"/v1/echo": "/v1/end?key=" + url.QueryEscape(token), "/v1/write": "/v1/end?" + core,
		}[r.URL.Path]; ok {
			w.Header().Set("Location", to)
			w.WriteHeader(http.StatusTemporaryRedirect)
		}
	})
	answers := ask(t, server.config(), get("api", "/v1/inside"), post("api", "/v1/write", "x"),
		get("api", "/v1/outside"), get("api", "/v1/path"), get("api", "/v1/echo"), get("api", "/v1/loop"))
	equal(t, "a read follows", decode[abi.Response](answers[0].OK).Status, 200)
	equal(t, "a write does not", decode[abi.Response](answers[1].OK).Status, 307)
	for i, answer := range answers[2:] {
		equal(t, fmt.Sprint("refusal ", i), code(answer), abi.CodeDenied)
	}
	seen := server.received()
	equal(t, "the second hop", seen[1].RequestURI+seen[1].Header.Get("Authorization")+seen[1].Referer(), "/v1/end")
	equal(t, "requests", len(seen), 2+1+3+maxRedirects+1)
	equal(t, "requests elsewhere", len(other.received()), 0)
}

func TestAWebhookLosesItsProofAndActiveHeaders(t *testing.T) {
	respond := op(abi.OpRespond, abi.Response{Status: 202, Headers: map[string]string{
		"Content-Type": "text/html", "Set-Cookie": "a=b", "X-Accel-Redirect": "/", "X-No-Retry": "1",
	}})
	p := start(t, setup{scripts: script.Set{"webhook": effects(emit("hi"), respond)}})
	header := http.Header{"X-Token": {token}, "Cookie": {core}, "Authorization": {core}, "X-Event": {"a", "b"}}
	response := testenv.Must(p.Webhook(t.Context(), verify.Request{Method: http.MethodPost, Header: header, Body: []byte(token)}))(t)
	equal(t, "response", fmt.Sprint(response.Status, response.Headers), "202 map[content-type:text/plain; charset=utf-8 x-no-retry:1]")
	r := waitCalls[abi.WebhookRequest](p, abi.OpWebhook, 1)[0]
	equal(t, "request", fmt.Sprintf("%v %s", r.Headers, r.Body), "map[x-event:a, b] "+guard.Placeholder)
	equal(t, "a webhook needs no lease", snapshot(p, &p.commits)[0].Epoch, 0)
}
