package admin

import (
	"encoding/json"
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// localAgentAPI is what an authorized local agent calls.
type localAgentAPI struct {
	hub  *business.Hub
	gate *gate.Gate
}

func (api localAgentAPI) routes() []httpRoute {
	return []httpRoute{
		bodyRoute("POST /agent-auth/v1/status", tokenInBody, "Say whether a login is active, expired, revoked or refused, without spending its token",
			func(r *request, check business.LoginCheck) (route.LoginReport, error) {
				return api.hub.CheckLogin(r.ctx, check)
			}),
		jsonRoute("GET /agent-api/v1/workspaces", agentToken, "List the systems that this agent session can use",
			func(r *request) (business.Systems, error) { return api.hub.Systems(r.ctx, r.agent) }),
		jsonRoute("GET /agent-api/v1/workspaces/:route/system-info", agentToken, "Describe a system",
			func(r *request) (business.System, error) { return api.hub.System(r.ctx, r.agent, r.param("route")) }),
		jsonRoute("GET /agent-api/v1/tools?route&q", agentToken, "Search a system's operations", func(r *request) (business.SearchResult, error) {
			return api.hub.Search(r.ctx, r.agent, business.Query{Route: r.query("route"), Query: r.query("q")})
		}),
		bodyRoute("POST /agent-api/v1/conversations", agentToken, "Open a conversation with its targets",
			func(r *request, t business.Targets) (business.Conversation, error) {
				return api.hub.SetTargets(r.ctx, r.agent, "", t)
			}).withStatus(http.StatusCreated),
		bodyRoute("PUT /agent-api/v1/conversations/:id", agentToken, "Change the targets of a conversation that has not been used",
			func(r *request, t business.Targets) (business.Conversation, error) {
				return api.hub.SetTargets(r.ctx, r.agent, r.param("id"), t)
			}),
		bodyRoute("POST /agent-api/v1/tool-invocations", agentToken, "Call an operation; an id runs at most once",
			func(r *request, in business.Invocation) (business.Result, error) {
				if in.ID == "" {
					return business.Result{}, fault.Request("invocation_id", `"invocation_id" is required, so that a retry cannot run the call twice`)
				}
				return api.invoke(r, business.CallTool, in)
			}),
		jsonRoute("POST /agent-api/v1/tool-invocations/:id/resume", agentToken, "Continue a call that awaited approval",
			func(r *request) (business.Result, error) {
				return api.invoke(r, business.Resume, business.ResumeRequest{ID: r.param("id")})
			}),
	}
}

func (api localAgentAPI) invoke(r *request, tool string, arguments any) (result business.Result, err error) {
	encoded, err := json.Marshal(arguments)
	if err == nil {
		encoded, err = api.gate.Call(r.offerHangUpWatch(r.ctx), r.agent, tool, encoded)
	}
	if err == nil {
		err = json.Unmarshal(encoded, &result)
	}
	return result, err
}
