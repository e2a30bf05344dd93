package runtime

import (
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"
)

const module = "github.com/bulkhead-host/bulkhead/"

// layers reads the manual's table: the row of each package, counted from the top.
func layers(t *testing.T) map[string]int {
	page, err := os.ReadFile("../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "## Layers")
	table, _, _ = strings.Cut(table, "\n## ")
	rows := map[string]int{}
	for row, cell := range regexp.MustCompile("(?m)^\\| `[^|]*").FindAllString(table, -1) {
		folder := ""
		for _, name := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(cell, -1) {
			if strings.HasSuffix(name[1], "/") {
				folder = name[1]
			} else {
				rows[folder+name[1]] = row
			}
		}
	}
	return rows
}

func TestImportsFollowTheManualsLayers(t *testing.T) {
	rows := layers(t)
	// A package lies in the row of the nearest folder that the table names.
	rowOf := func(name string) (int, bool) {
		for ; name != "." && name != "runtime"; name = path.Dir(name) {
			if row, found := rows[name]; found {
				return row, true
			}
		}
		return 0, false
	}
	list, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{ne .Doc ""}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	forTests := regexp.MustCompile(`^docs/|^guests/internal/|^runtime$|^runtime/testsupport/|test$`)
	for line := range strings.Lines(string(list)) {
		fields := strings.Fields(line)
		name := strings.TrimPrefix(fields[0], module)
		if fields[1] != "true" {
			t.Errorf("%s has no package comment", name)
		}
		if _, named := rows[name]; !named && forTests.MatchString(name) {
			continue
		}
		row, found := rowOf(name)
		if !found {
			t.Errorf("%s is not in the table", name)
		}
		for _, imported := range fields[2:] {
			if other, found := rowOf(strings.TrimPrefix(imported, module)); found && other < row {
				t.Errorf("%s imports %s, which lies above it", name, imported)
			}
		}
	}
}
