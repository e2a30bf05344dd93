package postgres_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
)

func TestMain(m *testing.M) { os.Exit(postgrestest.Main(m)) }

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("want an error with %q, got %v", text, err)
		}
	}
}

// The library pins each release's digest, so no archive that a test can make is accepted.
func TestADownloadThatIsNotTheReleaseIsRefused(t *testing.T) {
	paths := make(chan string, 8)
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		paths <- r.URL.Path
		fmt.Fprint(w, "not the release")
	}))
	defer mirror.Close()
	downloads := t.TempDir()
	_, err := postgres.StartCluster(t.Context(), postgres.ClusterConfig{Dir: t.TempDir(), BinDirs: []string{}, DownloadURL: mirror.URL, DownloadDir: downloads})
	wantError(t, err, "is not installed", "DATABASE_URL")
	if left, _ := filepath.Glob(filepath.Join(downloads, "*", "*")); len(paths) == 0 || !strings.HasSuffix(<-paths, ".tar.gz") || len(left) > 0 {
		t.Errorf("the mirror was not asked for an archive, or this was kept: %v", left)
	}
}

func TestADataDirectoryServesOneHost(t *testing.T) {
	dir := t.TempDir()
	release, err := postgres.LockDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	_, err = postgres.LockDir(dir)
	wantError(t, err, "already using", "--data")
}

func TestReplicasMigrateTogetherAndAnOlderBinaryIsRefused(t *testing.T) {
	url := postgrestest.EmptyURL(t)
	var starting sync.WaitGroup
	failures := make([]error, 3)
	for i := range failures {
		db := postgrestest.Connect(t, url)
		starting.Go(func() { failures[i] = db.Migrate(t.Context()) })
	}
	starting.Wait()
	db := postgrestest.Connect(t, url)
	if err := errors.Join(append(failures, db.RequireCurrent(t.Context()))...); err != nil {
		t.Fatal(err)
	}
	db.MustExec(`UPDATE schema_compatibility SET oldest_binary = $1`, postgres.NewestMigration()+1)
	wantError(t, db.Migrate(t.Context()), "a newer Bulkhead")
}

func TestABrokenAddressIsRefusedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{"postgres://me:hunter2#x@127.0.0.1:1/db", "postgres://me:hunter2/x@127.0.0.1:1/db", "mysql://me:hunter2@127.0.0.1:1/db", "postgres://me:hunter2@127.0.0.1:1/db"} {
		if _, err := postgres.Open(t.Context(), url); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestEveryServerOfTheURLIsAmongItsAddresses(t *testing.T) {
	db := postgrestest.Connect(t, postgrestest.URL(t)+",127.0.0.1&port=5432,1")
	if got := fmt.Sprint(db.Addresses(t.Context())); got != "[0.0.0.0:1]" {
		t.Errorf("got %s, want the second server", got)
	}
}
