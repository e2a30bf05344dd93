package business_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const approvals = "/api/v1/approvals/"

func TestAnApprovalIsWithdrawnWhenItsCardStopsBeingTrue(t *testing.T) {
	t.Parallel()
	document := string(testenv.Must(os.ReadFile("../../../docs/examples/orders/shop/openapi.json"))(t))
	saveProvider := func(h *hosttest.Host, shop *hosttest.Shop, config object) {
		h.Save("orders-api", with(shop.Provider(), object{"config": config})).Want(200)
	}
	for _, test := range []struct {
		// code is empty if the agent can no longer ask.
		reason, code string
		change       func(*hosttest.Host, *hosttest.Shop)
	}{
		{"address has changed", "address_changed", func(h *hosttest.Host, shop *hosttest.Shop) {
			saveProvider(h, shop, object{"base_url": shop.URL + "/elsewhere", "spec": document})
		}},
		{"operation has changed", "operation_changed", func(h *hosttest.Host, shop *hosttest.Shop) {
			saveProvider(h, shop, object{"base_url": shop.URL, "spec": strings.Replace(document, "{id}/refund", "{id}/refund-all", 1)})
		}},
		{"allowed write", "write_not_allowed", func(h *hosttest.Host, _ *hosttest.Shop) {
			h.Amend(routeSetup, object{"agent_direct": object{"enabled": true}}).Want(200)
		}},
		{"device was revoked", "", func(h *hosttest.Host, _ *hosttest.Shop) { h.Delete("/admin/api/agent-sessions/1").Want(204) }},
		{"client was deleted", "", func(h *hosttest.Host, _ *hosttest.Shop) { remove(h, client) }},
	} {
		t.Run(test.reason, func(t *testing.T) {
			h, shop := open(t)
			agent := h.LocalAgent(shop, "clerk", "*")
			agent.Post(invocations, refund("approved"))
			h.Decide(true)
			pending := agent.Post(invocations, refund("pending")).Text("approval_id")
			test.change(h, shop)
			if test.code == "" {
				h.Post(approvals+pending, object{"allow": true}).Fault(409, "approval_withdrawn", test.reason)
			}
			list := h.WaitFor("/api/v1/approvals", "approvals.#.status", `["withdrawn","withdrawn"]`)
			if strings.Count(list.Body, test.reason) != 2 {
				t.Errorf("the reason is missing from %s", list.Body)
			}
			h.Post(approvals+pending, object{"allow": true}).Fault(409, "approval_withdrawn", test.reason)
			if test.code != "" {
				agent.Post(invocations+"/approved/resume", nil).Is("state", "denied", "reason", test.code).Has(test.reason)
			}
			h.Get("/admin/api/audit?q=approval.withdraw").Is("events.#.actor", `["bulkhead","bulkhead"]`)
			wantSent(t, shop, 0)
		})
	}
}

func TestAnApprovalOutlastsChangesThatItsCardDidNotShow(t *testing.T) {
	h, shop := open(t)
	agent := h.LocalAgent(shop, "clerk", "*")
	agent.Post(invocations, refund("1"))
	if notes := h.Decide(true).Get("notes").Raw; !strings.Contains(notes, "orders-api to "+shop.URL) {
		t.Errorf("the card does not show the address: %s", notes)
	}
	h.Amend(routePath, object{"name": "Renamed"}).Want(200)
	h.Connect("orders-api", with(shop.Provider(), object{"allow_private": []string{hosttest.Address(shop.URL), "127.0.0.1:1"}}))
	// Another device of the same user is refused, and does not end the call.
	h.LocalAgent(shop, "clerk", "orders.read").Post(invocations+"/1/resume", nil).Fault(403, "scope_not_allowed_by_session")
	agent.Post(invocations+"/1/resume", nil).Is("state", "executed")
}

func TestAChatIsToldWhenItsApprovalIsWithdrawn(t *testing.T) {
	h, shop := open(t, hosttest.ExternalEngine)
	bot := h.OpenBot("bot", object{"routes": []string{"orders"}})
	bot.Say("a", "ann", "refund 1002")
	turn := h.Claim()
	turn.Call("call_tool", refund("1")).Is("result.state", "awaiting_approval")
	turn.Finish("")
	bot.Change(object{"principals": object{"ann": object{"id": "supervisor"}}})
	h.WaitFor("/api/v1/approvals", "approvals.0.status", "withdrawn").Has("another user")
	h.Claim().Is("origin", "background").Has("was withdrawn")
	wantSent(t, shop, 0)
}

func TestAnApprovalCanBeTakenBackUntilItRuns(t *testing.T) {
	h, shop := open(t)
	agent, eda := h.LocalAgent(shop, "clerk", "*"), h.Operator("eda", "editor")
	takeBack := approvals + agent.Post(invocations, refund("1")).Text("approval_id") + "/withdraw"
	eda.Post(takeBack, nil).Fault(409, "not_approved")
	h.Decide(true)
	h.Operator("vic", "viewer").Post(takeBack, nil).Fault(403, "forbidden")
	eda.Post(takeBack, nil).Is("status", "withdrawn", "reason", "eda took the approval back")
	eda.Post(takeBack, nil).Fault(409, "not_approved")
	agent.Post(invocations+"/1/resume", nil).Is("state", "denied", "reason", "approval_withdrawn")
	h.Get("/admin/api/audit?q=approval.withdraw").Is("events.#.actor", `["eda"]`)
	wantSent(t, shop, 0)

	takeBack = approvals + agent.Post(invocations, refund("2")).Text("approval_id") + "/withdraw"
	h.Decide(true)
	agent.Post(invocations+"/2/resume", nil).Is("state", "executed")
	eda.Post(takeBack, nil).Fault(409, "already_used")

	for round := range 10 {
		id, before := fmt.Sprint("race", round), len(shop.Calls())
		takeBack = approvals + agent.Post(invocations, refund(id)).Text("approval_id") + "/withdraw"
		h.Decide(true)
		var replies [2]hosttest.Reply
		hosttest.Race(2, func(i int) hosttest.Reply {
			replies[i] = []*hosttest.Client{eda, agent}[i].Post([]string{takeBack, invocations + "/" + id + "/resume"}[i], nil)
			return replies[i]
		})
		if replies[0].Status == 200 {
			replies[1].Is("state", "denied")
			wantSent(t, shop, before)
		} else {
			replies[0].Fault(409, "already_used")
			wantSent(t, shop, before+1)
		}
	}
}
