package web_test

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// visit is an address of a page, and texts that it shows once it has its data.
type visit struct {
	path  string
	words []string
}

func at(path string, words ...string) visit { return visit{path, words} }

// emptyPages is what each page with a list says on a new host.
var emptyPages = map[string]visit{
	"connections":    at("/connections", "No connections yet"),
	"new-connection": at("/new-connection", "Telegram"),
	"conversations":  at("/conversations", "No conversations yet"),
	"conversation":   at("/conversations/desk?id=ticket-7", "no messages"),
	"outbox":         at("/outbox", "Nothing needs attention"),
	"chat":           at("/chat", "No model is set"),
	"approvals":      at("/approvals", "Nothing is waiting", "Nothing has been decided"),
	"model":          at("/model", "No model is set", "not been used"),
	"clients":        at("/agent-clients", "No clients yet"),
	"activity":       at("/agent-clients#activity", "No devices yet", "No calls yet"),
	"routes":         at("/routes", "No routes yet"),
	"tokens":         at("/tokens", "No tokens yet"),
}

// populate gives every page something to show, and returns where to find each, by its template's name.
func populate(h *hosttest.Host) map[string]visit {
	system := h.OpenShop()
	h.LocalAgent(system, "clerk", "orders.*").Post("/agent-api/v1/tool-invocations",
		object{"invocation_id": "a", "tool": "refundOrder", "arguments": object{"path": object{"id": "1002"}}}).Is("state", "awaiting_approval")
	h.Amend("/admin/api/clients/shop/agent-setup", object{"agent_authorize_url": h.URL + route.AuthorizePath}).Want(200)
	authorization := h.As("").Post("/agent-auth/v1/authorizations", hosttest.AuthorizationRequest("orders")).Want(201).Text("authorization_id")
	h.Post("/admin/api/tokens", object{"name": "Help desk", "permissions": []string{"messages:read"}}).Want(201)

	h.StartModel("openai").Play(modeltest.Say("It ships on **Monday**."))
	bot := h.OpenBot("desk", object{"auto_reply": true})
	bot.Admit("uma")
	bot.Say("ticket-7", "victor", "Let me in")
	bot.Say("ticket-7", "uma", "Where is my kettle?")
	bot.WaitReply("ticket-7", "Monday")
	session := h.Get("/api/v1/sessions?q=ticket-7")
	h.Connect("mute", h.RefusingConnection())
	h.Post("/api/v1/connections/mute/messages", object{"conversation_id": "orders", "text": "Your parcel is late."}).Want(202)

	return map[string]visit{
		"overview":             at("/", "1 received"),
		"connections":          at("/connections", "desk", "Running"),
		"connection":           at("/connections/desk", "victor", "Webhook address"),
		"new-connection":       at("/new-connection?connector=irc", "Nick"),
		"conversations":        at("/conversations", "ticket-7"),
		"conversation":         at("/conversations/desk?id=ticket-7", "Monday"),
		"outbox":               at("/outbox", "Your parcel is late."),
		"connectors":           at("/connectors", "Telegram"),
		"trace":                at("/trace/"+h.Get("/api/v1/messages").Text("messages.0.id"), "kettle", "Monday"),
		"chat":                 at("/chat?session="+session.Text("sessions.0.id"), "Monday"),
		"approvals":            at("/approvals", "refundOrder"),
		"model":                at("/model", "The agent uses"),
		"controls":             at("/controls?chat="+session.Text("sessions.0.chat_id"), "not paused"),
		"host":                 at("/host", "connections", "Days to keep"),
		"clients":              at("/agent-clients", "shop"),
		"client":               at("/agent-clients/shop", "Rotate token"),
		"configure-connection": at("/configure-connection?client=shop", "Configure Connection"),
		"routes":               at("/routes", "orders-api"),
		"route":                at("/routes/orders", "Delete route"),
		"authorize":            at(route.AuthorizePath+"?authorization_id="+authorization, "orders.read"),
		"operators":            at("/operators", "You"),
		"tokens":               at("/tokens", "Help desk"),
		"reference":            at("/reference", "/api/v1/outbox"),
		"audit":                at("/audit", "a connection"),
		"account":              at("/account", "Change password"),
		"problem":              at("/no-such-page", "no page at this address"),
		"sign-in":              at("/sign-in", "Password"),
	}
}

// axeSource returns the script of axe-core.
func axeSource(t *testing.T) string {
	t.Helper()
	axe, err := os.ReadFile("../.ci/node_modules/axe-core/axe.min.js")
	if errors.Is(err, fs.ErrNotExist) {
		testenv.Missing(t, "axe-core (npm install --prefix .ci)")
	}
	testenv.Check(t, err)
	return string(axe)
}

func TestEveryPageIsAccessible(t *testing.T) {
	t.Parallel()
	axe := axeSource(t)
	h := hosttest.Start(t)
	b := browsertest.Start(t, h.URL)
	audit := func(name string, v visit) {
		if name == "problem" {
			b.ExpectRefusal(404)
		}
		b.Open(v.path)
		b.See("main", v.words...)
		b.Audit("every-"+name, axe)
	}

	// These are gone once the host is in use.
	audit("setup-by-command", at("/setup#token", "bulkhead operator add"))
	withLink := browsertest.Start(t, hosttest.Start(t, func(c *host.Config) { c.AdminToken = "" }).URL)
	withLink.Open("/setup#token")
	withLink.See("main", "Password")
	withLink.Audit("every-setup", axe)
	h.Post("/admin/api/operators", object{"name": "ann", "role": "admin", "password": hosttest.Password}).Want(201)
	b.SignIn("ann", hosttest.Password)
	audit("checklist", at("/", "first five minutes", "0 received"))

	for name, v := range emptyPages {
		b.Open(v.path)
		b.See("main", v.words...)
		b.Check("empty-" + name)
	}

	visits := populate(h)
	templates, err := os.ReadDir("templates/pages")
	testenv.Check(t, err)
	for _, template := range templates {
		name := strings.TrimSuffix(template.Name(), ".html")
		if v, listed := visits[name]; listed {
			audit(name, v)
		} else if name != "setup" && name != "held" { // A held host serves nothing else, so its page has a test of its own.
			t.Errorf("the page %s is not visited", name)
		}
	}
}
