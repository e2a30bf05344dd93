package business_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

// outcomesPath is the gjson path of a transcript's outcomes, newest first.
const outcomesPath = `entries.#(kind=="result")#.call_outcome`

// holdCalls keeps each request at the shop until release is called, and then lets the shop answer it.
func holdCalls(t *testing.T, shop *hosttest.Shop) (arrived <-chan struct{}, release func()) {
	arrivals, released := make(chan struct{}, 8), make(chan struct{})
	shop.Intercept(func(http.ResponseWriter, *http.Request) bool {
		arrivals <- struct{}{}
		select {
		case <-released:
		case <-t.Context().Done():
		}
		return false
	})
	return arrivals, func() { close(released) }
}

func TestAWriteThatHasLeftOutlivesStopAndItsChatIsTold(t *testing.T) {
	h, shop := open(t, hosttest.ExternalEngine)
	bot := h.OpenBot("bot", object{"routes": []string{"orders"}, "auto_reply": true})
	arrived, release := holdCalls(t, shop)
	bot.Say("a", "ann", "add a note")
	turn := h.Claim()
	reply := turn.Begin("call_tool", note("1"))
	<-arrived
	bot.Say("a", "ann", "/stop")
	bot.WaitReply("a", "Stopped.")
	release()
	reply().Want(200).Is("result.outcome", "executed")
	bot.WaitReply("a", "went through")
	bot.Say("a", "ann", "what happened?")
	next := h.Claim()
	if result := next.Text(`history.#(kind=="result").text`); !strings.Contains(result, "Call first") {
		t.Errorf("the next turn is shown %q", result)
	}

	// Erasure leaves no answer in the journal, not even one that comes afterwards.
	arrived, release = holdCalls(t, shop)
	reply = next.Begin("call_tool", read("2"))
	<-arrived
	h.Delete("/api/v1/connections/bot/history?conversation_id=a").Want(204)
	release()
	reply()
	h.WaitFor("/admin/api/invocations", "calls.#.outcome", `["executed","executed"]`)
	h.SQL(`ALTER TABLE invocations ADD CHECK (sealed IS NULL)`)
}

func TestStopEndsTheCallsThatHaveNotRun(t *testing.T) {
	h, shop := open(t, hosttest.ExternalEngine)
	bot := h.OpenBot("bot", object{"routes": []string{"orders"}, "auto_reply": true})
	ask := func(sender, id string) string {
		bot.Send(object{"conversation_id": "a", "sender_id": sender, "sender_name": "Dear " + sender, "text": "refund it"})
		turn := h.Claim()
		approval := turn.Call("call_tool", refund(id)).Text("result.approval_id")
		turn.Finish("It waits.")
		bot.WaitReply("a", "It waits.")
		return approval
	}
	approve := func(id string) *hosttest.Turn {
		h.Post(approvals+id, object{"allow": true}).Want(200)
		return h.Claim()
	}
	anns, bobs := ask("ann", "1"), ask("bob", "2")
	h.Get(approvals+anns).Is("asked_by", "Dear ann (bot:ann)")
	bot.Say("a", "ann", "/stop")
	bot.WaitReply("a", "1 call that was waiting")
	h.Post(approvals+anns, object{"allow": true}).Want(409)

	approve(bobs).Finish("")
	h.Get("/api/v1/waiting").Is("approved_calls", "1", "approvals", "0")
	h.Get("/api/v1/conversations?waiting=approved_calls").Is("conversations.#.waiting.approved_calls", "[1]")
	h.Get("/api/v1/approvals?q=not+run+yet").Is("approvals.#.id", `["`+bobs+`"]`)
	ask("ann", "3")
	h.Post("/api/v1/chats/"+bot.Chat("a")+"/stop", nil).Want(200).Is("stopped", "2", "calls", "2")
	h.Get("/api/v1/waiting").Is("approved_calls", "0", "approvals", "0")

	// The Chat page stops a run, which here is the one that was to resume the call.
	h.Post("/api/v1/runs/"+approve(ask("ann", "4")).ID+"/cancel", nil)
	h.Get("/api/v1/approvals").Is("approvals.#.status", `["stopped","stopped","stopped","stopped"]`)
	bot.Say("a", "bob", "go on")
	h.Claim().Call("resume", object{"invocation_id": "2"}).Is("result.outcome", "stopped")
	wantSent(t, shop, 0)
}

func TestATranscriptShowsEveryoneACallsPresentOutcome(t *testing.T) {
	h, shop := open(t, hosttest.ExternalEngine)
	vic := h.Operator("vic", "viewer")
	h.OpenBot("bot", object{"routes": []string{"orders"}}).Say("a", "ann", "do it all")
	turn := h.Claim()
	entries := "/api/v1/sessions/" + turn.Text("session_id") + "/entries"
	turn.Call("call_tool", read("1"))
	turn.Call("call_tool", refund("2"))
	vic.Get(entries).Is(outcomesPath, `["waiting","executed"]`)
	h.Decide(false)
	turn.Call("call_tool", refund("3"))
	h.Decide(true)
	failWrites(shop)
	turn.Call("call_tool", note("4"))
	turn.Call("call_tool", read("5")).Is("result.outcome", "failed", "result.reason", "no_result")
	turn.Call("set_channel_network", object{"enabled": true}).Want(403)
	vic.Get(entries).Is(outcomesPath, `["refused","failed","uncertain","not_run_yet","denied","executed"]`).Lacks("Kettle", "1002")

	h.Post("/admin/api/invocations/"+h.Get(uncertainWrites).Text("calls.0.entry")+"/reconcile", object{"took_effect": true}).Want(204)
	h.SQL(`UPDATE approvals SET expires_at = now()`)
	vic.Get(entries).Is(outcomesPath, `["refused","failed","executed","expired","denied","executed"]`)
	// Schema 8 stored none of this beside a result.
	h.SQL(`UPDATE entries SET call_outcome = '', tool = '', invocation = 0`)
	vic.Get(entries).Is(outcomesPath, `["failed","failed","uncertain","sent_for_approval","sent_for_approval","executed"]`)
	vic.WaitFor("/admin/api/connections/orders-api/log?q=listOrders", "lines.#", "1").Has("500").Lacks("ledger")
}
