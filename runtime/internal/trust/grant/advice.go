package grant

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
)

// advice ends a refusal with the line of the manifest that would lift it.
func advice(within, key string, value any) string {
	encoded, _ := json.Marshal(value) // It holds only text.
	return fmt.Sprintf("; to allow it, write in the manifest's %s: %q: %.600s", within, key, encoded)
}

func (e *endpoint) advice(key string, value any) string {
	return advice("endpoints."+e.name, key, value)
}

func (e *endpoint) adviseMethod(method string) string {
	if e.Socket != "" {
		return "; it is a socket, so declare another endpoint with \"methods\""
	}
	return e.advice("methods", append(slices.Clone(e.Methods), method))
}

func (e *endpoint) adviseHost(host string) string {
	return e.advice("origin", abi.Origin{URL: e.origin.Scheme + "://" + host}) + ", or give that origin an endpoint of its own"
}

func (g *Grant) adviseEndpoint(name string) string {
	if declared, ok := g.Manifest.Endpoints[name]; ok {
		when, _ := json.Marshal(declared.When) // It came from a manifest.
		return fmt.Sprintf(`; the manifest's endpoints.%s has "when": %s`, name, when)
	}
	text := advice("endpoints", fmt.Sprintf("%.80s", name), abi.Endpoint{Origin: abi.Origin{URL: "https://…"}, Methods: []string{"GET", "POST"}})
	if names := slices.Sorted(maps.Keys(g.Manifest.Endpoints)); len(names) > 0 {
		text += ", or use one of: " + strings.Join(names, ", ")
	}
	return text
}
