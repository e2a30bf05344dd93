package maintenance_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const gooseTable = `CREATE TABLE goose_db_version (id serial PRIMARY KEY, version_id bigint NOT NULL, is_applied boolean NOT NULL, tstamp timestamp DEFAULT now());
	INSERT INTO goose_db_version (version_id, is_applied) VALUES (0, true);`

func TestAnotherApplicationsDatabaseIsRefused(t *testing.T) {
	t.Parallel()
	for name, schema := range map[string]string{
		"tables":           `CREATE TABLE invoices (id serial)`,
		"one of our names": `CREATE TABLE operators (name text); CREATE TABLE master_key (id int); INSERT INTO master_key VALUES (1)`,
		"goose":            gooseTable + `INSERT INTO goose_db_version (version_id, is_applied) VALUES (1, true)`,
		"another schema":   `CREATE SCHEMA shop; CREATE TABLE shop.invoices (id serial)`,
	} {
		config := host.Config{DataDir: t.TempDir(), DatabaseURL: postgrestest.EmptyURL(t), MasterKey: testKey(7), PublicURL: "http://127.0.0.1:1"}
		db := postgrestest.Connect(t, config.DatabaseURL)
		db.MustExec(schema)
		var before, after int
		testenv.Check(t, db.Get(&before, `SELECT count(*) FROM pg_class`))

		h, started := host.Open(t.Context(), config)
		if started == nil {
			h.Close()
		}
		_, restored := host.Restore(t.Context(), config, releaseArchive(t, nil), host.RestoreOptions{})
		_, backedUp := host.Backup(t.Context(), config, filepath.Join(t.TempDir(), "backup"), host.BackupOptions{})
		rotated := host.RotateKey(t.Context(), config, testKey(8), func(host.Rotation) {})
		for i, err := range []error{started, restored, backedUp, rotated, host.WithOperators(t.Context(), config, func(*operator.Store) error { return nil })} {
			if err == nil || !strings.Contains(err.Error(), "another application") || !strings.Contains(err.Error(), "CREATE DATABASE") {
				t.Errorf("%s, command %d: %v", name, i, err)
			}
		}
		if testenv.Check(t, db.Get(&after, `SELECT count(*) FROM pg_class`)); after != before {
			t.Errorf("%s: %d relations were added", name, after-before)
		}
	}
}

func TestADatabaseWithNoOtherApplicationInTheWayIsAccepted(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ schema, parameters string }{
		{gooseTable + `CREATE TABLE spatial_things (id int); ALTER EXTENSION plpgsql ADD TABLE spatial_things`, ""},
		{gooseTable + `CREATE TABLE operators (id serial); CREATE SCHEMA bulkhead`, "&search_path=bulkhead"},
	} {
		url := postgrestest.EmptyURL(t)
		postgrestest.Connect(t, url).MustExec(c.schema)
		hosttest.Start(t, func(config *host.Config) { config.DatabaseURL = url + c.parameters }).Operator("ada", "admin")
	}
}

func TestAHostBesideForeignTablesRunsAndBacksUpOnlyItsOwn(t *testing.T) {
	t.Parallel()
	url := postgrestest.EmptyURL(t)
	db := postgrestest.Connect(t, url)
	testenv.Check(t, db.MigrateTo(t.Context(), 8))
	testenv.Must(vault.Open(t.Context(), db, "", testKey(7)))(t)
	db.MustExec(`CREATE TABLE invoices (id serial PRIMARY KEY, note text); INSERT INTO invoices (note) VALUES ('not ours');
		INSERT INTO goose_db_version (version_id, is_applied) VALUES (20240101120000, true)`)
	h := hosttest.Start(t, func(c *host.Config) { c.DatabaseURL = url })
	h.Operator("ada", "admin")
	path := backUp(t, h.Config)
	if plain := unsealed(t, path, h.Config.MasterKey); strings.Contains(plain, "invoices") || !strings.Contains(plain, "ada") {
		t.Errorf("the archive holds:\n%s", plain)
	}
	restoreAndRelease(t, path, func(*host.Config) {}).Get("/admin/api/operators").Has("ada")
}

func TestAReleaseArchiveWithForeignTablesRestoresOurs(t *testing.T) {
	t.Parallel()
	path := releaseArchive(t, strings.NewReplacer(
		`"sequences":{`, `"sequences":{"invoices_id_seq":1,`, `{"end":28}`, `{"table":"invoices"}`+"\n"+`{"row":"(1)"}`+"\n"+`{"end":29}`))
	config := host.Config{DataDir: t.TempDir(), DatabaseURL: postgrestest.EmptyURL(t), MasterKey: testKey(7)}
	restored := testenv.Must(host.Restore(t.Context(), config, path, host.RestoreOptions{}))(t)
	testenv.Check(t, host.Release(t.Context(), config, restored.Code))
	if notes := strings.Join(restored.Notes, "\n"); !strings.Contains(notes, "invoices") {
		t.Errorf("the notes do not name the foreign table: %s", notes)
	}
	hosttest.Start(t, func(c *host.Config) { c.DatabaseURL = config.DatabaseURL }).Get("/admin/api/clients/shop").Is("name", "Shop")
}
