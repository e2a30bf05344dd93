package grant

import (
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const ticket = "t1cket/0123456789"

var ticketed = testenv.Fixture(manifest.FromJSON([]byte(`{
	"abi": 1, "id": "ticketed", "version": "1", "channel": {}, "generated": ["seal"], "webhook": {"verify": "none"},
	"schema": {"properties": {
		"live": {"type": "string", "default": "wss://live.example"}, "token": {"type": "string", "writeOnly": true}}},
	"endpoints": {
		"api": {"origin": {"url": "https://api.example"}, "methods": ["GET"]},
		"live": {"origin": {"config": "live"}, "socket": "websocket"}},
	"credentials": [{"secret": "token", "endpoint": "api", "header": "X-Key"}],
	"captures": [
		{"endpoint": "api", "request": "/open", "json": "/url", "parameter": "ticket",
		 "seal": "seal", "ttl_s": 60, "spend": [{"endpoint": "live", "query": "ticket"}]},
		{"endpoint": "live", "json": "/d/token", "seal": "seal", "ttl_s": 60, "spend": [{"endpoint": "api", "path": "/answer/*/{}"}]},
		{"webhook": true, "json": "/reply"},
		{"webhook": true, "form": "reply"},
		{"webhook": true, "form": "payload", "json": "/reply"}]}`)))

func grantWithKey(t *testing.T, key string) *Grant {
	return testenv.Must(New(ticketed, Settings{Secrets: map[string]string{"seal": key}}, ""))(t)
}

func frameHandle(g *Grant, value string) string {
	var frame struct{ D struct{ Token string } }
	_ = json.Unmarshal(g.CaptureFrom(abi.Target{Endpoint: "live"}, []byte(`{"d":{"token":"`+value+`"}}`)), &frame)
	return frame.D.Token
}

func TestWhatIsCaptured(t *testing.T) {
	// With no key, every captured value is redacted, which shows where they were.
	g := grantWithKey(t, "")
	for frame, want := range map[string]string{
		`{"d": {"n": 1.50, "token" : "a\"b"}, "token": "x"} `:   `{"d": {"n": 1.50, "token" : "[redacted]"}, "token": "x"} `,
		`{"d":{"tok\u0065n":"a","token":"b"},"d":{"token":""}}`: `{"d":{"tok\u0065n":"[redacted]","token":"[redacted]"},"d":{"token":"[redacted]"}}`,
		`{"d":{"x":"token","y":{"token":"z"}}}`:                 `{"d":{"x":"token","y":{"token":"z"}}}`,
		`{"s":7,"d":{"token":"cut sho`:                          `{"s":7,"d":{"token"`,
		"\x78\x9c compressed":                                   "",
	} {
		if got := g.CaptureFrom(abi.Target{Endpoint: "live"}, []byte(frame)); string(got) != want {
			t.Errorf("%s became %s", frame, got)
		}
	}
	for _, test := range [][3]string{
		{"/%6fpen/", `{"url":"wss://a/?ticket=x&app=1"}`, `{"url":"wss://a/?ticket=%5Bredacted%5D\u0026app=1"}`},
		{"/open", `{"url":"wss://a/x"}`, `{"url":"[redacted]"}`},
		{"/other", `{"url":"x"} and more`, `{"url":"x"} and more`},
	} {
		if got := g.CaptureFrom(abi.Target{Endpoint: "api", Path: test[0]}, []byte(test[1])); string(got) != test[2] {
			t.Errorf("%s became %s", test[1], got)
		}
	}
	const form = "application/x-www-form-urlencoded; charset=utf-8"
	for _, test := range [][3]string{
		{"application/json", `{"reply":"x"}`, `{"reply":"[redacted]"}`},
		{form, "a=%20&reply=x", "a=%20&reply=%5Bredacted%5D"},
		{form, "payload=" + url.QueryEscape(`{"reply":"x"}`), "payload=" + url.QueryEscape(`{"reply":"[redacted]"}`)},
	} {
		if got := g.CaptureWebhook(test[0], []byte(test[1])); string(got) != test[2] {
			t.Errorf("%s became %s", test[1], got)
		}
	}
}

func TestAHandleIsSpentOnlyWhereDeclared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := Generate()
		g := grantWithKey(t, key)
		address := func(g *Grant, path, query string) string {
			request, err := g.Request(t.Context(), abi.Request{Target: abi.Target{Endpoint: "api", Path: path, Query: query}}, nil, nil)
			if err != nil {
				return "denied"
			}
			return request.URL.RequestURI()
		}
		handle := frameHandle(g, ticket)
		var opened struct{ URL string }
		_ = json.Unmarshal(g.CaptureFrom(abi.Target{Endpoint: "api", Path: "/open"}, []byte(`{"url":"wss://a/?ticket=`+ticket+`&app=1"}`)), &opened)
		link := testenv.Must(url.Parse(opened.URL))(t)
		socket := testenv.Must(g.Socket(t.Context(), abi.Target{Endpoint: "live", Query: link.RawQuery}, nil))(t)

		for name, test := range map[string][2]string{
			"in its path":           {address(g, "/answer/7/"+handle, ""), "/answer/7/" + url.PathEscape(ticket)},
			"in its query":          {socket.Handshake.URL.RawQuery, "ticket=" + url.QueryEscape(ticket) + "&app=1"},
			"on another replica":    {address(grantWithKey(t, key), "/answer/7/"+handle, ""), "/answer/7/" + url.PathEscape(ticket)},
			"by another connection": {address(grantWithKey(t, Generate()), "/answer/7/"+handle, ""), "denied"},
			"in another segment":    {address(g, "/answer/"+handle+"/7", ""), "/answer/" + handle + "/7"},
			"in a longer path":      {address(g, "/answer/7/"+handle+"/x", ""), "/answer/7/" + handle + "/x"},
			"at another endpoint":   {address(g, "/", link.RawQuery), "/?" + link.RawQuery},
			"of another capture":    {address(g, "/answer/7/"+link.Query().Get("ticket"), ""), "denied"},
			"cut short":             {address(g, "/answer/7/"+handle[:20], ""), "denied"},
			"for a dot segment":     {address(g, "/answer/7/"+frameHandle(g, ".."), ""), "denied"},
			"and echoed":            {g.Guard.RedactString(ticket), "[redacted]"},
		} {
			if test[0] != test[1] {
				t.Errorf("spent %s: got %s, want %s", name, test[0], test[1])
			}
		}
		if strings.Contains(handle+opened.URL, "0123456789") {
			t.Errorf("the value shows in %s or %s", handle, opened.URL)
		}
		time.Sleep(time.Minute)
		if got := address(g, "/answer/7/"+handle, ""); got != "denied" {
			t.Errorf("an expired handle gave %s", got)
		}
	})
}

func TestASecretIsBoundToWhereItsCapturesGo(t *testing.T) {
	bound := testenv.Must(SecretOrigins(ticketed, map[string]any{"live": "wss://elsewhere.example"}))(t)
	if !slices.Contains(bound["token"], "wss://elsewhere.example") {
		t.Errorf("the token is bound to %q", bound["token"])
	}
}
