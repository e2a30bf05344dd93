package catalog

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// values are a connection's settings and secrets as they are stored. A masked address has an entry in both.
type values struct {
	config  map[string]any
	secrets secrets
}

func (v values) clone() values { return values{maps.Clone(v.config), maps.Clone(v.secrets)} }

// value is all that is stored under one name: a setting, a secret, or a masked address with the whole of it.
type value struct {
	Setting json.RawMessage `json:"setting,omitempty"`
	// Secret is the whole address if there is a Setting.
	Secret    string   `json:"secret,omitempty"`
	Origins   []string `json:"origins,omitempty"`
	Generated bool     `json:"generated,omitempty"`
}

func (a value) isSet() bool { return a.Setting != nil || a.Secret != "" }

func (a value) equal(b value) bool {
	return string(a.Setting) == string(b.Setting) && a.Secret == b.Secret && slices.Equal(a.Origins, b.Origins)
}

func (v values) names() []string {
	names := slices.Collect(maps.Keys(v.config))
	for name := range v.secrets {
		names = append(names, strings.TrimPrefix(name, sealedSetting))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (v values) get(name string) value {
	setting, isSetting := v.config[name]
	if !isSetting {
		s := v.secrets[name]
		return value{Secret: s.value, Origins: s.origins, Generated: s.generated}
	}
	encoded, _ := json.Marshal(setting) // It was decoded from JSON.
	return value{Setting: encoded, Secret: v.secrets[sealedSetting+name].value}
}

func (v values) set(name string, to value) {
	delete(v.config, name)
	delete(v.secrets, name)
	delete(v.secrets, sealedSetting+name)
	if to.Setting != nil {
		wrapped, _ := grant.DecodeObject(slices.Concat([]byte(`{"v":`), to.Setting, []byte(`}`))) // It is JSON.
		v.config[name], name = wrapped["v"], sealedSetting+name
	}
	if to.Secret != "" {
		v.secrets[name] = secret{value: to.Secret, origins: to.Origins, generated: to.Generated}
	}
}

// rename moves values to other names, all at once, so that two can swap. A name without a value moves nothing.
func (v values) rename(names map[string]string) {
	moved := map[string]value{}
	for from, to := range names {
		if present := v.get(from); present.isSet() {
			moved[to] = present
			v.set(from, value{})
		}
	}
	for to, present := range moved {
		v.set(to, present)
	}
}

// differing lists the names whose values are not the same in both.
func differing(a, b values) []string {
	names := slices.Concat(a.names(), b.names())
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return a.get(name).equal(b.get(name)) })
}

// undo is what a move did to a connection's values: first the renames, and then the changes.
type undo struct {
	Renamed map[string]string      `json:"renamed,omitempty"`
	Changed map[string]valueChange `json:"changed,omitempty"`
}

type valueChange struct {
	Before value `json:"before"`
	After  value `json:"after"`
}

// undoOf compares the values before and after a move. A text that has left one name and is under one new name counts as
// renamed too, so that a later edit of it is carried back.
func undoOf(before, after values, renamed map[string]string) undo {
	u := undo{Renamed: maps.Collect(maps.All(renamed)), Changed: map[string]valueChange{}}
	base := before.clone()
	base.rename(renamed)
	// Where nothing moved, a value under the new name was there before, and stays there.
	maps.DeleteFunc(u.Renamed, func(from, to string) bool { return !before.get(from).isSet() && base.get(to).isSet() })
	left, arrived := map[string][]string{}, map[string][]string{}
	for _, name := range differing(base, after) {
		was, is := base.get(name), after.get(name)
		if _, isTarget := reversed(renamed)[name]; isTarget || renamed[name] != "" {
			continue
		} else if !is.isSet() {
			left[was.text()] = append(left[was.text()], name)
		} else if !was.isSet() {
			arrived[is.text()] = append(arrived[is.text()], name)
		}
	}
	for text, from := range left {
		if to := arrived[text]; text != "" && len(from) == 1 && len(to) == 1 {
			u.Renamed[from[0]] = to[0]
			base.rename(map[string]string{from[0]: to[0]})
		}
	}
	for _, name := range differing(base, after) {
		u.Changed[name] = valueChange{base.get(name), after.get(name)}
	}
	return u
}

// text identifies a value that is a text, and is empty for any other. A setting and a secret never have the same.
func (a value) text() string {
	if a.Generated || a.Setting != nil && !strings.HasPrefix(string(a.Setting), `"`) {
		return ""
	}
	return string(a.Setting) + " " + a.Secret
}

func reversed(names map[string]string) map[string]string {
	back := make(map[string]string, len(names))
	for from, to := range names {
		back[to] = from
	}
	return back
}

func (u undo) empty() bool { return len(u.Renamed)+len(u.Changed) == 0 }

// apply undoes each change whose result nobody has edited since. A renamed value goes back as it is now.
func (u undo) apply(v values) {
	for name, change := range u.Changed {
		if v.get(name).equal(change.After) {
			v.set(name, change.Before)
		}
	}
	v.rename(reversed(u.Renamed))
}

// signIn is what decides whose account a connection reaches, whatever the names of the settings are.
type signIn struct{ secrets, addresses []string }

func (v values) signIn(m *abi.Manifest) (s signIn) {
	whole := maps.Clone(v.config)
	for name, secret := range v.secrets {
		if setting, isAddress := strings.CutPrefix(name, sealedSetting); isAddress {
			whole[setting] = secret.value
		} else if !secret.generated {
			s.secrets = append(s.secrets, secret.value)
		}
	}
	slices.Sort(s.secrets)
	s.addresses = slices.Sorted(maps.Values(grant.Addresses(m, whole)))
	return s
}

func (s signIn) equal(other signIn) bool { return reflect.DeepEqual(s, other) }

// replaces reports whether both a secret and an address of the earlier ones are gone, which speaks for another system.
func (s signIn) replaces(earlier signIn) bool {
	lacksOne := func(now, before []string) bool {
		return slices.ContainsFunc(before, func(value string) bool { return !slices.Contains(now, value) })
	}
	return lacksOne(s.secrets, earlier.secrets) && lacksOne(s.addresses, earlier.addresses)
}
