package catalog

import (
	"context"
	"maps"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// conversationsFate says what a save does to the conversations that a connection has had.
type conversationsFate int

const (
	// unaffected is the fate when the save changes no secret and no address.
	unaffected conversationsFate = iota
	kept
	// leftBehind gives the connection another key, so that its conversations stay with a former connection.
	leftBehind
	// byAccount leaves the decision to SetAccount.
	byAccount
)

// decideConversations sets the plan's fate. Where the connector names no account, only the edit can tell another
// system from the same one: a secret is rotated and an address is moved, but seldom both at once.
func (p *Plan) decideConversations(edit Edit) error {
	if p.After.Key == 0 {
		return nil
	}
	secret, address := p.secretChange(), p.addressChange()
	keep := edit.KeepConversations
	// A file can be imported twice, and the second time must do nothing.
	if edit.imported && !secret.any && !address.any {
		keep = nil
	}
	switch {
	case keep != nil && p.Manifest.Channel == nil:
		return invalid("keep_conversations", `%s carries no messages; leave out "keep_conversations"`, p.Manifest.ID)
	case keep != nil && p.Before.NamesAccount:
		return invalid("keep_conversations", `%s names its account, and each account has its own conversations; leave out "keep_conversations"`, p.Manifest.ID)
	case keep != nil && !*keep:
		p.fate = leftBehind
	case p.Manifest.Channel == nil || !secret.any && !address.any:
	case p.Before.NamesAccount:
		p.fate = byAccount
	case keep == nil && secret.replaces && address.replaces:
		p.fate = leftBehind
	default:
		p.fate = kept
	}
	// The other system may still send webhooks with a generated secret.
	for name, s := range p.secrets {
		if s.generated && p.fate == leftBehind {
			s.value = grant.Generate()
			p.secrets[name] = s
		}
	}
	return nil
}

// difference says whether any of some values changes, and whether one of those was set before.
type difference struct{ any, replaces bool }

func differenceOf(names []string, before, after map[string]string) (d difference) {
	for _, name := range names {
		if was, had := before[name]; was != after[name] {
			d.any, d.replaces = true, d.replaces || had
		}
	}
	return d
}

func (p *Plan) secretChange() difference {
	return differenceOf(manifest.SecretFields(p.Manifest), p.stored.values(), p.secrets.values())
}

func (p *Plan) addressChange() difference {
	addresses := func(masked map[string]any, sealed secrets) map[string]string {
		whole := maps.Clone(masked)
		for name := range masked {
			// If the saved address is unreadable, only the masks can be compared. A repair then keeps the conversations.
			if value := sealed[sealedSetting+name].value; value != "" && p.stored[sealedSetting+name].unreadable == nil {
				whole[name] = value
			}
		}
		return grant.Addresses(p.Manifest, whole)
	}
	return differenceOf(grant.AddressFields(p.Manifest), addresses(p.savedConfig, p.stored), addresses(p.Config, p.secrets))
}

// leaveConversations makes the connection's key a former one for good, and moves the connection to a new key.
func leaveConversations(ctx context.Context, tx *sqlx.Tx, c *Connection) error {
	var key int64
	if err := tx.GetContext(ctx, &key, `SELECT nextval(pg_get_serial_sequence('connections', 'key'))`); err != nil {
		return err
	}
	if err := moveToKey(ctx, tx, c.Key, key); err != nil {
		return err
	}
	return recordCause(ctx, tx, c.Key, OtherSystem)
}
