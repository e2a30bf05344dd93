package catalog

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/distinct"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Plan is a validated edit: what Apply would write. Before is nil for a new connection.
type Plan struct {
	Before, After *Connection
	Manifest      *abi.Manifest
	// by is the caller whose scope was checked, and whom the audit log names.
	by     access.Caller
	saveID string
	// Config is After's, decoded. Like savedConfig, which is Before's, it has its addresses masked.
	Config      map[string]any
	savedConfig map[string]any
	// The decrypted secrets before and after, which must stay in this package, and the names of those in the edit.
	stored, secrets secrets
	entered         []string
	// signsInAnew is set if the edit changes secrets or settings, either of which may lead to another platform account.
	signsInAnew bool
	fate        conversationsFate
}

// Preview plans an edit as Save would, and stores nothing.
func (c *Catalog) Preview(ctx context.Context, by access.Caller, id string, edit Edit) (p *Plan, err error) {
	if err := c.db.Tx(ctx, func(tx *sqlx.Tx) error {
		p, err = c.Plan(ctx, tx, by, id, edit)
		return err
	}); err != nil {
		return nil, err
	}
	revision, err := c.Revision(ctx)
	if err == nil && revision != edit.Revision {
		err = ErrStale
	}
	return p, err
}

// Plan validates an edit against what tx sees, and writes nothing. To apply the plan, call HoldRevision first.
func (c *Catalog) Plan(ctx context.Context, tx *sqlx.Tx, by access.Caller, id string, edit Edit) (*Plan, error) {
	if err := by.Scope.Connections.Require(id); err != nil {
		return nil, err
	}
	config, err := edit.checkShape(id)
	if err != nil {
		return nil, err
	}
	before, err := Get(ctx, tx, id)
	if err != nil && fault.Code(err) == "" {
		return nil, err
	}
	trial := ""
	if before != nil && before.Plugin == edit.Plugin {
		trial = before.Trial
	}
	version, err := c.registry.For(ctx, tx, edit.Plugin, trial)
	if fault.Code(err) != "" {
		return nil, invalid("plugin", "%v", err)
	} else if err != nil {
		return nil, err
	}
	p := &Plan{Before: before, Manifest: version.Manifest, by: by, saveID: edit.SaveID, entered: slices.Sorted(maps.Keys(edit.Secrets))}
	if err := edit.checkSize(p.Manifest, config); err != nil {
		return nil, err
	}
	if p.Before == nil {
		var similar []string
		if err := tx.SelectContext(ctx, &similar, `SELECT id FROM connections WHERE lower(id) = $1`, strings.ToLower(id)); err != nil {
			return nil, err
		} else if err := (distinct.Name{What: "connection", Field: "id", Text: id}).From(similar); err != nil {
			return nil, err
		}
	}
	if p.After, err = edit.apply(id, p.Before, p.Manifest, config); err != nil {
		return nil, err
	}
	// A route gives the connection's chats its tools, so the caller may add only routes in their scope.
	for _, route := range p.After.Routes {
		if err := by.Scope.Routes.Require(route); err != nil && (p.Before == nil || !slices.Contains(p.Before.Routes, route)) {
			return nil, err
		}
	}
	if err := checkSenders(p.Before, p.After); err != nil && !edit.imported {
		return nil, err
	}
	if p.stored, err = c.readSecrets(ctx, tx, p.After.Key); err != nil {
		return nil, err
	}
	if err := p.setSettings(config, edit.Secrets); err != nil {
		return nil, err
	}
	if err := p.decideConversations(edit); err != nil {
		return nil, err
	}
	p.signsInAnew = p.After.Key != 0 && p.fate != leftBehind && (!p.stored.equal(p.secrets) || !bytes.Equal(p.Before.Config, p.After.Config))
	if edit.Restart || p.After.Key == 0 || p.fate == leftBehind || !p.stored.equal(p.secrets) || !sameDriverSettings(p.Before, p.After) {
		p.After.Generation++
	}
	return p, c.checkReferences(ctx, tx, p.Before, p.After)
}

// setSettings checks the connector's own settings and secrets, and splits them into what is public and what is sealed.
func (p *Plan) setSettings(config map[string]any, given map[string]*string) error {
	m := p.Manifest
	if p.After.Key != 0 {
		saved, err := grant.DecodeObject(p.Before.Config)
		if err != nil {
			return err
		}
		var notYetSealed secrets
		p.savedConfig, notYetSealed = sealSettings(m, saved)
		maps.Copy(p.stored, notYetSealed)
	}
	whole, err := unsealSettings(m, config, p.savedConfig, p.stored)
	if err != nil {
		return err
	}
	if p.secrets, err = mergeSecrets(m, whole, p.stored, given); err != nil {
		return err
	}
	if err := grant.Check(m, grant.Settings{Config: whole, Secrets: p.secrets.values()}, p.After.Enabled); err != nil {
		return err
	}
	for _, name := range p.entered {
		if value := p.secrets[name].value; value != "" && value != p.stored[name].value {
			if err := grant.CheckEntered(m, whole, name, value); err != nil {
				return err
			}
		}
	}
	var sealed secrets
	p.Config, sealed = sealSettings(m, whole)
	maps.Copy(p.secrets, sealed)
	p.After.Config, err = json.Marshal(p.Config)
	return err
}

// sameDriverSettings compares the settings that a running driver uses. The others, such as admission, need no restart.
func sameDriverSettings(a, b *Connection) bool {
	return a.Enabled == b.Enabled && bytes.Equal(a.Config, b.Config) && a.CA == b.CA && slices.Equal(a.AllowPrivate, b.AllowPrivate)
}

func (c *Catalog) checkReferences(ctx context.Context, tx *sqlx.Tx, before, after *Connection) error {
	for _, check := range c.references {
		if err := check(ctx, tx, before, after); err != nil {
			return err
		}
	}
	return nil
}
