package grant

import (
	"encoding/json"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
)

func TestEveryKeywordIsExplainedInPlainWords(t *testing.T) {
	for _, c := range [][3]string{
		{`{"maximum": 9}`, `50`, `must be at most 9`},
		{`{"minimum": 1}`, `0`, `must be at least 1`},
		{`{"exclusiveMinimum": 0.5}`, `0`, `must be more than 0.5`},
		{`{"exclusiveMaximum": 1000000}`, `1000000`, `must be less than 1000000`},
		{`{"multipleOf": 0.25}`, `0.3`, `must be a multiple of 0.25`},
		{`{"type": "integer"}`, `1.5`, `must be a whole number`},
		{`{"type": ["boolean", "array"]}`, `"x"`, `must be true or false, or a list`},
		{`{"type": "string"}`, `1`, `this is text, so put the number in quotes`},
		{`{"enum": ["a", 2]}`, `"b"`, `must be one of "a", 2`},
		{`{"const": true}`, `false`, `must be true`},
		{`{"minLength": 1}`, `""`, `must have at least 1 character`},
		{`{"maxLength": 2}`, `"abc"`, `must have at most 2 characters`},
		{`{"pattern": "^a$"}`, `"b"`, `must match the pattern ^a$`},
		{`{"minItems": 2}`, `[1]`, `must have at least 2 entries`},
		{`{"maxItems": 1}`, `[1, 2]`, `must have at most 1 entry`},
		{`{"uniqueItems": true}`, `[1, 2, 1]`, `must not repeat an entry, but entries 1 and 3 are the same`},
		{`{"items": {"maximum": 1}}`, `[1, 2]`, `entry 2 must be at most 1`},
		{`{"prefixItems": [true], "items": false}`, `[1, 2]`, `entry 2 must be left out`},
		{`{"contains": {"const": 1}}`, `[2]`, `must have at least 1 entry of the kind that the connector asks for`},
		{`{"contains": {"const": 1}, "maxContains": 1}`, `[1, 1]`, `must have at most 1 entry of the kind that the connector asks for`},
		{`{"minProperties": 1}`, `{}`, `must have at least 1 key`},
		{`{"maxProperties": 0}`, `{"a": 1}`, `must have at most 0 keys`},
		{`{"required": ["a", "b"]}`, `{}`, `must have "a", "b"`},
		{`{"dependentRequired": {"a": ["b"]}}`, `{"a": 1}`, `must have "b" when "a" is set`},
		{`{"additionalProperties": false}`, `{"a": 1}`, `must not have "a"`},
		{`{"propertyNames": {"maxLength": 1}}`, `{"ab": 1}`, `must not have a key named "ab"`},
		{`{"properties": {"7": {"items": {"minimum": 1}}}}`, `{"7": [0]}`, `entry 1 of "7" must be at least 1`},
		{`{"not": {"const": 1}}`, `1`, `must have another value, since the connector rules this one out`},
		{`{"oneOf": [{"minimum": 1}, {"minimum": 2}]}`, `3`, `must fit only one of the forms that the connector allows, but fits several`},
		{`{"anyOf": [{"maximum": 1}, {"minimum": 5}]}`, `3`, `must be at most 1, or take another form that the connector allows`},
	} {
		m := &abi.Manifest{}
		if err := json.Unmarshal([]byte(`{"type": "object", "properties": {"n": `+c[0]+`}}`), &m.Schema); err != nil {
			t.Fatal(err)
		}
		config, err := DecodeObject([]byte(`{"n": ` + c[1] + `}`))
		if err != nil {
			t.Fatal(err)
		}
		if err := checkSchema(m, config, nil, true); err == nil || err.Error() != `"n": `+c[2] {
			t.Errorf("%s against %s: got %v, want %s", c[1], c[0], err, c[2])
		}
	}
}
