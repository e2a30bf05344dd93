package schemacheck

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// generator makes small schemas and values from so few parts that they often meet.
type generator struct{ *rand.Rand }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) name() string { return pick(g, "a", "b", "ab") }

func (g generator) value(depth int) any {
	switch kind := g.IntN(4); {
	case depth > 0 && kind == 0:
		list := []any{}
		for range g.IntN(4) {
			list = append(list, g.value(depth-1))
		}
		return list
	case depth > 0 && kind <= 2:
		object := map[string]any{}
		for range g.IntN(4) {
			object[g.name()] = g.value(depth - 1)
		}
		return object
	}
	return pick[any](g, nil, true, "", "a", "ab", json.Number("1"), json.Number("1.0"), json.Number("-1"), json.Number("2.5"))
}

func (g generator) schema(depth int) any {
	if g.IntN(8) == 0 {
		return g.IntN(3) > 0
	}
	schema := map[string]any{}
	for range 1 + g.IntN(3) {
		g.addKeyword(schema, depth)
	}
	return schema
}

func (g generator) addKeyword(schema map[string]any, depth int) {
	key := pick(g, constraintNames...)
	for strings.HasSuffix(key, "Ref") || depth == 0 && constraints[key].form != plain {
		key = pick(g, constraintNames...)
	}
	if depth > 0 && g.IntN(4) == 0 {
		key = pick(g, "properties", "items", "$ref", "oneOf", "anyOf")
	}
	switch key {
	case "$ref":
		schema[key] = pick(g, "#", "#/$defs/x", "#/$defs/x")
	case "type":
		schema[key] = pick[any](g, "object", "array", "string", "integer", []any{"number", "null"}, []any{"object", "array"})
	case "enum":
		schema[key] = []any{g.value(1), "other"}
	case "const":
		schema[key] = g.value(1)
	case "pattern":
		schema[key] = pick(g, "^a$", "b")
	case "uniqueItems":
		schema[key] = g.IntN(4) > 0
	case "required":
		schema[key] = []any{g.name()}
	case "dependentRequired":
		schema[key] = map[string]any{g.name(): []any{g.name()}}
	case "dependencies":
		schema[key] = map[string]any{g.name(): pick[any](g, []any{g.name()}, g.schema(depth-1))}
	case "allOf", "anyOf", "oneOf", "prefixItems":
		schema[key] = []any{g.schema(depth - 1), g.schema(depth - 1), g.schema(depth - 1)}[:1+g.IntN(3)]
	case "if", "then", "else":
		schema["if"], schema[key] = g.schema(depth-1), g.schema(depth-1)
	default:
		schema[key] = pick(g, json.Number("1"), json.Number("2"))
		switch constraints[key].form {
		case subschemas:
			schema[key] = g.schema(depth - 1)
		case namedSubschemas:
			schema[key] = map[string]any{g.name(): g.schema(depth - 1), g.name(): g.schema(depth - 1)}
		}
	}
}

func (g generator) document() map[string]any {
	document := map[string]any{"$defs": map[string]any{"x": g.schema(2)}}
	for range 1 + g.IntN(3) {
		g.addKeyword(document, 2)
	}
	if g.IntN(8) == 0 {
		document["$schema"] = pick(g, "https://json-schema.org/draft/2019-09/schema", "http://json-schema.org/draft-07/schema#")
	}
	return document
}

// mutate adds, replaces or removes one keyword somewhere.
func (g generator) mutate(value any) {
	schema, _ := value.(map[string]any)
	if len(schema) == 0 {
		return
	}
	key := pick(g, slices.Sorted(maps.Keys(schema))...)
	list, _ := schema[key].([]any)
	named, _ := schema[key].(map[string]any)
	switch form := constraints[key].form; {
	case key == "$defs" || form == namedSubschemas && g.IntN(3) > 0:
		g.mutate(named[pick(g, slices.Sorted(maps.Keys(named))...)])
	case form == subschemas && g.IntN(3) > 0:
		g.mutate(pick(g, append([]any{schema[key]}, list...)...))
	case g.IntN(3) == 0:
		delete(schema, key)
	default:
		g.addKeyword(schema, 1)
	}
}

func TestTheCheckAgreesWithTheLibrary(t *testing.T) {
	g, verdicts := generator{rand.New(rand.NewPCG(1, 1))}, map[bool]int{}
	for range 1500 {
		text := encode(g.document())
		ours, err := Parse(text)
		if err != nil {
			continue // It refers to itself, or has a keyword of another draft.
		}
		theirs := library(t, text)
		for range 20 {
			v := g.value(3)
			got, want := ours.Check(t.Context(), v), theirs.Validate(v)
			if verdicts[want == nil]++; (got == nil) != (want == nil) {
				t.Fatalf("%s under %s: got %v, and the library says %v", encode(v), text, got, want)
			}
		}
	}
	if verdicts[true] < 5000 || verdicts[false] < 5000 {
		t.Errorf("too few cases: %v", verdicts)
	}
}

func TestASchemaThatDoesNotWidenAcceptsNothingNew(t *testing.T) {
	g, compared := generator{rand.New(rand.NewPCG(2, 2))}, 0
	for range 2000 {
		document := g.document()
		before := encode(document)
		g.mutate(document)
		after := encode(document)
		if before == after || len(Widens(before, after)) > 0 {
			continue
		}
		old, errOld := Parse(before)
		now, errNow := Parse(after)
		if errOld != nil || errNow != nil {
			continue
		}
		compared++
		for range 60 {
			if v := g.value(3); now.Check(t.Context(), v) == nil && old.Check(t.Context(), v) != nil {
				t.Fatalf("%s fits %s and not %s", encode(v), after, before)
			}
		}
	}
	if compared < 300 {
		t.Errorf("only %d cases", compared)
	}
}

func TestWidensSaysWhere(t *testing.T) {
	body := func(amount string) string {
		return `{"properties": {"body": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"additionalProperties": false, "properties": {"next": {"$ref": "#/$defs/a"}, "amount": ` + amount + `}}}}`
	}
	for amount, want := range map[string]string{
		`{"maximum": 5000}`:                "[/body/amount: maximum was 1200.5, and is 5000]",
		`{}`:                               "[/body/amount: maximum was 1200.5, and is absent]",
		`{"maximum": 1200.5}, "force": {}`: "[/body/force is new]",
		`{"maximum": 10, "description": "In EUR"}`: "[]",
	} {
		if got := fmt.Sprint(Widens(body(`{"maximum": 1200.5}`), body(amount))); got != want {
			t.Errorf("%s: got %s, want %s", amount, got, want)
		}
	}
}
