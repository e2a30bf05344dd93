package route

import (
	"encoding/json"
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
