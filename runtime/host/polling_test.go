package host_test

import (
	"encoding/base64"
	"encoding/hex"
	"net/url"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// bot returns the edit for a Telegram connection with these admission keys.
func bot(server *telegramtest.Server, config object) object {
	config["api_base"] = server.URL
	return object{"plugin": "telegram", "config": config, "secrets": object{"token": telegramtest.Token}, "allow_private": []string{hosttest.Address(server.URL)}}
}

func TestNothingAdvancesWhileTheDatabaseIsAway(t *testing.T) {
	t.Parallel()
	cluster, server := postgrestest.NewCluster(t), telegramtest.Start(t)
	h := hosttest.Start(t, func(c *host.Config) { c.DatabaseURL = cluster.URL() })
	h.Connect("bot", bot(server, object{"allowed_user_ids": []int{100}}))
	h.Connect("hooks", hosttest.WebhookConnection(""))
	server.PushText(100, 100, "before")
	server.WaitConfirmed()

	cluster.Stop()
	update := server.PushText(100, 100, "polled meanwhile")
	for range 20 {
		if h.Hook("hooks", "m1", say("c", "ann", "hooked meanwhile")).Fault(503, "unavailable").Header.Get("Retry-After") == "" {
			t.Fatal("no Retry-After")
		}
	}
	h.As("").Get("/readyz").Fault(503, "unavailable")
	h.As("").Get("/healthz").Want(200)
	h.Get("/api/v1/messages").Fault(503, "unavailable")
	if server.Offset() > update {
		t.Fatal("an update was confirmed that could not be stored")
	}

	cluster.Start()
	server.WaitConfirmed()
	h.Hook("hooks", "m1", say("c", "ann", "hooked meanwhile")).Want(200)
	equal(t, "stored", strs(h.Get("/api/v1/messages").Get("messages.#.text")), "before", "polled meanwhile", "hooked meanwhile")
	h.WaitFor(send(h.Client, "bot", "100", "back"), "status", "sent")
}

func TestAStrangerGetsNothingStoredAndNoFileFetched(t *testing.T) {
	t.Parallel()
	server, h := telegramtest.Start(t), hosttest.Start(t)
	server.AddFile("f1", []byte("<script>contents</script>"))
	push := func() {
		message := server.Message(-50, 200, "")
		delete(message, "text")
		message["caption"], message["document"] = "@mybot look", object{"file_id": "f1", "file_unique_id": "u1", "file_name": "a\".html", "mime_type": "text/html"}
		server.Push("message", message)
		server.WaitConfirmed()
	}
	h.Connect("bot", bot(server, object{}))
	push()
	h.Get("/api/v1/messages").Has(`"messages":[]`)
	h.Get("/admin/api/connections/bot/refused").Has(`"sender_id":"200"`)

	h.Connect("bot", bot(server, object{"allowed_usernames": []string{"@User200"}}))
	push()
	if n := len(server.Requests("getFile")); n != 0 || len(server.Requests("getMe")) != 1 {
		t.Errorf("%d files were fetched unasked, or admitting restarted the connector", n)
	}
	path := "/api/v1/messages/" + h.Get("/api/v1/messages").Text("messages.0.id") + "/attachments/"
	for range 2 {
		file := h.Get(path + "0").Want(200).Has("<script>contents</script>")
		if !strings.HasPrefix(file.Header.Get("Content-Disposition"), "attachment;") || len(server.Requests("getFile")) != 1 {
			t.Errorf("headers %v, after %d fetches", file.Header, len(server.Requests("getFile")))
		}
	}
	h.Get(path+"1").Fault(404, "not_found")

	stored := h.With("Content-Type", "text/csv").Post("/api/v1/files?name=report.csv", "a,b\n").Want(201)
	queued := h.Post("/api/v1/connections/bot/messages", object{"conversation_id": "-50", "text": "here", "files": []string{stored.Text("id")}}).Want(202)
	sent := h.WaitFor("/api/v1/outbox/"+queued.Text("id"), "status", "sent")
	if file := server.Requests("sendDocument")[0].Params["document"].(telegramtest.File); file.Name != "report.csv" || string(file.Data) != "a,b\n" {
		t.Errorf("sent %+v", file)
	}
	queued = h.Post("/api/v1/connections/bot/actions", object{"conversation_id": "-50", "action": "delete", "message_id": sent.Text("message_ids.0")}).Want(202)
	h.WaitFor("/api/v1/outbox/"+queued.Text("id"), "status", "sent")
}

func TestTheAllowlistAndTheQueueFollowAMovedConversation(t *testing.T) {
	t.Parallel()
	server, h := telegramtest.Start(t), hosttest.Start(t)
	h.Connect("bot", bot(server, object{"allowed_conversation_ids": []int{-4001}}))
	server.Fail("sendMessage", telegramtest.Failure{Code: 400, Description: "Bad Request: group chat was upgraded to a supergroup chat", MigrateTo: -1009000000001})
	send(h.Client, "bot", "-4001", "first")
	h.WaitFor(send(h.Client, "bot", "-4001", "second"), "status", "sent")
	var asked []string
	for _, request := range server.Requests("sendMessage") {
		asked = append(asked, request.Param("chat_id")+" "+request.Text())
	}
	equal(t, "requests", asked, "-4001 first", "-1009000000001 first", "-1009000000001 second")

	server.PushText(-1009000000002, 7, "another group")
	server.PushText(-1009000000001, 7, "the same group")
	server.WaitConfirmed()
	equal(t, "stored", strs(h.Get("/api/v1/messages").Get("messages.#.text")), "the same group")
}

func TestALongMessageResumesAtThePartThatWasNotSent(t *testing.T) {
	t.Parallel()
	server, h := telegramtest.Start(t), hosttest.Start(t)
	h.Connect("bot", bot(server, object{}))
	text := strings.Repeat("a", 4096) + strings.Repeat("b", 4096) + "c"
	entry := send(h.Client, "bot", "100", text)
	server.WaitSent(1)
	h = h.Restart()
	h.WaitFor(entry, "status", "sent")
	var joined string
	for _, part := range server.Sent() {
		joined += part.Text()
	}
	if joined != text {
		t.Errorf("%d parts of %d bytes together", len(server.Sent()), len(joined))
	}
}

func TestOneReplicaPollsAndHandsOver(t *testing.T) {
	t.Parallel()
	server, first := telegramtest.Start(t), hosttest.Start(t)
	first.Connect("bot", bot(server, object{"allowed_user_ids": []string{"*"}}))
	second := first.Replica()
	server.PushText(100, 100, "one")
	second.WaitFor(send(second.Client, "bot", "100", "reply"), "status", "sent")
	server.WaitConfirmed()
	if n := len(server.Requests("getMe")); n != 1 {
		t.Errorf("the connection was opened %d times", n)
	}
	first.Stop()
	server.PushText(100, 100, "two")
	server.WaitConfirmed()
	equal(t, "stored", strs(second.Get("/api/v1/messages").Get("messages.#.text")), "one", "two")
}

func TestAReplicaThatLostItsLeaseCommitsNothing(t *testing.T) {
	t.Parallel()
	server, h := telegramtest.Start(t), hosttest.Start(t)
	h.Connect("bot", bot(server, object{"allowed_user_ids": []string{"*"}}))
	// This is a takeover that the replica has not noticed yet.
	db := postgrestest.Connect(t, h.Config.DatabaseURL)
	db.MustExec(`UPDATE leases SET epoch = epoch + 1`)
	update := server.PushText(100, 100, "late")
	entry := send(h.Client, "bot", "100", "reply")
	h.WaitFor("/admin/api/connections/bot", "status", "starting")
	h.Connect("hooks", hosttest.WebhookConnection(""))
	h.Hook("hooks", "m1", say("c", "ann", "a later commit")).Want(200)
	h.Get("/api/v1/messages").Lacks(`"late"`)
	if h.Get(entry).Text("status") != "queued" || len(server.Sent()) > 0 || server.Offset() > update {
		t.Fatal("the replica went on under an old epoch")
	}

	db.MustExec(`DELETE FROM replicas`)
	server.WaitConfirmed()
	h.WaitFor(entry, "status", "sent")
	h.Get("/api/v1/messages").Has(`"late"`)
}

func TestATokenIsInNoReplyLogOrTable(t *testing.T) {
	t.Parallel()
	server, h := telegramtest.Start(t), hosttest.Start(t)
	edit := bot(server, object{"allowed_user_ids": []string{"*"}})
	delete(edit, "allow_private")
	h.Save("bot", edit).Want(200)
	refused := h.WaitFor("/admin/api/connections/bot", "status", "error").Has("private address")
	edit["allow_private"] = []string{refused.Text("refused_address")}
	h.Connect("bot", edit)

	server.PushText(100, 100, "is this yours? "+telegramtest.Token)
	server.WaitConfirmed()
	server.Fail("sendMessage", telegramtest.Failure{Code: 403, Description: "Forbidden for " + telegramtest.Token})
	entry := send(h.Client, "bot", "100", "hello")
	h.WaitFor(entry, "status", "failed").Has("[redacted]")
	testenv.Eventually(t, "the log has the failure", func() bool { return strings.Contains(h.Get("/admin/api/connections/bot/log").Body, "Forbidden for") })

	seen := h.Log()
	for _, path := range []string{entry, "/admin/api/connections", "/admin/api/connections/bot/log", "/admin/api/audit", "/api/v1/messages", "/api/v1/conversations", "/metrics"} {
		seen += h.Get(path).Want(200).Body
	}
	db := postgrestest.Connect(t, h.Config.DatabaseURL)
	var tables []string
	if err := db.Select(&tables, `SELECT tablename FROM pg_tables WHERE schemaname = 'public' AND tablename <> 'connector_versions'`); err != nil {
		t.Fatal(err)
	}
	for _, table := range tables {
		var dump string
		if err := db.Get(&dump, `SELECT coalesce(string_agg(t::text, ' '), '') FROM `+table+` t`); err != nil {
			t.Fatal(err)
		}
		seen += dump
	}
	token := []byte(telegramtest.Token)
	for _, form := range []string{string(token), url.QueryEscape(string(token)), hex.EncodeToString(token), base64.RawStdEncoding.EncodeToString(token)} {
		if strings.Contains(seen, form) {
			t.Errorf("found the token as %s", form)
		}
	}
	if !strings.Contains(seen, "is this yours?") {
		t.Error("the search did not cover the messages")
	}
}

func TestConnectionsShareNoState(t *testing.T) {
	t.Parallel()
	one, two, h := telegramtest.Start(t), telegramtest.Start(t), hosttest.Start(t)
	one.Renumber(5000)
	h.Connect("one", bot(one, object{"allowed_user_ids": []string{"*"}}))
	one.PushText(100, 100, "to one")
	one.WaitConfirmed()
	// Both are the same bot to the connector, which would take over a cursor that it could read.
	two.Renumber(5000)
	two.PushText(100, 100, "to two")
	h.Connect("two", bot(two, object{"allowed_user_ids": []string{"*"}}))
	two.WaitConfirmed()
	equal(t, "stored", strs(h.Get("/api/v1/messages").Get("messages.#.text")), "to one", "to two")
}

func TestAConnectorCannotReachTheHostItself(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(h.URL+"/admin/api/login"))
	h.WaitFor(send(h.Client, "hooks", "c", "hello"), "status", "failed").Has("own listener")
}
