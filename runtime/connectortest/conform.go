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

// Chat is a conversation between one person and the bot, on a test's own
// platform. Conform plays the host, and Chat the person.
type Chat struct {
	// Settings lead a connector to the platform.
	Settings Settings
	// Say has the person write plain text that is meant for the bot.
	Say func(c *Connection, text string)
	// Next waits for the next message or edit of the bot's, as the person would see it.
	Next func() Shown
	// Decide has the person answer a prompt, by what its last part offers. It is needed with channel.approvals.
	Decide func(c *Connection, prompt Shown, allow bool)
	// Share has the person send a file. It is needed with channel.files.
	Share func(c *Connection, name string, data []byte)
	// Replays says that the platform keeps what is said while the bot is away.
	Replays bool
	// Verbatim says that the platform is given Markdown as it was written.
	Verbatim bool
}

// Shown is a message of the bot's.
type Shown struct {
	// Text is what a reader gets, without markup.
	Text string
	// File is the body of its file, if it has one.
	File []byte
	// Pings says that it would notify a person or a group by a mention.
	Pings bool
	// Flaw says what is wrong with its size or markup, if the platform took it all the same.
	Flaw error
}

// Conform runs the checks that every channel should pass, for the features that
// its manifest declares. open makes a new chat for each check.
func (m *Module) Conform(t *testing.T, open func(t *testing.T) Chat) {
	channel := m.Manifest.Channel
	if channel == nil {
		t.Fatal("the manifest declares no channel")
	}
	for _, check := range []struct {
		name    string
		applies bool
		run     func(*trial)
	}{
		{"conversation", true, (*trial).conversation},
		{"restart", true, (*trial).restart},
		{"any text", true, (*trial).anyText},
		{"mentions", true, (*trial).mentions},
		{"actions", true, (*trial).actions},
		{"approvals", channel.Approvals, (*trial).approvals},
		{"files", channel.Files, (*trial).files},
	} {
		if check.applies {
			t.Run(check.name, func(t *testing.T) { check.run(m.begin(t, open(t))) })
		}
	}
}

// trial is one check's connection, which has received a first message.
type trial struct {
	*testing.T
	Chat
	module *Module
	c      *Connection
	first  abi.Message
}

func (m *Module) begin(t *testing.T, chat Chat) *trial {
	r := &trial{T: t, Chat: chat, module: m, c: m.Start(t, chat.Settings)}
	r.c.WaitStatus(abi.Running)
	r.first = r.hear("hello <there> & я 👋")
	return r
}

// hear has the person say something, which must be the next message to arrive.
func (r *trial) hear(text string) abi.Message {
	r.Helper()
	r.Say(r.c, text)
	return r.expect(text)
}

func (r *trial) expect(text string) abi.Message {
	r.Helper()
	message := r.c.NextMessage()
	if !strings.Contains(message.Text, text) {
		r.Fatalf("the person said %q, and the next message is %+v", text, message)
	}
	return message
}

// reply sends a message, and returns its parts as they are shown, with their ids.
func (r *trial) reply(message abi.Outgoing) (parts []Shown, ids []string) {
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

func (r *trial) conversation() {
	if m := r.first; m.Addressed != nil && !*m.Addressed || m.Command != nil || m.Approval != nil {
		r.Errorf("plain text for the bot arrived as %+v", m)
	}
	parts, _ := r.reply(abi.Outgoing{Text: "an answer", ReplyTo: r.first.MessageID})
	if len(parts) != 1 || parts[0].Text != "an answer" {
		r.Errorf("the answer shows as %+v", parts)
	}
	// The bot's own message must not come back, and equal words are not a repeat.
	one, two := r.hear("the same"), r.hear("the same")
	if one.ConversationID != r.first.ConversationID || two.SenderID != r.first.SenderID {
		r.Errorf("one person in one chat arrived as %+v and %+v", r.first, two)
	}
}

// restart starts a new connection with the old one's state but none of its messages, so that a repeat would show.
func (r *trial) restart() {
	r.c.Stop()
	if r.Replays {
		r.Say(r.c, "while away")
	}
	r.Settings.State = r.c.State()
	r.c = r.module.Start(r.T, r.Settings)
	r.c.WaitStatus(abi.Running)
	if r.Replays {
		message := r.c.NextMessage()
		// A platform may offer again what it saw no acknowledgement of. The host drops that by its id.
		if message.MessageID != "" && message.MessageID == r.first.MessageID {
			message = r.c.NextMessage()
		}
		if !strings.Contains(message.Text, "while away") {
			r.Fatalf("the first message after a restart is %+v", message)
		}
	}
	r.hear("afterwards")
}

func (r *trial) actions() {
	_, ids := r.reply(abi.Outgoing{Text: "before"})
	action := abi.Action{Name: "no.such.action", ConversationID: r.first.ConversationID, MessageID: ids[0]}
	if result := r.c.Act(action); result.Outcome != Failed {
		r.Errorf("an unknown action gave %+v", result)
	}
	for _, step := range [][2]string{{abi.ActionTyping}, {abi.ActionReact, "👍"}, {abi.ActionEdit, everyone}, {abi.ActionDelete}} {
		if action.Name, action.Text = step[0], step[1]; !slices.Contains(r.c.driver.Channel().Actions, action.Name) {
			continue
		}
		if result := r.c.Act(action); result.Outcome != Sent {
			r.Fatalf("%s gave %+v", action.Name, result)
		}
		if action.Name != abi.ActionEdit {
			continue
		}
		if edited := r.Next(); edited.Pings || edited.Flaw != nil || visible(edited.Text) != visible(everyone) {
			r.Errorf("the edit shows as %+v", edited)
		}
	}
	r.hear("none of that came back")
}

func (r *trial) approvals() {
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

func (r *trial) files() {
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

// everyone has the ways in which platforms let text notify people.
const everyone = "@everyone @here <@&123> <@123> <!channel> <!here> @room @admin"

// Texts are made of marks, which a connector may turn into styles, and of
// letters outside ASCII, which no markup uses and so must all be shown.
var (
	marks = append(strings.Fields(everyone),
		" ", " ", " ", "\n", "\n", "\n\n", "\r\n", "\t", "word", "*", "**", "***", "_", "__", "~", "~~", "||", "`", "``", "```",
		"\n```\n", "\n```go\n", "\n> ", "\n>>> ", "\n# ", "\n-# ", "\n- ", "\n1. ", "\n    ", "\n---\n", "\n| a | b |\n|---|---|\n",
		"[", "]", "(", ")", "](https://example.com/a_b?c=1&d=*)", "](javascript:x)", "![", "<https://example.com>", "https://example.com/_a_ ",
		`\`, `"`, "'", "<", ">", "&", "&amp;", "&#10;", "<b>", "</i>", "<!--", "@", ":", "%s", "{}", "\x00", "\x01", "\x02", "\x1b", "\xff")
	letters = []string{"я", "é", "e\u0301", "漢字", "👋", "👩\u200d👩\u200d👧", "🇺🇦", "שלום", "𝔘", "ß", "\u202eع"}
	styles  = [][2]string{{"**", "**"}, {"*", "*"}, {"~~", "~~"}, {"`", "`"}, {"[", "](https://example.com/x)"}, {"\n```\n", "\n```\n"}}
)

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// someText returns about size bytes. Some stretches are long enough to be cut while a style is open.
func someText(random *rand.Rand, size int) string {
	var out strings.Builder
	for out.WriteString(pick(random, letters)); out.Len() < size; {
		switch random.IntN(8) {
		case 0:
			style := pick(random, styles)
			out.WriteString(style[0] + someText(random, random.IntN(size/3+1)) + style[1])
		case 1:
			out.WriteString(strings.Repeat(pick(random, letters), 1+random.IntN(size/40+1)))
		case 2, 3:
			out.WriteString(pick(random, letters))
		default:
			out.WriteString(pick(random, marks))
		}
	}
	return out.String()
}

// anyText holds that every part is taken, with sound markup and no ping (reply
// checks those), and that no text is lost. The seed is fixed, so a failure repeats.
func (r *trial) anyText() {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 60 {
		size := 1 + random.IntN(200)
		if round%20 == 19 {
			size = 1 << (13 + round/20)
		}
		source := someText(random, size)
		if got, want := only(isLetter, r.shown(source)), only(isLetter, source); got != want {
			r.Fatalf("letters were lost or doubled: %d bytes of %d\nthe text: %.2000q", len(got), len(want), source)
		}
		if r.Verbatim {
			continue
		}
		// With every mark escaped, the marks must be shown too.
		literal := only(func(c rune) bool { return c >= ' ' || c == '\n' }, source)
		if got := r.shown(escapeMarks(literal)); visible(got) != visible(literal) {
			r.Fatalf("literal text shows as\n%.2000q, and not as\n%.2000q", got, literal)
		}
	}
}

func (r *trial) mentions() {
	for _, source := range []string{everyone, "**" + everyone + "**", "> " + everyone, "`" + everyone + "`", "[" + everyone + "](https://example.com)"} {
		if got := r.shown(source); !strings.Contains(visible(got), visible(everyone)) {
			r.Errorf("%q shows as %q", source, got)
		}
	}
}

func (r *trial) shown(source string) string {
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

// visible drops white space, and the invisible characters with which a connector keeps marks apart.
func visible(text string) string {
	return only(func(c rune) bool { return !unicode.IsSpace(c) && c != '\u200b' && c != '\u2060' }, text)
}

func only(keep func(rune) bool, text string) string {
	return strings.Map(func(c rune) rune {
		if keep(c) {
			return c
		}
		return -1
	}, text)
}

// escapeMarks also removes indentation, which would make a code block and show the escapes.
func escapeMarks(text string) string {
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
