package postgres_test

import (
	"slices"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// A table that ReadSchema missed would be missing from every backup.
func TestEverythingThatTheMigrationsCreateIsKnownAsOurs(t *testing.T) {
	db := postgrestest.Open(t)
	var all []string
	testenv.Check(t, db.Select(&all, `
		SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind NOT IN ('i', 'c') AND relname NOT LIKE 'goose%' ORDER BY relkind DESC, 1`))
	db.MustExec(`CREATE TABLE invoices (id serial); CREATE SEQUENCE invoice_numbers`)
	schema := testenv.Must(postgres.ReadSchema(t.Context(), db))(t)
	if own := slices.Concat(schema.Tables, schema.Sequences); !slices.Equal(own, all) {
		t.Errorf("ours are\n%v\nand the migrations create\n%v", own, all)
	}

	// After a rollback, the binary does not know the migration that made a table.
	db.MustExec(`ALTER TABLE guest_time RENAME TO added_later`)
	if schema = testenv.Must(postgres.ReadSchema(t.Context(), db))(t); !slices.Contains(schema.Tables, "added_later") {
		t.Errorf("a newer binary's table is not among %v", schema.Tables)
	}
}
