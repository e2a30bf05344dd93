package maintenance_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestARotationBeforeTheUpgradeSaysToStartTheHost(t *testing.T) {
	t.Parallel()
	config := host.Config{DataDir: t.TempDir(), DatabaseURL: postgrestest.EmptyURL(t)}
	db := postgrestest.Connect(t, config.DatabaseURL)
	testenv.Check(t, db.MigrateTo(t.Context(), 8))
	testenv.Must(vault.Open(t.Context(), db, config.DataDir, ""))(t)
	if err := host.RotateKey(t.Context(), config, "", func(host.Rotation) {}); err == nil || !strings.Contains(err.Error(), "`bulkhead serve`") {
		t.Errorf("the refusal is %v", err)
	}
}

func TestARotationLeavesNoSpareKey(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, keyFile)
	wantNone := func(pattern string) {
		t.Helper()
		if left := testenv.Must(filepath.Glob(filepath.Join(h.Config.DataDir, pattern)))(t); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	}
	h.WaitFor("/admin/api/replicas", "replicas.#", "1")
	if err := host.RotateKey(t.Context(), h.Config, "", func(host.Rotation) {}); err == nil || !strings.Contains(err.Error(), "a host is running") {
		t.Fatalf("under a running host: %v", err)
	}
	wantNone("*.next")

	h.Stop()
	write(t, filepath.Join(h.Config.DataDir, ".master.key-123"), testKey(8))
	write(t, filepath.Join(h.Config.DataDir, vault.RetiredDir, ".master.key-456"), testKey(8))
	rotate(t, h.Config, "")
	wantNone(".master.key-*")
	wantNone("*/.master.key-*")
}
