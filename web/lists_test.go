package web_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/vpntest"
)

func TestHistoryIsPagedAndSearched(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.Connect("shop", h.RefusingConnection())
	for i := 1; i <= 52; i++ {
		h.Hook("shop", fmt.Sprint(i), object{"conversation_id": "orders", "sender_id": "7", "text": fmt.Sprintf("Order %d.", i)})
	}
	b.Open("/conversations/shop?id=orders")
	b.See("#history", "Order 52.", "Order 3.")
	b.SeeNo("#history", "Order 2.")
	b.Click("Older")
	equal(t, "the last page", b.See(".bubble", "Order 1."), "Order 1.\nOrder 2.")
	b.Click("Newer")
	b.See("#history", "Order 52.")

	h.Post("/api/v1/connections/shop/messages", object{"conversation_id": "orders", "text": "Order 2. is 50% off"}).Want(202)
	searchIn(b, "#history", "ORDER 2.")
	b.SeeNo("#history", "Order 52.")
	b.See("#history", "50% off", "Order 2.\n")
	h.Get("/api/v1/connections/shop/history?conversation_id=orders&q=%25").Is("history.#", "1")
}

func TestSearchesAndTheReference(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	for _, name := range []string{"billing", "help desk"} {
		h.Post("/admin/api/tokens", object{"name": name, "permissions": []string{"messages:read"}}).Want(201)
	}
	h.Operator("bob", "viewer")
	bot := h.OpenBot("shop", nil)
	bot.Admit("nobody")
	bot.Say("orders", "uma", "Hello")
	bot.Say("orders", "victor", "Hello")
	h.SQL(`INSERT INTO connection_logs (connection_key, at, level, text) SELECT key, now(), 'info', unnest(ARRAY['50% done', '500 done']) FROM connections`)
	h.SQL(`INSERT INTO sender_links (connection_key, sender_id, operator) SELECT key, 'sender-' || n, 'ann' FROM connections, generate_series(10, 61) n`)
	for _, name := range []string{"office", "depot"} {
		h.Put("/admin/api/vpn-profiles/"+name, object{"profile": vpntest.Start(t).WithoutKeys()}).Want(200)
	}
	h.Replica()
	replicas := h.WaitFor("/admin/api/replicas", "replicas.#", "2")
	first, second := replicas.Text("replicas.0.name"), replicas.Text("replicas.1.name")

	// The API gives this list whole, so the page does the paging.
	b.Open("/account")
	b.See("#links", "sender-10", "sender-59")
	b.SeeNo("#links", "sender-60")
	b.Click("Next")
	b.See("#links", "sender-60", "sender-61")
	b.SeeNo("#links", "sender-59")

	for _, list := range []struct{ path, section, sought, kept, dropped string }{
		{"/operators", "#operators", "BO", "bob", "ann"},
		{"/tokens", "#tokens", "Help", "help desk", "billing"},
		{"/connectors", "#connectors", "Stripe", "Webhook", "Telegram"},
		{"/connections/shop", "#log", "50%", "50% done", "500 done"},
		{"/connections/shop", "#refused", "Vic", "victor", "uma"},
		{"/account", "#links", "R-61", "sender-61", "sender-10"},
		{"/host", "#profiles", "Dep", "depot", "office"},
		{"/host", "#replicas", second, second, first},
		{"/reference", "main", "post retry", "/api/v1/outbox/{id}/retry", "/discard"},
	} {
		b.Open(list.path)
		b.See(list.section, list.dropped)
		searchIn(b, list.section, list.sought)
		b.SeeNo(list.section, list.dropped)
		b.See(list.section, list.kept)
	}
	b.Click("/api/v1/outbox/{id}/retry")
	b.See(".operation[open]", "messages:write", "202 Accepted", "id: string")
	b.Check("reference-open")

	b.ExpectRefusal(404)
	b.Open("/no-such-page")
	b.See("main", "no page at this address")
	b.See("nav", "Overview")
	h.Get("/no-such-page").Fault(404, "not_found")
}

func TestWaitingApprovalsArePagedAndSearched(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	system := h.OpenShop()
	for i, subject := range []string{"early", "busy", "busier"} {
		agent := h.LocalAgent(system, subject, "orders.*")
		for n := range []int{2, 50, 50}[i] {
			agent.Post("/agent-api/v1/tool-invocations", object{
				"invocation_id": fmt.Sprint(subject, n), "route": "orders", "tool": "refundOrder", "arguments": object{"path": object{"id": "1002"}},
			}).Is("state", "awaiting_approval")
		}
	}
	first := h.Get("/api/v1/approvals?limit=1000").Text("approvals.101.id")
	h.Post("/api/v1/approvals/"+first, object{"allow": true}).Want(200)

	b.Open("/approvals")
	b.See("#decided", "Approved")
	b.See("#pending", "busy", "busier")
	b.SeeNo("#pending", "early")
	b.ClickIn("#pending", "Older")
	b.See("#pending", "early")
	b.SeeNo("#pending", "busy")
	b.Check("approvals-paged")
	b.ClickIn("#pending", "Newer")
	b.See("#pending", "busy")
	searchIn(b, "#pending", "SESSION:1")
	b.SeeNo("#pending", "busy")
	b.ClickIn("#pending", "Deny")
	b.See("#decided", "Denied")
	b.Click("Clear decided cards")
	b.See("#pending", "Nothing matches")
}

func TestInnerListsArePagedAndSearched(t *testing.T) {
	t.Parallel()
	allowed := t.TempDir()
	for i := 10; i <= 61; i++ {
		testenv.Check(t, os.Mkdir(filepath.Join(allowed, fmt.Sprint("site-", i)), 0o755))
	}
	h, b := signedIn(t, func(c *host.Config) { c.AllowedRoot = allowed })
	wasm, err := pack.Build(t.Context(), "../guests/webhook")
	testenv.Check(t, err)
	var keys []object
	for i := 1; i <= 6; i++ {
		module, err := os.ReadFile(repacked(t, wasm, func(m *abi.Manifest) { m.ID, m.Version = "alerts", fmt.Sprintf("%d.0.0", i) }))
		testenv.Check(t, err)
		h.Post("/admin/api/connectors", module).Want(201)
		public, _, err := pack.GenerateKey()
		testenv.Check(t, err)
		keys = append(keys, object{"name": fmt.Sprint("Author ", i), "key": string(public)})
	}
	h.Put("/admin/api/signing", object{"required": false, "keys": keys, "revision": h.Get("/admin/api/signing").Text("revision")}).Want(200)

	pageAndSearch := func(section, first, last string) {
		t.Helper()
		b.See(section, first)
		b.SeeNo(section, last)
		b.ClickIn(section, "Next")
		b.See(section, last)
		b.SeeNo(section, first)
		searchIn(b, section, first)
		b.See(section, first)
		b.SeeNo(section, last)
	}
	b.Open("/connectors")
	b.Click("6 versions")
	b.Check("connectors-paged")
	pageAndSearch("#connector-alerts .versions", "6.0.0", "1.0.0")
	pageAndSearch("#signing", "Author 1", "Author 6")

	h.OpenBot("desk", nil)
	b.Open("/controls?connection=desk&conversation=ticket-7")
	b.Click("Browse")
	b.See("#subfolders", "site-10")
	b.Check("controls-folders-paged")
	pageAndSearch("#subfolders", "site-10", "site-61")
	// Enter in the search box does not choose the folder that is open.
	b.Press("\r")
	b.Click("site-10/")
	b.See("#folder", "site-10")
}
