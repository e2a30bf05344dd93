package grant

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhead-host/bulkhead/abi"
)

// withFields sets each credential's field and encodes the object again, so that
// the server reads exactly what was checked here, with no duplicate key.
func (g *Grant) withFields(object map[string]any, credentials []abi.Credential) ([]byte, error) {
	for _, c := range credentials {
		keys := slices.Collect(jsontext.Pointer(c.JSON).Tokens())
		parent := object
		for i, key := range keys {
			dropOtherCases(parent, key)
			if i == len(keys)-1 {
				parent[key] = fill(c.Format, g.value(c))
				break
			}
			if parent[key] == nil {
				parent[key] = map[string]any{}
			}
			child, ok := parent[key].(map[string]any)
			if !ok {
				return nil, denied("%q must be an object, since the host puts a credential at %s", key, c.JSON)
			}
			parent = child
		}
	}
	return json.Marshal(object)
}

// dropOtherCases is for servers that match keys in any letter case.
func dropOtherCases(object map[string]any, key string) {
	maps.DeleteFunc(object, func(other string, _ any) bool { return other != key && strings.EqualFold(other, key) })
}

// hasShape reports whether the object has each of these values at its pointer.
// It removes what a server could read in place of one of them.
func hasShape(object map[string]any, shape map[string]any) bool {
	for pointer, want := range shape {
		var value any = object
		for key := range jsontext.Pointer(pointer).Tokens() {
			parent, _ := value.(map[string]any)
			dropOtherCases(parent, key)
			value = parent[key]
		}
		if !sameValue(value, want) {
			return false
		}
	}
	return true
}
