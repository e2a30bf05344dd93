package messages

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestWhichEntriesAreStuck(t *testing.T) {
	f := setupOutbox(t)
	stuck := func() (ids []int64) {
		testenv.Check(t, f.DB.Select(&ids, `SELECT id FROM outbox WHERE `+StuckSQL+` ORDER BY id`))
		return ids
	}
	tried, behind, old, fresh := f.send("room", "a"), f.send("room", "b"), f.send("hall", "c"), f.send("yard", "d")
	conntest.Equal(t, "at first", stuck(), nil)
	f.DB.MustExec(`UPDATE outbox SET tries = 1 WHERE id = $1`, tried)
	f.DB.MustExec(`UPDATE outbox SET created_at = now() - interval '2 minutes' WHERE id = $1`, old)
	conntest.Equal(t, "after a failure and a wait", stuck(), []int64{tried, behind, old})
	f.DB.MustExec(`UPDATE connections SET enabled = false`)
	conntest.Equal(t, "on a disabled connection", stuck(), []int64{tried, behind, old, fresh})
}
