package sdk

import (
	"go/ast"
	"go/doc"
	"go/doc/comment"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// parseDir returns the files that a package has outside WebAssembly and outside tests.
func parseDir(t *testing.T, positions *token.FileSet, dir string) (files []*ast.File) {
	names, err := filepath.Glob(filepath.Join(dir, "*.go"))
	testenv.Check(t, err)
	for _, name := range names {
		if !strings.HasSuffix(name, "_test.go") && !strings.HasSuffix(name, "_wasip1.go") {
			file, err := parser.ParseFile(positions, name, nil, parser.ParseComments)
			testenv.Check(t, err)
			files = append(files, file)
		}
	}
	return files
}

var fieldItem = regexp.MustCompile(`^(\w+) \((\S+)\):\s+\S`)

// listedFields returns the type of each field that a comment lists as "Name (type): meaning".
func listedFields(text string) map[string]string {
	fields := map[string]string{}
	for _, block := range new(comment.Parser).Parse(text).Content {
		if list, ok := block.(*comment.List); ok {
			for _, item := range list.Items {
				if match := fieldItem.FindSubmatch(new(comment.Printer).Comment(&comment.Doc{Content: item.Content})); match != nil {
					fields[string(match[1])] = string(match[2])
				}
			}
		}
	}
	return fields
}

// go doc shows no fields for an alias, so its comment must list exactly those of the aliased type.
func TestTheDocumentationListsEveryFieldOfAnAlias(t *testing.T) {
	aliases, positions := 0, token.NewFileSet()
	config := types.Config{Importer: importer.ForCompiler(positions, "source", nil), IgnoreFuncBodies: true}
	for _, dir := range []string{".", "jsonapi", "markdown"} {
		files := parseDir(t, positions, dir)
		checked, err := config.Check(dir, positions, files, nil)
		testenv.Check(t, err)
		documented, err := doc.NewFromFiles(positions, files, dir)
		testenv.Check(t, err)

		for _, declared := range documented.Types {
			name := checked.Scope().Lookup(declared.Name).(*types.TypeName)
			fields, isStruct := name.Type().Underlying().(*types.Struct)
			if !name.IsAlias() || !isStruct {
				continue
			}
			aliases++
			listed := listedFields(declared.Doc)
			for field := range fields.Fields() {
				if !field.Exported() {
					continue
				}
				// Qualified names are written bare, so each must be one that this package documents too.
				want := types.TypeString(field.Type(), func(*types.Package) string { return "" })
				if listed[field.Name()] != want {
					t.Errorf(`the comment of %s lacks the item "%s (%s): its meaning"`, declared.Name, field.Name(), want)
				}
				if element := strings.TrimLeft(want, "*[]"); token.IsExported(element) && checked.Scope().Lookup(element) == nil {
					t.Errorf("%s.%s has the type %s, for which there is no alias", declared.Name, field.Name(), element)
				}
				delete(listed, field.Name())
			}
			if len(listed) > 0 {
				t.Errorf("the comment of %s lists fields that it does not have: %v", declared.Name, slices.Sorted(maps.Keys(listed)))
			}
		}
	}
	if aliases == 0 {
		t.Error("no alias was found")
	}
}
