package route

import (
	"context"
	"maps"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// audited returns the route as audit.Changes should compare it: with its tool sources
// by provider, and with summaries of the values that may be long or may hold anything.
func (r Route) audited() any {
	if agent := r.AgentClient; agent != nil && agent.Instructions != nil {
		r.AgentClient = new(*agent)
		r.AgentClient.Instructions = new(audit.Summary(*agent.Instructions))
	}
	known, sources := new(Source).fields(), map[string]map[string]any{}
	for i, source := range r.Sources() {
		fields := map[string]any{}
		for key, value := range r.ToolSources[i] {
			if fields[key] = value; known[key] == nil {
				fields[key] = audit.Summary(string(value))
			}
		}
		delete(fields, "provider")
		sources[source.Provider] = fields
	}
	r.Revision = ""
	return struct {
		Route
		Providers   []string                  `json:"providers"`
		ToolSources map[string]map[string]any `json:"tool_sources"`
	}{r, slices.Collect(maps.Keys(sources)), sources}
}

// recordRouteChange audits how a route that tx has saved differs from before.
func recordRouteChange(ctx context.Context, tx *sqlx.Tx, by access.Caller, action string, before Route) error {
	after, err := getRoute(ctx, tx, before.Key)
	if err != nil {
		return err
	}
	return audit.Record(ctx, tx, by, action, before.Key, audit.Detail{"changed": audit.Changes(before.audited(), after.audited())})
}

func recordClientChange(ctx context.Context, tx *sqlx.Tx, by access.Caller, action string, before, after Client) error {
	before.Revision, before.Identity = after.Revision, after.Identity
	return audit.Record(ctx, tx, by, action, before.AppID, audit.Detail{"changed": audit.Changes(before, after)})
}
