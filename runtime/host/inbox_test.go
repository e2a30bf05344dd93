package host_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestASignedWebhookIsStoredOnce(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(""))
	h.Get("/admin/api/connections/hooks").Has(h.URL + "/hooks/hooks")

	if statuses := hosttest.Race(16, func(int) hosttest.Reply { return h.Hook("hooks", "m1", say("c", "ann", "hello")) }); statuses[200] != 16 {
		t.Fatalf("statuses: %v", statuses)
	}
	h.Hook("hooks", "m1", say("other", "ann", "same id, other chat")).Want(200)
	h.Hook("hooks", "m\xff2", say("c\x00", "ann", "a\x00b")).Want(200)
	h.Signed("m3", "\xff\x00").Post("/hooks/hooks/", "\xff\x00").Want(200)
	equal(t, "stored", strs(h.Get("/api/v1/messages?connection=hooks").Get("messages.#.text")), "hello", "same id, other chat", "a\uFFFDb", "\uFFFD\uFFFD")

	h.Signed("m4", "one body").Post("/hooks/hooks", "another body").Fault(401, "unauthorized")
	h.As("").Post("/hooks/hooks", "unsigned").Fault(401, "unauthorized")
	h.As("").Post("/hooks/nobody", "x").Fault(404, "not_found")
	h.As("").Get("/hooks/hooks").Fault(404, "not_found")
	h.As("").Post("/hooks/hooks", strings.Repeat("x", 1<<20+1)).Fault(413, "too_large", "1 MiB")
	h.Signed("m5", "x").With("Content-Encoding", "gzip").Post("/hooks/hooks", "x").Fault(400, "invalid_encoding", "Content-Encoding")

	disabled := hosttest.WebhookConnection("")
	disabled["enabled"] = false
	h.Save("hooks", disabled).Want(200).Has(`"connector_status":"disabled"`)
	h.Hook("hooks", "m6", say("c", "ann", "late")).Fault(404, "not_found")
	if n := h.Get("/api/v1/messages").Get("messages.#").Int(); n != 4 {
		t.Errorf("%d messages are stored, want 4", n)
	}
}

func TestAReaderThatFollowsTheCursorMissesNothing(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(""))
	replicas := []*hosttest.Host{h, h.Replica()}
	const writers, each = 8, 25

	var writing sync.WaitGroup
	defer writing.Wait()
	for w := range writers {
		writing.Go(func() {
			for i := range each {
				if reply := replicas[w%2].Hook("hooks", fmt.Sprint(w, "-", i), say(strconv.Itoa(w), "ann", strconv.Itoa(i))); reply.Status != 200 {
					t.Errorf("webhook: %d %s", reply.Status, reply.Body)
				}
			}
		})
	}
	next, seen := map[string]int64{}, 0
	for cursor := ""; seen < writers*each; {
		reply := h.Get("/api/v1/messages?wait=60&limit=7&after=" + cursor).Want(200)
		if len(reply.Get("messages").Array()) == 0 {
			t.Fatalf("only %d messages came", seen)
		}
		for _, m := range reply.Get("messages").Array() {
			conversation := m.Get("conversation_id").String()
			if m.Get("text").Int() != next[conversation] {
				t.Fatalf("got %s, want number %d", m.Raw, next[conversation])
			}
			next[conversation]++
			seen++
		}
		cursor = reply.Text("next")
	}
	h.Get("/api/v1/messages?after=999999").Has(`{"messages":[],"next":"999999"}`)
	for _, query := range []string{"after=x", "limit=0", "limit=1001", "wait=61", "wait=NaN", "wait=soon"} {
		field, _, _ := strings.Cut(query, "=")
		h.Get("/api/v1/messages?"+query).Fault(400, "invalid_request", `"field":"`+field+`"`)
	}
}

func TestAdmission(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Post("/admin/api/connectors", emitting(t, "crowd",
		abi.Message{ConversationID: "dm", SenderID: "9007199254740993", Text: "by id", Private: true},
		abi.Message{ConversationID: "group", SenderID: "2", SenderUsername: "Kim", Text: "by name"},
		abi.Message{ConversationID: "room", SenderID: "3", SenderUsername: "\u212aim", Text: "by room"},
	)).Want(201)
	for i, c := range []struct {
		config string
		want   []string
	}{
		{`{}`, nil},
		{`{"allowed_user_ids": []}`, nil},
		{`{"allowed_user_ids": [9007199254740993]}`, []string{"by id"}},
		{`{"allowed_usernames": [" @kIM "]}`, []string{"by name"}},
		{`{"allowed_conversation_ids": ["room"]}`, []string{"by room"}},
		{`{"allowed_usernames": ["*"]}`, []string{"by id", "by name", "by room"}},
		{`{"allowed_user_ids": ["*"], "private_chats_only": true}`, []string{"by id"}},
	} {
		id := fmt.Sprint("c", i)
		h.Put("/admin/api/connections/"+id, fmt.Sprintf(`{"revision": %q, "plugin": "crowd", "enabled": true, "config": %s}`, h.Revision(), c.config)).Want(200)
		h.WaitFor("/admin/api/connections/"+id, "status", "running")
		equal(t, c.config, strs(h.Get("/api/v1/messages?connection="+id).Get("messages.#.text")), c.want...)
		if refused := h.Get("/admin/api/connections/" + id + "/refused").Get("senders.#").Int(); int(refused) != 3-len(c.want) {
			t.Errorf("%s: %d refused senders", c.config, refused)
		}
	}
}

func TestAnAllowlistTakesAnyCaseOnlyWhereThePlatformDoes(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	for id, want := range map[string][]string{"true": {"#support"}, "false": {"#Support"}} {
		text := fmt.Sprintf(`{"abi": 1, "id": %[1]q, "version": "1.0.0", "channel": {"lower_case_ids": %[1]s}}`, id)
		h.Post("/admin/api/connectors", testenv.Must(pack.Pack(wasmtest.Replying([]byte{0xa0}), testenv.Must(manifest.FromJSON([]byte(text)))(t)))(t)).Want(201)
		h.Put("/admin/api/connections/"+id, object{"revision": h.Revision(), "plugin": id, "enabled": false, "config": object{"allowed_conversation_ids": []string{"#Support"}}}).Want(200)
		equal(t, "the saved list", strs(h.Get("/admin/api/connections/"+id).Get("config.allowed_conversation_ids")), want...)
	}
}

func TestRefusedSendersAreBoundedAndCanBeAdmitted(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	edit := hosttest.WebhookConnection("")
	edit["config"] = object{}
	h.Connect("hooks", edit)
	for i := range 105 {
		h.Hook("hooks", strconv.Itoa(i), say("c", fmt.Sprint("stranger", i), "private words")).Want(200)
	}
	refused := h.Get("/admin/api/connections/hooks/refused").Lacks("private words", `"stranger4"`)
	if refused.Get("senders.#").Int() != 100 || refused.Text("senders.0.sender_id") != "stranger104" {
		t.Errorf("refused: %.300s", refused.Body)
	}
	h.Connect("hooks", object{"plugin": "webhook", "config": object{"allowed_user_ids": []string{"stranger104"}}})
	h.Get("/admin/api/connections/hooks/refused").Lacks("stranger104")
	h.Hook("hooks", "again", say("c", "stranger104", "now")).Want(200)
	equal(t, "stored", strs(h.Get("/api/v1/messages").Get("messages.#.text")), "now")
}

// BenchmarkWebhooksStored is the whole way in: HTTP, signature, guest, and a commit with fsync, from 32 clients.
func BenchmarkWebhooksStored(b *testing.B) {
	h := hosttest.Start(b)
	h.Connect("hooks", hosttest.WebhookConnection(""))
	var sent atomic.Int64
	var clients sync.WaitGroup
	b.ResetTimer()
	for range 32 {
		clients.Go(func() {
			for n := sent.Add(1); n <= int64(b.N); n = sent.Add(1) {
				if reply := h.Hook("hooks", strconv.FormatInt(n, 10), say(strconv.FormatInt(n%64, 10), "ann", "hello")); reply.Status != http.StatusOK {
					b.Errorf("%d %s", reply.Status, reply.Body)
				}
			}
		})
	}
	clients.Wait()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "webhooks/s")
}
