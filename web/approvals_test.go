package web_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
)

func refundOf(order string) object {
	return object{"invocation_id": order, "tool": "refundOrder", "arguments": object{"path": object{"id": order}}}
}

// checkCardsStayPut drives a page that shows the cards of the refunds "first" and "second". ask makes one more, and returns its approval's id.
func checkCardsStayPut(t *testing.T, b *browsertest.Browser, other *hosttest.Client, ask func(order string) string) {
	places := func() string { return strings.Join(b.Boxes(".approval")[:2], " ") }
	b.See(".approval", "first", "second")
	approve := b.Point(".approval", "Approve")
	before := places()

	// The second click comes after the page has shown the first one's outcome. A slow one counts as a click of its own.
	b.ClickAt(approve, 1)
	b.SeeNo(".approval:first-child:not(.settled)", "first")
	b.ClickAt(approve, 2)
	b.ClickAt(approve, 1)
	equal(t, "the cards after a decision", places(), before)
	third := ask("third")
	b.See(".approval", "third")
	equal(t, "the cards after a new one", places(), before)
	other.Get("/api/v1/approvals").Is("approvals.#.status", `["pending","pending","approved"]`)

	other.Post("/api/v1/approvals/"+other.Get("/api/v1/approvals").Text("approvals.1.id"), object{"allow": false}).Want(200)
	b.See(".approval:nth-child(2)", "Denied")
	equal(t, "the cards after someone else's decision", places(), before)

	b.ClickIn(".approval", "Take back")
	b.See(".approval:first-child", "Withdrawn", "took the approval back")
	other.Get("/api/v1/approvals").Is("approvals.#.status", `["pending","denied","withdrawn"]`, "approvals.0.id", third)
}

func TestCardsStayPutOnTheApprovalsPage(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	agent := h.LocalAgent(h.OpenShop(), "clerk", "*")
	ask := func(order string) string {
		return agent.Post("/agent-api/v1/tool-invocations", refundOf(order)).Text("approval_id")
	}
	ask("first")
	ask("second")
	b.Open("/approvals")
	checkCardsStayPut(t, b, h.Client, ask)

	h.Decide(true)
	b.See("#decided", "third")
	b.ClickIn("#decided", "Take back")
	b.See("#confirm", "third")
	b.Click("Take back")
	b.See(".approval:nth-child(3)", "Withdrawn")
	ask("fourth")
	b.See(".approval", "fourth")
	h.Delete("/admin/api/agent-sessions/1").Want(204)
	b.See(".approval:nth-child(4)", "Withdrawn", "The device was revoked")
	b.Check("approvals-settled")
	b.Click("Clear decided cards")
	b.See("#pending", "Nothing is waiting")
}

func TestCardsStayPutInAChat(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t, hosttest.ExternalEngine)
	elsewhere := h.LocalAgent(h.OpenShop(), "clerk", "*")
	h.OpenBot("bot", object{"routes": []string{"orders"}}).Say("a", "sam", "refund them")
	turn := h.Claim()
	ask := func(order string) string {
		// Each call also adds rows above the cards.
		turn.Call("search_tools", object{"query": strings.Repeat("order ", 20)}).Want(200)
		return turn.Call("call_tool", refundOf(order)).Text("result.approval_id")
	}
	b.Open("/chat?session=" + turn.Text("session_id"))
	b.See("#said", "refund them")
	ask("first")
	ask("second")
	checkCardsStayPut(t, b, h.Client, ask)

	// The notice of an approval elsewhere pushes the whole page down.
	b.Point(".approval", "Approve")
	before := b.Boxes(".approval:last-child")[0]
	elsewhere.Post("/agent-api/v1/tool-invocations", refundOf("elsewhere"))
	b.See("#waiting", "A tool call is waiting")
	equal(t, "the card after a notice", b.Boxes(".approval:last-child")[0], before)
	b.Check("chat-settled")
	b.ClickIn(".approval", "Deny")
	b.SeeNo("#asked", "first")
}
