package catalog

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// ErrStale means that a change named a revision that is not the current one.
var ErrStale = fault.New(fault.Conflict, "stale_revision",
	"the catalog has changed since this revision was read; read it again, review it, and retry the change").At("revision")

// HoldRevision blocks every other change of the catalog until tx ends. It fails with ErrStale unless the revision is current.
func HoldRevision(ctx context.Context, tx *sqlx.Tx, revision string) error {
	var current string
	if err := tx.GetContext(ctx, &current, `SELECT revision FROM catalog FOR UPDATE`); err != nil {
		return err
	} else if current != revision {
		return ErrStale
	}
	return nil
}

// advance replaces the given revision with a new one, and holds the catalog as HoldRevision does.
func advance(ctx context.Context, tx *sqlx.Tx, revision string) (next string, err error) {
	next = postgres.NewRevision()
	current, err := postgres.Changed(tx.ExecContext(ctx, `UPDATE catalog SET revision = $2, version = 2 WHERE revision = $1`, postgres.Text(revision), next))
	if err == nil && !current {
		err = ErrStale
	}
	return next, err
}

// Save stores an edit, and returns the connection with the new revision.
func (c *Catalog) Save(ctx context.Context, by access.Caller, id string, edit Edit) (saved *Connection, revision string, err error) {
	// Report a malformed edit even if its revision is stale too.
	if _, err := edit.checkShape(id); err != nil {
		return nil, "", err
	}
	err = c.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := HoldRevision(ctx, tx, edit.Revision); err != nil {
			return err
		}
		plan, err := c.Plan(ctx, tx, by, id, edit)
		if err != nil {
			return err
		}
		saved = plan.After
		revision, err = c.Apply(ctx, tx, edit.Revision, plan)
		return err
	})
	return saved, revision, err
}

// Apply writes plans that were made in tx, at the revision that it holds, and returns the new revision.
func (c *Catalog) Apply(ctx context.Context, tx *sqlx.Tx, revision string, plans ...*Plan) (string, error) {
	next, err := advance(ctx, tx, revision)
	for i := 0; i < len(plans) && err == nil; i++ {
		err = c.write(ctx, tx, plans[i])
	}
	return next, err
}

func (c *Catalog) write(ctx context.Context, tx *sqlx.Tx, p *Plan) error {
	after := p.After
	if err := c.retireSecrets(ctx, tx, after.ID, p.secrets); err != nil {
		return err
	}
	config, err := storedForm(p.Manifest, after.Config)
	if err != nil {
		return err
	}
	if p.Before != nil && after.Key == 0 {
		err = remove(ctx, tx, p.Before.Key, OtherConnector)
	} else if p.fate == leftBehind {
		err = leaveConversations(ctx, tx, after)
	}
	if err != nil {
		return err
	}
	if err := tx.GetContext(ctx, &after.Key, `
		INSERT INTO connections (id, generation, plugin, enabled, auto_reply, chat_approvals, agent, config, admission,
			allow_private, ca, instructions, routes, main_session_id, sender_links, principals, last_save, model)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)
		ON CONFLICT (id) DO UPDATE SET generation = $2, enabled = $4, auto_reply = $5, chat_approvals = $6, agent = $7,
			config = $8, admission = $9, allow_private = $10, ca = $11, instructions = $12, routes = $13, main_session_id = $14,
			sender_links = $15, principals = $16, last_save = $17, model = $18
		RETURNING key`,
		after.ID, after.Generation, after.Plugin, after.Enabled, after.AutoReply, after.ChatApprovals, after.Agent, config,
		after.Admission, after.AllowPrivate, after.CA, after.Instructions, after.Routes, after.MainSessionID, after.SenderLinks, after.Principals,
		p.saveID, after.Model); err != nil {
		return err
	}
	if p.signsInAnew {
		if err := doubtAccount(ctx, tx, after.Key); err != nil {
			return err
		}
	}
	if _, err := tx.ExecContext(ctx, `DELETE FROM connection_secrets WHERE connection_key = $1`, after.Key); err != nil {
		return err
	}
	for name, s := range p.secrets {
		if before := p.stored[name]; before.value == s.value {
			s.revision = before.revision
		}
		if err := c.writeSecret(ctx, tx, after, name, s); err != nil {
			return err
		}
	}
	detail := p.auditDetail()
	if p.Before != nil && p.Before.Key != after.Key {
		detail["former_name"] = Pinned(after.ID, p.Before.Key)
	}
	if err := audit.Record(ctx, tx, p.by, "connection.save", after.ID, detail); err != nil {
		return err
	}
	return event.Publish(ctx, tx, event.Event{Kind: event.Connection, Subject: after.ID, ConnectionKey: after.Key})
}

// remove deletes a connection's row, which drops its state, lease and secrets.
func remove(ctx context.Context, tx *sqlx.Tx, key int64, cause Cause) error {
	if _, err := tx.ExecContext(ctx, `DELETE FROM connections WHERE key = $1`, key); err != nil {
		return err
	}
	return recordCause(ctx, tx, key, cause)
}

// Delete removes a connection with its secrets and state, and returns the new revision. Its messages stay.
func (c *Catalog) Delete(ctx context.Context, by access.Caller, id, revision string) (next string, err error) {
	if err := by.Scope.Connections.Require(id); err != nil {
		return "", err
	}
	if revision == "" {
		return "", fault.Request("revision", `add "?revision=" with the revision from discovery`)
	}
	err = c.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if next, err = advance(ctx, tx, revision); err != nil {
			return err
		}
		before, err := Get(ctx, tx, id)
		if err != nil {
			return err
		}
		if err := c.checkReferences(ctx, tx, before, nil); err != nil {
			return err
		}
		if err := c.retireSecrets(ctx, tx, id, nil); err != nil {
			return err
		}
		if err := remove(ctx, tx, before.Key, Deleted); err != nil {
			return err
		}
		if err := audit.Record(ctx, tx, by, "connection.delete", id, audit.Detail{"plugin": before.Plugin}); err != nil {
			return err
		}
		return event.Publish(ctx, tx, event.Event{Kind: event.Connection, Subject: id, ConnectionKey: before.Key})
	})
	return next, err
}
