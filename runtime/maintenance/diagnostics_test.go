package maintenance_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestABackupLeavesOutTracesAndCrashedInputs(t *testing.T) {
	t.Parallel()
	const alerts = "/admin/api/connections/alerts"
	h := hosttest.Start(t)
	manifest := `{"abi": 1, "id": "brittle", "version": "1.0.0", "channel": {}, "webhook": {"verify": "none"}}`
	h.Post("/admin/api/connectors", hosttest.Pack(hosttest.CrashingAfterOpen(), manifest)).Want(201)
	h.Connect("alerts", object{"plugin": "brittle"})
	h.Put(alerts+"/trace", object{}).Want(200)
	h.As("").Post("/hooks/alerts", "a stranger's words").Want(502)
	h.WaitFor(alerts+"/crashes", "crashes.#", "1")
	h.WaitFor(alerts+"/trace", "lines.#", "1")
	h.Stop()

	restored := restoreAndRelease(t, backUp(t, h.Config), func(*host.Config) {})
	restored.Get(alerts+"/crashes").Is("crashes.#", "0")
	restored.Get(alerts+"/trace").Is("lines.#", "0", "seconds_left", "0")
}
