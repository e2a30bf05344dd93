package host_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const queuedList = "/api/v1/outbox?status=queued"

// answering returns a platform that answers with the stored status, and asks for a long wait after any failure.
func answering(t *testing.T, first int32) (*receiver, *atomic.Int32) {
	status := new(atomic.Int32)
	status.Store(first)
	return newReceiver(t, func(w http.ResponseWriter, _ gjson.Result) {
		w.Header().Set("Retry-After", "3000")
		w.WriteHeader(int(status.Load()))
	}), status
}

func TestReceivingDoesNotWaitForSixteenSlowSends(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	var hanging atomic.Int32
	platform := newReceiver(t, func(http.ResponseWriter, gjson.Result) {
		hanging.Add(1)
		<-release
	})
	h := hosttest.Start(t)
	defer close(release)
	h.Connect("slow", hosttest.WebhookConnection(platform.URL))
	other := h.OpenBot("other", nil)
	for i := range 16 {
		send(h.Client, "slow", fmt.Sprint(i), "wait")
	}
	testenv.Eventually(t, "all sends hang", func() bool { return hanging.Load() == 16 })
	h.Hook("slow", "m1", say("c", "ann", "hello")).Want(200)
	send(h.Client, "other", "c", "not held up")
	other.WaitReply("c", "not held up")
	h.Get("/api/v1/outbox?status=unknown").Is("entries.#", "0")
	h.Get(queuedList+"&connection=slow").Is("entries.#(sending==true)#|#", "16")
}

func TestStuckRepliesAreListedAndTheirConnectionFailsUntilASendWorks(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	replica := h.Replica()
	for _, code := range []int32{500, 429} {
		platform, status := answering(t, code)
		id, cause := fmt.Sprint("shop", code), fmt.Sprint("the reply URL answered ", code)
		h.Connect(id, hosttest.WebhookConnection(platform.URL))
		first, second := send(h.Client, id, "c", "one"), send(h.Client, id, "c", "two")
		next := h.WaitFor(first, "tries", "1").Is("stuck", "true", "can_try_now", "true").Has(cause).Text("next_try_at")
		replica.Get(queuedList).Is("stuck", "2", "postponed", "1", "entries.#.text", `["two","one"]`, "entries.0.next_try_at", next).
			Has("it waits behind an earlier message", `"next_try_at":"2`)
		replica.Get("/admin/api/connections/"+id).Is("status", "error").Has("sends are failing", cause, "sends_failing_since")
		replica.Get("/metrics").Has("bulkhead_connections_sends_failing 1", "bulkhead_outbox_stuck 2", `bulkhead_connections{status="error"} 1`)
		h.Hook(id, "m1", say("d", "ann", "still received")).Want(200)

		// Trying again uses up none of the entry's tries.
		for attempts := 2; attempts <= 3; attempts++ {
			replica.Post(first+"/try", nil).Want(200)
			h.WaitFor(first, "can_try_now", "true").Is("tries", "2")
			equal(t, "attempts", platform.texts("c"), strings.Fields(strings.Repeat("one ", attempts))...)
		}
		status.Store(200)
		replica.Post(second+"/try", nil).Want(200)
		h.WaitFor(second, "status", "sent")
		h.Get("/admin/api/connections/"+id).Is("status", "running", "error", "").Lacks("sends_failing_since")
		h.Get("/metrics").Has("bulkhead_connections_sends_failing 0", "bulkhead_outbox_stuck 0")
		h.Post(first+"/try", nil).Fault(409, "not_queued", "has been sent")
		h.Post(first+"/cancel", nil).Fault(409, "not_queued", "has been sent")
	}
	h.Get("/api/v1/outbox?status=sent&connection=shop429").Is("entries.#", "2")
	h.Get("/api/v1/outbox?status=late").Fault(400, "invalid_request", "stuck")
	h.Post("/api/v1/outbox/999999/cancel", nil).Fault(404, "not_found")
}

func TestRepliesToAClosedPortAreStuckUntilTheAddressIsMended(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	// A socket that is bound and does not listen refuses connections, and keeps its port from other programs.
	socket := testenv.Must(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0))(t)
	defer syscall.Close(socket)
	testenv.Check(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	closed := fmt.Sprint("http://127.0.0.1:", testenv.Must(syscall.Getsockname(socket))(t).(*syscall.SockaddrInet4).Port)
	h.Connect("shop", hosttest.WebhookConnection(closed))
	entry := send(h.Client, "shop", "c", "hello")
	h.WaitFor(entry, "stuck", "true").Has("cannot connect", "next_try_at")
	h.Get("/admin/api/connections/shop").Is("status", "error").Has("cannot connect")

	edit := hosttest.WebhookConnection(closed)
	edit["enabled"] = false
	h.Save("shop", edit).Want(200)
	h.WaitFor(entry, "sending", "false").Is("reason", "the connection is disabled", "can_try_now", "false").Lacks("next_try_at")
	h.Post(entry+"/try", nil).Fault(409, "connection_stopped")
	h.SQL(`UPDATE outbox SET due_at = now() + interval '1 hour'`)
	h.Connect("shop", hosttest.WebhookConnection(newReceiver(t, nil).URL))
	h.WaitFor(entry, "status", "sent")
}

func TestARevokedTokenShowsOnItsRepliesAndItsConnection(t *testing.T) {
	t.Parallel()
	server, h := telegramtest.Start(t), hosttest.Start(t)
	const connection = "/admin/api/connections/bot"
	revoked, blocked := telegramtest.Failure{Code: 401, Description: "Unauthorized"}, telegramtest.Failure{Code: 403, Description: "Forbidden: bot was blocked by the user"}
	h.Connect("bot", bot(server, object{}))

	held := revoked
	held.RetryAfter = 600
	server.Fail("sendMessage", held)
	refused := send(h.Client, "bot", "42", "refused")
	h.WaitFor(refused, "tries", "1").Is("status", "queued")
	h.Get(connection).Is("status", "error").Has("does not accept the bot token")
	h.Post(refused+"/try", nil).Want(200)
	h.WaitFor(send(h.Client, "bot", "42", "accepted"), "status", "sent")

	// One refusal may be about its recipient, but not three in a row.
	server.Fail("sendMessage", blocked, blocked, blocked)
	for i, want := range []string{"running", "running", "error"} {
		h.WaitFor(send(h.Client, "bot", fmt.Sprint(50+i), "refused"), "status", "failed")
		h.Get(connection).Is("status", want)
	}

	// Once a poll is refused too, the connection stops, and replies are not even tried.
	server.Fail("getUpdates", revoked)
	server.PushText(100, 100, "ends the poll")
	h.WaitFor(connection, "detail", "Stopped until the connection is saved again.")
	entry := send(h.Client, "bot", "42", "waits")
	h.Get("/api/v1/outbox?status=stuck").Is("entries.#.text", `["waits"]`, "entries.0.can_try_now", "false").Has("is not running", "does not accept the bot token")
	h.Connect("bot", bot(server, object{}))
	h.WaitFor(entry, "status", "sent")
}

func TestCancellingAndTryingManyAtOnce(t *testing.T) {
	t.Parallel()
	platform, status := answering(t, 503)
	h := hosttest.Start(t)
	h.Connect("shop", hosttest.WebhookConnection(platform.URL))
	h.Connect("other", hosttest.WebhookConnection(platform.URL))
	head := send(h.Client, "shop", "a", "apple")
	send(h.Client, "shop", "a", "avocado")
	send(h.Client, "shop", "b", "banana")
	send(h.Client, "other", "c", "cherry")
	h.WaitFor(queuedList, "postponed", "3")

	viewer := h.Operator("vic", "viewer")
	for _, path := range []string{head + "/cancel", head + "/try", "/api/v1/outbox/cancel", "/api/v1/outbox/try"} {
		viewer.Post(path, object{}).Want(403)
	}
	h.Post("/api/v1/outbox/cancel", object{"status": "sent"}).Fault(400, "invalid_request", "queued or stuck")
	h.Post("/api/v1/outbox/cancel", object{"queued_before": "noon"}).Fault(400, "invalid_request", "RFC 3339")
	h.Post("/api/v1/outbox/cancel", object{"connection": "nobody"}).Want(200).Is("count", "0")

	if statuses := hosttest.Race(4, func(int) hosttest.Reply { return h.Post(head+"/cancel", nil) }); statuses[200] != 1 || statuses[409] != 3 {
		t.Errorf("statuses: %v", statuses)
	}
	h.Get(head).Is("status", "cancelled").Has("cancelled by ")
	h.Post(head+"/retry", nil).Fault(409, "not_troubled")
	seen := h.WaitFor(queuedList, "postponed", "3").Text("as_of")
	late := send(h.Client, "shop", "b", "blueberry")
	stale := object{"connection": "shop", "queued_before": seen}
	h.Post("/api/v1/outbox/cancel", object{"q": "AVOCADO"}).Want(200).Is("count", "1")
	h.Post("/api/v1/outbox/cancel", stale).Want(200).Is("count", "1", "more", "false")
	h.Post("/api/v1/outbox/cancel", stale).Want(200).Is("count", "0")
	h.Get("/api/v1/outbox?status=cancelled").Is("entries.#.text", `["banana","avocado","apple"]`)

	h.WaitFor(late, "can_try_now", "true")
	status.Store(200)
	h.Post("/api/v1/outbox/try", object{}).Want(200).Is("count", "2")
	h.WaitFor(queuedList, "entries.#", "0")
	equal(t, "attempts in a", platform.texts("a"), "apple", "avocado")
	equal(t, "attempts in b", platform.texts("b"), "banana", "blueberry", "blueberry")
	var records []string
	testenv.Check(t, h.Runtime.DB.Select(&records, `
		SELECT concat_ws(' ', action, detail ->> 'count') FROM audit_log WHERE action LIKE 'outbox.%' ORDER BY id`))
	equal(t, "the audit log", records, "outbox.cancel", "outbox.cancel_all 1", "outbox.cancel_all 1", "outbox.try_all 2")
}

func TestOutboxSearchFindsWhatIsShownButNoSecret(t *testing.T) {
	t.Parallel()
	const secret = "41:Zq7Kp2Vx9Lm4-later-a-token"
	busy, _ := answering(t, 503)
	gone, _ := answering(t, 410)
	h := hosttest.Start(t)
	for id, platform := range map[string]*receiver{"busy": busy, "gone": gone} {
		edit := hosttest.WebhookConnection(platform.URL)
		edit["agent"] = false
		h.Connect(id, edit)
		h.Hook(id, "m1", object{"conversation_id": "c7", "private": true, "sender_name": "Lisbon office " + secret, "sender_id": "ann", "text": "hi"}).Want(200)
	}
	marta := h.Operator("marta", "editor")
	h.WaitFor(send(marta, "busy", "c7", "Your parcel left with "+secret), "stuck", "true")
	h.WaitFor(send(marta, "gone", "c7", "Your parcel left with "+secret), "status", "failed")
	h.Save("later", object{"plugin": "telegram", "enabled": false, "config": object{"api_base": gone.URL}, "secrets": object{"token": secret}}).Want(200)
	for _, list := range []string{queuedList, "/api/v1/outbox?status="} {
		h.Get(list).Is("entries.0.conversation_name", "Lisbon office [redacted]").Lacks(secret)
		for search, want := range map[string]string{"PARCEL left": "1", "lisbon": "1", "marta": "1", "URL answered": "1", "Zq7K": "0", "with 41": "0", "%": "0"} {
			h.Get(list+"&q="+url.QueryEscape(search)).Is("entries.#", want)
		}
	}
	h.Post("/api/v1/outbox/cancel", object{"q": "Zq7K"}).Want(200).Is("count", "0")
}

func TestAConnectionWithADamagedSecretFailsAloneAndByName(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	broken, sound := h.OpenBot("broken", nil), h.OpenBot("sound", nil)
	h.SQL(`UPDATE connection_secrets SET sealed = set_bit(sealed, 200, 1 - get_bit(sealed, 200))
		WHERE field = 'secret' AND connection_key = (SELECT key FROM connections WHERE id = 'broken')`)
	h = h.Restart()
	broken.Client, sound.Client = h.Client, h.Client
	h.WaitFor("/admin/api/connections", "connections.#.status", `["error","running"]`).Has(`\"secret\"`)
	if want := `msg="a connection cannot start" connection=broken`; !strings.Contains(h.Log(), want) {
		t.Errorf("the log lacks %s", want)
	}
	h.Hook("broken", "m1", say("c", "ann", "hello")).Want(503)
	h.Get(send(h.Client, "broken", "c", "held back")).Is("stuck", "true").Has("the connection is not running")
	send(h.Client, "sound", "c", "unharmed")
	sound.WaitReply("c", "unharmed")
	broken.Change(nil)
	broken.WaitReply("c", "held back")
}

func TestTheReleasesQueuedSendsGoOn(t *testing.T) {
	t.Parallel()
	database := postgrestest.EmptyURL(t)
	db := postgrestest.Connect(t, database)
	testenv.Check(t, db.MigrateTo(t.Context(), 8))
	db.MustExec(`
		INSERT INTO connections (key, id, generation, plugin, enabled, auto_reply, chat_approvals, agent, config, admission, allow_private, ca, instructions, routes, main_session_id)
		OVERRIDING SYSTEM VALUE VALUES (1, 'shop', 1, 'webhook', false, false, false, false, '{}', '{"allowed_user_ids": ["*"]}', '{}', '', '', '{}', '')`)
	type part struct {
		Text string `cbor:"text"`
	}
	parts := testenv.Must(abi.Marshal([]part{{"first half"}, {"second half"}}))(t)
	db.MustExec(`
		INSERT INTO outbox (connection, connection_key, conversation_id, queue, author, thread_id, reply_to, text, files, action, message_id,
			request_hash, delivery_key, reason, parts, message_ids, tries, in_doubt, due_at)
		SELECT 'shop', 1, queue, queue, 'ada', '', '', text, '[]', '', '', '', key, reason, parts, ids::text[], tries, in_doubt, due_at FROM (VALUES
			('a', 'never tried', 'k1', '', NULL, '{}', 0, false, now()),
			('b', 'first half second half', 'k2', 'busy (1 of 2 parts were sent)', $1::bytea, '{k2-0}', 3, false, now()),
			('b', 'behind the half', 'k3', '', NULL, '{}', 0, false, NULL),
			('c', 'in doubt', 'k4', '', $1, '{}', 0, true, now()),
			('c', 'behind the doubt', 'k5', '', NULL, '{}', 0, false, NULL)
		) AS v (queue, text, key, reason, parts, ids, tries, in_doubt, due_at)`, parts)

	h := hosttest.Start(t, func(c *host.Config) { c.DatabaseURL = database })
	h.Get(queuedList).Is("entries.#.text", `["behind the doubt","in doubt","behind the half","first half second half","never tried"]`)
	platform := newReceiver(t, nil)
	edit := hosttest.WebhookConnection(platform.URL)
	edit["keep_conversations"] = true
	h.Connect("shop", edit)
	h.WaitFor(queuedList, "entries.#", "0")
	equal(t, "a", platform.texts("a"), "never tried")
	equal(t, "b", platform.texts("b"), "second half", "behind the half")
	equal(t, "c", platform.texts("c"), "behind the doubt")
	h.Get("/api/v1/outbox/2").Is("status", "sent", "message_ids", `["k2-0","k2-1"]`)
	h.Get("/api/v1/outbox").Is("entries.#.text", `["in doubt"]`, "entries.0.status", "unknown")
}
