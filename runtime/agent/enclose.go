package agent

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// encloseTime is how long a turn waits for its files, transcripts and thread together.
const encloseTime = 3 * time.Minute

// history returns a turn's transcript after an entry's id, with the turn's own input among it. The input has its
// enclosures complete: what it replies to, the thread before it, and its files as far as they can be shown.
func (a *Agent) history(ctx context.Context, t *turn, after int64) (entries []session.Entry, crowded bool, err error) {
	if entries, crowded, err = a.config.Sessions.History(ctx, t.Run, after); err != nil {
		return nil, false, err
	}
	if !slices.ContainsFunc(entries, t.isInput) {
		input := t.InputEntry()
		input.Turn = &session.Turn{Began: time.Now(), Rank: t.Policy.Rank}
		entries = append(entries, input)
	}
	if t.Message == 0 {
		return entries, crowded, nil
	}
	return entries, crowded, a.enclose(ctx, t, entries)
}

func (t *turn) isInput(e session.Entry) bool { return e.RunID == t.ID && e.IsInput() }

// enclose completes the enclosures of the turn's messages, in the entries and in the database. Later turns then show
// the same, and fetch nothing again.
func (a *Agent) enclose(ctx context.Context, t *turn, entries []session.Entry) error {
	received, err := messages.GetMany(ctx, a.config.DB, t.Messages())
	if err != nil {
		return err
	}
	fetching, cancel := context.WithTimeout(ctx, encloseTime)
	defer cancel()
	files := fileReader{Agent: a, turn: t}
	for i, m := range received {
		at := slices.IndexFunc(entries, func(e session.Entry) bool { return e.Source == m.ID && t.isInput(e) })
		if at < 0 {
			continue
		}
		var earlier []session.Enclosure
		if i == 0 && m.ThreadID != "" {
			if earlier, err = a.threadBefore(ctx, fetching, t, m, entries); err != nil {
				return err
			}
		}
		quoted, err := a.repliedTo(ctx, m)
		if err != nil {
			return err
		}
		enclosures := slices.Concat(earlier, quoted, session.EnclosuresOf(m))
		if len(enclosures) == 0 {
			continue
		}
		// The message's own files come first, if there are too many to read.
		files.read(fetching, enclosures[len(earlier):])
		files.read(fetching, enclosures[:len(earlier)])
		secrets, err := a.config.Catalog.Guard(ctx)
		if err != nil {
			return err
		}
		if enclosures = session.Masked(enclosures, secrets); !reflect.DeepEqual(enclosures, entries[at].Enclosures) {
			entries[at].Enclosures = enclosures
			if err := a.config.Sessions.ChangeEnclosures(ctx, entries[at]); err != nil {
				return err
			}
		}
	}
	return nil
}

// twice makes a request to a platform, and once more after a pause if the connector failed. That gets past a hiccup or a short rate limit.
func twice[T any](ctx context.Context, request func() (T, error)) (T, error) {
	result, err := request()
	if errors.Is(err, driver.ErrGuestFailed) && postgres.Sleep(ctx, 1500*time.Millisecond) {
		return request()
	}
	return result, err
}

// repliedTo looks up the message that m answers, if its connector gave no quote of it, and the rest of that message's album.
func (a *Agent) repliedTo(ctx context.Context, m messages.Message) (list []session.Enclosure, err error) {
	if m.ReplyTo == "" {
		return nil, nil
	}
	quoted := slices.ContainsFunc(m.Quotes, func(quote abi.Quote) bool { return !quote.Forwarded })
	parent, err := messages.ReceivedAs(ctx, a.config.DB, m, m.ReplyTo)
	if err != nil && fault.Code(err) == "" {
		return nil, err
	}
	// A command may hold a code.
	stored := err == nil && parent.Command == nil && parent.Approval == nil
	if stored && !quoted {
		list = asEnclosures(session.Quote, parent)
	}
	if stored && parent.Album != "" {
		others, err := messages.ReceivedBefore(ctx, a.config.DB, m, 0)
		if err != nil {
			return nil, err
		}
		for _, other := range others {
			if other.Album == parent.Album && other.SenderID == parent.SenderID && other.ID != parent.ID {
				list = append(list, asEnclosures(session.Quote, other)...)
			}
		}
	}
	if stored || quoted {
		return list, nil
	}
	sent, err := messages.SentText(ctx, a.config.DB, messages.Address{Connection: m.Connection, ConnectionKey: m.ConnectionKey, ConversationID: m.ConversationID}, m.ReplyTo)
	if sent == "" {
		return []session.Enclosure{{Kind: session.Quote, Note: "this is a reply to a message that cannot be shown"}}, err
	}
	return []session.Enclosure{{Kind: session.Quote, From: "you", Text: model.CutMiddle(sent, maxQuotedBytes)}}, err
}

// maxQuotedBytes is how much is shown of a stored message that is quoted or overheard, and of each of its own quotes.
const maxQuotedBytes = 16 << 10

// asEnclosures returns another message as enclosures of a kind, followed by what it quotes and by its files.
func asEnclosures(kind session.EnclosureKind, m messages.Message) []session.Enclosure {
	author := cmp.Or(m.SenderName, m.SenderID)
	list := []session.Enclosure{{Kind: kind, From: author, Text: session.InputText(m)}}
	for _, e := range session.EnclosuresOf(m) {
		// A file can be fetched only for a stored message.
		if e.Kind == session.File && m.ID == 0 {
			list[0].Note = "its files cannot be opened; ask for them to be sent again"
			continue
		} else if e.Kind != session.File {
			e.Note = "passed on by " + author
		}
		e.From = cmp.Or(e.From, author)
		list = append(list, e)
	}
	for i := range list {
		list[i].Text = model.CutMiddle(list[i].Text, maxQuotedBytes)
	}
	return list
}
