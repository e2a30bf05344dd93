package host_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestARetryResumesAtTheUnsentPart(t *testing.T) {
	t.Parallel()
	one, two := strings.Repeat("1", 4000), strings.Repeat("2", 4000)
	for name, forget := range map[string]string{"with its parts": "", "with its parts gone": `UPDATE outbox SET parts = NULL`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := telegramtest.Start(t)
			h := hosttest.Start(t)
			h.Connect("bot", bot(server, object{}))
			server.Fail("sendMessage", telegramtest.Failure{}, telegramtest.Failure{Code: 403, Description: "Forbidden: bot was blocked by the user"})
			entry := send(h.Client, "bot", "42", one+"\n\n"+two)
			h.WaitFor(entry, "status", "failed").Has("1 of 2 parts were sent")
			if forget != "" {
				h.SQL(forget)
			}
			retried := h.Post(entry+"/retry", nil).Want(202)
			h.WaitFor("/api/v1/outbox/"+retried.Text("id"), "status", "sent").Is("message_ids.#", "2")
			var starts []string
			for _, sent := range server.Sent() {
				starts = append(starts, sent.Text()[:1])
			}
			equal(t, "parts that arrived", starts, "1", "2")
			h.Get("/api/v1/connections/bot/history?conversation_id=42").Is("history.#.out.status", `["sent"]`)
		})
	}
}

func TestARetryKeepsItsKeyAndHappensOnce(t *testing.T) {
	t.Parallel()
	var attempts atomic.Int32
	ids := make(chan string, 16)
	platform := newReceiver(t, func(w http.ResponseWriter, body gjson.Result) {
		ids <- body.Get("id").String()
		switch attempts.Add(1) {
		case 1:
			panic(http.ErrAbortHandler)
		case 2:
			w.WriteHeader(http.StatusGone)
		}
	})
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(platform.URL))
	entry := send(h.Client, "hooks", "c", "a refund is on its way")
	h.WaitFor(entry, "status", "unknown")
	h.Post(entry+"/retry?retries=0", nil).Want(202)
	if first, second := <-ids, <-ids; first == "" || first != second {
		t.Fatalf("the receiver saw the ids %q and %q", first, second)
	}

	// The retry was refused, which does not tell whether the first attempt arrived.
	h.WaitFor(entry, "status", "unknown").Is("retries", "1").Has("410")
	h.Post(entry+"/retry?retries=0", nil).Fault(409, "not_troubled")
	h.Post(entry+"/retry?retries=many", nil).Fault(400, "invalid_request", "retries")
	if statuses := hosttest.Race(8, func(int) hosttest.Reply { return h.Post(entry+"/retry", nil) }); statuses[202] != 1 || statuses[409] != 7 {
		t.Errorf("statuses: %v", statuses)
	}
	h.WaitFor(entry, "status", "sent")
	if got := attempts.Load(); got != 3 {
		t.Errorf("%d attempts, want 3", got)
	}
}
