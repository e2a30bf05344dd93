package business

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/toolset"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/spelling"
)

// subjectUse says how a provider's operations take a subject field.
type subjectUse struct {
	// found is set if any operation has the field. If none has, nearest is the field that was probably meant.
	found   bool
	nearest string
	// otherSpelling has the operations that lack the field but have it in another style, such as clerkId for clerk_id.
	// The host would not fill that in, so an agent could name any user.
	otherSpelling map[string]string
	// paths are where the operations' paths have the field.
	paths []string
}

// subjectUseOf keeps its result by the toolset's revision, since finding it reads every schema.
func (h *Hub) subjectUseOf(tools *toolset.Set, field string) *subjectUse {
	if field == "" {
		return &subjectUse{found: true}
	}
	use, _ := h.subjects.get(tools.Revision, field, func() (*subjectUse, error) { return findSubject(tools.Operations, field), nil })
	return use
}

func findSubject(operations []abi.Operation, field string) *subjectUse {
	use, all := &subjectUse{otherSpelling: map[string]string{}, paths: grant.SubjectPaths(operations, field)}, map[string]bool{}
	for _, operation := range operations {
		names := argumentNames(operation)
		if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, field) }) {
			use.found = true
			continue
		}
		for _, name := range names {
			if all[name] = true; spelling.Fold(name) == spelling.Fold(field) {
				use.otherSpelling[operation.Name] = name
			}
		}
	}
	if !use.found {
		use.nearest = spelling.Nearest(field, slices.Sorted(maps.Keys(all)))
	}
	return use
}

var pathVariable = regexp.MustCompile(`\{([^{}]*)\}`)

// argumentNames returns the names in which the host could put the subject: the path's variables, the arguments, and their own fields.
func argumentNames(operation abi.Operation) (names []string) {
	for _, step := range operation.Steps() {
		for _, variable := range pathVariable.FindAllStringSubmatch(step.Path, -1) {
			names = append(names, variable[1])
		}
	}
	root, _ := grant.DecodeObject([]byte(operation.Schema)) // The toolset has only schemas that compile.
	fieldsOf := func(schema any) (fields []any) {
		for _, part := range schemaParts(root, schema, "allOf", "anyOf", "oneOf") {
			properties, _ := part["properties"].(map[string]any)
			names, fields = slices.AppendSeq(names, maps.Keys(properties)), slices.AppendSeq(fields, maps.Values(properties))
		}
		return fields
	}
	fieldsOf(map[string]any{"allOf": fieldsOf(root)})
	return names
}

// subjectRefusal returns a fault if the route's subject field would leave the agent free to name the user, or nil.
func (op routeOperation) subjectRefusal() *fault.Error {
	if !op.subject.found {
		return fault.New(fault.Forbidden, "subject_field_unmatched",
			"no operation has the route's subject field %q, so the host cannot say who is acting; an operator must correct it in step 3 of Configure Connection", op.source.SubjectField)
	} else if name := op.subject.otherSpelling[op.Name]; name != "" {
		return fault.New(fault.Forbidden, "subject_field_unmatched",
			"%q has %.120q in place of the route's subject field %q, so the host cannot say who is acting; the business system must use one spelling", op.Name, name, op.source.SubjectField)
	}
	return nil
}
