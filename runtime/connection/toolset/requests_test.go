package toolset

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func listing(operations ...abi.Operation) abi.Toolset {
	for i := range operations {
		operations[i].Schema = "{}"
	}
	return abi.Toolset{Operations: operations}
}

func TestAChangeToTheRequestsWaitsForAnOperator(t *testing.T) {
	comment, closing := abi.Step{Method: "POST", Path: "/comments"}, abi.Step{Method: "PATCH", Path: "/issue"}
	with := func(steps ...abi.Step) abi.Toolset {
		return listing(abi.Operation{Name: "a", Requests: steps}).Normalized()
	}
	for _, after := range []abi.Toolset{
		with(comment), with(comment, closing, closing), with(comment, abi.Step{Method: "DELETE", Path: "/issue"}),
		with(comment, abi.Step{Method: "PATCH", Path: "/issue", ReadOnly: true}),
	} {
		c := content{Offered: with(comment, closing)}
		c.accept(nil)
		c.offer(after)
		if set := c.set(1, ""); len(set.Operations) > 0 || len(set.Held) != 1 || !strings.HasPrefix(set.Held[0].Detail, "It was POST /comments + PATCH /issue, and is POST /comments") {
			t.Errorf("%v: %+v", after, set)
		}
		if c.accept(nil); len(c.set(2, "").Operations) != 1 {
			t.Errorf("%v is not offered once it is accepted", after)
		}
	}
	if changes := Compare(listing(abi.Operation{Name: "a", Method: "post", Path: "/comments"}).Normalized().Operations, with(comment).Operations); len(changes) > 0 {
		t.Errorf("the other way to declare one request: %v", changes)
	}
}

func TestRequestsThatAreDeclaredWronglyAreSkipped(t *testing.T) {
	step := abi.Step{Method: "GET", Path: "/a"}
	normal := listing(
		abi.Operation{Name: "both", Method: "GET", Requests: []abi.Step{step}},
		abi.Operation{Name: "many", Requests: slices.Repeat([]abi.Step{step}, abi.MaxSteps+1)},
		abi.Operation{Name: "bare", Requests: []abi.Step{{Method: "POST", Path: "a"}}},
		abi.Operation{Name: "most", Requests: slices.Repeat([]abi.Step{step}, abi.MaxSteps)},
	).Normalized()
	if len(normal.Skipped) != 3 || len(normal.Operations) != 1 || normal.Operations[0].Writes {
		t.Errorf("got %+v", normal)
	}
}

func TestAStoredReadByPostIsAWriteUnlessItsConnectorMarksIt(t *testing.T) {
	ctx := t.Context()
	db := testenv.Must(postgres.Open(ctx, postgrestest.URL(t)))(t)
	defer db.Close()
	store, connection := Store{db}, catalog.Fingerprint{ID: "shop", Generation: 1}
	testenv.Check(t, db.GetContext(ctx, &connection.Key, `
		INSERT INTO connections (id, generation, plugin, enabled, auto_reply, chat_approvals, agent, config, admission, allow_private, ca, instructions, routes, main_session_id)
		VALUES ('shop', 1, 'openapi', true, false, false, false, '{}', '{}', '{}', '', '', '{}', '') RETURNING key`))
	offered := func(markSearch, markRefund bool) abi.Toolset {
		return listing(abi.Operation{Name: "search", Method: "POST", Path: "/search", ReadOnly: markSearch}, abi.Operation{Name: "refund", Method: "POST", Path: "/refund", ReadOnly: markRefund})
	}
	// A host that knew no marks stored both as reads.
	stored := content{Offered: offered(false, false), Accepted: offered(false, false).Operations}
	testenv.Must(db.ExecContext(ctx, `INSERT INTO toolsets VALUES ($1, 1, 'r', $2, '', '', now())`, connection.Key, testenv.Must(abi.Marshal(stored))(t)))(t)
	check := func(when string, searchWrites bool, held int) {
		t.Helper()
		if set := testenv.Must(store.Load(ctx, connection.Key))(t); set.ByName["search"].Writes != searchWrites || !set.ByName["refund"].Writes || len(set.Held) != held {
			t.Errorf("%s: %+v", when, set)
		}
	}
	check("as it is stored", true, 0)
	testenv.Must(store.Save(ctx, connection, Reading{Offered: offered(true, false), Began: time.Now()}))(t)
	check("after the first reading", false, 0)
	testenv.Must(store.Save(ctx, connection, Reading{Offered: offered(true, true), Began: time.Now()}))(t)
	check("after a later mark", false, 1)
}
