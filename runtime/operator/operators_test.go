package operator_test

import (
	"os"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(postgrestest.Main(m)) }

func TestAddingATakenNameLeavesItsAccountAlone(t *testing.T) {
	ctx, db := t.Context(), postgrestest.Open(t)
	store := operator.NewStore(db, "")
	password := testenv.Must(store.Add(ctx, "ann", access.Viewer))(t)

	if _, err := store.Add(ctx, " Ann ", access.Admin); fault.Code(err) != "already_exists" {
		t.Fatalf("adding the name again gave %v, want the fault already_exists", err)
	}
	cookie := testenv.Must(store.SignIn(ctx, operator.Login{Name: "ann", Password: password}, "127.0.0.1"))(t)
	if role := testenv.Must(store.ByCookie(ctx, cookie))(t).Role; role != access.Viewer {
		t.Errorf("the account's role is %s, want viewer", role)
	}
}
