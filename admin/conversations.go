package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/agent/attention"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// conversationAPI serves conversations, and what waits for a person.
type conversationAPI struct {
	attention *attention.Finder
	outbox    *messages.Outbox
}

func (api conversationAPI) routes() []httpRoute {
	read := needs(access.MessagesRead)
	return []httpRoute{
		jsonRoute("GET /api/v1/waiting", anyOperator, "Count what waits for a person, of each kind that the caller may read", withCaller(api.attention.Totals)),
		jsonRoute("GET /api/v1/conversations?connection&waiting&q&after&limit", read, "List chats with what waits in each, the most recently active first",
			paged(func(r *request, p page.Request) (attention.Conversations, error) {
				return api.attention.Conversations(r.ctx, r.caller, attention.Filter{Connection: r.query("connection"), Waiting: r.query("waiting")}, p)
			})),
		jsonRoute("GET /api/v1/connections/:id/history?conversation_id&q&after&limit", read, "Read a chat in both directions, newest first",
			paged(func(r *request, p page.Request) (attention.History, error) {
				return api.attention.History(r.ctx, r.caller, r.param("id"), r.query("conversation_id"), p)
			})),
		jsonRoute("GET /api/v1/connections/:id/conversation?conversation_id", read, "See what can be sent to a chat, and the agent's turns and drafts there",
			func(r *request) (attention.State, error) {
				return api.attention.State(r.ctx, r.caller, r.param("id"), r.query("conversation_id"))
			}),
		bodyRoute("POST /api/v1/connections/:id/preview", needs(access.MessagesWrite), "See how a text would show in a chat; nothing is sent",
			withNameAndInput(api.outbox.Preview)),
	}
}
