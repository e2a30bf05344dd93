package session

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// EnclosureKind says how something came with a message.
type EnclosureKind string

// The kinds of enclosure.
const (
	Quote   EnclosureKind = "quote"   // what the message replies to
	Forward EnclosureKind = "forward" // what it passes on
	Earlier EnclosureKind = "earlier" // a message of its thread that was not meant for the bot
	File    EnclosureKind = "file"
	Speech  EnclosureKind = "speech" // a recording, whose text is its transcript
)

// Enclosure is something that came with a message, and is not its author's own words. It has none of their authority.
type Enclosure struct {
	Kind EnclosureKind `json:"kind"`
	// From names its author. It is empty for a file that the sender attached.
	From string `json:"from,omitempty"`
	Text string `json:"text,omitempty"`
	// Note says why the text is missing or incomplete.
	Note string `json:"note,omitempty"`

	// A file is the attachment with this index of this received message.
	Message   int64  `json:"message,string,omitempty"`
	Index     int    `json:"index,omitempty"`
	Name      string `json:"name,omitempty"`
	MediaType string `json:"media_type,omitempty"`
	Size      int64  `json:"size,omitempty"`
	// Voice is set for a voice or video note. If it has no From, its speech is the sender's own words after all.
	Voice bool `json:"voice,omitempty"`
	// PictureBytes is the size of the picture that the model is shown, or 0 if it is shown none.
	PictureBytes int `json:"picture_bytes,omitempty"`
}

// someone stands for an author whom the platform does not name.
const someone = "someone else"

// EnclosuresOf returns what a received message quotes and forwards, and its files, which are not yet read.
func EnclosuresOf(m messages.Message) (list []Enclosure) {
	for _, quote := range m.Quotes {
		kind := Quote
		if quote.Forwarded {
			kind = Forward
		}
		list = append(list, Enclosure{Kind: kind, From: cmp.Or(quote.SenderName, someone), Text: quote.Text})
	}
	if m.ForwardedFrom != "" {
		list = append(list, Enclosure{Kind: Forward, From: m.ForwardedFrom, Text: m.Text})
	}
	return append(list, FilesOf(m, m.ForwardedFrom)...)
}

// FilesOf returns an enclosure for each of a message's files. from is their author, unless they are quoted.
func FilesOf(m messages.Message, from string) (files []Enclosure) {
	for i, a := range m.Attachments {
		file := Enclosure{Kind: File, From: from, Message: m.ID, Index: i, Name: a.Name, MediaType: a.MediaType, Size: a.Size, Voice: a.Voice}
		if a.Quoted {
			if file.From = someone; len(m.Quotes) == 1 {
				file.From = cmp.Or(m.Quotes[0].SenderName, someone)
			}
		}
		files = append(files, file)
	}
	return files
}

// InputText returns the sender's own words, and names what else their message has.
func InputText(m messages.Message) string {
	text := m.Text
	if m.ForwardedFrom != "" || text == "" && slices.ContainsFunc(m.Quotes, func(q abi.Quote) bool { return q.Forwarded }) {
		text = "[forwarded a message]"
	}
	for _, attachment := range m.Attachments {
		if !attachment.Quoted {
			text = WithFiles(text, []string{cmp.Or(attachment.Name, attachment.MediaType)})
		}
	}
	for _, what := range m.Omitted {
		text += "\n[sent too, but it cannot be shown: " + oneLine(what) + "]"
	}
	return text
}

// WithFiles adds the names of a message's files to its text.
func WithFiles(text string, names []string) string {
	for _, name := range names {
		text += "\n[attached: " + cmp.Or(oneLine(name), "a file") + "]"
	}
	return text
}

// Masked returns a copy of the enclosures with saved secrets masked. Nobody typed them here, so nobody is shown them.
func Masked(enclosures []Enclosure, secrets *guard.Guard) []Enclosure {
	enclosures = slices.Clone(enclosures)
	for i := range enclosures {
		e := &enclosures[i]
		e.From, e.Text, e.Name, e.Note = secrets.RedactString(e.From), secrets.RedactString(e.Text), secrets.RedactString(e.Name), secrets.RedactString(e.Note)
	}
	return enclosures
}

// ChangeEnclosures replaces the enclosures of a stored entry. It does nothing if the entry is gone or damaged.
func (s *Store) ChangeEnclosures(ctx context.Context, e Entry) error {
	return s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		// The caller's copy of the entry may be masked, so the rest of it is read again.
		var sealed [][]byte
		if err := tx.SelectContext(ctx, &sealed, `SELECT sealed FROM entries WHERE id = $1 AND session = $2 FOR NO KEY UPDATE`, e.ID, e.SessionID); err != nil || len(sealed) == 0 {
			return err
		}
		var stored AuthoredMessage
		if plain, err := s.unseal(e.SessionID, sealed[0]); err != nil || json.Unmarshal(plain, &stored) != nil {
			return nil //nolint:nilerr // Reading the entry has reported the damage.
		}
		stored.Enclosures = e.Enclosures
		encoded, err := json.Marshal(stored)
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `UPDATE entries SET sealed = $2 WHERE id = $1`, e.ID, s.seal(e.SessionID, encoded)); err != nil {
			return err
		}
		return publishEntry(ctx, tx, e.SessionID, e.ID)
	})
}
