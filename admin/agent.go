package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/configure"
)

// agentAPI configures the agent's models and limits, and links chat accounts to operators.
type agentAPI struct {
	agent     *agent.Agent
	configure *configure.Queue
	sessions  *session.Store
}

func (api agentAPI) routes() []httpRoute {
	read, write := needs(access.SystemRead), needs(access.SystemWrite)
	return append(api.modelRoutes(),
		jsonRoute("GET /admin/api/limits", read, "Read the agent's limits", noArguments(api.agent.Limits)),
		bodyRoute("PUT /admin/api/limits", write, "Save the agent's limits", withInput(api.agent.SaveLimits)),
		jsonRoute("GET /admin/api/usage", read, "Read the tokens used in the last 30 days", noArguments(api.agent.Usage)),
		jsonRoute("GET /admin/api/configuration-requests", needs(access.ConnectionsRead), "List what this process was asked in chat to configure",
			func(*request) (configure.Summaries, error) { return api.configure.Summaries(), nil }),

		jsonRoute("POST /admin/api/me/link-code", anyOperator, "Make a code that links a chat account to oneself", withCaller(api.sessions.NewLinkCode)),
		jsonRoute("GET /admin/api/links", anyOperator, "List one's own linked chat accounts, or all with operators:read", withCaller(api.sessions.Links)),
		jsonRoute("DELETE /admin/api/links?connection&sender_id", anyOperator, "Remove one's own link, or any with operators:write", func(r *request) (noContent, error) {
			return noContent{}, api.sessions.Unlink(r.ctx, r.caller, r.query("connection"), r.query("sender_id"))
		}),
	)
}
