package maintenance_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func keyFile(c *host.Config) { c.MasterKey = "" }

func call(id, tool string) object {
	return object{"invocation_id": id, "tool": tool, "arguments": object{"path": object{"id": "1002"}}}
}

// fillSealedColumns puts a value in every encrypted column, and returns a local agent whose call "waiting" awaits approval.
func fillSealedColumns(h *hosttest.Host, bot *hosttest.Bot) (*hosttest.Shop, *hosttest.Client) {
	exchange(h, bot, "a", `odd text: "quoted", (a,b), \x00 and é`)
	h.Put("/admin/api/guide", object{"file": "SKILL.md", "content": "Our own guide."}).Want(200)
	shop := h.OpenShop()
	agent := h.LocalAgent(shop, "clerk", "*")
	agent.Post("/agent-api/v1/tool-invocations", call("waiting", "refundOrder")).Is("state", "awaiting_approval")
	return shop, agent
}

// snapshotAPI returns the responses that a restore or a key rotation must leave unchanged.
func snapshotAPI(h *hosttest.Host) (all string) {
	session := "/api/v1/sessions/" + h.Get("/api/v1/sessions").Text("sessions.0.id")
	for _, path := range []string{
		"/admin/api/catalog", "/admin/api/connectors", "/admin/api/routes", "/admin/api/clients", "/admin/api/guide",
		"/api/v1/connections/bot/history?conversation_id=a&after=3", session, session + "/entries", session + "/runs",
	} {
		all += h.Get(path).Want(200).Body + "\n"
	}
	return all + h.Get("/api/v1/approvals").Want(200).Text("approvals.0.arguments")
}

func TestABackupUnderLoadRestoresAndRepeatsNothing(t *testing.T) {
	h, bot := startWithBot(t, keyFile)
	shop, agent := fillSealedColumns(h, bot)
	hold := make(chan struct{})
	release := sync.OnceFunc(func() { close(hold) })
	defer release()
	shop.Intercept(func(http.ResponseWriter, *http.Request) bool {
		<-hold
		return true
	})
	h.Connect("stuck", hosttest.WebhookConnection(shop.URL))
	queued := "/api/v1/outbox/" + h.Post("/api/v1/connections/stuck/messages", object{"conversation_id": "x", "text": "on its way"}).Text("id")
	h.Connect("load", object{"plugin": "webhook", "agent": false, "config": object{"allowed_user_ids": []string{"*"}}, "secrets": object{"secret": hosttest.HookSecret}})
	before := snapshotAPI(h)

	loading, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	load.Go(func() {
		for i := 0; i < 900 && loading.Err() == nil; i++ {
			h.Hook("load", fmt.Sprint(i), object{"conversation_id": "c", "sender_id": "s", "text": fmt.Sprint(i), "sender_name": "a\x00b"}).Want(200)
		}
	})
	waitForCount(t, h, 20)
	path := filepath.Join(t.TempDir(), "backup.gz")
	notes := strings.Join(testenv.Must(host.Backup(t.Context(), h.Config, path, host.BackupOptions{WithKey: true}))(t), " ")
	stop()
	load.Wait()
	cursor := h.Get("/api/v1/messages?limit=1000").Text("next")
	release()
	h.Stop()
	if !strings.Contains(notes, "holds the master key") || testenv.Must(os.Stat(path))(t).Mode().Perm() != 0o600 {
		t.Errorf("notes: %s", notes)
	}

	// Move from a server to a private cluster and back. Each move is an ordinary restore.
	target := host.Config{DataDir: t.TempDir()}
	testenv.Must(host.Restore(t.Context(), target, path, host.RestoreOptions{}))(t)
	second := backUp(t, target)
	target.DatabaseURL = postgrestest.EmptyURL(t)
	testenv.Check(t, host.Release(t.Context(), target, testenv.Must(host.Restore(t.Context(), target, second, host.RestoreOptions{}))(t).Code))
	restored := hosttest.Start(t, hosttest.ExternalEngine, keyFile, func(c *host.Config) { c.DataDir, c.DatabaseURL = target.DataDir, target.DatabaseURL })

	if after := snapshotAPI(restored); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
	texts := restored.Get("/api/v1/messages?connection=load&limit=1000").Get("messages.#.text").Array()
	for i, text := range texts {
		if text.Int() != int64(i) {
			t.Fatalf("the backup is not of one moment: message %d is %s", i, text)
		}
	}
	restored.Get("/api/v1/conversations?connection=load").Is("conversations.0.last_text", fmt.Sprint(len(texts)-1))
	restored.Get(queued).Is("status", "unknown")
	restored.Get("/admin/api/invocations").Is("calls.0.state", "reconciliation_required")
	restored.Get("/api/v1/approvals").Is("approvals.0.status", "expired")
	agent.URL, bot.Client = restored.URL, restored.Client
	agent.Get("/agent-api/v1/workspaces").Fault(401, "unauthorized")
	restored.LocalAgent(shop, "clerk", "*").Post("/agent-api/v1/tool-invocations", call("waiting", "refundOrder")).Is("state", "reconciliation_required")
	exchange(restored, bot, "a", "the secret still signs")
	restored.Get("/api/v1/messages?after="+cursor).Is("messages.#.text", `["the secret still signs"]`)
}

func TestARestoreChecksBeforeItWrites(t *testing.T) {
	h, _ := startWithBot(t)
	path := filepath.Join(t.TempDir(), "backup.gz")
	if notes := testenv.Must(host.Backup(t.Context(), h.Config, path, host.BackupOptions{}))(t); !strings.Contains(strings.Join(notes, " "), "without the master key") {
		t.Errorf("notes: %q", notes)
	}
	if _, err := host.Backup(t.Context(), h.Config, path, host.BackupOptions{}); err == nil {
		t.Error("a backup replaced a file")
	}
	whole := testenv.Must(os.ReadFile(path))(t)
	flipped := bytes.Clone(whole)
	flipped[len(flipped)-6] ^= 1
	wrongKey := base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{9}, 32))
	for _, c := range []struct {
		archive   []byte
		key, want string
	}{
		{whole[:len(whole)/2], h.Config.MasterKey, "cut short"}, {whole[:len(whole)-1], h.Config.MasterKey, "cut short"}, {flipped, h.Config.MasterKey, "damaged"},
		{nil, h.Config.MasterKey, "not a Bulkhead backup"}, {whole, wrongKey, "is not the one"}, {whole, "", "is missing"},
	} {
		dir := filepath.Join(t.TempDir(), "data")
		_, err := host.Restore(t.Context(), host.Config{DataDir: dir, MasterKey: c.key}, write(t, filepath.Join(t.TempDir(), "backup"), string(c.archive)), host.RestoreOptions{})
		if _, absent := os.Stat(dir); err == nil || !strings.Contains(err.Error(), c.want) || absent == nil {
			t.Errorf("want %q and no directory, got %v and %v", c.want, err, absent)
		}
	}
	if _, err := host.Restore(t.Context(), h.Config, path, host.RestoreOptions{}); err == nil || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("a restore over a used database: %v", err)
	}
}

func TestRotatingTheKey(t *testing.T) {
	h, bot := startWithBot(t, keyFile)
	shop, agent := fillSealedColumns(h, bot)
	before, file := snapshotAPI(h), filepath.Join(h.Config.DataDir, "master.key")
	oldKey := string(testenv.Must(os.ReadFile(file))(t))
	if err := host.RotateKey(t.Context(), h.Config, "", func(host.Rotation) {}); err == nil || !strings.Contains(err.Error(), "stop every replica") {
		t.Fatalf("while a host is running: %v", err)
	}
	h.Stop()

	// Interrupted before its commit, it changes nothing.
	db := postgrestest.Connect(t, h.Config.DatabaseURL)
	blocker := db.MustBegin()
	blocker.MustExec(`LOCK TABLE invocations`)
	interrupted, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	rotated := make(chan error, 1)
	go func() {
		rotated <- host.RotateKey(interrupted, h.Config, "", func(host.Rotation) {})
	}()
	testenv.Eventually(t, "the rotation is midway", func() (waits bool) {
		_ = db.Get(&waits, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock')`)
		return waits
	})
	interrupt()
	if <-rotated == nil || blocker.Rollback() != nil {
		t.Fatal("the rotation was not interrupted")
	}
	if h = h.Restart(); snapshotAPI(h) != before || string(testenv.Must(os.ReadFile(file))(t)) != oldKey {
		t.Fatal("an interrupted rotation changed something")
	}
	h.Stop()

	rotate(t, h.Config, "")
	var columns []string
	oldHeader := testenv.Must(vault.FromKey(oldKey, ""))(t).Seal(nil)[:5]
	_ = db.Select(&columns, `SELECT format('%I WHERE substr(%I, 1, 5)', table_name, column_name) FROM information_schema.columns WHERE table_schema = 'public' AND data_type = 'bytea'`)
	for _, column := range columns {
		var left int
		if err := db.Get(&left, `SELECT count(*) FROM `+column+` = $1`, oldHeader); err != nil || left > 0 {
			t.Errorf("%s still has %d values under the old key: %v", column, left, err)
		}
	}
	// Interrupted after its commit, it is finished by the next start.
	if len(columns) < 8 || os.Rename(file, file+".next") != nil || os.Rename(file+".previous", file) != nil {
		t.Fatal("the key files are not as expected")
	}
	if h = h.Restart(); snapshotAPI(h) != before || string(testenv.Must(os.ReadFile(file+".previous"))(t)) != oldKey {
		t.Error("the rotation lost something")
	}
	agent.URL, bot.Client = h.URL, h.Client
	h.Decide(true)
	agent.Post("/agent-api/v1/tool-invocations/waiting/resume", nil).Is("state", "executed")
	if exchange(h, bot, "a", "the secret still signs"); len(shop.Calls()) != 1 {
		t.Errorf("the shop saw %v", shop.Calls())
	}
}
