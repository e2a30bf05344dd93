package control

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var rewrite = flag.Bool("rewrite", false, "write the table of controls into docs/controls.md")

func TestTheReferencePageIsMadeFromTheTable(t *testing.T) {
	const page = "../../../docs/controls.md"
	generated := "| Control | Arguments | Authority | Approval | Effect |\n| --- | --- | --- | --- | --- |\n"
	for i, tool := range New(Config{}).Tools() {
		var schema struct {
			Properties map[string]any
			Required   []string
		}
		if err := json.Unmarshal(tool.Schema, &schema); err != nil {
			t.Fatal(err)
		}
		var arguments []string
		for _, name := range slices.Sorted(maps.Keys(schema.Properties)) {
			arguments = append(arguments, "`"+name+map[bool]string{false: "?"}[slices.Contains(schema.Required, name)]+"`")
		}
		generated += fmt.Sprintf("| `%s` | %s | %s | %s | %s |\n", tool.Name, strings.Join(arguments, ", "), tool.MinRank, table[i].approval, tool.Description)
	}
	text, err := os.ReadFile(page)
	current := regexp.MustCompile(`(?m)^\| Control \|.*\n(\|.*\n)*`).ReplaceAllLiteral(text, []byte(generated))
	if *rewrite && err == nil {
		err = os.WriteFile(page, current, 0o644)
	} else if !strings.Contains(string(text), generated) {
		t.Error("the page differs from the table; run this test with -rewrite")
	}
	if err != nil {
		t.Fatal(err)
	}
}
