package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestTheOverviewSaysWhyNobodyIsAnswered(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.OpenBot("desk", nil)
	h.OpenBot("thrifty", nil)
	h.SQL(`INSERT INTO token_usage SELECT *, (now() AT TIME ZONE 'UTC')::date, 4999999, (id = 'desk')::int FROM unnest('{desk,thrifty,""}'::text[]) id`)
	locker := h.Runtime.DB.MustBegin()
	defer locker.Rollback() //nolint:errcheck // It has ended, unless the test has failed.
	locker.MustExec(`LOCK TABLE invocations, guest_time`)
	// The page asks again every ten seconds, and on a slow machine its waiting requests time out too.
	b.ExpectRefusals(503)
	b.Open("/")
	b.See("#figures", "Waiting for a person\n\nLoading…\n\nNow\n\nLoading…")
	b.See("#unready", "is locked by PostgreSQL process")
	b.Check("overview-locked")
	testenv.Check(t, locker.Rollback())

	b.See("#spent", "today's tokens: desk. ")
	b.SeeNo("#figures", "Loading")
	b.SeeNo("main", "not ready")
	b.Check("overview-spent")
	b.Click("Raise the limit")
	b.See("h1", "Model")
}
