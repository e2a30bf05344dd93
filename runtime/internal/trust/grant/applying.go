package grant

import (
	"maps"
	"slices"

	"github.com/bulkhead-host/bulkhead/abi"
)

// Applying returns a copy of a manifest without the endpoints and credentials that a connection's config switches off.
func Applying(m *abi.Manifest, config map[string]any) *abi.Manifest {
	config, applying := withDefaults(m, config), *m
	applying.Endpoints = maps.Clone(m.Endpoints)
	maps.DeleteFunc(applying.Endpoints, func(_ string, e abi.Endpoint) bool { return !conditionHolds(e.When, config) })
	applying.Credentials = slices.DeleteFunc(slices.Clone(m.Credentials), func(c abi.Credential) bool {
		_, reached := applying.Endpoints[c.Endpoint]
		return !reached || !conditionHolds(c.When, config)
	})
	return &applying
}
