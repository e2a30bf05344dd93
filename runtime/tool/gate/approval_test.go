package gate_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// askingTools returns a tool for each sort of approval that a run waits for.
func askingTools(s *spy) []gate.Tool {
	return []gate.Tool{
		s.tool(gate.Tool{Name: "tool"}, needsApproval(approval.Tool, "")),
		s.tool(gate.Tool{Name: "managers_tool"}, needsApproval(approval.Tool, session.Manager)),
		s.tool(gate.Tool{Name: "control"}, needsApproval(approval.Control, session.Manager)),
	}
}

func TestEachCallNeedsItsOwnApproval(t *testing.T) {
	var s spy
	f := newFixture(t, askingTools(&s)...)
	agent := f.chatRun(participant)
	first := f.begin(agent, "tool", `{"text": "same"}`)
	f.pending()
	s.wantRuns(t, 0)
	second := f.begin(agent, "tool", `{"text": "same"}`)
	approved := f.decide(true)
	wantResult(t, first(), `"same"`)
	f.decide(false)
	wantCode(t, second().err, "approval_denied")
	s.wantRuns(t, 1)
	f.wantColumn(`SELECT concat_ws(' ', detail->>'approval', detail->>'approved_by') FROM audit_log WHERE action = 'tool.call'`, approved.ID+" ada")
}

func TestADeniedOrExpiredApprovalRunsNothing(t *testing.T) {
	var s spy
	f := newFixture(t, askingTools(&s)...)
	agent := f.chatRun(participant)
	for message, end := range map[string]func(){
		"a person denied": func() { f.decide(false) },
		"in time":         func() { f.expire(f.pending().ID) },
	} {
		waiting := f.begin(agent, "tool", "")
		id := f.pending().ID
		end()
		if err := waiting().err; fault.Code(err) != "approval_denied" || !strings.Contains(err.Error(), message) {
			t.Errorf("got the error %v, want one that says %q", err, message)
		}
		_, err := f.gate.Decide(t.Context(), admin, id, true)
		wantError(t, err, approval.ErrDecided)
	}
	s.wantRuns(t, 0)
}

func TestAnApprovalThatExpiresBeforeItIsSpentRunsNothing(t *testing.T) {
	var s spy
	var f *fixture
	f = newFixture(t, s.tool(gate.Tool{Name: "tool"}, needsApproval(approval.Tool, ""), func(*gate.Plan) error {
		// The second plan is made after the decision and before the commit.
		_, err := f.DB.Exec(`UPDATE approvals SET expires_at = now() WHERE status = 'approved'`)
		return err
	}))
	waiting := f.begin(f.chatRun(participant), "tool", "")
	f.decide(true)
	wantCode(t, waiting().err, "approval_denied")
	s.wantRuns(t, 0)
}

func TestACallThatNobodyCouldApproveIsRefusedAtOnce(t *testing.T) {
	var s spy
	f := newFixture(t, askingTools(&s)...)
	wantRefused := func(agent gate.Agent, name, arguments string) {
		t.Helper()
		if err := f.begin(agent, name, arguments)().err; fault.Code(err) != "approval_denied" || !strings.Contains(err.Error(), "nobody to ask") {
			t.Errorf("%s: got the error %v", name, err)
		}
	}
	inChat, inPanel := f.chatRun(participant), f.webRun(editor)
	wantRefused(inChat, "tool", `{"text": "`+strings.Repeat("too long for a chat ", 200)+`"}`)
	f.saveConnection(false)
	wantRefused(inChat, "tool", "")
	wantRefused(inPanel, "tool", "")
	f.openPanel(otherEditor)
	f.openPanel(admin)
	wantRefused(inPanel, "tool", "")
	f.wantColumn(`SELECT id FROM approvals UNION ALL SELECT text FROM outbox`)
	s.wantRuns(t, 0)

	f.openPanel(editor)
	waiting := f.begin(inPanel, "tool", "")
	f.decide(true)
	wantCode(t, waiting().err, "")
}

func TestACallIsPlannedAgainAfterItsApproval(t *testing.T) {
	for name, test := range map[string]struct {
		// change is applied to the second plan only.
		change       func(*gate.Plan) error
		demote       bool
		code, result string
	}{
		"the second plan is the one that runs": {result: `"second"`, change: func(plan *gate.Plan) error {
			plan.Do = func(context.Context) (any, error) { return "second", nil }
			return nil
		}},
		"the tool refuses":      {code: "own_rule", change: func(*gate.Plan) error { return fault.New(fault.Forbidden, "own_rule", "not allowed") }},
		"the author is demoted": {code: "forbidden", demote: true, change: func(*gate.Plan) error { return nil }},
		"the card has other arguments": {code: "approval_outdated", change: func(plan *gate.Plan) error {
			plan.Shown = arguments{Text: "something else"}
			return nil
		}},
		"the card has other notes": {code: "approval_outdated", change: func(plan *gate.Plan) error {
			plan.Approval.Notes = []string{"Another note."}
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var s spy
			f := newFixture(t, s.tool(gate.Tool{Name: "tool", MinRank: session.Manager}, needsApproval(approval.Tool, ""), func(plan *gate.Plan) error {
				if s.plans.Load() == 1 {
					return nil
				}
				return test.change(plan)
			}))
			waiting := f.begin(f.chatRun(manager), "tool", `{"text": "a < b && c"}`)
			f.pending()
			if test.demote {
				f.setManagers()
			}
			f.decide(true)
			got := waiting()
			wantCode(t, got.err, test.code)
			if got.result != test.result {
				t.Errorf("got the result %q, want %q", got.result, test.result)
			}
			s.wantRuns(t, 0)
			f.wantColumn(`SELECT used FROM approvals`, strconv.FormatBool(test.code == ""))
		})
	}
}

func TestAChatPromptShowsTheCallInOneIndentedBlock(t *testing.T) {
	var s spy
	f := newFixture(t, s.tool(gate.Tool{Name: "tool"}, needsApproval(approval.Tool, session.Manager), func(plan *gate.Plan) error {
		plan.Approval.Notes = []string{"one\n**two**\r**three**"}
		return nil
	}))
	waiting := f.begin(f.chatRun(participant), "tool", `{"text": "a < b && c"}`)
	f.wantColumn(`SELECT concat_ws(' ', conversation_id, prompt, text) FROM outbox`, "a "+f.pending().Handle+` **Approval needed by a manager:**

    tool
    one
    **two** **three**
    text: a < b && c`)
	f.decide(false)
	waiting()
}

func TestADeferredCallDoesNotWaitForItsApproval(t *testing.T) {
	var s spy
	var saved string
	f := newFixture(t, s.tool(gate.Tool{Name: "later", Local: true}, deferApproval(&saved)))
	call := func() reply { return f.begin(localAgent, "later", `{"text": "done"}`)() }
	for _, test := range []struct {
		end  func()
		want string
	}{
		{func() { f.decide(false) }, `"denied"`},
		{func() { f.expire(f.decide(true).ID) }, `"expired"`},
		{func() { f.SQL(`DELETE FROM approvals`) }, `"expired"`},
		{func() { f.decide(true) }, `"done"`},
	} {
		saved = ""
		wantResult(t, call(), `"pending"`)
		wantResult(t, call(), `"pending"`)
		if a := f.pending(); a.ID != saved || a.AskedBy != "agent-session:7" {
			t.Errorf("the tool saved %q for %+v", saved, a)
		}
		s.wantRuns(t, 0)
		test.end()
		wantResult(t, call(), test.want)
	}
	s.wantRuns(t, 1)
}

func TestDecidingADeferredCallWakesItsSession(t *testing.T) {
	var s spy
	var saved string
	f := newFixture(t, s.tool(gate.Tool{Name: "later"}, deferApproval(&saved)))
	// The panel is closed, but a deferred call needs no approver to be present.
	agent := f.webRun(editor)
	wantResult(t, f.call(agent, "later", ""), `"pending"`)
	testenv.Check(t, f.Cancel(agent.Run.ID, "stopped"))
	f.decide(true)
	queued := testenv.Must(f.Store.Waiting(t.Context(), agent.Run.SessionID))(t)
	if len(queued) != 1 {
		t.Fatalf("%d runs are queued", len(queued))
	}
	if run := queued[0]; run.Origin != session.Background || run.Author.Operator != editor.Name || !strings.Contains(run.Input, saved+" was approved") {
		t.Errorf("the queued run is %+v", run)
	}
	s.wantRuns(t, 0)
}

func TestRacingCallsSpendAnApprovalOnce(t *testing.T) {
	var s spy
	var saved string
	f := newFixture(t, s.tool(gate.Tool{Name: "later", Local: true}, deferApproval(&saved)))
	f.call(localAgent, "later", "")
	f.decide(true)

	// The row stays locked until every call has read the approval and is trying to spend it.
	lock := f.DB.MustBegin()
	defer lock.Rollback() //nolint:errcheck // It only matters if the test fails before the commit.
	lock.MustExec(`SELECT FROM approvals FOR UPDATE`)
	var calls []func() reply
	for range 4 {
		calls = append(calls, f.begin(localAgent, "later", ""))
	}
	testenv.Eventually(t, "every call waits for the lock", func() bool {
		return len(f.column(`SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`)) == len(calls)
	})
	testenv.Check(t, lock.Commit())

	var codes []string
	for _, wait := range calls {
		codes = append(codes, fault.Code(wait().err))
	}
	if slices.Sort(codes); !slices.Equal(codes, []string{"", "conflict", "conflict", "conflict"}) {
		t.Errorf("the calls ended with the codes %q", codes)
	}
	wantError(t, f.call(localAgent, "later", "").err, gate.ErrSuperseded)
	s.wantRuns(t, 1)
	f.wantColumn(auditedCalls, "agent-session:7 later {}")
}

func TestWhoMayDecideInThePanel(t *testing.T) {
	var s spy
	var saved string
	f := newFixture(t, append(askingTools(&s), s.tool(gate.Tool{Name: "later", Local: true}, deferApproval(&saved)))...)
	f.openPanel(admin)
	f.openPanel(editor)
	scoped := func(by access.Caller, connections, routes string) access.Caller {
		by.Scope = access.Scope{Connections: access.Names{connections}, Routes: access.Names{routes}}
		return by
	}
	narrowedAdmin := admin.Narrow([]access.Permission{access.ApprovalsWrite})
	inChat, inPanel := f.chatRun(participant), f.webRun(editor)
	for _, test := range []struct {
		name    string
		agent   gate.Agent
		tool    string
		refused []access.Caller
		allowed access.Caller
	}{
		{"a tool in a chat", inChat, "managers_tool", []access.Caller{{}, scoped(editor, "other", "*"), scoped(admin, "other", "*")}, scoped(editor, "bot", "none")},
		{"a control in a chat", inChat, "control", []access.Caller{{}, editor, narrowedAdmin, scoped(admin, "other", "*")}, admin},
		{"an operator's own web root", inPanel, "tool", []access.Caller{{}, otherEditor, access.Sender("bot", "eda")}, scoped(editor, "none", "none")},
		{"another operator's web root", inPanel, "tool", []access.Caller{narrowedAdmin, admin}, editor},
		{"a control in a web root", f.webRun(admin), "control", []access.Caller{editor, narrowedAdmin}, admin},
		{"a local agent's call", localAgent, "later", []access.Caller{{}, scoped(admin, "*", "orders")}, scoped(editor, "none", "*")},
	} {
		waiting := f.begin(test.agent, test.tool, "")
		id := f.pending().ID
		for _, by := range test.refused {
			if _, err := f.gate.Decide(t.Context(), by, id, true); fault.Code(err) != "forbidden" {
				t.Fatalf("%s, decided by %+v: got the error %v", test.name, by, err)
			}
		}
		if a, err := f.gate.Decide(t.Context(), test.allowed, id, true); err != nil || a.Status != approval.Approved || a.DecidedBy != test.allowed.Name {
			t.Fatalf("%s: got %+v and the error %v", test.name, a, err)
		}
		wantCode(t, waiting().err, "")
	}
}

func TestWhoMayDecideInAChat(t *testing.T) {
	var s spy
	f := newFixture(t, askingTools(&s)...)
	agent, unverified := f.chatRun(participant), session.Author{SenderID: manager.SenderID}
	for _, test := range []struct {
		tool    string
		refused []session.Author
		allowed session.Author
	}{
		{"tool", []session.Author{stranger}, participant},
		{"managers_tool", []session.Author{stranger, participant, unverified}, manager},
		{"control", []session.Author{stranger, participant, unverified}, manager},
	} {
		waiting := f.begin(agent, test.tool, "")
		handle := f.pending().Handle
		for _, sender := range test.refused {
			if err := f.decideInChat(f.chat, sender, handle, true); fault.Code(err) != "forbidden" {
				t.Fatalf("%s, decided by %+v: got the error %v", test.tool, sender, err)
			}
		}
		wantError(t, f.decideInChat(f.openChat("b"), test.allowed, handle, true), approval.ErrDecided)
		wantError(t, f.decideInChat(f.chat, test.allowed, "WRONG234", true), approval.ErrDecided)
		testenv.Check(t, f.decideInChat(f.chat, test.allowed, handle, true))
		wantError(t, f.decideInChat(f.chat, test.allowed, handle, false), approval.ErrDecided)
		wantCode(t, waiting().err, "")
	}
	f.wantColumn(`SELECT decided_by FROM approvals ORDER BY seq`, "bot:pat", "bot:max", "bot:max")
}

func TestWithChatApprovalsOffAChatDecidesOnlyControls(t *testing.T) {
	var s spy
	f := newFixture(t, askingTools(&s)...)
	agent := f.chatRun(participant)
	waiting := f.begin(agent, "tool", "")
	handle := f.pending().Handle
	f.saveConnection(false)
	wantCode(t, f.decideInChat(f.chat, manager, handle, true), "forbidden")
	f.decide(false)
	waiting()

	waiting = f.begin(agent, "control", "")
	testenv.Check(t, f.decideInChat(f.chat, manager, f.pending().Handle, false))
	wantCode(t, waiting().err, "approval_denied")
	s.wantRuns(t, 0)
}
