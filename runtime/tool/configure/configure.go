// Package configure lets an admin set up a connection by asking the agent.
//
// The agent only proposes a change (configure.go). After an admin approves it,
// the proposal waits in memory until the turn has succeeded (queue.go). It is
// then saved like any other edit, with the catalog revision that the agent read,
// so it fails if the catalog has changed since. Only one proposal can be pending
// across all replicas.
package configure

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Config holds a Queue's dependencies.
type Config struct {
	DB          *postgres.DB
	Catalog     *catalog.Catalog
	Connections *supervisor.Supervisor
	Sessions    *session.Store
	Keeper      *lease.Keeper
	Log         *slog.Logger
}

const configureSchema = `{"type": "object", "required": ["connection_id", "configuration"], "additionalProperties": false, "properties": {
	"connection_id": {"type": "string", "description": "A stable name for the connection, such as team-chat."},
	"configuration": {"type": "object", "required": ["revision", "plugin", "enabled"], "additionalProperties": false, "properties": {
		"revision": {"type": "string", "description": "From discovery."},
		"plugin": {"type": "string", "description": "An installed plugin's id."},
		"enabled": {"type": "boolean"},
		"auto_reply": {"type": "boolean", "description": "Send the agent's answers to their own chat without approval. A bot needs this to answer by itself."},
		"chat_approvals": {"type": "boolean", "description": "Let every admitted sender approve tool calls in their chat."},
		"config": {"type": "object", "description": "All public fields of the plugin's schema, including whom to admit. It replaces the saved ones. To keep an address with [redacted] in it, give it as discovery shows it."},
		"secrets": {"type": "object", "additionalProperties": {"type": "string"}, "description": "The secret_fields. One that is left out is kept, and an empty one is cleared."},
		"keep_conversations": {"type": "boolean", "description": "Leave it out unless the user says whether a new secret or address is the same system (true) or another (false). By default, replacing both starts other conversations."},
		"main_session_id": {"type": "string"}}}}}`

const configureTool = "channel_configure"

func queued(any) session.CallEnding { return session.CallEnding{CallOutcome: session.CallQueued} }

// Tools returns the two configuration tools. They are offered only to an admin's own turn in a trusted web root.
func (q *Queue) Tools() []gate.Tool {
	return []gate.Tool{
		gate.Define(gate.Tool{
			Name: "channel_configuration", MinRank: session.Admin, Offered: (*session.Run).InTrustedRoot,
			Description: "discover: the installed connectors with their schemas, the saved connections, the revision and plugin_path. " +
				"status: how earlier channel_configure requests went.",
		}, q.planRead),
		gate.Define(gate.Tool{
			Name: configureTool, Ending: queued, MinRank: session.Admin, Offered: (*session.Run).InTrustedRoot, Schema: json.RawMessage(configureSchema),
			Description: "Propose one connection's settings, after discovery. Once approved, they are saved when this turn ends successfully, " +
				"so finish your answer then, and do not say that the connection is running yet.",
		}, q.planConfigure),
	}
}

type readArguments struct {
	Operation string `json:"operation" jsonschema:"discover or status"`
	After     string `json:"after,omitempty" jsonschema:"The next of an earlier discovery, for more connections."`
}

func (q *Queue) planRead(_ context.Context, agent gate.Agent, a readArguments) (gate.Plan, error) {
	plan := gate.Plan{Approval: &gate.ApprovalRequest{Kind: approval.Tool}}
	switch a.Operation {
	case "discover":
		plan.Do = func(ctx context.Context) (any, error) { return q.discover(ctx, agent.Caller(), a.After) }
	case "status":
		plan.Do = func(context.Context) (any, error) { return q.Summaries(), nil }
	default:
		return plan, fault.Request("operation", `"operation" must be "discover" or "status"`)
	}
	return plan, nil
}

type configureArguments struct {
	ConnectionID  string          `json:"connection_id"`
	Configuration json.RawMessage `json:"configuration"`
}

// proposal is a catalog.Edit without the keys that only an operator may set.
type proposal struct {
	Revision string `json:"revision"`
	catalog.Settings
}

func (q *Queue) planConfigure(ctx context.Context, agent gate.Agent, a configureArguments) (gate.Plan, error) {
	var p proposal
	if err := errors.Join(catalog.CheckID("connection_id", a.ConnectionID), strictjson.Decode(a.Configuration, &p)); err != nil {
		return gate.Plan{}, err
	}
	if err := q.checkNonePending(ctx, agent.Run); err != nil {
		return gate.Plan{}, err
	}
	edit := catalog.Edit{Revision: p.Revision, Settings: p.Settings}
	preview, err := q.config.Catalog.Preview(ctx, agent.Caller(), a.ConnectionID, edit)
	if err != nil {
		return gate.Plan{}, err
	}
	if preview.Before == nil && edit.MainSessionID == "" {
		edit.MainSessionID = agent.Run.SessionID
	}
	if p.Config != nil {
		if p.Config, err = shownConfig(preview); err != nil {
			return gate.Plan{}, err
		}
	}
	p.Secrets = maps.Clone(p.Secrets)
	for name, value := range p.Secrets {
		if *value != "" {
			p.Secrets[name] = new(gate.Mask)
		}
	}
	return gate.Plan{
		Shown:    map[string]any{"connection_id": a.ConnectionID, "configuration": p},
		Approval: &gate.ApprovalRequest{Kind: approval.Control, Authority: session.Admin, Notes: cardNotes(preview)},
		Do:       func(ctx context.Context) (any, error) { return q.add(ctx, agent.Run, a.ConnectionID, edit) },
	}, nil
}

// shownConfig returns the proposed config with its addresses masked.
func shownConfig(p *catalog.Plan) (json.RawMessage, error) {
	config, err := p.After.PublicConfig()
	if err != nil {
		return nil, err
	}
	return json.Marshal(config)
}

// cardNotes tells the approver what changes, including where the connector may connect and where each secret is sent.
// A last note sums up what stays.
func cardNotes(p *catalog.Plan) []string {
	permissions := func(config map[string]any) []string {
		c := pack.Describe(p.Manifest, config)
		return slices.Concat(c.Network, c.Secrets, c.Inbound)
	}
	notes, unchanged, gained := p.Describe(), p.Unchanged(), permissions(p.Config)
	sameConnector := p.SavedConfig() != nil
	if sameConnector {
		had := permissions(p.SavedConfig())
		gained = slices.DeleteFunc(gained, func(sentence string) bool { return slices.Contains(had, sentence) })
	}
	if len(gained) == 0 {
		unchanged = append(unchanged, "where it connects, and where its secrets go")
	}
	if p.After.ChatApprovals && sameConnector && p.Before.ChatApprovals {
		unchanged = append(unchanged, "every admitted sender may approve tool calls in their own chat")
	} else if p.After.ChatApprovals {
		notes = append(notes, "Every admitted sender may approve tool calls in their own chat.")
	}
	if len(p.After.Routes) > 0 {
		unchanged = append(unchanged, "its senders keep the business tools of "+strings.Join(p.After.Routes, ", "))
	}
	if notes = append(notes, gained...); len(unchanged) > 0 {
		notes = append(notes, "Unchanged: "+strings.Join(unchanged, "; ")+".")
	}
	return notes
}

// discovery is the agent's view of the catalog. It leaves out connections' error texts, and the settings that only an operator may set.
type discovery struct {
	Revision     string                 `json:"revision"`
	PluginPath   string                 `json:"plugin_path"`
	Plugins      []supervisor.Plugin    `json:"plugins"`
	PluginErrors []registry.FileProblem `json:"plugin_errors"`
	Connections  []connection           `json:"connections"`
	Next         string                 `json:"next,omitempty"`
	// Withheld counts what was left out because it holds a saved secret.
	Withheld int `json:"withheld,omitempty"`
}

type connection struct {
	ID                string                     `json:"id"`
	Plugin            string                     `json:"plugin"`
	Enabled           bool                       `json:"enabled"`
	AutoReply         bool                       `json:"auto_reply"`
	ChatApprovals     bool                       `json:"chat_approvals"`
	Config            map[string]json.RawMessage `json:"config"`
	ConfiguredSecrets []string                   `json:"configured_secrets"`
	MainSessionID     string                     `json:"main_session_id"`
	HookURL           string                     `json:"hook_url,omitempty"`
	Status            abi.State                  `json:"status"`
	// NeedsOperator is set if the connection was refused a private address, which only an operator can allow.
	NeedsOperator bool `json:"needs_private_address_allowed,omitempty"`
}

func (q *Queue) discover(ctx context.Context, by access.Caller, after string) (discovery, error) {
	all, err := q.config.Connections.Discover(ctx, by, page.Request{After: after, Limit: page.DefaultLimit})
	if err != nil {
		return discovery{}, err
	}
	secrets, err := q.config.Catalog.Guard(ctx)
	d := discovery{all.Revision, all.PluginPath, all.Plugins, all.PluginErrors, []connection{}, all.Next, all.Withheld}
	for _, v := range all.Connections {
		c := connection{v.ID, v.Plugin, v.Enabled, v.AutoReply, v.ChatApprovals, v.PublicConfig, v.ConfiguredSecrets, v.MainSessionID, v.HookURL, v.Status, v.RefusedAddress != ""}
		if err == nil && secrets.ContainsJSON(c) {
			d.Withheld++
		} else {
			d.Connections = append(d.Connections, c)
		}
	}
	return d, err
}
