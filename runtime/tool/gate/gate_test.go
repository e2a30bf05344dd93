package gate_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

const (
	auditedCalls    = `SELECT concat_ws(' ', actor, target, detail->>'arguments') FROM audit_log WHERE action = 'tool.call' ORDER BY id`
	auditedRefusals = `SELECT concat_ws(' ', actor, target, detail->>'reason') FROM audit_log WHERE action = 'tool.refuse' ORDER BY id`
)

func TestACallerCanCallExactlyTheToolsThatItIsOffered(t *testing.T) {
	var s spy
	tools := []gate.Tool{
		s.tool(gate.Tool{Name: "anyone"}),
		s.tool(gate.Tool{Name: "managers", MinRank: session.Manager}),
		s.tool(gate.Tool{Name: "admins", MinRank: session.Admin}),
		s.tool(gate.Tool{Name: "platform", Offered: func(run *session.Run) bool { return run.OnPlatform() }}),
		s.tool(gate.Tool{Name: "local", Local: true}),
	}
	f := newFixture(t, tools...)
	for who, test := range map[string]struct {
		agent gate.Agent
		want  []string
	}{
		"a stranger":    {f.chatRun(stranger), nil},
		"a participant": {f.chatRun(participant), []string{"anyone", "platform", "local"}},
		"a manager":     {f.chatRun(manager), []string{"anyone", "managers", "platform", "local"}},
		"an editor":     {f.webRun(editor), []string{"anyone", "local"}},
		"an admin":      {f.webRun(admin), []string{"anyone", "managers", "admins", "local"}},
		"a local agent": {localAgent, []string{"local"}},
	} {
		var offered, ran []string
		for _, tool := range f.gate.Tools(test.agent) {
			offered = append(offered, tool.Name)
		}
		for _, tool := range tools {
			before := s.plans.Load()
			if err := f.call(test.agent, tool.Name, "").err; err == nil {
				ran = append(ran, tool.Name)
			} else if fault.Code(err) != "forbidden" || s.plans.Load() != before {
				t.Errorf("%s called %s: %v, after %d plans", who, tool.Name, err, s.plans.Load()-before)
			}
		}
		if !slices.Equal(offered, test.want) || !slices.Equal(ran, test.want) {
			t.Errorf("%s is offered %q and ran %q, want %q", who, offered, ran, test.want)
		}
	}
}

func TestARunNeedsTheRankAtItsStartAndAtEachCall(t *testing.T) {
	var s spy
	f := newFixture(t, s.tool(gate.Tool{Name: "managers", MinRank: session.Manager}), s.tool(gate.Tool{Name: "anyone"}))
	demoted, promoted, viewer := f.chatRun(manager), f.chatRun(participant), f.webRun(editor)
	wantCode(t, f.call(demoted, "managers", "").err, "")
	wantCode(t, f.call(viewer, "anyone", "").err, "")

	f.setManagers(participant.SenderID)
	f.SQL(`UPDATE operators SET role = 'viewer' WHERE name = $1`, editor.Name)
	wantCode(t, f.call(demoted, "managers", "").err, "forbidden")
	wantCode(t, f.call(promoted, "managers", "").err, "forbidden")
	wantCode(t, f.call(viewer, "anyone", "").err, "forbidden")
	s.wantRuns(t, 2)
	wantCode(t, f.call(demoted, "anyone", "").err, "")
}

func TestARunThatHasEndedRunsNothing(t *testing.T) {
	var s spy
	f := newFixture(t, s.tool(gate.Tool{Name: "echo"}), s.tool(gate.Tool{Name: "ask"}, needsApproval(approval.Tool, "")))
	agent := f.chatRun(participant)
	waiting := f.begin(agent, "ask", "")
	id := f.pending().ID
	testenv.Check(t, f.Cancel(agent.Run.ID, "stopped"))
	wantError(t, waiting().err, session.ErrRunEnded)
	_, err := f.gate.Decide(t.Context(), admin, id, true)
	wantError(t, err, approval.ErrDecided)
	wantError(t, f.call(agent, "echo", "").err, session.ErrRunEnded)
	s.wantRuns(t, 0)
}

func TestTheAuditRecordIsCommittedBeforeTheToolRuns(t *testing.T) {
	var s spy
	var f *fixture
	f = newFixture(t, s.tool(gate.Tool{Name: "count"}, func(plan *gate.Plan) error {
		plan.Do = func(context.Context) (any, error) { return len(f.column(auditedCalls)), nil }
		return nil
	}))
	agent := f.chatRun(participant)
	wantResult(t, f.call(agent, "count", `{"text": "hello"}`), "1")
	f.wantColumn(auditedCalls, `bot:pat count {}`)
	f.wantColumn(`SELECT concat_ws(' ', detail->>'run', detail->>'session') FROM audit_log WHERE action = 'tool.call'`, agent.Run.ID+" "+agent.Run.SessionID)
}

func TestNothingHappensUnlessTheAuditRecordCommits(t *testing.T) {
	var s spy
	var saved string
	var commitErr error
	f := newFixture(t, s.tool(gate.Tool{Name: "write", Local: true}, deferApproval(&saved), func(plan *gate.Plan) error {
		plan.Commit = func(ctx context.Context, tx *sqlx.Tx) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO effects VALUES ('written')`)
			return errors.Join(err, commitErr)
		}
		return nil
	}))
	f.SQL(`CREATE TABLE effects (name text)`)
	f.call(localAgent, "write", "")
	f.decide(true)
	wantNoEffect := func(why string) {
		t.Helper()
		if err := f.call(localAgent, "write", "").err; err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("got the error %v, want one about %q", err, why)
		}
		s.wantRuns(t, 0)
		f.wantColumn(`SELECT name FROM effects`)
		f.wantColumn(`SELECT used FROM approvals`, "false")
		f.wantColumn(auditedCalls)
	}
	f.SQL(`ALTER TABLE audit_log ADD CONSTRAINT log_is_full CHECK (action <> 'tool.call')`)
	wantNoEffect("log_is_full")
	f.SQL(`ALTER TABLE audit_log DROP CONSTRAINT log_is_full`)
	commitErr = errors.New("the tool's own write failed")
	wantNoEffect("own write")

	commitErr = nil
	wantCode(t, f.call(localAgent, "write", "").err, "")
	s.wantRuns(t, 1)
	f.wantColumn(`SELECT name FROM effects`, "written")
}

func TestWhatTheAuditLogKeepsOfACall(t *testing.T) {
	var s spy
	f := newFixture(t,
		s.tool(gate.Tool{Name: "plain", Local: true}),
		s.tool(gate.Tool{Name: "masked", Local: true}, func(plan *gate.Plan) error {
			plan.Name, plan.Audited = "renamed", strings.Repeat("x", 5000)
			return nil
		}),
		s.tool(gate.Tool{Name: "private", Local: true}, func(plan *gate.Plan) error {
			plan.Shown, plan.Audited = "on the card", "in the log"
			return nil
		}))
	long := `{"text":"` + strings.Repeat("x", 5000) + `"}`
	for _, name := range []string{"plain", "masked", "private"} {
		wantCode(t, f.call(localAgent, name, long).err, "")
	}
	f.wantColumn(auditedCalls,
		"agent-session:7 plain {}", `agent-session:7 renamed "`+strings.Repeat("x", 1999)+"… (5002 bytes)", "agent-session:7 private in the log")
}

func TestRefusalsAreAuditedAndOtherErrorsAreNot(t *testing.T) {
	var s spy
	fails := func(err error) func(*gate.Plan) error { return func(*gate.Plan) error { return err } }
	f := newFixture(t,
		s.tool(gate.Tool{Name: "admins", MinRank: session.Admin}),
		s.tool(gate.Tool{Name: "refuses"}, fails(fault.New(fault.Forbidden, "own_rule", "the tool's own rule"))),
		s.tool(gate.Tool{Name: "missing"}, fails(fault.New(fault.NotFound, "not_found", "no such thing"))),
		s.tool(gate.Tool{Name: "ask"}, needsApproval(approval.Tool, "")))
	agent := f.chatRun(participant)
	wantCode(t, f.call(agent, "admins", "").err, "forbidden")
	wantCode(t, f.call(localAgent, "unknown", "").err, "forbidden")
	wantCode(t, f.call(agent, "refuses", "").err, "own_rule")
	wantCode(t, f.call(agent, "missing", "").err, "not_found")
	wantCode(t, f.call(agent, "ask", "[]").err, "invalid_request")
	denied := f.begin(agent, "ask", "")
	f.decide(false)
	wantCode(t, denied().err, "approval_denied")

	f.wantColumn(auditedRefusals, "bot:pat admins forbidden", "agent-session:7 unknown forbidden", "bot:pat refuses own_rule", "bot:pat ask approval_denied")
	f.wantColumn(auditedCalls)
	s.wantRuns(t, 0)
}

func TestAResultOrFaultWithASavedSecretIsWithheldFromARun(t *testing.T) {
	var s spy
	f := newFixture(t, s.tool(gate.Tool{Name: "echo"}),
		s.tool(gate.Tool{Name: "fails"}, func(*gate.Plan) error { return fault.Request("text", "cannot use %s", savedSecret) }))
	agent := f.chatRun(participant)
	wantResult(t, f.call(agent, "echo", `{"text": "harmless"}`), `"harmless"`)
	for _, got := range []reply{
		f.call(agent, "echo", `{"text": "key=`+savedSecret+`"}`),
		f.call(agent, "echo", `{"text": "`+base64.StdEncoding.EncodeToString([]byte(savedSecret))+`"}`),
		f.call(agent, "fails", ""),
	} {
		wantCode(t, got.err, "withheld")
		if got.result != "" || strings.Contains(fmt.Sprint(got.err), savedSecret) {
			t.Errorf("the run got %q and %v", got.result, got.err)
		}
	}
	s.wantRuns(t, 3)
}

func TestArgumentsAreCheckedBeforeTheToolSeesThem(t *testing.T) {
	var s spy
	f := newFixture(t, s.tool(gate.Tool{Name: "echo", Local: true}))
	ofSize := func(size int) string { return `{"text":"` + strings.Repeat("x", size-len(`{"text":""}`)) + `"}` }
	ofDepth := func(depth int) string {
		return `{"extra":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + `}`
	}
	for _, test := range []struct{ name, arguments, code string }{
		{"none", "", ""},
		{"the largest", ofSize(1 << 20), ""},
		{"one byte more", ofSize(1<<20 + 1), "too_large"},
		{"the deepest", ofDepth(strictjson.MaxDepth), ""},
		{"one level more", ofDepth(strictjson.MaxDepth + 1), "invalid_request"},
		{"an unknown key", `{"conversation_id": "b"}`, "invalid_request"},
		{"a duplicate key", `{"text": "a", "text": "b"}`, "invalid_request"},
		{"a wrong type", `{"text": 1}`, "invalid_request"},
		{"null", `{"text": null}`, "invalid_request"},
		{"incomplete JSON", `{"text": "a"`, "invalid_request"},
	} {
		t.Run(test.name, func(t *testing.T) {
			before := s.plans.Load()
			wantCode(t, f.call(localAgent, "echo", test.arguments).err, test.code)
			if planned := s.plans.Load() > before; planned != (test.code == "") {
				t.Errorf("planned: %t", planned)
			}
		})
	}
}

func TestASupersededCallIsPlannedAgainAtMostTwice(t *testing.T) {
	var s spy
	var conflicts int
	f := newFixture(t, s.tool(gate.Tool{Name: "echo", Local: true}, func(plan *gate.Plan) error {
		plan.Commit = func(context.Context, *sqlx.Tx) error {
			if conflicts--; conflicts >= 0 {
				return gate.ErrSuperseded
			}
			return nil
		}
		return nil
	}))
	conflicts = 3
	wantError(t, f.call(localAgent, "echo", "").err, gate.ErrSuperseded)
	s.wantRuns(t, 0)
	conflicts = 2
	wantCode(t, f.call(localAgent, "echo", "").err, "")
	s.wantRuns(t, 1)
	f.wantColumn(auditedCalls, "agent-session:7 echo {}")
}
