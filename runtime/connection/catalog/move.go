package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Patch changes some of a connection's settings and secrets, and leaves the others.
type Patch struct {
	// Config is an object with new values. null removes a setting.
	Config json.RawMessage `json:"config,omitempty"`
	// An empty secret is cleared.
	Secrets map[string]*string `json:"secrets,omitempty"`
}

// NewSettings are the changes of settings that go with a change of version. They apply in the order of the fields.
type NewSettings struct {
	// Rename gives the new name of a setting or a secret. Its value moves, in every connection.
	Rename map[string]string `json:"rename,omitempty"`
	// Config applies to every connection, as in a Patch.
	Config      json.RawMessage  `json:"config,omitempty"`
	Connections map[string]Patch `json:"connections,omitempty"`
}

// Empty reports whether nothing is to change.
func (s NewSettings) Empty() bool { return len(s.Rename)+len(s.Config)+len(s.Connections) == 0 }

// Check refuses settings for a connection that is not among those that move. It also refuses a rename that names no
// setting, or that would turn a secret into a public setting or the reverse.
func (s NewSettings) Check(from, to *abi.Manifest, moving []string) error {
	for _, id := range slices.Sorted(maps.Keys(s.Connections)) {
		if !slices.Contains(moving, id) {
			return invalid("settings.connections."+id, "no connection %.80q moves to this version", id)
		}
	}
	for _, old := range slices.Sorted(maps.Keys(s.Rename)) {
		field, renamed := "settings.rename."+old, s.Rename[old]
		switch {
		case manifest.Properties(from)[old] == nil:
			return invalid(field, "version %s has no setting %.80q to rename", from.Version, old)
		case manifest.Properties(to)[renamed] == nil:
			return invalid(field, "version %s has no setting %.80q", to.Version, renamed)
		case slices.Contains(manifest.SecretFields(from), old) != slices.Contains(manifest.SecretFields(to), renamed):
			return invalid(field, "only one of %q and %q is a secret, so the value cannot move; give the new one for each connection", old, renamed)
		case len(reversed(s.Rename)) != len(s.Rename):
			return invalid("settings.rename", "two settings cannot get the same name")
		}
	}
	return nil
}

// Move is the plan for putting one connection on another version of its connector.
type Move struct {
	*Connection
	// Rejection has a Code if the version cannot run with the settings that the connection would have.
	Rejection registry.Use
	// Changed names the settings and secrets whose values change.
	Changed []string
	// ReturnsTo is the restore point at which the connection left that version, or 0 if this is no way back.
	ReturnsTo int64
	// On the way back, RenamedBack has the earlier name of each value that keeps its content, and Reverted names the others that change.
	RenamedBack map[string]string
	Reverted    []string
	// The caller sets these. Expected and Trial become the connection's.
	Expected    Expectation
	Trial       string
	ResetsState bool

	to            *abi.Manifest
	before, after values
	renamed       map[string]string
	signsInAnew   bool
}

// Of returns a connector's connections, by id.
func Of(ctx context.Context, q sqlx.QueryerContext, plugin string) (list []*Connection, err error) {
	err = sqlx.SelectContext(ctx, q, &list, selectConnections+`WHERE plugin = $1 ORDER BY id`, plugin)
	return list, err
}

// PlanMove plans a move, and writes nothing. On the way back to a version that the connection has left, it first undoes
// what the moves since then did to its settings. To apply the plan, call HoldAll first.
func (c *Catalog) PlanMove(ctx context.Context, q sqlx.QueryerContext, connection *Connection, from, to registry.Version, s NewSettings) (*Move, error) {
	saved, err := c.valuesOf(ctx, q, connection)
	if err != nil {
		return nil, err
	}
	m := &Move{Connection: connection, to: to.Manifest, before: saved, after: saved.clone(), renamed: s.Rename}
	if err := c.goBack(ctx, q, m, from.Manifest, to.Digest); err != nil {
		return nil, err
	}
	earlier := m.after.signIn(to.Manifest)
	if m.ReturnsTo == 0 {
		earlier = m.before.signIn(from.Manifest)
	}
	if err := m.applyNew(s); err != nil {
		return nil, aboutConnection(connection.ID, err)
	}
	now := m.after.signIn(to.Manifest)
	m.Changed = differing(m.before, m.after)
	m.signsInAnew = len(m.Changed) > 0 && !now.equal(m.before.signIn(from.Manifest))
	if !s.Empty() && to.Manifest.Channel != nil && !connection.NamesAccount && now.replaces(earlier) {
		return nil, invalid("settings.connections."+connection.ID,
			"this gives %s both another secret and another address, which may be another system; change one of them in a save of its own", connection.ID)
	}
	m.Rejection, err = m.after.rejectedBy(to.Manifest, connection)
	return m, err
}

// applyNew makes the changes that the operator gave. New values are checked as in a save.
func (m *Move) applyNew(s NewSettings) error {
	for old, renamed := range s.Rename {
		if _, vacated := s.Rename[renamed]; !vacated && m.after.get(old).isSet() && m.after.get(renamed).isSet() {
			return invalid("config."+renamed, "both %q and %q have a value, and the rename would lose one", old, renamed)
		}
	}
	m.after.rename(s.Rename)
	own := s.Connections[m.ID]
	if s.Config == nil && own.Config == nil && len(own.Secrets) == 0 {
		return nil
	}
	for name, value := range own.Secrets {
		if value == nil {
			return fault.Request("secrets."+name, `the secret %q must be a string; "" clears it, and leaving it out keeps it`, name)
		}
	}
	config := maps.Clone(m.after.config)
	for _, patch := range []json.RawMessage{s.Config, own.Config} {
		changes, err := grant.DecodeObject(patch)
		if patch != nil && err != nil {
			return fault.Request("config", `"config" must be an object`)
		}
		maps.Copy(config, changes)
		for name, value := range changes {
			if value == nil {
				delete(config, name)
			}
		}
	}
	saved, err := json.Marshal(m.after.config)
	if err != nil {
		return err
	}
	before, after := *m.Connection, *m.Connection
	before.Config = saved
	p := &Plan{Before: &before, After: &after, Manifest: m.to, stored: maps.Clone(m.after.secrets), entered: slices.Sorted(maps.Keys(own.Secrets))}
	if err := p.setSettings(config, own.Secrets); err != nil {
		return err
	}
	m.after = values{p.Config, p.secrets}
	return nil
}

// aboutConnection says whose settings a fault is about.
func aboutConnection(id string, err error) error {
	cause, ok := errors.AsType[*fault.Error](err)
	if !ok {
		return err
	}
	about := *cause
	about.Message, about.Field = fmt.Sprintf("the connection %s: %s", id, about.Message), "settings.connections."+id+"."+about.Field
	return &about
}
