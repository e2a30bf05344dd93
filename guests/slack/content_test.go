package main

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/slack/slacktest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func push(server *slacktest.Server, fields object) object {
	message := server.Message("C1", "U1", "")
	maps.Copy(message, fields)
	server.Push(slacktest.Event(message))
	return message
}

func TestWhatAMessageShows(t *testing.T) {
	c, server := start(t)
	const rich = `{"type": "rich_text", "elements": [
		{"type": "rich_text_section", "elements": [{"type": "user", "user_id": "U0BOT"}, {"type": "text", "text": " a<b &lt; "},
			{"type": "text", "text": "old", "style": {"strike": true}}, {"type": "emoji", "name": "wave"}, {"type": "channel", "channel_id": "C2"},
			{"type": "text", "text": " "}, {"type": "link", "url": "https://a.example/?a&b", "text": "see"}, {"type": "date", "timestamp": 86400}]},
		{"type": "rich_text_list", "style": "ordered", "indent": 1, "offset": 2, "elements": [{"type": "rich_text_section", "elements": [{"type": "text", "text": "c"}]}]},
		{"type": "rich_text_quote", "elements": [{"type": "text", "text": "d\ne"}]}]}`
	const shown = "@mybot a<b &lt; ~old~:wave:#C2 see (https://a.example/?a&b)1970-01-02 00:00 UTC\n    3. c\n> d\n> e"
	const table = `{"type": "table", "rows": [[{"type": "raw_text", "text": "a|<@U0BOT>"}, null], [{"type": "raw_number", "value": 12000000},
		{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": [{"type": "user", "user_id": "U2"}]}]}]]}`
	const rows = "| a\\|<@U0BOT> |  |\n| --- | --- |\n| 12000000 | @U2 |"
	forwarded := func(author, text string) abi.Quote { return abi.Quote{SenderName: author, Text: text, Forwarded: true} }
	for _, test := range []struct {
		fields    string
		text      string
		addressed bool
		quotes    []abi.Quote
		omitted   []string
	}{
		{fields: `"text": "as Slack wrote it", "blocks": [` + rich + `]`, text: "as Slack wrote it"},
		{fields: `"text": "<https://a.example/report|report> <http://b.example|b.example>"`, text: "report (https://a.example/report) b.example"},
		{fields: `"blocks": [` + rich + `]`, text: shown, addressed: true},
		{fields: `"text": "total?", "blocks": [` + table + `]`, text: "total?\n" + rows},
		{fields: `"text": "total?", "attachments": [{"fallback": "[no preview available]", "blocks": [` + table + `]}]`, text: "total?\n" + rows},
		{
			fields: `"attachments": [{"is_share": true, "author_name": "Grace", "text": "cut…", "ts": 1.5, "message_blocks": [{"message": {
				"blocks": [` + rich + `], "attachments": [{"is_msg_unfurl": true, "author_id": "U3", "fallback": "within"}]}}]}]`,
			quotes: []abi.Quote{forwarded("Grace", shown), forwarded("U3", "within")},
		},
		{
			fields: `"attachments": [{"is_share": true, "author_name": "Alerts", "fields": [{"title": "Host", "value": "web-1"}], "blocks": [
				{"type": "header", "text": {"type": "plain_text", "text": "Disk > 90%"}}, {"type": "divider"},
				{"type": "section", "text": {"type": "mrkdwn", "text": "<https://a.example|log>"}, "fields": [{"type": "mrkdwn", "text": "&lt;a&gt; <@U2>"}]},
				{"type": "image", "alt_text": "a graph"}, {"type": "actions", "elements": [{"type": "button", "text": {"text": "Mute"}}]}]}]`,
			quotes: []abi.Quote{forwarded("Alerts", "Disk > 90%\nlog (https://a.example)\n<a> @U2\n[Mute]\nHost: web-1")}, omitted: []string{"a picture: a graph"},
		},
		{
			fields: `"text": "see", "attachments": [{"from_url": "https://a.example", "title": "A", "text": "<@U0BOT> new", "image_url": "https://a.example/p"}]`,
			text:   "see", quotes: []abi.Quote{forwarded("the preview of https://a.example", "A\n@mybot new")}, omitted: []string{"the picture at https://a.example/p"},
		},
		{
			fields: `"files": [{"id": "F1", "filetype": "email", "subject": "Invoice", "from": [{"original": "Bob <b@a.example>"}], "plain_text": "Pay.",
				"attachments": [{"filename": "a.pdf"}]}]`,
			quotes: []abi.Quote{forwarded("an e-mail from Bob <b@a.example>", "Subject: Invoice\nPay.")}, omitted: []string{`the e-mail's attachment "a.pdf"`},
		},
		{
			fields: `"files": [{"id": "F1", "mode": "tombstone"}, {"id": "F2", "file_access": "access_denied"}, {"id": "F3", "filetype": "list", "title": "Jobs"},
				{"id": "F4", "name": "Plan", "is_external": true, "url_private": "https://a.example/d"}]`,
			omitted: []string{
				"a file that was deleted", "a file that the bot may not read", `the rows of the Slack list "Jobs"`,
				`the contents of "Plan", which is kept outside Slack at https://a.example/d`,
			},
		},
		{
			fields:  `"subtype": "novel", "client_msg_id": "1", "blocks": [{"type": "call", "title": 5}]`,
			omitted: []string{`a block of the kind "call"`, `anything else that a message of the kind "novel" has`},
		},
		{
			fields: `"type": "app_mention", "subtype": "document_mention", "text": "<@U0BOT> hi"`,
			text:   "@mybot hi", addressed: true, omitted: []string{"the rest of the canvas in which this was written"},
		},
	} {
		var fields object
		testenv.Check(t, json.Unmarshal([]byte("{"+test.fields+"}"), &fields))
		push(server, fields)
		m := c.NextMessage()
		expect.Equal(t, []any{m.Text, *m.Addressed, m.Quotes, m.Omitted, m.Command == nil}, []any{test.text, test.addressed, test.quotes, test.omitted, true})
	}
}

func TestEveryKindOfFileIsFetched(t *testing.T) {
	c, server := start(t)
	data := []byte("<p>contents")
	share := slacktest.Share("Grace", "")
	share["files"] = []object{server.AddFile("theirs.pdf", "application/pdf", data)}
	push(server, object{"attachments": []object{share}, "files": []object{
		server.AddFile("mine.pdf", "application/pdf", data),
		server.AddFile("a.py", "text/plain", data, object{"mode": "snippet", "lines": 1}),
		server.AddFile("audio_message.mp4", "video/mp4", data, object{"subtype": "slack_audio"}),
		server.AddFile("", "application/vnd.slack-docs", data, object{"title": "Notes", "filetype": "quip", "size": 99}),
		{"id": server.AddFile("connect.png", "image/png", data)["id"], "mode": "file_access", "file_access": "check_file_info"},
	}})
	m := c.NextMessage()
	var got []any
	for _, a := range m.Attachments {
		file, body, err := c.Attachment(a)
		expect.Equal(t, []any{file.Name, file.MediaType, body, err}, []any{a.Name, a.MediaType, data, nil})
		got = append(got, a.Name, a.MediaType, a.Quoted)
	}
	expect.Equal(t, got, []any{
		"mine.pdf", "application/pdf", false, "a.py", "text/plain", false, "audio_message.mp4", "audio/mp4", false,
		"Notes", "text/html", false, "connect.png", "image/png", false, "theirs.pdf", "application/pdf", true,
	})
	expect.Equal(t, m.Quotes, []abi.Quote{{SenderName: "Grace", Forwarded: true}})

	_, _, err := c.Attachment(abi.Attachment{Ref: server.AddFile("a.pdf", "application/pdf", data, object{"url_private_download": ""})["id"].(string)})
	expect.Equal(t, err != nil, true)
}

func TestAFailedLookupOrTooManyFilesLoseNoMessage(t *testing.T) {
	c, server := start(t)
	files := []object{{"id": server.AddFile("connect.png", "image/png", []byte("png"))["id"], "file_access": "check_file_info"}}
	for range abi.MaxAttachments {
		files = append(files, server.AddFile("a", "", nil))
	}
	server.Fail("files.info", failure{Error: "ratelimited", Status: 429})
	push(server, object{"files": files})
	m := c.NextMessage()
	expect.Equal(t, []any{len(m.Attachments), m.Omitted}, []any{abi.MaxAttachments, []string{"the files after the first 32"}})
	file, _, err := c.Attachment(m.Attachments[0])
	expect.Equal(t, []any{m.Attachments[0].Name, file.Name, err}, []any{"", "connect.png", nil})
}

func TestOnlyAnEditThatTurnsToTheBotArrives(t *testing.T) {
	c, server := start(t)
	edit := func(channel, ts, was, now string) {
		message := object{"type": "message", "user": "U1", "ts": ts, "text": now, "edited": object{"user": "U1"}}
		push(server, object{
			"channel": channel, "subtype": "message_changed", "hidden": true, "message": message,
			"previous_message": object{"type": "message", "user": "U1", "ts": ts, "text": was},
		})
		if strings.Contains(now, mention) {
			push(server, object{"type": "app_mention", "channel": channel, "ts": ts, "text": now, "edited": message["edited"]})
		}
	}
	edit("C1", "1.1", "helo", "hello")
	edit("C1", "1.2", mention+" helo", mention+" hello")
	edit("D1", "1.3", "hello", mention+" hello")
	edit("C1", "1.4", "why?", mention+" why?")
	edit("C1", "1.4", "why?", mention+" why not?")
	server.WaitAcknowledged()
	expect.Equal(t, texts(c), []string{"@mybot why?"})

	m := c.NextMessage()
	expect.Equal(t, []any{m.MessageID, m.ThreadID, *m.Addressed}, []any{"edit:1.4", "1.4", true})
	c.Send(abi.Outgoing{ConversationID: "C1", ReplyTo: m.MessageID, Text: "because"})
	c.Act(abi.Action{Name: abi.ActionReact, ConversationID: "C1", MessageID: m.MessageID, Text: "👍"})
	expect.Equal(t, []any{server.WaitSent(1)[0].Thread, server.Requests("reactions.add")[0]["timestamp"]}, []any{"1.4", "1.4"})
}
