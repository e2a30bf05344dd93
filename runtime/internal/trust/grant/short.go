package grant

import (
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// minPassword is the shortest password that may be entered. Someone else often chose it, so it may be shorter than a key.
const minPassword = 4

// CheckEntered refuses a newly entered secret that is too short to guard. A saved one is not held to this.
func CheckEntered(m *abi.Manifest, config map[string]any, name, value string) error {
	config = withDefaults(m, config)
	isPassword := slices.ContainsFunc(m.Credentials, func(c abi.Credential) bool {
		return c.Secret == name && (c.Basic != "" || c.Line != "") && conditionHolds(c.When, config)
	})
	if isPassword && len(value) < minPassword {
		return invalid("secrets."+name, "%q is too short to be recognized if a server repeats it; use one of at least %d bytes", name, minPassword)
	} else if !isPassword && !guard.NewForAnyText(value).Contains([]byte(value)) {
		return invalid("secrets."+name, "%q is too short to be told from ordinary text, so it cannot be kept secret; "+
			"use one of at least %d bytes, or of at least %d bytes with both letters and digits", name, guard.MinLength, guard.MinAnywhere)
	}
	if setting := settingWith(m, config, value); setting != "" {
		return holdsSecret(setting)
	}
	return nil
}

// settingWith returns a setting, other than a document, in which a short secret stands for all to see.
func settingWith(m *abi.Manifest, config map[string]any, secret string) (setting string) {
	if len(secret) >= guard.MinLength {
		return ""
	}
	echoes := guard.NewEchoes(secret)
	for name, value := range config {
		holds := func(leaf any) bool {
			text, _ := leaf.(string)
			return echoes.RedactString(text) != text
		}
		if manifest.Properties(m)[name]["contentMediaType"] == nil && anyLeaf(value, holds) && (setting == "" || name < setting) {
			setting = name
		}
	}
	return setting
}

// newEchoes returns the search for what Guard leaves out: the tokens in addresses, and short secrets, both alone and
// as they are sent. A secret that is also a setting is public already, and the connector may need to recognize it.
func (g *Grant) newEchoes() *guard.Echoes {
	_, values := maskAddresses(g.Manifest, g.config)
	for _, secret := range g.secrets {
		if len(secret) < guard.MinLength && settingWith(g.Manifest, g.config, secret) == "" {
			values = append(values, secret)
		}
	}
	for _, e := range g.endpoints {
		for _, c := range e.credentials {
			value := g.credentialValue(c)
			switch {
			case c.Secret == "" || len(g.secrets[c.Secret]) >= guard.MinLength || c.Sign != nil || c.OAuth != nil:
			case c.SASLPlain != "":
				values = append(values, saslPlain(g.setting(c.SASLPlain), value)[0])
			case c.Basic != "":
				values = append(values, strings.TrimRight(value, "="), g.setting(c.Basic)+":"+g.secrets[c.Secret])
			case c.Query != "":
				values = append(values, c.Query+"="+applyFormat(c.Format, value))
			case c.Format != "":
				values = append(values, applyFormat(c.Format, value))
			}
		}
	}
	return guard.NewEchoes(values...)
}
