package business

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// maxSchemas is how many compiled schemas are cached.
const maxSchemas = 1024

// argumentSchema is an operation's input schema. The subject is the id of the acting user.
// The host fills in the fields that hold it, so that an agent cannot act as someone else.
type argumentSchema struct {
	// shown is the schema for agents, which lacks the subject's fields. compiled is the whole schema.
	shown    json.RawMessage
	compiled *jsonschema.Schema
	subject  []subjectPosition
}

// subjectPosition locates an argument that holds the subject.
type subjectPosition struct {
	// group is the enclosing object, such as "path" or "body". It is empty for a top-level argument.
	group, name string
	numeric     bool
}

type schemaCache struct {
	mu      sync.Mutex
	schemas map[[2]string]*argumentSchema
}

func (c *schemaCache) get(op routeOperation) (*argumentSchema, error) {
	key := [2]string{op.Schema, op.source.SubjectField}
	c.mu.Lock()
	schema := c.schemas[key]
	c.mu.Unlock()
	if schema != nil {
		return schema, nil
	}
	schema, err := compile(op.Schema, op.source.SubjectField)
	if err != nil {
		return nil, fault.New(fault.Upstream, errProvider.Code, "the schema of %q is not valid JSON Schema; an operator must correct its provider", op.Name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.schemas == nil || len(c.schemas) >= maxSchemas {
		c.schemas = map[[2]string]*argumentSchema{}
	}
	c.schemas[key] = schema
	return schema, nil
}

func compile(text, subjectField string) (*argumentSchema, error) {
	root, err := grant.DecodeObject([]byte(text))
	if err != nil {
		return nil, err
	}
	s := &argumentSchema{}
	// Validation uses the whole schema. A second copy is decoded below, to be edited.
	if s.compiled, err = manifest.CompileSchema(root); err != nil {
		return nil, err
	}
	if root, err = grant.DecodeObject([]byte(text)); err == nil && subjectField != "" {
		s.hideSubject(root, root, "", subjectField, 0)
		groups, _ := root["properties"].(map[string]any)
		for name, group := range groups {
			s.hideSubject(root, group, name, subjectField, 0)
			if group, _ := group.(map[string]any); len(s.subject) > 0 && s.subject[len(s.subject)-1].group == name && group["required"] == nil {
				removeRequired(root, name)
			}
		}
	}
	if err == nil {
		s.shown, err = json.Marshal(root)
	}
	return s, err
}

// hideSubject removes the subject's field from an object's schema, following allOf and $ref, and records its position.
func (s *argumentSchema) hideSubject(root map[string]any, value any, group, field string, depth int) {
	const maxDepth = 4
	schema, _ := value.(map[string]any)
	if schema == nil || depth > maxDepth {
		return
	}
	properties, _ := schema["properties"].(map[string]any)
	for name, property := range properties {
		if property, _ := property.(map[string]any); strings.EqualFold(name, field) {
			s.subject = append(s.subject, subjectPosition{group, name, property["type"] == "integer" || property["type"] == "number"})
			delete(properties, name)
			removeRequired(schema, name)
		}
	}
	parts, _ := schema["allOf"].([]any)
	if reference, ok := schema["$ref"].(string); ok {
		definitions, _ := root["$defs"].(map[string]any)
		parts = append(parts, definitions[strings.TrimPrefix(reference, "#/$defs/")])
	}
	for _, part := range parts {
		s.hideSubject(root, part, group, field, depth+1)
	}
}

func removeRequired(schema map[string]any, name string) {
	required, _ := schema["required"].([]any)
	if schema["required"] = slices.DeleteFunc(required, func(entry any) bool { return entry == name }); len(schema["required"].([]any)) == 0 {
		delete(schema, "required")
	}
}

var wholeNumber = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)

// prepare sets the subject's fields, overwriting any values that the agent gave, and validates the arguments.
func (s *argumentSchema) prepare(given json.RawMessage, subject string) (map[string]any, error) {
	arguments, err := grant.DecodeObject(given)
	if err != nil {
		return nil, fault.Request("arguments", `"arguments" must be an object`)
	}
	for _, position := range s.subject {
		parent := arguments
		if position.group != "" {
			if arguments[position.group] == nil {
				arguments[position.group] = map[string]any{}
			}
			parent, _ = arguments[position.group].(map[string]any)
		}
		if parent != nil && position.numeric && wholeNumber.MatchString(subject) {
			parent[position.name] = json.Number(subject)
		} else if parent != nil {
			parent[position.name] = subject
		}
	}
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](s.compiled.Validate(arguments)); ok {
		_, causes, _ := strings.Cut(invalid.Error(), "\n")
		return nil, fault.New(fault.Invalid, "invalid_arguments", "the arguments do not fit the operation's schema:\n%.1000s", causes).At("arguments")
	}
	return arguments, nil
}

var secretName = regexp.MustCompile(`(?i)(password|passphrase|secret|token|api[-_]?key|authorization)$`)

// maskSecrets returns a copy of the arguments in which each string whose name suggests a credential is masked.
func maskSecrets(value any) any {
	switch value := value.(type) {
	case []any:
		shown := make([]any, len(value))
		for i, item := range value {
			shown[i] = maskSecrets(item)
		}
		return shown
	case map[string]any:
		shown := make(map[string]any, len(value))
		for name, item := range value {
			if _, isString := item.(string); isString && secretName.MatchString(name) {
				item = gate.Mask
			}
			shown[name] = maskSecrets(item)
		}
		return shown
	}
	return value
}
