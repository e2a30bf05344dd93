package main

import (
	"cmp"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/markdown"
)

func render(_ *sdk.Call, message sdk.Outgoing) ([]sdk.Part, error) {
	parts := format(message.Text)
	for _, file := range message.Files {
		parts = append(parts, sdk.Part{File: &file})
	}
	if len(parts) == 0 {
		return nil, sdk.Permanent("the message has no text and no file")
	}
	if message.Prompt != "" {
		// A message of its own, which nothing in the text can reach into.
		parts = append(parts, format(sdk.TypedPrompt(message.Prompt))...)
	}
	return parts, nil
}

// notice is the content of a text. Other bots answer no notice, and the empty mentions notify nobody.
func notice(part sdk.Part) object {
	return object{
		"msgtype": "m.notice", "body": part.Text, "m.mentions": object{},
		"format": "org.matrix.custom.html", "formatted_body": string(part.Data),
	}
}

func checkRoom(c *sdk.Call, id string) error {
	if !strings.HasPrefix(id, "!") {
		return sdk.Permanent(`%.80q is not the id of a room, which starts with "!"`, id)
	}
	if find(encrypted(c), id) >= 0 {
		return sdk.Permanent("the room %s is encrypted, and the bot cannot encrypt; use a room without encryption", id)
	}
	return nil
}

func send(c *sdk.Call, delivery sdk.Delivery) (string, error) {
	if err := checkRoom(c, delivery.ConversationID); err != nil {
		return "", err
	}
	body := notice(delivery.Part)
	if file := delivery.Part.File; file != nil {
		var err error
		if body, err = upload(c, *file); err != nil {
			return "", err
		}
	}
	parent := eventID(delivery.ReplyTo)
	if delivery.ThreadID != "" {
		// Clients without threads show it as a reply.
		body["m.relates_to"] = relation{
			Type: "m.thread", Event: delivery.ThreadID,
			Fallback: parent == "" || delivery.Index > 0, Reply: reference{cmp.Or(parent, delivery.ThreadID)},
		}
	} else if parent != "" && delivery.Index == 0 {
		body["m.relates_to"] = relation{Reply: reference{parent}}
	}
	return put(c, delivery.ConversationID, "m.room.message", delivery.Key, body)
}

// put sends an event. The homeserver answers a repeated key with the first event.
func put(c *sdk.Call, room, kind, key string, body object) (string, error) {
	var sent reference
	err := call(c, request("PUT", inRoom(room, "send", kind, key), body), &sent)
	return sent.Event, err
}

func act(c *sdk.Call, action sdk.Action) error {
	room := action.ConversationID
	err := checkRoom(c, room)
	switch {
	case err != nil:
	case action.Name == sdk.ActionTyping:
		err = call(c, request("PUT", inRoom(room, "typing", self(c).ID), object{"typing": true, "timeout": 6000}), nil)
	case eventID(action.MessageID) == "":
		err = sdk.Permanent("%.80q is not the id of a Matrix event", action.MessageID)
	case action.Name == sdk.ActionEdit:
		err = edit(c, action)
	case action.Name == sdk.ActionDelete:
		err = call(c, request("PUT", inRoom(room, "redact", action.MessageID, action.Key), object{}), nil)
	case action.Name == sdk.ActionReact:
		reaction := relation{Type: "m.annotation", Event: action.MessageID, Key: strings.TrimSpace(action.Text)}
		if _, err = put(c, room, "m.reaction", action.Key, object{"m.relates_to": reaction}); refusalIn(err).Code == "M_DUPLICATE_ANNOTATION" {
			return nil
		}
	default:
		err = sdk.Permanent("Matrix has no action %.80q", action.Name)
	}
	return err
}

func edit(c *sdk.Call, action sdk.Action) error {
	parts := format(action.Text)
	if len(parts) != 1 {
		return sdk.Permanent("an edit needs text that fits one message, of about %d bytes", maxContent/2)
	}
	_, err := put(c, action.ConversationID, "m.room.message", action.Key, object{
		"msgtype": "m.notice", "body": "* " + parts[0].Text, "m.mentions": object{},
		"m.new_content": notice(parts[0]), "m.relates_to": relation{Type: "m.replace", Event: action.MessageID},
	})
	return err
}

// maxContent is in bytes of JSON, for both forms of a text. An event may have
// 65,536, with what servers add, and an edit holds the plain form twice.
const maxContent = 30_000

// format returns parts that have the plain form as their text, and HTML as their data.
func format(source string) []sdk.Part {
	var parts []sdk.Part
	for _, text := range markdown.Parse(source).SpellLinks(markdown.Web).Split(maxContent, measure) {
		if !text.Blank() {
			parts = append(parts, sdk.Part{Text: text.SpellLinks(nil).String(), Data: []byte(html(text))})
		}
	}
	return parts
}

// measure bounds both forms without writing them, since it runs often.
func measure(text markdown.Text) (size int) {
	const mostTags = len(`<blockquote><a href=\"\"><del><em><strong><code></code></strong></em></del></a></blockquote> ()`)
	for _, run := range text {
		size += mostTags + len(run.Language) + 2*len(run.URL) + 4*strings.Count(run.URL, "&") + 2*len(run.Text)
		for _, b := range []byte(run.Text) {
			// Escapes, in HTML or in JSON. U+2028 and U+2029 end in the last two.
			switch b {
			case '&', '<', '>', '"', '\\', '\n', '\t', 0xa8, 0xa9:
				size += 6
			}
		}
	}
	return size
}

var escape = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;").Replace

func html(text markdown.Text) string {
	var out strings.Builder
	quoted := false
	for i, run := range text {
		if quote := run.Style.Has(markdown.Quote); quote && !quoted {
			out.WriteString("<blockquote>")
		} else if quoted && !quote {
			out.WriteString("</blockquote>")
		}
		// A block brings its own space.
		if i > 0 && borders(text[i-1], run) {
			run.Text = strings.TrimLeft(run.Text, "\n")
		}
		if i+1 < len(text) && borders(run, text[i+1]) {
			run.Text = strings.TrimRight(run.Text, "\n")
		}
		quoted = run.Style.Has(markdown.Quote)
		out.WriteString(element(run))
	}
	if quoted {
		out.WriteString("</blockquote>")
	}
	return out.String()
}

func borders(a, b markdown.Run) bool {
	return (a.Style ^ b.Style).Has(markdown.Quote | markdown.CodeBlock)
}

func element(run markdown.Run) string {
	inner := escape(run.Text)
	switch {
	case run.Language != "":
		return `<pre><code class="language-` + run.Language + `">` + inner + "</code></pre>"
	case run.Style.Has(markdown.CodeBlock):
		return "<pre><code>" + inner + "</code></pre>"
	}
	inner = strings.ReplaceAll(inner, "\n", "<br/>")
	for _, style := range []struct {
		markdown.Style
		tag string
	}{{markdown.Code, "code"}, {markdown.Bold, "strong"}, {markdown.Italic, "em"}, {markdown.Strike, "del"}} {
		if run.Style.Has(style.Style) {
			inner = "<" + style.tag + ">" + inner + "</" + style.tag + ">"
		}
	}
	if run.URL != "" {
		return `<a href="` + escape(run.URL) + `">` + inner + "</a>"
	}
	return inner
}
