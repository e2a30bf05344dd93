package business_test

import (
	"strings"
	"testing"
)

const toolCheck = routePath + "/tool-check"

func TestAMisspeltApprovalFailsClosed(t *testing.T) {
	l := openLedger(t)
	l.setRules(nil, object{"force_approval_tools": []string{"addnote"}})
	l.call("addNote", `{}`).Is("state", "awaiting_approval")
	l.call("refund", `{}`).Is("state", "awaiting_approval")
	l.call("listEntries", `{}`).Is("state", "executed")
	l.setRules(nil, object{"force_approval_tools": []string{"list_entrie"}})
	l.call("listEntries", `{}`).Is("state", "awaiting_approval")
	l.setRules(nil, object{"force_approval_tools": []string{"addNote"}})
	l.call("refund", `{}`).Is("state", "executed")
}

func TestASubjectFieldThatMatchesNothingBlocksCalls(t *testing.T) {
	l := openLedger(t)
	l.setRules(object{"subject_field": "clerkId"}, nil)
	l.call("listEntries", `{"query": {"clerk_id": "someone else"}}`).Fault(403, "subject_field_unmatched", "clerkId")
	l.call("addNote", `{}`).Fault(403, "subject_field_unmatched")
	l.agent.Get("/agent-api/v1/tools").Is("matches", "0")
	l.setRules(object{"subject_field": "CLERK_ID"}, nil)
	l.call("addNote", `{}`).Is("state", "executed")

	l.publish("reason:", "clerkId: {}, reason:")
	l.call("refund", `{"body": {"clerkId": "someone else"}}`).Fault(403, "subject_field_unmatched", "one spelling")
	l.h.Get(toolCheck).Is("ready", "false", "problems.#", "1").Has("in place of the subject field")
	if called := l.counts()[2]; called != 1 {
		t.Errorf("%d operations were called", called)
	}
}

func TestTheCheckNamesEveryEntryThatMatchesNothing(t *testing.T) {
	l := openLedger(t)
	l.h.Get(toolCheck).Is("ready", "true", "problems", "[]", "providers.0.toolset.version", "1", "providers.0.operations.#.refusal", `["","",""]`)
	l.setRules(
		object{"allow": []string{"ledger.read", "ledgr.*", "stock"}, "readonly_tools": []string{"Refund"}, "subject_field": "clerkId"},
		object{"write_tools": []string{"refund", "addNotes"}, "force_approval_tools": []string{"addnote"}})
	l.h.Get(toolCheck).Is("ready", "false",
		"problems.#.entry", `["ledgr.*","stock","Refund","clerkId","addnote","addNotes"]`,
		"problems.#.suggestion", `["ledger.*","","refund","clerk_id","addNote","addNote"]`,
		"problems.3.field", "tool_sources.0.subject_field", "problems.4.field", "agent_direct.force_approval_tools")

	fetched := l.counts()
	draft := object{"agent_client": object{"enabled": true}, "agent_direct": nil, "tool_sources": []object{{"provider": "ledger", "allow": []string{"*"}}, {"provider": "ledgers", "allow": []string{"*"}}}}
	l.h.Post(toolCheck, draft).Is("problems.#.entry", `["ledgers"]`, "providers.0.operations.#.refusal", `["tool_calls_disabled","write_not_allowed","write_not_allowed"]`)
	if l.counts() != fetched {
		t.Error("the check of a draft fetched the document")
	}

	l.setRules(nil, nil)
	l.mu.Lock()
	l.document = ""
	l.mu.Unlock()
	l.h.Get(toolCheck).Is("ready", "false", "problems.#.field", `["tool_sources.0.provider"]`).Has("500")
}

func TestARuleThatIsNotUnderstoodWithholdsItsOperation(t *testing.T) {
	l := openLedger(t)
	const capability = "x-agent-capability: {version: 1, enabled: true, scope: ledger.refund"
	for _, test := range []struct{ old, now, want string }{
		{"risk: {level: low}", "approval: {require: true}", "approval.require"},
		{"risk: {level: low}", "approvals: {required: true}", "approvals"},
		{"x-agent-capability", "X-Agent-Capability", "X-Agent-Capability"},
		{capability, "x-agent-capability: {version: 1, enabled: true}\n      x-agent-capabilities: {a: b", "x-agent-capabilities"},
		{"1200.5", `"1200.5"`, "maximum"},
		{"{properties:", "{required: amount, properties:", "required"},
		// The connector passes this one on, and the host refuses it.
		{"1200.5", "1e500", "exponent"},
	} {
		l.mu.Lock()
		l.document = strings.ReplaceAll(ledgerText, test.old, test.now)
		l.mu.Unlock()
		if reason := l.h.Get(routePath + "/tool-catalog").Text(`providers.0.skipped.#(name=="refund").reason`); !strings.Contains(reason, test.want) {
			t.Errorf("%s: the reason is %q", test.now, reason)
		}
		l.call("refund", `{"body": {"amount": 1}}`).Fault(404, "tool_not_found")
	}
	l.h.Get(toolCheck).Is("ready", "false").Has("names a skipped operation")
	l.agent.Get("/agent-api/v1/tools").Is("matches", "2")
}
