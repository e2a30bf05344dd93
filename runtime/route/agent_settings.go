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

// AgentClient enables the route for agents, and tells them what the system is for.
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

// AgentDirect enables tool calls, and lists the operations that may write and those that need approval.
type AgentDirect struct {
	Enabled            *bool    `json:"enabled"`
	WriteTools         []string `json:"write_tools,omitzero"`
	ForceApprovalTools []string `json:"force_approval_tools,omitzero"`
}

// ToolSource is a Source as it is stored. It may have extra keys, which are preserved.
type ToolSource map[string]json.RawMessage

// Source selects the operations that a route uses from one provider.
type Source struct {
	Provider string
	// Allow lists the scopes whose operations the route includes.
	Allow []string
	// SubjectField names the argument that the host fills with the acting user's id.
	SubjectField string
	// ReadOnly names operations that only read, whatever their method.
	ReadOnly []string
}

func (s *Source) fields() map[string]any {
	return map[string]any{"provider": &s.Provider, "allow": &s.Allow, "subject_field": &s.SubjectField, "readonly_tools": &s.ReadOnly}
}

// parse decodes the known keys. If one has the wrong type, it returns that key's name.
func (t ToolSource) parse() (s Source, badKey string) {
	for key, field := range s.fields() {
		if value, given := t[key]; given && json.Unmarshal(value, field) != nil {
			return s, key
		}
	}
	return s, ""
}

// Sources returns the tool sources, decoded.
func (a AgentSettings) Sources() []Source {
	sources := make([]Source, len(a.ToolSources))
	for i, stored := range a.ToolSources {
		sources[i], _ = stored.parse() // It was checked when it was saved.
	}
	return sources
}

// AgentOn reports whether the local agent is enabled.
func (a AgentSettings) AgentOn() bool { return a.AgentClient != nil && *a.AgentClient.Enabled }

// ToolsOn reports whether tool calls are enabled.
func (a AgentSettings) ToolsOn() bool { return a.AgentDirect != nil && *a.AgentDirect.Enabled }

// ToolLimit is how many tools one search returns.
func (a AgentSettings) ToolLimit() int {
	if a.AgentClient == nil || a.AgentClient.ActiveToolLimit == nil {
		return defaultToolLimit
	}
	return *a.AgentClient.ActiveToolLimit
}

// SetupEdit holds the settings that agent setup saves for a route. Every key is required.
type SetupEdit struct {
	ExpectedRevision string `json:"expected_revision"`
	AgentSettings
}

// Check normalizes and validates the edit, without reading the database.
func (e *SetupEdit) Check() error {
	var v validator
	v.revision(e.ExpectedRevision)
	if e.AgentClient != nil {
		v.agentClient(e.AgentClient)
	}
	if direct := e.AgentDirect; direct != nil {
		v.require(direct.Enabled != nil, "agent_direct.enabled", "is required: true or false")
		v.operations("agent_direct.write_tools", &direct.WriteTools)
		v.operations("agent_direct.force_approval_tools", &direct.ForceApprovalTools)
	}
	v.require(len(e.ToolSources) <= maxSources, "tool_sources", "may have %d entries", maxSources)
	seen := map[string]bool{}
	for i, source := range e.ToolSources {
		path := fmt.Sprintf("tool_sources.%d", i)
		provider := v.source(path, source)
		v.require(!seen[provider], path+".provider", "is listed twice; merge the two entries")
		seen[provider] = true
	}
	return v.err
}

func (v *validator) agentClient(a *AgentClient) {
	v.require(a.Enabled != nil, "agent_client.enabled", "is required: true or false")
	if a.Instructions != nil {
		v.text("agent_client.instructions", a.Instructions, catalog.MaxInstructions)
	}
	if limit := a.ActiveToolLimit; limit != nil {
		v.require(1 <= *limit && *limit <= maxToolLimit, "agent_client.active_tool_limit", "must be from 1 to %d", maxToolLimit)
	}
	if info := a.SystemInfo; info != nil {
		const path = "agent_client.system_info."
		v.text(path+"name", &info.Name, maxName)
		v.text(path+"summary", &info.Summary, 400)
		v.list(path+"domains", &info.Domains, 6, 120)
		v.list(path+"boundaries", &info.Boundaries, 6, 160)
	}
}

func (v *validator) operations(field string, names *[]string) {
	if *names != nil {
		v.list(field, names, maxOperations, abi.MaxID)
	}
	v.require(!slices.ContainsFunc(*names, func(name string) bool { return strings.Contains(name, All) }), field, `takes exact operation ids, and no "*"`)
}

// source normalizes and validates a tool source in place, and returns its provider.
func (v *validator) source(path string, t ToolSource) string {
	s, badKey := t.parse()
	v.require(badKey == "", path+"."+badKey, "has the wrong type: provider and subject_field are text, and allow and readonly_tools are lists of text")
	v.line(path+".provider", &s.Provider, 64)
	v.require(s.Allow != nil, path+".allow", `is required: a list of scopes, or ["*"]`)
	v.scopes(path+".allow", &s.Allow)
	v.text(path+".subject_field", &s.SubjectField, maxName)
	v.operations(path+".readonly_tools", &s.ReadOnly)
	for key, value := range s.fields() {
		if _, given := t[key]; given {
			t[key], _ = json.Marshal(value) // Strings and lists of them always encode.
		}
	}
	return s.Provider
}

// SaveRouteSetup stores an edit that has passed Check. The route's advanced settings stay unchanged.
func (s *Store) SaveRouteSetup(ctx context.Context, by access.Caller, key string, e SetupEdit) (Setup, error) {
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
		return recordRouteChange(ctx, tx, by, "route.agent_setup", before)
	})
	return saved.Setup, err
}

// keepExtraKeys copies each source's extra keys from the saved settings, since an editor
// that knows only the documented keys leaves them out. Setting a key to null removes it.
func (a AgentSettings) keepExtraKeys(before AgentSettings) {
	known, saved := new(Source).fields(), before.Sources()
	for i, source := range a.Sources() {
		edited := a.ToolSources[i]
		if index := slices.IndexFunc(saved, func(s Source) bool { return s.Provider == source.Provider }); index >= 0 {
			for key, value := range before.ToolSources[index] {
				if edited[key] == nil && known[key] == nil {
					edited[key] = value
				}
			}
		}
		maps.DeleteFunc(edited, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	}
}

func (s *Store) requireProviders(ctx context.Context, tx *sqlx.Tx, sources []Source) ([]string, error) {
	if err := lockReferences(ctx, tx); err != nil {
		return nil, err
	}
	providers := []string{}
	for i, source := range sources {
		path := fmt.Sprintf("tool_sources.%d.provider", i)
		connection, err := catalog.Get(ctx, tx, source.Provider)
		if fault.Code(err) != "" {
			return nil, fault.Request(path, "%v; add the provider as a connection first", err)
		} else if err != nil {
			return nil, err
		}
		if version, err := s.registry.For(ctx, tx, connection.Plugin, connection.Trial); err != nil {
			return nil, err
		} else if version.Manifest.Tools == nil {
			return nil, fault.Request(path, "the connection %q offers no tools", source.Provider)
		}
		providers = append(providers, source.Provider)
	}
	return providers, nil
}
