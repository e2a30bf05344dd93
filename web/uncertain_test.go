package web_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestUncertainWritesAreToldApartFoundAndSettled(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	system := h.OpenShop()
	clerk := h.LocalAgent(system, "clerk", "*")
	system.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		http.Error(w, "the <b>ledger</b> is locked", http.StatusInternalServerError)
		return true
	})
	write := func(text string) {
		clerk.Post("/agent-api/v1/tool-invocations", object{
			"invocation_id": fmt.Sprint("note-", len(text)), "tool": "addNote", "arguments": object{"path": object{"id": "1001"}, "body": object{"text": text}},
		}).Is("outcome", "uncertain")
	}
	write("Call first")
	b.Open("/approvals#uncertain")
	b.See("#uncertain", "Uncertain writes (1)", "text: Call first", "Write on orders", "clerk", "laptop", "failed with status 500")
	write("Leave at the door")
	b.See("#uncertain", "Uncertain writes (2)", "Leave at the door")
	b.Check("approvals-uncertain")
	searchIn(b, "#uncertain", "text: leave")
	b.SeeNo("#uncertain", "Call first")
	b.Click("Reconcile")
	b.See("#reconcile", "Leave at the door", "the <b>ledger</b> is locked", "note-17")
	b.Choose("What the business system shows", "The write took effect")
	b.Check("approvals-reconcile")
	b.Click("Record")
	b.See("#uncertain", "Uncertain writes (1)", "Nothing matches")

	h.Operator("vic", "viewer")
	b.ExpectRefusals(401)
	b.Click("Sign out")
	b.See("h1", "Sign in")
	b.SignInAt("/approvals", "vic", hosttest.Password)
	b.See("#uncertain", "addNote", "failed with status 500")
	b.SeeNo("#uncertain", "Call first")
	b.SeeNo("#uncertain", "Reconcile")
}

func TestTheApprovalsPageTellsHowEachCallEnded(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	clerk := h.LocalAgent(h.OpenShop(), "clerk", "*")
	approve := func(order string) {
		clerk.Post("/agent-api/v1/tool-invocations", refundOf(order)).Is("outcome", "waiting")
		h.Decide(true)
	}
	for _, order := range []string{"1002", "1001"} {
		approve(order)
		clerk.Post("/agent-api/v1/tool-invocations", refundOf(order)).Want(200)
	}
	approve("1003")
	h.Amend("/admin/api/routes/orders", object{"permission": "read"}).Want(200)
	b.Open("/approvals")
	b.See("#decided tbody tr:nth-child(1)", "Refused", "read-only", "clerk on laptop")
	b.See("#decided tbody tr:nth-child(2)", "Approved", "Rejected")
	b.See("#decided tbody tr:nth-child(3)", "Approved", "Executed")
	h.Amend("/admin/api/routes/orders", object{"permission": "readwrite"}).Want(200)
	h.Amend("/admin/api/routes/orders/agent-setup", object{"agent_direct": object{
		"enabled": true, "write_tools": []string{"addNote"}, "force_approval_tools": []string{"addNote"},
	}}).Want(200)
	clerk.Post("/agent-api/v1/tool-invocations", object{
		"invocation_id": "note", "tool": "addNote", "arguments": object{"path": object{"id": "1003"}, "body": object{"text": "Say \"hi\"\nand go"}},
	}).Is("outcome", "waiting")
	b.See(".approval .code", "Say \"hi\"\nand go")
	b.Check("approvals-business-card")
	h.Decide(true)
	b.See("#decided tbody tr:nth-child(1)", "Approved", "Not run yet")
	searchIn(b, "#decided", "rejected")
	b.SeeNo("#decided", "1002")
	b.See("#decided", "1001")
}
