package route

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

const (
	defaultToolLimit = 8
	maxToolLimit     = 12
	maxSources       = 32
	maxOperations    = 5000
)

// AgentSettings is the part of a route that agent setup edits.
type AgentSettings struct {
	AgentClient *AgentClient `json:"agent_client"`
	ToolSources []ToolSource `json:"tool_sources"`
	AgentDirect *AgentDirect `json:"agent_direct"`
}

// AgentClient switches the local agent on, and tells it what the system is for.
type AgentClient struct {
	Enabled         *bool       `json:"enabled"`
	Instructions    *string     `json:"instructions,omitempty"`
	ActiveToolLimit *int        `json:"active_tool_limit,omitempty"`
	SystemInfo      *SystemInfo `json:"system_info,omitempty"`
}

// SystemInfo describes a business system. It grants nothing.
type SystemInfo struct {
	Name       string   `json:"name"`
	Summary    string   `json:"summary"`
	Domains    []string `json:"domains"`
	Boundaries []string `json:"boundaries"`
}

// AgentDirect switches tool calls on, and names the writes that are allowed.
type AgentDirect struct {
	Enabled            *bool    `json:"enabled"`
	WriteTools         []string `json:"write_tools,omitzero"`
	ForceApprovalTools []string `json:"force_approval_tools,omitzero"`
}

// ToolSource is a Source, with any further keys that its author keeps in it.
type ToolSource map[string]json.RawMessage

// Source takes tools from a provider.
type Source struct {
	Provider string
	// Allow lists scopes.
	Allow        []string
	SubjectField string
	// ReadOnly names operations that only read, whatever their method.
	ReadOnly []string
}

func (s *Source) fields() map[string]any {
	return map[string]any{"provider": &s.Provider, "allow": &s.Allow, "subject_field": &s.SubjectField, "readonly_tools": &s.ReadOnly}
}

// parse returns the known keys, or the name of one that has the wrong type.
func (t ToolSource) parse() (s Source, wrong string) {
	for key, into := range s.fields() {
		if value, given := t[key]; given && json.Unmarshal(value, into) != nil {
			return s, key
		}
	}
	return s, ""
}

// Sources returns the known keys of each tool source.
func (w AgentSettings) Sources() []Source {
	sources := make([]Source, len(w.ToolSources))
	for i, stored := range w.ToolSources {
		sources[i], _ = stored.parse() // It was checked when it was saved.
	}
	return sources
}

// AgentOn reports whether the local agent is enabled.
func (w AgentSettings) AgentOn() bool { return w.AgentClient != nil && *w.AgentClient.Enabled }

// ToolsOn reports whether tool calls are enabled.
func (w AgentSettings) ToolsOn() bool { return w.AgentDirect != nil && *w.AgentDirect.Enabled }

// ToolLimit is how many tools one search returns.
func (w AgentSettings) ToolLimit() int {
	if w.AgentClient == nil || w.AgentClient.ActiveToolLimit == nil {
		return defaultToolLimit
	}
	return *w.AgentClient.ActiveToolLimit
}

// RouteSetupEdit is the narrow update of a route. Every key is required.
type RouteSetupEdit struct {
	ExpectedRevision string `json:"expected_revision"`
	AgentSettings
}

// Check tidies the edit, and says what is wrong with it whatever the records hold.
func (e *RouteSetupEdit) Check() error {
	var c checker
	c.revision(e.ExpectedRevision)
	if e.AgentClient != nil {
		c.agentClient(e.AgentClient)
	}
	if direct := e.AgentDirect; direct != nil {
		c.require(direct.Enabled != nil, "agent_direct.enabled", "is required: true or false")
		c.operations("agent_direct.write_tools", &direct.WriteTools)
		c.operations("agent_direct.force_approval_tools", &direct.ForceApprovalTools)
	}
	c.require(len(e.ToolSources) <= maxSources, "tool_sources", "may have %d entries", maxSources)
	seen := map[string]bool{}
	for i, source := range e.ToolSources {
		at := fmt.Sprintf("tool_sources.%d", i)
		provider := c.source(at, source)
		c.require(!seen[provider], at+".provider", "is listed twice; merge the two entries")
		seen[provider] = true
	}
	return c.err
}

func (c *checker) agentClient(a *AgentClient) {
	c.require(a.Enabled != nil, "agent_client.enabled", "is required: true or false")
	if a.Instructions != nil {
		c.text("agent_client.instructions", a.Instructions, catalog.MaxInstructions)
	}
	if limit := a.ActiveToolLimit; limit != nil {
		c.require(1 <= *limit && *limit <= maxToolLimit, "agent_client.active_tool_limit", "must be from 1 to %d", maxToolLimit)
	}
	if info := a.SystemInfo; info != nil {
		const at = "agent_client.system_info."
		c.text(at+"name", &info.Name, maxName)
		c.text(at+"summary", &info.Summary, 400)
		c.list(at+"domains", &info.Domains, 6, 120)
		c.list(at+"boundaries", &info.Boundaries, 6, 160)
	}
}

func (c *checker) operations(field string, names *[]string) {
	if *names != nil {
		c.list(field, names, maxOperations, abi.MaxID)
	}
	c.require(!slices.ContainsFunc(*names, func(name string) bool { return strings.Contains(name, All) }), field, `takes exact operation ids, and no "*"`)
}

// source tidies a tool source in place, and returns its provider.
func (c *checker) source(at string, t ToolSource) string {
	s, wrong := t.parse()
	c.require(wrong == "", at+"."+wrong, "has the wrong type: provider and subject_field are text, and allow and readonly_tools are lists of text")
	c.line(at+".provider", &s.Provider, 64)
	c.require(s.Allow != nil, at+".allow", `is required: a list of scopes, or ["*"]`)
	c.scopes(at+".allow", &s.Allow)
	c.text(at+".subject_field", &s.SubjectField, maxName)
	c.operations(at+".readonly_tools", &s.ReadOnly)
	for key, value := range s.fields() {
		if _, given := t[key]; given {
			t[key], _ = json.Marshal(value) // Strings and lists of them always encode.
		}
	}
	return s.Provider
}

// SaveRouteSetup stores a checked edit, and changes nothing else of the route.
func (s *Store) SaveRouteSetup(ctx context.Context, by access.Caller, key string, e RouteSetupEdit) (RouteSetup, error) {
	saved, err := s.changeRoute(ctx, by, key, func(tx *sqlx.Tx) error {
		before, err := getRoute(ctx, tx, key)
		if err != nil {
			return err
		}
		providers, err := s.requireProviders(ctx, tx, e.Sources())
		if err != nil {
			return err
		}
		e.keepExtraKeys(before.AgentSettings)
		if err := updateRoute(ctx, tx, key, e.ExpectedRevision, `agent_client = $4, tool_sources = $5, agent_direct = $6, providers = $7`,
			postgres.AsJSON(e.AgentClient), postgres.AsJSON(e.ToolSources), postgres.AsJSON(e.AgentDirect), pq.Array(providers)); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "route.agent_setup", key, audit.Detail{"agent": e.AgentOn(), "providers": providers, "agent_direct": e.AgentDirect})
	})
	return saved.RouteSetup, err
}

// keepExtraKeys carries over what an editor that knows only the documented keys left out. A null removes one.
func (w AgentSettings) keepExtraKeys(before AgentSettings) {
	known, earlier := new(Source).fields(), before.Sources()
	for i, source := range w.Sources() {
		now := w.ToolSources[i]
		if at := slices.IndexFunc(earlier, func(s Source) bool { return s.Provider == source.Provider }); at >= 0 {
			for key, value := range before.ToolSources[at] {
				if now[key] == nil && known[key] == nil {
					now[key] = value
				}
			}
		}
		maps.DeleteFunc(now, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	}
}

func (s *Store) requireProviders(ctx context.Context, tx *sqlx.Tx, sources []Source) ([]string, error) {
	if err := lockReferences(ctx, tx); err != nil {
		return nil, err
	}
	providers := []string{}
	for i, source := range sources {
		at := fmt.Sprintf("tool_sources.%d.provider", i)
		connection, err := catalog.Get(ctx, tx, source.Provider)
		if fault.Code(err) != "" {
			return nil, fault.Request(at, "%v; add the provider as a connection first", err)
		} else if err != nil {
			return nil, err
		}
		if version, err := s.registry.Active(ctx, tx, connection.Plugin); err != nil {
			return nil, err
		} else if version.Manifest.Tools == nil {
			return nil, fault.Request(at, "the connection %q offers no tools", source.Provider)
		}
		providers = append(providers, source.Provider)
	}
	return providers, nil
}
