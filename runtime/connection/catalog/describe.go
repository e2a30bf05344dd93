package catalog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Describe says in sentences what the plan would change, with each value before and after, and no secret. It is the
// one description of a change to a connection, for approval cards and previews alike. Consequences come before values.
func (p *Plan) Describe() []string {
	if !p.Changes() {
		return []string{fmt.Sprintf("Changes nothing in the connection %s.", p.After.ID)}
	}
	d := description{isNew: p.Before == nil}
	before := p.Before
	switch {
	case before == nil:
		before = newConnection(p.After.ID)
		d.add("Adds the connection %s, with the connector %s.", p.After.ID, p.After.Plugin)
	case before.Plugin != p.After.Plugin:
		d.add("Replaces the connector of %s, from %s to %s. Its settings, secrets and state are erased.", p.After.ID, before.Plugin, p.After.Plugin)
	default:
		d.add("Changes the connection %s.", p.After.ID)
	}
	d.conversations(p)
	if reach := p.reach(p.After); reach != "" && !p.keepsReach() {
		d.add("%s", reachSentences[reach][0])
	}
	if d.isNew || before.Enabled != p.After.Enabled {
		d.value("enabled", before.Enabled, p.After.Enabled)
	}
	d.settings(p)
	d.hostSettings(before, p.After)
	if p.Manifest.Channel != nil {
		d.lists(before.Admission.V, p.After.Admission.V)
	}
	d.secrets(p)
	return d.lines
}

type description struct {
	lines []string
	isNew bool
}

func (d *description) add(format string, args ...any) {
	d.lines = append(d.lines, fmt.Sprintf(format, args...))
}

func (d *description) settings(p *Plan) {
	for _, name := range keysOf(p.savedConfig, p.Config) {
		before, after := p.savedConfig[name], p.Config[name]
		if show(before) != show(after) {
			d.value(name, before, after)
		} else if p.stored[sealedSetting+name].value != p.secrets[sealedSetting+name].value {
			d.add("The hidden part of %q is replaced.", name)
		}
	}
}

func (d *description) lists(before, after Admission) {
	d.list("allowed_user_ids", before.UserIDs, after.UserIDs)
	d.list("allowed_usernames", before.Usernames, after.Usernames)
	d.list("allowed_conversation_ids", before.ConversationIDs, after.ConversationIDs)
	d.changed("private_chats_only", before.privateOnly(), after.privateOnly())
}

func (d *description) conversations(p *Plan) {
	switch p.fate {
	case unaffected:
	case kept:
		d.add(`It keeps its conversations, as the same system. For another system, set "keep_conversations" to false.`)
	case byAccount:
		d.add("If it signs in to another account with this, as with another bot's token, it starts other conversations.")
	case leftBehind:
		d.add(`It starts other conversations, as another system. The earlier ones stay readable under %s, and nothing more is sent to them. `+
			`For the same system, set "keep_conversations" to true.`, Pinned(p.Before.ID, p.Before.Key))
		if len(p.After.Principals.V) > 0 {
			d.add(`"principals" will apply to the other system's senders with those ids.`)
		}
	}
}

// reachSentences has the words for lists that admit nobody or everyone: as a change, and as something unchanged.
var reachSentences = map[string][2]string{
	"nobody":   {"Nobody will be admitted, so no message will be stored.", "nobody is admitted"},
	"everyone": {"Everyone who can reach the bot may use it.", "everyone who can reach the bot may use it"},
}

// reach returns a key of reachSentences, or "" if the connection admits some senders or is no channel.
func (p *Plan) reach(c *Connection) string {
	a := c.Admission.V
	effective := slices.DeleteFunc(slices.Clone(a.UserIDs), a.IDs.unproven)
	switch entries := slices.Concat(effective, a.Usernames, a.ConversationIDs); {
	case p.Manifest.Channel == nil:
	case len(entries) == 0:
		return "nobody"
	case slices.Contains(entries, Everyone):
		return "everyone"
	}
	return ""
}

func (p *Plan) keepsReach() bool {
	return p.SavedConfig() != nil && p.reach(p.Before) == p.reach(p.After)
}

// SavedConfig returns Before's config, decoded and masked. It is nil for a new connection, or one with another connector.
func (p *Plan) SavedConfig() map[string]any { return p.savedConfig }

// Unchanged returns short phrases for what stays as it is, and still bears on a decision about the plan.
func (p *Plan) Unchanged() (phrases []string) {
	if reach := p.reach(p.After); reach != "" && p.keepsReach() {
		phrases = append(phrases, reachSentences[reach][1])
	}
	for _, name := range manifest.SecretFields(p.Manifest) {
		if before, had := p.stored[name]; had && before.value == p.secrets[name].value && slices.Equal(before.origins, p.secrets[name].origins) {
			phrases = append(phrases, fmt.Sprintf("the secret %q", name))
		}
	}
	return phrases
}

func (d *description) secrets(p *Plan) {
	for _, name := range manifest.SecretFields(p.Manifest) {
		before, had := p.stored[name]
		switch after, has := p.secrets[name]; {
		case had && !has:
			d.add("The secret %q is cleared.", name)
		case has && !had:
			d.add("The secret %q is set.", name)
		case has && before.value != after.value:
			d.add("The secret %q is replaced.", name)
		case has && !slices.Equal(before.origins, after.origins):
			d.add("The secret %q is entered again, for other addresses.", name)
		}
	}
}

func (d *description) hostSettings(before, after *Connection) {
	d.changed("agent", before.Agent, after.Agent)
	d.changed("auto_reply", before.AutoReply, after.AutoReply)
	d.changed("chat_approvals", before.ChatApprovals, after.ChatApprovals)
	d.changed("sender_links", before.SenderLinks, after.SenderLinks)
	d.changed("instructions", before.Instructions, after.Instructions)
	d.changed("model", cmp.Or(before.Model, DefaultModel), cmp.Or(after.Model, DefaultModel))
	d.changed("ca", before.CA, after.CA)
	d.changed("main_session_id", before.MainSessionID, after.MainSessionID)
	d.list("allow_private", before.AllowPrivate, after.AllowPrivate)
	d.list("routes", before.Routes, after.Routes)
	for _, sender := range keysOf(before.Principals.V, after.Principals.V) {
		if was, is := actsAs(before.Principals.V[sender]), actsAs(after.Principals.V[sender]); was != is {
			d.add("The sender %q will act as %s, and not as %s.", sender, is, was)
		}
	}
}

func actsAs(p Principal) string {
	if p.ID == "" {
		return "an unmapped sender"
	}
	text := strconv.Quote(p.ID)
	if p.Tenant != "" {
		text += " of " + strconv.Quote(p.Tenant)
	}
	if len(p.Roles) > 0 {
		text += " with the roles " + quoteAll(p.Roles)
	}
	return text
}

func (d *description) changed(name string, before, after any) {
	if before != after {
		d.value(name, before, after)
	}
}

// maxShown is the most characters of one value in a sentence.
const maxShown = 300

func (d *description) value(name string, before, after any) {
	was, is, start := []rune(show(before)), []rune(show(after)), 0
	// Two long values are shown from just before their first difference.
	if max(len(was), len(is)) > maxShown {
		for start < min(len(was), len(is)) && was[start] == is[start] {
			start++
		}
		start = max(start-maxShown/10, 0)
	}
	if d.isNew {
		d.add("%q is %s.", name, excerpt(is, 0))
	} else {
		d.add("%q changes from %s to %s.", name, excerpt(was, start), excerpt(is, start))
	}
}

func excerpt(text []rune, start int) string {
	shown := string(text[start:min(start+maxShown, len(text))])
	if start > 0 {
		shown = "…" + shown
	}
	if more := len(text) - start - maxShown; more > 0 {
		shown += fmt.Sprintf("… (%d more characters)", more)
	}
	return shown
}

// show writes a value on one line, with no character that could hide or reorder the text around it.
func show(value any) string {
	switch value := value.(type) {
	case nil:
		return "not set"
	case bool:
		return map[bool]string{true: "on", false: "off"}[value]
	case string:
		return strconv.Quote(value)
	}
	encoded, _ := json.Marshal(value) // It was decoded from JSON.
	var out strings.Builder
	for _, r := range string(encoded) {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, `\u%04x`, r)
		}
	}
	return out.String()
}

// list names every entry that is added or removed, since any one of them can give someone access.
func (d *description) list(name string, before, after []string) {
	if gained := without(after, before); len(gained) > 0 {
		d.add("%q gains %s.", name, quoteAll(gained))
	}
	if lost := without(before, after); len(lost) > 0 {
		d.add("%q loses %s.", name, quoteAll(lost))
	}
}

func without(list, other []string) []string {
	sorted := slices.Sorted(slices.Values(other))
	return slices.DeleteFunc(slices.Clone(list), func(entry string) bool {
		_, found := slices.BinarySearch(sorted, entry)
		return found
	})
}

func quoteAll(entries []string) string {
	quoted := make([]string, len(entries))
	for i, entry := range entries {
		quoted[i] = strconv.Quote(entry)
	}
	return strings.Join(quoted, ", ")
}

func keysOf[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Changes reports whether the plan changes any setting or secret. The order of a list's entries does not count.
func (p *Plan) Changes() bool {
	if p.Before == nil || p.Before.Plugin != p.After.Plugin || p.Before.Enabled != p.After.Enabled || p.fate == leftBehind {
		return true
	}
	for _, name := range manifest.SecretFields(p.Manifest) {
		if before, after := p.stored[name], p.secrets[name]; before.value != after.value || !slices.Equal(before.origins, after.origins) {
			return true
		}
	}
	var d description
	d.settings(p)
	d.lists(p.Before.Admission.V, p.After.Admission.V)
	d.hostSettings(p.Before, p.After)
	return len(d.lines) > 0
}
