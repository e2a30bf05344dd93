package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/discord/discordtest"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const mention = "<@" + discordtest.BotID + ">"

func post(server *discordtest.Server, channel string, fields object) object {
	message := server.Message(channel, "7", "")
	maps.Copy(message, fields)
	server.Dispatch("MESSAGE_CREATE", message)
	return message
}

func othersMessage(server *discordtest.Server, author, text string) object {
	message := server.Message(general, "8", text)
	message["author"] = object{"id": "8", "username": "other", "global_name": author}
	if strings.Contains(text, mention) {
		message["mentions"] = []object{{"id": discordtest.BotID, "username": "mybot"}}
	}
	server.Remember(message)
	return message
}

func TestWhatAMessageShows(t *testing.T) {
	c, server := start(t)
	for _, test := range []struct {
		fields, text string
		quotes       []abi.Quote
		omitted      []string
	}{
		{
			fields: `"content": "<#30> <#99> <@&53> <@&1> <:cat:5> <a:wave:6> <t:86400:R> <t:99999999999999999999> </foo bar:7> a<b>"`,
			text:   "#other <#99> @staff @everyone :cat: :wave: 1970-01-02 00:00:00 UTC <t:99999999999999999999> /foo bar a<b>",
		},
		{fields: "\"content\": \"`<t:1>` ```\\n<#30> <@&51>```\"", text: "`<t:1>` ```\n<#30> <@&51>```"},
		{fields: `"sticker_items": [{"id": "1", "name": "Wave", "format_type": 3}]`, omitted: []string{`the picture of the sticker "Wave"`}},
		{
			fields: `"poll": {"question": {"text": "Lunch?"}, "answers": [{"poll_media": {"text": "Pizza", "emoji": {"id": null, "name": "🍕"}}}, {"poll_media": {"text": "No"}}]}`,
			text:   "Poll: Lunch?\n- 🍕 Pizza\n- No",
		},
		{
			fields: `"content": "see", "embeds": [{"type": "article", "url": "https://a.example", "title": "A", "description": "<@&51> new"}, {"type": "gifv", "url": "https://b.example"}]`,
			text:   "see", omitted: []string{"the GIF at https://b.example"},
			quotes: []abi.Quote{{Text: "A\n@user4242 new", SenderName: "the preview of https://a.example", Forwarded: true}},
		},
		{
			fields: `"type": 19, "content": "why?", "referenced_message": {"id": "5", "author": {"id": "8", "username": "alerts", "bot": true},
				"embeds": [{"title": "Disk", "fields": [{"name": "Host", "value": "web-1"}]}],
				"components": [{"type": 17, "components": [{"type": 10, "content": "91%"}, {"type": 12}, {"type": 9, "accessory": {"type": 2, "label": "Mute"}}]}]}`,
			text: "why?", quotes: []abi.Quote{{Text: "91%\n[Mute]\nDisk\nHost: web-1", SenderName: "alerts"}}, omitted: []string{"the pictures and files in an app's message"},
		},
		{fields: `"type": 19, "content": "why?", "referenced_message": null`, text: "why?", omitted: []string{"the message that this replies to, which was deleted"}},
		{fields: `"shared_client_theme": {"colors": []}`, omitted: []string{"a colour theme"}},
		{fields: `"type": 90, "content": "new kind"`, text: "new kind", omitted: []string{"anything else that a Discord message of type 90 has"}},
		{fields: `"channel_id": "21", "id": "21", "content": "It fails."`, text: "a thread\nIt fails."},
	} {
		var fields object
		testenv.Check(t, json.Unmarshal([]byte("{"+test.fields+"}"), &fields))
		post(server, general, fields)
		m := c.NextMessage()
		expect.Equal(t, []any{m.Text, m.Quotes, m.Omitted, *m.Addressed}, []any{test.text, test.quotes, test.omitted, false})
	}
}

func TestQuotedAndForwardedFilesAreFetched(t *testing.T) {
	c, server := start(t)
	// The bot cannot see the channel that this comes from.
	original := server.Message("99", "8", "")
	original["flags"] = 1 << 13
	server.Attach(original, "voice-message.ogg", []byte("voice-message.ogg"))
	forward := server.Message(general, "7", "")
	discordtest.Forward(forward, original)
	server.Dispatch("MESSAGE_CREATE", forward)
	withFile := othersMessage(server, "Grace", "")
	server.Attach(withFile, "theirs", []byte("theirs"))
	for _, parent := range []object{forward, withFile} {
		reply := server.Message(general, "7", "and this?")
		server.Attach(reply, "mine", []byte("mine"))
		discordtest.Reply(reply, parent)
		server.Dispatch("MESSAGE_CREATE", reply)
	}
	const voice = "voice-message.ogg audio/ogg true"
	for _, want := range [][]string{{voice}, {"mine  false", voice}, {"mine  false", "theirs  true"}} {
		var got []string
		for _, a := range c.NextMessage().Attachments {
			_, data, err := c.Attachment(a)
			expect.Equal(t, []any{string(data), err}, []any{a.Name, nil})
			got = append(got, fmt.Sprintf("%s %s %t", a.Name, a.MediaType, a.Quoted))
		}
		expect.Equal(t, got, want)
	}
}

func TestAFailedLookupHoldsNoMessageUp(t *testing.T) {
	c, server := start(t)
	parent := othersMessage(server, "Grace", "4471")
	reply := object{"type": 19, "channel_type": 0, "content": "right?", "message_reference": object{"message_id": parent["id"], "channel_id": general}}
	server.Fail("channel", failure{Status: 500})
	server.Fail("read", failure{Status: 500})
	post(server, general, reply)
	m := c.NextMessage()
	expect.Equal(t, []any{m.ConversationID, m.ReplyTo, len(m.Quotes), len(m.Omitted)}, []any{general, parent["id"], 0, 1})
	post(server, general, reply)
	expect.Equal(t, c.NextMessage().Quotes, []abi.Quote{{Text: "4471", SenderName: "Grace"}})
	expect.Equal(t, signIns(t, server, 1), []int{opIdentify})
}

func TestTheHistoryOfALongThread(t *testing.T) {
	c, server := start(t)
	alert := othersMessage(server, "Alerts", "!new")
	alert["webhook_id"] = "8"
	server.StartThread(alert)
	for i := range 150 {
		server.Remember(server.Message(thread, "7", fmt.Sprint(i)))
	}
	server.Remember(server.Message(thread, discordtest.BotID, "the bot's own"))
	post(server, thread, object{"type": 6, "content": "a notice"})
	server.Command(thread, "7", "why?")
	request := abi.HistoryRequest{ConversationID: general, ThreadID: thread, Before: c.NextMessage().MessageID, Limit: 3}
	read := func() (got []string) {
		for _, m := range testenv.Must(c.History(request))(t) {
			expect.Equal(t, []any{m.ConversationID, m.Private, *m.Addressed, m.Command == nil}, []any{general, false, false, true})
			got = append(got, m.Text)
		}
		return got
	}
	expect.Equal(t, read(), []string{"!new", "148", "149"})
	server.Fail("list", failure{}, failure{Status: 500})
	expect.Equal(t, read(), []string{"52", "148", "149"})

	request.ConversationID = discordtest.OtherChannel
	_, err := c.History(request)
	expect.Equal(t, []any{err != nil, len(server.Requests("list"))}, []any{true, 4})
}
