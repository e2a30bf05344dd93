package admin

import (
	"net/http"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

// object is a JSON object of the OpenAPI document.
type object = map[string]any

var pathParameter = regexp.MustCompile(`:(\w+)`)

// openAPI describes the route table.
func (s *Server) openAPI() object {
	paths := map[string]object{}
	for _, rt := range s.routes {
		if rt.summary == "" {
			continue
		}
		path := pathParameter.ReplaceAllString(rt.path, "{$1}")
		if paths[path] == nil {
			paths[path] = object{}
		}
		paths[path][strings.ToLower(rt.method)] = rt.operation()
	}
	return object{
		"openapi": "3.1.0", "info": object{"title": "Bulkhead", "version": s.version},
		"servers": []object{{"url": s.publicURL}}, "paths": paths,
		"components": object{
			"securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}},
			"responses":       object{"fault": object{"description": "What went wrong, and what to do", "content": content(reflect.TypeFor[fault.Error]())}},
		},
	}
}

func (rt httpRoute) operation() object {
	success := object{"description": http.StatusText(rt.status)}
	parameters := []object{}
	for _, name := range pathParameter.FindAllStringSubmatch(rt.path, -1) {
		parameters = append(parameters, object{"name": name[1], "in": "path", "required": true, "schema": object{"type": "string"}})
	}
	for _, p := range rt.query {
		schema := object{"type": "string"}
		if p.boolean {
			schema = object{"type": "boolean", "default": p.byDefault}
		}
		parameters = append(parameters, object{"name": p.name, "in": "query", "schema": schema})
	}
	operation := object{
		"summary": rt.summary, "x-permission": rt.auth.needs, "parameters": parameters,
		"responses": object{strconv.Itoa(rt.status): success, "default": object{"$ref": "#/components/responses/fault"}},
	}
	if rt.auth.needs != public.needs {
		operation["security"] = []object{{"token": []string{}}}
	}
	if rt.out != nil {
		success["content"] = content(rt.out)
	}
	if rt.in != nil {
		operation["requestBody"] = object{"required": true, "content": content(rt.in)}
	}
	return operation
}

func content(t reflect.Type) object {
	if t == reflect.TypeFor[[]byte]() {
		return object{"application/octet-stream": object{}}
	}
	options := strictjson.SchemaOptions{Nullable: true, Raw: strictjson.Schema{Description: "Any JSON"}}
	return object{"application/json": object{"schema": options.Describe(t)}}
}
