package business

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/schemacheck"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// argumentSchema is an operation's input schema. The subject is the id of the acting user.
// The host fills in the fields that hold it, so that an agent cannot act as someone else.
type argumentSchema struct {
	// shown is the schema for agents, which lacks the subject's fields. compiled is the whole schema.
	shown    json.RawMessage
	compiled *schemacheck.Schema
	subject  []subjectPosition
}

// subjectPosition locates an argument that holds the subject.
type subjectPosition struct {
	// group is the enclosing object, such as "path" or "body". It is empty for a top-level argument.
	group, name string
	numeric     bool
}

// schemaOf returns one of an operation's schemas, compiled for its route.
func (h *Hub) schemaOf(op routeOperation, text string) (*argumentSchema, error) {
	field := op.source.SubjectField
	schema, err := h.schemas.get(text, field, func() (*argumentSchema, error) { return compile(text, field) })
	if err != nil {
		return nil, fault.New(fault.Upstream, errProvider.Code, "the schema of %q is not valid JSON Schema; an operator must correct its provider", op.Name)
	}
	return schema, nil
}

func compile(text, subjectField string) (*argumentSchema, error) {
	compiled, err := schemacheck.Parse(text)
	if err != nil {
		return nil, err
	}
	root, err := grant.DecodeObject([]byte(text))
	if err != nil {
		return nil, err
	}
	s := &argumentSchema{compiled: compiled}
	if subjectField != "" {
		s.hideSubject(root, root, "", subjectField)
		groups, _ := root["properties"].(map[string]any)
		for name, group := range groups {
			s.hideSubject(root, group, name, subjectField)
			if group, _ := group.(map[string]any); len(s.subject) > 0 && s.subject[len(s.subject)-1].group == name && group["required"] == nil {
				removeRequired(root, name)
			}
		}
	}
	s.shown, err = json.Marshal(root)
	return s, err
}

// hideSubject removes the subject's field from an object's schema, and records its position.
func (s *argumentSchema) hideSubject(root map[string]any, value any, group, field string) {
	for _, schema := range schemaParts(root, value, "allOf") {
		properties, _ := schema["properties"].(map[string]any)
		for name, property := range properties {
			if property, _ := property.(map[string]any); strings.EqualFold(name, field) {
				s.subject = append(s.subject, subjectPosition{group, name, property["type"] == "integer" || property["type"] == "number"})
				delete(properties, name)
				removeRequired(schema, name)
			}
		}
	}
}

// schemaParts returns a schema, and those that it applies to the same value through $ref and the given keywords.
func schemaParts(root map[string]any, value any, keywords ...string) (parts []map[string]any) {
	followed := map[string]bool{}
	for queue := []any{value}; len(queue) > 0; queue = queue[1:] {
		schema, ok := queue[0].(map[string]any)
		if !ok {
			continue
		}
		parts = append(parts, schema)
		if reference, ok := schema["$ref"].(string); ok && !followed[reference] {
			followed[reference] = true
			queue = append(queue, schemacheck.Resolve(root, reference))
		}
		for _, keyword := range keywords {
			list, _ := schema[keyword].([]any)
			queue = append(queue, list...)
		}
	}
	return parts
}

func removeRequired(schema map[string]any, name string) {
	required, _ := schema["required"].([]any)
	if schema["required"] = slices.DeleteFunc(required, func(entry any) bool { return entry == name }); len(schema["required"].([]any)) == 0 {
		delete(schema, "required")
	}
}

var wholeNumber = regexp.MustCompile(`^(0|-?[1-9][0-9]*)$`)

// prepareArguments sets the subject's fields, overwriting any values that the agent gave, and validates the arguments.
func (h *Hub) prepareArguments(ctx context.Context, op routeOperation, given json.RawMessage, subject string) (map[string]any, error) {
	schema, err := h.schemaOf(op, op.Schema)
	if err != nil {
		return nil, err
	}
	arguments, err := grant.DecodeObject(given)
	if err != nil {
		return nil, fault.Request("arguments", `"arguments" must be an object`)
	}
	schema.setSubject(arguments, subject)
	ctx, stop := untilCallerLeaves(ctx)
	defer stop()
	if err := schema.check(ctx, arguments, "the operation's schema"); err != nil {
		return nil, err
	}
	if text, held := op.tools.AcceptedSchemas[op.Name]; held {
		if schema, err = h.schemaOf(op, text); err == nil {
			err = schema.check(ctx, arguments, "the operation's earlier schema, which also holds until an operator accepts the new one")
		}
	}
	return arguments, err
}

func (s *argumentSchema) setSubject(arguments map[string]any, subject string) {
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
}

func (s *argumentSchema) check(ctx context.Context, arguments map[string]any, what string) error {
	err := s.compiled.Check(ctx, arguments)
	if _, invalid := errors.AsType[*schemacheck.Invalid](err); invalid {
		return fault.New(fault.Invalid, "invalid_arguments", "the arguments do not fit %s:\n%v", what, err).At("arguments")
	} else if _, limited := errors.AsType[*schemacheck.LimitError](err); limited {
		return fault.New(fault.Invalid, "invalid_arguments", "the arguments have %v", err).At("arguments")
	} else if err != nil {
		return errCheckStopped
	}
	return nil
}

var errCheckStopped = fault.New(fault.Unavailable, "unavailable", "the call ended while its arguments were being checked, and nothing was sent")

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
