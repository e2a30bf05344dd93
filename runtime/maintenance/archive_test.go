package maintenance_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// testKey(7) is the key of a test host, and of the fixtures.
func testKey(fill byte) string {
	return base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{fill}, 32))
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	return string(testenv.Must(os.ReadFile(filepath.Join(path...)))(t))
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	testenv.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	testenv.Check(t, os.WriteFile(path, []byte(content), 0o640))
	return path
}

func backUp(t *testing.T, config host.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "backup")
	testenv.Must(host.Backup(t.Context(), config, path, host.BackupOptions{}))(t)
	return path
}

func ringOf(t *testing.T, key string) *vault.Keyring {
	var keys vault.Keyring
	keys.Add(testenv.Must(vault.FromKey(key, ""))(t))
	return &keys
}

// unsealed returns an archive's lines and tar file.
func unsealed(t *testing.T, path, key string) string {
	compressed, _, err := ringOf(t, key).UnsealStream(strings.NewReader(read(t, path)))
	testenv.Check(t, err)
	return string(testenv.Must(io.ReadAll(testenv.Must(gzip.NewReader(compressed))(t)))(t))
}

func gzipped(text string) string {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = io.WriteString(writer, text) // A buffer takes everything.
	writer.Close()
	return compressed.String()
}

// releaseArchive returns the path of a backup by the first release, after any edit of its text.
func releaseArchive(t *testing.T, edit *strings.Replacer) string {
	text := read(t, "testdata", "schema-8.jsonl")
	if edit != nil {
		text = edit.Replace(text)
	}
	return write(t, filepath.Join(t.TempDir(), "release.gz"), gzipped(text))
}

// restoreHeld restores into a new database and data directory, and starts a host there.
func restoreHeld(t *testing.T, path string, option func(*host.Config)) (h *hosttest.Host, restored host.Restored) {
	t.Helper()
	h = hosttest.Start(t, hosttest.ExternalEngine, option, func(c *host.Config) {
		c.DatabaseURL = postgrestest.EmptyURL(t)
		restored = testenv.Must(host.Restore(t.Context(), *c, path, host.RestoreOptions{}))(t)
	})
	return h, restored
}

func release(t *testing.T, h *hosttest.Host, code string) {
	t.Helper()
	testenv.Check(t, host.Release(t.Context(), h.Config, code))
	h.WaitFor("/readyz", "status", "ready")
}

func restoreAndRelease(t *testing.T, path string, option func(*host.Config)) *hosttest.Host {
	t.Helper()
	h, restored := restoreHeld(t, path, option)
	release(t, h, restored.Code)
	return h
}

func TestADefaultBackupIsSealedAndComplete(t *testing.T) {
	allowed := testenv.Must(filepath.EvalSymlinks(t.TempDir()))(t)
	h, bot := startWithBot(t, keyFile, func(c *host.Config) { c.WorkspaceRoot, c.AllowedRoot = filepath.Join(allowed, "root"), allowed })
	workspace := exchange(h, bot, "a", "confidential words")
	relative := strings.TrimPrefix(workspace, h.Config.WorkspaceRoot)
	outside := write(t, filepath.Join(t.TempDir(), "private"), "not the host's")
	files := map[string]string{
		relative + "/INSTRUCTIONS.md": "Be brief.", relative + "/MEMORY.md": "Ann likes tea.", relative + "/deep/er/caf\xc3\xa9 \n.bin": strings.Repeat("\x00\xff", 1<<20),
		"/.drive/chat/trash/deleted.txt": "the only copy", "/.later/feature": "a folder that no list names",
	}
	for name, content := range files {
		write(t, h.Config.WorkspaceRoot+name, content)
	}
	write(t, h.Config.WorkspaceRoot+"/.drive/chat/seen.json", "sync cache")
	write(t, filepath.Join(h.Config.DataDir, "plugins", "own.wasm"), "a plugin")
	testenv.Check(t, os.Symlink(outside, workspace+"/file-link"))
	testenv.Check(t, os.Symlink(filepath.Dir(outside), workspace+"/folder-link"))
	testenv.Check(t, syscall.Mkfifo(workspace+"/pipe", 0o600))
	custom := bot.Chat("b")
	write(t, allowed+"/project/MEMORY.md", "A custom folder's memory.")
	h.EditChat(custom, object{"workdir": allowed + "/project"}).Want(200)

	// The command is not told where the workspaces are.
	config := host.Config{DataDir: h.Config.DataDir, DatabaseURL: h.Config.DatabaseURL}
	path := filepath.Join(t.TempDir(), "backup")
	notes := strings.Join(testenv.Must(host.Backup(t.Context(), config, path, host.BackupOptions{}))(t), "\n")
	if strings.Contains(notes, "does not use") || !strings.Contains(notes, allowed+"/project") {
		t.Errorf("the host keeps something that a backup does not know, or the work folder is not named:\n%s", notes)
	}
	if _, err := gzip.NewReader(strings.NewReader(read(t, path))); err == nil || strings.Contains(read(t, path), "confidential") {
		t.Error("the archive can be read without its key")
	}
	key := read(t, h.Config.DataDir, "master.key")
	if plain := unsealed(t, path, key); strings.Contains(plain, "not the host's") || strings.Contains(plain, "sync cache") || strings.Contains(plain, strings.TrimSpace(key)) {
		t.Error("the archive holds what a symlink points to, a sync's cache, or the key")
	}
	exported := testenv.Must(filepath.Glob(filepath.Join(filepath.Dir(path), "*.key")))(t)
	if len(exported) != 1 || read(t, exported[0]) != key || testenv.Must(os.Stat(exported[0]))(t).Mode() != 0o600 || !strings.Contains(notes, "written to "+exported[0]) {
		t.Fatalf("exported %v, and said:\n%s", exported, notes)
	}
	if second := backUp(t, config); len(testenv.Must(os.ReadDir(filepath.Dir(second)))(t)) != 1 {
		t.Error("the key was exported twice")
	}
	if _, err := host.Backup(t.Context(), config, workspace+"/backup", host.BackupOptions{}); err == nil || !strings.Contains(err.Error(), "among the workspaces") {
		t.Errorf("a backup into a workspace: %v", err)
	}

	restored := restoreAndRelease(t, path, keyFile)
	root := filepath.Join(restored.Config.DataDir, "workspaces")
	for name, content := range files {
		if read(t, root+name) != content || testenv.Must(os.Stat(root+name))(t).Mode() != 0o640 {
			t.Errorf("%q has changed", name)
		}
	}
	if testenv.Must(os.Readlink(root+relative+"/file-link"))(t) != outside || read(t, restored.Config.DataDir, "plugins", "own.wasm") != "a plugin" ||
		read(t, restored.Config.DataDir, "restored-notes", custom, "MEMORY.md") != "A custom folder's memory." {
		t.Error("the symlink, the plugin or the custom folder's memory has changed")
	}
	bot.Client = restored.Client
	bot.Say("a", "ann", "again")
	restored.Claim().Has("Be brief.", "Ann likes tea.", "confidential words")

	testenv.Check(t, os.Rename(h.Config.WorkspaceRoot, allowed+"/unmounted"))
	if _, err := host.Backup(t.Context(), config, path+"2", host.BackupOptions{}); err == nil || !strings.Contains(err.Error(), "incomplete") {
		t.Errorf("a backup that cannot find the workspaces: %v", err)
	}
	testenv.Must(host.Backup(t.Context(), config, path+"2", host.BackupOptions{WithoutWorkspaces: true}))(t)
}

func TestAnyChangeOfAnArchiveIsFound(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	write(t, filepath.Join(h.Config.DataDir, "workspaces", "_web", "chat", "MEMORY.md"), "remembered")
	for _, withKey := range []bool{false, true} {
		path := filepath.Join(t.TempDir(), "backup")
		testenv.Must(host.Backup(t.Context(), h.Config, path, host.BackupOptions{WithKey: withKey}))(t)
		whole, keys := []byte(read(t, path)), ringOf(t, h.Config.MasterKey)
		if _, err := maintenance.OpenArchive(bytes.NewReader(whole), &vault.Keyring{}); (err == nil) != withKey {
			t.Errorf("with no key at hand, and --with-key %v: %v", withKey, err)
		}
		testenv.Must(maintenance.OpenArchive(bytes.NewReader(whole), keys))(t)
		rapid.Check(t, func(t *rapid.T) {
			at, flipped := rapid.IntRange(0, len(whole)-1).Draw(t, "at"), bytes.Clone(whole)
			flipped[at] ^= rapid.ByteMin(1).Draw(t, "bits")
			for name, changed := range map[string][]byte{"flipped": flipped, "cut": whole[:at], "extended": append(bytes.Clone(whole), whole[at:]...)} {
				if _, err := maintenance.OpenArchive(bytes.NewReader(changed), keys); err == nil {
					t.Fatalf("a %s archive was accepted", name)
				}
			}
		})
	}
}

func TestAnArchiveCannotWriteOutsideItsFolders(t *testing.T) {
	t.Parallel()
	outside := t.TempDir()
	dir := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeDir, Name: name} }
	file := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name} }
	link := tar.Header{Typeflag: tar.TypeSymlink, Name: "workspaces/a", Linkname: outside}
	for i, entries := range [][]tar.Header{
		{file("master.key")}, {dir("postgres")}, {file(outside + "/x")}, {dir("workspaces"), file("workspaces/../x")}, {dir("workspaces"), dir("workspaces/..")},
		{dir("workspaces"), link, file("workspaces/a/x")}, {dir("workspaces"), link, file("workspaces/a")},
		{dir("workspaces"), {Typeflag: tar.TypeLink, Name: "workspaces/a", Linkname: "master.key"}},
	} {
		var plain, sealed bytes.Buffer
		plain.WriteString(`{"bulkhead_backup":2,"schema":8}` + "\n" + `{"end":0}` + "\n")
		files := tar.NewWriter(&plain)
		for _, entry := range entries {
			testenv.Check(t, files.WriteHeader(&entry))
		}
		testenv.Check(t, files.Close())
		writer := testenv.Must(testenv.Must(vault.FromKey(testKey(7), ""))(t).SealStream(&sealed, true))(t)
		testenv.Must(io.WriteString(writer, gzipped(plain.String())))(t)
		testenv.Check(t, writer.Close())

		config := host.Config{DataDir: filepath.Join(outside, "data")}
		_, err := host.Restore(t.Context(), config, write(t, filepath.Join(t.TempDir(), "backup"), sealed.String()), host.RestoreOptions{})
		if written, _ := os.ReadDir(outside); err == nil || !strings.Contains(err.Error(), "no backup writes") || len(written) > 0 {
			t.Errorf("archive %d: %v, and it wrote %v", i, err, written)
		}
	}
}

func TestAnInterruptedRestoreIsContinuedAndReplacesNoWorkspace(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	for _, chat := range []string{"lost", "survived"} {
		write(t, filepath.Join(h.Config.DataDir, "workspaces", "_web", chat, "old.txt"), "old")
	}
	write(t, filepath.Join(h.Config.DataDir, "plugins", "own.wasm"), "a plugin")
	path := backUp(t, h.Config)
	config := host.Config{DataDir: t.TempDir(), DatabaseURL: postgrestest.EmptyURL(t), MasterKey: h.Config.MasterKey, PublicURL: h.URL}
	survivor := write(t, filepath.Join(config.DataDir, "workspaces", "_web", "survived", "new.txt"), "new")
	obstacle := write(t, filepath.Join(config.DataDir, "plugins"), "a file in the folder's place")
	if _, err := host.Restore(t.Context(), config, path, host.RestoreOptions{}); err == nil || !strings.Contains(err.Error(), "unfinished") {
		t.Fatalf("with no place for the plugins: %v", err)
	}
	testenv.Check(t, os.Remove(obstacle))
	if _, err := host.Open(t.Context(), config); err == nil || !strings.Contains(err.Error(), "has not finished") {
		t.Fatalf("a start on half of a restore: %v", err)
	}
	if _, err := host.Restore(t.Context(), config, backUp(t, h.Config), host.RestoreOptions{}); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Fatalf("another archive on half of a restore: %v", err)
	}
	restored := testenv.Must(host.Restore(t.Context(), config, path, host.RestoreOptions{}))(t)
	left := testenv.Must(os.ReadDir(filepath.Dir(survivor)))(t)
	if read(t, config.DataDir, "workspaces", "_web", "lost", "old.txt") != "old" || len(left) != 1 || !strings.Contains(strings.Join(restored.Notes, " "), "_web/survived") {
		t.Errorf("the surviving workspace has %v, and the notes are %q", left, restored.Notes)
	}
}

func TestAReleaseArchiveWithItsKeyInsideRestores(t *testing.T) {
	t.Parallel()
	path := releaseArchive(t, strings.NewReplacer(`"sequences":`, `"master_key":"`+testKey(7)+`","sequences":`))
	h := restoreAndRelease(t, path, keyFile)
	postWebhooks(h)
}
