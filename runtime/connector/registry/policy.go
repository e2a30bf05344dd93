package registry

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/distinct"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

const maxKeys, maxKeyName = 200, 120

// Policy says whose modules may be installed and activated. It does not stop a version that is already active.
type Policy struct {
	// Required refuses a module that none of the keys has signed, unless it is bundled.
	Required bool         `json:"required"`
	Keys     []TrustedKey `json:"keys"`
}

// TrustedKey is an author's public key.
type TrustedKey struct {
	Name string         `json:"name"`
	Key  pack.PublicKey `json:"key"`
}

// RevisedPolicy is the policy, with the revision that a change must name.
type RevisedPolicy struct {
	Policy
	Revision string `json:"revision"`
}

// Policy returns the signature policy.
func (r *Registry) Policy(ctx context.Context) (RevisedPolicy, error) {
	return r.policyIn(ctx, r.config.DB)
}

func (r *Registry) policyIn(ctx context.Context, q sqlx.QueryerContext) (RevisedPolicy, error) {
	record, err := r.policy.In(ctx, q, "")
	record.Value.Keys = append([]TrustedKey{}, record.Value.Keys...)
	return RevisedPolicy{record.Value, record.Revision}, err
}

// SetPolicy replaces the policy, unless p's revision is stale.
func (r *Registry) SetPolicy(ctx context.Context, by access.Caller, p RevisedPolicy) (RevisedPolicy, error) {
	if err := p.normalize(); err != nil {
		return p, err
	}
	err := r.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		var before Policy
		saved, err := r.policy.Change(ctx, tx, "", func(record *settings.Record[Policy]) error {
			if record.Revision != p.Revision {
				return settings.ErrStale
			}
			before, record.Value = record.Value, p.Policy
			return p.checkNewNames(before)
		})
		if err != nil {
			return err
		}
		p.Revision = saved.Revision
		if err := audit.Record(ctx, tx, by, "signing.save", "", audit.Detail{"changed": audit.Changes(before.audited(), p.audited())}); err != nil {
			return err
		}
		return event.Publish(ctx, tx, event.Event{Kind: event.Connector})
	})
	return p, err
}

func (p *Policy) normalize() error {
	// The policy is replaced as a whole, so a missing list must not be read as an empty one.
	if p.Keys == nil || len(p.Keys) > maxKeys {
		return fault.Request("keys", `"keys" must list every trusted key, and at most %d`, maxKeys)
	}
	for i, given := range p.Keys {
		field, name := fmt.Sprintf("keys.%d.", i), strings.TrimSpace(given.Name)
		if name == "" || utf8.RuneCountInString(name) > maxKeyName || strings.ContainsFunc(name, unicode.IsControl) {
			return fault.Request(field+"name", "a key needs a name of up to %d characters, on one line", maxKeyName)
		}
		key, err := pack.ParsePublicKey(string(given.Key))
		if err != nil {
			return fault.Request(field+"key", "%v", err)
		}
		if other := (Policy{Keys: p.Keys[:i]}).nameOf(key); other != "" {
			return fault.Request(field+"key", "this key is already trusted, as %q", other)
		}
		p.Keys[i] = TrustedKey{name, key}
	}
	return nil
}

// checkNewNames refuses a key's name that another of the keys has in another letter case, unless it was saved before.
func (p Policy) checkNewNames(before Policy) error {
	var names []string
	for _, key := range p.Keys {
		if slices.ContainsFunc(before.Keys, func(saved TrustedKey) bool { return saved.Name == key.Name }) {
			names = append(names, key.Name)
		}
	}
	for i, key := range p.Keys {
		if err := (distinct.Name{What: "key", Field: fmt.Sprintf("keys.%d.name", i), Text: key.Name}).From(names); err != nil {
			return err
		}
		names = append(names, key.Name)
	}
	return nil
}

func (p Policy) audited() audit.Detail {
	var keys []string
	for _, key := range p.Keys {
		keys = append(keys, fmt.Sprintf("%s (%s)", key.Name, key.Key))
	}
	return audit.Detail{"required": p.Required, "keys": keys}
}

// nameOf returns a trusted key's name, or "".
func (p Policy) nameOf(key pack.PublicKey) string {
	if i := slices.IndexFunc(p.Keys, func(k TrustedKey) bool { return k.Key == key }); i >= 0 {
		return p.Keys[i].Name
	}
	return ""
}

func (p Policy) setTrust(v *Version) {
	v.TrustedAs = p.nameOf(v.Signer)
	v.Untrusted = p.Required && !v.Bundled && v.TrustedAs == ""
}

// verify returns a module's signer, or a fault if the policy refuses it. An invalid signature is refused under any policy.
func (p Policy) verify(wasm []byte, bundled bool) (pack.PublicKey, error) {
	signer, err := pack.Signer(wasm)
	switch {
	case err != nil || bundled || !p.Required || p.nameOf(signer) != "":
		return signer, err
	case signer == "":
		return "", fault.New(fault.Invalid, "signature_required",
			"this host accepts only signed connectors; sign the module with `bulkhead connector sign` and a trusted key")
	}
	return "", fault.New(fault.Invalid, "untrusted_signature",
		"the module is signed by the unknown key %s; if its author confirms that key, an admin can trust it on the Connectors page", signer)
}

// Verify verifies a stored module's bytes again, under the current policy.
func (r *Registry) Verify(ctx context.Context, tx *sqlx.Tx, v Version) error {
	policy, err := r.policyIn(ctx, tx)
	if err != nil {
		return err
	}
	wasm, err := module(ctx, tx, v.Digest)
	if err != nil {
		return err
	}
	_, err = policy.verify(wasm, v.Bundled)
	return err
}
