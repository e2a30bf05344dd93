// Package schemacheck checks values against a connector's JSON Schema, at a cost that neither can inflate.
//
// The jsonschema library compiles a schema, and judges the keywords that look at one value. Its own walk over
// subschemas takes exponential time on a recursive choice and cannot be stopped, so check.go walks them instead: it
// remembers the result of each reference for each value, and counts its steps. keywords.go refuses a schema with a
// rule that would be ignored, and widens.go compares two versions of a schema.
package schemacheck

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The limits of a schema.
const (
	maxSchemaBytes = 1 << 20
	maxSubschemas  = 20_000
)

// Schema is a compiled schema. It is safe for concurrent use.
type Schema struct{ root *node }

// node is one subschema.
type node struct {
	*jsonschema.Schema
	// own has the keywords that the library judges, or is nil if there are none. ownCost is what that takes, in steps.
	own     *jsonschema.Schema
	ownCost int
	pattern *pattern

	refs, allOf, anyOf, oneOf []*node
	not, when, then, orElse   *node

	properties, dependents                 map[string]*node
	patternProperties                      []patternProperty
	additional, names, unevaluatedProperty *node

	prefix                           []*node
	items, contains, unevaluatedItem *node
}

type patternProperty struct {
	pattern *pattern
	schema  *node
}

// Parse compiles an operation's schema, and refuses one with a rule that would not be applied. Its error reads as a
// sentence after "its schema".
func Parse(text string) (*Schema, error) {
	if len(text) > maxSchemaBytes {
		return nil, fmt.Errorf("is larger than %d MiB", maxSchemaBytes>>20)
	}
	document, err := decode(text)
	if err != nil {
		return nil, err
	}
	if err := checkKeywords(document); err != nil {
		return nil, err
	}
	return Compile(document)
}

func decode(text string) (map[string]any, error) {
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	document, isObject := value.(map[string]any)
	if err != nil || !isObject {
		return nil, errors.New("is not a JSON object")
	}
	return document, nil
}

const location = "bulkhead:///schema"

// Compile compiles a decoded schema. It never loads a referenced file or URL.
func Compile(document map[string]any) (*Schema, error) {
	if err := checkLimits(document, 0); err != nil {
		return nil, fmt.Errorf("has %w", err)
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(location)
	if err != nil {
		return nil, fmt.Errorf("is not a valid JSON Schema: %.400s", innermostReason(err))
	}
	b := builder{nodes: map[*jsonschema.Schema]*node{}}
	root := b.node(compiled)
	// Within one resource, a dynamic reference is an ordinary one.
	if b.dynamic && slices.ContainsFunc(b.order, func(n *node) bool { return n != root && n.ID != "" }) {
		return nil, errors.New(`has a dynamic reference among several "$id"s, which is not supported; use "$ref"`)
	}
	finished := map[*node]bool{}
	for _, n := range b.order {
		if circular := findCircle(n, finished); circular != nil {
			return nil, fmt.Errorf("refers to itself for the same value, without end, at %.200q", strings.TrimPrefix(circular.Location, location))
		}
	}
	return &Schema{root}, nil
}

// innermostReason returns the first cause of a compiler's error, on one line.
func innermostReason(err error) string {
	if outer, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		if failure, ok := errors.AsType[*jsonschema.ValidationError](outer.Err); ok {
			for len(failure.Causes) > 0 {
				failure = failure.Causes[0]
			}
			err = failure
		}
	}
	return strings.Join(strings.Fields(err.Error()), " ")
}

// findCircle returns a subschema that applies itself to the value that it is already checking, or nil.
func findCircle(n *node, finished map[*node]bool) *node {
	if done, seen := finished[n]; n == nil || done {
		return nil
	} else if seen {
		return n
	}
	finished[n] = false
	for _, next := range slices.Concat(n.refs, n.allOf, n.anyOf, n.oneOf, []*node{n.not, n.when, n.then, n.orElse}, slices.Collect(maps.Values(n.dependents))) {
		if circular := findCircle(next, finished); circular != nil {
			return circular
		}
	}
	finished[n] = true
	return nil
}

type builder struct {
	nodes   map[*jsonschema.Schema]*node
	order   []*node
	dynamic bool
}

func (b *builder) node(s *jsonschema.Schema) *node {
	if s == nil || b.nodes[s] != nil {
		return b.nodes[s]
	}
	n := &node{Schema: s}
	b.nodes[s], b.order = n, append(b.order, n)
	n.own, n.ownCost = ownKeywords(s)
	if s.Pattern != nil {
		n.pattern = newPattern(s.Pattern)
	}
	b.addReferences(n)
	n.allOf, n.anyOf, n.oneOf = b.list(s.AllOf), b.list(s.AnyOf), b.list(s.OneOf)
	n.not, n.when, n.then, n.orElse = b.node(s.Not), b.node(s.If), b.node(s.Then), b.node(s.Else)

	n.properties, n.dependents = b.byName(s.Properties), b.byName(s.DependentSchemas)
	for name, dependency := range s.Dependencies {
		if schema, ok := dependency.(*jsonschema.Schema); ok {
			// A name may be under both keywords.
			both := []*jsonschema.Schema{schema, cmp.Or(s.DependentSchemas[name], schema)}
			n.dependents[name] = b.node(&jsonschema.Schema{Location: schema.Location, AllOf: both})
		}
	}
	for expression, schema := range s.PatternProperties {
		n.patternProperties = append(n.patternProperties, patternProperty{newPattern(expression), b.node(schema)})
	}
	n.additional, n.names, n.unevaluatedProperty = b.boolOrSchema(s.AdditionalProperties), b.node(s.PropertyNames), b.node(s.UnevaluatedProperties)

	n.prefix, n.items = b.list(s.PrefixItems), b.node(s.Items2020)
	switch items := s.Items.(type) { // Drafts before 2020 have these.
	case *jsonschema.Schema:
		n.items = b.node(items)
	case []*jsonschema.Schema:
		n.prefix, n.items = b.list(items), b.boolOrSchema(s.AdditionalItems)
	}
	n.contains, n.unevaluatedItem = b.node(s.Contains), b.node(s.UnevaluatedItems)
	return n
}

func (b *builder) addReferences(n *node) {
	targets := []*jsonschema.Schema{n.Ref, n.RecursiveRef}
	if n.DynamicRef != nil {
		targets = append(targets, n.DynamicRef.Ref)
	}
	b.dynamic = b.dynamic || n.DynamicRef != nil || n.RecursiveRef != nil
	n.refs = b.list(slices.DeleteFunc(targets, func(s *jsonschema.Schema) bool { return s == nil }))
}

func (b *builder) list(schemas []*jsonschema.Schema) (nodes []*node) {
	for _, s := range schemas {
		nodes = append(nodes, b.node(s))
	}
	return nodes
}

func (b *builder) byName(schemas map[string]*jsonschema.Schema) map[string]*node {
	nodes := make(map[string]*node, len(schemas))
	for name, s := range schemas {
		nodes[name] = b.node(s)
	}
	return nodes
}

func (b *builder) boolOrSchema(value any) *node {
	if allowed, ok := value.(bool); ok {
		return b.node(&jsonschema.Schema{Bool: &allowed})
	}
	schema, _ := value.(*jsonschema.Schema)
	return b.node(schema)
}

// ownKeywords returns a schema without its subschemas, and without pattern and uniqueItems, whose cost is counted as they run.
func ownKeywords(s *jsonschema.Schema) (own *jsonschema.Schema, cost int) {
	own = &jsonschema.Schema{
		Bool: s.Bool, Types: s.Types, Enum: s.Enum, Const: s.Const, Format: s.Format,
		MinProperties: s.MinProperties, MaxProperties: s.MaxProperties, Required: s.Required, DependentRequired: s.DependentRequired,
		MinItems: s.MinItems, MaxItems: s.MaxItems, MinLength: s.MinLength, MaxLength: s.MaxLength,
		Minimum: s.Minimum, Maximum: s.Maximum, ExclusiveMinimum: s.ExclusiveMinimum, ExclusiveMaximum: s.ExclusiveMaximum, MultipleOf: s.MultipleOf,
	}
	names := len(s.Required)
	for _, required := range s.DependentRequired {
		names += 1 + len(required)
	}
	for name, dependency := range s.Dependencies {
		if required, ok := dependency.([]string); ok {
			if own.Dependencies == nil {
				own.Dependencies = map[string]any{}
			}
			own.Dependencies[name], names = required, names+1+len(required)
		}
	}
	if reflect.ValueOf(*own).IsZero() {
		return nil, 0
	}
	own.DraftVersion, cost = s.DraftVersion, 1+names/4
	if s.Enum != nil {
		cost += comparisonCost(s.Enum.Values) / bytesPerStep
	}
	if s.Const != nil {
		cost += comparisonCost(*s.Const) / bytesPerStep
	}
	return own, cost
}

// comparisonCost is the most that comparing something with the value takes, in bytes read.
func comparisonCost(value any) (cost int) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			cost += comparisonCost(item)
		}
	case map[string]any:
		for name, item := range value {
			cost += len(name) + comparisonCost(item)
		}
	case string:
		cost = len(value) / 16
	case json.Number:
		cost = bytesPerStep * numberCost(value)
	}
	return cost + 4
}
