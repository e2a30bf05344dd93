package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/matrix/matrixtest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func settings(homeserver, token string) connectortest.Settings {
	return connectortest.Settings{Config: map[string]any{"homeserver": homeserver}, Secrets: map[string]string{"access_token": token}}
}

// fixture is a running bot, and a person who has not yet invited it.
type fixture struct {
	*testing.T
	server     *matrixtest.Server
	bot, alice *matrixtest.User
	c          *connectortest.Connection
}

// restart keeps the state but not the messages, so that a message that is emitted twice shows up.
func (s *fixture) restart(meanwhile func()) {
	next := settings(s.server.URL, s.bot.Token)
	if s.c != nil {
		s.c.Stop()
		next.State = s.c.State()
	}
	meanwhile()
	s.c = connectortest.Build(s, ".").Start(s, next)
	s.c.WaitStatus(abi.Running)
}

func (s *fixture) room(options object) string {
	room := s.alice.CreateRoom(s.bot, options)
	s.alice.WaitJoined(room, s.bot)
	return room
}

func (s *fixture) send(message abi.Outgoing) []string {
	s.Helper()
	result := s.c.Send(message)
	if result.Outcome != connectortest.Sent {
		s.Fatalf("not sent: %+v", result)
	}
	return result.MessageIDs
}

func TestWithDendrite(t *testing.T) {
	server := matrixtest.Start(t)
	for name, test := range map[string]func(*fixture){
		"invitation to restart": (*fixture).invitationToRestart, "history": (*fixture).history, "gap": (*fixture).gap,
		"group": (*fixture).group, "encrypted room": (*fixture).encryptedRoom, "long text": (*fixture).longText,
		"actions": (*fixture).actions, "revoked token": (*fixture).revokedToken,
		"kinds": (*fixture).kinds, "replies": (*fixture).replies, "borrowed mentions": (*fixture).borrowedMentions,
		"edits": (*fixture).edits, "long thread": (*fixture).longThread,
	} {
		t.Run(name, func(t *testing.T) {
			s := &fixture{T: t, server: server, bot: server.Register(t), alice: server.Register(t)}
			s.restart(func() {})
			test(s)
		})
	}
}

func (s *fixture) invitationToRestart() {
	t, room := s.T, s.room(object{"name": "Orders"})
	root := s.alice.Say(room, "hello")
	m := s.c.NextMessage()
	expect.Equal(t, []any{m.ConversationID, m.ConversationName, m.MessageID, m.SenderID, m.Text, m.Private}, []any{room, "Orders", root, s.alice.ID, "hello", true})

	s.send(abi.Outgoing{ConversationID: room, ThreadID: root, Text: "**Hi** <you>\n\n> see [this](https://example.com)\n\n```go\na\nb\n```"})
	answer := s.alice.Next(room, s.bot).Content
	expect.Equal(t, answer["formatted_body"], `<strong>Hi</strong> &lt;you&gt;<blockquote>see <a href="https://example.com">this</a></blockquote>`+
		`<pre><code class="language-go">a`+"\nb</code></pre>")
	thread := object{"rel_type": "m.thread", "event_id": root, "is_falling_back": true, "m.in_reply_to": object{"event_id": root}}
	expect.Equal[any](t, answer["m.relates_to"], thread)
	s.alice.Send(room, "m.room.message", object{"msgtype": "m.text", "body": "in the thread", "m.relates_to": thread})
	m = s.c.NextMessage()
	expect.Equal(t, []string{m.Text, m.ThreadID, m.ReplyTo}, []string{"in the thread", root, ""})

	s.alice.Share(room, "a.txt", []byte("in"))
	file, data, err := s.c.Attachment(s.c.NextMessage().Attachments[0])
	expect.Equal(t, []any{file.Name, string(data), err}, []any{"a.txt", "in", nil})
	s.send(abi.Outgoing{ConversationID: room, Files: []abi.File{s.c.File("b.png", "image/png", []byte("out"))}})
	picture := s.alice.Next(room, s.bot).Content
	expect.Equal(t, []any{picture["msgtype"], string(s.alice.Download(picture["url"].(string)))}, []any{"m.image", "out"})

	s.send(abi.Outgoing{ConversationID: room, Text: "May I?", Prompt: "ABCD2345"})
	expect.Equal(t, s.alice.Next(room, s.bot).Content["body"], "May I?")
	prompt := s.alice.Next(room, s.bot)
	expect.Contains(t, prompt.Content["body"].(string), `"approve ABCD2345"`)
	s.alice.Send(room, "m.room.message", object{
		"msgtype": "m.text", "body": "> <" + s.bot.ID + "> To decide\n\napprove abcd2345",
		"m.relates_to": object{"m.in_reply_to": object{"event_id": prompt.ID}},
	})
	m = s.c.NextMessage()
	expect.Equal(t, []any{m.SenderID, m.ReplyTo, m.Approval}, []any{s.alice.ID, prompt.ID, &abi.Approval{Handle: "ABCD2345", Allow: true}})

	s.restart(func() { s.alice.Say(room, "while away") })
	s.alice.Say(room, "afterwards")
	expect.Equal(t, []string{s.c.NextMessage().Text, s.c.NextMessage().Text}, []string{"while away", "afterwards"})
	expect.Equal(t, s.c.Saw(s.bot.Token), false)
}

func (s *fixture) history() {
	room := s.alice.CreateRoom(nil, nil)
	s.alice.Say(room, "before the invitation")
	s.restart(func() {
		s.alice.Invite(room, s.bot)
		s.alice.Say(room, "before the join")
	})
	expect.Equal(s.T, s.c.NextMessage().Text, "before the join")

	// A first sync answers nothing that was said before it.
	s.c.Stop()
	s.c = nil
	s.restart(func() { s.alice.Say(room, "before the first sync") })
	s.alice.Say(room, "new")
	expect.Equal(s.T, s.c.NextMessage().Text, "new")
}

func (s *fixture) gap() {
	const missed = 2*timelineLimit + 7
	room := s.room(nil)
	s.alice.Say(room, "seen")
	s.c.NextMessage()
	s.restart(func() {
		for i := range missed {
			s.alice.Say(room, fmt.Sprint(i))
		}
	})
	s.alice.Say(room, fmt.Sprint(missed))
	for i := range missed + 1 {
		if got := s.c.NextMessage().Text; got != fmt.Sprint(i) {
			s.Fatalf("message %d is %q", i, got)
		}
	}
}

func (s *fixture) group() {
	room, bob := s.room(nil), s.server.Register(s.T)
	s.alice.Say(room, "two of us")
	expect.Equal(s.T, s.c.NextMessage().Private, true)
	s.alice.Invite(room, bob)
	bob.Join(room)
	local, _, _ := strings.Cut(s.bot.ID[1:], ":")
	for _, ignored := range []object{
		{"msgtype": "m.notice", "body": "another bot"}, {"msgtype": 5},
		{"msgtype": "m.text", "body": "* edited", "m.relates_to": object{"rel_type": "m.replace", "event_id": "$x"}},
	} {
		bob.Send(room, "m.room.message", ignored)
	}
	for _, test := range []struct {
		content   object
		addressed bool
		command   *abi.Command
	}{
		{object{"body": "new"}, false, nil},
		{object{"body": "x", "info": "odd", "m.relates_to": object{"m.in_reply_to": object{"event_id": "$" + strings.Repeat("x", 600)}}}, false, nil},
		{object{"body": "ask it", "m.mentions": object{"user_ids": []string{s.bot.ID}}}, true, nil},
		{object{"body": "ask " + s.bot.ID}, true, nil},
		{object{"body": local + ": new idea"}, true, nil},
		{object{"body": local + ": New"}, true, &abi.Command{Name: "new"}},
		{object{"body": "!session 7"}, true, &abi.Command{Name: "session", Arguments: "7"}},
	} {
		test.content["msgtype"] = "m.text"
		bob.Send(room, "m.room.message", test.content)
		m := s.c.NextMessage()
		expect.Equal(s.T, []any{m.Text, m.Private, *m.Addressed, m.Command}, []any{test.content["body"], false, test.addressed, test.command})
	}
}

func (s *fixture) encryptedRoom() {
	algorithm := object{"algorithm": "m.megolm.v1.aes-sha2"}
	room := s.room(object{"initial_state": []object{{"type": "m.room.encryption", "state_key": "", "content": algorithm}}})
	s.alice.Send(room, "m.room.encrypted", algorithm)
	expect.Equal(s.T, s.alice.Next(room, s.bot).Content["body"], cannotRead)
	m := s.c.NextMessage()
	expect.Equal(s.T, []any{m.Omitted, *m.Addressed}, []any{[]string{"an encrypted message"}, false})
	s.restart(func() {})
	testenv.Eventually(s, "the status says so", func() bool { return strings.Contains(s.c.Status().Detail, "encrypted rooms: "+room) })
	result := s.c.Send(abi.Outgoing{ConversationID: room, Text: "in the clear"})
	expect.Equal(s.T, result.Outcome, connectortest.Failed)
	expect.Contains(s.T, result.Reason, "is encrypted")

	s.alice.Call("POST", "/rooms/"+room+"/kick", object{"user_id": s.bot.ID}, nil)
	testenv.Eventually(s, "the status is clear", func() bool { return !strings.Contains(s.c.Status().Detail, "encrypted") })
}

// Dendrite refuses an event over 65,536 bytes, and answers a duplicate txnId with the first event.
func (s *fixture) longText() {
	room := s.room(nil)
	for _, unit := range []string{"a", `"`, "\u2028x", "👋"} {
		text := "x" + strings.Repeat(unit, 40_000/len(unit))
		ids := s.send(abi.Outgoing{ConversationID: room, Text: text})
		joined := ""
		for range ids {
			joined += s.alice.Next(room, s.bot).Content["body"].(string)
		}
		expect.Equal(s.T, []bool{len(ids) > 1, joined == text}, []bool{true, true})
	}
}

func (s *fixture) actions() {
	room := s.room(nil)
	id := s.send(abi.Outgoing{ConversationID: room, Text: "first"})[0]
	long := strings.Repeat("a", 14_900)
	for _, action := range []abi.Action{
		{Name: abi.ActionEdit, Text: long, Key: "k1"}, {Name: abi.ActionEdit, Text: long, Key: "k1"},
		{Name: abi.ActionReact, Text: "👍"}, {Name: abi.ActionDelete},
	} {
		action.ConversationID, action.MessageID = room, id
		expect.Equal(s.T, s.c.Act(action), connectortest.Result{Outcome: connectortest.Sent})
	}
	s.alice.Say(room, "done")
	var events []string
	for _, e := range slices.DeleteFunc(s.alice.Timeline(room), func(e matrixtest.Event) bool { return e.Sender != s.bot.ID }) {
		related, _ := e.Content["m.relates_to"].(object)
		events = append(events, fmt.Sprint(e.Type, " ", related["rel_type"], " ", related["event_id"] == id))
	}
	expect.Equal(s.T, events[2:], []string{"m.room.message m.replace true", "m.reaction m.annotation true", "m.room.redaction <nil> false"})
	expect.Equal(s.T, s.c.Send(abi.Outgoing{ConversationID: s.alice.CreateRoom(nil, nil), Text: "not in it"}).Outcome, connectortest.Failed)
}

func (s *fixture) revokedToken() {
	room := s.room(nil)
	s.bot.Call("POST", "/logout", object{}, nil)
	s.alice.Say(room, "this ends the poll that was under way")
	status := s.c.WaitStatus(abi.Failing)
	expect.Contains(s.T, status.Error, "access_token (M_UNKNOWN_TOKEN)")
	expect.Contains(s.T, status.Detail, "Stopped")
}
