package connectortest

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/bulkhead-host/bulkhead/abi"
)

// Chat is a conversation between one person and the bot, on a fake platform that the test provides.
// [Module.Conform] acts as the host, and uses the Chat to act as the person.
type Chat struct {
	// Settings point the connector at the platform.
	Settings Settings
	// Say sends plain text from the person, addressed to the bot.
	Say func(c *Connection, text string)
	// Next waits for the bot's next message or edit, and returns it as the person would see it.
	Next func() Shown
	// Decide answers an approval prompt as the person, given the prompt's last part. It is required
	// if the manifest declares channel.approvals.
	Decide func(c *Connection, prompt Shown, allow bool)
	// Share sends a file from the person. It is required if the manifest declares channel.files.
	Share func(c *Connection, name string, data []byte)
	// Replays is true if the platform later delivers messages that were sent while the bot was offline.
	Replays bool
	// Verbatim is true if the connector passes Markdown to the platform unchanged.
	Verbatim bool

	// The rest is optional, and each hook adds checks. Where the platform has groups, a hook sends to one, and adds no
	// mention of the bot.

	// Reply sends text from the person, as a reply to the words quoted, which someone else with the name author wrote.
	Reply func(c *Connection, author, quoted, text string)
	// Forward has the person pass on, with no comment, a text that someone else with the name author wrote.
	Forward func(c *Connection, author, text string)
	// Mention is the markup that mentions the bot in the texts of Reply and Forward.
	Mention string
	// Uncarried has the person send a kind of message that the connector cannot carry, with no text.
	Uncarried func(c *Connection)
	// Thread has the person start a thread with the first text, and write the others in it.
	Thread func(c *Connection, texts []string)
}

// Shown is a message from the bot, as the platform displays it.
type Shown struct {
	// Text is the visible text, without markup.
	Text string
	// File is the body of its file, if it has one.
	File []byte
	// Pings is true if the message would notify a person or a group through a mention.
	Pings bool
	// Flaw describes a problem with the message's size or markup, if the platform accepted it anyway.
	Flaw error
}

// Conform runs the checks that every channel should pass, for the features that
// its manifest declares and the hooks that the chat has. open makes a new chat for each check.
func (m *Module) Conform(t *testing.T, open func(t *testing.T) Chat) {
	channel := m.Manifest.Channel
	if channel == nil {
		t.Fatal("the manifest declares no channel")
	}
	for _, check := range []struct {
		name    string
		applies bool
		run     func(*conformance)
	}{
		{"conversation", true, (*conformance).conversation},
		{"restart", true, (*conformance).restart},
		{"any text", true, (*conformance).anyText},
		{"mentions", true, (*conformance).mentions},
		{"actions", true, (*conformance).actions},
		{"approvals", channel.Approvals, (*conformance).approvals},
		{"files", channel.Files, (*conformance).files},
		{"replies", true, (*conformance).replies},
		{"forwards", true, (*conformance).forwards},
		{"omissions", true, (*conformance).omissions},
		{"history", true, (*conformance).history},
	} {
		if check.applies {
			t.Run(check.name, func(t *testing.T) { check.run(m.startConformance(t, open(t))) })
		}
	}
}

// conformance is the state of one check: a connection that has received a first message.
type conformance struct {
	*testing.T
	Chat
	module *Module
	c      *Connection
	first  abi.Message
}

func (m *Module) startConformance(t *testing.T, chat Chat) *conformance {
	r := &conformance{T: t, Chat: chat, module: m, c: m.Start(t, chat.Settings)}
	r.c.WaitStatus(abi.Running)
	r.first = r.sayAndReceive("hello <there> & я 👋")
	return r
}

// sayAndReceive sends text from the person, which must be the next message that the connector emits.
func (r *conformance) sayAndReceive(text string) abi.Message {
	r.Helper()
	r.Say(r.c, text)
	return r.expect(text)
}

func (r *conformance) expect(text string) abi.Message {
	r.Helper()
	message := r.c.NextMessage()
	if !strings.Contains(message.Text, text) {
		r.Fatalf("the person said %q, and the next message is %+v", text, message)
	}
	return message
}

// reply sends a message, and returns its parts as they are shown, with their ids.
func (r *conformance) reply(message abi.Outgoing) (parts []Shown, ids []string) {
	r.Helper()
	message.ConversationID = r.first.ConversationID
	result := r.c.Send(message)
	if result.Outcome != Sent {
		r.Fatalf("not sent (%s): %s\nthe text: %.2000q", result.Outcome, result.Reason, message.Text)
	}
	for range result.MessageIDs {
		part := r.Next()
		if part.Flaw != nil || part.Pings {
			r.Fatalf("a part has the flaw %v, and pings: %t\nthe part: %.2000q\nthe text: %.2000q", part.Flaw, part.Pings, part.Text, message.Text)
		}
		parts = append(parts, part)
	}
	return parts, result.MessageIDs
}

func (r *conformance) conversation() {
	if m := r.first; m.Addressed != nil && !*m.Addressed || m.Command != nil || m.Approval != nil {
		r.Errorf("plain text for the bot arrived as %+v", m)
	}
	parts, _ := r.reply(abi.Outgoing{Text: "an answer", ReplyTo: r.first.MessageID})
	if len(parts) != 1 || parts[0].Text != "an answer" {
		r.Errorf("the answer shows as %+v", parts)
	}
	// The bot's own message must not come back, and two messages with the same text are not duplicates.
	one, two := r.sayAndReceive("the same"), r.sayAndReceive("the same")
	if one.ConversationID != r.first.ConversationID || two.SenderID != r.first.SenderID {
		r.Errorf("one person in one chat arrived as %+v and %+v", r.first, two)
	}
}

// restart starts a new connection with the old one's state but not its messages, so that a duplicate would show.
func (r *conformance) restart() {
	r.c.Stop()
	if r.Replays {
		r.Say(r.c, "while away")
	}
	r.Settings.State = r.c.State()
	r.c = r.module.Start(r.T, r.Settings)
	r.c.WaitStatus(abi.Running)
	if r.Replays {
		message := r.c.NextMessage()
		// A platform may redeliver a message that was not acknowledged. The host drops the duplicate by its id.
		if message.MessageID != "" && message.MessageID == r.first.MessageID {
			message = r.c.NextMessage()
		}
		if !strings.Contains(message.Text, "while away") {
			r.Fatalf("the first message after a restart is %+v", message)
		}
	}
	r.sayAndReceive("afterwards")
}

func (r *conformance) actions() {
	original := abi.Outgoing{ConversationID: r.first.ConversationID, Text: "**before**"}
	shown, ids := r.reply(original)
	action := abi.Action{Name: "no.such.action", ConversationID: r.first.ConversationID, MessageID: ids[0]}
	if result := r.c.Act(action); result.Outcome != Failed {
		r.Errorf("an unknown action gave %+v", result)
	}
	for _, step := range [][2]string{{abi.ActionTyping}, {abi.ActionReact, "👍"}, {abi.ActionEdit, mentionSyntaxes}, {abi.ActionDelete}} {
		if action.Name, action.Text = step[0], step[1]; !slices.Contains(r.c.driver.Channel().Actions, action.Name) {
			continue
		}
		if result := r.c.Act(action); result.Outcome != Sent {
			r.Fatalf("%s gave %+v", action.Name, result)
		}
		if action.Name != abi.ActionEdit {
			continue
		}
		if edited := r.Next(); edited.Pings || edited.Flaw != nil || visible(edited.Text) != visible(mentionSyntaxes) {
			r.Errorf("the edit shows as %+v", edited)
		}
		if r.c.driver.Channel().EditParts {
			r.editWithPart(action, original, shown[0])
		}
	}
	r.sayAndReceive("none of that came back")
}

// editWithPart checks that an edit with a rendered part shows what a send of that part does.
func (r *conformance) editWithPart(edit abi.Action, message abi.Outgoing, sent Shown) {
	parts, err := r.c.Render(message)
	if err != nil {
		r.Fatal(err)
	}
	edit.Text, edit.Part = "", &parts[0]
	if result := r.c.Act(edit); result.Outcome != Sent {
		r.Fatalf("an edit with a part gave %+v", result)
	}
	if edited := r.Next(); edited.Pings || edited.Flaw != nil || edited.Text != sent.Text {
		r.Errorf("a part shows as %+v in an edit, and as %+v when it is sent", edited, sent)
	}
}

func (r *conformance) approvals() {
	for handle, allow := range map[string]bool{"ABCD2345": true, "7ZYXWVUT": false} {
		parts, _ := r.reply(abi.Outgoing{Text: "May I run `ls`?", Prompt: handle})
		r.Decide(r.c, parts[len(parts)-1], allow)
		m := r.c.NextMessage()
		if m.Approval == nil || *m.Approval != (abi.Approval{Handle: handle, Allow: allow}) ||
			m.ConversationID != r.first.ConversationID || m.SenderID != r.first.SenderID {
			r.Errorf("the decision %t on %s arrived as %+v with %+v", allow, handle, m, m.Approval)
		}
	}
}

func (r *conformance) files() {
	const name = "résumé 1.bin"
	data := []byte("\x00\xff\r\n--not text")
	parts, _ := r.reply(abi.Outgoing{Text: "here", Files: []abi.File{r.c.File(name, "application/octet-stream", data)}})
	if !slices.ContainsFunc(parts, func(part Shown) bool { return bytes.Equal(part.File, data) }) {
		r.Errorf("the file shows as %+v", parts)
	}
	r.Share(r.c, name, data)
	m := r.c.NextMessage()
	if len(m.Attachments) != 1 {
		r.Fatalf("a file arrived as %+v", m)
	}
	if file, body, err := r.c.Attachment(m.Attachments[0]); err != nil || file.Name != name || !bytes.Equal(body, data) {
		r.Errorf("the file was fetched as %+v, %q, %v", file, body, err)
	}
}

// mentionSyntaxes holds the ways in which text can notify people on various platforms.
const mentionSyntaxes = "@everyone @here <@&123> <@123> <!channel> <!here> @room @admin"

// Random texts are made of markup, which a connector may turn into styles, and of non-ASCII
// letters, which no markup uses and so must all be shown.
var (
	markup = append(strings.Fields(mentionSyntaxes),
		" ", " ", " ", "\n", "\n", "\n\n", "\r\n", "\t", "word", "*", "**", "***", "_", "__", "~", "~~", "||", "`", "``", "```",
		"\n```\n", "\n```go\n", "\n> ", "\n>>> ", "\n# ", "\n-# ", "\n- ", "\n1. ", "\n    ", "\n---\n", "\n| a | b |\n|---|---|\n",
		"[", "]", "(", ")", "](https://example.com/a_b?c=1&d=*)", "](javascript:x)", "![", "<https://example.com>", "https://example.com/_a_ ",
		`\`, `"`, "'", "<", ">", "&", "&amp;", "&#10;", "<b>", "</i>", "<!--", "@", ":", "%s", "{}", "\x00", "\x01", "\x02", "\x1b", "\xff")
	letters = []string{"я", "é", "e\u0301", "漢字", "👋", "👩\u200d👩\u200d👧", "🇺🇦", "שלום", "𝔘", "ß", "\u202eع"}
	styles  = [][2]string{{"**", "**"}, {"*", "*"}, {"~~", "~~"}, {"`", "`"}, {"[", "](https://example.com/x)"}, {"\n```\n", "\n```\n"}}
)

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// randomText returns about size bytes. Some styled runs are long enough to be split across parts.
func randomText(random *rand.Rand, size int) string {
	var out strings.Builder
	for out.WriteString(pick(random, letters)); out.Len() < size; {
		switch random.IntN(8) {
		case 0:
			style := pick(random, styles)
			out.WriteString(style[0] + randomText(random, random.IntN(size/3+1)) + style[1])
		case 1:
			out.WriteString(strings.Repeat(pick(random, letters), 1+random.IntN(size/40+1)))
		case 2, 3:
			out.WriteString(pick(random, letters))
		default:
			out.WriteString(pick(random, markup))
		}
	}
	return out.String()
}

// anyText checks that no text is lost. reply checks that every part is accepted, with valid markup
// and no mention. The seed is fixed, so a failure is reproducible.
func (r *conformance) anyText() {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 60 {
		size := 1 + random.IntN(200)
		if round%20 == 19 {
			size = 1 << (13 + round/20)
		}
		source := randomText(random, size)
		if got, want := filterRunes(isLetter, r.displayedText(source)), filterRunes(isLetter, source); got != want {
			r.Fatalf("letters were lost or doubled: %d bytes of %d\nthe text: %.2000q", len(got), len(want), source)
		}
		if r.Verbatim {
			continue
		}
		// With all markup escaped, the markup characters must be shown too.
		literal := filterRunes(func(c rune) bool { return c >= ' ' || c == '\n' }, source)
		if got := r.displayedText(escapeMarkup(literal)); visible(got) != visible(literal) {
			r.Fatalf("literal text shows as\n%.2000q, and not as\n%.2000q", got, literal)
		}
	}
}

func (r *conformance) mentions() {
	for _, source := range []string{mentionSyntaxes, "**" + mentionSyntaxes + "**", "> " + mentionSyntaxes, "`" + mentionSyntaxes + "`", "[" + mentionSyntaxes + "](https://example.com)"} {
		if got := r.displayedText(source); !strings.Contains(visible(got), visible(mentionSyntaxes)) {
			r.Errorf("%q shows as %q", source, got)
		}
	}
}

func (r *conformance) displayedText(source string) string {
	r.Helper()
	parts, _ := r.reply(abi.Outgoing{Text: source})
	var all strings.Builder
	for _, part := range parts {
		all.WriteString(part.Text)
	}
	return all.String()
}

func isLetter(c rune) bool { return c > unicode.MaxASCII && strings.ContainsRune(allLetters, c) }

var allLetters = strings.Join(letters, "")

// visible drops white space, and the zero-width characters with which a connector breaks up markup.
func visible(text string) string {
	return filterRunes(func(c rune) bool { return !unicode.IsSpace(c) && c != '\u200b' && c != '\u2060' }, text)
}

func filterRunes(keep func(rune) bool, text string) string {
	return strings.Map(func(c rune) rune {
		if keep(c) {
			return c
		}
		return -1
	}, text)
}

// escapeMarkup escapes all punctuation. It also removes indentation, which would make a code block
// and show the escapes.
func escapeMarkup(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		for _, c := range strings.TrimLeft(line, " ") {
			if c < unicode.MaxASCII && (unicode.IsPunct(c) || unicode.IsSymbol(c)) {
				out.WriteByte('\\')
			}
			out.WriteRune(c)
		}
	}
	return out.String()
}
