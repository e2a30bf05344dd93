package agent

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// This file turns entries into the text that an engine reads. The text of an entry depends only on what is stored, so
// that a later request repeats an earlier one exactly.

// hostTag matches the start of one of the host's tags, also with spaces or invisible characters in it.
var hostTag = regexp.MustCompile(`(?i)[<\[][\s\p{Z}\p{Cf}/]*host-(?:turn|quote|forward|earlier|file|speech|summary)`)

// namedLine matches a later line that starts as another person's message does. It is indented, so that it cannot pass for one.
var namedLine = regexp.MustCompile(`([\n\r\x{2028}\x{2029}])(".*":)`)

// defused returns someone's text with no tag in it that could pass for the host's.
func defused(text string) string {
	return hostTag.ReplaceAllStringFunc(text, strings.NewReplacer("<", "&lt;", "[", "&#91;").Replace)
}

// tag returns text inside one of the host's tags. attributes holds names and values, and those with no value are left out.
func tag(name, text string, attributes ...string) string {
	open := "<host-" + name
	for i := 0; i < len(attributes); i += 2 {
		if value := attributes[i+1]; value != "" {
			open += fmt.Sprintf(" %s=%q", attributes[i], strings.NewReplacer("<", "‹", ">", "›", `"`, "'").Replace(defused(value)))
		}
	}
	if text == "" {
		return open + "/>"
	}
	return open + ">\n" + defused(text) + "\n</host-" + name + ">"
}

// turnNote is a sentence in brackets, since a small model answers a tag with a copy of it.
func turnNote(turn session.Turn, wakeUp bool) string {
	note := "it is " + turn.Began.UTC().Format("Monday 2006-01-02 15:04 UTC")
	if turn.Rank != "" {
		note += ", and the author's authority is " + string(turn.Rank)
	}
	if wakeUp {
		note += "; this is a wake-up, and nobody has just written"
	}
	return "[host-turn: " + note + "]"
}

func enclosureTag(e session.Enclosure) string {
	if e.Message == 0 {
		return tag(string(e.Kind), e.Text, "from", e.From, "note", e.Note)
	}
	var size, speaker string
	if e.Kind == session.Speech && e.Voice && e.From == "" {
		speaker = "the author"
	}
	if e.Size > 0 {
		size = strconv.FormatInt(e.Size, 10)
	}
	return tag(string(e.Kind), e.Text, "id", messages.AttachmentID(e.Message, e.Index), "name", e.Name, "type", e.MediaType, "bytes", size, "from", e.From, "speaker", speaker, "note", e.Note)
}

// withEnclosures returns a person's words with what came before them above, and their files below.
func withEnclosures(words string, enclosures []session.Enclosure) string {
	var above, below []string
	for _, e := range enclosures {
		if e.Message != 0 && e.From == "" {
			below = append(below, enclosureTag(e))
		} else {
			above = append(above, enclosureTag(e))
		}
	}
	return strings.Join(append(append(above, words), below...), "\n")
}

// worded returns an entry's text for the built-in engine, with its author and its turn.
func (t *turn) worded(e session.Entry) string {
	// A receipt is changed only if its message met trouble, since any change costs the cache.
	if e.Send != 0 && slices.Contains([]session.CallOutcome{session.CallQueued, "sent", "ended"}, e.CallOutcome) {
		return e.Text
	} else if e.Kind == session.KindReply {
		return fmt.Sprintf("[written by %s in your place] %s", e.Author, marked(e))
	} else if !e.IsInput() {
		return marked(e)
	}
	return t.wordedInput(e, "")
}

// wordedInput is worded for a person's message or a wake-up, with a mark before it.
func (t *turn) wordedInput(e session.Entry, mark string) string {
	text := e.Text
	if t.OnPlatform() || e.Kind == session.KindWakeUp {
		text = fmt.Sprintf("%.80q: %s", e.Author, namedLine.ReplaceAllString(e.Text, "$1  $2"))
	}
	if text = withEnclosures(mark+defused(text), e.Enclosures); e.Turn != nil {
		return turnNote(*e.Turn, e.Kind == session.KindWakeUp) + "\n\n" + text
	}
	return text
}

// marked returns an entry's text for an engine. What the chat did not see is marked, and a notice of the host is not
// passed off as the engine's own answer.
func marked(e session.Entry) string {
	mark := func(note string) string { return strings.TrimSpace("[" + note + "] " + e.Text) }
	const stopped = "[This turn was stopped. Do not go on with its request unless you are asked again.]"
	switch {
	case e.Send != 0 && !e.IsError:
		// The stored result is the receipt, which only ever says "queued".
		return fmt.Sprintf(`{"id":"%d","status":%q}`, e.Send, e.CallOutcome)
	case e.Outcome == session.Stopped && e.Text == "":
		return stopped
	case e.Outcome == session.Stopped:
		return mark("unfinished, and not sent to the chat") + "\n" + stopped
	case e.Kind == session.KindAnswer && e.Author == session.ByHost:
		return "[This turn ended before you had answered.]"
	case e.Outcome == session.Undelivered:
		return mark("not delivered to the chat")
	case e.Outcome == session.Uncertain:
		return mark("may not have reached the chat")
	case e.Outcome == session.Unsent && len(e.Text) > messages.MaxText:
		// The whole of it would push the conversation out of the model's context.
		return fmt.Sprintf("[not sent to the chat, since it was too long; this is its start] %.1000s", e.Text)
	case e.Private && e.Outcome != "":
		return mark("not sent to the chat")
	}
	return e.Text
}
