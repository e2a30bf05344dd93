package admin

import (
	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/configure"
)

// agentAPI configures the agent's model and limits, and links chat accounts to operators.
type agentAPI struct {
	agent     *agent.Agent
	configure *configure.Queue
	sessions  *session.Store
}

func (api agentAPI) routes() []httpRoute {
	read, write := needs(access.SystemRead), needs(access.SystemWrite)
	return []httpRoute{
		jsonRoute("GET /admin/api/model", read, "Read the model and the engine", noArguments(api.agent.Model)),
		bodyRoute("PUT /admin/api/model", write, "Save the model", withInput(api.agent.SaveModel)),
		jsonRoute("DELETE /admin/api/model?revision", write, "Remove the model and its key",
			func(r *request) (noContent, error) {
				return noContent{}, api.agent.DeleteModel(r.ctx, r.caller, r.query("revision"))
			}),
		bodyRoute("POST /admin/api/model/test", write, "Ask a model one question, and save nothing",
			func(r *request, e agent.ModelEdit) (agent.ModelTest, error) { return api.agent.TestModel(r.ctx, e) }),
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
	}
}
