package web_test

import (
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func TestTheMainFlowsByKeyboard(t *testing.T) {
	t.Parallel()
	server := irctest.Start(t, irctest.Options{})
	h, b := signedIn(t)
	b.UseKeyboard()

	b.Click("Skip to the page")
	b.Click("New connection")
	b.Click("IRC")
	b.Fill("Name", "office")
	b.Fill("Server", server.Addr)
	b.Click("Use TLS")
	b.Fill("Nick", "bot")
	b.Fill("Channels", "#support")
	b.Fill("Server password", server.Password)
	b.Click("Create connection")
	b.Click("Allow")
	b.See("#status", "Connected as bot")

	alice := server.Connect(t, "Alice")
	alice.Join("#support")
	alice.Say("#support", "bot: may I come in?")
	b.Click("Admit")
	b.See("#toasts", "Admitted")
	alice.Say("#support", "bot: is the printer fixed?")
	b.ClickIn("nav", "Conversations")
	b.Click("#support")
	b.Fill("Your reply", "Yes.")
	b.Press(kb.Enter)
	equal(t, "the reply", alice.NextMessage().Text, "Yes.")

	h.StartModel("openai").Play(modeltest.Call("channel_configuration", `{"operation": "discover"}`), modeltest.Say("There is one connection."))
	b.ClickIn("nav", "Chat")
	tellAgent(b, "What is connected?")
	b.Click("Approve")
	b.See("#rows", "There is one connection.")
	b.ClickIn("nav", "Approvals")
	b.See("#decided", "Approved")

	h.OpenShop()
	h.Post("/admin/api/clients", object{"app_id": "till", "name": "Till"}).Want(201)
	b.Open("/configure-connection?client=till")
	b.Fill("Authorization page", "https://till.example/authorize")
	b.Click("New workspace")
	b.Fill("Name", "Sales")
	b.Fill("Key", "sales")
	b.Choose("Permission", "Read and write")
	b.Click("Create workspace")
	b.See("#allowed", "Sales")
	b.Click("Save client")
	b.SeeNo("#client-form", "Unsaved changes")
	b.Click("Next")
	b.Click("Local agent enabled")
	b.Fill("Short purpose", "Orders at the till")
	b.Click("Next")
	b.Click("Tool calls enabled")
	b.ClickIn("#providers", "orders-api")
	b.Click("Read Tool Catalog")
	b.ClickIn("#providers", "orders.note")
	b.ClickIn(operationRow("addNote"), "Allow this write")
	b.Click("Save workspace")
	b.SeeNo("#route-form", "Unsaved changes")
	b.Click("Next")
	b.See("#verdict", "Connection settings ready")
	b.Click("Generate connection settings")
	b.See("#generated:focus", `"workspace": "sales"`)
	h.Get("/admin/api/routes/sales").Has(`"readwrite"`, `"allow":["orders.note"]`, `"write_tools":["addNote"]`)
}
