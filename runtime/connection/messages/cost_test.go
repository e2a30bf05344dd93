package messages

import (
	"math"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// A table that has just grown has no statistics yet, and the planner then takes it for small.
func TestAPageOfConversationsReadsNoOthers(t *testing.T) {
	t.Parallel()
	db := postgrestest.Connect(t, postgrestest.EmptyURL(t))
	testenv.Check(t, db.Migrate(t.Context()))
	const listed, stored = 20, 2000
	db.MustExec(`ALTER TABLE conversations SET (autovacuum_enabled = off)`)
	db.MustExec(`INSERT INTO conversations (connection, conversation_id, last_id, last_text) SELECT 'desk~1', n, n, '' FROM generate_series(1, $1) n`, stored)
	db.MustExec(`INSERT INTO conversation_moves (connection_key, from_id, to_id) SELECT 1, 'was ' || n, n FROM generate_series(1, $1, 2) n`, stored)
	for _, statistics := range []string{"none", "fresh"} {
		tx := db.MustBegin()
		read := func() (rows int) {
			testenv.Check(t, tx.Get(&rows, `SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'conversations%'`))
			return rows
		}
		before := read()
		var rows []conversationRow
		testenv.Check(t, tx.Select(&rows, conversationsSQL(`conversations`), math.MaxInt64, listed, "", "", access.Unlimited.Connections, ""))
		if count := read() - before; len(rows) != listed || count < listed || count > stored+10*listed {
			t.Errorf("statistics %s: listing %d conversations read %d rows", statistics, len(rows), count)
		}
		testenv.Check(t, tx.Rollback())
		db.MustExec(`ANALYZE`)
	}
}
