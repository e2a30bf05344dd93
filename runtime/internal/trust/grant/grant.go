// Package grant decides what one connection may do. A Grant is a manifest resolved against the
// connection's settings. It turns what a guest asks for into what goes on the wire: it refuses
// anything that the manifest does not declare, and adds each credential where the manifest says.
// Its only network use is to fetch OAuth tokens, through a transport that the caller supplies.
//
// A Grant holds the connection's secrets in plain text, as it gets them from the catalog. It passes
// them to package verify, to check and make signatures, and to package guard, to be searched for.
// The driver and the dialer see them only inside finished requests and frames, and in what a
// platform sends. The driver redacts the latter before the guest gets it.
//
// Start at Grant.Request (request.go) for outgoing requests, and at Grant.Verify (webhook.go) for incoming ones.
package grant

import (
	"maps"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Grant is what one connection may do with one configuration. It is safe for concurrent use.
type Grant struct {
	Manifest *abi.Manifest
	// Guard finds the connection's secrets in data.
	Guard *guard.Guard
	// Echoes finds its short secrets, and the tokens in its addresses, in what a platform sends.
	Echoes *guard.Echoes

	config    map[string]any
	public    map[string]any
	secrets   map[string]string
	hookURL   string
	endpoints map[string]*endpoint
	tokens    tokenCache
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
	return resolve(m, settings, hookURL)
}

// resolve is New for settings that have been checked.
func resolve(m *abi.Manifest, settings Settings, hookURL string) (*Grant, error) {
	g := &Grant{
		Manifest:  m,
		Guard:     guard.New(slices.Collect(maps.Values(settings.Secrets))...),
		config:    withDefaults(m, settings.Config),
		secrets:   settings.Secrets,
		hookURL:   hookURL,
		endpoints: map[string]*endpoint{},
		tokens:    tokenCache{byCredential: map[*abi.OAuth]*cachedToken{}},
	}
	origins, err := resolveOrigins(m, g.config)
	if err != nil {
		return nil, err
	}
	for name, origin := range origins {
		if declared := m.Endpoints[name]; conditionHolds(declared.When, g.config) {
			g.endpoints[name] = &endpoint{Endpoint: declared, name: name, origin: origin}
		}
	}
	for _, credential := range m.Credentials {
		if e := g.endpoints[credential.Endpoint]; e != nil && conditionHolds(credential.When, g.config) && g.credentialValue(credential) != "" {
			credential.Header, credential.Query = positionName(credential.Header, g.config), positionName(credential.Query, g.config)
			e.credentials = append(e.credentials, credential)
		}
	}
	g.Echoes, g.public = g.newEchoes(), HideAddresses(m, g.config)
	return g, nil
}

// Public returns what the guest may read of its settings: the config with its addresses masked,
// and the names of the secrets that are set.
func (g *Grant) Public() (abi.Config, error) {
	config, err := abi.Marshal(plainNumbers(g.public))
	return abi.Config{Config: config, Secrets: slices.Sorted(maps.Keys(g.secrets))}, err
}

func (g *Grant) setting(field string) string {
	text, _ := g.config[field].(string)
	return strings.TrimSpace(text)
}

func denied(format string, args ...any) error { return abi.Errorf(abi.CodeDenied, format, args...) }

// SecretOrigins lists, for each secret, the origins that it is sent to or signs requests for. It
// ignores "when" conditions, so that switching a connection's mode does not change the list.
func SecretOrigins(m *abi.Manifest, config map[string]any) (map[string][]string, error) {
	config = withDefaults(m, config)
	origins, err := resolveOrigins(m, config)
	if err != nil {
		return nil, err
	}
	bound := map[string][]string{}
	bind := func(secret string, origin manifest.Origin, exists bool) {
		if exists && secret != "" && !slices.Contains(bound[secret], origin.String()) {
			bound[secret] = append(bound[secret], origin.String())
		}
	}
	for _, credential := range m.Credentials {
		origin, exists := origins[credential.Endpoint]
		bind(credential.Secret, origin, exists)
		if credential.OAuth != nil {
			if origin, exists, err = tokenURL(credential.OAuth, config); err != nil {
				return nil, err
			}
			bind(credential.Secret, origin, exists)
		}
	}
	// A captured value, such as a socket ticket, gives the same access as the secret that obtained it.
	for _, capture := range m.Captures {
		for _, spend := range capture.Spend {
			origin, exists := origins[spend.Endpoint]
			for _, secret := range sourceSecrets(m, capture) {
				bind(secret, origin, exists)
			}
		}
	}
	if m.Tools != nil {
		origin, exists := origins[m.Tools.Endpoint]
		bind(m.Tools.Sign, origin, exists)
	}
	return bound, nil
}

// resolveOrigins leaves out an endpoint whose config field is empty.
func resolveOrigins(m *abi.Manifest, config map[string]any) (map[string]manifest.Origin, error) {
	origins := map[string]manifest.Origin{}
	for _, name := range slices.Sorted(maps.Keys(m.Endpoints)) {
		origin, exists, err := resolveOrigin(m.Endpoints[name], config)
		if err != nil {
			return nil, err
		} else if exists {
			origins[name] = origin
		}
	}
	return origins, nil
}

func resolveOrigin(declared abi.Endpoint, config map[string]any) (_ manifest.Origin, exists bool, _ error) {
	text, field := declared.Origin.URL, declared.Origin.Config
	if field != "" {
		text, _ = config[field].(string)
		if text = strings.TrimSpace(text); text == "" {
			return manifest.Origin{}, false, nil
		}
	}
	if field != "" && declared.Socket == abi.Lines {
		if strings.Contains(text, "://") {
			return manifest.Origin{}, false, invalid("config."+field, "%q must be host:port, with no scheme", field)
		}
		scheme := "tls://"
		if config[declared.Origin.TLS] == false {
			scheme = "tcp://"
		}
		text = scheme + text
	}
	origin, err := manifest.ParseOrigin(text, declared.Socket)
	if err != nil && declared.Socket == abi.Lines {
		return origin, false, invalid("config."+field, "%q must be host:port, such as chat.example.com:6697", field)
	} else if err != nil {
		return origin, false, invalid("config."+field, "%q %v", field, err)
	}
	return origin, true, nil
}

// Origins lists the origins of the connection's endpoints and OAuth token URLs.
func (g *Grant) Origins() []manifest.Origin {
	var origins []manifest.Origin
	for _, e := range g.endpoints {
		origins = append(origins, e.origin)
		for _, c := range e.credentials {
			if c.OAuth == nil {
				continue
			}
			if origin, exists, _ := tokenURL(c.OAuth, g.config); exists {
				origins = append(origins, origin)
			}
		}
	}
	return origins
}

// positionName returns the name of a credential's header or query parameter, which a setting may supply.
func positionName(declared string, config map[string]any) string {
	field, fromConfig := manifest.NamedField(declared)
	if !fromConfig {
		return declared
	}
	name, _ := config[field].(string)
	return strings.TrimSpace(name)
}
