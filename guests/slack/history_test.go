package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/slack/slacktest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// newThread returns the messages of a thread in C1, which the first of them starts.
func newThread(server *slacktest.Server, texts ...string) (thread []object) {
	for i, text := range texts {
		if thread = append(thread, server.Message("C1", "U1", text)); i > 0 {
			thread[i]["thread_ts"], thread[i]["parent_user_id"] = thread[0]["ts"], "U1"
		}
	}
	return thread
}

// remember stores a thread, and returns the request for what came before its last message.
func remember(server *slacktest.Server, thread []object, limit int) abi.HistoryRequest {
	for _, message := range thread {
		server.Remember(message)
	}
	return abi.HistoryRequest{ConversationID: "C1", ThreadID: thread[0]["ts"].(string), Before: thread[len(thread)-1]["ts"].(string), Limit: limit}
}

func TestALongThreadIsReadPageByPage(t *testing.T) {
	c, server := start(t)
	var numbers []string
	for i := range 950 {
		numbers = append(numbers, fmt.Sprint(i))
	}
	request := remember(server, newThread(server, numbers...), 3)
	read := func() string {
		var all []string
		for _, m := range testenv.Must(c.History(request))(t) {
			all = append(append(all, m.Text), m.Omitted...)
		}
		return strings.Join(all, "; ")
	}
	expect.Equal(t, read(), "0; 947; 948")

	const gap = "; other messages of this thread, which could not be read"
	limited := failure{Error: "ratelimited", Status: 429, RetryAfter: 60}
	server.LimitPages(15)
	expect.Equal(t, read(), "0; 74; 75"+gap)
	server.Fail("conversations.replies", failure{}, limited, limited)
	expect.Equal(t, read(), "0; 14; 15"+gap)
	_, err := c.History(request)
	expect.Equal(t, []any{err != nil, len(server.Requests("conversations.replies"))}, []any{true, 5 + 5 + 2 + 1})
	expect.Contains(t, strings.Join(c.Log(), "\n"), "history: Slack refuses conversations.replies: ratelimited")
}

func TestOnlyTheFirstMessageOfAHistoryMayBeABots(t *testing.T) {
	c, server := start(t)
	thread := newThread(server, "!new", "from a bot", "joined", "!stop", "why?")
	delete(thread[0], "user")
	thread[0]["subtype"], thread[0]["bot_id"], thread[0]["username"] = "bot_message", "B2", "Alerts"
	thread[1]["bot_id"], thread[2]["subtype"] = "B2", "channel_join"
	var got []string
	for _, m := range testenv.Must(c.History(remember(server, thread, 10)))(t) {
		got = append(got, fmt.Sprintf("%s %s %s %t %t", m.SenderID, m.SenderName, m.Text, *m.Addressed, m.Command != nil))
	}
	expect.Equal(t, got, []string{"B2 Alerts !new false false", "U1  !stop true true"})
}
