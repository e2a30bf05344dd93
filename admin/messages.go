package admin

import (
	"cmp"
	"mime"
	"net/http"
	"strconv"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// messageAPI reads the inbox, and queues and follows sends.
type messageAPI struct {
	connections *supervisor.Supervisor
	inbox       *messages.Inbox
	outbox      *messages.Outbox
	agent       *agent.Agent
}

func (api messageAPI) routes() []httpRoute {
	read, write := needs(access.MessagesRead), needs(access.MessagesWrite)
	return []httpRoute{
		jsonRoute("GET /api/v1/messages?connection&after&limit&wait", read, "Read received messages, oldest first", paged(api.listMessages)),
		rawRoute("GET /api/v1/messages/:id/attachments/:index", read, "Download a file of a received message",
			func(r *request) error { return sendAttachment(r, api.connections, r.caller, r.intParam("id")) }),
		jsonRoute("GET /api/v1/conversations?connection&q&after&limit", read, "List chats, the most recently active first",
			pagedBy("connection", api.inbox.Conversations)),
		jsonRoute("GET /api/v1/connections/:id/history?conversation_id&q&after&limit", read, "Read a chat in both directions, newest first",
			paged(func(r *request, p page.Request) (messages.History, error) {
				return api.inbox.History(r.ctx, r.caller, r.param("id"), r.query("conversation_id"), p)
			})),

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
		jsonRoute("POST /api/v1/files?name", write, "Store a file for a message to carry", func(r *request) (messages.File, error) {
			data, err := r.body(messages.MaxFile)
			if err != nil {
				return messages.File{}, err
			}
			return api.outbox.AddFile(r.ctx, r.query("name"), r.Get("Content-Type"), data)
		}).withBody([]byte{}).withStatus(http.StatusCreated),
		jsonRoute("GET /api/v1/outbox/:id", read, "See how far a queued message has come", withNumber(api.outbox.Get)),
		jsonRoute("GET /api/v1/outbox?q&after&limit", read, "List the failed and unknown entries that wait for an operator",
			paged(withInput(api.outbox.NeedsAttention))),
		jsonRoute("POST /api/v1/outbox/:id/retry", write, "Queue a failed or unknown entry again",
			withNumber(api.outbox.Retry)).withStatus(http.StatusAccepted),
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

func (api messageAPI) enqueue(r *request, send messages.SendRequest) (messages.Receipt, error) {
	send.Connection, send.IdempotencyKey = r.param("id"), r.Get("Idempotency-Key")
	return api.agent.Reply(r.ctx, r.caller, send)
}

// sendAttachment makes the browser download the file, since an outside sender chose its content and type.
func sendAttachment(r *request, connections *supervisor.Supervisor, by access.Caller, message int64) error {
	file, err := connections.Attachment(r.ctx, by, message, int(r.intParam("index")))
	if err != nil {
		return err
	}
	mediaType, _, err := mime.ParseMediaType(file.MediaType)
	if err != nil {
		mediaType = "application/octet-stream"
	}
	r.Set("Content-Type", mediaType)
	r.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": file.Name}))
	return r.Send(file.Data)
}
