package main

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const modulePrefix = "github.com/bulkhead-host/bulkhead/"

func TestTheGoAPIKeepsItsPromise(t *testing.T) {
	t.Parallel()
	checkRecord(t, "go-api.txt", describeGo(loadPackages(t, "./abi/...", "./guests/sdk/...", "./runtime/connectortest/...")))
}

// loadPackages returns the types of the importable packages that match, as the compiler exports them.
func loadPackages(t *testing.T, patterns ...string) (public []*types.Package) {
	list := exec.Command("go", append([]string{"list", "-export", "-deps", "-f", "{{.ImportPath}}\t{{.DepOnly}}\t{{.Dir}}\t{{.Export}}"}, patterns...)...)
	list.Dir, list.Stderr = "../..", os.Stderr
	output, err := list.Output()
	testenv.Check(t, err)
	exports := map[string]string{}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for line := range strings.Lines(string(output)) {
		cells := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		path, matches, dir := cells[0], cells[1] == "false", cells[2]
		exports[path] = cells[3]
		// The test cache does not see what a child process reads. This makes it watch the sources.
		_, err := os.ReadDir(dir)
		testenv.Check(t, err)
		if matches && !strings.Contains(path+"/", "/internal/") {
			pkg, err := compiled.Import(path)
			testenv.Check(t, err)
			public = append(public, pkg)
		}
	}
	return public
}

// goSurvey describes types by what a program can do with them, wherever they are declared.
//
// As in Go's own compatibility promise, a struct may gain any field, so unkeyed literals and == on structs are not
// covered. A function's type must stay identical, since a program may use the function as a value.
type goSurvey struct {
	*survey
	// names has what the record calls each of this module's types: its first public name, or else where it first appears.
	names map[*types.TypeName]string
	// pending has the types that have a name, and whose members are yet to be described.
	pending []*types.Named
}

func describeGo(packages []*types.Package) describer {
	objects := map[string]types.Object{}
	var subjects []string
	for _, pkg := range packages {
		for _, name := range pkg.Scope().Names() {
			if subject := strings.TrimPrefix(pkg.Path(), modulePrefix) + "." + name; token.IsExported(name) {
				objects[subject], subjects = pkg.Scope().Lookup(name), append(subjects, subject)
			}
		}
	}
	slices.Sort(subjects)
	return func(s *survey) {
		g := &goSurvey{survey: s, names: map[*types.TypeName]string{}}
		wanted := slices.DeleteFunc(slices.Clone(subjects), func(subject string) bool { return !s.wanted(subject) })
		for _, subject := range wanted {
			_, isType := objects[subject].(*types.TypeName)
			if named, ok := types.Unalias(objects[subject].Type()).(*types.Named); ok && isType && named.TypeArgs() == nil {
				g.name(named, subject)
			}
		}
		for _, subject := range wanted {
			g.object(subject, objects[subject])
		}
		for i := 0; i < len(g.pending); i++ {
			g.members(g.pending[i])
		}
	}
}

// name returns what the record calls a type. One of this module's that has no name yet gets the proposed one.
func (g *goSurvey) name(named *types.Named, proposed string) string {
	object := named.Obj()
	if object.Pkg() == nil {
		return object.Name()
	} else if !strings.HasPrefix(object.Pkg().Path(), modulePrefix) {
		return object.Pkg().Path() + "." + object.Name()
	}
	if g.names[object] == "" {
		for slices.ContainsFunc(g.pending, func(other *types.Named) bool { return g.names[other.Obj()] == proposed }) {
			proposed += "'"
		}
		g.names[object], g.pending = proposed, append(g.pending, named.Origin())
	}
	return g.names[object]
}

func (g *goSurvey) object(subject string, object types.Object) {
	kind := g.format(object.Type(), subject)
	switch object := object.(type) {
	case *types.TypeName:
		// A type's second public name refers to its first, which records that they are identical.
		g.add(subject, atLeast, "type "+kind)
	case *types.Const:
		g.add(subject, atLeast, kind, "= "+object.Val().ExactString())
	case *types.Var:
		g.add(subject, atLeast, kind, "assignable")
	default:
		g.add(subject, atLeast, kind)
	}
}

func (g *goSurvey) members(named *types.Named) {
	name := g.names[named.Obj()]
	kind := g.typeParameters(named.TypeParams(), name)
	switch underlying := named.Underlying().(type) {
	case *types.Struct:
		kind += "struct"
		g.fields(name, named, underlying, map[*types.Struct]bool{})
	case *types.Interface:
		kind += "interface"
		var methods []string
		for method := range underlying.Methods() {
			methods = append(methods, method.Name())
		}
		// No program can implement an interface that has an unexported method, so such a one may grow.
		if !slices.ContainsFunc(methods, func(name string) bool { return !token.IsExported(name) }) {
			g.add(name+" requires", atMost, methods...)
		}
	default:
		kind += g.format(underlying, name)
	}
	g.add(name+" is", atLeast, kind)

	onValues := types.NewMethodSet(named)
	all := types.NewMethodSet(types.NewPointer(named))
	if types.IsInterface(named) {
		all = onValues
	}
	for selection := range all.Methods() {
		method := selection.Obj()
		if subject := name + "." + method.Name(); method.Exported() && g.wanted(subject) {
			g.add(subject, atLeast, g.format(selection.Type(), subject))
			if onValues.Lookup(nil, method.Name()) != nil {
				g.add(subject, atLeast, "callable on a value")
			}
		}
	}
}

// fields describes the fields that a struct gives to the named type: its own, and those of the structs that it embeds.
func (g *goSurvey) fields(name string, named *types.Named, structure *types.Struct, visited map[*types.Struct]bool) {
	visited[structure] = true
	// Sorted, so that the order of the fields does not decide what a type without a public name is called.
	fields := slices.Collect(structure.Fields())
	for _, field := range slices.SortedFunc(slices.Values(fields), func(a, b *types.Var) int { return cmp.Compare(a.Name(), b.Name()) }) {
		selected, index, _ := types.LookupFieldOrMethod(named, true, nil, field.Name())
		if subject := name + "." + field.Name(); field.Exported() && selected == field && g.wanted(subject) {
			g.add(subject, atLeast, append(wireKeys(field.Name(), structure.Tag(slices.Index(fields, field))), g.format(field.Type(), subject))...)
			if len(index) == 1 {
				g.add(subject, atLeast, "settable in a literal")
			}
		}
		inner := field.Type().Underlying()
		if pointer, ok := inner.(*types.Pointer); ok {
			inner = pointer.Elem().Underlying()
		}
		if embedded, ok := inner.(*types.Struct); ok && field.Embedded() && !visited[embedded] {
			g.fields(name, named, embedded, visited)
		}
	}
}

// wireKeys says how a tagged field is encoded. The CBOR library falls back on the json tag.
func wireKeys(field, tags string) (values []string) {
	tag := reflect.StructTag(tags)
	for encoding, text := range map[string]string{"json": tag.Get("json"), "cbor": cmp.Or(tag.Get("cbor"), tag.Get("json"))} {
		if text == "" || text == "-" {
			continue
		}
		parts := strings.Split(text, ",")
		options := slices.DeleteFunc(slices.Clone(parts[1:]), func(option string) bool { return option == "omitempty" || option == "omitzero" })
		values = append(values, encoding+":"+strings.Join(append([]string{cmp.Or(parts[0], field)}, options...), ","))
		if len(options) == len(parts)-1 {
			values = append(values, "always in "+encoding)
		}
	}
	return values
}

// format spells a type without aliases, and without the names of parameters. The type appears in the subject.
func (g *goSurvey) format(kind types.Type, subject string) string {
	list := func(tuple *types.Tuple, variadic bool) string {
		var parts []string
		for v := range tuple.Variables() {
			parts = append(parts, g.format(v.Type(), subject))
		}
		if variadic {
			parts[len(parts)-1] = "..." + strings.TrimPrefix(parts[len(parts)-1], "[]")
		}
		return "(" + strings.Join(parts, ", ") + ")"
	}
	var parts []string
	switch kind := types.Unalias(kind).(type) {
	case *types.Basic:
		return types.Typ[kind.Kind()].Name() // byte is uint8
	case *types.Named:
		for argument := range kind.TypeArgs().Types() {
			parts = append(parts, "["+g.format(argument, subject)+"]")
		}
		return g.name(kind, "typeof("+subject+")") + strings.Join(parts, "")
	case *types.TypeParam:
		return fmt.Sprint("T", kind.Index())
	case *types.Pointer:
		return "*" + g.format(kind.Elem(), subject)
	case *types.Slice:
		return "[]" + g.format(kind.Elem(), subject)
	case *types.Array:
		return fmt.Sprintf("[%d]%s", kind.Len(), g.format(kind.Elem(), subject))
	case *types.Map:
		return "map[" + g.format(kind.Key(), subject) + "]" + g.format(kind.Elem(), subject)
	case *types.Chan:
		return map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[kind.Dir()] + g.format(kind.Elem(), subject)
	case *types.Signature:
		signature := "func" + g.typeParameters(kind.TypeParams(), subject) + list(kind.Params(), kind.Variadic())
		return strings.TrimSuffix(signature+" "+list(kind.Results(), false), " ()")
	case *types.Struct:
		for field := range kind.Fields() {
			parts = append(parts, field.Name()+" "+g.format(field.Type(), subject))
		}
		return "struct{" + strings.Join(parts, "; ") + "}"
	case *types.Interface:
		if !kind.IsMethodSet() {
			return kind.String()
		}
		for method := range kind.Methods() {
			parts = append(parts, method.Name()+" "+g.format(method.Type(), subject))
		}
		return "interface{" + strings.Join(parts, "; ") + "}"
	default:
		return kind.String()
	}
}

func (g *goSurvey) typeParameters(list *types.TypeParamList, subject string) (text string) {
	for parameter := range list.TypeParams() {
		text += "[" + g.format(parameter.Constraint().Underlying(), subject) + "]"
	}
	return text
}

// samplePackages imports the packages of a table's row.
type samplePackages map[string]*types.Package

func (s samplePackages) Import(path string) (*types.Package, error) { return s[path], nil }

// describeSample compiles a package sdk from the source, which may use a fixed public package abi and a fixed internal one.
func describeSample(t *testing.T, source string) describer {
	packages := samplePackages{}
	for _, p := range [][2]string{
		{"abi", `package abi; type Message struct{ Text string }`},
		{"internal/driver", `package driver
			type Outcome string; const Sent Outcome = "sent"; func (Outcome) Final() bool
			type Effect string; const Executed Effect = "executed"
			type Invoked struct{ Outcome Effect; private int }`},
		{"sdk", fmt.Sprintf("package sdk; import (%q; %q); var (_ abi.Message; _ driver.Outcome); %s", modulePrefix+"abi", modulePrefix+"internal/driver", source)},
	} {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, p[0], p[1], 0)
		testenv.Check(t, err)
		config := types.Config{Importer: packages, IgnoreFuncBodies: true}
		packages[modulePrefix+p[0]], err = config.Check(modulePrefix+p[0], files, []*ast.File{file}, nil)
		testenv.Check(t, err)
	}
	return describeGo([]*types.Package{packages[modulePrefix+"abi"], packages[modulePrefix+"sdk"]})
}

func TestTheGoCheckerTellsBreakingFromHarmless(t *testing.T) {
	const (
		aliasedOutcome = `type Outcome = driver.Outcome; const Sent = driver.Sent`
		aliasedInvoked = `type Invoked = driver.Invoked; const Executed = driver.Executed`
	)
	tagged := func(tag string) string { return "type T struct{ A int `" + tag + "` }" }
	for _, c := range []struct{ name, before, after, breaks string }{
		{"parameters renamed", `func F(a int, g func(b int)) (c error)`, `func F(x int, y func(int)) error`, harmless},
		{"types spelled differently", `func F([]byte, any)`, `type b = uint8; func F([]b, interface{})`, harmless},
		{"type parameter renamed", `func F[A any](A) {}`, `func F[B any](B) {}`, harmless},
		{"additions", `type T struct{ A int }`, `type T struct{ B []int; A int }; func (T) M(); func F(); const C = 1`, harmless},
		{"earlier name added for a type", `type T int; func F(T)`, `type A int; type T = A; func F(A)`, harmless},
		{"unexported field removed", `type T struct{ a int }`, `type T struct{}`, harmless},
		{"function becomes a variable", `func F()`, `var F func()`, harmless},
		{"function removed", `func F()`, ``, "sdk.F"},
		{"parameter's type changed", `func F(int)`, `func F(int64)`, "sdk.F"},
		{"variadic becomes a slice", `func F(...int)`, `func F([]int)`, "sdk.F"},
		{"result added", `func F()`, `func F() error`, "sdk.F"},
		{"constraint narrowed", `func F[A any](A) {}`, `func F[A comparable](A) {}`, "sdk.F"},
		{"variable becomes a function", `var F func()`, `func F()`, "sdk.F"},
		{"constant's value changed", `const C = "a"`, `const C = "b"`, "sdk.C"},
		{"constant gains a type", `const C = 1`, `const C int = 1`, "sdk.C"},
		{"underlying type changed", `type T string`, `type T int`, "sdk.T is"},

		{"internal alias becomes an own type", aliasedOutcome, `type Outcome string; const Sent Outcome = "sent"; func (Outcome) Final() bool`, harmless},
		{"own type lacks a method", aliasedOutcome, `type Outcome string; const Sent Outcome = "sent"`, "sdk.Outcome.Final"},
		{"own constant differs", aliasedOutcome, `type Outcome string; const Sent Outcome = "ok"; func (Outcome) Final() bool`, "sdk.Sent"},
		{"nameless type gains a name", aliasedInvoked, `type E string; const Added, Executed E = "a", "executed"; type Invoked struct{ Outcome E }`, harmless},
		{"nameless type splits in two", aliasedInvoked, `type E string; const Executed = driver.Executed; type Invoked struct{ Outcome E }`, "sdk.Invoked.Outcome"},
		{"nameless type loses a field", `type t struct{ A int }; func F() t`, `type t struct{}; func F() t`, "typeof(sdk.F).A"},
		{"public alias becomes a copy", `type Message = abi.Message`, `type Message abi.Message`, "sdk.Message"},
		{"alias replaced by its target", `type Message = abi.Message; func F(Message)`, `type Message = abi.Message; func F(abi.Message)`, harmless},

		{"pointer receiver becomes a value", `type T int; func (*T) M()`, `type T int; func (T) M()`, harmless},
		{"value receiver becomes a pointer", `type T int; func (T) M()`, `type T int; func (*T) M()`, "sdk.T.M"},
		{"method moves to an embedded type", `type T struct{}; func (T) M()`, `type T struct{ u }; type u int; func (u) M()`, harmless},
		{"promoted field moves up", `type T struct{ *u }; type u struct{ A int; *u }`, `type T struct{ A int }`, harmless},
		{"promoted field removed", `type T struct{ u }; type u struct{ A int }`, `type T struct{ u }; type u struct{}`, "sdk.T.A"},
		{"field moves to an embedded type", `type T struct{ A int }`, `type T struct{ u }; type u struct{ A int }`, "sdk.T.A"},
		{"field's type changed", `type T struct{ A int }`, `type T struct{ A *int }`, "sdk.T.A"},
		{"interface gains a method", `type I interface{ A() }`, `type I interface{ A(); B() }`, "sdk.I requires"},
		{"interface loses a method", `type I interface{ A(); B() }`, `type I interface{ A() }`, "sdk.I.B"},
		{"sealed interface gains a method", `type I interface{ a() }`, `type I interface{ a(); B() }`, harmless},

		{"unrelated tag added", tagged(`json:"a"`), tagged(`json:"a" db:"b"`), harmless},
		{"key is always written", tagged(`json:"a,omitempty"`), tagged(`json:"a"`), harmless},
		{"key may be omitted", tagged(`json:"a"`), tagged(`json:"a,omitempty"`), "sdk.T.A"},
		{"key renamed", tagged(`json:"a"`), tagged(`json:"b"`), "sdk.T.A"},
		{"key renamed in CBOR", tagged(`json:"a"`), tagged(`json:"a" cbor:"b"`), "sdk.T.A"},
		{"number becomes quoted", tagged(`json:"a"`), tagged(`json:"a,string"`), "sdk.T.A"},
	} {
		t.Run(c.name, func(t *testing.T) { checkChange(t, describeSample(t, c.before), describeSample(t, c.after), c.breaks) })
	}
}
