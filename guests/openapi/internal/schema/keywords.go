package schema

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/spelling"
	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
)

// form is what a keyword's value must be.
type form struct {
	want string
	fits func(*tree.Node) bool
}

func kindIn(kinds ...tree.Kind) func(*tree.Node) bool {
	return func(value *tree.Node) bool { return slices.Contains(kinds, value.Kind()) }
}

func isListOf(value *tree.Node, fits func(*tree.Node) bool) bool {
	return value.Kind() == tree.Array && !slices.ContainsFunc(value.Items(), func(item tree.Member) bool { return !fits(item.Value) })
}

func isNames(value *tree.Node) bool { return isListOf(value, (*tree.Node).Scalar) }

func isTypeName(value *tree.Node) bool {
	return slices.Contains([]string{"null", "boolean", "integer", "number", "string", "array", "object"}, value.Text())
}

func numberThat(fits func(float64) bool) func(*tree.Node) bool {
	return func(value *tree.Node) bool {
		number, _ := strconv.ParseFloat(value.Text(), 64) // Beyond its range it is infinite or zero, and the host decides.
		return value.Kind() == tree.Number && fits(number)
	}
}

var (
	aNumber = form{"a number, without quotes", kindIn(tree.Number)}
	aCount  = form{"a whole number, without quotes", numberThat(func(n float64) bool { return n >= 0 && n == math.Trunc(n) })}
	aSchema = form{"a schema", kindIn(tree.Object, tree.Bool)}
	aList   = form{"a list of schemas", kindIn(tree.Array)}
	choices = form{"a list that is not empty", func(value *tree.Node) bool { return len(value.Items()) > 0 }}
	// Some generators write null or [] for an empty object.
	byName = form{"an object of schemas", func(value *tree.Node) bool {
		return kindIn(tree.Object, tree.Null, tree.Array)(value) && len(value.Items()) == 0
	}}
	aBound      = form{"a number, or true or false", kindIn(tree.Number, tree.Bool)}
	unsupported = form{fits: kindIn()}
)

// constraints are the keywords that can refuse a value.
var constraints = map[string]form{
	"$ref": {"a string", kindIn(tree.String)}, "$dynamicRef": unsupported, "$recursiveRef": unsupported, "dependencies": unsupported,
	"type": {"string, number, integer, boolean, array, object or null", func(value *tree.Node) bool {
		return isTypeName(value) || choices.fits(value) && isListOf(value, func(item *tree.Node) bool { return isTypeName(item) || item.Kind() == tree.Null })
	}},
	"enum": choices, "const": {fits: func(*tree.Node) bool { return true }}, "pattern": {"a string", kindIn(tree.String)},
	"minimum": aNumber, "maximum": aNumber, "exclusiveMinimum": aBound, "exclusiveMaximum": aBound,
	"multipleOf": {"a number above 0, without quotes", numberThat(func(n float64) bool { return n > 0 })},
	"minLength":  aCount, "maxLength": aCount, "minItems": aCount, "maxItems": aCount,
	"minProperties": aCount, "maxProperties": aCount, "minContains": aCount, "maxContains": aCount,
	"uniqueItems": {"true or false", kindIn(tree.Bool)},
	// "required: false" on a property is a habit from an old draft, and asks for nothing.
	"required": {"a list of names, on the object", func(value *tree.Node) bool { return isNames(value) || value.Kind() == tree.Bool && !value.True() }},
	"dependentRequired": {"an object of lists of names", func(value *tree.Node) bool {
		return value.Kind() == tree.Object && !slices.ContainsFunc(value.Members(), func(member tree.Member) bool { return !isNames(member.Value) })
	}},
	"properties": byName, "patternProperties": byName, "dependentSchemas": byName,
	"allOf": aList, "prefixItems": aList, "anyOf": choices, "oneOf": choices,
	"items": aSchema, "contains": aSchema, "propertyNames": aSchema, "additionalProperties": aSchema,
	"unevaluatedItems": aSchema, "unevaluatedProperties": aSchema, "not": aSchema, "if": aSchema, "then": aSchema, "else": aSchema,
}

var constraintNames = slices.Sorted(maps.Keys(constraints))

// otherSpellings are what people write for a keyword, but are not near it.
var otherSpellings = map[string]string{
	"min": "minimum", "minvalue": "minimum", "ge": "minimum", "gte": "minimum", "gt": "exclusiveMinimum", "minlen": "minLength",
	"max": "maximum", "maxvalue": "maximum", "le": "maximum", "lte": "maximum", "lt": "exclusiveMaximum", "maxlen": "maxLength",
	"regex": "pattern", "ref": "$ref", "enums": "enum", "item": "items",
}

// MeantKeyword returns the constraint that a key is, or is a misspelling of, or "".
func MeantKeyword(key string) string {
	switch key {
	case "description", "title", "format", "default", "example", "examples", "nullable", "readOnly", "deprecated", "name", "in", "content":
		return "" // These are too common to compare each time.
	}
	if strings.HasPrefix(key, "x-") {
		return ""
	}
	return cmp.Or(otherSpellings[spelling.Fold(key)], spelling.Nearest(key, constraintNames))
}

// misread says why a member of a schema would not do what its author meant, or returns "".
func misread(member tree.Member) string {
	form, known := constraints[member.Key]
	switch {
	case !known:
		if meant := MeantKeyword(member.Key); meant != "" {
			return fmt.Sprintf("has the unknown key %.80q; write %s", member.Key, meant)
		}
		if folded := spelling.Fold(member.Key); member.Value.Kind() == tree.Number && (strings.HasPrefix(folded, "max") || strings.HasPrefix(folded, "min")) {
			return fmt.Sprintf(`has the unknown key %.80q, which looks like a bound; use a keyword of JSON Schema, or start it with "x-"`, member.Key)
		}
	case form.fits(member.Value):
	case form.want == "":
		return fmt.Sprintf("has %s, which is not supported", member.Key)
	default:
		return fmt.Sprintf("must give %s as %s", member.Key, form.want)
	}
	return ""
}
