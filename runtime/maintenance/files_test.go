package maintenance_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestALargeFileIsBackedUpAndExpiresWhole(t *testing.T) {
	h, _ := startWithBot(t)
	content := strings.Repeat("large ", messages.ChunkSize/4)
	h.Post("/api/v1/files?name=large.txt", content).Want(201)
	h.SQL(`INSERT INTO files (id, name, media_type) VALUES ('cut off by a crash', 'a', 'text/plain'); INSERT INTO file_chunks VALUES ('cut off by a crash', 0, 'start')`)
	wantChunks := func(database, want string) {
		t.Helper()
		var got string
		testenv.Check(t, postgrestest.Connect(t, database).Get(&got, `SELECT coalesce(string_agg(data, '' ORDER BY start), '') FROM file_chunks`))
		if got != want {
			t.Errorf("the chunks hold %d bytes, want %d", len(got), len(want))
		}
	}
	age(t, h)
	sweep(t, h)
	wantChunks(h.Config.DatabaseURL, content)

	path, target := filepath.Join(t.TempDir(), "backup"), host.Config{DataDir: t.TempDir(), DatabaseURL: hosttest.Database(t), MasterKey: h.Config.MasterKey}
	testenv.Must(host.Backup(t.Context(), h.Config, path, host.BackupOptions{}))(t)
	testenv.Must(host.Restore(t.Context(), target, path, host.RestoreOptions{}))(t)
	wantChunks(target.DatabaseURL, content)

	keepAWeek(h)
	testenv.Eventually(t, "the file has expired", func() bool { return strings.Contains(h.Get("/admin/api/audit").Body, `"older_than_days":7`) })
	wantChunks(h.Config.DatabaseURL, "")
}
