package control_test

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestDriveAsSchema8LeftItOpensWhole(t *testing.T) {
	testenv.Program(t, "rclone")
	t.Parallel()
	const token = "tok-5be1d0a977"
	url, workspaces, folders := hosttest.Database(t), t.TempDir(), t.TempDir()
	remote := ":local,description=" + token + ":" + folders
	db := postgrestest.Connect(t, url)
	testenv.Check(t, db.MigrateTo(t.Context(), 8))
	run := func(statement string, args ...any) { testenv.Must(db.ExecContext(t.Context(), statement, args...))(t) }
	masterKey := base64.StdEncoding.EncodeToString(make([]byte, 32))
	noKey := testenv.Must(vault.Open(t.Context(), postgrestest.Open(t), t.TempDir(), masterKey))(t).Seal(nil, "setting", "drive/")
	value := testenv.Must(json.Marshal(object{"enabled": true, "remote": remote}))(t)
	run(`INSERT INTO settings VALUES ('drive/', $1, $2, $3)`, string(value), noKey, strings.Repeat("1", 64))
	for _, chat := range []string{"synced", "linked"} {
		run(`INSERT INTO chats (id, operator, trusted, revision, drive_folder) VALUES ($1, $2, true, 'r', $1)`, chat, access.Automation)
		write(t, "new", workspaces, "_web", chat, "new.txt")
		testenv.Check(t, os.Mkdir(filepath.Join(folders, chat), 0o755))
	}
	run(`INSERT INTO chat_services (chat, drive_pass) VALUES ('synced', '{"status":"synced","folder":"synced","at":"2020-01-01T00:00:00Z","files":0}')`)
	mirror := fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q%q%q", remote, "synced", "")))
	write(t, `{"Pair":"any","Filters":"+ /.bulkhead-sync\n","Files":{}}`, workspaces, ".drive", "synced", mirror, "state.json")

	h := hosttest.Start(t, func(c *host.Config) { c.DatabaseURL, c.WorkspaceRoot, c.MasterKey = url, workspaces, masterKey })
	h.Get("/admin/api/drive").Want(200).Lacks(token)
	wantOffForSchema8(t, url)
	h.WaitFor("/api/v1/chats/synced", "drive.last_sync.files", "1")
	h.WaitFor("/api/v1/chats/linked", "drive.last_sync.status", "needs_confirmation")
	if !exists(folders, "synced", "new.txt") || exists(folders, "linked", "new.txt") {
		t.Error("only the pairing that was synced should go on")
	}
	if strings.Contains(h.Dump(), token) {
		t.Error("the remote was not sealed")
	}
}

func TestASyncKeepsToTheWorkspacesCapAndTheFloor(t *testing.T) {
	l := openLinked(t, func(c *host.Config) { c.Space.Size = 1 << 20 })
	l.link("first")
	write(t, "small", l.first, "a.txt")
	write(t, strings.Repeat("x", 2<<20), l.first, "large.txt")
	write(t, "ours", l.workspace, "up.txt")
	l.sync().Is("status", "failed", "skipped", "1").Has("size limit")
	l.holds(l.workspace, "a.txt", "up.txt")
	l.holds(l.first, "a.txt", "large.txt", "up.txt")

	l.remove(l.first, "large.txt", "a.txt")
	write(t, "more", l.first, "b.txt")
	l.Config.Space.MinFree = 1 << 60
	l.restart()
	l.sync().Is("status", "failed").Has("floor")
	l.holds(l.workspace, "a.txt", "up.txt")
}

func TestOneWorkspaceIsNotPairedWithTwoFolders(t *testing.T) {
	l := openLinked(t)
	shared := filepath.Join(l.allowed, "shared")
	write(t, "of the first", shared, "contract.txt")
	l.EditChat(l.bot.Chat("b"), object{"workdir": shared, "drive_link": "first"}).Want(200)
	l.set(object{"workdir": shared, "share_workdir": true, "drive_link": "second"})
	l.confirm(l.sync(), "").Fault(409, "workspace_linked")
	l.holds(l.second)
}

func TestAnotherServiceAccountEndsEveryPairing(t *testing.T) {
	r := open(t)
	save := func(account string) {
		_, private, err := ed25519.GenerateKey(nil)
		testenv.Check(t, err)
		block := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testenv.Must(x509.MarshalPKCS8PrivateKey(private))(t)})
		key := testenv.Must(json.Marshal(object{"type": "service_account", "client_email": account, "private_key": string(block)}))(t)
		// Sync stays off, so nothing is dialled.
		r.Put("/admin/api/drive", object{"revision": r.Get("/admin/api/drive").Text("revision"), "enabled": false, "key": string(key)}).Want(200)
	}
	save("one@example.test")
	r.SQL(`INSERT INTO drive_pairings (chat, key) VALUES ($1, 'confirmed-pairing')`, r.chat)
	if save("one@example.test"); !strings.Contains(r.Dump(), "confirmed-pairing") {
		t.Error("a new key for the same account ended the pairing")
	}
	if save("two@example.test"); strings.Contains(r.Dump(), "confirmed-pairing") {
		t.Error("the pairing outlived its account")
	}
}
