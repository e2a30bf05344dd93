package admin

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// messageAPI reads the inbox, and queues and follows sends.
type messageAPI struct {
	inbox  *messages.Inbox
	outbox *messages.Outbox
	agent  *agent.Agent
}

func (api messageAPI) routes() []httpRoute {
	read, write := needs(access.MessagesRead), needs(access.MessagesWrite)
	return []httpRoute{
		jsonRoute("GET /api/v1/messages?connection&after&limit&wait", read, "Read received messages, oldest first", paged(api.listMessages)),
		bodyRoute("POST /api/v1/connections/:id/messages", write, "Queue a message; Idempotency-Key is honoured",
			func(r *request, send messages.Send) (messages.Receipt, error) {
				return api.enqueue(r, messages.SendRequest{Send: send})
			}).withStatus(http.StatusAccepted),
		bodyRoute("POST /api/v1/connections/:id/actions", write, "Queue an edit, a deletion or another action",
			func(r *request, action messages.Action) (messages.Receipt, error) {
				send, err := action.SendRequest()
				if err != nil {
					return messages.Receipt{}, err
				}
				return api.enqueue(r, send)
			}).withStatus(http.StatusAccepted),
		jsonRoute("GET /api/v1/outbox/:id", read, "See how far a queued message has come", withNumber(api.outbox.Get)),
		jsonRoute("GET /api/v1/outbox?status&connection&q&after&limit", read,
			"List the entries that have a status or are stuck; by default, the failed and unknown ones that wait for an operator",
			paged(func(r *request, p page.Request) (messages.Entries, error) {
				return api.outbox.List(r.ctx, r.caller, messages.Filter{Status: r.query("status"), Connection: r.query("connection")}, p)
			})),
		jsonRoute("POST /api/v1/outbox/:id/cancel", write, "Withdraw the unsent parts of a queued entry", withNumber(api.outbox.Cancel)),
		jsonRoute("POST /api/v1/outbox/:id/try", write, "End a queued entry's wait for its next attempt", withNumber(api.outbox.TryNow)),
		bodyRoute("POST /api/v1/outbox/cancel", write, "Cancel all queued entries, or those selected", withInput(api.outbox.CancelAll)),
		bodyRoute("POST /api/v1/outbox/try", write, "Try all queued entries now, or those selected", withInput(api.outbox.TryAllNow)),
		bodyRoute("POST /api/v1/outbox/retry", write, "Retry all failed entries, or those selected, but none that may have arrived", withInput(api.outbox.RetryAll)),
		bodyRoute("POST /api/v1/outbox/discard", write, "Discard all failed and unknown entries, or those selected", withInput(api.outbox.DiscardAll)),
		jsonRoute("POST /api/v1/outbox/:id/retry?retries", write, "Send the unsent parts of a failed or unknown entry", api.retry).withStatus(http.StatusAccepted),
		jsonRoute("POST /api/v1/outbox/:id/discard", write, "Take a failed or unknown entry off the list",
			func(r *request) (noContent, error) {
				return noContent{}, api.outbox.Discard(r.ctx, r.caller, r.intParam("id"))
			}),
	}
}

func (api messageAPI) listMessages(r *request, p page.Request) (messages.Page, error) {
	seconds, err := strconv.ParseFloat(cmp.Or(r.Query("wait"), "0"), 64)
	if err != nil {
		seconds = -1 // longPoll refuses this with the right message.
	}
	wait, cancel, err := r.longPoll(seconds)
	if err != nil {
		return messages.Page{}, err
	}
	defer cancel()
	return api.inbox.List(r.ctx, r.caller, r.query("connection"), p, wait.Done())
}

func (api messageAPI) retry(r *request) (messages.Receipt, error) {
	var seen *int
	if text := r.query("retries"); text != "" {
		retries, err := strconv.Atoi(text)
		if err != nil {
			return messages.Receipt{}, fault.Request("retries", `"retries" must be the entry's number of retries, as you last read it`)
		}
		seen = &retries
	}
	return api.outbox.Retry(r.ctx, r.caller, r.intParam("id"), seen)
}

func (api messageAPI) enqueue(r *request, send messages.SendRequest) (messages.Receipt, error) {
	send.Connection, send.IdempotencyKey = r.param("id"), r.Get("Idempotency-Key")
	return api.agent.Reply(r.ctx, r.caller, send)
}
