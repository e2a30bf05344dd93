package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

const encryptedType = "m.room.encrypted"

var (
	liveLocationTypes = []string{"m.beacon_info", "org.matrix.msc3672.beacon_info"}
	// messageTypes are the types of event that a person sends for others to see.
	messageTypes = append([]string{
		"m.room.message", encryptedType, "m.sticker", "m.poll.start", "org.matrix.msc3381.poll.start", "m.call.invite",
	}, liveLocationTypes...)
)

// shown is what a client would show of an event.
type shown struct {
	text    string
	files   []sdk.Attachment
	omitted []string

	// own and quoted divide the text into the sender's words and block quotations.
	own, quoted string
	linksToBot  bool
	// fallback is the copy of the replied-to message with which older clients start a reply.
	fallback string
}

func (s shown) empty() bool { return s.text == "" && len(s.files)+len(s.omitted) == 0 }

func (e event) sharesLiveLocation() bool {
	return e.Content.Live && slices.Contains(liveLocationTypes, e.Type)
}

func (e event) read(bot account) (s shown) {
	c := e.Content
	switch p := cmp.Or(c.Poll, c.ProposedPoll); {
	case e.Type == encryptedType:
		s.omitted = []string{"an encrypted message"}
	case e.Type == "m.call.invite":
		s.omitted = []string{"a call"}
	case e.sharesLiveLocation():
		s.omitted = []string{"a live location"}
	case e.Type == "m.sticker" && c.Body+c.URL != "":
		s.text = c.Body
		s.attach(c, "sticker")
	case p != nil:
		s.text = "Poll: " + p.Question.String()
		for _, answer := range p.Answers {
			s.text += "\n- " + answer.String()
		}
	case c.Kind+c.Body != "":
		s.readMessage(e, bot)
	}
	return s
}

func (t pollText) String() string {
	if len(t.Forms) > 0 {
		return t.Forms[len(t.Forms)-1].Body // the forms are in order of preference, so plain text is last
	}
	return cmp.Or(t.Proposed, t.Body)
}

func (s *shown) readMessage(e event, bot account) {
	c := e.Content
	if c.Relation.Reply.Event != "" {
		s.fallback, c.Body = cutFallback(c.Body)
	}
	switch c.Kind {
	case "m.text", "m.notice":
		s.readText(c, bot)
	case "m.emote":
		s.readText(c, bot)
		s.text = "* " + e.Sender + " " + s.text
	case "m.location":
		if s.readText(c, bot); !strings.Contains(s.text, c.Place) {
			s.text = strings.TrimSpace(s.text + "\n" + c.Place)
		}
	case "m.file", "m.image", "m.audio", "m.video":
		name := cmp.Or(c.Filename, c.Body)
		// The body is a caption only if it differs from the file's name.
		if name != c.Body {
			s.readText(c, bot)
		}
		s.attach(c, name)
	default:
		// The specification has clients show the body of a kind that they do not know.
		s.readText(c, bot)
		s.omitted = append(s.omitted, fmt.Sprintf("a message of the kind %.80q", cmp.Or(c.Kind, e.Type)))
	}
}

// readText prefers the body, which most clients fill with what was typed. It takes the HTML only if that says more.
func (s *shown) readText(c content, bot account) {
	s.text = c.Body
	s.own, s.quoted = cutQuotations(c.Body)
	if c.HTML == "" {
		return
	}
	h := readFormatted(c.HTML, c.Body, bot)
	if h.saysMore {
		s.text = h.text()
	}
	if h.quoted.Len() > 0 {
		s.own, s.quoted = h.own.String(), h.quoted.String()
	}
	s.linksToBot, s.omitted = h.linksToBot, h.omitted
}

func (s *shown) attach(c content, name string) {
	mediaType := c.Info.MediaType
	if c.Voice != nil {
		// Transcription services go by the extension, which some clients leave out.
		if mediaType = cmp.Or(mediaType, "audio/ogg"); strings.HasPrefix(mediaType, "audio/ogg") && !strings.HasSuffix(name, ".ogg") {
			name += ".ogg"
		}
	}
	switch {
	case mediaPath(c.URL) != "":
		s.files = []sdk.Attachment{{Ref: c.URL, Name: name, MediaType: mediaType, Size: c.Info.Size, Voice: c.Voice != nil}}
	case c.Encrypted != nil:
		s.omitted = append(s.omitted, fmt.Sprintf("the encrypted file %.80q", name))
	default:
		s.omitted = append(s.omitted, fmt.Sprintf("the file %.80q, which is not on a homeserver", name))
	}
}

// cutFallback removes the copy of the answered message with which older clients start a reply.
func cutFallback(body string) (fallback, rest string) {
	if !strings.HasPrefix(body, "> <") && !strings.HasPrefix(body, "> * <") {
		return "", body
	}
	rest = body
	for strings.HasPrefix(rest, ">") {
		_, rest, _ = strings.Cut(rest, "\n")
	}
	return body[:len(body)-len(rest)], strings.TrimPrefix(rest, "\n")
}

// cutQuotations separates the lines that start with ">" from the others.
func cutQuotations(body string) (own, quoted string) {
	if !strings.Contains(body, ">") {
		return body, ""
	}
	var ownLines, quotedLines strings.Builder
	for line := range strings.Lines(body) {
		if strings.HasPrefix(line, ">") {
			quotedLines.WriteString(line)
		} else {
			ownLines.WriteString(line)
		}
	}
	return ownLines.String(), quotedLines.String()
}

func (a account) isIn(text string) bool { return strings.Contains(text, a.ID) }
