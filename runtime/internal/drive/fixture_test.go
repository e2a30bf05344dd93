package drive

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const savedSecret = "saved-by-the-host"

type files map[string]string

// fixture has a local folder in place of Drive.
type fixture struct {
	t             *testing.T
	config        Config
	job           Job
	local, remote string
}

func setup(t *testing.T) *fixture {
	testenv.Program(t, "rclone")
	t.Parallel()
	f := &fixture{t: t, config: Config{Remote: t.TempDir()}, job: Job{
		Folder: "folder", StateDir: t.TempDir(), Place: "here", Pairing: "first", Secrets: guard.New(savedSecret),
		Reserve: func(int64, int64) error { return nil }, CheckFree: func(int64) error { return nil },
	}}
	f.remote = filepath.Join(f.config.Remote, "folder")
	testenv.Check(t, os.Mkdir(f.remote, 0o755))
	f.newWorkspace()
	return f
}

func (f *fixture) newWorkspace() {
	f.local = f.t.TempDir()
	root, err := os.OpenRoot(f.local)
	testenv.Check(f.t, err)
	f.t.Cleanup(func() { root.Close() })
	f.job.Workspace = root
}

// write saves each file, or removes it if its text is empty.
func (f *fixture) write(dir string, changes files) {
	f.t.Helper()
	for name, text := range changes {
		name = filepath.Join(dir, name)
		if text == "" {
			testenv.Check(f.t, os.Remove(name))
			continue
		}
		testenv.Check(f.t, os.MkdirAll(filepath.Dir(name), 0o755))
		testenv.Check(f.t, os.WriteFile(name, []byte(text), 0o644))
	}
}

// try runs one pass.
func (f *fixture) try(ctx context.Context, answer *Answer) (Result, error) {
	job := f.job
	job.Answer = answer
	result, err := f.config.Sync(ctx, job)
	f.job.Serial = result.Serial
	return result, err
}

func (f *fixture) pass(answer *Answer) Result {
	f.t.Helper()
	result, err := f.try(f.t.Context(), answer)
	if err != nil {
		log, _ := os.ReadFile(filepath.Join(f.job.StateDir, "rclone.log"))
		f.t.Fatalf("%v\n%s", err, log)
	}
	return result
}

// sync runs a pass, and confirms a new pairing.
func (f *fixture) sync() Result {
	f.t.Helper()
	result := f.pass(nil)
	if result.Preview != nil && result.Preview.Reason == NewPairing {
		return f.pass(&Answer{Preview: result.Preview.ID})
	}
	return result
}

// read returns the regular files below dir.
func (f *fixture) read(dir string) files {
	f.t.Helper()
	got := files{}
	testenv.Check(f.t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		text, err := os.ReadFile(filepath.Join(dir, name))
		got[name] = string(text)
		return err
	}))
	return got
}

// trash returns the content of each file in the trash, sorted.
func (f *fixture) trash() (contents []string) {
	for _, trashed := range testenv.Must(ListTrash(f.job.StateDir))(f.t) {
		contents = append(contents, string(testenv.Must(os.ReadFile(filepath.Join(f.job.StateDir, trashDir, trashed.ID)))(f.t)))
	}
	slices.Sort(contents)
	return contents
}

// checkFiles fails the test unless dir has exactly these regular files.
func (f *fixture) checkFiles(dir string, parts ...files) {
	f.t.Helper()
	got, want := f.read(dir), files{}
	for _, part := range parts {
		maps.Copy(want, part)
	}
	if !maps.Equal(got, want) {
		f.t.Fatalf("%s holds\n%v, want\n%v", filepath.Base(dir), got, want)
	}
}

func (f *fixture) checkBoth(want files) {
	f.t.Helper()
	f.checkFiles(f.local, want)
	f.checkFiles(f.remote, want)
}
