package route

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestTheManualListsEveryKeyOfAToolSource(t *testing.T) {
	manual := string(testenv.Must(os.ReadFile("../../docs/agent-setup.md"))(t))
	_, table, _ := strings.Cut(manual, "| Key of a `tool_sources` entry |")
	table, _, _ = strings.Cut(table, "\n\n")
	example, required := ToolSource{}, map[string]bool{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\| `(.+?)` \\| (.+)$").FindAllStringSubmatch(table, -1) {
		example[row[1]], required[row[1]] = json.RawMessage(row[2]), strings.HasPrefix(row[3], "Required.")
	}
	if listed, known := slices.Sorted(maps.Keys(example)), slices.Sorted(maps.Keys(new(Source).fields())); !slices.Equal(listed, known) {
		t.Fatalf("docs/agent-setup.md lists %q, and a source has %q", listed, known)
	}
	for _, dropped := range append(slices.Collect(maps.Keys(example)), "") {
		var v validator
		source := maps.Clone(example)
		delete(source, dropped)
		if v.source("source", source); (v.err != nil) != required[dropped] {
			t.Errorf("the manual's examples without %q: %v", dropped, v.err)
		}
	}
}
