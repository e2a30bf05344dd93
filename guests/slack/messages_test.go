package main

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
	"github.com/bulkhead-host/bulkhead/guests/slack/slacktest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

func TestReceiving(t *testing.T) {
	c, server := start(t)
	push := func(fields object) {
		message := server.Message("C1", "U1", "x")
		maps.Copy(message, fields)
		server.Push(slacktest.Event(message))
	}
	for _, ignored := range []object{
		{"subtype": "message_changed"}, {"subtype": "channel_join"}, {"bot_id": "B2"}, {"user": slacktest.BotID}, {"type": "team_join", "user": object{}},
	} {
		push(ignored)
	}
	for _, test := range []struct {
		fields object
		want   []any
	}{
		{object{"text": "new"}, []any{"new", "", false, false}},
		{object{"text": "<@U0BOT> new"}, []any{"@mybot new", "", true, true}},
		{object{"text": "<@U0BOT> new idea"}, []any{"@mybot new idea", "", true, false}},
		{object{"text": "&lt;@U0BOT&gt; &amp;lt;"}, []any{"<@U0BOT> &lt;", "", false, false}},
		{object{"text": "<!here> <@U2> <#C2|dev> <https://a.example|see> <mailto:a@b.example|a@b.example> <|>"},
			[]any{"@here @U2 #dev see (https://a.example) a@b.example ", "", false, false}},
		{object{"thread_ts": "1.2", "parent_user_id": slacktest.BotID}, []any{"x", "1.2", true, false}},
		{object{"thread_ts": "1.2", "root": object{"user": slacktest.BotID}, "subtype": "thread_broadcast"}, []any{"x", "1.2", true, false}},
	} {
		push(test.fields)
		m := c.NextMessage()
		expect.Equal(t, []any{m.Text, m.ThreadID, *m.Addressed, m.Command != nil}, test.want)
	}
	server.Push(slacktest.Command("D1", "U1", "stop"))
	expect.Equal(t, c.NextMessage().Command, &abi.Command{Name: "stop"})

	c.Send(abi.Outgoing{ConversationID: "C1", ThreadID: "1.2", Text: "May I?", Prompt: "ABCD2345"})
	server.Push(server.Click(server.WaitSent(1)[0], "U2", "Approve"))
	m := c.NextMessage()
	expect.Equal(t, []any{m.SenderID, m.ThreadID, m.Approval}, []any{"U2", "1.2", &abi.Approval{Handle: "ABCD2345", Allow: true}})
}

func TestFormatting(t *testing.T) {
	c, server := start(t)
	c.Send(abi.Outgoing{ConversationID: "C1", Text: "**a** <b> https://x.example/a_b.\n\n> `c`\n\n```go\nd\n```"})
	sent := server.Requests("chat.postMessage")[0]
	expect.Equal(t, []any{sent["text"], sent["unfurl_links"], sent["unfurl_media"]}, []any{"a &lt;b&gt; https://x.example/a_b.\n\nc\n\nd", false, false})
	expect.Equal(t, string(jsonapi.Encode(sent["blocks"])), `[{"elements":[{"elements":[`+
		`{"style":{"bold":true},"text":"a","type":"text"},{"text":" <b> ","type":"text"},`+
		`{"text":"https://x.example/a_b","type":"link","url":"https://x.example/a_b"},{"text":".","type":"text"}],"type":"rich_text_section"},`+
		`{"elements":[{"style":{"code":true},"text":"c","type":"text"}],"type":"rich_text_quote"},`+
		`{"elements":[{"text":"d","type":"text"}],"type":"rich_text_preformatted"}],"type":"rich_text"}]`)
}

func TestTheLargestMessageRenders(t *testing.T) {
	c, _ := start(t)
	for _, unit := range []string{"Some **bold** prose, and then more of it, for the length of a usual line.\n\n", "[a](", "http", "http://a ", "&"} {
		if parts, err := c.Render(abi.Outgoing{ConversationID: "C1", Text: strings.Repeat(unit, 256<<10/len(unit))}); err != nil || len(parts) < 60 {
			t.Errorf("%q: %d parts, %v", unit, len(parts), err)
		}
	}
}

func TestThreadsAndReplies(t *testing.T) {
	c, server := start(t)
	for i, test := range [][4]string{
		{"C1", "1.1", "2.2", "1.1"}, {"C1", "", "2.2", "2.2"}, {"D1", "", "2.2", ""}, {"C1", "", "click:U1:2.2", ""}, {"C1", "command:7.8", "", ""},
	} {
		c.Send(abi.Outgoing{ConversationID: test[0], ThreadID: test[1], ReplyTo: test[2], Text: "x", Files: []abi.File{c.File("a", "", []byte("a"))}})
		for _, shown := range server.WaitSent(2 * (i + 1))[2*i:] {
			expect.Equal(t, []string{shown.Channel, shown.Thread}, []string{test[0], test[3]})
		}
	}
}

func TestOutcomes(t *testing.T) {
	c, server := start(t)
	for scripted, want := range map[failure]connectortest.Outcome{
		{Error: "ratelimited", Status: 429, RetryAfter: 7}: connectortest.Retry,
		{Error: "not_in_channel"}:                          connectortest.Failed,
		{Error: "internal_error"}:                          connectortest.Unknown,
		{Drop: true}:                                       connectortest.Unknown,
	} {
		server.Fail("chat.postMessage", scripted)
		result := c.Send(abi.Outgoing{ConversationID: "C1", Text: "hi"})
		expect.Equal(t, []any{result.Outcome, result.RetryAfter}, []any{want, time.Duration(scripted.RetryAfter) * time.Second})
		expect.Contains(t, result.Reason, scripted.Error)
	}
	expect.Equal(t, len(server.Requests("chat.postMessage")), 4)
}

func TestActions(t *testing.T) {
	c, server := start(t)
	act := func(name, text string) connectortest.Outcome {
		return c.Act(abi.Action{Name: name, ConversationID: "C1", MessageID: "1.2", Text: text}).Outcome
	}
	server.Fail("reactions.add", failure{Error: "already_reacted"})
	for i, test := range [][2]string{{"❤\ufe0f", "heart"}, {":shipit:", "shipit"}} {
		expect.Equal(t, act(abi.ActionReact, test[0]), connectortest.Sent)
		expect.Equal(t, server.Requests("reactions.add")[i], object{"channel": "C1", "timestamp": "1.2", "name": test[1]})
	}
	expect.Equal(t, act(abi.ActionReact, "🦑"), connectortest.Failed)
	expect.Equal(t, act(abi.ActionEdit, strings.Repeat("a", 5000)), connectortest.Failed)
	server.Fail("chat.delete", failure{Error: "message_not_found"})
	expect.Equal(t, act(abi.ActionDelete, ""), connectortest.Sent)
	expect.Equal(t, server.Requests("chat.delete"), []object{{"channel": "C1", "ts": "1.2"}})
}

func TestASignInPageIsNotAFile(t *testing.T) {
	for _, status := range []int{200, 302, 403} {
		c, server := start(t)
		server.Fail("download", failure{Status: status})
		_, data, err := c.Attachment(abi.Attachment{Ref: server.AddFile("a.png", "image/png", []byte("png"))["id"].(string)})
		expect.Equal(t, []any{err != nil, len(data)}, []any{true, 0})
		expect.Contains(t, strings.Join(c.Log(), "\n"), "files:read")

		_, data, _ = c.Attachment(abi.Attachment{Ref: server.AddFile("a.html", "text/html", []byte("<p>mine"))["id"].(string)})
		expect.Equal(t, string(data), "<p>mine")
	}
}

func TestTheGuidesAppManifestHasEveryScope(t *testing.T) {
	page, err := os.ReadFile("../../docs/connectors/slack.md")
	expect.Equal(t, err, nil)
	_, example, _ := strings.Cut(string(page), "```json\n")
	example, _, _ = strings.Cut(example, "```")
	var app struct {
		OAuth    struct{ Scopes struct{ Bot []string } } `json:"oauth_config"`
		Settings struct {
			Subscriptions struct {
				Events []string `json:"bot_events"`
			} `json:"event_subscriptions"`
		}
	}
	expect.Equal(t, json.Unmarshal([]byte(example), &app), nil)
	scopes := map[string]string{
		"/chat.postMessage": "chat:write", "/chat.update": "chat:write", "/chat.delete": "chat:write", "/reactions.add": "reactions:write",
		"/files.info": "files:read", "/files.getUploadURLExternal": "files:write", "/files.completeUploadExternal": "files:write",
		"app_mention": "app_mentions:read", "message.channels": "channels:history", "message.groups": "groups:history",
		"message.im": "im:history", "message.mpim": "mpim:history",
	}
	for _, use := range slices.Concat(connectortest.Build(t, ".").Manifest.Endpoints["api"].Paths, app.Settings.Subscriptions.Events) {
		if use != "/auth.test" && !slices.Contains(app.OAuth.Scopes.Bot, scopes[use]) {
			t.Errorf("the app manifest has no scope for %s", use)
		}
	}
	// conversations.replies needs the history scope of each kind of conversation, as its events do.
	for _, scope := range []string{"channels:history", "groups:history", "im:history", "mpim:history"} {
		expect.Equal(t, slices.Contains(app.OAuth.Scopes.Bot, scope), true)
	}
}
