package grant

import (
	"maps"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// SecretOrigins lists, for each secret, the origins that it is sent to or signs
// for. It ignores conditions, so that switching a mode moves no secret.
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
	// Whoever gets a ticket can act as the secret that it was issued for.
	for _, capture := range m.Captures {
		for _, spend := range capture.Spend {
			origin, exists := origins[spend.Endpoint]
			for _, secret := range earnedBy(m, capture) {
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

// Origins lists where the connection's endpoints and token URLs lead.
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

// positionName returns the name of a credential's header or query parameter.
func positionName(declared string, config map[string]any) string {
	field, fromConfig := manifest.NamedField(declared)
	if !fromConfig {
		return declared
	}
	name, _ := config[field].(string)
	return strings.TrimSpace(name)
}

// checkPositions holds the names that come from settings to the rules for declared ones.
func checkPositions(m *abi.Manifest, config map[string]any) error {
	for _, c := range m.Credentials {
		if !holds(c.When, config) {
			continue
		}
		if field, ok := manifest.NamedField(c.Header); ok && !manifest.CredentialHeader(positionName(c.Header, config)) {
			return invalid("config."+field, "%q must be the name of a header that can carry a key, such as X-Api-Key", field)
		}
		if field, ok := manifest.NamedField(c.Query); ok && positionName(c.Query, config) == "" {
			return invalid("config."+field, "%q must be the name of a query parameter, such as api_key", field)
		}
	}
	return nil
}
