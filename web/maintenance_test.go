package web_test

import (
	"fmt"
	"testing"
)

func TestRetryAndDiscardInTheOutbox(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	b.Click("Outbox")
	b.See("#undelivered", "Nothing needs attention")
	b.Check("outbox-empty")

	h.Connect("shop", h.RefusingConnection())
	for i := range 52 {
		h.Post("/api/v1/connections/shop/messages", object{"conversation_id": fmt.Sprintf("order-%02d", i), "text": fmt.Sprintf("Parcel %d is on its way.", i)}).Want(202)
	}
	h.WaitFor("/admin/api/overview", "outbox_troubled", "52")
	h.SQL(`UPDATE outbox SET status = 'unknown', reason = 'no answer in time' WHERE conversation_id = 'order-00'`)
	bot := h.OpenBot("shop", nil)
	b.See("#undelivered", "order-51", "Failed")
	b.Click("Older")
	b.See("#undelivered", "order-01", "May not have arrived", "No answer in time")
	b.Check("outbox")

	searchIn(b, "#undelivered", "UNKNOWN")
	b.SeeNo("#undelivered", "Failed")
	b.Click("Retry")
	b.See("dialog", "may have arrived already")
	b.Check("outbox-retry")
	b.ClickIn("dialog", "Retry")
	bot.WaitReply("order-00", "Parcel 0")
	b.See("#toasts", "Queued again")

	searchIn(b, "#undelivered", "order-07")
	b.See("#undelivered", "Parcel 7")
	b.SeeNo("#undelivered", "order-08")
	b.Click("Discard")
	b.ClickIn("dialog", "Discard")
	b.See("#toasts", "Discarded")
	h.Get("/api/v1/outbox").Is("entries.#", "50").Lacks("order-07", "order-00")
	equal(t, "replies to what was discarded", len(bot.Replies("order-07")), 0)
}

func TestReplicasRetentionAndErasing(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.OpenBot("shop", object{"agent": false}).Say("orders", "uma", "Forget me")
	b.See("#connections", "Running")
	b.SeeNo("#connections", "On ")
	other := h.Replica()
	b.Open("/connections")
	b.See("#connections .replica", "On "+h.Get(shop).Text("replica"))
	b.Click("shop")
	b.See("#replica", h.Get(shop).Text("replica"))

	b.Click("Host")
	b.See("#replicas", "0 connections")
	b.Click("1 connection")
	b.See("#replicas details", "shop")
	b.Fill("Days to keep messages", "3")
	b.ExpectRefusal(400)
	b.ClickIn("#retention", "Save")
	b.SeeError("Days to keep messages", "at least 7")
	b.Check("host-upkeep")
	b.Fill("Days to keep messages", "30")
	b.ClickIn("#retention", "Save")
	b.ClickIn("dialog", "Save and delete")
	b.See("#toasts", "Saved")
	other.WaitFor("/admin/api/retention", "messages_days", "30").Is("logs_days", "14")

	b.Open("/conversations/shop?id=orders")
	b.See("#history", "Forget me")
	b.Click("Erase")
	b.See("dialog", "every message", "workspace")
	b.Check("conversation-erase")
	b.ClickIn("dialog", "Erase")
	b.See("main", "No conversations yet")
	h.Get("/api/v1/messages").Lacks("Forget me")

	session := b.Eval(`fetch("/api/v1/sessions", {method: "POST", headers: {"Content-Type": "application/json"}, body: "{}"}).then((r) => r.json()).then((s) => s.id)`)
	b.Open("/chat?session=" + session)
	b.See("#sessions", "Web chat of ann")
	b.ExpectRefusals(404)
	b.Click("Delete")
	b.See("dialog", "permanently erased")
	b.ClickIn("dialog", "Delete")
	b.See("#sessions", "Your own chats will be listed here")
}
