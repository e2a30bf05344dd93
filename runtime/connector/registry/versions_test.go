package registry_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAVersionThatRejectsSavedConnectionsWaits(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	const loose = `, "schema": {"properties": {"size": {"type": "integer"}, "token": {"type": "string", "writeOnly": true}}}`
	strict := strings.NewReplacer(`"integer"`, `"integer", "maximum": 10`, `true`, `true, "pattern": "^new-"`).Replace(loose)
	first := h.Post(path, module(t, "1", loose)).Want(201)
	h.Connect("big", object{"plugin": "mine", "config": object{"size": 99}})
	h.Connect("fine", object{"plugin": "mine", "config": object{"size": 1}})
	h.Connect("keyed", object{"plugin": "mine", "secrets": object{"token": "old-secret-token"}})

	second := h.Post(path, module(t, "2", strict)).Want(201).Has(`"active":false`).Lacks("widens", "old-secret-token")
	equal(t, "rejected", second.Get("rejects.#.connection").Raw, `["big","keyed"]`)
	if size, token := second.Text("rejects.0.cause"), second.Text("rejects.1.cause"); !strings.Contains(size, "size") || !strings.Contains(token, "token") {
		t.Errorf("the causes are %q and %q", size, token)
	}
	activate(h.Client, second).Fault(409, "connections_rejected", "big (", "keyed (").Lacks("old-secret-token")
	equal(t, "active", h.Get(path).Text(`connectors.#(id=="mine").version`), "1")

	h.Connect("big", object{"plugin": "mine", "config": object{"size": 9}})
	equal(t, "still rejected", h.Get(versionPath(second)).Get("rejects.#.connection").Raw, `["keyed"]`)
	h.Post(path+"/mine/activate", object{"digest": second.Text("digest"), "force": true}).Want(200).Has(`"keyed"`)
	h.WaitFor("/admin/api/connections/keyed", "status", "error")
	activate(h.Client, first).Want(200).Lacks("rejects")
	h.WaitFor("/admin/api/connections/keyed", "status", "running")
}

func TestRemovalIsRefusedWhileInUse(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	old, active := h.Post(path, module(t, "1", "")).Want(201), h.Post(path, module(t, "2", "")).Want(201)
	h.Connect("c", object{"plugin": "mine"})
	h.Save("c", object{"plugin": "mine", "enabled": false}).Want(200)
	h.Delete(path+"/mine").Fault(409, "in_use", "used by c;")
	h.Delete(versionPath(active)).Fault(409, "in_use", "active version")
	h.Delete(path+"/webhook").Fault(409, "bundled")
	h.Delete(path+"/webhook/versions/"+old.Text("digest")).Fault(404, "not_found")
	h.Delete(versionPath(old)).Want(204)
	activate(h.Client, old).Fault(404, "not_found")

	h.Delete("/admin/api/connections/c?revision=" + h.Revision()).Want(200)
	h.Delete(path + "/mine").Want(204)
	h.Delete(path+"/mine").Fault(404, "connector_not_found")
	h.Save("c", object{"plugin": "mine"}).Has("no connector")
	h.Get("/admin/api/audit").Has(`"connector.delete"`, `"connector.delete_version"`)
	h.Post(path, module(t, "2", "")).Want(201)
	h.Connect("c", object{"plugin": "mine"})
}

func TestRemovalWaitsForASaveThatIsUnderWay(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Post(path, module(t, "1", "")).Want(201)
	db, revision := postgrestest.Connect(t, h.Config.DatabaseURL), h.Revision()
	waiting := func(statement string) {
		testenv.Eventually(t, statement+" waits", func() (found bool) {
			const query = `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE $1)`
			return db.Get(&found, query, "%"+statement+"%") == nil && found
		})
	}
	// This stops the save after it has found its connector, and before it commits.
	pause := db.MustBegin()
	pause.MustExec(`LOCK TABLE connection_secrets IN SHARE MODE`)
	var save, removal hosttest.Reply
	var both sync.WaitGroup
	both.Go(func() {
		save = h.Put("/admin/api/connections/c", object{"revision": revision, "plugin": "mine", "enabled": false})
	})
	waiting("connection_secrets")
	both.Go(func() { removal = h.Delete(path + "/mine") })
	waiting("FROM catalog")
	testenv.Check(t, pause.Rollback())
	both.Wait()
	save.Want(200)
	removal.Fault(409, "in_use")
}

func TestUpgradeAndRollBackUnderTraffic(t *testing.T) {
	t.Parallel()
	server, h := telegramtest.Start(t), hosttest.Start(t)
	wasm := testenv.Must(pack.Build(t.Context(), "../../../guests/telegram"))(t)
	upload := func(version string) hosttest.Reply {
		m := testenv.Must(pack.Inspect(wasm))(t)
		m.ID, m.Version, m.Channel.Rate = "mine", version, nil
		return h.Post(path, testenv.Must(pack.Pack(wasm, m))(t)).Want(201).Has(`"active":true`)
	}
	versions := []hosttest.Reply{upload("1")}
	h.Connect("bot", object{
		"plugin": "mine", "config": object{"api_base": server.URL, "allowed_user_ids": []string{"*"}},
		"secrets": object{"token": telegramtest.Token}, "allow_private": []string{hosttest.Address(server.URL)},
	})

	var texts []string
	var enough atomic.Bool
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer enough.Store(true)
	traffic.Go(func() {
		// The tick only limits the rate of the traffic. Nothing below depends on its length.
		for tick := time.Tick(20 * time.Millisecond); !enough.Load() && len(texts) < 5000; <-tick {
			text := fmt.Sprint("number ", len(texts))
			texts = append(texts, text)
			server.PushText(100, 100, text)
			h.Post("/api/v1/connections/bot/messages", object{"conversation_id": "100", "text": text})
		}
	})
	for change := 1; change <= 4; change++ {
		if change == 1 {
			versions = append(versions, upload("2"))
		} else {
			activate(h.Client, versions[change%2]).Want(200)
		}
		testenv.Eventually(t, "the connection has opened again", func() bool { return len(server.Requests("getMe")) > change })
		sent, confirmed := len(server.Sent()), server.Offset()
		testenv.Eventually(t, "messages flow both ways", func() bool { return len(server.Sent()) > sent+3 && server.Offset() > confirmed+3 })
	}
	enough.Store(true)
	traffic.Wait()

	server.WaitConfirmed()
	var received, sent []string
	for page := h.Get("/api/v1/messages"); page.Get("messages.#").Int() > 0; page = h.Get("/api/v1/messages?after=" + page.Text("next")) {
		for _, text := range page.Get("messages.#.text").Array() {
			received = append(received, text.String())
		}
	}
	for _, request := range server.WaitSent(len(texts)) {
		sent = append(sent, request.Text())
	}
	if !slices.Equal(received, texts) || !slices.Equal(sent, texts) {
		t.Errorf("of %d each way, received %q and sent %q", len(texts), received, sent)
	}
}
