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

// checkWait is how long a save waits for providers. A name clash that it misses is refused at the call.
const checkWait = 30 * time.Second

// SaveRouteSetup stores a route's workspace settings, unless two of its providers would offer one name.
func (h *Hub) SaveRouteSetup(ctx context.Context, by access.Caller, key string, edit route.RouteSetupEdit) (route.RouteSetup, error) {
	// The store checks the scope too, but only after the providers have been read.
	if err := cmp.Or(by.Scope.Routes.Require(key), edit.Check()); err != nil {
		return route.RouteSetup{}, err
	}
	if len(edit.ToolSources) > 1 {
		reading, cancel := context.WithTimeout(ctx, checkWait)
		defer cancel()
		providers := map[string]string{}
		for i, shelf := range h.shelves(reading, &route.Route{RouteSetup: route.RouteSetup{AgentSettings: edit.AgentSettings}}, false) {
			for _, o := range shelf.offers() {
				if other := providers[o.Name]; o.inScope() && other != "" {
					return route.RouteSetup{}, fault.Request(fmt.Sprintf("tool_sources.%d.allow", i),
						"both %s and %s offer %q; narrow the scopes of one, or give it a route of its own", other, shelf.source.Provider, o.Name)
				} else if o.inScope() {
					providers[o.Name] = shelf.source.Provider
				}
			}
		}
	}
	return h.config.Routes.SaveRouteSetup(ctx, by, key, edit)
}

// Provider is a provider's catalog, for an operator.
type Provider struct {
	ID string `json:"provider"`
	// Error says why it cannot be read, and may hold the connector's own words.
	Error      string        `json:"error"`
	Signed     bool          `json:"signed"`
	Operations []Operation   `json:"operations"`
	Skipped    []abi.Skipped `json:"skipped"`
}

// Operation is an operation, and what a route's settings make of it.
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

// Catalog is what a route's providers offer.
type Catalog struct {
	Providers []Provider `json:"providers"`
}

// ReadCatalog reads the providers' operations afresh, and calls none. A draft, if given, stands in for the saved settings.
func (h *Hub) ReadCatalog(ctx context.Context, by access.Caller, key string, draft *route.AgentSettings) (Catalog, error) {
	saved, err := h.config.Routes.Route(ctx, by, key)
	if err == nil && draft != nil {
		edit := route.RouteSetupEdit{ExpectedRevision: saved.Revision, AgentSettings: *draft}
		err = edit.Check()
		saved.AgentSettings = edit.AgentSettings
	}
	if err != nil {
		return Catalog{}, err
	}
	catalog := Catalog{Providers: []Provider{}}
	for _, shelf := range h.shelves(ctx, &saved, true) {
		provider := Provider{ID: shelf.source.Provider, Operations: []Operation{}, Skipped: []abi.Skipped{}}
		if shelf.err == nil {
			provider.Signed, provider.Skipped = shelf.tools.Signed, append(provider.Skipped, shelf.tools.Skipped...)
		} else if provider.Error = shelf.err.Error(); fault.Code(shelf.err) == "" {
			return Catalog{}, shelf.err
		}
		for _, o := range shelf.offers() {
			operation := Operation{o.Name, o.Description, o.Method, o.Path, o.Scope, !o.writes(), o.Approval, o.needsApproval(), ""}
			if refusal := o.refusal(everything); refusal != nil {
				operation.Refusal = refusal.Code
			}
			provider.Operations = append(provider.Operations, operation)
		}
		catalog.Providers = append(catalog.Providers, provider)
	}
	return catalog, nil
}
