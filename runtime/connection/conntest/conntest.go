// Package conntest gives a test a catalog and a registry on a real
// PostgreSQL database, with no host around them.
//
// A package that uses it needs:
//
//	func TestMain(m *testing.M) { os.Exit(conntest.Main(m)) }
package conntest

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Engine is the sandbox that a package's tests share.
var Engine *sandbox.Engine

// Main runs the tests and returns the exit code.
func Main(m *testing.M) int {
	dir := testenv.Fixture(os.MkdirTemp("", "bulkhead-cache-"))
	defer os.RemoveAll(dir)
	Engine = testenv.Fixture(sandbox.NewEngine(sandbox.Config{CacheDir: filepath.Join(testenv.CacheDir(dir), "machine-code")}))
	defer Engine.Close()
	return postgrestest.Main(m)
}

// Stores are the stores of one fresh database.
type Stores struct {
	DB       *postgres.DB
	Vault    *vault.Vault
	Settings *settings.Store
	Registry *registry.Registry
	Catalog  *catalog.Catalog
	Log      *slog.Logger
}

// Open returns fresh stores. Each manifest is installed as a connector that does nothing.
// Without manifests it compiles no module, so postgrestest.Main will do in place of Main.
func Open(t *testing.T, manifests ...string) *Stores {
	t.Helper()
	db := postgrestest.Open(t)
	v := testenv.Must(vault.Open(t.Context(), db, t.TempDir(), ""))(t)
	s := &Stores{DB: db, Vault: v, Settings: settings.NewStore(db, v), Log: slog.New(slog.NewTextHandler(t.Output(), nil))}
	s.Registry = testenv.Must(registry.New(registry.Config{DB: db, Engine: Engine, Settings: s.Settings, Review: catalog.Reviewer(v), Log: s.Log}))(t)
	s.Catalog = catalog.New(db, v, s.Registry)
	for _, text := range manifests {
		const emptyReply = 0xa0
		wasm := testenv.Must(pack.Pack(wasmtest.Replying([]byte{emptyReply}), testenv.Must(manifest.FromJSON([]byte(text)))(t)))(t)
		testenv.Must(s.Registry.Upload(t.Context(), access.Host, wasm))(t)
	}
	return s
}

// Revision returns the catalog's current revision.
func (s *Stores) Revision(t testenv.T) string {
	t.Helper()
	return testenv.Must(s.Catalog.Revision(context.Background()))(t)
}

// Edit parses an edit, and gives it the current revision. It is enabled unless it says otherwise.
func (s *Stores) Edit(t testenv.T, text string) catalog.Edit {
	t.Helper()
	edit := testenv.Must(catalog.ParseEdit([]byte(text)))(t)
	edit.Revision = s.Revision(t)
	if edit.Enabled == nil {
		edit.Enabled = new(true)
	}
	return edit
}

// Save saves an edit that must succeed.
func (s *Stores) Save(t testenv.T, id, edit string) *catalog.Connection {
	t.Helper()
	saved, _, err := s.Catalog.Save(context.Background(), access.Host, id, s.Edit(t, edit))
	return testenv.Must(saved, err)(t)
}

// Fingerprint returns a saved connection's fingerprint.
func (s *Stores) Fingerprint(t testenv.T, id string) catalog.Fingerprint {
	return testenv.Must(catalog.Get(context.Background(), s.DB, id))(t).Fingerprint
}

// Dump returns all rows of the tables as text, so that a test can tell whether any changed.
func (s *Stores) Dump(t testenv.T, tables ...string) (dump string) {
	t.Helper()
	for _, table := range tables {
		var rows string
		testenv.Check(t, s.DB.Get(&rows, `SELECT coalesce(string_agg(r::text, E'\n' ORDER BY r::text), '') FROM `+table+` r`))
		dump += table + ":\n" + rows + "\n"
	}
	return dump
}

// Start runs a loop until stop is called or the test ends. Both wait for it to return.
func Start(t *testing.T, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		run(ctx)
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return stop
}

// Equal stops the test unless the two values print alike, so an empty slice or map equals a nil one.
func Equal[V any](t testenv.T, what string, got, want V) {
	t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		t.Fatal(fmt.Sprintf("%s: got %s, want %s", what, g, w))
	}
}

// WantFault stops the test unless err is a fault with the code.
func WantFault(t testenv.T, what string, err error, code string) {
	t.Helper()
	if fault.Code(err) != code {
		t.Fatal(fmt.Sprintf("%s: got %v, want the fault %s", what, err, code))
	}
}
