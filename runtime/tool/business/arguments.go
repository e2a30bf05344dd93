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

// maxSchemas is how many compiled schemas are kept.
const maxSchemas = 1024

// argumentSchema is an operation's schema, less the field that the host fills with the subject.
type argumentSchema struct {
	shown    json.RawMessage
	compiled *jsonschema.Schema
	subject  []subjectPlace
}

// subjectPlace is a declared argument that names who is acting.
type subjectPlace struct {
	// group is empty for one at the top of the arguments.
	group, name string
	numeric     bool
}

type schemaCache struct {
	mu      sync.Mutex
	schemas map[[2]string]*argumentSchema
}

func (c *schemaCache) get(o offer) (*argumentSchema, error) {
	key := [2]string{o.Schema, o.source.SubjectField}
	c.mu.Lock()
	schema := c.schemas[key]
	c.mu.Unlock()
	if schema != nil {
		return schema, nil
	}
	schema, err := compile(o.Schema, o.source.SubjectField)
	if err != nil {
		return nil, fault.New(fault.Upstream, errProvider.Code, "the schema of %q is not valid JSON Schema; an operator must correct its provider", o.Name)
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
	// The original is what must hold once the subject is in.
	if s.compiled, err = manifest.CompileSchema(root); err != nil {
		return nil, err
	}
	if root, err = grant.DecodeObject([]byte(text)); err == nil && subjectField != "" {
		s.hide(root, root, "", subjectField, 0)
		groups, _ := root["properties"].(map[string]any)
		for name, group := range groups {
			s.hide(root, group, name, subjectField, 0)
			if group, _ := group.(map[string]any); len(s.subject) > 0 && s.subject[len(s.subject)-1].group == name && group["required"] == nil {
				unrequire(root, name)
			}
		}
	}
	if err == nil {
		s.shown, err = json.Marshal(root)
	}
	return s, err
}

// hide takes the subject's field out of an object's schema and those that it is composed of, and notes its place.
func (s *argumentSchema) hide(root map[string]any, value any, group, field string, depth int) {
	const maxDepth = 4
	schema, _ := value.(map[string]any)
	if schema == nil || depth > maxDepth {
		return
	}
	properties, _ := schema["properties"].(map[string]any)
	for name, property := range properties {
		if property, _ := property.(map[string]any); strings.EqualFold(name, field) {
			s.subject = append(s.subject, subjectPlace{group, name, property["type"] == "integer" || property["type"] == "number"})
			delete(properties, name)
			unrequire(schema, name)
		}
	}
	parts, _ := schema["allOf"].([]any)
	if reference, ok := schema["$ref"].(string); ok {
		definitions, _ := root["$defs"].(map[string]any)
		parts = append(parts, definitions[strings.TrimPrefix(reference, "#/$defs/")])
	}
	for _, part := range parts {
		s.hide(root, part, group, field, depth+1)
	}
}

func unrequire(schema map[string]any, name string) {
	required, _ := schema["required"].([]any)
	if schema["required"] = slices.DeleteFunc(required, func(entry any) bool { return entry == name }); len(schema["required"].([]any)) == 0 {
		delete(schema, "required")
	}
}

var wholeNumber = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)

// fill puts the subject in, whatever the caller gave there, and checks the whole.
func (s *argumentSchema) fill(given json.RawMessage, subject string) (map[string]any, error) {
	arguments, err := grant.DecodeObject(given)
	if err != nil {
		return nil, fault.Request("arguments", `"arguments" must be an object`)
	}
	for _, place := range s.subject {
		into := arguments
		if place.group != "" {
			if arguments[place.group] == nil {
				arguments[place.group] = map[string]any{}
			}
			into, _ = arguments[place.group].(map[string]any)
		}
		if into != nil && place.numeric && wholeNumber.MatchString(subject) {
			into[place.name] = json.Number(subject)
		} else if into != nil {
			into[place.name] = subject
		}
	}
	if misfit, ok := errors.AsType[*jsonschema.ValidationError](s.compiled.Validate(arguments)); ok {
		_, causes, _ := strings.Cut(misfit.Error(), "\n")
		return nil, fault.New(fault.Invalid, "invalid_arguments", "the arguments do not fit the operation's schema:\n%.1000s", causes).At("arguments")
	}
	return arguments, nil
}

var secretName = regexp.MustCompile(`(?i)(password|passphrase|secret|token|api[-_]?key|authorization)$`)

// masked returns arguments with a mark in place of each text whose name says that it is a credential.
func masked(value any) any {
	switch value := value.(type) {
	case []any:
		shown := make([]any, len(value))
		for i, item := range value {
			shown[i] = masked(item)
		}
		return shown
	case map[string]any:
		shown := make(map[string]any, len(value))
		for name, item := range value {
			if _, isText := item.(string); isText && secretName.MatchString(name) {
				item = gate.Mask
			}
			shown[name] = masked(item)
		}
		return shown
	}
	return value
}
