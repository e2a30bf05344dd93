package messages

import (
	"bytes"
	"context"
	"fmt"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// masker hides saved secrets in what operators read. A text that was stored before it became a secret stays as it is in the database.
type masker struct {
	guard   *guard.Guard
	catalog *catalog.Catalog
	// verbatim remembers, by a connection's key, whether its connector passes texts on as they are.
	verbatim map[int64]bool
}

func newMasker(ctx context.Context, c *catalog.Catalog) (masker, error) {
	secrets, err := c.Guard(ctx)
	return masker{secrets, c, map[int64]bool{}}, err
}

func (k masker) text(texts ...*string) {
	for _, text := range texts {
		if *text != "" {
			*text = k.guard.RedactString(*text)
		}
	}
}

func (k masker) message(m *Message) {
	k.text(&m.Text, &m.ConversationName, &m.SenderName, &m.SenderUsername, &m.ForwardedFrom)
	for i := range m.Quotes {
		k.text(&m.Quotes[i].Text, &m.Quotes[i].SenderName)
	}
	for i := range m.Omitted {
		k.text(&m.Omitted[i])
	}
	if m.Command != nil {
		k.text(&m.Command.Name, &m.Command.Arguments)
	}
	for i := range m.Attachments {
		k.text(&m.Attachments[i].Name, &m.Attachments[i].Ref)
	}
}

// entry masks an entry, and then formats its text.
func (k masker) entry(ctx context.Context, e *Entry) (err error) {
	whole := e.Text
	k.text(&e.Text, &e.Reason)
	for i := range e.Files {
		k.text(&e.Files[i].Name)
	}
	if e.Text != whole {
		// A secret may be split between two parts, where the guard would find neither half.
		e.NextPart = ""
	}
	e.NextPart = k.preview(e.NextPart, false)
	e.Formatted, err = k.formatOn(ctx, e.ConnectionKey, e.Text)
	return err
}

// previewLength is how many characters of a text a list shows.
const previewLength = 200

// preview masks a text, and then cuts it. If the text was cut before, its end may be the start of a secret, and is left out.
func (k masker) preview(text string, cut bool) string {
	if text == "" {
		return ""
	}
	start := k.guard.RedactStart([]byte(text), utf8.UTFMax*previewLength, cut)
	return fmt.Sprintf("%.*s", previewLength, bytes.ToValidUTF8(start, nil))
}
