package grant

import (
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
