package grant

import (
	"flag"
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// A fixed seed makes runs repeatable; -rapid.seed=0 explores.
func init() { _ = flag.Set("rapid.seed", "1") }

// address returns where a request would go, or "" if it is refused. Nothing is sent.
func address(t *testing.T, g *Grant, target abi.Target) string {
	request, err := g.Request(t.Context(), abi.Request{Target: target}, nil, nil)
	if err != nil {
		return ""
	}
	return request.URL.String()
}

func TestPaths(t *testing.T) {
	g := testenv.Must(New(chat, Settings{Secrets: complete}, ""))(t)
	for given, want := range map[string]string{
		"/v1/chat": "/v1/chat", "/v1/chat/": "/v1/chat/", "/v1/%63hat": "/v1/%63hat", "/v1/chat/a%2Fb,%2C": "/v1/chat/a%2Fb,%2C",
		"/v1/chat/é #": "/v1/chat/%C3%A9%20%23", "/v1/chat/a..b": "/v1/chat/a..b",
		"": "", "/v1": "", "v1/chat": "", "/v1/chats": "", "/v1/Chat": "", "/v1%2Fchat": "", "/v1/chat?a": "", "/v1/chat//a": "",
		"/v1/chat/..": "", "/v1/chat/%2E.": "", "/v1/chat/%252e%252e": "", `/v1/chat/..\a`: "", "/v1/chat/..;/a": "",
		"/v1/chat/..%2Fa": "", "/v1/chat/%00": "", "/v1/chat/%": "", "/v1/chat/" + strings.Repeat("a", maxTarget): "",
	} {
		if want != "" {
			want = "https://chat.example/api" + want
		}
		if got := address(t, g, abi.Target{Endpoint: "api", Path: given}); got != want {
			t.Errorf("%.40q leads to %q", given, got)
		}
	}
}

func TestNoReadingOfAnAcceptedPathLeavesItsPrefix(t *testing.T) {
	g, parameters := testenv.Must(New(chat, Settings{Secrets: complete}, ""))(t), regexp.MustCompile(`;[^/]*`)
	pieces := rapid.SampledFrom([]string{"/", "/", "..", ".", "a", "%2e", "%2E%2e", "%252e", "%2f", "%252F", `\`, "%5c", ";", "%3B", "#"})
	rapid.Check(t, func(r *rapid.T) {
		given := "/v1/chat/" + strings.Join(rapid.SliceOfN(pieces, 0, 6).Draw(r, "pieces"), "")
		sent, accepted := strings.CutPrefix(address(t, g, abi.Target{Endpoint: "api", Path: given}), "https://chat.example")
		for decodings := 0; accepted && decodings <= 2; decodings++ {
			for _, reading := range []string{sent, parameters.ReplaceAllString(strings.ReplaceAll(sent, `\`, "/"), "")} {
				if !strings.HasPrefix(path.Clean(reading)+"/", "/api/v1/chat/") {
					r.Fatalf("%q can be read as %q", given, path.Clean(reading))
				}
			}
			if decoded, err := url.PathUnescape(sent); err == nil {
				sent = decoded
			}
		}
	})
}

func TestAPatternAdmitsOnlyItsSubdomains(t *testing.T) {
	g := testenv.Must(New(chat, Settings{Secrets: complete}, ""))(t)
	for host, want := range map[string]string{
		"A.b.files.example.": "https://a.b.files.example", "": "", "files.example": "", "myfiles.example": "",
		"a.files.example.test": "", "a.test/.files.example": "", "a.test#.files.example": "", "a.files.example:22": "", "a@b.files.example": "",
	} {
		if got := address(t, g, abi.Target{Endpoint: "files", Host: host}); got != want {
			t.Errorf("%q leads to %q", host, got)
		}
	}
}

func TestAnEndpointExistsOnlyWhenItsConditionHolds(t *testing.T) {
	for uploads, want := range map[bool]string{false: "", true: "https://up.example?key=" + botToken} {
		g := testenv.Must(New(chat, Settings{Config: map[string]any{"uploads": uploads}, Secrets: complete}, ""))(t)
		if got := address(t, g, abi.Target{Endpoint: "uploads"}); got != want {
			t.Errorf("with uploads %v: %q", uploads, got)
		}
	}
}
