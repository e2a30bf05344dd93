package scaffold

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var update = flag.Bool("update", false, "write kit.mod and kit.sum from the root's module files")

func goIn(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	var problems bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &problems
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %s: %v\n%s%s", strings.Join(args, " "), err, output, &problems)
	}
	return string(output)
}

// listKit applies a `go list` format to every package that the kit needs, on each system that it is for.
func listKit(t *testing.T, format string) (lines []string) {
	for _, system := range []string{"linux", "darwin"} {
		list := goIn(t, "../../..", []string{"GOOS=" + system}, "list", "-deps", "-f", format, "./guests/sdk/...", "./runtime/connectortest")
		lines = append(lines, strings.Split(list, "\n")...)
	}
	slices.Sort(lines)
	return slices.DeleteFunc(slices.Compact(lines), func(line string) bool { return line == "" })
}

func TestTheKitHasTheRootsDependencies(t *testing.T) {
	modules := listKit(t, "{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}{{end}}{{end}}")
	language := regexp.MustCompile(`(?m)^go .*`).Find(testenv.Must(os.ReadFile("../../../go.mod"))(t))
	mod := fmt.Appendf(nil, "module %s\n\n%s\n\nrequire (\n\t%s\n)\n", modulePath, language, strings.Join(modules, "\n\t"))
	var sum []byte
	for line := range strings.Lines(string(testenv.Must(os.ReadFile("../../../go.sum"))(t))) {
		if module, _, _ := strings.Cut(line, " h1:"); slices.Contains(modules, strings.TrimSuffix(module, "/go.mod")) {
			sum = append(sum, line...)
		}
	}
	for name, want := range map[string][]byte{"kit.mod": mod, "kit.sum": sum} {
		if *update {
			testenv.Check(t, os.WriteFile(name, want, 0o644))
		} else if !bytes.Equal(testenv.Must(os.ReadFile(name))(t), want) {
			t.Errorf("%s is out of date; run `go test ./runtime/connector/scaffold -run Dependencies -update`", name)
		}
	}
}

func TestTheKitHasEveryFileThatItNeeds(t *testing.T) {
	files := testenv.Must(kitFiles())(t)
	const format = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.ImportPath}}/{{.}}{{"\n"}}{{end}}` +
		`{{if ne .Name "guests"}}{{range .EmbedFiles}}{{$.ImportPath}}/{{.}}{{"\n"}}{{end}}{{end}}{{end}}`
	needed := listKit(t, format)
	for _, name := range needed {
		if name = strings.TrimPrefix(name, modulePath+"/"); files[name] == nil && !strings.HasSuffix(name, "_test.go") {
			t.Errorf("the kit lacks %s", name)
		}
	}
	if len(needed) == 0 || files["runtime/internal/store/postgres/postgres.go"] != nil {
		t.Errorf("the kit has %d files, and needs %d", len(files), len(needed))
	}
}

// The tutorial's test does the same for a channel, through the binary.
func TestAToolsConnectorPassesItsTestWithNoLookUp(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "my connector")
	testenv.Check(t, Write(dir, "log", Tools))
	if output := goIn(t, dir, []string{"GOPROXY=off", "GOWORK=off"}, "test", "-v", "./..."); !strings.Contains(output, "--- PASS") {
		t.Errorf("no test ran:\n%s", output)
	}
}

func TestAConnectorIsShort(t *testing.T) {
	for _, kind := range []Kind{Channel, Tools} {
		if lines := bytes.Count(testenv.Must(project("hello", kind))(t)["main.go"], []byte("\n")); lines == 0 || lines >= 50 {
			t.Errorf("%s has %d lines", kind, lines)
		}
	}
}

func TestNothingIsOverwritten(t *testing.T) {
	dir := t.TempDir()
	testenv.Check(t, os.Mkdir(filepath.Join(dir, ".git"), 0o700))
	if err := Write(dir, "2 fast", Channel); err == nil || !strings.Contains(err.Error(), "--id") || len(testenv.Must(os.ReadDir(dir))(t)) != 1 {
		t.Errorf("with a bad id: %v", err)
	}
	testenv.Check(t, Write(dir, "first", Channel))
	if err := Write(dir, "second", Channel); err == nil || !bytes.Contains(testenv.Must(os.ReadFile(filepath.Join(dir, "connector.json")))(t), []byte(`"first"`)) {
		t.Errorf("a second time: %v", err)
	}
}
