package web_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

// shopAnswering connects "shop" to a platform that answers with the stored status, and asks for a long wait after any failure.
func shopAnswering(t *testing.T, h *hosttest.Host, first int32) (edit object, status *atomic.Int32) {
	status = new(atomic.Int32)
	status.Store(first)
	platform := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "3000")
		w.WriteHeader(int(status.Load()))
	}))
	t.Cleanup(platform.Close)
	edit = hosttest.WebhookConnection(platform.URL)
	edit["agent"] = false
	h.Connect("shop", edit)
	return edit, status
}

func queueForShop(h *hosttest.Host, conversation, text string) string {
	return "/api/v1/outbox/" + h.Post("/api/v1/connections/shop/messages", object{"conversation_id": conversation, "text": text}).Want(202).Text("id")
}

func TestStuckRepliesAreShownTriedAndCancelled(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	_, status := shopAnswering(t, h, 500)
	h.Hook("shop", "m1", object{"conversation_id": "c1", "private": true, "sender_name": "Lisbon office", "sender_id": "ann", "text": "hi"}).Want(200)
	b.Open("/connections")
	b.See("#connections", "Running")
	first := queueForShop(h, "c1", "Your parcel has left.")
	b.See("#connections", "Error", "sends are failing", "answered 500")

	b.Click("Outbox")
	queueForShop(h, "c1", "It arrives on Monday.")
	queueForShop(h, "c2", "Your refund is on its way.")
	queueForShop(h, "c3", "We are closed today.")
	b.See("#queued", "4 messages are stuck", "Lisbon office", "Stuck", "The reply URL answered 500", "waits behind an earlier message", "Try now")
	b.SeeNo("main", "Nothing needs attention")
	b.Check("outbox-stuck")

	searchIn(b, "#queued", "refund")
	b.SeeNo("#queued", "Lisbon")
	b.SeeNo("#queued", "closed today")
	b.ClickIn("#queued tbody", "Cancel")
	b.ClickIn("dialog", "Cancel the message")
	b.See("#toasts", "Cancelled.")
	b.See("#finished", "Your refund", "Cancelled by")

	searchIn(b, "#queued", "parcel")
	b.See("#queued", "Lisbon")
	b.Click("Cancel all stuck")
	b.See("dialog", "Cancel 1 message matching “parcel”?", "Keep them")
	b.See("#stuck", "1 message matching “parcel” is stuck")
	b.ClickIn("dialog", "Cancel the messages")
	b.See("#toasts", "Cancelled 1 message.")
	h.Get(first).Is("status", "cancelled")

	h.WaitFor("/api/v1/outbox?status=queued", "postponed", "2")
	status.Store(200)
	searchIn(b, "#queued", "Monday")
	b.See("#queued", "Lisbon")
	b.SeeNo("#queued", "closed today")
	b.Click("Try now")
	b.See("#queued", "Nothing matches")
	b.Open("/outbox")
	b.See("#queued", "1 message is stuck")
	b.Click("Try all stuck now")
	b.See("#undelivered", "Nothing needs attention")
	b.Choose("Outcome to list", "Sent")
	b.See("#finished", "Monday", "closed today")
	b.Open("/conversations?connection=shop")
	b.See("#conversations", "Your refund is on its way.\nNot sent")
	b.Open("/connections/shop")
	b.See("#status", "Running")
}

func TestTheOutboxOffersOnlyWhatCanWorkAndARetriedSendIsNotFailed(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	edit, status := shopAnswering(t, h, 410)
	failed := queueForShop(h, "c1", "Your parcel has left.")
	h.WaitFor(failed, "status", "failed")
	status.Store(503)
	h.WaitFor(queueForShop(h, "c2", "We are closed today."), "stuck", "true")
	edit["enabled"] = false
	h.Save("shop", edit).Want(200)
	b.Open("/outbox")
	b.See("#undelivered", "It cannot be retried", "is disabled")
	b.SeeNo("#undelivered tbody", "Retry")
	b.See("#queued", "The connection is disabled", "When the connection runs", "Cancel")
	b.SeeNo("#queued", "Try")
	b.Check("outbox-disabled")

	status.Store(200)
	edit["enabled"] = true
	h.Connect("shop", edit)
	b.See("#undelivered tbody", "Retry")
	b.ClickIn("#undelivered", "c1")
	b.See("main", "Failed")
	h.Post(failed+"/retry", nil).Want(202)
	b.See("main .message", "Sent")
	b.SeeNo("main", "Failed")
	b.SeeNo("main", "answered 410")

	for _, code := range []int32{410, 410, 504} {
		status.Store(code)
		h.WaitFor(queueForShop(h, "c3", "Sorry."), "needs_attention", "true")
	}
	status.Store(200)
	b.Open("/outbox")
	b.Click("Retry all")
	b.See("dialog", "Retry 2 messages?", "Left out: 1 message that may have arrived")
	b.Check("outbox-retry-all")
	b.ClickIn("dialog", "Retry all")
	b.See("#toasts", "Queued again: 2 messages.")
	b.SeeNo("#undelivered", "Retry all")
	b.Click("Discard all")
	b.See("dialog", "Discard 1 message?")
	b.ClickIn("dialog", "Discard all")
	b.See("#undelivered", "Nothing needs attention")
}
