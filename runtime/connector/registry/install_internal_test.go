package registry

import (
	"maps"
	"slices"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestABundledVersionMayAddOnlyAReadWhereItsSecretAlreadyGoes(t *testing.T) {
	slack := testenv.Must(pack.Bundled())(t)["slack"].Manifest
	accepted := *slack
	accepted.Endpoints = maps.Clone(slack.Endpoints)
	delete(accepted.Endpoints, "threads")
	accepted.Credentials = slices.DeleteFunc(slices.Clone(slack.Credentials), func(c abi.Credential) bool { return c.Endpoint == "threads" })
	if bundleWidens(&accepted, slack) {
		t.Error("reading threads waits for an operator")
	}
	for name, change := range map[string]func(*abi.Manifest, *abi.Endpoint){
		"a write":        func(_ *abi.Manifest, e *abi.Endpoint) { e.Methods = []string{"GET", "POST"} },
		"every path":     func(_ *abi.Manifest, e *abi.Endpoint) { e.Paths = nil },
		"another origin": func(_ *abi.Manifest, e *abi.Endpoint) { e.Origin = abi.Origin{URL: "https://example.com"} },
		"another secret": func(m *abi.Manifest, _ *abi.Endpoint) {
			m.Credentials = append(slices.Clone(m.Credentials), abi.Credential{Secret: "signing_secret", Endpoint: "threads", Query: "key"})
		},
	} {
		next, endpoint := *slack, slack.Endpoints["threads"]
		change(&next, &endpoint)
		next.Endpoints = maps.Clone(slack.Endpoints)
		if next.Endpoints["threads"] = endpoint; !bundleWidens(&accepted, &next) {
			t.Errorf("%s does not wait for an operator", name)
		}
	}
}
