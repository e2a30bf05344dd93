package pack

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// parts has a text by which each linked part is known in a module.
var parts = map[string]string{"http": "sdk.sendToHost", "slog": "sdk.hostHandler.Handle", "zones": "Europe/Berlin"}

func linkedParts(wasm []byte) string {
	names := slices.Sorted(maps.Keys(parts))
	return strings.Join(slices.DeleteFunc(names, func(name string) bool { return !bytes.Contains(wasm, []byte(parts[name])) }), " ")
}

// project writes a module with the SDK and a connector that runs one statement. change may alter its files first.
func project(t *testing.T, imported, statement string, change func(files map[string][]byte)) (dir string) {
	b := *testenv.Must(Bundled())(t)["webhook"]
	b.files = maps.Clone(b.files)
	b.files["own/main.go"] = []byte(`package main
		import ("` + imported + `"; "github.com/bulkhead-host/bulkhead/guests/sdk")
		func init() { sdk.Register(sdk.Connector{Timer: func(_ *sdk.Call, id string) (err error) { ` + statement + `; return err }}) }
		func main() {}`)
	if change != nil {
		change(b.files)
	}
	root := t.TempDir()
	testenv.Check(t, b.writeSource(root))
	return filepath.Join(root, "own")
}

func TestOnlyWhatIsUsedIsLinked(t *testing.T) {
	for _, test := range [][3]string{
		{"time", "_, err = time.Parse(time.RFC3339, id)", ""},
		{"time", "_, err = time.LoadLocation(id)", "zones"},
		{"log/slog", "slog.Info(id)", "slog"},
		{"net/http", "_, err = http.Get(id)", "http"},
	} {
		if got := linkedParts(testenv.Must(compile(t.Context(), project(t, test[0], test[1], nil)))(t)); got != test[2] {
			t.Errorf("%s links %q, want %q", test[1], got, test[2])
		}
	}
}

func TestAModuleThatUsesNoPartIsWhatGoBuildMakes(t *testing.T) {
	dir := project(t, "time", "_, err = time.Parse(time.RFC3339, id)", nil)
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-buildmode=c-shared", "-o", "plain.wasm", ".")
	build.Dir, build.Env = dir, append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
	testenv.Check(t, build.Run())
	if !bytes.Equal(testenv.Must(compile(t.Context(), dir))(t), testenv.Must(os.ReadFile(filepath.Join(dir, "plain.wasm")))(t)) {
		t.Error("the modules differ")
	}
}

func TestAnEarlierCopyOfTheSDKGetsNetHTTPAndIsNotChanged(t *testing.T) {
	dir := project(t, "net/http", "_, err = http.Get(id)", func(files map[string][]byte) {
		maps.DeleteFunc(files, func(name string, _ []byte) bool { return strings.Contains(name, "/linked_") })
		const exports = "guests/sdk/exports_wasip1.go"
		files[exports] = bytes.ReplaceAll(files[exports], []byte("serveCall"), []byte("earlierName"))
	})
	list := func() (files []string) {
		testenv.Check(t, filepath.WalkDir(filepath.Dir(dir), func(name string, entry fs.DirEntry, err error) error {
			files = append(files, name, testenv.Must(entry.Info())(t).ModTime().String())
			return err
		}))
		return files
	}
	before := list()
	if got := linkedParts(testenv.Must(compile(t.Context(), dir))(t)); got != "http" || !slices.Equal(list(), before) {
		t.Errorf("it links %q; the folder is unchanged: %v", got, slices.Equal(list(), before))
	}
}

// The go command keeps a toolchain that it has downloaded in the module cache, where it refuses overlays.
func TestAToolchainInTheModuleCache(t *testing.T) {
	settings := strings.Split(string(testenv.Must(exec.Command("go", "env", "GOROOT", "GOMODCACHE").Output())(t)), "\n")
	cache := t.TempDir()
	for _, entry := range testenv.Must(os.ReadDir(settings[1]))(t) {
		testenv.Check(t, os.Symlink(filepath.Join(settings[1], entry.Name()), filepath.Join(cache, entry.Name())))
	}
	root := filepath.Join(cache, "toolchain")
	testenv.Check(t, os.Symlink(settings[0], root))
	dir := project(t, "net/http", "_, err = http.Get(id)", nil)
	if got := linkedParts(testenv.Must(compile(t.Context(), dir, "GOMODCACHE="+cache, "GOROOT="+root, "GOTOOLCHAIN=local"))(t)); got != "http" {
		t.Errorf("it links %q", got)
	}
}

func TestTheAuthorsBuildTagsStay(t *testing.T) {
	dir := project(t, "log/slog", "slog.Info(edition)", func(files map[string][]byte) {
		files["own/edition.go"] = []byte("//go:build own\n\npackage main\n\nconst edition = \"own\"\n")
	})
	if got := linkedParts(testenv.Must(compile(t.Context(), dir, "GOFLAGS=-tags=own"))(t)); got != "slog" {
		t.Errorf("it links %q", got)
	}
}
