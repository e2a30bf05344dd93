package manifest

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/schemacheck"
)

// maxSchemaValues bounds the size of a schema with its references expanded. A few nested references
// could otherwise make validation take exponential time.
const maxSchemaValues = 10_000

// Properties returns the schema of each top-level setting and secret, by name.
func Properties(m *abi.Manifest) map[string]map[string]any {
	declared, _ := m.Schema["properties"].(map[string]any)
	properties := make(map[string]map[string]any, len(declared))
	for name, value := range declared {
		properties[name], _ = value.(map[string]any)
	}
	return properties
}

// SecretFields returns the sorted names of the secrets that an operator enters.
func SecretFields(m *abi.Manifest) []string {
	names := []string{}
	for name, property := range Properties(m) {
		if property["writeOnly"] == true {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (c *checker) schema() {
	root := c.m.Schema
	if len(root) == 0 {
		return
	}
	c.require(root["type"] == nil || root["type"] == "object", "schema.type", `must be "object"`)
	names := sortedKeys(c.properties)
	for _, name := range names {
		c.property(name, c.properties[name])
	}
	required, _ := root["required"].([]any)
	for i, value := range required {
		name, _ := value.(string)
		c.reference(item("schema.required", i), "property", name, names)
	}
	budget := maxSchemaValues
	c.schemaValue("schema", root, 0, &budget)
	if c.err != nil {
		return
	}
	compiled, err := schemacheck.Compile(root)
	if err != nil {
		c.err = invalid("schema", "%v", err)
		return
	}
	for _, name := range names {
		if value, ok := c.properties[name]["default"]; ok {
			c.require(compiled.FitsProperty(name, value), "schema.properties."+name+".default", "does not fit its own property; change or remove it")
		}
	}
}

func (c *checker) property(name string, property map[string]any) {
	path := "schema.properties." + name
	c.name(path, name)
	c.require(property != nil, path, `must be an object, such as {"type": "string"}`)
	c.require(name != "name" && admissionProperties()[name] == nil, path, "is a key that the host keeps for itself; choose another name")
	if property["writeOnly"] != true {
		c.public = append(c.public, name)
		return
	}
	c.require(property["type"] == "string", at(path, "type"), `must be "string", since the property is a secret`)
	_, hasDefault := property["default"]
	c.require(!hasDefault, at(path, "default"), "must be removed: a secret has no default")
}

// schemaValue walks a schema and all that it refers to, until the budget is spent.
func (c *checker) schemaValue(path string, value any, depth int, budget *int) {
	*budget--
	c.require(*budget >= 0, "schema", "has more than %d values with each $ref written out, or refers to itself; simplify it", maxSchemaValues)
	if c.err != nil {
		return
	}
	switch value := value.(type) {
	case []any:
		for i, element := range value {
			c.schemaValue(item(path, i), element, depth+1, budget)
		}
	case map[string]any:
		for _, key := range sortedKeys(value) {
			c.keyword(path, key, value[key], depth, budget)
			c.schemaValue(at(path, key), value[key], depth+1, budget)
		}
	}
}

func (c *checker) keyword(parent, key string, value any, depth int, budget *int) {
	path := at(parent, key)
	text, isText := value.(string)
	switch {
	case strings.EqualFold(key, "writeOnly") && value == true:
		// Anywhere else the value would be stored and shown like any setting.
		c.require(key == "writeOnly", path, "%s", hint(key, []string{"writeOnly"}))
		c.require(depth == 2 && strings.HasPrefix(parent, "schema.properties."), path, "marks a secret, which must be a top-level property; move it there")
	case key == "$ref" && isText:
		target, targetPath := resolve(c.m.Schema, text)
		c.require(target != nil, path, `must point into this schema, as "#/$defs/port" does; nothing is loaded from elsewhere`)
		c.schemaValue(targetPath, target, depth+1, budget)
	case isText && (key == "$dynamicRef" || key == "$recursiveRef" || depth > 0 && key == "$id"):
		c.require(false, path, `is not supported; use a "$ref" such as "#/$defs/port"`)
	case isText && key == "$schema":
		c.require(depth == 0 && !strings.Contains(text, "draft-04"), path, "is allowed only at the top, and name draft 6 or later")
	}
}

// resolve returns the value that a local $ref points to, or nil if there is none.
func resolve(root map[string]any, reference string) (target any, path string) {
	fragment, local := strings.CutPrefix(reference, "#")
	pointer, err := url.PathUnescape(fragment)
	if !local || err != nil || !jsontext.Pointer(pointer).IsValid() {
		return nil, ""
	}
	target, path = root, "schema"
	for key := range jsontext.Pointer(pointer).Tokens() {
		object, _ := target.(map[string]any)
		target, path = object[key], at(path, key)
	}
	return target, path
}

// SchemaWithAdmission returns the schema with the settings that the host adds
// to every channel. It shares the connector's own properties with m.
func SchemaWithAdmission(m *abi.Manifest) map[string]any {
	schema := map[string]any{"type": "object"}
	maps.Copy(schema, m.Schema)
	properties := map[string]any{}
	if m.Channel != nil {
		properties = admissionProperties()
	}
	for name, property := range Properties(m) {
		properties[name] = property
	}
	schema["properties"] = properties
	return schema
}

func admissionProperties() map[string]any {
	list := func(title, description string) map[string]any {
		return map[string]any{
			"type": "array", "items": map[string]any{"type": "string"}, "x-group": "admission",
			"title": title, "description": description + ` Nobody is admitted by default; "*" admits all.`,
		}
	}
	return map[string]any{
		"allowed_user_ids":         list("Allowed user IDs", "People who may write, by the platform's ID."),
		"allowed_usernames":        list("Allowed usernames", "People who may write, by username."),
		"allowed_conversation_ids": list("Allowed conversations", "Chats in which everyone may write, by ID."),
		"private_chats_only": map[string]any{
			"type": "boolean", "x-group": "admission",
			"title": "Private chats only", "description": "Refuse messages in groups and channels, even from people who are allowed.",
		},
	}
}
