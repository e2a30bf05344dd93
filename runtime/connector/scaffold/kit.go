package scaffold

import (
	_ "embed"
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests"
	"github.com/bulkhead-host/bulkhead/runtime"
)

const modulePath = "github.com/bulkhead-host/bulkhead"

// The kit's module files. `go test ./runtime/connector/scaffold -update` writes them from the root's.
var (
	//go:embed kit.mod
	kitMod []byte
	//go:embed kit.sum
	kitSum []byte
)

// sources are by their folder at the top of the module.
var sources = map[string]fs.FS{"abi": abi.Source, "guests": guests.Source, "runtime": runtime.Source}

// kit is a copy of some of this module's packages.
type kit struct {
	files map[string][]byte
	seen  map[string]bool
}

// kitFiles returns the SDK and the test kit, with every package that they import on any system.
func kitFiles() (map[string][]byte, error) {
	k := kit{files: map[string][]byte{"go.mod": kitMod}, seen: map[string]bool{}}
	err := fs.WalkDir(guests.Source, "sdk", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		return k.add("guests/" + name)
	})
	if err != nil {
		return nil, err
	}
	return k.files, k.add("runtime/connectortest")
}

func (k kit) add(dir string) error {
	if k.seen[dir] {
		return nil
	}
	k.seen[dir] = true
	top, below, _ := strings.Cut(dir, "/")
	source := sources[top]
	if source == nil {
		return fmt.Errorf("the kit imports %s, whose source is not embedded", dir)
	}
	entries, err := fs.ReadDir(source, path.Clean(below))
	if err != nil {
		return fmt.Errorf("the kit imports %s, whose source is not embedded: %w", dir, err)
	}
	for _, entry := range entries {
		if entry.IsDir() || strings.HasSuffix(entry.Name(), "_test.go") {
			continue
		}
		name := path.Join(dir, entry.Name())
		if k.files[name], err = fs.ReadFile(source, path.Join(below, entry.Name())); err == nil {
			err = k.addImports(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (k kit) addImports(name string) error {
	if path.Ext(name) != ".go" {
		return nil
	}
	file, err := parser.ParseFile(token.NewFileSet(), name, k.files[name], parser.ImportsOnly)
	if err != nil {
		return err
	}
	for _, spec := range file.Imports {
		if dir, own := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), modulePath+"/"); own {
			if err := k.add(dir); err != nil {
				return err
			}
		}
	}
	return nil
}
