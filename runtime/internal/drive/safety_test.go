package drive

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestKeysAreFoundByTheirContent(t *testing.T) {
	_, private, err := ed25519.GenerateKey(nil)
	testenv.Check(t, err)
	const header = "-----BEGIN RSA " + "PRIVATE KEY-----"
	long := strings.Repeat("a", 50)
	config := Config{Remote: ":webdav,url='http://me:pass-in-url@127.0.0.1/shared',bearer_token=token-in-option:"}
	for _, c := range []struct {
		name, content string
		want          Reason
	}{
		{"account", fakeKey(t), HoldsKey},
		{"der", string(testenv.Must(x509.MarshalPKCS8PrivateKey(private))(t)), HoldsKey},
		{"utf-16", "\xff\xfe" + strings.Join(strings.Split(header, ""), "\x00"), HoldsKey},
		{"across two windows", strings.Repeat(" ", windowBytes-10) + header, HoldsKey},
		{"wg0.conf", "PrivateKey = " + long[:43] + "=", HoldsKey},
		{"git-credentials", "https://me:hunter2@git.example.test", HoldsKey},
		{"script", "TOKEN=ghp" + "_" + long, HoldsKey},
		{"saved", "it is " + savedSecret, SavedSecret},
		{savedSecret, "in the name", SavedSecret},
		{"remote's token", "token-in-option", SavedSecret},
		{"remote's password", "pass-in-url", SavedSecret},
		{"raw.KEY", "\x01\x02\x03", KeyName},
		{"deck.key", "PK\x03\x04" + strings.Repeat(" ", windowBytes), ""},
		{"certificate", "-----BEGIN CERTIFICATE-----\n-----BEGIN PUBLIC KEY-----", ""},
		{"manual", "Keep your private key safe, and connect to postgres://user:password@127.0.0.1/shared.", ""},
		{"empty", "", ""},
	} {
		dir := t.TempDir()
		testenv.Check(t, os.WriteFile(filepath.Join(dir, c.name), []byte(c.content), 0o600))
		root := testenv.Must(os.OpenRoot(dir))(t)
		got, err := tree{root: root}.inspect(c.name, guards{guard.New(savedSecret), guard.New(config.secrets()...)})
		if root.Close(); err != nil || got.Stays != c.want {
			t.Errorf("%s: %q, %v; want %q", c.name, got.Stays, err, c.want)
		}
	}
}

func TestOnlyARemoteThatCanHoldNoCredentialIsShown(t *testing.T) {
	for remote, want := range map[string]string{
		"": "", "/srv/a:b,c": "/srv/a:b,c", "my box:shared/2024": "my box:shared/2024", ":local:/srv": ":local:/srv",
		":s3,secret_access_key=abc:bucket":  ":s3," + Mask,
		`box,token="{""a"":""b""}":`:        "box," + Mask,
		":http:https://me:abc@example.test": ":http," + Mask,
		"box:path?token=abc":                "box," + Mask,
	} {
		if got := MaskRemote(remote); got != want || MaskRemote(got) != got {
			t.Errorf("%s: %s, want %s", remote, got, want)
		}
	}
}

func TestWhatCountsAsManyDeletions(t *testing.T) {
	for _, c := range []struct {
		synced, deleted, copiesAdded int
		want                         bool
	}{{1, 1, 0, false}, {2, 2, 0, true}, {4, 2, 0, false}, {5, 3, 0, true}, {1000, 9, 0, false}, {1000, 10, 0, true}, {20, 20, 20, false}, {20, 20, 1, true}} {
		local, remote, synced := newSide(Here), newSide(There), map[string]string{}
		for i := range c.synced {
			name := fmt.Sprint(i)
			if synced[name], local.files[name] = "same", (file{Hash: "same"}); i >= c.deleted {
				remote.files[name] = file{Hash: "same"}
			} else if i < c.copiesAdded {
				remote.files["new/"+name] = file{Hash: "same"}
			}
		}
		if plan := makePlan(local, remote, synced); plan.deletesMany() != c.want {
			t.Errorf("%+v", c)
		}
	}
}

func TestDrivesDuplicatesAndDocumentsAreReported(t *testing.T) {
	s := newSide(There)
	for _, entry := range []listed{{Path: "twice"}, {Path: "twice"}, {Path: "plan.docx", Size: -1}, {Path: "plan.docx", Size: 9}, {Path: "a/../b"}, {Path: "line␊break"}} {
		s.add(entry, rules{})
	}
	if s.held["twice"] != Duplicate || s.held["line␊break"] != Unportable || len(s.held) != 3 || len(s.documents) != 1 || s.files["plan.docx"].Size != 9 {
		t.Errorf("%+v", s)
	}
}

func TestAnEditInDriveDuringAPassIsKept(t *testing.T) {
	f := setup(t)
	f.write(f.local, files{"replaced": "old", "deleted": "old too", "other": "other"})
	f.sync()
	f.write(f.local, files{"replaced": "ours!", "deleted": "", "added": "ours!!"})
	// Each edit comes after the pass has last looked, just before it runs rclone for a file of that size.
	edits := map[int64]files{7: {"deleted": "late"}, 6: {"added": "theirs"}}
	f.job.CheckFree = func(bytes int64) error {
		if bytes == 5 {
			f.write(f.remote, files{"replaced": "new"})
		} else if bytes > 0 {
			f.write(f.remote, edits[bytes])
		}
		return nil
	}
	f.write(f.remote, files{"other": "other, and longer"})
	if got := f.pass(nil); got.Skipped != 2 || len(got.Conflicts) != 1 || got.Conflicts[0].Kind != ChangedTooLate || !slices.Contains(f.trash(), "late") {
		t.Errorf("%+v, with %q in the trash", got, f.trash())
	}
	f.job.CheckFree = func(int64) error { return nil }
	f.pass(nil)
	f.checkBoth(files{"replaced": "ours!", "replaced.conflict1": "new", "added": "ours!!", "added.conflict1": "theirs", "other": "other, and longer"})
}

func TestOlderStateIsNotUsed(t *testing.T) {
	f := setup(t)
	f.sync()
	older := testenv.Must(os.ReadFile(filepath.Join(f.job.StateDir, stateFile)))(t)
	f.write(f.local, files{"withdrawn": "text"})
	f.sync()
	f.write(f.remote, files{"withdrawn": ""})
	f.write(f.job.StateDir, files{stateFile: string(older)})
	if got := f.pass(nil); got.Preview == nil || got.Preview.Uploads != 1 {
		t.Errorf("%+v", got)
	}
	f.checkFiles(f.remote)
}

// leaveMirror writes the state that a sync with a mirror leaves for these files.
func (f *fixture) leaveMirror(filters string, unsent bool, synced files) {
	f.job.Mirrored = MirrorName(f.config.Remote, "folder", "")
	dir, records := filepath.Join(f.job.StateDir, f.job.Mirrored), map[string]any{}
	version := func(path ...string) map[string]any {
		info := testenv.Must(os.Stat(filepath.Join(path...)))(f.t)
		return map[string]any{"Exists": true, "Size": info.Size(), "Modified": info.ModTime().UnixNano()}
	}
	f.write(f.local, synced)
	f.write(filepath.Join(dir, "mirror"), synced)
	for name := range synced {
		records[name] = map[string]any{"Workspace": version(f.local, name), "Mirror": version(dir, "mirror", name), "Unsent": unsent}
	}
	f.write(dir, files{stateFile: string(testenv.Must(json.Marshal(map[string]any{"Pair": "any", "Filters": filters, "Files": records}))(f.t))})
}

func TestAPairingThatWasSyncedThroughAMirrorGoesOn(t *testing.T) {
	f := setup(t)
	synced := files{"edited": "old", "withdrawn": "gone", "same": "same", ".kube/config": "private", "notes": savedSecret, "prod.env": "private"}
	f.leaveMirror("+ /.bulkhead-sync\n", false, synced)
	f.write(f.remote, synced)
	f.write(f.local, files{"edited": "newer", "notes": ""})
	f.write(f.remote, files{"withdrawn": "", "prod.env": ""})
	if got := f.pass(nil); got.Preview != nil || got.ConflictCount != 0 {
		t.Errorf("%+v", got)
	}
	both := files{"edited": "newer", "same": "same", ".kube/config": "private"}
	f.checkFiles(f.local, both, files{"prod.env": "private"})
	f.checkFiles(f.remote, both, files{"notes": savedSecret})
	if _, err := os.Stat(filepath.Join(f.job.StateDir, f.job.Mirrored)); err == nil {
		t.Error("the mirror is still there")
	}
}

func TestAMirrorThatNeverSentAnythingAsks(t *testing.T) {
	f := setup(t)
	for _, filters := range []string{"", "+ /.bulkhead-sync\n"} {
		f.leaveMirror(filters, filters != "", files{"a": "text"})
		if got := f.pass(nil); got.Preview == nil {
			t.Errorf("%+v", got)
		}
	}
	f.checkFiles(f.remote)
}

func TestAFailingStepAddsOneCopyToTheTrash(t *testing.T) {
	f := setup(t)
	f.write(f.local, files{"a": "old"})
	f.sync()
	f.write(f.local, files{"a": "longer"})
	f.job.CheckFree = func(bytes int64) error {
		if bytes == int64(len("longer")) {
			return fault.New(fault.TooLarge, "volume_full", "full")
		}
		return nil
	}
	for range 2 {
		if _, err := f.try(t.Context(), nil); fault.Code(err) != "volume_full" {
			t.Fatal(err)
		}
	}
	if got := f.trash(); !slices.Equal(got, []string{"old"}) {
		t.Errorf("the trash holds %q", got)
	}
}
