package maintenance_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// wantStoredDefault reads the retention as a binary of schema 8 does, which without a row deletes by its own default.
func wantStoredDefault(t *testing.T, url string) {
	t.Helper()
	var value []byte
	var stored maintenance.Retention
	testenv.Check(t, postgrestest.Connect(t, url).Get(&value, `SELECT value FROM settings WHERE name = 'retention/' AND revision <> $1`, settings.Unset))
	if testenv.Check(t, json.Unmarshal(value, &stored)); stored != (maintenance.Retention{Logs: 14}) {
		t.Errorf("the stored retention is %s", value)
	}
}

func TestTheDefaultRetentionIsStoredAsNobodysChoice(t *testing.T) {
	h, bot := startWithBot(t)
	wantStoredDefault(t, h.Config.DatabaseURL)
	h.Get("/admin/api/audit").Lacks("retention")
	h.Get("/admin/api/retention").Is("revision", settings.Unset).Lacks("default")

	edit := object{"revision": settings.Unset, "messages_days": 30, "files_days": 0, "runs_days": 0, "logs_days": 3, "audit_days": 0}
	h.Put("/admin/api/retention", edit).Want(200)
	h.Put("/admin/api/retention", edit).Fault(409, "stale_revision")
	h.Get("/admin/api/audit").Has(`"changed":[{"field":"logs_days","from":14,"to":3},{"field":"messages_days","from":0,"to":30}]`)

	h.SQL(`UPDATE chats SET vpn = true WHERE id = $1`, bot.Chat("a"))
	restored, _ := restoreHeld(t, backUp(t, h.Config), func(*host.Config) {})
	restored.Stop()
	listed := fmt.Sprint(testenv.Must(host.DropRestored(t.Context(), restored.Config, "retention", nil))(t))
	wantStoredDefault(t, restored.Config.DatabaseURL)
	if strings.Contains(listed, "logs_days") || !strings.Contains(listed, "VPN without a profile") {
		t.Errorf("what came back: %s", listed)
	}
}

func TestARestoreOfAnOlderArchiveStoresTheDefaultRetention(t *testing.T) {
	t.Parallel()
	target := host.Config{DataDir: t.TempDir(), DatabaseURL: postgrestest.EmptyURL(t), MasterKey: testKey(7)}
	testenv.Must(host.Restore(t.Context(), target, releaseArchive(t, nil), host.RestoreOptions{}))(t)
	wantStoredDefault(t, target.DatabaseURL)
}
