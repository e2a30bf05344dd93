package business

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Try is a call that an operator makes by hand. It passes the gate as an agent's call does.
type Try struct {
	// ID is required, so that a request that is sent twice runs once.
	ID        string          `json:"invocation_id"`
	Route     string          `json:"route"`
	Tool      string          `json:"tool"`
	Arguments json.RawMessage `json:"arguments,omitempty"`
}

// Tried is the result of an operator's call.
type Tried struct {
	Result
	Requests []driver.SentRequest `json:"requests"`
}

// Try makes an operator's call, as the principal operator:NAME.
func (h *Hub) Try(ctx context.Context, g *gate.Gate, by access.Caller, try Try) (Tried, error) {
	if try.ID == "" {
		return Tried{}, fault.Request("invocation_id", `"invocation_id" is required, so that a retry cannot run the call twice`)
	}
	return h.callAsOperator(ctx, g, by, CallTool, try)
}

// ResumeTry sends an operator's own call once it is approved, and otherwise returns its state.
func (h *Hub) ResumeTry(ctx context.Context, g *gate.Gate, by access.Caller, id string) (Tried, error) {
	return h.callAsOperator(ctx, g, by, Resume, ResumeRequest{ID: id})
}

func (h *Hub) callAsOperator(ctx context.Context, g *gate.Gate, by access.Caller, tool string, arguments any) (tried Tried, err error) {
	encoded, err := json.Marshal(arguments)
	if err != nil {
		return tried, err
	}
	answer, err := g.Answer(ctx, gate.Agent{Operator: &by}, tool, encoded)
	if err != nil {
		return tried, err
	} else if err := json.Unmarshal(answer.Result, &tried.Result); err != nil {
		return tried, err
	}
	tried.Requests = []driver.SentRequest{}
	if tried.Withheld != "" {
		return tried, nil
	}
	// The call has run, so the operator gets its result even if its requests cannot be read back.
	calls, err := h.Calls(ctx, by, CallFilter{Entry: cmp.Or(answer.Invocation, -1)}, page.Request{Limit: 1})
	if err == nil && len(calls.Calls) > 0 {
		tried.Requests = calls.Calls[0].Requests
	}
	return tried, nil //nolint:nilerr // See above.
}

var errTrierGone = fault.New(fault.Forbidden, errRole.Code, "the operator who made this call may no longer make one; that needs the permission clients:write")

// operatorAuthorization gives an operator what they could give a local agent of their own: their identity on every route in their scope.
func (h *Hub) operatorAuthorization(ctx context.Context, by access.Caller) (authorization, error) {
	auth := authorization{
		Agent: gate.Agent{Operator: &by}, principal: OperatorPrincipal(by),
		clientRoutes: unrestricted, routes: by.Scope.Routes, targets: unrestricted, scopes: unrestricted,
	}
	if err := auth.setOperator(ctx, h.config.DB, by.Key); err != nil {
		return authorization{}, err
	} else if !by.Can(access.ClientsWrite) {
		return auth, errTrierGone
	}
	return auth, nil
}

// Triable lists the operations that an operator may try on a route, and says as whom they would act.
type Triable struct {
	SearchResult
	Subject string `json:"subject"`
}

// SearchForTry finds operations as an agent would, with the schemas that an agent is shown.
func (h *Hub) SearchForTry(ctx context.Context, by access.Caller, query Query) (Triable, error) {
	found, err := h.Search(ctx, gate.Agent{Operator: &by}, query)
	return Triable{found, OperatorPrincipal(by).ID}, err
}
