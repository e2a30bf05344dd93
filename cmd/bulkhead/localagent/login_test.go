package localagent

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/route"
)

func TestTokensGoOnlyOverHTTPSOrToLoopback(t *testing.T) {
	for given, want := range map[string]string{
		" https://hub.example/ ": "https://hub.example", "http://localhost:8080//": "http://localhost:8080", "http://[::1]:8080": "http://[::1]:8080",
		"http://hub.example": "", "http://127.0.0.1.hub.example": "", "hub.example": "", "https:hub.example": "",
	} {
		got, err := ParseSettings(fmt.Appendf(nil, `{"hubUrl": %q, "clientAppId": " shop", "workspace": "orders\n", "connectionName": "Work "}`, given))
		if want == "" && (err == nil || !strings.Contains(err.Error(), "hubUrl")) {
			t.Errorf("%q: got %v, want a refusal that names the key", given, err)
		} else if want != "" && (err != nil || got != route.ConnectionSettings{HubURL: want, ClientAppID: "shop", Route: "orders", ConnectionName: "Work"}) {
			t.Errorf("%q: got %+v, %v", given, got, err)
		}
	}
}
