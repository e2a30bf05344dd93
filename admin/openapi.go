package admin

import (
	"encoding/json"
	"net/http"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// object is JSON whose shape another specification owns.
type object = map[string]any

var pathParameter = regexp.MustCompile(`:(\w+)`)

// openAPI describes the route table.
func (s *Server) openAPI() (object, error) {
	failure, err := content(reflect.TypeFor[fault.Error]())
	if err != nil {
		return nil, err
	}
	paths := map[string]object{}
	for _, rt := range s.routes {
		if rt.summary == "" {
			continue
		}
		path := pathParameter.ReplaceAllString(rt.path, "{$1}")
		if paths[path] == nil {
			paths[path] = object{}
		}
		if paths[path][strings.ToLower(rt.method)], err = rt.operation(); err != nil {
			return nil, err
		}
	}
	return object{
		"openapi": "3.1.0", "info": object{"title": "Bulkhead", "version": s.version},
		"servers": []object{{"url": s.host.PublicURL}}, "paths": paths,
		"components": object{
			"securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}},
			"responses":       object{"fault": object{"description": "What went wrong, and what to do", "content": failure}},
		},
	}, nil
}

func (rt httpRoute) operation() (_ object, err error) {
	success := object{"description": http.StatusText(rt.status)}
	parameters := []object{}
	for _, name := range pathParameter.FindAllStringSubmatch(rt.path, -1) {
		parameters = append(parameters, object{"name": name[1], "in": "path", "required": true, "schema": object{"type": "string"}})
	}
	for _, name := range rt.query {
		parameters = append(parameters, object{"name": name, "in": "query", "schema": object{"type": "string"}})
	}
	operation := object{
		"summary": rt.summary, "x-permission": rt.auth.needs, "parameters": parameters,
		"responses": object{strconv.Itoa(rt.status): success, "default": object{"$ref": "#/components/responses/fault"}},
	}
	if rt.auth.needs != anyone.needs {
		operation["security"] = []object{{"token": []string{}}}
	}
	if rt.out != nil {
		if success["content"], err = content(rt.out); err != nil {
			return nil, err
		}
	}
	if rt.in != nil {
		body := object{"required": true}
		operation["requestBody"] = body
		body["content"], err = content(rt.in)
	}
	return operation, err
}

func content(t reflect.Type) (object, error) {
	if t == reflect.TypeFor[[]byte]() {
		return object{"application/octet-stream": object{}}, nil
	}
	schema, err := jsonschema.ForType(t, &jsonschema.ForOptions{
		TypeSchemas: map[reflect.Type]*jsonschema.Schema{reflect.TypeFor[json.RawMessage](): {Description: "Any JSON"}},
	})
	if err == nil {
		markQuoted(t, schema)
	}
	return object{"application/json": object{"schema": schema}}, err
}

// markQuoted corrects the type of numbers that are written as strings, which the library does not see.
func markQuoted(t reflect.Type, schema *jsonschema.Schema) {
	if schema == nil {
		return
	}
	switch t.Kind() {
	case reflect.Pointer:
		markQuoted(t.Elem(), schema)
	case reflect.Slice:
		markQuoted(t.Elem(), schema.Items)
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			if property := schema.Properties[name]; property != nil && strings.Contains(options, "string") {
				property.Type = "string"
			} else {
				markQuoted(field.Type, property)
			}
		}
	}
}
