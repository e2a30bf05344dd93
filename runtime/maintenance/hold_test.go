package maintenance_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestARestoredHostIsHeldUntilItIsReleased(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	telegram := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		http.Error(w, `{"ok": false}`, http.StatusBadGateway)
	}))
	defer telegram.Close()
	production := hosttest.Start(t)
	production.Save("chat", object{
		"plugin": "telegram", "config": object{"api_base": telegram.URL}, "secrets": object{"token": "1:a-made-up-token"}, "allow_private": []string{hosttest.Address(telegram.URL)},
	}).Want(200)
	testenv.Eventually(t, "the original calls the platform", func() bool { return requests.Load() > 0 })
	token := production.Post("/admin/api/tokens", object{"name": "leaked", "permissions": []string{"system:read"}}).Text("token")
	production.Operator("ada", "admin")
	path := backUp(t, production.Config)
	production.Stop()
	telegram.CloseClientConnections()

	first, restored := restoreHeld(t, path, func(*host.Config) {})
	requests.Store(0)
	h, replica := first.Restart(), first.Replica()
	for _, held := range []*hosttest.Host{h, replica} {
		held.As("").Get("/healthz").Want(200)
		held.As("").Get("/readyz").Fault(503, "held", "bulkhead hold show")
		held.As(token).Get("/admin/api/overview").Fault(503, "held")
		held.Get("/admin/api/connections").Fault(503, "held")
		held.As("").Post("/admin/api/login", object{"name": "ada", "password": hosttest.Password}).Fault(503, "held")
		held.As("").Post("/hooks/chat", "{}").Fault(503, "held")
		if !strings.Contains(held.Log(), "bulkhead hold show") {
			t.Error("the log does not say what to do")
		}
	}
	if findings := host.Doctor(t.Context(), h.Config); !slices.Contains(findings, host.Finding{Check: "hold", Status: "failed", Message: maintenance.ErrHeld.Message}) {
		t.Errorf("doctor: %v", findings)
	}
	if err := host.RotateKey(t.Context(), h.Config, testKey(8), func(host.Rotation) {}); err == nil || !strings.Contains(err.Error(), "is held") {
		t.Errorf("a rotation under a held host: %v", err)
	}
	// Every poll, send, sync, turn and sweep needs its replica to be registered.
	db := postgrestest.Connect(t, h.Config.DatabaseURL)
	var replicas, oldestBinary int
	testenv.Check(t, db.QueryRow(`SELECT (SELECT count(*) FROM replicas), oldest_binary FROM schema_compatibility`).Scan(&replicas, &oldestBinary))
	if requests.Load() > 0 || replicas > 0 || oldestBinary <= 8 {
		t.Errorf("while held: %d requests, %d replicas, and a binary of schema %d may start", requests.Load(), replicas, oldestBinary)
	}

	left := testenv.Must(host.DropRestored(t.Context(), h.Config, "token", nil))(t)
	if err := host.Release(t.Context(), h.Config, restored.Code); err == nil || !strings.Contains(err.Error(), "not the code") {
		t.Fatalf("a release with the code of another list: %v", err)
	}
	release(t, h, left.Code)
	replica.WaitFor("/readyz", "status", "ready")
	testenv.Eventually(t, "the released host calls the platform", func() bool { return requests.Load() > 0 })
	h.As(token).Get("/admin/api/overview").Fault(401, "unauthorized")
	h.Get("/admin/api/audit").Has("host.restore", "host.drop_restored", "host.release")
	if testenv.Check(t, db.Get(&oldestBinary, `SELECT oldest_binary FROM schema_compatibility`)); oldestBinary > 8 {
		t.Error("a released host cannot be rolled back")
	}
	if err := host.Release(t.Context(), h.Config, left.Code); err == nil || !strings.Contains(err.Error(), "not held") {
		t.Errorf("a second release: %v", err)
	}
}

func TestWhatCameBackIsListedAndCanBeDropped(t *testing.T) {
	h, bot := startWithBot(t)
	shop := h.OpenShop()
	bot.Say("a", "ann", "remind me")
	turn := h.Claim()
	turn.Call("schedule", object{"prompt": "wake up", "delay_seconds": 86400}).Want(200)
	turn.Finish("I will.")
	h.Operator("ada", "admin")
	h.Operator("vic", "viewer")
	h.Post("/admin/api/tokens", object{"name": "ci", "permissions": []string{"system:read"}}).Want(201)
	h.Put("/admin/api/guide", object{"file": "SKILL.md", "content": "Our own guide."}).Want(200)
	keepAWeek(h)
	h.SQL(`UPDATE chats SET auto_mode = true, drive_folder = 'a-folder';
		INSERT INTO sender_links (connection_key, sender_id, operator) SELECT key, 'ann', 'ada' FROM connections WHERE id = 'bot'`)
	restored, shown := restoreHeld(t, backUp(t, h.Config), func(*host.Config) {})

	listed := fmt.Sprint(shown.Groups)
	for _, text := range []string{"{bot webhook}", "{ada admin}", "ci, of", "is ada on bot", "bot a: Auto", "a-folder", `"messages_days":7`, "guide/SKILL.md"} {
		if !strings.Contains(listed, text) {
			t.Errorf("%q is not in %s", text, listed)
		}
	}
	if _, err := host.DropRestored(t.Context(), restored.Config, "operator", []string{"ada", "adda"}); err == nil || !strings.Contains(err.Error(), "nothing was dropped") {
		t.Errorf("with a misspelt name: %v", err)
	}
	var left maintenance.Review
	for i, group := range slices.Backward(shown.Groups) {
		if len(group.Items) == 0 {
			t.Fatalf("no %s is listed", group.Kind)
		}
		left = testenv.Must(host.DropRestored(t.Context(), restored.Config, group.Kind, []string{group.Items[0].Name}))(t)
		if !slices.Equal(left.Groups[i].Items, group.Items[1:]) {
			t.Errorf("after the first of %v was dropped, there is %v", group.Items, left.Groups[i].Items)
		}
	}
	release(t, restored, left.Code)
	restored.Get("/admin/api/connections/bot").Is("status", "disabled")
	restored.Get("/admin/api/operators").Has("vic").Lacks("ada")
	restored.Get("/admin/api/retention").Is("messages_days", "0")
	restored.As(shop.ClientToken).Get("/agent-auth/v1/authorizations/any").Want(401)
}

func TestMovingAHostIsOneCommand(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, keyFile)
	h.Operator("ada", "admin")
	testenv.Eventually(t, "the host is registered", func() bool { return h.Get("/admin/api/replicas").Get("replicas.#").Int() == 1 })
	target := host.Config{DataDir: filepath.Join(t.TempDir(), "data"), DatabaseURL: postgrestest.EmptyURL(t)}
	options := host.RestoreOptions{Move: true, Keys: []string{h.Config.DataDir}}
	if _, err := host.Restore(t.Context(), target, backUp(t, h.Config), options); err == nil || !strings.Contains(err.Error(), "while a host was running") {
		t.Fatalf("moving a host that was running: %v", err)
	}
	h.Stop()
	testenv.Must(host.Restore(t.Context(), target, backUp(t, h.Config), options))(t)
	hosttest.Start(t, func(c *host.Config) { c.DataDir, c.DatabaseURL, c.MasterKey = target.DataDir, target.DatabaseURL, "" }).Get("/admin/api/operators").Has("ada")
}
