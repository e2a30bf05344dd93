package business

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/spelling"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/route"
)

// maxSuggestions is how many problems get a near match, since each is compared with every name.
const maxSuggestions = 100

// Check says what a route's tool settings mean for the operations that its providers offer.
type Check struct {
	// Ready means that every provider was read, and that every entry of the settings matches something.
	Ready    bool      `json:"ready"`
	Problems []Problem `json:"problems"`
	// Ignored are the extra keys of tool sources that do not look like rules.
	Ignored   []Problem         `json:"ignored"`
	Providers []CheckedProvider `json:"providers"`
}

// Problem is an entry of the settings that does not do what it says.
type Problem struct {
	// Field is the setting's path, as in a fault.
	Field string `json:"field"`
	Entry string `json:"entry"`
	// Suggestion is what was probably meant, or empty.
	Suggestion string `json:"suggestion"`
	Title      string `json:"title"`
	// Effect says what happens to calls meanwhile.
	Effect string `json:"effect"`
}

// CheckedProvider is one provider of a route. Toolset is absent if it cannot be read.
type CheckedProvider struct {
	ID       string         `json:"provider"`
	Toolset  *ToolsetState  `json:"toolset,omitempty"`
	Verdicts []Verdict      `json:"operations"`
	Scopes   []CheckedScope `json:"scopes"`
}

// CheckedScope says whether a route includes one of a provider's scopes.
type CheckedScope struct {
	Name    string `json:"name"`
	Allowed bool   `json:"allowed"`
	// ByPattern means that an entry with "*" allows it, so that removing its own name would change nothing.
	ByPattern bool `json:"by_pattern"`
}

// checkScopes returns the provider's scopes, by name.
func (p *providerTools) checkScopes() []CheckedScope {
	offered := map[string]bool{}
	for _, op := range p.operations() {
		offered[op.Scope] = true
	}
	patterns := slices.DeleteFunc(slices.Clone(p.source.Allow), func(entry string) bool { return !strings.HasSuffix(entry, route.All) })
	scopes := []CheckedScope{}
	for _, name := range slices.Sorted(maps.Keys(offered)) {
		scopes = append(scopes, CheckedScope{name, route.ScopeCovered(p.source.Allow, name), route.ScopeCovered(patterns, name)})
	}
	return scopes
}

// allowedScopes returns the scopes that a user can give an agent. While the provider is down, a user can still choose among those that the route lists.
func (p *providerTools) allowedScopes() []string {
	allowed := []string{}
	if p.err != nil {
		return slices.DeleteFunc(append(allowed, p.source.Allow...), func(entry string) bool { return entry == route.All })
	}
	for _, scope := range p.checkScopes() {
		if scope.Allowed {
			allowed = append(allowed, scope.Name)
		}
	}
	return allowed
}

// Verdict is what the route would do with a call of one operation, from a user who has every scope.
type Verdict struct {
	Name             string `json:"name"`
	ReadOnly         bool   `json:"readonly"`
	ApprovalRequired bool   `json:"approval_required"`
	// Refusal is the code with which the call would be refused, or empty.
	Refusal string `json:"refusal"`
	// Meaning is the verdict in a few words.
	Meaning string `json:"meaning"`
	// MarkedReadOnly means that the operation counts as a read only because the route says so.
	MarkedReadOnly bool `json:"marked_readonly"`
}

var refusalMeanings = map[string]string{
	"scope_not_allowed_by_route": "Scope not allowed",
	"route_read_only":            "Route is read-only",
	"write_not_allowed":          "Write not allowed",
	"subject_field_unmatched":    "Subject field not matched",
	"source_key_unknown":         "Unknown key in the source",
	"catalog_stale":              "Catalog not confirmed",
	"ambiguous_tool":             "Offered twice",
	"route_disabled":             "Route is disabled",
	"local_agent_disabled":       "Local agent off",
	"tool_calls_disabled":        "Tool calls off",
}

func (c *routeCheck) verdict(op routeOperation) Verdict {
	v := Verdict{Name: op.Name, ReadOnly: !op.writes(), MarkedReadOnly: op.Writes && !op.writes(), ApprovalRequired: op.needsApproval(), Refusal: c.refusal(op)}
	switch {
	case v.Refusal != "":
		v.Meaning = cmp.Or(refusalMeanings[v.Refusal], "Refused")
	case v.ApprovalRequired:
		v.Meaning = "After approval"
	default:
		v.Meaning = "Can be called"
	}
	return v
}

// CheckRoute checks a route's saved settings against its providers, which it reads again.
// With a draft, it checks that instead, against the stored operations, so that an editor can ask after each change.
func (h *Hub) CheckRoute(ctx context.Context, by access.Caller, key string, draft *route.AgentSettings) (Check, error) {
	r, err := h.routeWithDraft(ctx, by, key, draft)
	if err != nil {
		return Check{}, err
	}
	c := routeCheck{Check: Check{Problems: []Problem{}, Ignored: []Problem{}, Providers: []CheckedProvider{}}, offers: map[string]int{}}
	c.providers = h.readProviders(ctx, &r, draft == nil)
	for _, p := range c.providers {
		if p.err != nil && fault.Code(p.err) == "" {
			return Check{}, p.err
		}
		for _, op := range p.operations() {
			if op.inScope() {
				c.offers[op.Name]++
			}
		}
	}
	for i, p := range c.providers {
		c.provider(fmt.Sprint("tool_sources.", i), p)
	}
	// While a provider cannot be read, any name may be one of its operations.
	if !slices.ContainsFunc(c.providers, func(p *providerTools) bool { return p.err != nil }) {
		c.operationNames("agent_direct.force_approval_tools", "Additional approval", callSettings(&r).ForceApprovalTools, c.providers,
			"Until it is corrected or removed, every write needs approval, and so does a read with a similar name.")
		c.operationNames("agent_direct.write_tools", "Allowed write", callSettings(&r).WriteTools, c.providers, "It allows nothing.")
	}
	c.Ready = len(c.Problems) == 0
	return c.Check, nil
}

type routeCheck struct {
	Check
	providers []*providerTools
	// offers counts the providers that have each name within their scopes.
	offers map[string]int
}

// add records a problem, with the nearest of the known names.
func (c *routeCheck) add(field, entry string, known []string, title, effect string) {
	problem := Problem{Field: field, Entry: entry, Title: title, Effect: effect}
	if len(c.Problems) < maxSuggestions {
		problem.Suggestion = spelling.Nearest(entry, known)
	}
	c.Problems = append(c.Problems, problem)
}

func (c *routeCheck) provider(path string, p *providerTools) {
	id, checked := p.source.Provider, CheckedProvider{ID: p.source.Provider, Verdicts: []Verdict{}, Scopes: p.checkScopes()}
	defer func() { c.Providers = append(c.Providers, checked) }()
	c.unknownKeys(path, p)
	if p.err != nil {
		c.add(path+".provider", id, nil, fmt.Sprintf("The catalog of %s cannot be read", id), p.err.Error())
		return
	}
	checked.Toolset = new(stateOf(p.tools))
	for _, op := range p.operations() {
		checked.Verdicts = append(checked.Verdicts, c.verdict(op))
		if op.inScope() && c.offers[op.Name] > 1 {
			c.add(path+".allow", op.Name, nil, fmt.Sprintf("%q is offered by %s and by another provider", op.Name, id), "Its calls are refused. Narrow the scopes of one.")
		}
	}
	c.scopes(path+".allow", p, checked.Scopes)
	c.operationNames(path+".readonly_tools", "Read-only mark", p.source.ReadOnly, []*providerTools{p}, "It marks nothing.")
	field := p.source.SubjectField
	if !p.subject.found {
		c.add(path+".subject_field", field, nil, fmt.Sprintf("Subject field %q matches no argument of %s", field, id), "Every call to this provider is refused until it is corrected.")
		c.Problems[len(c.Problems)-1].Suggestion = p.subject.nearest
		return
	}
	for _, op := range p.operations() {
		if name := p.subject.otherSpelling[op.Name]; name != "" && op.refusal(unrestricted) == nil {
			c.add(path+".subject_field", field, nil, fmt.Sprintf("%q has %.120q in place of the subject field %q", op.Name, name, field),
				"Its calls are refused, since the agent could name any user. The business system must use one spelling.")
		}
	}
}

func (c *routeCheck) unknownKeys(path string, p *providerTools) {
	for _, key := range p.unknownKeys {
		problem := Problem{Field: path, Entry: key.Name, Suggestion: key.Meant, Title: fmt.Sprintf("The tool source %s has the unknown key %.80q", p.source.Provider, key.Name)}
		if key.Protective {
			problem.Effect = "It looks like a rule but has no effect, so every call to this provider is refused. Set the rule in its own field, and remove the key under Advanced provider settings."
			c.Problems = append(c.Problems, problem)
		} else {
			problem.Effect = "It is kept, and has no effect."
			c.Ignored = append(c.Ignored, problem)
		}
	}
}

func (c *routeCheck) refusal(op routeOperation) string {
	// This agent has every route and role, so that only the route's own switches refuse it.
	anyone := authorization{clientRoutes: unrestricted, routes: unrestricted, targets: unrestricted}
	anyone.principal.Roles = op.route.Audience
	if refusal := cmp.Or(op.refusal(unrestricted), op.setupRefusal()); refusal != nil {
		return refusal.Code
	} else if op.writes() && op.tools.Stale {
		return errStale.Code
	} else if c.offers[op.Name] > 1 {
		return "ambiguous_tool"
	} else if err := anyone.checkRoute(*op.route); err != nil {
		return fault.Code(err)
	} else if !op.route.ToolsOn() {
		return errToolsOff.Code
	}
	return ""
}

func (c *routeCheck) scopes(field string, p *providerTools, offered []CheckedScope) {
	var scopes []string
	for _, scope := range offered {
		scopes = append(scopes, scope.Name)
	}
	// A mistyped "order.*" is near the pattern "orders.*".
	known := slices.Clone(scopes)
	for _, scope := range scopes {
		if dot := strings.LastIndexByte(scope, '.'); dot >= 0 {
			known = append(known, scope[:dot+1]+route.All)
		}
	}
	for _, entry := range p.source.Allow {
		if !slices.ContainsFunc(scopes, func(scope string) bool { return route.ScopeCovered([]string{entry}, scope) }) {
			c.add(field, entry, known, fmt.Sprintf("Scope %q matches no operation of %s", entry, p.source.Provider), "It allows nothing.")
		}
	}
}

// operationNames adds a problem for each entry that names none of these providers' operations, or a withheld one.
func (c *routeCheck) operationNames(field, what string, entries []string, providers []*providerTools, effect string) {
	var known []string
	offered, withheld := map[string]bool{}, map[string]string{}
	for _, p := range providers {
		for _, operation := range p.tools.Operations {
			known, offered[operation.Name] = append(known, operation.Name), true
		}
		maps.Copy(withheld, p.tools.Withheld)
	}
	for _, entry := range entries {
		if reason, isWithheld := withheld[entry]; isWithheld && !offered[entry] {
			c.add(field, entry, nil, fmt.Sprintf("%s %q names a skipped operation", what, entry), "It cannot be called: "+reason+".")
		} else if !offered[entry] {
			c.add(field, entry, known, fmt.Sprintf("%s %q matches no operation", what, entry), effect)
		}
	}
}
