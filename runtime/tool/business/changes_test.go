package business_test

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

// serve changes the document, and leaves the stored catalog as young as it is.
func (l *ledger) serve(document string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.document = document
}

func TestAnAnswerIsWithheldOnceItsOperationIsNotOffered(t *testing.T) {
	l := openLedger(t)
	l.setRules(object{"allow": []string{"ledger.*"}}, nil)
	l.call("listEntries", `{}`).Is("state", "executed")
	want := func(code string) {
		t.Helper()
		l.agent.Post(invocations, object{"invocation_id": "1", "tool": "listEntries"}).Is("state", "executed", "withheld", code)
		l.agent.Post(invocations+"/1/resume", nil).Is("state", "executed", "withheld", code)
	}
	read := func(oldAndNew ...string) {
		l.publish(oldAndNew...)
		l.h.Get(routePath + "/tool-catalog").Want(200)
	}
	read("enabled: true, scope: ledger.read", "enabled: false, scope: ledger.read")
	want("tool_not_found")
	read("listEntries", "other")
	want("tool_not_found")
	read()
	want("")
	// A provider that cannot be read changes nothing.
	read(ledgerText, "")
	want("")
	read("ledger.read", "payroll.read")
	want("tool_not_found")
	l.accept()
	want("scope_not_allowed_by_route")
	l.h.Save("ledger", with(l.edit, object{"enabled": false})).Want(200)
	want("provider_changed")
}

func TestAWriteWaitsForTheDocument(t *testing.T) {
	l := openLedger(t)
	l.call("refund", `{}`).Is("state", "executed")
	l.publish("level: low", "level: high")
	l.age("6 seconds")
	fetched := l.counts()[0]
	if l.call("listEntries", `{}`).Is("state", "executed"); l.counts()[0] != fetched {
		t.Error("a read fetched the document")
	}
	l.call("refund", `{}`).Is("state", "awaiting_approval")
}

func TestNoWriteRunsAfterAFailedReadOnAnyReplica(t *testing.T) {
	l := openLedger(t)
	replica := l.h.Replica()
	l.call("addNote", `{}`).Is("state", "executed")
	l.serve("")
	l.h.Get(routePath+"/tool-check").Is("ready", "false")
	l.call("addNote", `{}`).Fault(503, "catalog_stale")
	l.agent.URL = replica.URL
	l.call("addNote", `{}`).Fault(503, "catalog_stale")
	l.call("listEntries", `{}`).Is("state", "executed")
	l.serve(ledgerText)
	l.h.Get(routePath+"/tool-check").Is("ready", "true")
	l.call("addNote", `{}`).Is("state", "executed")
}

func TestAWriteWithoutAnIDFollowsItsProvider(t *testing.T) {
	h, shop := open(t)
	agent := connectMCP(t, h.URL, accessToken(h, shop, object{"id": "clerk"}, "orders"))
	agent.want(unnamedNote("done"), "state", "executed")
	shop.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
	agent.want(unnamedNote("lost"), "state", "reconciliation_required")
	shop.Intercept(nil)
	agent.want(unnamedNote("lost"), "note", "Nothing was sent now: the same call was made earlier, and may have taken effect. "+
		"Do not repeat it. Ask the person to check in the business system, and to have an operator reconcile it.")

	other := hosttest.StartShop(t, h.URL, "")
	h.Connect("orders-api", other.Provider())
	agent.want(unnamedNote("done"), "state", "executed")
	agent.want(unnamedNote("done"), "state", "executed")
	agent.want(unnamedNote("lost"), "error", "unreconciled_write")
	wantSent(t, other, 1)
}

func TestAnotherKeyMayBeAnotherAccount(t *testing.T) {
	l := openLedger(t)
	signIn := func(auth, key string) {
		config := with(l.edit["config"].(object), object{"auth": auth, "username": "shop"})
		l.h.Connect("ledger", with(l.edit, object{"config": config, "secrets": object{"api_key": key}}))
	}
	l.setRules(nil, object{"force_approval_tools": []string{"refund"}})
	signIn("bearer", "the first account's key")
	for id, change := range [][2]string{{"bearer", "the second account's key"}, {"basic", "the second account's key"}} {
		l.call("refund", `{}`).Is("state", "awaiting_approval")
		l.h.Decide(true)
		signIn(change[0], change[1])
		l.agent.Post(invocations+[]string{"/1", "/2"}[id]+"/resume", nil).Is("state", "denied", "reason", "account_changed")
	}

	agent := connectMCP(t, l.h.URL, l.token)
	agent.want(object{"tool": "addNote"}, "state", "executed")
	signIn("basic", "the third account's key")
	agent.want(object{"tool": "addNote"}, "error", "repeated_write")
	if called := l.counts()[2]; called != 1 {
		t.Errorf("%d operations were called", called)
	}
}

func TestEqualNumbersAreTheSameCall(t *testing.T) {
	l := openLedger(t)
	agent := connectMCP(t, l.h.URL, l.token)
	for i, spellings := range [][]json.Number{
		{"55.0", "55", "5.5e1", "550E-1", "0.55e+2"}, {"550"}, {"5.5", "5.50"}, {"-55"}, {"0", "-0.0", "0e9"}, {"-9007199254740993"}, {"-9007199254740992"},
	} {
		for _, amount := range spellings {
			agent.want(object{"tool": "refund", "arguments": object{"body": object{"amount": amount}}}, "state", "executed")
		}
		if called := l.counts()[2]; called != i+1 {
			t.Fatalf("%d writes after %v", called, spellings)
		}
	}

	call := func(amount string) hosttest.Reply {
		return l.agent.Post(invocations, `{"invocation_id": "a", "tool": "refund", "arguments": {"body": {"amount": `+amount+`}}}`)
	}
	call("7.0").Is("state", "executed")
	call("7").Is("state", "executed")
	call("70").Fault(409, "invocation_conflict")
	// This is the entry as an earlier version wrote it.
	l.h.SQL(`UPDATE invocations SET value_hash = NULL, request_hash = sha256('"""refund"{"body":{"amount":7.0}}') WHERE id = 'a'`)
	call("7.0").Is("state", "executed")
	if called := l.counts()[2]; called != 8 {
		t.Errorf("%d writes", called)
	}
}
