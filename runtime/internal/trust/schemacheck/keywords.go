package schemacheck

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/spelling"
)

// form is what a keyword's value holds.
type form int

const (
	plain form = iota
	// subschemas is one schema, or a list of them.
	subschemas
	namedSubschemas
)

// constraints are the keywords that can refuse a value, with the first draft that has each.
var constraints = map[string]struct {
	form  form
	since int
}{
	"$ref": {}, "$recursiveRef": {plain, 2019}, "$dynamicRef": {plain, 2020},
	"type": {}, "enum": {}, "const": {plain, 6}, "pattern": {}, "minLength": {}, "maxLength": {},
	"minimum": {}, "maximum": {}, "exclusiveMinimum": {}, "exclusiveMaximum": {}, "multipleOf": {},
	"minItems": {}, "maxItems": {}, "uniqueItems": {}, "minContains": {plain, 2019}, "maxContains": {plain, 2019},
	"minProperties": {}, "maxProperties": {}, "required": {}, "dependentRequired": {plain, 2019},
	"allOf": {subschemas, 0}, "anyOf": {subschemas, 0}, "oneOf": {subschemas, 0}, "not": {subschemas, 0},
	"if": {subschemas, 7}, "then": {subschemas, 7}, "else": {subschemas, 7},
	"items": {subschemas, 0}, "additionalItems": {subschemas, 0}, "prefixItems": {subschemas, 2020}, "contains": {subschemas, 6},
	"additionalProperties": {subschemas, 0}, "propertyNames": {subschemas, 6},
	"unevaluatedItems": {subschemas, 2019}, "unevaluatedProperties": {subschemas, 2019},
	"properties": {namedSubschemas, 0}, "patternProperties": {namedSubschemas, 0},
	"dependencies": {namedSubschemas, 0}, "dependentSchemas": {namedSubschemas, 2019},
}

var constraintNames = slices.Sorted(maps.Keys(constraints))

// otherSpellings are what people write for a keyword, but are not near it.
var otherSpellings = map[string]string{"min": "minimum", "max": "maximum", "regex": "pattern", "ref": "$ref", "enums": "enum", "item": "items"}

// checkKeywords refuses what looks like a rule but which a validator would pass over: a misspelt keyword, one that the
// schema's draft lacks, or one beside a "$ref" in a draft that ignores those. Other unknown keys are annotations.
// Compile refuses a keyword of the wrong type.
func checkKeywords(document map[string]any) error {
	w := keywordWalk{document: document, followed: map[string]bool{}}
	if err := w.schema(document, "", 2020); err != nil {
		return err
	}
	// A reference may point outside "$defs". The queue grows as it is read.
	for i := 0; i < len(w.elsewhere); i++ {
		if err := w.schema(Resolve(document, w.elsewhere[i]), w.elsewhere[i][1:], draftOf(document, 2020)); err != nil {
			return err
		}
	}
	return nil
}

type keywordWalk struct {
	document  map[string]any
	count     int
	followed  map[string]bool
	elsewhere []string
}

func (w *keywordWalk) schema(value any, path string, draft int) error {
	if w.count++; w.count > maxSubschemas {
		return fmt.Errorf("has more than %d subschemas", maxSubschemas)
	}
	list, _ := value.([]any)
	for i, item := range list {
		if err := w.schema(item, path+"/"+strconv.Itoa(i), draft); err != nil {
			return err
		}
	}
	schema, _ := value.(map[string]any)
	draft = draftOf(schema, draft)
	if reference, _ := schema["$ref"].(string); strings.HasPrefix(reference, "#/") && !w.followed[reference] {
		if w.followed[reference] = true; !strings.HasPrefix(reference, "#/$defs/") && !strings.HasPrefix(reference, "#/definitions/") {
			w.elsewhere = append(w.elsewhere, reference)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(schema)) {
		if reason := ignored(schema, key, draft); reason != "" {
			return fmt.Errorf("has %.80q at %q, %s", key, shorten(cmp.Or(path, "/"), maxReason), reason)
		}
		if err := w.keyword(key, schema[key], path+"/"+key, draft); err != nil {
			return err
		}
	}
	return nil
}

func (w *keywordWalk) keyword(key string, value any, path string, draft int) error {
	if constraints[key].form == subschemas {
		return w.schema(value, path, draft)
	}
	if constraints[key].form == namedSubschemas || key == "$defs" || key == "definitions" {
		named, _ := value.(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(named)) {
			if err := w.schema(named[name], path+"/"+name, draft); err != nil {
				return err
			}
		}
	}
	return nil
}

// ignored says why a key that looks like a rule would have no effect, or returns "".
func ignored(schema map[string]any, key string, draft int) string {
	constraint, known := constraints[key]
	switch {
	case known && constraint.since > draft:
		return `which the draft in "$schema" does not have; use draft 2020-12`
	case known && draft < 2019 && key != "$ref" && key != "type" && schema["$ref"] != nil:
		return `which the draft in "$schema" ignores beside a "$ref"; use draft 2020-12`
	case known || annotations[key] || strings.HasPrefix(key, "x-"):
		return ""
	}
	if meant := cmp.Or(otherSpellings[spelling.Fold(key)], spelling.Nearest(key, constraintNames)); meant != "" {
		return fmt.Sprintf("which is not a keyword; write %q", meant)
	}
	return ""
}

// annotations are the commonest keys that are no rule. Listing them saves looking for a near keyword.
var annotations = map[string]bool{"description": true, "title": true, "format": true, "default": true, "examples": true, "readOnly": true, "$defs": true}

func draftOf(schema map[string]any, inherited int) int {
	address, _ := schema["$schema"].(string)
	for name, draft := range map[string]int{"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019, "2020-12": 2020} {
		if strings.Contains(address, name) {
			return draft
		}
	}
	return inherited
}

// Resolve returns what a reference such as "#/$defs/Order" points at, or nil.
func Resolve(document map[string]any, reference string) (target any) {
	fragment, local := strings.CutPrefix(reference, "#")
	pointer, err := url.PathUnescape(fragment)
	if !local || err != nil || !jsontext.Pointer(pointer).IsValid() {
		return nil
	}
	target = document
	for key := range jsontext.Pointer(pointer).Tokens() {
		list, _ := target.([]any)
		if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(list) {
			target = list[i]
		} else {
			object, _ := target.(map[string]any)
			target = object[key]
		}
	}
	return target
}
