// Package grant is what one connection may do: a manifest, resolved against the
// connection's settings. It turns what a guest asks for into what goes on the
// wire, refusing anything undeclared and putting each credential in its place.
// It opens nothing itself. Besides the vault, only this package reads a secret.
package grant

import (
	"crypto/rand"
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	"golang.org/x/oauth2"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Grant is immutable, and safe for concurrent use.
type Grant struct {
	Manifest *abi.Manifest
	// Guard knows the connection's secrets.
	Guard *guard.Guard

	config    map[string]any
	secrets   map[string]string
	hookURL   string
	endpoints map[string]*endpoint
	tokens    tokens
}

// endpoint is a declared endpoint that applies to this configuration.
type endpoint struct {
	abi.Endpoint
	name        string
	origin      manifest.Origin
	credentials []abi.Credential
}

// New checks the settings and resolves the manifest against them. Its errors
// are faults that name the field.
func New(m *abi.Manifest, settings Settings, hookURL string) (*Grant, error) {
	if err := Check(m, settings, true); err != nil {
		return nil, err
	}
	g := &Grant{
		Manifest:  m,
		Guard:     guard.New(slices.Collect(maps.Values(settings.Secrets))...),
		config:    withDefaults(m, settings.Config),
		secrets:   settings.Secrets,
		hookURL:   hookURL,
		endpoints: map[string]*endpoint{},
		tokens:    tokens{held: map[*abi.OAuth]*oauth2.Token{}},
	}
	origins, err := resolveOrigins(m, g.config)
	if err != nil {
		return nil, err
	}
	for name, origin := range origins {
		if declared := m.Endpoints[name]; holds(declared.When, g.config) {
			g.endpoints[name] = &endpoint{Endpoint: declared, name: name, origin: origin}
		}
	}
	for _, credential := range m.Credentials {
		if e := g.endpoints[credential.Endpoint]; e != nil && holds(credential.When, g.config) && g.value(credential) != "" {
			credential.Header, credential.Query = positionName(credential.Header, g.config), positionName(credential.Query, g.config)
			e.credentials = append(e.credentials, credential)
		}
	}
	return g, nil
}

// Public is the answer to the config host call.
func (g *Grant) Public() (abi.Config, error) {
	config, err := abi.Marshal(plainNumbers(g.config))
	return abi.Config{Config: config, Secrets: slices.Sorted(maps.Keys(g.secrets))}, err
}

func (g *Grant) value(credential abi.Credential) string {
	if credential.Host == abi.HookURL {
		return g.hookURL
	}
	secret := g.secrets[credential.Secret]
	if credential.Basic != "" && secret != "" {
		return base64.StdEncoding.EncodeToString([]byte(g.setting(credential.Basic) + ":" + secret))
	}
	return secret
}

func (g *Grant) setting(field string) string {
	text, _ := g.config[field].(string)
	return strings.TrimSpace(text)
}

// Generate returns a value for a generated secret: 52 letters and digits, which fit any position.
func Generate() string { return rand.Text() + rand.Text() }

func denied(format string, args ...any) error { return abi.Errorf(abi.CodeDenied, format, args...) }
