package tool

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// SchemaOf returns the JSON Schema of the struct A, whose fields are named as encoding/json names them. A field is
// required unless it is a pointer, or has the option omitempty or omitzero. No other property is accepted.
//
// These tags add to a field's schema. On a list, enum, pattern and format apply to its items.
//
//	jsonschema:"text"   the description, which the model reads
//	enum:"open,closed"  the allowed texts or numbers
//	min:"1" max:"50"    the bounds of a number, or of the length of a text, list or map
//	pattern:"^[a-z]+$"  a regular expression that a text must match
//	format:"email"      a hint at what a text holds
//
// A type that decodes itself must be a [Described], unless it does so from text.
func SchemaOf[A any]() (string, error) { return schemaOf(reflect.TypeFor[A]()) }

// Described is a type that gives its own JSON Schema, as the text of an object.
type Described interface{ JSONSchema() string }

func schemaOf(t reflect.Type) (string, error) {
	if t.Kind() != reflect.Struct {
		return "", fmt.Errorf("the arguments are a %s, and must be a struct", t)
	}
	var d describer
	root, err := d.describe(t)
	// Describing a definition can add another.
	var definitions object
	for i := 0; err == nil && i < len(d.defined); i++ {
		var definition object
		d.open = []reflect.Type{t}
		definition, err = d.describe(d.defined[i])
		definitions.set(strconv.Itoa(i), definition)
	}
	if err != nil {
		return "", err
	}
	if len(definitions) > 0 {
		root.set("$defs", definitions)
	}
	text, err := json.Marshal(root)
	return string(text), err
}

type describer struct {
	// open are the types that are being described, starting with the root. defined are those that contain themselves.
	open, defined []reflect.Type
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func (d *describer) describe(t reflect.Type) (object, error) {
	switch {
	case t.Kind() == reflect.Pointer:
		return d.describe(t.Elem())
	case implements[Described](t):
		return ownSchema(t)
	case t == reflect.TypeFor[time.Time]():
		return object{{"type", "string"}, {"format", "date-time"}}, nil
	case t == reflect.TypeFor[json.Number]():
		return object{{"type", "number"}}, nil
	case t == reflect.TypeFor[json.RawMessage]() || t.Kind() == reflect.Interface && t.NumMethod() == 0:
		return object{}, nil
	case implements[json.Unmarshaler](t):
		return nil, fmt.Errorf("%s decodes itself, so give it the method JSONSchema() string", t)
	case implements[encoding.TextUnmarshaler](t), t.Kind() == reflect.String:
		return object{{"type", "string"}}, nil
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return object{{"type", "string"}, {"contentEncoding", "base64"}}, nil
	case t.Kind() == reflect.Bool:
		return object{{"type", "boolean"}}, nil
	case reflect.Zero(t).CanFloat():
		return object{{"type", "number"}}, nil
	case reflect.Zero(t).CanInt() && t.Bits() < 64:
		return object{{"type", "integer"}, {"minimum", -int64(1) << (t.Bits() - 1)}, {"maximum", int64(1)<<(t.Bits()-1) - 1}}, nil
	case reflect.Zero(t).CanInt():
		return object{{"type", "integer"}}, nil
	case reflect.Zero(t).CanUint() && t.Bits() < 64:
		return object{{"type", "integer"}, {"minimum", 0}, {"maximum", int64(1)<<t.Bits() - 1}}, nil
	case reflect.Zero(t).CanUint():
		return object{{"type", "integer"}, {"minimum", 0}}, nil
	}
	return d.describeContainer(t)
}

func ownSchema(t reflect.Type) (schema object, err error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal([]byte(reflect.New(t).Interface().(Described).JSONSchema()), &members); err != nil {
		return nil, fmt.Errorf("the JSONSchema of %s is no JSON object: %w", t, err)
	}
	for name, value := range members {
		// The type stays a text, since the tags depend on it.
		if kind, err := strconv.Unquote(string(value)); name == "type" && err == nil {
			schema.set(name, kind)
		} else {
			schema.set(name, value)
		}
	}
	slices.SortFunc(schema, func(a, b member) int { return strings.Compare(a.name, b.name) })
	return schema, nil
}

func (d *describer) describeContainer(t reflect.Type) (object, error) {
	if depth := slices.Index(d.open, t); depth == 0 {
		return object{{"$ref", "#"}}, nil
	} else if depth > 0 {
		if !slices.Contains(d.defined, t) {
			d.defined = append(d.defined, t)
		}
		return object{{"$ref", "#/$defs/" + strconv.Itoa(slices.Index(d.defined, t))}}, nil
	}
	d.open = append(d.open, t)
	defer func() { d.open = d.open[:len(d.open)-1] }()
	switch kind := t.Kind(); {
	case kind == reflect.Struct:
		return d.describeStruct(t)
	case kind == reflect.Slice:
		items, err := d.describe(t.Elem())
		return object{{"type", "array"}, {"items", items}}, err
	case kind == reflect.Array:
		items, err := d.describe(t.Elem())
		return object{{"type", "array"}, {"items", items}, {"minItems", t.Len()}, {"maxItems", t.Len()}}, err
	case kind == reflect.Map && t.Key().Kind() == reflect.String:
		values, err := d.describe(t.Elem())
		return object{{"type", "object"}, {"additionalProperties", values}}, err
	}
	return nil, fmt.Errorf("%s has no JSON Schema", t)
}

func (d *describer) describeStruct(t reflect.Type) (object, error) {
	fields, err := fieldsOf(t)
	if err != nil {
		return nil, err
	}
	properties, required := object{}, []string{}
	for _, f := range fields {
		schema, err := d.describe(f.Type)
		if kind := schema.get("type"); f.has("string") && (kind == "integer" || kind == "number" || kind == "boolean") {
			schema = object{{"type", "string"}}
		}
		if err == nil {
			err = applyTags(&schema, f.Tag)
		}
		if err != nil {
			return nil, fmt.Errorf("the field %s: %w", f.Name, err)
		}
		properties.set(f.key, schema)
		if !f.has("omitempty") && !f.has("omitzero") && f.Type.Kind() != reflect.Pointer {
			required = append(required, f.key)
		}
	}
	schema := object{{"type", "object"}, {"properties", properties}, {"additionalProperties", false}}
	if len(required) > 0 {
		schema.set("required", required)
	}
	return schema, nil
}

// field is a struct's field as encoding/json sees it.
type field struct {
	reflect.StructField
	key     string
	options []string
	depth   int
}

func (f field) has(option string) bool { return slices.Contains(f.options, option) }

// fieldsOf lists a struct's fields with those of its embedded structs. Of two with one key, the shallower counts.
func fieldsOf(t reflect.Type) (fields []field, err error) {
	all := collectFields(t, nil)
	for i, f := range all {
		if slices.ContainsFunc(all, func(other field) bool { return other.key == f.key && other.depth < f.depth }) {
			continue
		} else if slices.ContainsFunc(all[:i], func(other field) bool { return other.key == f.key && other.depth == f.depth }) {
			return nil, fmt.Errorf("two fields of %s have the name %q", t, f.key)
		}
		fields = append(fields, f)
	}
	return fields, nil
}

func collectFields(t reflect.Type, within []reflect.Type) (fields []field) {
	if slices.Contains(within, t) {
		return nil
	}
	for i := range t.NumField() {
		f := t.Field(i)
		tag, inner := f.Tag.Get("json"), f.Type
		options := strings.Split(tag, ",")
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch embeds := f.Anonymous && inner.Kind() == reflect.Struct; {
		case tag == "-" || !f.IsExported() && (!embeds || inner != f.Type):
		case embeds && options[0] == "":
			fields = append(fields, collectFields(inner, append(slices.Clone(within), t))...)
		case options[0] == "":
			fields = append(fields, field{f, f.Name, options[1:], len(within)})
		default:
			fields = append(fields, field{f, options[0], options[1:], len(within)})
		}
	}
	return fields
}

// object is a JSON object that keeps its order, since a model writes arguments in the order that it reads them.
type object []member

type member struct {
	name  string
	value any
}

func (o object) get(name string) any {
	for _, m := range o {
		if m.name == name {
			return m.value
		}
	}
	return nil
}

func (o *object) set(name string, value any) {
	if i := slices.IndexFunc(*o, func(m member) bool { return m.name == name }); i >= 0 {
		(*o)[i].value = value
	} else {
		*o = append(*o, member{name, value})
	}
}

func (o object) MarshalJSON() ([]byte, error) {
	members := make([]string, len(o))
	for i, m := range o {
		text, err := json.Marshal(map[string]any{m.name: m.value})
		if err != nil {
			return nil, err
		}
		members[i] = string(text[1 : len(text)-1])
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}
