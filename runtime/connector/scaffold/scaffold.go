// Package scaffold writes a new Go connector, with a passing test. Start at Write.
//
// It copies the SDK and the test kit, together called the kit, into the connector's folder from
// source embedded in the binary, and points the connector's go.mod at that copy. An author's build
// therefore matches the host, and never downloads Bulkhead's module.
package scaffold

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests"
	"github.com/bulkhead-host/bulkhead/runtime"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// The underscore keeps the go command from treating the templates as packages of this module.
//
//go:embed _templates
var templates embed.FS

// Kind is what a new connector does.
type Kind string

// The kinds.
const (
	Channel Kind = "channel"
	Tools   Kind = "tools"
)

// KitDir is the folder of a new connector that holds the SDK and the test kit.
const KitDir = ".bulkhead"

// Write makes a connector in dir, which must be new or hold only hidden files, such as .git.
func Write(dir, id string, kind Kind) error {
	files, err := project(id, kind)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return !strings.HasPrefix(e.Name(), ".") || e.Name() == KitDir }) {
		return fmt.Errorf("%s is not empty; name a new or empty folder", dir)
	}
	for name, data := range files {
		file := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(file, data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// project returns a new connector's files, by path.
func project(id string, kind Kind) (map[string][]byte, error) {
	kit, err := kitFiles()
	if err != nil {
		return nil, err
	}
	// The "connectors/" prefix keeps an id such as "log" from clashing with a standard package.
	_, requirements, _ := bytes.Cut(kitMod, []byte("\n"))
	mod := fmt.Appendf(nil, "module connectors/%s\n%s\nrequire %s v0.0.0\n\nreplace %[3]s => ./%s\n", strings.TrimRight(id, "."), requirements, modulePath, KitDir)
	files := map[string][]byte{"go.mod": mod, "go.sum": kitSum}
	for name, data := range kit {
		files[path.Join(KitDir, name)] = data
	}
	for _, name := range []string{"main.go", "main_test.go", pack.ManifestFile} {
		if files[name], err = templates.ReadFile(path.Join("_templates", string(kind), name)); err != nil {
			return nil, err
		}
	}
	files[pack.ManifestFile] = bytes.ReplaceAll(files[pack.ManifestFile], []byte(`"hello"`), fmt.Appendf(nil, "%q", id))
	if _, err := manifest.FromJSON(files[pack.ManifestFile]); err != nil {
		return nil, fmt.Errorf("%q cannot be a connector's id, so give one with --id: %w", id, err)
	}
	return files, nil
}

const modulePath = "github.com/bulkhead-host/bulkhead"

// The kit's go.mod and go.sum. `go test ./runtime/connector/scaffold -update` generates them from
// the repository's.
var (
	//go:embed kit.mod
	kitMod []byte
	//go:embed kit.sum
	kitSum []byte
)

// sources holds the embedded source, by top-level folder.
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
