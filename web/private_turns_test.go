package web_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAskingInAConversationAndReadingItAsAViewer(t *testing.T) {
	t.Parallel()
	allowed := testenv.Must(filepath.EvalSymlinks(t.TempDir()))(t)
	h, b := signedIn(t, func(c *host.Config) { c.AllowedRoot = allowed })
	h.OpenShop()
	model := h.StartModel("anthropic")
	bot := h.OpenBot("support", hosttest.Object{"auto_reply": true, "routes": []string{"orders"}})
	model.Play(
		modeltest.Call("call_tool", `{"tool": "getOrder", "arguments": {"path": {"id": "1002"}}}`), modeltest.Say("It is paid."),
		modeltest.Say("She seems honest."), modeltest.Say("Thank you for your order."),
	)
	bot.Say("sam", "sam", "What about my order?")
	bot.WaitReply("sam", "It is paid.")
	page := "/chat?session=" + h.Get("/api/v1/sessions").Text("sessions.0.id")

	b.Open(page)
	tellAgent(b, "Is this a fraud?")
	b.See("#rows", "Not shown in the chat", "She seems honest.", "Not yet sent to sam")
	b.Click("Let the agent answer in the conversation")
	tellAgent(b, "Thank her.")
	bot.WaitReply("sam", "Thank you")
	b.Check("chat-aside")

	folder := filepath.Join(allowed, "shop")
	testenv.Check(t, os.Mkdir(folder, 0o755))
	h.EditChat(bot.Chat("sam"), hosttest.Object{"workdir": folder}).Want(200)
	testenv.Check(t, os.Remove(folder))
	bot.Say("sam", "sam", "Hello?")
	b.See("#queued", "Held", "instructions cannot be read")

	h.Operator("vic", "viewer")
	b.SignIn("vic", hosttest.Password)
	b.Open("/")
	b.Click("See why")
	b.See("#queued", "Held")
	b.ClickIn("#rows", "call_tool")
	b.See(".call", "results:read")
	b.SeeNo("#rows", "Desk lamp")
	b.SeeNo("#rows", "honest")
	b.Check("chat-viewer")
}
