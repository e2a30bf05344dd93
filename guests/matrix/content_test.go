package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/matrix/matrixtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// summary lists what a message carries, on one line.
func summary(m abi.Message) string {
	parts := []string{m.Text}
	for _, a := range m.Attachments {
		parts = append(parts, fmt.Sprintf("file %s %s%s", a.Name, a.MediaType, map[bool]string{true: " quoted"}[a.Quoted]))
	}
	for _, q := range m.Quotes {
		parts = append(parts, "quote "+q.Text)
	}
	for _, what := range m.Omitted {
		parts = append(parts, "omitted "+what)
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " / ")
}

func (s *fixture) decode(fields string) (content object) {
	s.Helper()
	testenv.Check(s, json.Unmarshal([]byte("{"+strings.ReplaceAll(fields, "BOT", s.bot.ID)+"}"), &content))
	return content
}

// next has alice send a message, and returns what arrives.
func (s *fixture) next(room, fields string) abi.Message {
	s.Helper()
	s.alice.Send(room, "m.room.message", s.decode(fields))
	return s.c.NextMessage()
}

func (s *fixture) groupRoom() (room string, bob *matrixtest.User) {
	room, bob = s.room(nil), s.server.Register(s.T)
	s.alice.Invite(room, bob)
	bob.Join(room)
	return room, bob
}

func replyTo(id string) string { return `, "m.relates_to":{"m.in_reply_to":{"event_id":"` + id + `"}}` }

func inThread(root string) string {
	return `, "m.relates_to":{"rel_type":"m.thread","event_id":"` + root + `","is_falling_back":true,"m.in_reply_to":{"event_id":"` + root + `"}}`
}

func editOf(id, text string) string {
	return `"msgtype":"m.text", "body":"* x", "m.new_content":{"msgtype":"m.text","body":"` + text + `"}, "m.relates_to":{"rel_type":"m.replace","event_id":"` + id + `"}`
}

func says(text string) string { return `"msgtype":"m.text", "body":"` + text + `"` }

func (s *fixture) kinds() {
	const message, file = "m.room.message", `"url":"mxc://localhost/a"`
	room := s.room(nil)
	for _, test := range [][3]string{
		{message, `"msgtype":"m.emote", "body":"waves"`, "* " + s.alice.ID + " waves"},
		{message, says("see this") + `, "formatted_body":"see <a href='https://a.example'>this</a>"`, "see [this](https://a.example)"},
		{message, `"msgtype":"m.location", "body":"Home", "geo_uri":"geo:1,2"`, "Home\ngeo:1,2"},
		{message, `"msgtype":"m.image", "body":"a.png", "info":{"mimetype":"image/png"}, ` + file, "file a.png image/png"},
		{message, `"msgtype":"m.file", "body":"total?", "filename":"sales.csv", "info":{"mimetype":"text/csv"}, ` + file, "total? / file sales.csv text/csv"},
		{message, `"msgtype":"m.audio", "body":"Voice message", "org.matrix.msc3245.voice":{}, ` + file, "file Voice message.ogg audio/ogg"},
		{message, `"msgtype":"m.video", "body":"a.mp4", "file":{` + file + `}`, `omitted the encrypted file "a.mp4"`},
		{message, `"msgtype":"m.file", "body":"a", "url":"https://a.example"`, `omitted the file "a", which is not on a homeserver`},
		{message, `"msgtype":"org.example.confetti", "body":"hooray"`, `hooray / omitted a message of the kind "org.example.confetti"`},
		{"m.sticker", `"body":"A cat", "info":{"mimetype":"image/png"}, ` + file, "A cat / file sticker image/png"},
		{"m.poll.start", `"m.poll":{"question":{"m.text":[{"body":"Lunch?"}]},"answers":[{"m.text":[{"body":"Soup"}]}]}`, "Poll: Lunch?\n- Soup"},
		{"org.matrix.msc3381.poll.start", `"org.matrix.msc3381.poll.start":{"question":{"body":"Lunch?"},"answers":[{"org.matrix.msc1767.text":"Pie"}]}`, "Poll: Lunch?\n- Pie"},
		{"m.call.invite", `"call_id":"1"`, "omitted a call"},
		{"m.room.encrypted", `"algorithm":"m.megolm.v1.aes-sha2"`, "omitted an encrypted message"},
	} {
		s.alice.Send(room, test[0], s.decode(test[1]))
		expect.Equal(s.T, summary(s.c.NextMessage()), test[2])
	}
	s.alice.Call("PUT", "/rooms/"+room+"/state/org.matrix.msc3672.beacon_info/"+s.alice.ID, object{"live": true}, nil)
	expect.Equal(s.T, summary(s.c.NextMessage()), "omitted a live location")
}

func (s *fixture) replies() {
	t := s.T
	elsewhere := s.alice.Say(s.room(nil), "a secret of another room")
	s.c.NextMessage()
	room, _ := s.groupRoom()
	picture := s.next(room, `"msgtype":"m.image", "body":"look", "filename":"a.png", "url":"mxc://localhost/a"`).MessageID
	m := s.next(room, says("what?")+replyTo(picture))
	expect.Equal(t, []any{summary(m), *m.Addressed}, []any{"what? / file a.png  quoted / quote look", false})
	expect.Contains(t, m.Quotes[0].SenderName, s.alice.ID)
	expect.Equal(t, summary(s.next(room, says("in a thread")+inThread(picture))), "in a thread")

	own := s.send(abi.Outgoing{ConversationID: room, Text: "It is **4471**"})[0]
	m = s.next(room, says("sure?")+replyTo(own))
	expect.Equal(t, []any{summary(m), *m.Addressed}, []any{"sure? / quote It is 4471", true})

	expect.Equal(t, summary(s.next(room, says("?")+replyTo(elsewhere))), "?")
	m = s.next(room, says(`> <@bo:a.example> one\n> two\n\n?`)+replyTo("$unknown"))
	expect.Equal(t, []any{m.Text, m.Quotes}, []any{"?", []abi.Quote{{Text: "one\ntwo", SenderName: "@bo:a.example"}}})

	s.alice.Call("PUT", "/rooms/"+room+"/redact/"+picture+"/1", object{}, nil)
	s.next(room, says("deleted"))
	expect.Equal(t, summary(s.next(room, says("?")+replyTo(picture))), "? / quote  / omitted something that was deleted or is no message, in the message that it replies to")
}

func (s *fixture) borrowedMentions() {
	const listed, pill = `, "m.mentions":{"user_ids":["BOT"]}`, `<a href='https://matrix.to/#/BOT'>Bot</a>`
	room, _ := s.groupRoom()
	asking := s.next(room, says("ask BOT")+listed).MessageID
	for fields, addressed := range map[string]bool{
		says("hm") + listed + replyTo(asking):                                                                                false,
		says("hm Bot") + listed + replyTo(asking) + `, "formatted_body":"hm ` + pill + `"`:                                   true,
		says("hm Bot") + `, "formatted_body":"hm ` + pill + `"`:                                                              true,
		says(`> ask BOT\n\nhm`):                                                                                              false,
		says(`> Bot\n\nhm`) + listed + `, "formatted_body":"<blockquote>` + pill + `</blockquote>hm"`:                        false,
		says("!new") + `, "formatted_body":"<blockquote>!new</blockquote>"`:                                                  false,
		says(`> <@bo:a.example> ask BOT\n\nhm`) + replyTo("$x") + `, "formatted_body":"<mx-reply>` + pill + `</mx-reply>hm"`: false,
	} {
		if m := s.next(room, fields); *m.Addressed != addressed || m.Command != nil {
			s.Errorf("%s arrives as addressed %t, with the command %v", fields, *m.Addressed, m.Command)
		}
	}
}

func (s *fixture) edits() {
	t := s.T
	room, bob := s.groupRoom()
	answered := s.next(room, says("BOT: at 5?")).MessageID
	m := s.next(room, editOf(answered, "BOT: at 6?"))
	expect.Equal(t, []any{m.Text, m.ReplyTo, *m.Addressed}, []any{"(edited) " + s.bot.ID + ": at 6?", answered, false})

	overheard := s.next(room, says("at 7?")+inThread(answered)).MessageID
	m = s.next(room, editOf(overheard, "BOT: at 7?"))
	expect.Equal(t, []any{m.Text, m.ThreadID, *m.Addressed}, []any{s.bot.ID + ": at 7?", answered, true})
	earlier, err := s.c.History(abi.HistoryRequest{ConversationID: room, ThreadID: answered, Before: m.MessageID, Limit: 10})
	testenv.Check(t, err)
	expect.Equal(t, []any{len(earlier), earlier[0].Text}, []any{1, s.bot.ID + ": at 6?"})

	// A second edit, a command and a stranger's edit bring nothing.
	s.alice.Send(room, "m.room.message", s.decode(editOf(overheard, "BOT: at 8?")))
	s.alice.Send(room, "m.room.message", s.decode(editOf(overheard, "!new")))
	bob.Send(room, "m.room.message", s.decode(editOf(answered, "forged")))
	expect.Equal(t, s.next(room, says("last")).Text, "last")

	// An edit does not bring back a deleted message.
	s.alice.Call("PUT", "/rooms/"+room+"/redact/"+answered+"/1", object{}, nil)
	s.next(room, says("deleted"))
	earlier, err = s.c.History(abi.HistoryRequest{ConversationID: room, ThreadID: answered, Before: overheard, Limit: 10})
	expect.Equal(t, []any{len(earlier), err}, []any{0, nil})
}

func (s *fixture) longThread() {
	room := s.room(nil)
	root := s.next(room, says("start")).MessageID
	s.next(room, says("early")+inThread(root))
	s.send(abi.Outgoing{ConversationID: room, ThreadID: root, Text: "the bot's own"})
	for range historyPage {
		s.next(room, says("outside"))
	}
	s.next(room, says("late")+inThread(root))
	question := s.next(room, says("?")+inThread(root)).MessageID
	earlier, err := s.c.History(abi.HistoryRequest{ConversationID: room, ThreadID: root, Before: question, Limit: 20})
	testenv.Check(s, err)
	var got []string
	for _, m := range earlier {
		got = append(got, summary(m))
	}
	expect.Equal(s.T, got, []string{"start", "early", "late"})
}

func TestFormattedBodies(t *testing.T) {
	for _, test := range [][3]string{
		{"**a** [b](https://a.example)", `<b>a</b> <a href="https://a.example">b</a>`, "**a** [b](https://a.example)"},
		{"Bot: hi", `<a href="https://matrix.to/#/%40bot%3Aa.example">Bot</a>: hi`, "Bot: hi"},
		{"ask Bo", `ask <a href="https://matrix.to/#/%40bo%3Aa.example?via=a.example">Bo</a>`, "ask [Bo](@bo:a.example)"},
		{"5 6", `<del>5</del> 6 &amp; <code>x</code>`, "~~5~~ 6 & `x`"},
		{"[Spoiler](mxc://a/b)", `<span data-mx-spoiler>he lives</span>`, "||he lives||"},
		{"a b c", "<blockquote>\n<p>a<br>b</p>\n</blockquote>\n<p>c</p>", "> a\n> b\nc"},
		{"x", `<ol start="3"><li><s>a</s></li><li>b</li></ol><pre><code>c` + "\n d\n</code></pre>", "3. ~~a~~\n4. b\n```\nc\n d\n```"},
		{"x", `<table><tr><td><s>a</td><td>b</td></tr></table>`, "~~a~~ | b |"},
		{"x", `<mx-reply><blockquote><a href="https://a.example">old</a></blockquote></mx-reply><s>new`, "~~new~~"},
		{"hi", `hi <img alt="a chart" src="mxc://a/b">`, "hi a chart / omitted a picture within the text"},
		{"hi :cat:", `hi <img data-mx-emoticon alt=":cat:">`, "hi :cat:"},
		{"deep", strings.Repeat("<span>", 5000) + "deep</p></span>", "deep"},
	} {
		s := event{Content: content{Kind: "m.text", Body: test[0], HTML: test[1]}}.read(account{ID: "@bot:a.example"})
		expect.Equal(t, summary(abi.Message{Text: s.text, Omitted: s.omitted}), test[2])
	}
}
