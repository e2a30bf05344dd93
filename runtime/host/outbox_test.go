package host_test

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// send queues a message, and returns the path of its outbox entry.
func send(c *hosttest.Client, connection, conversation, text string) string {
	return "/api/v1/outbox/" + c.Post("/api/v1/connections/"+connection+"/messages", object{"conversation_id": conversation, "text": text}).Want(202).Text("id")
}

func TestEachOutcomeReleasesTheNextMessage(t *testing.T) {
	t.Parallel()
	var busy atomic.Int32
	platform := newReceiver(t, func(w http.ResponseWriter, body gjson.Result) {
		switch text := body.Get("text").String(); {
		case text == "retried" && busy.Add(1) == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case text == "refused":
			w.WriteHeader(http.StatusGone)
		case text == "cut":
			panic(http.ErrAbortHandler)
		}
	})
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(platform.URL))
	entries := map[string]string{}
	for _, text := range []string{"retried", "refused", "cut", "last"} {
		entries[text] = send(h.Client, "hooks", "c", text)
	}
	h.WaitFor(entries["last"], "status", "sent")
	equal(t, "requests", platform.texts("c"), "retried", "retried", "refused", "cut", "last")
	h.Get(entries["retried"]).Has(`"status":"sent","reason":""`)
	h.Get(entries["refused"]).Has(`"status":"failed"`, "410")
	h.Get(entries["cut"]).Has(`"status":"unknown"`, "outcome unknown")
	h.Get("/api/v1/outbox/nothing").Fault(404, "not_found")

	h.Hook("hooks", "m1", say("c", "ann", "thanks")).Want(200)
	first := h.Get("/api/v1/connections/hooks/history?conversation_id=c&limit=2").Has("thanks", "last").Lacks("retried")
	rest := h.Get("/api/v1/connections/hooks/history?conversation_id=c&after=" + first.Text("next"))
	equal(t, "older", strs(rest.Get("history.#.out.text")), "cut", "refused", "retried")
	h.Get("/api/v1/conversations").Has(`"last_text":"thanks"`)
}

func TestConversationsKeepTheirOrderAndDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	platform := newReceiver(t, func(_ http.ResponseWriter, body gjson.Result) {
		if body.Get("text").String() == "slow" {
			<-release
		}
	})
	h := hosttest.Start(t)
	defer close(release)
	h.Connect("hooks", hosttest.WebhookConnection(platform.URL))
	other := h.Replica()
	send(h.Client, "hooks", "stuck", "slow")
	send(h.Client, "hooks", "stuck", "behind")

	var want []string
	for i := range 20 {
		want = append(want, strconv.Itoa(i))
	}
	var senders sync.WaitGroup
	for _, conversation := range []string{"a", "b", "c"} {
		senders.Go(func() {
			for i, text := range want {
				[]*hosttest.Host{h, other}[i%2].Post("/api/v1/connections/hooks/messages", object{"conversation_id": conversation, "text": text})
			}
		})
	}
	senders.Wait()
	for _, conversation := range []string{"a", "b", "c"} {
		equal(t, conversation, platform.wait(t, conversation, len(want)), want...)
	}
	equal(t, "stuck", platform.texts("stuck"), "slow")
}

func TestAnIdempotencyKeyQueuesOnce(t *testing.T) {
	t.Parallel()
	platform := newReceiver(t, nil)
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(platform.URL))
	const path = "/api/v1/connections/hooks/messages"
	keyed := h.With("Idempotency-Key", "k1")
	if statuses := hosttest.Race(16, func(int) hosttest.Reply { return keyed.Post(path, object{"conversation_id": "c", "text": "once"}) }); statuses[202] != 16 {
		t.Fatalf("statuses: %v", statuses)
	}
	keyed.Post(path, object{"conversation_id": "c", "text": "something else"}).Fault(409, "idempotency_conflict")
	h.WaitFor(send(h.Client, "hooks", "c", "after"), "status", "sent")
	equal(t, "requests", platform.texts("c"), "once", "after")

	h.Post(path, object{"conversation_id": "c", "text": " \n"}).Fault(400, "invalid_request", `"field":"text"`)
	h.Post(path, object{"text": "x"}).Fault(400, "invalid_request", "conversation_id")
	h.Post(path, object{"conversation_id": "c", "text": strings.Repeat("x", 256<<10+1)}).Fault(413, "too_large", "256 KiB")
	h.Post(path, object{"conversation_id": "c", "files": []string{"f"}}).Fault(422, "unsupported", "files")
	h.Post("/api/v1/connections/hooks/actions", object{"conversation_id": "c", "action": "typing"}).Fault(422, "unsupported", "typing")
	h.Post("/api/v1/connections/nobody/messages", object{"conversation_id": "c", "text": "x"}).Fault(404, "not_found")
}

func TestWhatACrashLeftInDoubtIsNotRepeated(t *testing.T) {
	t.Parallel()
	var open atomic.Bool
	platform := newReceiver(t, func(w http.ResponseWriter, _ gjson.Result) {
		if !open.Load() {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(platform.URL))
	first, second := send(h.Client, "hooks", "c", "first"), send(h.Client, "hooks", "c", "second")
	h.WaitFor(first, "reason", "the reply URL answered 429")
	h.Stop()

	// This is the row as it stands while a part is on its way.
	postgrestest.Connect(t, h.Config.DatabaseURL).MustExec(`UPDATE outbox SET in_doubt = true, due_at = now() WHERE due_at > now() + interval '59 minutes'`)
	open.Store(true)
	h = h.Restart()
	h.WaitFor(second, "status", "sent")
	h.Get(first).Has(`"status":"unknown"`)
	equal(t, "requests", platform.texts("c"), "first", "second")
}

func TestADeletedConnectionsQueueIsNotItsSuccessors(t *testing.T) {
	t.Parallel()
	platform := newReceiver(t, func(w http.ResponseWriter, body gjson.Result) {
		if body.Get("text").String() == "old" {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(platform.URL))
	h.Hook("hooks", "m1", say("c", "ann", "before")).Want(200)
	old := send(h.Client, "hooks", "c", "old")
	h.WaitFor(old, "reason", "the reply URL answered 429")

	h.Delete("/admin/api/connections/hooks?revision=" + h.Revision()).Want(200)
	h.WaitFor(old, "status", "failed").Has("deleted")
	h.Connect("hooks", hosttest.WebhookConnection(platform.URL))
	h.WaitFor(send(h.Client, "hooks", "c", "new"), "status", "sent")
	h.Hook("hooks", "m1", say("c", "ann", "after")).Want(200)
	equal(t, "stored", strs(h.Get("/api/v1/messages").Get("messages.#.text")), "before", "after")
}

// An older version's erasure takes a conversation's files, even one that a message to another carries.
func TestAMessageWhoseFileIsGoneFailsAndReleasesTheNext(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("bot", bot(telegramtest.Start(t), object{}))
	file := h.Post("/api/v1/files?name=a.txt", []byte("contents")).Want(201).Text("id")
	tx := postgrestest.Connect(t, h.Config.DatabaseURL).MustBegin()
	order := messages.SendRequest{By: access.Host, Connection: "bot", Send: messages.Send{ConversationID: "100", Files: []string{file}}}
	receipt := testenv.Must(h.Runtime.Outbox.EnqueueIn(t.Context(), tx, order))(t)
	tx.MustExec(`DELETE FROM files`)
	if err := tx.Commit(); err != nil {
		t.Fatal(err)
	}
	h.WaitFor(send(h.Client, "bot", "100", "next"), "status", "sent")
	h.Get("/api/v1/outbox/"+strconv.FormatInt(receipt.ID, 10)).Has(`"status":"failed"`, "no longer kept")
}
