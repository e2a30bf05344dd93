package pack

import (
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

func TestDescribe(t *testing.T) {
	c := Describe(bot(t), map[string]any{"api_base": "https://own.example"})
	want := `Sends POST requests to https://own.example, only under /getMe, /getUpdates, /sendMessage, /setWebhook.
Sends GET requests to https://own.example.
The secret "token" goes to https://own.example in the path, as /bot<secret>.
The secret "token" goes to https://own.example in the path, as /file/bot<secret>.
The secret "hook_token", which the host makes, goes to https://own.example in the JSON field /secret_token, only for /setWebhook.
This connection's webhook address goes to https://own.example in the JSON field /url, only for /setWebhook.
Receives POST webhooks that carry the secret "hook_token" in X-Secret-Token, when mode is webhook.
Reads and sends its own connection's messages.
Can pass on people's answers to approval prompts.`
	if got := strings.Join(slices.Concat(c.Network, c.Secrets, c.Inbound, c.Features), "\n"); got != want {
		t.Errorf("got\n%s", got)
	}
	if got := Describe(bot(t), nil).Network[1]; got != `Sends GET requests to https://api.example.com (or the address that you set as "api_base").` {
		t.Errorf("with no connection: %s", got)
	}
}

func TestWidens(t *testing.T) {
	api := func(change func(*abi.Endpoint)) func(*abi.Manifest) {
		return func(m *abi.Manifest) {
			e := m.Endpoints["api"]
			change(&e)
			m.Endpoints["api"] = e
		}
	}
	for want, change := range map[string]func(*abi.Manifest){
		"to https://new.example":       api(func(e *abi.Endpoint) { e.Origin = abi.Origin{URL: "https://new.example"} }),
		"POST, PUT":                    api(func(e *abi.Endpoint) { e.Methods = append(e.Methods, "PUT") }),
		"/logOut":                      api(func(e *abi.Endpoint) { e.Paths = append(e.Paths, "/logOut") }),
		`you set as "api_base").`:      api(func(e *abi.Endpoint) { e.Paths = nil }),
		"Opens a WebSocket":            func(m *abi.Manifest) { m.Endpoints["live"] = abi.Endpoint{Socket: abi.WebSocket} },
		"only for /sendMessage":        func(m *abi.Manifest) { m.Credentials[2].Request = "/sendMessage" },
		"a value of its own where":     func(m *abi.Manifest) { m.Credentials = m.Credentials[:3] },
		"without verification":         func(m *abi.Manifest) { m.Webhook.Verify = abi.Verify{None: true} },
		"secrets are now: hook_token.": func(m *abi.Manifest) { delete(manifest.Properties(m)["token"], "writeOnly") },
		`default of "api_base"`:        func(m *abi.Manifest) { manifest.Properties(m)["api_base"]["default"] = "https://new.example" },
		`default of "mode"`:            func(m *abi.Manifest) { manifest.Properties(m)["mode"]["default"] = "webhook" },
		"as tools":                     func(m *abi.Manifest) { m.Tools = &abi.Tools{Endpoint: "api"} },
		"128 MiB of memory":            func(m *abi.Manifest) { m.Limits = &abi.Limits{MemoryMiB: 128} },
	} {
		next := bot(t)
		change(next)
		if got := Widens(bot(t), next); !strings.Contains(strings.Join(got, "\n"), want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}

	renamed := bot(t)
	renamed.Credentials[0].Secret = "key"
	if got := Widens(bot(t), renamed); len(got) != 1 || !strings.HasPrefix(got[0], `The secret "key" goes to`) {
		t.Errorf("a credential with another secret: %q", got)
	}

	narrow := bot(t)
	narrow.Version, narrow.Channel.Approvals, narrow.Limits = "2.0.0", false, &abi.Limits{MemoryMiB: 32}
	api(func(e *abi.Endpoint) { e.Paths = e.Paths[1:] })(narrow)
	if got := Widens(bot(t), narrow); len(got) > 0 {
		t.Errorf("a narrower version widens: %q", got)
	}
	if got := Widens(narrow, bot(t)); len(got) != 3 || got[1] != approvalsSentence {
		t.Errorf("going back: %q", got)
	}
}

func TestACaptureWidensWhenItComesAndWhenItGoes(t *testing.T) {
	capturing := bot(t)
	capturing.Captures = []abi.Capture{{Webhook: true, JSON: "/ticket", TTLS: 60, Spend: []abi.Spend{{Endpoint: "files", Query: "t"}}}}
	described := Describe(capturing, nil).Secrets
	want := described[len(described)-1]
	if !strings.Contains(want, `"/ticket" from webhooks`) || !slices.Equal(Widens(bot(t), capturing), []string{want}) {
		t.Errorf("described as %q, and widens by %q", want, Widens(bot(t), capturing))
	}
	if got := Widens(capturing, bot(t)); !slices.Equal(got, []string{"The connector would see a value, since this no longer holds: " + want}) {
		t.Errorf("dropping it: %q", got)
	}
}
