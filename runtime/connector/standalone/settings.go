package standalone

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Settings stand in for a connection.
type Settings struct {
	Config       map[string]json.RawMessage `json:"config"`
	Secrets      map[string]string          `json:"secrets"`
	State        map[string]abi.Bytes       `json:"state"`
	Volatile     map[string]abi.Bytes       `json:"volatile"`
	AllowPrivate []string                   `json:"allow_private"`
	CA           string                     `json:"ca"`
	// HookURL is the webhook address that the platform is told.
	HookURL string `json:"-"`
	// Offline makes every request fail before it leaves.
	Offline bool `json:"-"`

	network egress.Network
}

// ParseSettings reads settings from JSON. Its maps are ready to be added to.
func ParseSettings(data []byte) (s Settings, err error) {
	err = decodeJSON(data, &s, "the settings")
	s.Config, s.Secrets, s.State, s.Volatile = orNew(s.Config), orNew(s.Secrets), orNew(s.State), orNew(s.Volatile)
	return s, err
}

func orNew[V any](entries map[string]V) map[string]V {
	if entries == nil {
		return map[string]V{}
	}
	return entries
}

// SettingValue returns the JSON of a value as it is typed on a command line. It is text, unless the setting takes something else.
func (m *Module) SettingValue(name, typed string) json.RawMessage {
	property := manifest.Properties(m.Manifest)[name]
	choices, _ := property["enum"].([]any)
	if property["type"] != "string" && !slices.Contains(choices, any(typed)) && json.Valid([]byte(typed)) {
		return json.RawMessage(typed)
	}
	text, _ := json.Marshal(typed) // Any string can be encoded.
	return text
}

// SecretNames lists the secrets that a connection can have, with those that a host would generate.
func (m *Module) SecretNames() []string {
	return slices.Concat(manifest.SecretFields(m.Manifest), m.Manifest.Generated)
}

// grant checks the settings as a host would, but lets secrets be missing, and offline also settings.
// It returns the field of the first that is required.
func (m *Module) grant(s Settings) (_ *grant.Grant, missing string, _ error) {
	encoded, err := json.Marshal(orNew(s.Config))
	if err != nil {
		return nil, "", err
	}
	settings := grant.Settings{Secrets: map[string]string{}}
	if settings.Config, err = grant.DecodeObject(encoded); err != nil {
		return nil, "", err
	}
	// Settings that were copied from a connection also say whom its host admits.
	own := manifest.Properties(m.Manifest)
	hosts, _ := manifest.SchemaWithAdmission(m.Manifest)["properties"].(map[string]any)
	maps.DeleteFunc(settings.Config, func(name string, _ any) bool { return own[name] == nil && hosts[name] != nil })

	for _, name := range m.Manifest.Generated {
		settings.Secrets[name] = grant.Generate()
	}
	for name, value := range s.Secrets {
		if value = strings.TrimSpace(value); value != "" {
			settings.Secrets[name] = value
		}
	}
	lenient := *m.Manifest
	lenient.Schema = maps.Clone(lenient.Schema)
	delete(lenient.Schema, "required")
	granted, err := grant.Incomplete(&lenient, settings, s.HookURL)
	if err != nil {
		return nil, "", err
	}
	err = grant.Check(m.Manifest, settings, true)
	if refusal, ok := errors.AsType[*fault.Error](err); ok {
		name, isSetting := strings.CutPrefix(refusal.Field, "config.")
		_, given := settings.Config[name]
		switch absent := isSetting && !given; {
		case strings.HasPrefix(refusal.Field, "secrets."), absent && s.Offline:
			return granted, refusal.Field, nil
		case absent:
			return nil, "", fault.Request(refusal.Field, "%s; give it with --config %s=VALUE", refusal.Message, name)
		}
	}
	return granted, "", err
}

var errOffline = errors.New("the call is offline")

func (s Settings) transport() (*egress.Transport, error) {
	if s.Offline {
		s.network = egress.Network{
			Resolve: func(context.Context, string) ([]netip.Addr, error) { return nil, errOffline },
			Dial:    func(context.Context, netip.AddrPort) (net.Conn, error) { return nil, errOffline },
		}
	}
	dialer, err := egress.New(egress.Config{Network: s.network})
	if err != nil {
		return nil, err
	}
	if err := egress.CheckCA(s.CA); err != nil {
		return nil, fmt.Errorf(`"ca": %w`, err)
	}
	return dialer.Transport(s.AllowPrivate, s.CA)
}

func rawEntries(entries map[string]abi.Bytes) map[string][]byte {
	raw := map[string][]byte{}
	for key, value := range entries {
		raw[key] = value
	}
	return raw
}
