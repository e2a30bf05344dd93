package grant

import (
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/schemacheck"
)

// explain turns a schema violation into a fault. It returns nil for secrets that may be missing.
func explain(m *abi.Manifest, config map[string]any, failure schemacheck.Cause, complete bool) error {
	path, secretFields := failure.Path, manifest.SecretFields(m)
	if required, ok := failure.Reason.(*kind.Required); ok && len(path) == 0 {
		for _, name := range required.Missing {
			if !slices.Contains(secretFields, name) {
				return invalid("config."+name, "%q is required", name)
			} else if complete {
				return invalid("secrets."+name, "the secret %q is required; enter it, or disable the connection", name)
			}
		}
		return nil
	}
	// A reason may quote a part of the value.
	if len(path) > 0 && slices.Contains(secretFields, path[0]) {
		return invalid("secrets."+path[0], "%q does not have the form that the connector expects; check that all of it was copied", path[0])
	}
	reason := fmt.Sprintf("must %.300s", demand(failure.Reason))
	if failure.InChoice {
		reason += ", or take another form that the connector allows"
	}
	if len(path) == 0 {
		return invalid("config", "the settings %s", reason)
	}
	place := placeIn(config[path[0]], path[1:])
	description, _ := manifest.Properties(m)[path[0]]["description"].(string)
	if typo := explainTypo(failure.Reason, description); typo != "" && place != "" {
		reason = fmt.Sprintf("%s: %.300s", place, typo)
	} else if typo != "" {
		reason = fmt.Sprintf("%.300s", typo)
	} else if place != "" {
		reason = place + " " + reason
	}
	return invalid("config."+path[0], "%q: %s", path[0], reason)
}

// placeIn names a part of a value, such as `entry 2 of "tags"`. It is empty for the whole.
func placeIn(value any, path []string) string {
	var steps []string
	for _, key := range path {
		if list, isList := value.([]any); isList {
			index, _ := strconv.Atoi(key) // The path was made from this value.
			value, steps = list[index], append(steps, fmt.Sprint("entry ", index+1))
		} else {
			object, _ := value.(map[string]any)
			value, steps = object[key], append(steps, fmt.Sprintf("%.40q", key))
		}
	}
	slices.Reverse(steps)
	return strings.Join(steps, " of ")
}

// explainTypo describes common mistakes in typing and pasting, for which the broken rule would not say what to do.
func explainTypo(failure jsonschema.ErrorKind, description string) string {
	switch failure := failure.(type) {
	case *kind.Type:
		if failure.Got == "number" && slices.Contains(failure.Want, "string") {
			return "this is text, so put the number in quotes"
		}
	case *kind.Pattern:
		if strings.TrimSpace(failure.Got) != failure.Got {
			return "remove the space or line break around it"
		}
		if description != "" {
			return fmt.Sprintf("%.80q is not in the right form. %s", failure.Got, description)
		}
	}
	return ""
}

var typeWords = map[string]string{
	"array": "a list", "boolean": "true or false", "integer": "a whole number", "null": "null", "number": "a number", "object": "an object", "string": "text",
}

// demand says what a keyword asks of a value, to follow "must".
func demand(reason jsonschema.ErrorKind) string {
	switch k := reason.(type) {
	case *kind.Type:
		var types []string
		for _, name := range k.Want {
			types = append(types, typeWords[name])
		}
		return "be " + strings.Join(types, ", or ")
	case *kind.Enum:
		return "be one of " + listed(k.Want...)
	case *kind.Const:
		return "be " + listed(k.Want)
	case *kind.Minimum:
		return "be at least " + decimal(k.Want)
	case *kind.Maximum:
		return "be at most " + decimal(k.Want)
	case *kind.ExclusiveMinimum:
		return "be more than " + decimal(k.Want)
	case *kind.ExclusiveMaximum:
		return "be less than " + decimal(k.Want)
	case *kind.MultipleOf:
		return "be a multiple of " + decimal(k.Want)
	case *kind.MinLength:
		return "have at least " + counted(k.Want, "character", "characters")
	case *kind.MaxLength:
		return "have at most " + counted(k.Want, "character", "characters")
	case *kind.Pattern:
		return "match the pattern " + k.Want
	case *kind.MinItems:
		return "have at least " + counted(k.Want, "entry", "entries")
	case *kind.MaxItems:
		return "have at most " + counted(k.Want, "entry", "entries")
	case *kind.UniqueItems:
		return fmt.Sprintf("not repeat an entry, but entries %d and %d are the same", k.Duplicates[0]+1, k.Duplicates[1]+1)
	case *schemacheck.ContainsCount:
		return fmt.Sprintf("have %s %s of the kind that the connector asks for", k.Bound, counted(k.Want, "entry", "entries"))
	case *kind.MinProperties:
		return "have at least " + counted(k.Want, "key", "keys")
	case *kind.MaxProperties:
		return "have at most " + counted(k.Want, "key", "keys")
	case *kind.Required:
		return "have " + listed(k.Missing...)
	case *kind.DependentRequired:
		return fmt.Sprintf("have %s when %q is set", listed(k.Missing...), k.Prop)
	case *kind.Dependency:
		return fmt.Sprintf("have %s when %q is set", listed(k.Missing...), k.Prop)
	case *kind.AdditionalProperties:
		return "not have " + listed(k.Properties...)
	case *kind.PropertyNames:
		return "not have a key named " + listed(k.Property)
	case *kind.FalseSchema:
		return "be left out"
	case *kind.Not:
		return "have another value, since the connector rules this one out"
	case *kind.OneOf:
		return "fit only one of the forms that the connector allows, but fits several"
	}
	return "have the form that the connector expects"
}

// listed writes values as JSON.
func listed[T any](values ...T) string {
	texts := make([]string, len(values))
	for i, value := range values {
		var text strings.Builder
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(value) // Schemas and settings hold only JSON values.
		texts[i] = strings.TrimSpace(text.String())
	}
	return strings.Join(texts, ", ")
}

func decimal(number *big.Rat) string {
	digits, _ := number.FloatPrec()
	return number.FloatString(digits)
}

func counted(count int, one, many string) string {
	if count == 1 {
		return "1 " + one
	}
	return fmt.Sprint(count, " ", many)
}
