package supervisor

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// View is a connection as an operator sees it.
type View struct {
	catalog.Connection
	PublicConfig     map[string]json.RawMessage   `json:"config"`
	SenderPrincipals map[string]catalog.Principal `json:"principals"`
	// HookURL is empty if the connection takes no webhooks.
	HookURL string    `json:"hook_url"`
	Status  abi.State `json:"status"`
	// Error and Detail may hold the connector's own words.
	Error  string `json:"error"`
	Detail string `json:"detail"`
	// Replica names the one that runs it.
	Replica string `json:"replica"`
	// RefusedAddress is a host:port that the connection was kept from, and that allow_private could allow.
	RefusedAddress string `json:"refused_address"`
}

// Plugin is a connector as discovery shows it.
type Plugin struct {
	ID           string            `json:"id"`
	Name         string            `json:"name"`
	Description  string            `json:"description"`
	Version      string            `json:"version"`
	Schema       map[string]any    `json:"schema"`
	SecretFields []string          `json:"secret_fields"`
	Capabilities pack.Capabilities `json:"capabilities"`
	Channel      *abi.Channel      `json:"channel,omitempty"`
	Tools        bool              `json:"tools"`
}

// Discovery is what is installed, and a page of what is configured.
type Discovery struct {
	Revision   string   `json:"revision"`
	PluginPath string   `json:"plugin_path"`
	Plugins    []Plugin `json:"plugins"`
	// PluginErrors are the files in PluginPath that cannot be installed.
	PluginErrors []registry.FileProblem `json:"plugin_errors"`
	Connections  []View                 `json:"connections"`
	Next         string                 `json:"next"`
	// Withheld counts the connectors and errors that are left out because they hold a saved secret.
	Withheld int `json:"withheld"`
}

func (s *Supervisor) hookURL(id string) string { return s.config.PublicURL + "/hooks/" + id }

// Discover installs what is new in the plugin folder, and lists the connectors and a page of connections.
func (s *Supervisor) Discover(ctx context.Context, by access.Caller, r page.Request) (d Discovery, err error) {
	d.PluginPath, d.Plugins = s.config.PluginPath, []Plugin{}
	if d.PluginErrors, err = s.config.Registry.Scan(ctx, d.PluginPath); err != nil {
		return d, err
	}
	if d.Revision, err = s.config.Catalog.Revision(ctx); err != nil {
		return d, err
	}
	saved, next, err := s.config.Catalog.List(ctx, by, r)
	if err != nil {
		return d, err
	}
	active, err := s.config.Registry.All(ctx)
	if err != nil {
		return d, err
	}
	for _, id := range slices.Sorted(maps.Keys(active)) {
		m := active[id].Manifest
		d.Plugins = append(d.Plugins, Plugin{
			ID: id, Name: m.Name, Description: m.Description, Version: m.Version, Schema: manifest.SchemaWithAdmission(m),
			SecretFields: manifest.SecretFields(m), Capabilities: active[id].Capabilities, Channel: m.Channel, Tools: m.Tools != nil,
		})
	}
	if err := s.withhold(ctx, &d); err != nil {
		return d, err
	}
	d.Next = next
	d.Connections, err = s.views(ctx, active, saved...)
	return d, err
}

func (s *Supervisor) withhold(ctx context.Context, d *Discovery) error {
	secrets, err := s.config.Catalog.Guard(ctx)
	if err != nil {
		return err
	}
	d.Withheld = len(d.Plugins) + len(d.PluginErrors)
	d.Plugins = slices.DeleteFunc(d.Plugins, func(p Plugin) bool { return secrets.ContainsJSON(p) })
	d.PluginErrors = slices.DeleteFunc(d.PluginErrors, func(p registry.FileProblem) bool { return secrets.ContainsJSON(p) })
	d.Withheld -= len(d.Plugins) + len(d.PluginErrors)
	return nil
}

func (s *Supervisor) views(ctx context.Context, active map[string]registry.Version, saved ...catalog.Connection) ([]View, error) {
	var keys []int64
	for _, c := range saved {
		keys = append(keys, c.Key)
	}
	statuses, err := lease.Statuses(ctx, s.config.DB, keys)
	if err != nil {
		return nil, err
	}
	views := []View{}
	for _, c := range saved {
		status := statusOf(c.Fingerprint(), statuses)
		view := View{
			Connection: c, SenderPrincipals: c.Principals.V,
			Status: status.State, Error: status.Error, Detail: status.Detail, Replica: status.Holder, RefusedAddress: status.Refused,
		}
		if view.PublicConfig, err = c.PublicConfig(); err != nil {
			return nil, err
		}
		config, err := grant.DecodeObject(c.Config)
		if err != nil {
			return nil, err
		}
		if version, installed := active[c.Plugin]; installed && grant.TakesWebhooks(version.Manifest, config) {
			view.HookURL = s.hookURL(c.ID)
		}
		views = append(views, view)
	}
	return views, nil
}

// statusOf ignores a report that speaks of earlier settings.
func statusOf(stamp catalog.Fingerprint, statuses map[int64]lease.Status) lease.Status {
	if status := statuses[stamp.Key]; !stamp.Enabled {
		return lease.Status{State: abi.Disabled}
	} else if status.Generation == stamp.Generation {
		return status
	}
	return lease.Status{State: abi.Starting}
}

// Revised is one connection, with the revision that an edit of it must name.
type Revised struct {
	View
	Revision string `json:"revision"`
}

// Get returns one connection.
func (s *Supervisor) Get(ctx context.Context, by access.Caller, id string) (r Revised, err error) {
	if r.Revision, err = s.config.Catalog.Revision(ctx); err != nil {
		return r, err
	}
	connection, err := s.config.Catalog.Get(ctx, by, id)
	if err != nil {
		return r, err
	}
	active, err := s.config.Registry.All(ctx)
	if err != nil {
		return r, err
	}
	views, err := s.views(ctx, active, *connection)
	if err == nil {
		r.View = views[0]
	}
	return r, err
}

// saveWait is how long a save waits to tell how the connector took it.
const saveWait = 5 * time.Second

// Saved is the answer to a save.
type Saved struct {
	Revision        string    `json:"revision"`
	Saved           bool      `json:"saved"`
	ConnectorStatus abi.State `json:"connector_status"`
}

// Save stores an edit and applies it. Saving a connection that is in error always starts it afresh.
func (s *Supervisor) Save(ctx context.Context, by access.Caller, id string, edit catalog.Edit) (Saved, error) {
	waiting, cancel := context.WithTimeout(ctx, saveWait)
	defer cancel()
	return s.SaveAndWait(ctx, waiting, by, id, edit)
}

// SaveAndWait is Save that waits for the connector's first status until waiting ends.
func (s *Supervisor) SaveAndWait(ctx, waiting context.Context, by access.Caller, id string, edit catalog.Edit) (Saved, error) {
	if before, err := s.Get(ctx, by, id); err == nil {
		edit.Restart = before.Status == abi.Failing
	}
	connection, revision, err := s.config.Catalog.Save(ctx, by, id, edit)
	if err != nil {
		return Saved{}, err
	}
	_ = s.sync(waiting, []string{id}) // It is saved. If this fails, the notice applies it.
	return Saved{Revision: revision, Saved: true, ConnectorStatus: s.WaitStarted(waiting, connection.Fingerprint())}, nil
}

// WaitStarted waits until a connection is no longer starting, or ctx ends, and returns its state.
func (s *Supervisor) WaitStarted(ctx context.Context, stamp catalog.Fingerprint) abi.State {
	changed, cancel := s.config.DB.Watch(lease.Topic)
	defer cancel()
	for {
		statuses, _ := lease.Statuses(ctx, s.config.DB, []int64{stamp.Key}) // What cannot be read counts as starting.
		if state := statusOf(stamp, statuses).State; state != abi.Starting {
			return state
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return abi.Starting
		}
	}
}

// Deleted is the answer to a deletion.
type Deleted struct {
	Revision string `json:"revision"`
}

// Delete removes a connection and stops it.
func (s *Supervisor) Delete(ctx context.Context, by access.Caller, id, revision string) (Deleted, error) {
	revision, err := s.config.Catalog.Delete(ctx, by, id, revision)
	if err == nil {
		_ = s.sync(ctx, []string{id}) // as in Save
	}
	return Deleted{revision}, err
}
