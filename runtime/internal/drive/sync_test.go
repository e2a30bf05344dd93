package drive

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestChangesGoBothWays(t *testing.T) {
	f := setup(t)
	if first := f.sync(); !first.Resynced || first.Files != 0 {
		t.Errorf("%+v", first)
	}
	f.write(f.local, files{"up/Bericht für Q1.txt": "one"})
	f.write(f.remote, files{"down/deep/b": "two"})
	f.sync()
	f.checkBoth(files{"up/Bericht für Q1.txt": "one", "down/deep/b": "two"})
	f.write(f.remote, files{"up/Bericht für Q1.txt": "ONE"})
	f.write(f.local, files{"down/deep/b": "TWO"})
	f.sync()
	f.checkBoth(files{"up/Bericht für Q1.txt": "ONE", "down/deep/b": "TWO"})
	f.write(f.remote, files{"up/Bericht für Q1.txt": ""})
	f.write(f.local, files{"down/deep/b": "", "c": "three"})
	if later := f.sync(); later.Resynced || later.Files != 1 || later.Skipped != 0 {
		t.Errorf("%+v", later)
	}
	f.checkBoth(files{"c": "three"})
}

func TestConflictsKeepBothSides(t *testing.T) {
	f := setup(t)
	f.write(f.local, files{"a.txt": "ours", "same": "same", "kept": "old"})
	f.write(f.remote, files{"a.txt": "theirs", "same": "same"})
	f.sync()
	f.checkBoth(files{"a.txt": "ours", "a.conflict1.txt": "theirs", "same": "same", "kept": "old"})
	f.write(f.local, files{"a.txt": "ours again", "kept": ""})
	f.write(f.remote, files{"a.txt": "theirs again", "kept": "edited"})
	f.sync()
	f.checkBoth(files{"a.txt": "ours again", "a.conflict1.txt": "theirs", "a.conflict2.txt": "theirs again", "same": "same", "kept": "edited"})
}

func TestExcludedFilesStayPut(t *testing.T) {
	for _, direction := range []string{"up", "down"} {
		t.Run(direction, func(t *testing.T) {
			f := setup(t)
			from, to := f.local, f.remote
			ignore := map[string]files{f.local: {".driveignore": "\ufeff# mine\r\n*.log\r\nbuild/\r\n/top\r\ndocs/**/draft-[0-9]?\r\n{a}\r\n!keep.log\r\n"}}
			if direction == "down" {
				from, to = to, from
			}
			private, shared := files{}, files{"sub/top": "x", "environment": "x", "builder/a": "x", "docs/draft-xy": "x"}
			for name := range strings.FieldsSeq(`INSTRUCTIONS.md memory.md .env sub/.env.local tls.pem sub/a.KEY id_ed25519 .ssh/config
				.git/config sub/node_modules/a/b.js sub/.driveignore keep.log sub/build/out top docs/draft-1a docs/a/b/draft-2b {a}`) {
				private[name] = "private"
			}
			f.write(f.local, ignore[f.local])
			f.write(from, private)
			f.write(from, shared)
			for range 2 {
				if got := f.sync(); got.Files != len(shared) || len(got.Notes) != 1 {
					t.Errorf("%+v", got)
				}
				f.checkFiles(from, private, shared, ignore[from])
				f.checkFiles(to, shared, ignore[to])
			}
		})
	}
}

func TestANewRuleDeletesNothing(t *testing.T) {
	f := setup(t)
	f.write(f.local, files{"a.log": "old", "b": "old"})
	f.sync()
	f.write(f.local, files{".driveignore": "*.log", "a.log": "secret", "b": "newer"})
	if got := f.sync().Stayed; len(got) != 2 || got[0].Reason != Ignored {
		t.Errorf("%+v", got)
	}
	f.checkFiles(f.local, files{".driveignore": "*.log", "a.log": "secret", "b": "newer"})
	f.checkFiles(f.remote, files{"a.log": "old", "b": "newer"})
}

func TestSymlinksAreNeitherCopiedNorFollowed(t *testing.T) {
	f := setup(t)
	outside := t.TempDir()
	f.write(outside, files{"secret": "host's"})
	f.write(f.local, files{"swapped/secret": "plain", ".git/config": "own"})
	f.sync()
	testenv.Check(t, os.RemoveAll(filepath.Join(f.local, "swapped")))
	for name, target := range map[string]string{"swapped": outside, "dir": outside, "file": outside + "/secret", "inner": ".git"} {
		testenv.Check(t, os.Symlink(target, filepath.Join(f.local, name)))
	}
	testenv.Check(t, os.Symlink(outside, filepath.Join(f.remote, "theirs")))
	testenv.Check(t, syscall.Mkfifo(filepath.Join(f.local, "pipe"), 0o644))
	planted := files{"dir/secret": "planted", "dir/new": "planted", "file": "planted", "inner/config": "planted", "pipe": "planted"}
	f.write(f.remote, planted)
	f.sync()
	f.checkFiles(outside, files{"secret": "host's"})
	f.checkFiles(f.local, files{".git/config": "own"})
	f.checkFiles(f.remote, planted, files{"swapped/secret": "plain"})
	if _, err := os.Lstat(filepath.Join(f.local, "theirs")); err == nil {
		t.Error("a symlink came down")
	}
}

func TestOtherEndsOrLostStateDeleteNothing(t *testing.T) {
	f := setup(t)
	want := files{"a": "text"}
	f.write(f.local, want)
	for _, change := range []func(){
		func() {},
		f.newWorkspace,
		func() { testenv.Check(t, os.RemoveAll(f.job.StateDir)) },
		func() { testenv.Check(t, os.RemoveAll(filepath.Join(f.job.StateDir, seenFile))) },
		func() {
			f.job.Folder, f.job.Pairing, f.remote = "other", "second", filepath.Join(f.config.Remote, "other")
			testenv.Check(t, os.Mkdir(f.remote, 0o755))
		},
	} {
		change()
		f.sync()
		f.checkBoth(want)
	}
}

func TestASecondPassIsBusyAndACancelledOneLosesNothing(t *testing.T) {
	f := setup(t)
	f.sync()
	want := files{"dir/a": "one", "dir/b": "two"}
	f.write(f.remote, want)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	first := f.job
	var second error
	first.Own = func(*os.File) error {
		_, second = f.config.Sync(t.Context(), f.job)
		cancel()
		return nil
	}
	if _, err := f.config.Sync(ctx, first); !errors.Is(err, context.Canceled) || !errors.Is(second, ErrBusy) {
		t.Errorf("first %v, second %v", err, second)
	}
	f.sync()
	f.checkBoth(want)
}

func TestAnEditDuringAPassIsNotOverwritten(t *testing.T) {
	f := setup(t)
	f.write(f.local, files{"a": "old"})
	f.sync()
	f.write(f.remote, files{"a": "theirs"})
	f.job.Own = func(*os.File) error {
		f.write(f.local, files{"a": "ours, just now"})
		return nil
	}
	if got := f.sync(); got.Skipped != 1 {
		t.Errorf("%+v", got)
	}
	f.job.Own = nil
	f.sync()
	f.checkBoth(files{"a": "ours, just now", "a.conflict1": "theirs"})
}

func TestTheConnectionTestOnlyReads(t *testing.T) {
	f := setup(t)
	testenv.Check(t, f.config.Test(t.Context(), "folder"))
	if err := f.config.Test(t.Context(), "absent"); fault.Code(err) != "folder_not_found" {
		t.Error(err)
	}
	f.checkFiles(f.config.Remote)
}

func TestRefusalsMoveNothing(t *testing.T) {
	for code, change := range map[string]func(*fixture){
		"folder_not_found":    func(f *fixture) { f.job.Folder = "absent" },
		"too_large":           func(f *fixture) { f.config.MaxFiles = 1 },
		"invalid_driveignore": func(f *fixture) { testenv.Check(f.t, os.Mkdir(filepath.Join(f.local, ".driveignore"), 0o755)) },
		"sync_failed":         func(f *fixture) { f.job.StateDir = filepath.Join(f.local, "state") },
	} {
		t.Run(code, func(t *testing.T) {
			f := setup(t)
			f.write(f.local, files{"a": "1", "b": "2"})
			change(f)
			if _, err := f.config.Sync(t.Context(), f.job); fault.Code(err) != code {
				t.Error(err)
			}
			f.checkFiles(f.local, files{"a": "1", "b": "2"})
			f.checkFiles(f.remote)
		})
	}
}
