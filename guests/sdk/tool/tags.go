package tool

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
)

// bounds has the keywords for the tags min and max, by a schema's type.
var bounds = map[string][2]string{
	"integer": {"minimum", "maximum"}, "number": {"minimum", "maximum"},
	"string": {"minLength", "maxLength"}, "array": {"minItems", "maxItems"}, "object": {"minProperties", "maxProperties"},
}

// mistakenTags are what other libraries call these tags. Ignoring one would drop a rule that its author meant.
var mistakenTags = [][2]string{
	{"minimum", "min"}, {"maximum", "max"}, {"minLength", "min"}, {"maxLength", "max"}, {"minItems", "min"}, {"maxItems", "max"},
}

// applyTags adds a field's tags to its schema. A tag that cannot apply is an error.
func applyTags(schema *object, tag reflect.StructTag) error {
	if description := tag.Get("jsonschema"); description != "" {
		schema.set("description", description)
	}
	for _, mistaken := range mistakenTags {
		if _, given := tag.Lookup(mistaken[0]); given {
			return fmt.Errorf("there is no tag %s; write %s", mistaken[0], mistaken[1])
		}
	}
	kind, _ := schema.get("type").(string)
	for i, name := range []string{"min", "max"} {
		if text, given := tag.Lookup(name); given && (!isNumber(text) || bounds[kind][i] == "") {
			return fmt.Errorf("the tag %s must be a number, on a number, text, list or map", name)
		} else if given {
			schema.set(bounds[kind][i], json.Number(text))
		}
	}
	return applyValueTags(schema, tag)
}

func applyValueTags(schema *object, tag reflect.StructTag) error {
	if items, isList := schema.get("items").(object); isList {
		err := applyValueTags(&items, tag)
		schema.set("items", items)
		return err
	}
	kind := schema.get("type")
	for _, name := range []string{"pattern", "format"} {
		if text, given := tag.Lookup(name); given && kind != "string" {
			return fmt.Errorf("the tag %s is only for a text", name)
		} else if given {
			schema.set(name, text)
		}
	}
	listed, given := tag.Lookup("enum")
	if !given {
		return nil
	}
	var values []any
	for text := range strings.SplitSeq(listed, ",") {
		switch text = strings.TrimSpace(text); {
		case kind == "string":
			values = append(values, text)
		case (kind == "integer" || kind == "number") && isNumber(text):
			values = append(values, json.Number(text))
		default:
			return fmt.Errorf("the tag enum must list texts for a text, or numbers for a number, and has %q", text)
		}
	}
	schema.set("enum", values)
	return nil
}

func isNumber(text string) bool {
	return json.Valid([]byte(text)) && strings.Trim(text, "0123456789+-.eE") == ""
}
