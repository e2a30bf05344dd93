package approval_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/sessiontest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestTheApprovalsOfSchema8KeepTheirStatusAndCard(t *testing.T) {
	keys, ctx := sessiontest.New(t).Vault, t.Context()
	db := postgrestest.Connect(t, postgrestest.EmptyURL(t))
	insert := func(id string, status approval.Status) {
		testenv.Must(db.ExecContext(ctx, `
			INSERT INTO approvals (id, kind, queued, authority, session, run, asked_by, tool, card, handle, status, expires_at)
			VALUES ($1, 'tool', true, 'participant', '', '', 'sam', 'refund', $2, '', $3, now() + interval '1 hour')`,
			id, keys.Seal([]byte(`{"arguments":{"id":7},"notes":[]}`), "approval", id), status))(t)
	}
	statuses := []approval.Status{approval.Pending, approval.Approved, approval.Denied, approval.Expired}
	testenv.Check(t, db.MigrateTo(ctx, 8))
	for _, status := range statuses {
		insert(string(status), status)
	}
	testenv.Check(t, db.Migrate(ctx))
	insert("by the older binary", approval.Pending)
	store := approval.NewStore(db, keys, catalog.New(db, keys, nil))
	for _, status := range statuses {
		if a := testenv.Must(store.Shown(ctx, ada, string(status)))(t); a.Status != status || string(a.Arguments) != `{"id":7}` {
			t.Errorf("the %s approval opens as %+v", status, a)
		}
	}
}
