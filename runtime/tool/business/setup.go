package business

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/route"
)

// providerTimeout is how long a save waits for providers' operations. If it misses a name clash, findOperation refuses the call.
const providerTimeout = 30 * time.Second

// SaveRouteSetup stores a route's agent settings, unless two of its providers would offer operations of the same name.
func (h *Hub) SaveRouteSetup(ctx context.Context, by access.Caller, key string, edit route.SetupEdit) (route.Setup, error) {
	// The store checks the scope too, but only after the providers have been read.
	if err := cmp.Or(by.Scope.Routes.Require(key), edit.Check()); err != nil {
		return route.Setup{}, err
	}
	if len(edit.ToolSources) > 1 {
		readCtx, cancel := context.WithTimeout(ctx, providerTimeout)
		defer cancel()
		providerOf := map[string]string{}
		for i, p := range h.readProviders(readCtx, &route.Route{Setup: route.Setup{AgentSettings: edit.AgentSettings}}, false) {
			for _, op := range p.operations() {
				if other := providerOf[op.Name]; op.inScope() && other != "" {
					return route.Setup{}, fault.Request(fmt.Sprintf("tool_sources.%d.allow", i),
						"both %s and %s offer %q; narrow the scopes of one, or give it a route of its own", other, p.source.Provider, op.Name)
				} else if op.inScope() {
					providerOf[op.Name] = p.source.Provider
				}
			}
		}
	}
	return h.config.Routes.SaveRouteSetup(ctx, by, key, edit)
}

// Provider lists one provider's operations for an operator.
type Provider struct {
	ID string `json:"provider"`
	// Error says why the operations cannot be read. It may contain the connector's error text.
	Error      string        `json:"error"`
	Signed     bool          `json:"signed"`
	Operations []Operation   `json:"operations"`
	Skipped    []abi.Skipped `json:"skipped"`
	// Toolset is absent if there is an error.
	Toolset *ToolsetState `json:"toolset,omitempty"`
}

// Operation is a provider's operation with the route's rules applied.
type Operation struct {
	Name             string `json:"name"`
	Description      string `json:"description"`
	Method           string `json:"method"`
	Path             string `json:"path"`
	Scope            string `json:"scope"`
	ReadOnly         bool   `json:"readonly"`
	ApprovalDeclared bool   `json:"approval_declared"`
	ApprovalRequired bool   `json:"approval_required"`
	// Refusal is the code with which the route would refuse a call, or empty.
	Refusal string `json:"refusal"`
}

// Catalog lists the operations of all of a route's providers.
type Catalog struct {
	Providers []Provider `json:"providers"`
}

// ReadCatalog reloads the providers' operations without calling any. If draft is not nil, it is used in place of the saved settings.
func (h *Hub) ReadCatalog(ctx context.Context, by access.Caller, key string, draft *route.AgentSettings) (Catalog, error) {
	saved, err := h.routeWithDraft(ctx, by, key, draft)
	if err != nil {
		return Catalog{}, err
	}
	catalog := Catalog{Providers: []Provider{}}
	for _, p := range h.readProviders(ctx, &saved, true) {
		provider := Provider{ID: p.source.Provider, Operations: []Operation{}, Skipped: []abi.Skipped{}}
		if p.err == nil {
			provider.Signed, provider.Skipped = p.tools.Signed, append(provider.Skipped, p.tools.Skipped...)
			provider.Toolset = new(stateOf(p.tools))
		} else if provider.Error = p.err.Error(); fault.Code(p.err) == "" {
			return Catalog{}, p.err
		}
		for _, op := range p.operations() {
			operation := Operation{op.Name, op.Description, op.Method, op.Path, op.Scope, !op.writes(), op.Approval, op.needsApproval(), ""}
			if refusal := cmp.Or(op.refusal(unrestricted), op.setupRefusal()); refusal != nil {
				operation.Refusal = refusal.Code
			}
			provider.Operations = append(provider.Operations, operation)
		}
		catalog.Providers = append(catalog.Providers, provider)
	}
	return catalog, nil
}

// routeWithDraft returns a route, with settings that are not yet saved in place of its own unless draft is nil.
func (h *Hub) routeWithDraft(ctx context.Context, by access.Caller, key string, draft *route.AgentSettings) (route.Route, error) {
	saved, err := h.config.Routes.Route(ctx, by, key)
	if err == nil && draft != nil {
		edit := route.SetupEdit{ExpectedRevision: saved.Revision, AgentSettings: *draft}
		err = edit.Check()
		saved.AgentSettings = edit.AgentSettings
	}
	return saved, err
}
