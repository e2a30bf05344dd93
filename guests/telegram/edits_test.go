package main

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
)

func TestAnEditGetsNoSecondAnswer(t *testing.T) {
	c, server := start(t)
	question := server.Message(7, 7, "at 5?")
	server.Push("message", question)
	original := c.NextMessage()
	server.Push("edited_message", question) // a reaction
	for _, text := range []string{"at 6?", "at 6?", "/stop", "at 7?"} {
		server.Push("edited_message", with(question, object{"text": text, "edit_date": 9}))
	}
	for _, want := range []string{"(edited) at 6?", "(edited) at 7?"} {
		m := c.NextMessage()
		expect.Equal(t, []any{m.Text, m.ReplyTo, *m.Addressed}, []any{want, original.MessageID, false})
	}
	server.Push("edited_message", with(server.Message(7, 7, ""), object{"edit_date": 9, "location": object{"live_period": 60}}))
	server.PushText(7, 7, "last")
	expect.Equal(t, c.NextMessage().Text, "last")
	expect.Contains(t, server.Requests("getUpdates")[0].Param("allowed_updates"), "edited_message")
}

func TestAnEditThatAddsAMentionIsAnsweredOnce(t *testing.T) {
	c, server := start(t)
	mentioning := func(message object, text string) object {
		return with(message, object{"text": mention + text, "entities": []object{{"type": "mention", "offset": 0, "length": len(mention)}}})
	}
	forgot, asked := server.Message(-5, 7, "hi"), mentioning(server.Message(-5, 7, ""), " hi")
	server.Push("message", forgot)
	server.Push("message", asked)
	expect.Equal(t, []bool{*c.NextMessage().Addressed, *c.NextMessage().Addressed}, []bool{false, true})

	server.Push("edited_message", with(mentioning(forgot, " one"), object{"edit_date": 1}))
	server.Push("edited_message", with(mentioning(forgot, " two"), object{"edit_date": 2}))
	server.Push("edited_message", with(mentioning(asked, " three"), object{"edit_date": 3}))
	first, second := c.NextMessage(), c.NextMessage()
	expect.Equal(t, []any{first.Text, *first.Addressed, second.Text, *second.Addressed}, []any{"@mybot one", true, "(edited) @mybot three", false})
}
