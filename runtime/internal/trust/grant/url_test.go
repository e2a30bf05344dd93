package grant

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var vendor = testenv.Fixture(manifest.FromJSON([]byte(`{
	"abi": 1, "id": "vendor", "version": "1", "tools": {"endpoint": "system"},
	"schema": {"properties": {
		"system": {"type": "string"}, "hook": {"type": "string"}, "uploads": {"type": "boolean", "default": false},
		"token": {"type": "string", "writeOnly": true}, "admin": {"type": "string", "writeOnly": true}}},
	"endpoints": {
		"api": {"origin": {"url": "https://api.example/v1"}, "methods": ["GET", "POST"], "paths": ["/items", "/admin"]},
		"admin": {"origin": {"url": "https://api.example"}, "methods": ["POST"], "paths": ["/v1/admin/users"]},
		"bot": {"origin": {"url": "https://bot.example"}, "methods": ["GET"]},
		"bot_files": {"origin": {"url": "https://bot.example"}, "methods": ["GET"]},
		"maps": {"origin": {"url": "https://maps.example:8443/?v=2"}, "methods": ["GET"]},
		"files": {"origin": {"url": "https://*.files.example"}, "methods": ["GET"]},
		"own_files": {"origin": {"url": "https://own.files.example"}, "methods": ["GET"]},
		"left": {"origin": {"url": "https://both.example"}, "methods": ["GET", "POST"]},
		"right": {"origin": {"url": "https://both.example"}, "methods": ["GET", "PUT"]},
		"live": {"origin": {"url": "wss://live.example"}, "socket": "websocket"},
		"uploads": {"when": {"uploads": true}, "origin": {"url": "https://up.example"}, "methods": ["GET"]},
		"system": {"origin": {"config": "system"}, "methods": ["GET"]},
		"hook": {"origin": {"config": "hook"}, "methods": ["GET"]}},
	"credentials": [
		{"secret": "token", "endpoint": "api", "header": "X-Key"},
		{"secret": "admin", "endpoint": "admin", "header": "X-Key"},
		{"secret": "token", "endpoint": "own_files", "header": "X-Key"},
		{"secret": "token", "endpoint": "left", "header": "X-Key"},
		{"secret": "token", "endpoint": "bot", "path_prefix": "/bot{}"},
		{"secret": "token", "endpoint": "bot_files", "path_prefix": "/file/bot{}"},
		{"secret": "token", "endpoint": "maps", "query": "key"}]}`)))

func vendorGrant(t *testing.T, config map[string]any) *Grant {
	return testenv.Must(New(vendor, Settings{Config: config, Secrets: map[string]string{"token": "token-12345", "admin": "admin-12345"}}, ""))(t)
}

// wire returns the address and the headers that a request would have, or its refusal. Nothing is sent.
func wire(t *testing.T, g *Grant, r abi.Request) string {
	r, err := g.Resolve(r)
	if err != nil {
		return "refused: " + err.Error()
	}
	request, err := g.Request(t.Context(), r, nil, nil)
	if err != nil {
		return "refused: " + err.Error()
	}
	if request.UserAgent() == "Bulkhead" {
		request.Header.Del("User-Agent")
	}
	return strings.TrimSuffix(fmt.Sprint(request.URL, " ", request.Header), " map[]")
}

func TestAURLIsMatchedToItsEndpoint(t *testing.T) {
	g := vendorGrant(t, nil)
	for given, want := range map[string]string{
		"GET https://api.example/v1/items/a%2Fb?q=1,2#top": "https://api.example/v1/items/a%2Fb?q=1,2 map[X-Key:[token-12345]]",
		"GET HTTPS://API.Example.:443/%761/items":          "https://api.example/v1/items map[X-Key:[token-12345]]",
		"POST https://api.example/v1/admin/users/7":        "https://api.example/v1/admin/users/7 map[X-Key:[admin-12345]]",
		"GET https://api.example/v1/admin/users/7":         "https://api.example/v1/admin/users/7 map[X-Key:[token-12345]]",
		"GET https://me:unused@api.example/v1/items":       "https://api.example/v1/items map[X-Key:[token-12345]]",
		"GET https://bot.example/bot1:unused/getMe":        "https://bot.example/bottoken-12345/getMe",
		"GET https://bot.example/bot/getMe":                "https://bot.example/bottoken-12345/getMe",
		"GET https://bot.example/file/botunused/a.png":     "https://bot.example/file/bottoken-12345/a.png",
		"GET https://maps.example:8443/a?v=2&K%45Y=no&q=1": "https://maps.example:8443/a?v=2&q=1&key=token-12345",
		"GET https://maps.example:8443":                    "https://maps.example:8443/?v=2&key=token-12345",
		"GET https://A.b.files.example/x":                  "https://a.b.files.example/x",
		"GET https://own.files.example/x":                  "https://own.files.example/x map[X-Key:[token-12345]]",
		"PUT https://both.example/x":                       "https://both.example/x",
	} {
		method, address, _ := strings.Cut(given, " ")
		if got := wire(t, g, abi.Request{Method: method, URL: address}); got != want {
			t.Errorf("%s\n got %s\nwant %s", given, got, want)
		}
	}
}

func TestARefusedURLNamesTheRemedy(t *testing.T) {
	g := vendorGrant(t, nil)
	for given, want := range map[string]string{
		"POST https://other.example/x?key=unused": `endpoints: "other_api": {"origin":{"url":"https://other.example"},"methods":["POST"]}`,
		"GET http://api.example/v1/items":         `the endpoint "api" leads to https://api.example`,
		"GET https://api.example:444/v1/items":    "no endpoint at https://api.example:444",
		"GET https://files.example/x":             "no endpoint at https://files.example",
		"GET https://live.example/x":              "no endpoint at https://live.example",
		"GET https://crm.example/x":               `the endpoint "system" needs the setting "system"`,
		"GET https://up.example/x":                `endpoints.uploads has "when": {"uploads":true}`,
		"GET https://api.example/v1/other":        `endpoints.api: "paths": ["/items","/admin","/other"]`,
		"DELETE https://api.example/v1/items":     `endpoints.api: "methods": ["GET","POST","DELETE"]`,
		"GET https://api.example/v1/items/../x":   "no dot segment",
		"GET https://bot.example/unused/getMe":    "start with https://bot.example/bot{any placeholder}",
		"GET https://maps.example:8443/?a;key=b":  `only the host may set the query parameter "key"`,
		"GET https://both.example/x":              `fits both the endpoints "left" and "right"`,
		"GET https://me:unused@a.files.example/x": `{"secret": "token", "endpoint": "files", "header": "Authorization"}`,
		"GET https://*.a.files.example/x":         "has no valid host name",
		"GET /v1/items":                           "must be a URL that starts with https://",
		"GET https://" + strings.Repeat("a", 1e5): "16 KiB",
	} {
		method, address, _ := strings.Cut(given, " ")
		if got := wire(t, g, abi.Request{Method: method, URL: address}); !strings.HasPrefix(got, "refused") || !strings.Contains(got, want) || strings.Contains(got, "unused") {
			t.Errorf("%.80s\n got %s\nwant %s", given, got, want)
		}
	}
	if got := wire(t, g, abi.Request{Target: abi.Target{Path: "/x"}, URL: "https://api.example/v1/items"}); !strings.Contains(got, "not both") {
		t.Errorf("with a target too: %s", got)
	}
}

func TestALibrarysHeaders(t *testing.T) {
	g := vendorGrant(t, nil)
	for _, test := range [][3]string{
		{"https://api.example/v1/items", "authorization", "https://api.example/v1/items map[X-Key:[token-12345]]"},
		{"https://api.example/v1/items", "x-key", "https://api.example/v1/items map[X-Key:[token-12345]]"},
		{"https://a.files.example", "X-Key", "https://a.files.example"},
		{"https://a.files.example", "Accept-Encoding", "https://a.files.example"},
		{"https://a.files.example", "User-Agent", "https://a.files.example map[User-Agent:[value]]"},
		{"https://a.files.example", "Authorization", `"endpoint": "files", "header": "Authorization"}`},
		{"https://a.files.example", "Range", "cannot find a secret in a part of one"},
		{"https://a.files.example", "Upgrade", "(in Go, Call.OpenSocket)"},
		{"https://a.files.example", "X-Bulkhead-Subject", "leave it out"},
	} {
		headers := map[string]string{test[1]: "value"}
		if got := wire(t, g, abi.Request{URL: test[0], Headers: headers}); !strings.HasSuffix(got, test[2]) || len(headers) != 1 {
			t.Errorf("%s to %s: %s", test[1], test[0], got)
		}
	}
}

func TestAMaskedAddressStandsForTheWhole(t *testing.T) {
	g := vendorGrant(t, map[string]any{"system": "https://crm.example/rest/k8s0q2zz?key=x9Kq77ab", "hook": "https://hooks.example/team/T01x9Kq2"})
	const system, hook = "https://crm.example/rest/k8s0q2zz/leads?key=x9Kq77ab&n=1", "https://hooks.example/team/T01x9Kq2/a"
	for given, want := range map[string]string{
		g.public["system"].(string) + "/leads?n=1":                          system,
		"https://crm.example/rest/%5Bredacted%5D/leads?%5Bredacted%5D=&n=1": system,
		"https://crm.example/rest/[redacted]/leads?n=1":                     system,
		g.public["hook"].(string) + "/a":                                    hook,
		"https://hooks.example/team/[redacted]/a":                           hook,
	} {
		if got := wire(t, g, abi.Request{URL: given}); got != want {
			t.Errorf("%s leads to %s", given, got)
		}
	}
	right, wrong := wire(t, g, abi.Request{URL: hook}), wire(t, g, abi.Request{URL: "https://hooks.example/team/T01x9Kq3/a"})
	if right != wrong || !strings.Contains(right, "start with https://hooks.example/[redacted];") {
		t.Errorf("a right guess gives %q, and a wrong one %q", right, wrong)
	}
}

func TestAURLGetsExactlyTheChecksOfATarget(t *testing.T) {
	g := testenv.Must(New(chat, Settings{Secrets: complete}, ""))(t)
	pieces := rapid.SampledFrom([]string{"/", "/v1", "/v1/chat", "/v1/chat/", "..", ".", "a", "é", " ", "%2e", "%2f", "%", `\`, ";", "@"})
	rapid.Check(t, func(r *rapid.T) {
		path := "/" + strings.TrimPrefix(strings.Join(rapid.SliceOfN(pieces, 0, 5).Draw(r, "pieces"), ""), "/")
		method, query := rapid.SampledFrom([]string{"", "get", "POST"}).Draw(r, "method"), "q="+url.QueryEscape(rapid.String().Draw(r, "query"))
		byURL := wire(t, g, abi.Request{Method: method, URL: "https://chat.example/api" + path + "?" + query})
		if byTarget := wire(t, g, abi.Request{Method: method, Target: abi.Target{Endpoint: "api", Path: path, Query: query}}); byURL != byTarget {
			r.Fatalf("the URL gives %s, and the target %s", byURL, byTarget)
		}
	})
}
