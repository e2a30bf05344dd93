package web_test

import (
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestThePanelOfAHeldHostSaysWhatToDo(t *testing.T) {
	t.Parallel()
	original := hosttest.Start(t)
	original.Operator("ann", "admin")
	path := filepath.Join(t.TempDir(), "backup")
	testenv.Must(host.Backup(t.Context(), original.Config, path, host.BackupOptions{}))(t)
	var restored host.Restored
	h := hosttest.Start(t, func(c *host.Config) {
		c.DatabaseURL = hosttest.Database(t)
		restored = testenv.Must(host.Restore(t.Context(), *c, path, host.RestoreOptions{}))(t)
	})
	b := browsertest.Start(t, h.URL)
	b.ExpectRefusal(503)
	b.Open("/connections")
	b.See("main", "This host is held", "bulkhead hold show")
	b.Check("held")
	testenv.Check(t, host.Release(t.Context(), h.Config, restored.Code))
	h.WaitFor("/readyz", "status", "ready")
	b.Click("Check again")
	b.See("main", "Sign in")
}
