package host_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/slack/slacktest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestARefusedCredentialKeepsSendsQueuedAndInOrder(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	platform, status := answering(t, 401)
	h.Connect("shop", hosttest.WebhookConnection(platform.URL))
	first, second := send(h.Client, "shop", "c", "one"), send(h.Client, "shop", "c", "two")
	h.WaitFor(first, "stuck", "true").Is("status", "queued").Has("answered 401")
	// Not even the last of its attempts ends it.
	h.SQL(`UPDATE outbox SET tries = 30, due_at = now() + interval '1 hour' WHERE due_at IS NOT NULL`)
	h.Post(first+"/try", nil).Want(200)
	h.WaitFor(first, "tries", "10").Is("status", "queued")
	h.Get(second).Is("status", "queued", "stuck", "true", "tries", "0")

	status.Store(200)
	edit := hosttest.WebhookConnection(platform.URL)
	edit["secrets"] = object{"secret": "whsec_YW5vdGhlciBjb21wYW55J3Mga2V5"}
	h.Connect("shop", edit)
	h.WaitFor(send(h.Client, "shop", "c", "three"), "status", "sent")
	equal(t, "the order", slices.Compact(platform.texts("c")), "one", "two", "three")

	// Slack refuses a token with HTTP 200.
	slack := slacktest.Start(t)
	h.Connect("team", object{"plugin": "slack", "config": slack.Config(), "secrets": slacktest.Secrets(), "allow_private": []string{hosttest.Address(slack.URL)}})
	slack.Fail("chat.postMessage", slacktest.Failure{Error: "token_revoked"})
	h.WaitFor(send(h.Client, "team", "C1", "hello"), "status", "sent")
}

func TestRetryingAndDiscardingManyAtOnce(t *testing.T) {
	t.Parallel()
	const list, retry, discard = "/api/v1/outbox", "/api/v1/outbox/retry", "/api/v1/outbox/discard"
	h := hosttest.Start(t)
	platform, status := answering(t, 410)
	edit := hosttest.WebhookConnection(platform.URL)
	h.Connect("shop", edit)
	h.Connect("off", edit)
	for _, text := range []string{"one", "two", "three"} {
		send(h.Client, "shop", "a", text)
	}
	send(h.Client, "off", "b", "disabled")
	h.WaitFor(list, "failed", "4")
	status.Store(504)
	doubtful := send(h.Client, "shop", "a", "doubtful")
	edit["enabled"] = false
	h.Save("off", edit).Want(200)
	seen := h.WaitFor(list, "unknown", "1").Is("failed", "4", "retryable", "3").Text("as_of")
	h.Get(list+"?q=TWO").Is("failed", "1", "retryable", "1").Lacks(`"unknown":`)
	viewer := h.Operator("vic", "viewer")
	viewer.Post(retry, object{}).Want(403)
	viewer.Post(discard, object{}).Want(403)
	h.Post(retry, object{"failed_before": "noon"}).Fault(400, "invalid_request", "RFC 3339")

	// What has failed again since the list was read is neither retried twice nor discarded unseen.
	status.Store(410)
	h.Post(retry, object{"failed_before": seen}).Want(200).Is("count", "3")
	h.WaitFor(list, "failed", "4")
	h.Post(retry, object{"failed_before": seen}).Want(200).Is("count", "0")
	h.Post(discard, object{"failed_before": seen, "q": "three"}).Want(200).Is("count", "0")

	status.Store(200)
	hosttest.Race(4, func(int) hosttest.Reply { return h.Post(retry, object{}) })
	h.WaitFor(queuedList, "entries.#", "0")
	equal(t, "the attempts", platform.texts("a"), strings.Fields("one two three doubtful one two three one two three")...)
	h.Get(doubtful).Is("status", "unknown", "retries", "0")
	h.Post(discard, object{}).Want(200).Is("count", "2")
	h.Get(list).Is("entries.#", "0")
	var records []string
	testenv.Check(t, h.Runtime.DB.Select(&records, `SELECT concat_ws(' ', action, detail ->> 'count') FROM audit_log WHERE action LIKE 'outbox.%' ORDER BY id`))
	equal(t, "the audit log", records, "outbox.retry_all 3", "outbox.retry_all 3", "outbox.discard_all 2")

	// More conversations than one transaction takes.
	h.SQL(`INSERT INTO outbox (connection, connection_key, conversation_id, queue, author, thread_id, reply_to, text, files, action, message_id, request_hash, delivery_key, status)
		SELECT id, key, n, n, 'ann', '', '', 'Hi', '[]', '', '', '', n, 'failed' FROM connections, generate_series(1, 201) n WHERE id = 'shop'`)
	h.Post(retry, object{"connection": "shop"}).Want(200).Is("count", "201")
}

func TestAConnectionThatOnlyReceivesSaysSo(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("ear", hosttest.WebhookConnection(""))
	h.Get("/api/v1/connections/ear/conversation?conversation_id=c").Is("enabled", "true").Has("only receives", "Reply URL")
	queued := h.Post("/api/v1/connections/ear/messages", object{"conversation_id": "c", "text": "hi"}).Want(202)
	h.WaitFor("/api/v1/outbox/"+queued.Text("id"), "status", "failed")
}
