package catalog

import (
	"net/url"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/wire"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

var shop = Options{BaseURL: &url.URL{Scheme: "https", Host: "shop.example"}, KeyQuery: "token"}

// read loads a document, by default as 3.0, and checks that every schema compiles.
func read(t failer, document string) abi.Toolset {
	t.Helper()
	if !strings.Contains(document, "openapi") {
		document = "openapi: 3.0.3\n" + document
	}
	toolset, err := Read([]byte(document), shop)
	if err != nil {
		t.Fatalf("%v", err)
	}
	for _, operation := range toolset.Operations {
		compile(t, operation)
	}
	return toolset
}

func only(t failer, document string) abi.Operation {
	t.Helper()
	toolset := read(t, document)
	if len(toolset.Operations) != 1 {
		t.Fatalf("got %+v", toolset)
	}
	return toolset.Operations[0]
}

func compile(t failer, operation abi.Operation) *jsonschema.Schema {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	if err := compiler.AddResource("test:///schema", decode(t, operation.Schema)); err != nil {
		t.Fatalf("%v", err)
	}
	compiled, err := compiler.Compile("test:///schema")
	if err != nil {
		t.Fatalf("%s: %v\n%.2000s", operation.Name, err, operation.Schema)
	}
	return compiled
}

func decode(t failer, text string) any {
	t.Helper()
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		t.Fatalf("%v in %.2000s", err, text)
	}
	return value
}

func validates(t *testing.T, operation abi.Operation, want bool, arguments ...string) {
	t.Helper()
	compiled := compile(t, operation)
	for _, text := range arguments {
		if err := compiled.Validate(decode(t, text)); (err == nil) != want {
			t.Errorf("%s: got %v under %.2000s", text, err, operation.Schema)
		}
	}
}

func request(t failer, operation abi.Operation, arguments string) (abi.Request, error) {
	t.Helper()
	var binding wire.Binding
	if err := abi.Unmarshal(operation.Binding, &binding); err != nil {
		t.Fatalf("%v", err)
	}
	return binding.Request(arguments)
}

// withBody is a document whose one operation takes this schema.
func withBody(version, schema, components string) string {
	return "openapi: " + version + "\npaths: {/a: {post: {requestBody: {required: true, content: {application/json: {schema: " +
		schema + "}}}}}}\ncomponents: {schemas: {" + components + "}}"
}

func ref(name string) string { return "{$ref: '#/components/schemas/" + name + "'}" }
