package schema

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
)

// boundTypes gives the type that each bound applies to. JSON Schema ignores a bound on a value of another type, but
// its author meant something by it, so this file works out what.
var boundTypes = map[string]string{
	"minimum": "number", "maximum": "number", "exclusiveMinimum": "number", "exclusiveMaximum": "number", "multipleOf": "number",
	"minLength": "string", "maxLength": "string", "pattern": "string",
	"minItems": "array", "maxItems": "array", "minProperties": "object", "maxProperties": "object",
}

// mismatchedBounds returns schemas that enforce the bounds of a schema that do not apply to its type.
func (w *writer) mismatchedBounds(node *tree.Node) (schemas []string) {
	var types []string
	for _, member := range node.Members() {
		appliesTo := boundTypes[member.Key]
		if appliesTo == "" || member.Value.Kind() == tree.Bool || misread(member) != "" {
			continue
		}
		if types == nil {
			types = w.typesOf(node)
		}
		// A number may also be given as a string, which must not escape its bound.
		for _, kind := range types {
			if slices.Contains(types, appliesTo) && (appliesTo != "number" || kind != "string") {
				continue
			}
			if schema, evident := evidentMeaning(kind, member); !evident {
				w.fail("has %s, which does not apply to the type %s; correct one of them", member.Key, kind)
			} else if schema != "" {
				schemas = append(schemas, schema)
			}
		}
	}
	return schemas
}

// typesOf returns the types that a schema, or else one that it includes, declares. An integer counts as a number.
func (w *writer) typesOf(node *tree.Node) []string {
	types := []string{}
	for _, part := range w.parts(node) {
		if declared := part.Get("type"); declared != nil {
			for _, name := range append(distinct(declared), declared.Text()) {
				if name = strings.Replace(name, "integer", "number", 1); name != "" && !slices.Contains(types, name) {
					types = append(types, name)
				}
			}
			break
		}
	}
	return types
}

// evidentMeaning returns the schema that a bound stands for on a value of another type. It is empty if there is nothing to limit.
func evidentMeaning(kind string, bound tree.Member) (schema string, evident bool) {
	name := bound.Key
	value, _ := strconv.ParseFloat(bound.Value.Text(), 64)
	upper, lower := strings.HasPrefix(name, "max"), strings.HasPrefix(name, "min")
	isCount := (upper || lower) && value >= 0 && value == math.Trunc(value)
	count := int64(min(value, math.MaxInt32))
	switch {
	case kind == "array":
		// It may be meant for the list or for each item, so both hold.
		if name != "pattern" {
			schema = fmt.Sprintf(`"items":{"%s":%s}`, name, bound.Value.AppendJSON(nil))
		} else if _, err := regexp.Compile(bound.Value.Text()); err == nil {
			schema = fmt.Sprintf(`"items":{"pattern":%s}`, bound.Value.AppendJSON(nil))
		} else {
			return "", false
		}
		if isCount {
			schema += fmt.Sprintf(`,"%sItems":%d`, name[:3], count)
		}
		return "{" + schema + "}", true
	case kind == "number" && name == "maxLength":
		return digitBound(count, true), true
	case kind == "number" && name == "pattern":
		return numberPattern(bound.Value.Text())
	case kind != "string" || boundTypes[name] != "number":
		return "", true
	case !isCount || value > 1<<53:
		return "", false
	case upper:
		// It may be meant for the length or for the number that the string spells, so both hold.
		return fmt.Sprintf(`{"maxLength":%d,"not":{"type":"string","pattern":%q}}`, count, `^\s*\+?(?:`+numeralsAbove(int64(value), false)+`|`+obscureNumerals+`)\s*$`), true
	}
	return fmt.Sprintf(`{"if":{"pattern":%q},"then":{"pattern":%q},"else":{"minLength":%d}}`,
		`^[-+]?[0-9]+(?:\.[0-9]*)?$`, `^\+?(?:`+numeralsAbove(int64(value), true)+`)$`, count), true
}

// obscureNumerals have an exponent or grouped digits, so that a pattern cannot tell their size.
const obscureNumerals = `[0-9.]+[eE]\+?[0-9]+|[0-9]+(?:[,_][0-9]{3})+(?:\.[0-9]*)?`

// numeralsAbove returns a pattern for the unsigned decimal numerals that are greater than n, or also equal to it.
func numeralsAbove(n int64, orEqual bool) string {
	digits := strconv.FormatInt(n, 10)
	wholes := []string{fmt.Sprintf("[1-9][0-9]{%d,}", len(digits))}
	for i, digit := range digits {
		if digit < '9' {
			wholes = append(wholes, fmt.Sprintf("%s[%c-9][0-9]{%d}", digits[:i], digit+1, len(digits)-i-1))
		}
	}
	if orEqual {
		wholes = append(wholes, digits)
	}
	return `0*(?:` + strings.Join(wholes, "|") + `)(?:\.[0-9]*)?|0*` + digits + `\.0*[1-9][0-9]*`
}

// digitBound limits the digits before a number's decimal point.
func digitBound(digits int64, signed bool) string {
	const maxDigits = 300 // The host reads no exponent that is much larger.
	switch {
	case digits > maxDigits:
		return ""
	case signed:
		return fmt.Sprintf(`{"exclusiveMinimum":-1e%d,"exclusiveMaximum":1e%[1]d}`, digits)
	}
	return fmt.Sprintf(`{"minimum":0,"exclusiveMaximum":1e%d}`, digits)
}

// digitsPattern matches a pattern that only counts digits, such as ^-?\d{1,4}(\.\d{1,2})?$, once its groups are removed.
var (
	digitsPattern = regexp.MustCompile(`^\^?(-\?)?\\d(?:[+*]|\{(?:\d*,)?(\d*)\})(?:\\?\.\??\\d(?:[+*]|\{[\d,]+\})?\??)?\$?$`)
	plainDigits   = strings.NewReplacer("(?:", "", "(", "", ")", "", "[0-9]", `\d`, "[-]", "-", `\-`, "-")
)

func numberPattern(pattern string) (schema string, evident bool) {
	match := digitsPattern.FindStringSubmatch(plainDigits.Replace(pattern))
	if match == nil {
		return "", false
	}
	digits, err := strconv.ParseInt(match[2], 10, 64)
	if err != nil {
		return "", true // It allows any number of digits.
	}
	return digitBound(digits, match[1] != ""), true
}
