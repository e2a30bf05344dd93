package business

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/distinct"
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
	readCtx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	if saved, err := h.config.Routes.Route(ctx, by, key); err != nil {
		return route.Setup{}, err
	} else if err := h.checkNewScopes(readCtx, saved.Sources(), edit.Sources()); err != nil {
		return route.Setup{}, err
	}
	if len(edit.ToolSources) > 1 {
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

// checkNewScopes refuses a scope that a source already lists in another letter case, unless its provider has both.
func (h *Hub) checkNewScopes(ctx context.Context, saved, edited []route.Source) error {
	for i, source := range edited {
		var listed []string
		if before := slices.IndexFunc(saved, func(s route.Source) bool { return s.Provider == source.Provider }); before >= 0 {
			listed = slices.DeleteFunc(saved[before].Allow, func(scope string) bool { return !slices.Contains(source.Allow, scope) })
		}
		for _, scope := range source.Allow {
			twin := distinct.Name{What: "scope", Field: fmt.Sprintf("tool_sources.%d.allow", i), Text: scope, MayReuse: true}.From(listed)
			listed = append(listed, scope)
			if twin != nil && !h.offersEverySpelling(ctx, source.Provider, scope, listed) {
				return twin
			}
		}
	}
	return nil
}

// offersEverySpelling reports whether each listed spelling of the scope covers an operation. It is false if the provider cannot be read.
func (h *Hub) offersEverySpelling(ctx context.Context, provider, scope string, listed []string) bool {
	tools, err := h.config.Connections.Tools(ctx, provider, false)
	return err == nil && !slices.ContainsFunc(listed, func(spelling string) bool {
		return strings.EqualFold(spelling, scope) &&
			!slices.ContainsFunc(tools.Operations, func(op abi.Operation) bool { return route.ScopeCovered([]string{spelling}, op.Scope) })
	})
}

// Provider lists one provider's operations for an operator.
type Provider struct {
	ID string `json:"provider"`
	// Error says why the operations cannot be read. It may contain the connector's error text.
	Error      string        `json:"error"`
	Signed     bool          `json:"signed"`
	Operations []Operation   `json:"operations"`
	Skipped    []abi.Skipped `json:"skipped"`
	// AllowedScopes are those of the operations that the route includes. If there is an error, they are the ones that it lists.
	AllowedScopes []string `json:"allowed_scopes"`
	// Toolset is absent if there is an error.
	Toolset *ToolsetState `json:"toolset,omitempty"`
}

// Operation is a provider's operation with the route's rules applied.
type Operation struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	// Method and Path are those of the first of Requests.
	Method           string     `json:"method"`
	Path             string     `json:"path"`
	Requests         []abi.Step `json:"requests"`
	Scope            string     `json:"scope"`
	ReadOnly         bool       `json:"readonly"`
	ApprovalDeclared bool       `json:"approval_declared"`
	ApprovalRequired bool       `json:"approval_required"`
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
		provider := Provider{ID: p.source.Provider, Operations: []Operation{}, Skipped: []abi.Skipped{}, AllowedScopes: p.allowedScopes()}
		if p.err == nil {
			provider.Signed, provider.Skipped = p.tools.Signed, append(provider.Skipped, p.tools.Skipped...)
			provider.Toolset = new(stateOf(p.tools))
		} else if provider.Error = p.err.Error(); fault.Code(p.err) == "" {
			return Catalog{}, p.err
		}
		for _, op := range p.operations() {
			steps := op.Steps()
			operation := Operation{op.Name, op.Description, steps[0].Method, steps[0].Path, steps, op.Scope, !op.writes(), op.Approval, op.needsApproval(), ""}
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
