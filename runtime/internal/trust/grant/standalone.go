package grant

import (
	"maps"
	"slices"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// Blank returns a grant with the default settings, no secrets and no endpoints, which refuses every request.
// It is for asking a module about itself, so required settings may be missing.
func Blank(m *abi.Manifest) *Grant {
	g := &Grant{Manifest: m, Guard: guard.New(), config: withDefaults(m, map[string]any{})}
	g.Echoes, g.public = g.newEchoes(), HideAddresses(m, g.config)
	return g
}

// Incomplete is like New, but required secrets may be missing. A request then leaves without that credential.
func Incomplete(m *abi.Manifest, settings Settings, hookURL string) (*Grant, error) {
	if err := Check(m, settings, false); err != nil {
		return nil, err
	}
	return resolve(m, settings, hookURL)
}

// UnopenedSocket returns the rules for writing to the connection's first socket endpoint, or nil if it has none.
// It has no handshake, and cannot be dialled.
func (g *Grant) UnopenedSocket() *Socket {
	for _, name := range slices.Sorted(maps.Keys(g.endpoints)) {
		if e := g.endpoints[name]; e.Socket != "" {
			return &Socket{Kind: e.Socket, grant: g, credentials: e.credentials}
		}
	}
	return nil
}
