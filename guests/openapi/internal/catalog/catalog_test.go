package catalog

import (
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/internal/datatest"
	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
)

func TestTheOpenAPIInitiativesExamples(t *testing.T) {
	for name, count := range map[string]int{"callback-example.yaml": 1, "link-example.yaml": 6, "petstore-expanded.yaml": 4} {
		t.Run(name, func(t *testing.T) {
			data := datatest.Read(t, "openapi/"+name)
			toolset := read(t, string(data))
			if len(toolset.Operations) != count || len(toolset.Skipped) > 0 {
				t.Errorf("%s: got %d operations, and skipped %v", name, len(toolset.Operations), toolset.Skipped)
			}
			document, _ := tree.Parse(data)
			for _, variant := range []string{"\uFEFF" + strings.ReplaceAll(string(data), "\n", "\r\n"), string(document.AppendJSON(nil))} {
				if !reflect.DeepEqual(read(t, variant), toolset) {
					t.Errorf("%s gives other tools as %.30q", name, variant)
				}
			}
		})
	}
}

func TestDocumentsThatCannotBeUsed(t *testing.T) {
	var many strings.Builder
	for i := range maxOperations + 1 {
		fmt.Fprintf(&many, "  /a%d: {get: {}}\n", i)
	}
	for document, want := range map[string]string{
		`{"swagger": "2.0"}`:                       "swagger2openapi",
		"openapi: 4.0.0":                           "3.0 or 3.1",
		`{"error": "not found"}`:                   "not OpenAPI",
		"Not Found":                                "not OpenAPI",
		"openapi: 3.1.0\nwebhooks: {}":             "no operations",
		"openapi: 3.1.0\npaths:\n" + many.String(): "more than 5000 operations",
		strings.Repeat(" ", maxDocument+1):         "larger than 16 MiB",
	} {
		if _, err := Read([]byte(document), shop); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: got %v, want %q", document, err, want)
		}
	}
}

func TestOneBadOperationLeavesTheRest(t *testing.T) {
	for item, want := range map[string]string{
		"/a: {$ref: 'paths/a.yaml'}":                                            "is not fetched",
		"/a: {get: {parameters: [{$ref: '#/nowhere'}]}}":                        "points at nothing",
		"/a: {get: {parameters: [{name: s, in: cookie, required: true}]}}":      `cookie "s"`,
		"/a: {get: {parameters: [{name: s, in: body}]}}":                        `is in "body"`,
		"/a: {get: {parameters: [{name: s, in: query, style: matrix}]}}":        `style "matrix"`,
		"/a: {get: {parameters: [{name: 'a b', in: header}]}}":                  "name for a header",
		"/a: {get: {parameters: [{in: query}]}}":                                "no name",
		"/a: {get: {parameters: [{name: s, in: query, content: {a/xml: {}}}]}}": "a/xml",
		"/a: {post: {requestBody: {content: {multipart/form-data: {}}}}}":       "multipart/form-data",
		"/a: {get: {requestBody: {required: true, content: {'*/*': {}}}}}":      "requires a body",
		"/a: {get: {servers: [{url: 'https://files.example'}]}}":                "server of its own",
		"/a: {trace: {}}":     "TRACE",
		"/a: {get: null}":     "not an object",
		"'/a?b=1': {get: {}}": `no "?"`,
		"'/a/{b': {get: {}}":  "unmatched brace",
		"/a/../b: {get: {}}":  "dot segment",
	} {
		toolset := read(t, "paths:\n  /fine: {get: {}}\n  "+item)
		if len(toolset.Operations) != 1 || len(toolset.Skipped) != 1 || toolset.Skipped[0].Name == "" || !strings.Contains(toolset.Skipped[0].Reason, want) {
			t.Errorf("%s: skipped %+v, want %q", item, toolset.Skipped, want)
		}
	}
}

func TestNamesDoNotDependOnOrder(t *testing.T) {
	items := []string{
		"  /orders/{id}/lines: {get: {}}", "  /a-b: {get: {}}", "  /a_b: {get: {}}", "  /c: {get: {}}", "  /d: {get: {operationId: get_c}}",
		"  /e: {get: {operationId: twice}}", "  /f: {get: {operationId: twice}}", "  /g: {get: {operationId: find by id}}",
		"  /h: {get: {operationId: '*'}}", "  /" + strings.Repeat("long/", 30) + ": {get: {}}",
	}
	names := func() map[string]string {
		paths := map[string]string{}
		for _, operation := range read(t, "paths:\n"+strings.Join(items, "\n")).Operations {
			if paths[operation.Name] = operation.Path; len(operation.Name) > maxGeneratedName {
				t.Errorf("%s is too long", operation.Name)
			}
		}
		return paths
	}
	got := names()
	if slices.Reverse(items); len(got) != len(items) || !reflect.DeepEqual(got, names()) {
		t.Errorf("got %v, and in reverse %v", got, names())
	}
	for name, path := range map[string]string{"get_orders_by_id_lines": "/orders/{id}/lines", "get_c": "/d", "find by id": "/g", "get_h": "/h", "twice": "", "get_a_b": ""} {
		if got[name] != path {
			t.Errorf("%s is %q, want %q", name, got[name], path)
		}
	}
}

func TestScopeWritesAndApproval(t *testing.T) {
	declared := func(method, more string) string {
		return method + ": {x-agent-capability: {version: 1, enabled: true, " + more + "}}"
	}
	for operation, want := range map[string]string{
		"get: {}":                                "orders.read false false",
		"head: {tags: [Pet Store, x]}":           "Pet-Store.read false false",
		"options: {tags: ['*']}":                 "orders.write true false",
		declared("get", "scope: a.b"):            "a.b false false",
		declared("put", "risk: {level: medium}"): "orders.write true false",
		declared("put", "risk: {level: high}, approval: {required: false}"): "orders.write true true",
		declared("get", "approval: {required: true}"):                       "orders.read false true",
		declared("put", "approval: {when: [{param: total}]}"):               "orders.write true true",
		declared("post", "execution: {readonly: true}"):                     "orders.read false false",
		declared("get", "execution: {readonly: false}"):                     "orders.write true false",
		declared("put", "approval: {required: yes}"):                        "approval.required as true or false",
		declared("put", "approval: true"):                                   "approval as an object",
		declared("put", "risk: {level: severe}"):                            "low, medium or high",
		declared("put", "scope: '*'"):                                       "must give a scope",
		"get: {x-agent-capability: {version: 1.0, enabled: true}}":          "orders.read false false",
		"get: {x-agent-capability: {version: 2, enabled: true}}":            "version: 1",
		"get: {x-agent-capability: {version: 1, enabled: false}}":           "enabled: true",
	} {
		toolset := read(t, "paths: {'/{tenant}/orders': {"+operation+"}}")
		got := fmt.Sprint(toolset.Skipped)
		for _, o := range toolset.Operations {
			got = fmt.Sprint(o.Scope, " ", o.Writes, o.Approval)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", operation, got, want)
		}
	}
	mixed := read(t, "paths: {/a: {delete: {}, "+declared("get", "scope: a")+"}}")
	if len(mixed.Operations) != 1 || len(mixed.Skipped) != 1 || mixed.Skipped[0].Name != "delete_a" {
		t.Errorf("got %+v", mixed)
	}
}

func TestParametersThatAnArgumentCanSet(t *testing.T) {
	operation := only(t, `
components:
  securitySchemes: {key: {type: apiKey, in: header, name: X-Key}}
  parameters: {limit: {name: limit, in: query, required: true, schema: {type: integer}}}
paths:
  /a/{forgotten}:
    parameters: [{name: limit, in: query, schema: {type: string}}, {name: X-Note, in: header}]
    get:
      parameters:
        - $ref: '#/components/parameters/limit'
        - {name: x_key, in: header, required: true}
        - {name: X-Bulkhead-Subject, in: header, required: true}
        - {name: X-HTTP-Method-Override, in: header}
        - {name: Authorization, in: header}
        - {name: token, in: query, required: true}
        - {name: theme, in: cookie}
`)
	const least = `{"path":{"forgotten":7},"query":{"limit":1`
	validates(t, operation, true, least+`}}`, least+`},"header":{"X-Note":"a"}}`)
	validates(t, operation, false, `{"query":{"limit":1}}`, `{"path":{"forgotten":7},"query":{"limit":"a"}}`, least+`,"token":"a"}}`, least+`},"body":{}}`)
	for _, name := range []string{"x_key", "X-Bulkhead-Subject", "X-HTTP-Method-Override", "Authorization"} {
		arguments := least + `},"header":{"` + name + `":"a"}}`
		validates(t, operation, false, arguments)
		if _, err := request(t, operation, arguments); err == nil {
			t.Errorf("%s was sent", name)
		}
	}
}

func TestServersCountOnlyUnderTheBaseURL(t *testing.T) {
	for _, test := range []struct{ base, servers, want string }{
		{"https://shop.example", "{url: /v1/}", "/v1/caf%C3%A9"},
		{"https://shop.example/v1", "{url: /v1}", "/caf%C3%A9"},
		{"https://shop.example/v", "{url: /v1}", "/caf%C3%A9"},
		{"https://shop.example", "{url: /v1}, {url: /}", "/caf%C3%A9"},
		{"https://shop.example", "{url: 'https://other.example/v1'}", "/caf%C3%A9"},
		{"https://shop.example", "{url: 'https://shop.example/{v}', variables: {v: {default: v2}}}", "/v2/caf%C3%A9"},
	} {
		base, _ := url.Parse(test.base)
		toolset, err := Read([]byte("openapi: 3.1.0\npaths: {/café: {get: {}}}\nservers: ["+test.servers+"]"), Options{BaseURL: base})
		if len(toolset.Operations) != 1 || toolset.Operations[0].Path != test.want {
			t.Errorf("%+v: got %+v, %v", test, toolset, err)
		}
	}
}
