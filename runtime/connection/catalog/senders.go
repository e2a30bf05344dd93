package catalog

import (
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
)

// IDRules are what a connector's manifest says of its ids. They are stored with the connection, so that whatever
// compares a sender's id needs no manifest.
type IDRules struct {
	LowerCase      bool   `json:"lower_case,omitempty"`
	UnprovenPrefix string `json:"unproven_prefix,omitempty"`
}

func idRulesOf(m *abi.Manifest) IDRules {
	if m.Channel == nil {
		return IDRules{}
	}
	return IDRules{LowerCase: m.Channel.LowerCaseIDs, UnprovenPrefix: m.Channel.UnprovenPrefix}
}

func (r IDRules) same(a, b string) bool {
	return a == b || r.LowerCase && len(a) == len(b) && lowerASCII(a) == lowerASCII(b)
}

// unproven reports whether anyone can take the sender id.
func (r IDRules) unproven(id string) bool {
	return r.UnprovenPrefix != "" && strings.HasPrefix(id, r.UnprovenPrefix)
}

// Fold returns a conversation's id as the connector would emit it.
func (c *Connection) Fold(id string) string {
	if c.Admission.V.IDs.LowerCase {
		return lowerASCII(id)
	}
	return id
}

// Lists reports whether a list of sender ids names the sender, as the connection's platform compares ids.
func (c *Connection) Lists(ids []string, sender string) bool {
	return slices.ContainsFunc(ids, func(id string) bool { return c.Admission.V.IDs.same(id, sender) })
}

// PrincipalOf returns the principal that a sender is mapped to. A sender with two entries has none.
func (c *Connection) PrincipalOf(sender string) (principal Principal, mapped bool) {
	for id, candidate := range c.Principals.V {
		if !c.Admission.V.IDs.same(id, sender) {
			continue
		} else if mapped {
			return Principal{}, false
		}
		principal, mapped = candidate, true
	}
	return principal, mapped
}

// checkSenders refuses new entries that would have no effect. Saved ones may stay, so that other edits go through.
func checkSenders(before, after *Connection) error {
	if before == nil {
		before = &Connection{}
	}
	rules := after.Admission.V.IDs
	for _, id := range after.Admission.V.UserIDs {
		if rules.unproven(id) && !slices.Contains(before.Admission.V.UserIDs, id) {
			return invalid("config.allowed_user_ids", "anyone can take the id %.80q, so it cannot be admitted; "+
				"have the person log in and admit their account, or admit the conversation", id)
		}
	}
	spelling := map[string]string{}
	for id := range after.Principals.V {
		other, twice := spelling[lowerASCII(id)]
		_, saved := before.Principals.V[id]
		_, otherSaved := before.Principals.V[other]
		if rules.LowerCase && twice && (!saved || !otherSaved) {
			return invalid("principals", "%.80q and %.80q are the same sender; keep one of them", min(id, other), max(id, other))
		}
		spelling[lowerASCII(id)] = id
	}
	return nil
}
