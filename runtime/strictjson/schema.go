package strictjson

import (
	"encoding/json"
	"reflect"
	"strings"
	"time"
)

// Schema is a JSON Schema that describes a Go type.
type Schema struct {
	// Type is a name, or a list of "null" and a name. It is nil for any JSON.
	Type        any        `json:"type,omitempty"`
	Description string     `json:"description,omitempty"`
	Properties  properties `json:"properties,omitempty"`
	Required    []string   `json:"required,omitempty"`
	// AdditionalProperties is false for a struct, and the values' schema for a map.
	AdditionalProperties any     `json:"additionalProperties,omitempty"`
	Items                *Schema `json:"items,omitempty"`
	Minimum              *int    `json:"minimum,omitempty"`
	Maximum              uint32  `json:"maximum,omitempty"`
}

// SchemaOptions say how Go's types are described.
type SchemaOptions struct {
	// Nullable lets pointers and slices be null.
	Nullable bool
	// Raw describes a json.RawMessage.
	Raw Schema
}

// Describe returns the schema of a type, by the rules of Complete: a struct takes no unknown key, and requires
// each key that is not marked omitempty. A field's jsonschema tag is its description. The type must not contain itself.
func (o SchemaOptions) Describe(t reflect.Type) *Schema {
	switch t {
	case reflect.TypeFor[json.RawMessage]():
		return &o.Raw
	case reflect.TypeFor[time.Time]():
		return &Schema{Type: "string"}
	case reflect.TypeFor[[]byte]():
		return o.orNull(&Schema{Type: "string"}) // base64
	}
	switch t.Kind() {
	case reflect.Pointer:
		return o.orNull(o.Describe(t.Elem()))
	case reflect.Slice:
		return o.orNull(&Schema{Type: "array", Items: o.Describe(t.Elem())})
	case reflect.Map:
		return &Schema{Type: "object", AdditionalProperties: o.Describe(t.Elem())}
	case reflect.Struct:
		return o.describeStruct(t)
	case reflect.Interface:
		return &Schema{}
	case reflect.Bool:
		return &Schema{Type: "boolean"}
	case reflect.String:
		return &Schema{Type: "string"}
	case reflect.Float64:
		return &Schema{Type: "number"}
	case reflect.Int, reflect.Int64:
		return &Schema{Type: "integer"}
	case reflect.Uint16, reflect.Uint32:
		return &Schema{Type: "integer", Minimum: new(0), Maximum: 1<<t.Bits() - 1}
	}
	panic("strictjson: no schema for " + t.String())
}

func (o SchemaOptions) orNull(s *Schema) *Schema {
	if name, single := s.Type.(string); single && o.Nullable {
		s.Type = []string{"null", name}
	}
	return s
}

func (o SchemaOptions) describeStruct(t reflect.Type) *Schema {
	s := &Schema{Type: "object", AdditionalProperties: false}
	for _, key := range keysOf(t) {
		schema := o.Describe(key.field.Type)
		if key.quoted {
			schema.Type = "string"
		}
		if description := key.field.Tag.Get("jsonschema"); description != "" {
			schema.Description = description
		}
		s.Properties = append(s.Properties, property{key.name, schema})
		if key.required {
			s.Required = append(s.Required, key.name)
		}
	}
	return s
}

// key is a struct's field as JSON names it.
type key struct {
	name             string
	field            reflect.StructField
	required, quoted bool
}

// keysOf lists the fields that have a json tag, with those of embedded structs.
func keysOf(t reflect.Type) (keys []key) {
	for _, field := range reflect.VisibleFields(t) {
		if name, options, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			keys = append(keys, key{name, field, !strings.Contains(options, "omit"), strings.Contains(options, "string")})
		}
	}
	return keys
}

type property struct {
	name   string
	schema *Schema
}

// properties keep the struct's order, since a model writes arguments in the order that it reads them.
type properties []property

func (list properties) MarshalJSON() ([]byte, error) {
	members := make([]string, len(list))
	for i, p := range list {
		member, err := json.Marshal(map[string]*Schema{p.name: p.schema})
		if err != nil {
			return nil, err
		}
		members[i] = string(member[1 : len(member)-1])
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}
