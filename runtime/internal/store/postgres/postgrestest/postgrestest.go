// Package postgrestest gives tests real PostgreSQL databases, from the same
// private cluster that the host runs. It never reads DATABASE_URL.
//
// A package that calls Open or URL needs:
//
//	func TestMain(m *testing.M) { os.Exit(postgrestest.Main(m)) }
package postgrestest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const template = "migrated"

// shared is the test binary's cluster, started when a test first needs it.
var shared struct {
	dir       string
	cluster   *postgres.Cluster
	admin     *postgres.DB
	databases atomic.Int64
}

// Main runs the tests, removes the cluster if they started it, and returns the exit code.
func Main(m *testing.M) int {
	var err error
	if shared.dir, err = os.MkdirTemp("", "bulkhead-test-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(shared.dir)
	code := m.Run()
	if shared.admin != nil {
		shared.admin.Close()
	}
	if shared.cluster != nil {
		shared.cluster.Stop()
	}
	return code
}

// Config returns the settings for a test's cluster in dir. Where PostgreSQL is
// not installed, all tests share one download.
func Config(dir string) postgres.ClusterConfig {
	cache, err := os.UserCacheDir()
	if err != nil || os.Geteuid() == 0 {
		return postgres.ClusterConfig{Dir: dir} // root's downloads are shared already
	}
	return postgres.ClusterConfig{Dir: dir, DownloadDir: filepath.Join(cache, "bulkhead-test-postgres")}
}

var startShared = sync.OnceValue(func() (err error) {
	ctx := context.Background()
	if shared.cluster, err = postgres.StartCluster(ctx, Config(shared.dir)); err != nil {
		return err
	}
	if shared.admin, err = postgres.Open(ctx, shared.cluster.URL()); err != nil {
		return err
	}
	if _, err := shared.admin.ExecContext(ctx, "CREATE DATABASE "+template); err != nil {
		return err
	}
	db, err := postgres.Open(ctx, sharedURL(template))
	if err != nil {
		return err
	}
	defer db.Close()
	if err := db.Migrate(ctx); err != nil {
		return err
	}
	// Most tests install a module, and compressing it is slow.
	_, err = db.ExecContext(ctx, "ALTER TABLE connector_versions ALTER COLUMN module SET STORAGE EXTERNAL")
	return err
})

func sharedURL(database string) string {
	return strings.Replace(shared.cluster.URL(), "/postgres?", "/"+database+"?", 1)
}

// URL returns the address of a fresh, migrated database.
func URL(t testing.TB) string {
	t.Helper()
	return create(t, template)
}

// EmptyURL returns the address of a fresh database with no tables.
func EmptyURL(t testing.TB) string {
	t.Helper()
	return create(t, "template0")
}

// create makes a database from a template. It is removed with the cluster, since dropping it would force a checkpoint.
func create(t testing.TB, from string) string {
	t.Helper()
	if shared.dir == "" {
		t.Fatal("this package's TestMain must call postgrestest.Main")
	}
	testenv.Check(t, startShared())
	name := fmt.Sprintf("test_%d", shared.databases.Add(1))
	testenv.Must(shared.admin.Exec("CREATE DATABASE " + name + " TEMPLATE " + from))(t)
	return sharedURL(name)
}

// Open returns a fresh, migrated database, which is closed when the test ends.
func Open(t testing.TB) *postgres.DB {
	t.Helper()
	return Connect(t, URL(t))
}

// Connect opens a pool on url, as another replica would, until the test ends.
func Connect(t testing.TB, url string) *postgres.DB {
	t.Helper()
	db := testenv.Must(postgres.Open(t.Context(), url))(t)
	t.Cleanup(func() { db.Close() })
	return db
}

// Cluster is a server for one test alone, which the test may stop and start.
type Cluster struct {
	*postgres.Cluster
	t   testing.TB
	dir string
}

// NewCluster starts a cluster with a migrated database, and stops it when the test ends.
func NewCluster(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{t: t, dir: t.TempDir()}
	c.Start()
	t.Cleanup(func() { c.Stop() })
	db := Connect(t, c.URL())
	defer db.Close()
	testenv.Check(t, db.Migrate(t.Context()))
	return c
}

// Start starts the cluster again after Stop, at the same URL.
func (c *Cluster) Start() {
	c.t.Helper()
	c.Cluster = testenv.Must(postgres.StartCluster(c.t.Context(), Config(c.dir)))(c.t)
}
