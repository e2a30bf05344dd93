package catalog

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// ErrStale means that a change named a revision that is not the current one.
var ErrStale = fault.New(fault.Conflict, "stale_revision",
	"the catalog has changed since this revision was read; read it again, review it, and retry the change").At("revision")

// change runs apply in a transaction that replaces the given revision with a new one.
// Updating the catalog's one row first also serializes all changes.
func (c *Catalog) change(ctx context.Context, revision string, apply func(*sqlx.Tx) error) (next string, err error) {
	next = postgres.NewRevision()
	return next, c.db.Tx(ctx, func(tx *sqlx.Tx) error {
		current, err := postgres.Changed(tx.ExecContext(ctx, `UPDATE catalog SET revision = $2, version = 2 WHERE revision = $1`, postgres.Text(revision), next))
		if err != nil {
			return err
		} else if !current {
			return ErrStale
		}
		return apply(tx)
	})
}

// Preview is a validated edit: what a save would write. Before is nil for a new connection.
type Preview struct {
	Before, After *Connection
	Manifest      *abi.Manifest
	Config        map[string]any
}

// draft is a Preview with the decrypted secrets, which must stay in this package.
type draft struct {
	Preview
	secrets secrets
	// signsInAnew is set if the edit changes secrets or settings, either of which may lead to another platform account.
	signsInAnew bool
}

// Save stores an edit, and returns the connection with the new revision.
func (c *Catalog) Save(ctx context.Context, by access.Caller, id string, edit Edit) (saved *Connection, revision string, err error) {
	// Report a malformed edit even if its revision is stale too.
	if _, err := edit.checkShape(id); err != nil {
		return nil, "", err
	}
	revision, err = c.change(ctx, edit.Revision, func(tx *sqlx.Tx) error {
		saved, err = c.saveIn(ctx, tx, by, id, edit)
		return err
	})
	return saved, revision, err
}

func (c *Catalog) saveIn(ctx context.Context, tx *sqlx.Tx, by access.Caller, id string, edit Edit) (*Connection, error) {
	d, err := c.validate(ctx, tx, by, id, edit)
	if err != nil {
		return nil, err
	}
	return d.After, c.write(ctx, tx, by, d, edit)
}

// Preview validates an edit as Save would, and stores nothing.
func (c *Catalog) Preview(ctx context.Context, by access.Caller, id string, edit Edit) (p Preview, err error) {
	if err := c.db.Tx(ctx, func(tx *sqlx.Tx) error {
		d, err := c.validate(ctx, tx, by, id, edit)
		p = d.Preview
		return err
	}); err != nil {
		return p, err
	}
	revision, err := c.Revision(ctx)
	if err == nil && revision != edit.Revision {
		err = ErrStale
	}
	return p, err
}

func (c *Catalog) validate(ctx context.Context, tx *sqlx.Tx, by access.Caller, id string, edit Edit) (d draft, err error) {
	if err := by.Scope.Connections.Require(id); err != nil {
		return d, err
	}
	config, err := edit.checkShape(id)
	if err != nil {
		return d, err
	}
	version, err := c.registry.Active(ctx, tx, edit.Plugin)
	if fault.Code(err) != "" {
		return d, invalid("plugin", "%v", err)
	} else if err != nil {
		return d, err
	}
	m := version.Manifest
	d.Manifest, d.Config = m, config
	if err := edit.checkSize(m, config); err != nil {
		return d, err
	}
	if d.Before, err = Get(ctx, tx, id); err != nil && fault.Code(err) == "" {
		return d, err
	}
	if d.After, err = edit.apply(id, d.Before, m, config); err != nil {
		return d, err
	}
	// A route gives the connection's chats its tools, so the caller may add only routes in their scope.
	for _, route := range d.After.Routes {
		if err := by.Scope.Routes.Require(route); err != nil && (d.Before == nil || !slices.Contains(d.Before.Routes, route)) {
			return d, err
		}
	}
	stored, err := c.readSecrets(ctx, tx, d.After.Key, edit.Secrets)
	if err != nil {
		return d, err
	}
	if d.secrets, err = mergeSecrets(m, config, stored, edit.Secrets); err != nil {
		return d, err
	}
	if err := grant.Check(m, grant.Settings{Config: config, Secrets: d.secrets.values()}, d.After.Enabled); err != nil {
		return d, err
	}
	d.signsInAnew = d.After.Key != 0 && (!stored.equal(d.secrets) || !bytes.Equal(d.Before.Config, d.After.Config))
	if edit.Restart || d.After.Key == 0 || !stored.equal(d.secrets) || !sameDriverSettings(d.Before, d.After) {
		d.After.Generation++
	}
	return d, c.checkReferences(ctx, tx, d.Before, d.After)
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

func (c *Catalog) write(ctx context.Context, tx *sqlx.Tx, by access.Caller, d draft, edit Edit) error {
	after := d.After
	if after.Key == 0 {
		// The connection is new, or has another connector. Deleting the old row drops its state, lease and secrets.
		if _, err := tx.ExecContext(ctx, `DELETE FROM connections WHERE id = $1`, after.ID); err != nil {
			return err
		}
	}
	if err := tx.GetContext(ctx, &after.Key, `
		INSERT INTO connections (id, generation, plugin, enabled, auto_reply, chat_approvals, agent, config, admission,
			allow_private, ca, instructions, routes, main_session_id, sender_links, principals)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
		ON CONFLICT (id) DO UPDATE SET generation = $2, enabled = $4, auto_reply = $5, chat_approvals = $6, agent = $7,
			config = $8, admission = $9, allow_private = $10, ca = $11, instructions = $12, routes = $13, main_session_id = $14,
			sender_links = $15, principals = $16
		RETURNING key`,
		after.ID, after.Generation, after.Plugin, after.Enabled, after.AutoReply, after.ChatApprovals, after.Agent, string(after.Config),
		after.Admission, after.AllowPrivate, after.CA, after.Instructions, after.Routes, after.MainSessionID, after.SenderLinks, after.Principals); err != nil {
		return err
	}
	if d.signsInAnew {
		if err := doubtAccount(ctx, tx, after.Key); err != nil {
			return err
		}
	}
	if _, err := tx.ExecContext(ctx, `DELETE FROM connection_secrets WHERE connection_key = $1`, after.Key); err != nil {
		return err
	}
	for name, s := range d.secrets {
		if err := c.writeSecret(ctx, tx, after, name, s); err != nil {
			return err
		}
	}
	if err := audit.Record(ctx, tx, by, "connection.save", after.ID, audit.Detail{
		"plugin": after.Plugin, "enabled": after.Enabled, "allow_private": after.AllowPrivate,
		"auto_reply": after.AutoReply, "chat_approvals": after.ChatApprovals, "routes": after.Routes, "sender_links": after.SenderLinks,
		"secrets_changed": append([]string{}, slices.Sorted(maps.Keys(edit.Secrets))...),
	}); err != nil {
		return err
	}
	return postgres.Notify(ctx, tx, Topic, after.ID)
}

// Delete removes a connection with its secrets and state, and returns the new revision. Its messages stay.
func (c *Catalog) Delete(ctx context.Context, by access.Caller, id, revision string) (string, error) {
	if err := by.Scope.Connections.Require(id); err != nil {
		return "", err
	}
	if revision == "" {
		return "", fault.Request("revision", `add "?revision=" with the revision from discovery`)
	}
	return c.change(ctx, revision, func(tx *sqlx.Tx) error {
		before, err := Get(ctx, tx, id)
		if err != nil {
			return err
		}
		if err := c.checkReferences(ctx, tx, before, nil); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM connections WHERE key = $1`, before.Key); err != nil {
			return err
		}
		if err := audit.Record(ctx, tx, by, "connection.delete", id, audit.Detail{"plugin": before.Plugin}); err != nil {
			return err
		}
		return postgres.Notify(ctx, tx, Topic, id)
	})
}
