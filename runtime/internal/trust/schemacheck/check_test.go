package schemacheck

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// filterSchema is a search filter whose choices differ only in a tag, so each of them descends into the arguments.
const filterSchema = `{"$ref": "#/$defs/filter", "$defs": {"filter": {"oneOf": [
	{"type": "object", "required": ["op", "args"], "properties": {"op": {"const": "and"}, "args": {"type": "array", "items": {"$ref": "#/$defs/filter"}}}},
	{"type": "object", "required": ["op", "args"], "properties": {"op": {"const": "or"}, "args": {"type": "array", "items": {"$ref": "#/$defs/filter"}}}},
	{"type": "object", "required": ["op", "args"], "properties": {"op": {"const": "not"}, "args": {"type": "array", "items": {"$ref": "#/$defs/filter"}}}},
	{"type": "object", "required": ["op", "field"], "additionalProperties": false, "properties": {"op": {"const": "eq"}, "field": {"type": "string"}}}]}}}`

const goodLeaf, misspeltLeaf = `{"op":"eq","field":"a"}`, `{"op":"eq","feild":"a"}`

func filter(depth int, leaf string) string {
	return strings.Repeat(`{"op":"not","args":[`, depth) + leaf + strings.Repeat("]}", depth)
}

func value(t testenv.T, text string) any {
	return testenv.Must(jsonschema.UnmarshalJSON(strings.NewReader(text)))(t)
}

func library(t testenv.T, text string) *jsonschema.Schema {
	compiler := jsonschema.NewCompiler()
	testenv.Check(t, compiler.AddResource(location, value(t, text)))
	return testenv.Must(compiler.Compile(location))(t)
}

func repeated(count int, item func(i int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return strings.Join(items, ",")
}

func TestStepsGrowWithTheValue(t *testing.T) {
	const self = `{"items": {"$ref": "#"}}`
	nested := func(depth int) string { return strings.Repeat("[", depth) + "1" + strings.Repeat("]", depth) }
	for name, test := range map[string]struct {
		schema string
		value  func(size int) string
		valid  bool
	}{
		"a valid filter":    {filterSchema, func(size int) string { return filter(size, goodLeaf) }, true},
		"a misspelt filter": {filterSchema, func(size int) string { return filter(size, misspeltLeaf) }, false},
		"anyOf":             {`{"type": "array", "anyOf": [` + self + `,` + self + `]}`, nested, false},
		"allOf":             {`{"allOf": [` + self + `,` + self + `]}`, nested, true},
		"not":               {`{"items": {"$ref": "#"}, "not": {"not": ` + self + `}}`, nested, true},
		"if":                {`{"if": ` + self + `, "then": ` + self + `}`, nested, true},
		"contains":          {`{"items": {"$ref": "#"}, "contains": {"$ref": "#"}}`, nested, true},
		"unevaluatedItems":  {`{"anyOf": [` + self + `,` + self + `], "unevaluatedItems": false}`, nested, true},
		"nested uniqueItems": {`{"uniqueItems": true, "items": {"$ref": "#"}}`, func(size int) string {
			return strings.Repeat("[1,2,3,", size) + "4" + strings.Repeat("]", size)
		}, true},
		// These lists differ only in signs, which the library's hash leaves out.
		"uniqueItems": {`{"uniqueItems": true}`, func(size int) string {
			return "[" + repeated(size*20, func(i int) string {
				return "[" + repeated(12, func(bit int) string { return []string{"1", "-1"}[i>>bit&1] }) + "]"
			}) + "]"
		}, true},
		"pattern": {`{"pattern": "^(a+)+$"}`, func(size int) string { return `"` + strings.Repeat("a", size*100) + `b"` }, false},
	} {
		schema := testenv.Must(Parse(test.schema))(t)
		var steps [2]int
		for i, size := range []int{32, 96} {
			var err error
			steps[i], err = schema.check(t.Context(), value(t, test.value(size)))
			if _, invalid := errors.AsType[*Invalid](err); invalid == test.valid || err != nil && !invalid {
				t.Errorf("%s of size %d: %v", name, size, err)
			}
		}
		if steps[1] > 4*steps[0] {
			t.Errorf("%s: three times the value takes %d steps after %d", name, steps[1], steps[0])
		}
	}
}

func TestReferencesThatFanOutAreFollowedOnce(t *testing.T) {
	definitions := repeated(100, func(i int) string {
		return fmt.Sprintf(`"%d": {"allOf": [{"$ref": "#/$defs/%d"}, {"$ref": "#/$defs/%[2]d"}]}`, i, i+1)
	})
	schema := testenv.Must(Parse(`{"$ref": "#/$defs/0", "$defs": {` + definitions + `, "100": {"type": "integer"}}}`))(t)
	for text, valid := range map[string]bool{`1`: true, `"a"`: false, `{}`: false, `[]`: false} {
		if steps, err := schema.check(t.Context(), value(t, text)); (err == nil) != valid || steps > 3000 {
			t.Errorf("%s: %d steps, %v", text, steps, err)
		}
	}
}

func TestErrorsNameThePlaceAndStayShort(t *testing.T) {
	const byKey = `{"oneOf": [{"required": ["and"], "properties": {"and": {"items": {"$ref": "#"}}}}, {"required": ["not"], "properties": {"not": {"$ref": "#"}}},
		{"required": ["field"], "additionalProperties": false, "properties": {"field": {}}}]}`
	long := strings.Repeat("é", 100_000)
	for _, test := range []struct{ schema, value, want string }{
		{filterSchema, filter(11, misspeltLeaf), "- at '" + strings.Repeat("/args/0", 11) + "': additional properties 'feild' not allowed"},
		{filterSchema, filter(2, `{"op":"equals"}`), "at '/args/0/args/0/op': value must be 'eq'"},
		{byKey, `{"not":{"and":[{"field":1},{"feild":1}]}}`, "at '/not/and/1': fits none of its choices"},
		{byKey, `{"not":{"feild":1}}`, "'feild' not allowed"},
		{`{"additionalProperties": {"pattern": "^a$"}}`, "{" + repeated(9, func(i int) string { return fmt.Sprintf(`"%d%s":"%[2]s"`, i, long) }) + "}", "does not match"},
		{`{"items": {"type": "string"}}`, "[" + repeated(100_000, strconv.Itoa) + "]", "at '/7': got number, want string"},
	} {
		err := testenv.Must(Parse(test.schema))(t).Check(t.Context(), value(t, test.value))
		if err == nil || !strings.Contains(err.Error(), test.want) || len(err.Error()) > maxText+len("…") || !utf8.ValidString(err.Error()) {
			t.Errorf("%.60s: got %.2000v, want %q", test.value, err, test.want)
		}
	}
}

func TestWhatCannotBeCheckedIsRefused(t *testing.T) {
	for _, test := range []struct{ schema, value, want string }{
		{`{"maximum": 5}`, `1e9999999`, "exponent"},
		{`{"maximum": 5}`, `1e-999999`, "exponent"},
		{`{"maximum": 5}`, strings.Repeat("9", 401), "400 digits"},
		{`{}`, strings.Repeat("[", 201) + strings.Repeat("]", 201), "200 levels"},
		{`{"items": {"allOf": [` + repeated(1000, func(int) string { return "{}" }) + `]}}`, "[" + repeated(5000, strconv.Itoa) + "]", "send fewer"},
		{`{"pattern": "` + strings.Repeat("b{1000}", 10) + `|c"}`, `"` + strings.Repeat("a", 1<<17) + `"`, "send fewer"},
	} {
		err := testenv.Must(Parse(test.schema))(t).Check(t.Context(), value(t, test.value))
		if _, limited := errors.AsType[*LimitError](err); !limited || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.40s under %.40s: %v", test.value, test.schema, err)
		}
	}
}

func TestAMebibyteOfFiltersIsWithinTheLimit(t *testing.T) {
	text := `{"op":"or","args":[` + repeated((1<<20)/len(goodLeaf+","), func(int) string { return goodLeaf }) + "]}"
	testenv.Check(t, testenv.Must(Parse(filterSchema))(t).Check(t.Context(), value(t, text)))
}

// leavingContext ends after it has been asked a few times.
type leavingContext struct {
	context.Context
	asked int
}

func (c *leavingContext) Err() error {
	if c.asked++; c.asked > 3 {
		return context.Canceled
	}
	return nil
}

func TestACheckStopsWhenItsCallerLeaves(t *testing.T) {
	for schema, text := range map[string]string{
		`{"items": {"type": "integer"}}`: "[" + repeated(100_000, strconv.Itoa) + "]",
		`{"uniqueItems": true}`:          "[" + repeated(100_000, strconv.Itoa) + "]",
		`{"pattern": "a{100}b"}`:         `"` + strings.Repeat("a", 1<<20) + `"`,
	} {
		steps, err := testenv.Must(Parse(schema))(t).check(&leavingContext{Context: t.Context()}, value(t, text))
		if !errors.Is(err, context.Canceled) || steps > 5000 {
			t.Errorf("%s: %v after %d steps", schema, err, steps)
		}
	}
}

func TestARuleThatWouldBeIgnoredIsRefused(t *testing.T) {
	const draft7 = `"$schema": "http://json-schema.org/draft-07/schema#", `
	for schema, want := range map[string]string{
		`{"properties": {"amount": {"maximum": "1200.5"}}}`:   "/properties/amount/maximum",
		`{"required": "amount"}`:                              "/required",
		`{"items": {"maximun": 5}}`:                           `"maximun" at "/items", which is not a keyword; write "maximum"`,
		`{"$defs": {"a": {"max_length": 5}}}`:                 `write "maxLength"`,
		`{"$ref": "#/a", "a": {"Enum": [1]}}`:                 `write "enum"`,
		`{"anyOf": [{"max": 5}]}`:                             `write "maximum"`,
		`{"pattern": "(?=a)"}`:                                "/pattern",
		`{"maximum": 1e9999999}`:                              "exponent",
		`{"$ref": "https://example.com/a"}`:                   "not a valid",
		`{"allOf": [{"$ref": "#"}]}`:                          "refers to itself",
		`{` + draft7 + `"prefixItems": [false]}`:              "does not have",
		`{` + draft7 + `"items": {"$ref": "#", "enum": [1]}}`: "ignores beside",
		`[]`: "not a JSON object",
		`{"x-max": 1, "note": "", "example": {"max": 1}, "properties": {"max": {}}, "xml": {}}`: "<nil>",
	} {
		if _, err := Parse(schema); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", schema, err, want)
		}
	}
}

// BenchmarkFilter compares the check with the library's own walk, which is left out where it would take gigabytes.
func BenchmarkFilter(b *testing.B) {
	ours, theirs := testenv.Must(Parse(filterSchema))(b), library(b, filterSchema)
	for _, test := range []struct {
		name, leaf string
		depth      int
	}{{"misspelt", misspeltLeaf, 9}, {"misspelt", misspeltLeaf, 11}, {"valid", goodLeaf, 13}, {"valid", goodLeaf, 32}} {
		arguments := value(b, filter(test.depth, test.leaf))
		run := func(name string, check func() error) {
			b.Run(fmt.Sprint(test.name, "_", test.depth, "/", name), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := check(); (err == nil) != (test.leaf == goodLeaf) || err != nil && err.Error() == "" {
						b.Fatal(err)
					}
				}
			})
		}
		run("host", func() error { return ours.Check(b.Context(), arguments) })
		if test.depth <= 9 {
			run("library", func() error { return theirs.Validate(arguments) })
		}
	}
}
