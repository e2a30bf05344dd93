package approval_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/sessiontest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(postgrestest.Main(m)) }

type fixture struct {
	*sessiontest.Fixture
	approvals *approval.Store
}

var (
	ada = access.Operator("ada", access.Admin)
	// errUnspent stands for a Consume that reported false.
	errUnspent = fault.New(fault.Conflict, "unspent", "the approval was not spent")
)

// setup returns a fixture, and a running run in a chat of the connection "bot".
func setup(t *testing.T) (fixture, *session.Run) {
	f := sessiontest.New(t)
	return fixture{f, approval.NewStore(f.DB, f.Vault, f.Catalog)}, f.Running(f.Session(f.Connection("bot"), "a").ID, "hello")
}

func (f fixture) create(run *session.Run, queued bool) (a approval.Approval, err error) {
	a = approval.Approval{
		Kind: approval.Tool, Queued: queued, ChatID: run.ChatID, SessionID: run.SessionID, RunID: run.ID, Tool: "bash", Handle: approval.NewHandle(),
		Card: approval.Card{Arguments: json.RawMessage(`{"command":"private-command"}`)},
	}
	err = f.Tx(func(tx *sqlx.Tx) error { return f.approvals.Create(f.T.Context(), tx, &a) })
	return a, err
}

func (f fixture) pending(run *session.Run, queued bool) approval.Approval {
	f.T.Helper()
	return testenv.Must(f.create(run, queued))(f.T)
}

func (f fixture) decide(a approval.Approval, by access.Caller, allow bool) error {
	return f.Tx(func(tx *sqlx.Tx) error { return approval.Decide(f.T.Context(), tx, &a, by, allow) })
}

func (f fixture) consume(a approval.Approval) error {
	return f.Tx(func(tx *sqlx.Tx) error {
		spent, err := approval.Consume(f.T.Context(), tx, a.ID)
		if err == nil && !spent {
			return errUnspent
		}
		return err
	})
}

func (f fixture) wantStatus(a approval.Approval, want approval.Status) approval.Approval {
	f.T.Helper()
	got := testenv.Must(f.approvals.Get(f.T.Context(), f.DB, a.ID))(f.T)
	if got.Status != want {
		f.T.Errorf("the approval is %s, want %s", got.Status, want)
	}
	return got
}

// age moves every approval's expiry closer by a PostgreSQL interval.
func (f fixture) age(interval string) {
	f.SQL(`UPDATE approvals SET expires_at = expires_at - $1::interval`, interval)
}

func TestAnApprovalIsDecidedOnce(t *testing.T) {
	f, run := setup(t)
	a := f.pending(run, false)
	winner := f.OneWinner("already_decided", func(i int) error { return f.decide(a, access.Operator(fmt.Sprint(i), access.Admin), i%2 == 0) })
	got := f.wantStatus(a, []approval.Status{approval.Approved, approval.Denied}[winner%2])

	var audited []string
	testenv.Check(t, f.DB.SelectContext(t.Context(), &audited, `SELECT actor FROM audit_log WHERE action = 'approval.decide'`))
	if name := fmt.Sprint(winner); got.DecidedBy != name || !slices.Equal(audited, []string{name}) {
		t.Errorf("decided by %q and audited for %v, want only %s", got.DecidedBy, audited, name)
	}
}

func TestOnlyAnApprovedCallIsSpentAndOnlyOnce(t *testing.T) {
	f, run := setup(t)
	denied := f.pending(run, false)
	f.WantFault(f.consume(denied), "unspent")
	testenv.Check(t, f.decide(denied, ada, false))
	f.WantFault(f.consume(denied), "unspent")

	approved := f.pending(run, false)
	testenv.Check(t, f.decide(approved, ada, true))
	f.OneWinner("unspent", func(int) error { return f.consume(approved) })

	f.age("2 days")
	f.wantStatus(approved, approval.Approved)
	f.wantStatus(denied, approval.Denied)
}

func TestAnUnspentApprovalExpires(t *testing.T) {
	endRun := func(f fixture, run *session.Run) {
		testenv.Check(f.T, f.End(run, session.RunResult{Status: session.Succeeded}))
	}
	after := func(interval string) func(fixture, *session.Run) {
		return func(f fixture, _ *session.Run) { f.age(interval) }
	}
	for name, c := range map[string]struct {
		queued, expires bool
		event           func(fixture, *session.Run)
	}{
		"after three minutes":       {false, false, after("3 minutes")},
		"after five minutes":        {false, true, after("5 minutes")},
		"when its run ends":         {false, true, endRun},
		"queued, after 23 hours":    {true, false, after("23 hours")},
		"queued, after a day":       {true, true, after("24 hours")},
		"queued, when its run ends": {true, false, endRun},
	} {
		t.Run(name, func(t *testing.T) {
			f, run := setup(t)
			approved := f.pending(run, c.queued)
			testenv.Check(t, f.decide(approved, ada, true))
			pending := f.pending(run, c.queued)
			c.event(f, run)
			if !c.expires {
				testenv.Check(t, f.decide(pending, ada, true), f.consume(approved))
				return
			}
			f.WantFault(f.decide(pending, ada, true), "already_decided")
			f.WantFault(f.consume(approved), "unspent")
			want := approval.Expired
			if name == "when its run ends" {
				want = approval.Stopped
			}
			f.wantStatus(pending, want)
			f.wantStatus(approved, want)
		})
	}
}

func TestARunWaitsForOneApprovalAtATime(t *testing.T) {
	f, run := setup(t)
	first := f.pending(run, false)
	if _, err := f.create(run, false); !errors.Is(err, approval.ErrBusy) {
		t.Errorf("a second approval: %v", err)
	}
	f.pending(run, true)

	abandoned, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := f.approvals.Wait(abandoned, first.ID); !errors.Is(err, context.Canceled) {
		t.Errorf("an abandoned wait: %v", err)
	}
	f.wantStatus(first, approval.Stopped)

	second := f.pending(run, false)
	decided := make(chan error, 1)
	go func() { decided <- f.decide(second, ada, true) }()
	got, err := f.approvals.Wait(t.Context(), second.ID)
	if testenv.Check(t, err, <-decided); got.Status != approval.Approved {
		t.Errorf("the wait ended with %s", got.Status)
	}
	testenv.Check(t, f.consume(second))
}

func TestACardIsSealedAndAHandleWorksOnlyInItsChat(t *testing.T) {
	f, run := setup(t)
	a := f.pending(run, false)
	f.WantSealed("private-command", "approvals")
	got := testenv.Must(f.approvals.ByHandle(t.Context(), f.DB, run.ChatID, strings.ToLower(a.Handle)))(t)
	if got.ID != a.ID || string(got.Arguments) != string(a.Arguments) {
		t.Errorf("the handle gave %+v", got)
	}
	_, err := f.approvals.ByHandle(t.Context(), f.DB, f.Session(f.Connection("other"), "a").ChatID, a.Handle)
	f.WantFault(err, "not_found")

	f.SQL(`UPDATE approvals SET handle = ''`)
	_, err = f.approvals.ByHandle(t.Context(), f.DB, run.ChatID, "")
	f.WantFault(err, "not_found")
}

func TestACallerListsOnlyTheirOwnApprovals(t *testing.T) {
	f, run := setup(t)
	eda := f.Operator("eda", access.Editor)
	approvals := map[string]approval.Approval{
		"bot":   f.pending(run, false),
		"other": f.pending(f.Running(f.Session(f.Connection("other"), "a").ID, "hello"), false),
		"root":  f.pending(f.Running(f.Root(eda).ID, "hello"), false),
		"agent": f.pending(&session.Run{}, true), // A local agent has no chat.
	}
	for _, c := range []struct {
		who string
		by  access.Caller
		// pending is what the caller sees when asking for pending approvals, and all what they see otherwise.
		pending, all string
	}{
		{"the root's owner", eda, "bot other root agent", "bot other root agent"},
		{"another editor", access.Operator("ed", access.Editor), "bot other agent", "bot other agent"},
		{"an admin", ada, "bot other agent", "bot other agent"},
		{"an admin's narrowed token", ada.Narrow(access.Editor.Permissions()), "bot other agent", "bot other agent"},
		{"an editor limited to bot", sessiontest.Limited(access.Operator("ed", access.Editor), "bot"), "bot", "bot"},
		{"an admin limited to bot", sessiontest.Limited(ada, "bot"), "bot", "bot"},
		{"the zero Caller", access.Caller{}, "", ""},
	} {
		for status, visible := range map[approval.Status]string{approval.Pending: c.pending, "": c.all} {
			for name, a := range approvals {
				for _, filter := range []approval.Filter{{Status: status}, {Status: status, SessionID: a.SessionID}} {
					list := testenv.Must(f.approvals.List(t.Context(), c.by, filter, page.Request{Limit: 10}))(t)
					got := slices.ContainsFunc(list.Approvals, func(listed approval.Approval) bool { return listed.ID == a.ID })
					if want := strings.Contains(visible, name); got != want {
						t.Errorf("with %+v, %s sees the approval of %s: %t, want %t", filter, c.who, name, got, want)
					}
				}
			}
		}
	}
}

func TestOnlyASubscriberWhoCouldDecideIsAnApprover(t *testing.T) {
	f, inChat := setup(t)
	eda := f.Operator("eda", access.Editor)
	inRoot := f.Running(f.Root(eda).ID, "hello")
	// Whether there is an approver for a tool and a control in the chat, and then for both in eda's root.
	approvers := func() (found [4]bool) {
		for i := range found {
			run, kind := []*session.Run{inChat, inRoot}[i/2], []approval.Kind{approval.Tool, approval.Control}[i%2]
			found[i] = testenv.Must(approval.HasApprover(t.Context(), f.DB, run, kind))(t)
		}
		return found
	}
	for _, c := range []struct {
		by      access.Caller
		session string
		want    [4]bool
	}{
		{ada, "", [4]bool{true, true, false, false}},
		{ada, inChat.SessionID, [4]bool{true, true, false, false}},
		{eda, "", [4]bool{true, false, true, true}},
		{access.Operator("ed", access.Editor), "", [4]bool{true, false, false, false}},
	} {
		unsubscribe := testenv.Must(f.approvals.Subscribe(t.Context(), c.by, c.session))(t)
		during := approvers()
		unsubscribe()
		if after := approvers(); during != c.want || after != [4]bool{} {
			t.Errorf("with %s subscribed to %q: %v, want %v; and afterwards %v", c.by.Name, c.session, during, c.want, after)
		}
	}
}
