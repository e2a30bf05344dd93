package drive

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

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
	f := &fixture{t: t, config: Config{Remote: t.TempDir()}, job: Job{Folder: "folder", StateDir: t.TempDir()}}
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

func (f *fixture) sync() Result {
	f.t.Helper()
	result, err := f.config.Sync(f.t.Context(), f.job)
	if err != nil {
		log, _ := os.ReadFile(filepath.Join(f.job.StateDir, "rclone.log"))
		f.t.Fatalf("%v\n%s", err, log)
	}
	return result
}

// checkFiles fails the test unless dir has exactly these regular files.
func (f *fixture) checkFiles(dir string, parts ...files) {
	f.t.Helper()
	got, want := files{}, files{}
	for _, part := range parts {
		maps.Copy(want, part)
	}
	testenv.Check(f.t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || dir == f.remote && name == marker {
			return err
		}
		text, err := os.ReadFile(filepath.Join(dir, name))
		got[name] = string(text)
		return err
	}))
	if !maps.Equal(got, want) {
		f.t.Fatalf("%s holds\n%v, want\n%v", filepath.Base(dir), got, want)
	}
}

func (f *fixture) checkBoth(want files) {
	f.t.Helper()
	f.checkFiles(f.local, want)
	f.checkFiles(f.remote, want)
}
