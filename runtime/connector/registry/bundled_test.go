package registry_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAnUpgradeOfTheHostActivatesItsBundledVersionUnlessThatReachesFurther(t *testing.T) {
	for name, c := range map[string]struct {
		makeEarlier func(*abi.Manifest)
		stays       bool
	}{
		"other rules for signatures": {func(m *abi.Manifest) { m.Webhook.Verify.Proofs = m.Webhook.Verify.Proofs[3:] }, false},
		"no approvals":               {func(m *abi.Manifest) { m.Channel.Approvals = false }, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, manifest := hosttest.Start(t), testenv.Must(pack.Bundled())(t)["webhook"].Manifest
			// The bundles are shared, and a round through a module copies the manifest.
			m := testenv.Must(pack.Inspect(testenv.Must(pack.Pack(wasmtest.Replying([]byte{0xa0}), manifest))(t)))(t)
			c.makeEarlier(m)
			m.Version = "0.0.1"
			earlier := h.Post(path+"?activate=false", testenv.Must(pack.Pack(wasmtest.Replying([]byte{0xa0}), m))(t)).Want(201).Text("digest")
			h.SQL(`DELETE FROM connector_versions WHERE digest <> $1`, earlier)
			h.SQL(`INSERT INTO connector_bundles (source, digest) VALUES ('an earlier binary', $1)`, earlier)
			h.SQL(`UPDATE connector_versions SET active = true`)

			h = h.Restart()
			h.Connect("hooks", hosttest.WebhookConnection(""))
			if version := h.Get("/admin/api/connections/hooks").Text("version"); (version == m.Version) != c.stays {
				t.Errorf("the connection runs %s", version)
			}
		})
	}
}
