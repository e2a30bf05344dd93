package business_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

const uncertainWrites = "/admin/api/invocations?outcome=uncertain"

// failWrites has the shop answer each request with a 500, which leaves a write uncertain.
func failWrites(shop *hosttest.Shop) {
	shop.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		http.Error(w, "the ledger is locked", http.StatusInternalServerError)
		return true
	})
}

func noteOf(id, text string) object { return with(unnamedNote(text), object{"invocation_id": id}) }

func TestAnUncertainWriteShowsItsRequestOnlyToThoseWhoMaySeeIt(t *testing.T) {
	h, shop := open(t, hosttest.ExternalEngine)
	ada, bob, eda, vic := h.Operator("ada", "admin"), h.Operator("bob", "admin"), h.Operator("eda", "editor"), h.Operator("vic", "viewer")
	agent := h.LocalAgent(shop, "clerk", "*")
	failWrites(shop)
	agent.Post(invocations, noteOf("local", "local words, "+hosttest.SigningSecret)).Is("outcome", "uncertain").Lacks("ledger")
	agent.Post(invocations, refund("approved"))
	h.Decide(true)
	agent.Post(invocations, refund("approved")).Is("outcome", "uncertain")
	h.OpenBot("bot", object{"routes": []string{"orders"}}).Say("a", "ann", "add a note")
	h.Claim().Call("call_tool", noteOf("chat", "chat words")).Is("result.outcome", "uncertain")
	root := ada.OpenRoot()
	ada.Say(root, "add a note")
	h.Claim().Call("call_tool", noteOf("root", "root words")).Is("result.outcome", "uncertain")
	own, _ := operatorsAgent(t, h, eda)
	own.Post(invocations, noteOf("own", "own words")).Is("outcome", "uncertain")

	ada.Get(uncertainWrites).Is("uncertain", "5", "calls.#.invocation_id", `["own","root","chat","approved","local"]`,
		"calls.#.evidence.withheld", "[false,false,false,false,false]", "calls.4.device_label", "laptop", "calls.4.subject", "clerk",
		"calls.4.evidence.cause", "The business system failed with status 500.", "calls.1.session_id", root,
		"calls.2.conversation_name", "a").
		Has("local words", "chat words", "root words", "the ledger is locked").Lacks(hosttest.SigningSecret)
	bob.Get(uncertainWrites).Is("calls.#.evidence.withheld", "[false,true,false,false,false]").Lacks("root words", root)
	eda.Get(uncertainWrites).Is("calls.#.evidence.withheld", "[false,true,true,true,true]", "calls.3.evidence.arguments.path.id", "1002", "calls.#(evidence.answer!=\"\")#.invocation_id", `["own"]`).
		Has("own words", "local words", "chat words").Lacks("root words", hosttest.SigningSecret)
	vic.Get(uncertainWrites).Is("uncertain", "5").Has("status 500").Lacks(" words", `"1002"`, "ledger")
	vic.Get("/admin/api/connections/orders-api/log").Want(200).Lacks("ledger")
	if dump := h.Dump(); strings.Contains(dump, " words") || strings.Contains(dump, "ledger is locked") {
		t.Error("an uncertain write's data is stored in the clear")
	}

	// A search finds what its caller is shown, also past a page of writes that do not match.
	ada.Get(uncertainWrites+"&limit=1&q=text:+LOCAL+words").Is("calls.#.invocation_id", `["local"]`, "next", "", "uncertain", "5")
	ada.Get(uncertainWrites+"&q=laptop").Is("calls.#", "3")
	bob.Get(uncertainWrites+"&q=root+words").Is("calls.#", "0")
	vic.Get(uncertainWrites+"&q=words").Is("calls.#", "0")
	ada.Get("/admin/api/invocations?outcome=unsure").Fault(400, "invalid_request", "uncertain")

	approved := h.Get(uncertainWrites + "&q=refundOrder")
	h.Get(approvals+approved.Text("calls.0.approval_id")).Is("outcome", "uncertain")
	h.Post("/admin/api/invocations/"+approved.Text("calls.0.entry")+"/reconcile", object{"took_effect": false}).Want(204)
	h.Get(approvals+approved.Text("calls.0.approval_id")).Is("outcome", "failed")

	ada.Delete("/api/v1/sessions/" + root).Want(204)
	h.SQL(`ALTER TABLE invocations ADD CHECK (id <> 'root' OR arguments IS NULL AND answer IS NULL)`)
}

func TestAnUncertainWriteWaitsUntilItIsSettledOnce(t *testing.T) {
	h, shop := open(t)
	agent, eda := h.LocalAgent(shop, "clerk", "*"), h.Operator("eda", "editor")
	events := eda.Watch("/api/v1/events")
	failWrites(shop)
	agent.Post(invocations, noteOf("1", "first"))
	agent.Post(invocations, read("a-read")).Is("outcome", "failed")
	// A write whose replica has died is uncertain, though nobody has asked about it again.
	agent.Post(invocations, noteOf("2", "second"))
	h.SQL(`UPDATE invocations SET state = 'running', replica = 'gone', sealed = arguments, arguments = NULL, answer = NULL WHERE id = '2'`)
	listed := h.Get(uncertainWrites).Is("calls.#.evidence.arguments.body.text", `["second","first"]`).Has("The host stopped")
	h.Get("/metrics").Has("bulkhead_writes_uncertain 2\n")
	agent.Post(invocations+"/2/resume", nil).Is("outcome", "uncertain")
	h.Get(uncertainWrites).Is("calls.0.evidence.arguments.body.text", "second")

	settle := "/admin/api/invocations/" + listed.Text("calls.0.entry") + "/reconcile"
	h.Operator("vic", "viewer").Post(settle, object{"took_effect": true}).Want(403)
	if statuses := hosttest.Race(4, func(int) hosttest.Reply { return eda.Post(settle, object{"took_effect": true}) }); statuses[204] != 1 || statuses[409] != 3 {
		t.Errorf("four operators settled at once: %v", statuses)
	}
	eda.Post("/admin/api/invocations/"+listed.Text("calls.1.entry")+"/reconcile", object{"took_effect": false}).Want(204)
	h.Get("/metrics").Has("bulkhead_writes_uncertain 0\n")
	h.Get("/admin/api/invocations").Is("uncertain", "0", "calls.#.outcome", `["executed","failed","failed"]`).Lacks("second", "evidence")
	h.Get("/admin/api/audit?q=invocation.reconcile").Is("events.#.actor", `["eda","eda"]`, "events.#.detail.took_effect", "[false,true]", "events.0.detail.user", "clerk")
	events.WaitFor("change", "calls")
	h.SQL(`ALTER TABLE invocations ADD CHECK (arguments IS NULL AND answer IS NULL)`)
}

func TestAJournalRowThatCannotBeDecryptedFailsAlone(t *testing.T) {
	h, shop := open(t)
	agent := h.LocalAgent(shop, "clerk", "*")
	agent.Post(invocations, noteOf("done", "done"))
	agent.Post(invocations, refund("waiting"))
	h.Decide(true)
	agent.Post(invocations, with(refund("sound"), object{"arguments": object{"path": object{"id": "1001"}}}))
	failWrites(shop)
	agent.Post(invocations, noteOf("whole", "whole"))
	agent.Post(invocations, noteOf("cut", "cut"))
	h.SQL(`UPDATE invocations SET sealed = set_bit(sealed, 400, 1 - get_bit(sealed, 400)), arguments = arguments || '\x00' WHERE id IN ('done', 'waiting', 'cut')`)

	h.Get(uncertainWrites).Want(200).Is("calls.#.evidence.unreadable", "[true,false]", "calls.1.evidence.arguments.body.text", "whole")
	agent.Post(invocations, noteOf("done", "done")).Is("state", "executed", "withheld", "record_unreadable")
	agent.Post(invocations+"/waiting/resume", nil).Is("outcome", "failed", "reason", "record_unreadable")
	agent.Post(invocations+"/sound/resume", nil).Is("outcome", "waiting")
	h.Post("/admin/api/invocations/"+h.Get(uncertainWrites).Text("calls.0.entry")+"/reconcile", object{"took_effect": false}).Want(204)
	wantSent(t, shop, 1)
	if !strings.Contains(h.Log(), "invocation_id=done") {
		t.Errorf("the log does not name the damaged call:\n%s", h.Log())
	}
}
