package route

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/spelling"
)

// UnknownKey is an extra key of a tool source. It is stored, and has no effect.
type UnknownKey struct {
	Name string
	// Protective means that it looks like a rule, so that ignoring it could let through a call that was meant to be stopped.
	Protective bool
	// Meant is the setting that was probably meant, or empty.
	Meant string
}

// settingsByLikeness maps a name that people write in a tool source to the setting that has the effect.
var settingsByLikeness = map[string]string{
	"allow": "allow", "allowed": "allow", "allowlist": "allow", "scope": "allow",
	"deny": "allow", "denylist": "allow", "block": "allow", "blocklist": "allow", "exclude": "allow", "disallow": "allow",
	"subject_field": "subject_field", "force_approval_tools": "agent_direct.force_approval_tools",
	"write_tools": "agent_direct.write_tools", "deny_tools": "agent_direct.write_tools",
	"enabled": "agent_direct.enabled", "disabled": "agent_direct.enabled", "agent_direct": "", "agent_client": "",
	"permission": "", "readonly": "", "audience": "",
}

var likenesses = slices.Sorted(maps.Keys(settingsByLikeness))

// UnknownKeys returns a source's extra keys, sorted by name.
func (t ToolSource) UnknownKeys() (unknown []UnknownKey) {
	known := new(Source).fields()
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if known[name] != nil {
			continue
		}
		var value any
		_ = json.Unmarshal(t[name], &value) // A number that is out of range is left out, and only keys matter.
		key := UnknownKey{Name: name}
		if like := spelling.Nearest(name, likenesses); like != "" {
			// "enabled": true asks for what happens anyway.
			key.Meant, key.Protective = settingsByLikeness[like], like != "enabled" || value != true
		} else if key.Meant = ruleWithin(map[string]any{name: value}); key.Meant != "" {
			key.Protective = true
		} else {
			key.Meant = spelling.Nearest(name, slices.Sorted(maps.Keys(known)))
		}
		unknown = append(unknown, key)
	}
	return unknown
}

// ruleWithin returns the setting that a key at any depth speaks of, or "". It knows only words that other data is unlikely to use.
func ruleWithin(value any) string {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			if meant := ruleWithin(item); meant != "" {
				return meant
			}
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			switch folded := spelling.Fold(name); {
			case strings.Contains(folded, "subject") || spelling.Near(name, "subject_field"):
				return "subject_field"
			case strings.Contains(folded, "approv") || spelling.Near(name, "force_approval_tools"):
				return "agent_direct.force_approval_tools"
			case spelling.Near(name, "write_tools"):
				return "agent_direct.write_tools"
			}
		}
		return ruleWithin(slices.Collect(maps.Values(value)))
	}
	return ""
}
