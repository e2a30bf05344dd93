package supervisor

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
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
	// HookURL is empty if the connection receives no webhooks.
	HookURL string    `json:"hook_url"`
	Status  abi.State `json:"status"`
	// Error and Detail may quote the connector.
	Error  string `json:"error"`
	Detail string `json:"detail"`
	// SendsFailingSince is set from a failed attempt at a send until one succeeds. A running connection has the status "error" meanwhile.
	SendsFailingSince *time.Time `json:"sends_failing_since,omitempty"`
	// Replica is the name of the replica that holds the lease.
	Replica string `json:"replica"`
	// RefusedAddress is a host:port that the dialer refused, and that allow_private could allow.
	RefusedAddress string `json:"refused_address"`
	// Version is that of the connector, as this connection runs it. It is empty, and manifest nil, if none is installed.
	Version  string `json:"version"`
	manifest *abi.Manifest
}

// Plugin is a connector as discovery shows it.
type Plugin struct {
	ID           string         `json:"id"`
	Name         string         `json:"name"`
	Description  string         `json:"description"`
	Version      string         `json:"version"`
	Schema       map[string]any `json:"schema"`
	SecretFields []string       `json:"secret_fields"`
	// AddressFields are the settings that say where it connects.
	AddressFields []string          `json:"address_fields"`
	Capabilities  pack.Capabilities `json:"capabilities"`
	Channel       *abi.Channel      `json:"channel,omitempty"`
	Tools         bool              `json:"tools"`
}

// PluginOf describes a manifest. With a connection's config, its capabilities name the addresses that this connection uses.
func PluginOf(m *abi.Manifest, config map[string]any) Plugin {
	applying := m
	if config != nil {
		applying = grant.Applying(m, config)
	}
	return Plugin{
		ID: m.ID, Name: m.Name, Description: m.Description, Version: m.Version, Schema: manifest.SchemaWithAdmission(m),
		SecretFields: manifest.SecretFields(m), AddressFields: grant.AddressFields(m),
		Capabilities: pack.Describe(applying, config), Channel: m.Channel, Tools: m.Tools != nil,
	}
}

// Discovery lists the installed connectors, and a page of the connections.
type Discovery struct {
	Revision   string   `json:"revision"`
	PluginPath string   `json:"plugin_path"`
	Plugins    []Plugin `json:"plugins"`
	// PluginErrors are the files in PluginPath that cannot be installed.
	PluginErrors []registry.FileProblem `json:"plugin_errors"`
	Connections  []View                 `json:"connections"`
	Next         string                 `json:"next"`
	// Withheld counts the connectors and errors that are left out because their text contains a saved secret.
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
		d.Plugins = append(d.Plugins, PluginOf(active[id].Manifest, nil))
	}
	if err := s.withholdSecrets(ctx, &d); err != nil {
		return d, err
	}
	d.Next = next
	d.Connections, err = s.views(ctx, active, saved...)
	return d, err
}

func (s *Supervisor) withholdSecrets(ctx context.Context, d *Discovery) error {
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
	failures, err := messages.SendFailures(ctx, s.config.DB, keys)
	if err != nil {
		return nil, err
	}
	views := []View{}
	for _, c := range saved {
		status := statusOf(c.Fingerprint, statuses)
		view := View{
			Connection: c, SenderPrincipals: c.Principals.V,
			Status: status.State, Error: status.Error, Detail: status.Detail, Replica: status.Holder, RefusedAddress: status.Refused,
		}
		if failure, failing := failures[c.Key]; failing && view.Status == abi.Running {
			view.Status, view.Error, view.SendsFailingSince = abi.Failing, "sends are failing: "+failure.Reason, &failure.Since
			view.Detail = "It still receives. The Outbox lists what has not been sent. The error ends when a send succeeds, or the connection is saved."
		}
		version, installed := active[c.Plugin]
		if c.Trial != "" {
			if version, err = s.config.Registry.Find(ctx, s.config.DB, c.Plugin, c.Trial); err != nil {
				return nil, err
			}
		}
		view.Version, view.manifest = version.Version, version.Manifest
		view.PublicConfig, err = c.PublicConfig()
		config, decodeErr := grant.DecodeObject(c.Config)
		if err != nil || decodeErr != nil {
			view.PublicConfig = map[string]json.RawMessage{}
			view.Status, view.Error = abi.Failing, "the stored settings cannot be read; delete the connection and add it again"
		} else if installed && grant.ReceivesWebhooks(version.Manifest, config) {
			view.HookURL = s.hookURL(c.ID)
		}
		views = append(views, view)
	}
	return views, nil
}

// statusOf returns a connection's status. A report about an earlier generation counts as starting.
func statusOf(fingerprint catalog.Fingerprint, statuses map[int64]lease.Status) lease.Status {
	if status := statuses[fingerprint.Key]; !fingerprint.Enabled {
		return lease.Status{State: abi.Disabled}
	} else if status.Generation == fingerprint.Generation {
		return status
	}
	return lease.Status{State: abi.Starting}
}

// Revised is one connection, with the revision that an edit must name.
type Revised struct {
	View
	Revision string `json:"revision"`
	// Connector is the version that it runs, with the addresses that it uses. As in discovery, one whose text holds a saved secret is left out.
	Connector *Plugin `json:"connector,omitempty"`
}

// Get returns a connection in the caller's scope.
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
	if err != nil {
		return r, err
	}
	if r.View = views[0]; r.manifest == nil {
		return r, nil
	}
	secrets, err := s.config.Catalog.Guard(ctx)
	if err == nil && !secrets.ContainsJSON(PluginOf(r.manifest, nil)) {
		config, _ := grant.DecodeObject(connection.Config) // The status says so if it cannot be read.
		r.Connector = new(PluginOf(r.manifest, config))
	}
	return r, err
}

// saveTimeout is how long Save waits for the connector's first status.
const saveTimeout = 5 * time.Second

// Saved is the result of a save.
type Saved struct {
	Revision        string    `json:"revision"`
	Saved           bool      `json:"saved"`
	ConnectorStatus abi.State `json:"connector_status"`
	// FormerConnection is the pinned name that keeps the earlier conversations, if the save has started others.
	FormerConnection string `json:"former_connection,omitempty"`
}

// Save stores an edit and applies it. Saving a connection that is in error always restarts it.
func (s *Supervisor) Save(ctx context.Context, by access.Caller, id string, edit catalog.Edit) (Saved, error) {
	waitCtx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	return s.SaveAndWait(ctx, waitCtx, by, id, edit)
}

// SaveAndWait is like Save, but waits for the connector's first status until waitCtx ends.
func (s *Supervisor) SaveAndWait(ctx, waitCtx context.Context, by access.Caller, id string, edit catalog.Edit) (Saved, error) {
	// A new connection has none, and one that cannot be described may be mended by this save.
	before, err := s.Get(ctx, by, id)
	if postgres.Unavailable(err) {
		return Saved{}, err
	}
	edit.Restart = before.Status == abi.Failing
	connection, revision, err := s.config.Catalog.Save(ctx, by, id, edit)
	if err != nil {
		return Saved{}, err
	}
	_ = s.sync(waitCtx, []string{id}) // If this fails, the save's notice causes another sync.
	saved := Saved{Revision: revision, Saved: true, ConnectorStatus: s.waitStarted(waitCtx, connection.Fingerprint)}
	if before.Key != 0 && before.Key != connection.Key {
		saved.FormerConnection = catalog.Pinned(id, before.Key)
	}
	return saved, nil
}

// waitStarted waits until a connection has left the starting state, or ctx ends, and returns its state.
func (s *Supervisor) waitStarted(ctx context.Context, fingerprint catalog.Fingerprint) abi.State {
	changed, cancel := s.config.DB.Watch(lease.Topic)
	defer cancel()
	for {
		// Another platform account gives the connection another key while it starts.
		if current, err := catalog.Fingerprints(ctx, s.config.DB, []string{fingerprint.ID}); err == nil && len(current) == 1 {
			fingerprint = current[0]
		}
		statuses, _ := lease.Statuses(ctx, s.config.DB, []int64{fingerprint.Key}) // A status that cannot be read counts as starting.
		if state := statusOf(fingerprint, statuses).State; state != abi.Starting || !changed.Wait(ctx) {
			return state
		}
	}
}

// Deleted is the result of a deletion.
type Deleted struct {
	Revision string `json:"revision"`
}

// Delete removes a connection and stops it.
func (s *Supervisor) Delete(ctx context.Context, by access.Caller, id, revision string) (Deleted, error) {
	revision, err := s.config.Catalog.Delete(ctx, by, id, revision)
	if err == nil {
		_ = s.sync(ctx, []string{id}) // If this fails, the deletion's notice causes another sync.
	}
	return Deleted{revision}, err
}
