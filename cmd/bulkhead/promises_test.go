package main

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var record = flag.Bool("record", false, "add what is new to the records in testdata")

// keeps fails if a recorded line is no longer true, or a new one is not recorded. Recording never removes a line.
func keeps(t *testing.T, name string, now []string) {
	path := filepath.Join("testdata", name)
	text, _ := os.ReadFile(path)
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, line := range recorded {
		if !slices.Contains(now, line) {
			t.Errorf("programs may rely on this, and it has changed or gone: %s", line)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(append(now, recorded...))))
	if *record {
		testenv.Check(t, os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	} else if len(all) > len(recorded) {
		t.Errorf("%s lacks %d new lines; run this test with -record", path, len(all)-len(recorded))
	}
}

func TestRoutesKeepTheirPromise(t *testing.T) {
	t.Parallel()
	var lines []string
	var fields func(route, at string, schema gjson.Result, isRequest bool)
	fields = func(route, at string, schema gjson.Result, isRequest bool) {
		var own []string
		for name, property := range schema.Get("properties").Map() {
			kind := property.Get("type")
			if kind.IsArray() {
				kind = kind.Get("1")
			}
			own = append(own, name+":"+kind.String())
			fields(route, at+"."+name, property, isRequest)
		}
		for _, inner := range []string{"items", "additionalProperties"} {
			if schema.Get(inner).IsObject() {
				fields(route, at+"[]", schema.Get(inner), isRequest)
			}
		}
		for _, field := range own {
			lines = append(lines, route+" "+at+"."+field)
		}
		// A request that gains a required key breaks its callers.
		if required := schema.Get("required"); isRequest && len(own) > 0 {
			lines = append(lines, route+" "+at+" requires "+required.Raw)
		}
	}
	for path, item := range hosttest.Start(t).Get("/openapi.json").Get("paths").Map() {
		for method, operation := range item.Map() {
			route := strings.ToUpper(method) + " " + path
			for status, response := range operation.Get("responses").Map() {
				if status != "default" {
					lines = append(lines, route+" "+status+" for "+operation.Get("x-permission").String())
					fields(route, "reply", response.Get("content.application/json.schema"), false)
				}
			}
			for _, name := range operation.Get(`parameters.#(in=="query")#.name`).Array() {
				lines = append(lines, route+" ?"+name.String())
			}
			fields(route, "body", operation.Get("requestBody.content.application/json.schema"), true)
		}
	}
	keeps(t, "routes.txt", lines)
}

func TestFlagsKeepTheirPromise(t *testing.T) {
	var lines []string
	for _, command := range kong.Must(&commands{}, kong.Vars{"data": "", "logins": ""}).Model.Leaves(true) {
		lines = append(lines, strings.TrimSuffix(command.Summary(), " [flags]"))
		for _, f := range command.Flags {
			lines = append(lines, command.Path()+" --"+f.Name)
			for _, variable := range f.Envs {
				lines = append(lines, command.Path()+" $"+variable)
			}
		}
	}
	keeps(t, "flags.txt", lines)
}

func TestTheGoAPIKeepsItsPromise(t *testing.T) {
	var lines []string
	for _, dir := range []string{"abi", "guests/sdk", "guests/sdk/markdown", "guests/sdk/jsonapi", "runtime/connectortest"} {
		add := func(name *ast.Ident, format string, args ...any) {
			if name.IsExported() {
				lines = append(lines, dir+": "+fmt.Sprintf(format, args...))
			}
		}
		files, _ := filepath.Glob(filepath.Join("..", "..", dir, "*.go"))
		for _, path := range slices.DeleteFunc(files, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			testenv.Check(t, err)
			ast.Inspect(file, func(node ast.Node) bool { return declare(node, add) })
		}
	}
	keeps(t, "go-api.txt", lines)
}

// declare describes a top-level declaration, and reports whether to look inside it.
func declare(node ast.Node, add func(*ast.Ident, string, ...any)) bool {
	switch d := node.(type) {
	case *ast.FuncDecl:
		receiver := ""
		if d.Recv != nil {
			receiver = strings.TrimPrefix(types.ExprString(d.Recv.List[0].Type), "*") + "."
		}
		if receiver == "" || ast.IsExported(receiver) {
			add(d.Name, "%s%s %s", receiver, d.Name, types.ExprString(d.Type))
		}
	case *ast.ValueSpec:
		for i, name := range d.Names {
			value := ""
			if i < len(d.Values) {
				if literal, ok := d.Values[i].(*ast.BasicLit); ok {
					value = " = " + literal.Value
				}
			}
			add(name, "%s%s", name, value)
		}
	case *ast.TypeSpec:
		structure, isStruct := d.Type.(*ast.StructType)
		if !isStruct {
			add(d.Name, "type %s %s", d.Name, types.ExprString(d.Type))
			return false
		}
		add(d.Name, "type %s struct", d.Name)
		for _, field := range structure.Fields.List {
			kind := types.ExprString(field.Type)
			if field.Tag != nil {
				kind += " " + field.Tag.Value
			}
			if len(field.Names) == 0 && ast.IsExported(strings.TrimPrefix(kind, "*")) {
				add(d.Name, "%s embeds %s", d.Name, kind)
			}
			for _, name := range field.Names {
				if d.Name.IsExported() {
					add(name, "%s.%s %s", d.Name, name, kind)
				}
			}
		}
	default:
		return true
	}
	return false
}
