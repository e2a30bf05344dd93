package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// portableTools gives each schema the shape that every API requires. It drops the
// top-level keywords that some reject, so a tool must check its own arguments.
func portableTools(tools []Tool) ([]Tool, error) {
	portable := slices.Clone(tools)
	names := map[string]bool{}
	for i, tool := range tools {
		if tool.Name != portableName(tool.Name) || names[tool.Name] {
			return nil, fmt.Errorf("the tool name %q is repeated, or is not 1 to 64 letters, digits, _ or -", tool.Name)
		}
		names[tool.Name] = true
		var err error
		if portable[i].Schema, err = portableSchema(tool.Schema); err != nil {
			return nil, fmt.Errorf("the schema of %s: %w", tool.Name, err)
		}
	}
	return portable, nil
}

func portableSchema(raw json.RawMessage) (json.RawMessage, error) {
	var given map[string]json.RawMessage
	if len(raw) > 0 && json.Unmarshal(raw, &given) != nil {
		return nil, errors.New("it is not a JSON object")
	}
	schema := map[string]json.RawMessage{"properties": json.RawMessage("{}")}
	for keyword, value := range given {
		switch keyword {
		case "oneOf", "anyOf", "allOf", "enum", "not":
		case "properties", "required":
			if string(value) != "null" { // a nil map or slice encodes as null
				schema[keyword] = value
			}
		default:
			schema[keyword] = value
		}
	}
	schema["type"] = json.RawMessage(`"object"`)
	return json.Marshal(schema)
}
