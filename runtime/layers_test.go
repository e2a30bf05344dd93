package runtime

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const module = "github.com/bulkhead-host/bulkhead/"

// goPackage is a package as `go list` describes it, without its test files. This module's paths have lost its prefix.
type goPackage struct {
	ImportPath, Doc string
	Imports, Deps   []string
}

func listPackages(t *testing.T) (all []goPackage) {
	list := testenv.Must(exec.CommandContext(t.Context(), "go", "list", "-json=ImportPath,Doc,Imports,Deps", module+"...").Output())(t)
	list = bytes.ReplaceAll(list, []byte(module), []byte("./"))
	for decoder := json.NewDecoder(bytes.NewReader(list)); decoder.More(); {
		var p goPackage
		testenv.Check(t, decoder.Decode(&p))
		all = append(all, p)
	}
	return all
}

// forTests matches the packages that exist for tests or as examples.
var forTests = regexp.MustCompile(`^\./(docs/|guests/internal/|runtime/testsupport/|.*test$)`)

func manualSection(t *testing.T, start, end string) string {
	_, rest, found := strings.Cut(string(testenv.Must(os.ReadFile("../docs/architecture.md"))(t)), start)
	if !found {
		t.Fatalf("the architecture page has no %q", start)
	}
	section, _, _ := strings.Cut(rest, end)
	return section
}

// layers maps each folder in the manual's table to its row, counted from the top.
type layers map[string]int

func readLayers(t *testing.T) layers {
	rows := layers{}
	for row, cell := range regexp.MustCompile("(?m)^\\| `[^|]*").FindAllString(manualSection(t, "## Layers", "\n## "), -1) {
		for _, name := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(cell, -1) {
			rows["./"+name[1]] = row
		}
	}
	return rows
}

// folderOf returns the nearest folder of the table that holds a package, or "".
func (l layers) folderOf(name string) string {
	for ; strings.HasPrefix(name, "./") && name != "./."; name = "./" + path.Dir(name) {
		if _, found := l[name]; found {
			return name
		}
	}
	return ""
}

func TestImportsFollowTheManualsLayers(t *testing.T) {
	rows := readLayers(t)
	for _, p := range listPackages(t) {
		if p.Doc == "" {
			t.Errorf("%s has no package comment", p.ImportPath)
		}
		// Package runtime only embeds source files.
		if _, named := rows[p.ImportPath]; !named && forTests.MatchString(p.ImportPath) || p.ImportPath == "./runtime" {
			continue
		}
		own := rows.folderOf(p.ImportPath)
		if own == "" {
			t.Errorf("%s is not in the table", p.ImportPath)
		}
		for _, imported := range p.Imports {
			if other := rows.folderOf(imported); other != "" && other != own && rows[other] <= rows[own] {
				t.Errorf("%s imports %s, which is not in a lower row", p.ImportPath, imported)
			}
		}
	}
}

func TestTheTrustedCodeImportsNoFeatureAndNoDatabase(t *testing.T) {
	allowed := regexp.MustCompile(`^\./(abi|runtime/(fault|strictjson|internal/textfile|internal/trust/.*))$`)
	database := regexp.MustCompile(`^(database/sql|github.com/lib/pq|github.com/jmoiron/sqlx)`)
	trusted := slices.DeleteFunc(listPackages(t), func(p goPackage) bool { return !strings.HasPrefix(p.ImportPath, "./runtime/internal/trust/") })
	if len(trusted) == 0 {
		t.Fatal("found no trusted package")
	}
	for _, p := range trusted {
		for _, dependency := range p.Deps {
			if strings.HasPrefix(dependency, "./") && !allowed.MatchString(dependency) || database.MatchString(dependency) {
				t.Errorf("%s depends on %s", p.ImportPath, dependency)
			}
		}
	}
}

func TestTheBinaryHoldsNoTestCode(t *testing.T) {
	all := listPackages(t)
	binary := all[slices.IndexFunc(all, func(p goPackage) bool { return p.ImportPath == "./cmd/bulkhead" })]
	// The model providers' SDKs only judge our requests in tests. Each would slow every first start.
	judges := regexp.MustCompile(`^github.com/.*(anthropic|openai)`)
	for _, dependency := range binary.Deps {
		if forTests.MatchString(dependency) || judges.MatchString(dependency) {
			t.Errorf("the binary depends on %s", dependency)
		}
	}
}

func TestTheDiagramNamesEveryFolder(t *testing.T) {
	var drawn, folders []string
	for _, match := range regexp.MustCompile(`(?m)(?:^|\s)(\w+)/`).FindAllStringSubmatch(manualSection(t, "```text", "```"), -1) {
		drawn = append(drawn, match[1])
	}
	for _, entry := range testenv.Must(os.ReadDir("."))(t) {
		if entry.IsDir() {
			folders = append(folders, entry.Name())
		}
	}
	if drawn = slices.Compact(slices.Sorted(slices.Values(drawn))); !slices.Equal(drawn, folders) {
		t.Errorf("the diagram has %q, and runtime has %q", drawn, folders)
	}
}

func TestThePathsNameRealFunctions(t *testing.T) {
	steps := regexp.MustCompile("(?m)^\\| \\d \\| `(\\S+)`: ([^|]*)").FindAllStringSubmatch(manualSection(t, "## From a webhook", "## Reasons"), -1)
	if len(steps) == 0 {
		t.Fatal("found no steps")
	}
	for _, step := range steps {
		file := strings.NewReplacer("trust/", "internal/trust/", "admin/", "../admin/").Replace(step[1])
		source := testenv.Must(os.ReadFile(file))(t)
		for _, name := range regexp.MustCompile(`\w+`).FindAllString(step[2], -1) {
			if !regexp.MustCompile(`(?m)^func (\(.*?\) )?` + name + `\(`).Match(source) {
				t.Errorf("%s has no function %s", step[1], name)
			}
		}
	}
}
