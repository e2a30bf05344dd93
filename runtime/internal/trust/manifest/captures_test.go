package manifest

import (
	"errors"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

func TestEachRefusedCaptureNamesItsKey(t *testing.T) {
	capturing := strings.Replace(bot, `"generated": ["hook_token"]`, `"generated": ["hook_token", "key"], "captures": [
		{"endpoint": "api", "json": "/ticket", "seal": "key", "ttl_s": 60, "spend": [{"endpoint": "files", "path": "/a/*/{}"}]}]`, 1)
	load(t, capturing)
	for _, test := range [][3]string{
		{"captures.0", `"json": "/ticket"`, `"json": "/ticket", "webhook": true`},
		{"captures.0.json", `"/ticket"`, `""`},
		{"captures.0.form", `"json": "/ticket"`, `"form": "ticket"`},
		{"captures.0.seal", `"seal": "key"`, `"seal": "token"`},
		{"captures.0.seal", `"seal": "key"`, `"seal": "hook_token"`},
		{"captures.0.ttl_s", `60`, `0`},
		{"captures.0.spend", `{"endpoint": "files", "path": "/a/*/{}"}`, ``},
		{"captures.0.spend.0.endpoint", `"files", "path":`, `"other", "path":`},
		{"captures.0.spend.0.path", `/a/*/{}`, `/a/*`},
		{"captures.0.spend.0.path", `/a/*/{}`, `/a/x{}`},
	} {
		_, err := FromJSON([]byte(strings.Replace(capturing, test[1], test[2], 1)))
		if refusal, ok := errors.AsType[*fault.Error](err); !ok || refusal.Field != test[0] {
			t.Errorf("with %s: got %v, want a refusal of %s", test[2], err, test[0])
		}
	}
}
