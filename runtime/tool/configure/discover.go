package configure

import (
	"context"
	"encoding/json"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// discovery is what an agent is told. It has no word of a connector's errors, and nothing that only an operator sets.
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
	// NeedsOperator says that it was kept from a private address, which only an operator can allow.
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
