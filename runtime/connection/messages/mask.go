package messages

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// masker hides saved secrets in what operators read. A text that was stored before it became a secret stays as it is in the database.
type masker struct{ guard *guard.Guard }

func newMasker(ctx context.Context, c *catalog.Catalog) (masker, error) {
	secrets, err := c.Guard(ctx)
	return masker{secrets}, err
}

func (k masker) text(texts ...*string) {
	for _, text := range texts {
		if *text != "" {
			*text = k.guard.RedactString(*text)
		}
	}
}

func (k masker) message(m *Message) {
	k.text(&m.Text, &m.ConversationName, &m.SenderName, &m.SenderUsername)
	if m.Command != nil {
		k.text(&m.Command.Name, &m.Command.Arguments)
	}
	for i := range m.Attachments {
		k.text(&m.Attachments[i].Name, &m.Attachments[i].Ref)
	}
}

func (k masker) entry(e *Entry) {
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

// found reports whether a search that has matched a stored text also matches outside its secrets.
// Otherwise a reader could spell a secret out, one search at a time.
func (k masker) found(r page.Request, stored string) bool {
	search := strings.ToLower(strings.TrimSpace(r.Search))
	if search == "" {
		return true
	}
	masked := k.guard.RedactString(stored)
	return masked == stored || slices.ContainsFunc(strings.Split(masked, guard.Placeholder), func(piece string) bool {
		return strings.Contains(strings.ToLower(piece), search)
	})
}

// searchResult is a row of a list, newest first, with the stored text that a search looks at.
type searchResult struct {
	ID   int64  `db:"id"`
	Size int64  `db:"size"`
	Text string `db:"searched"`
}

// search returns the ids of a page, and the next page's cursor. The query takes the id to start below, a limit and
// a pattern, and then args. Rows that match only inside a secret are passed over, and leave no mark on the page or its cursor.
func (k masker) search(ctx context.Context, db *postgres.DB, r page.Request, query string, args ...any) (ids []int64, next string, err error) {
	before, err := r.Descending()
	if err != nil {
		return nil, "", err
	}
	var total int64
	for more := true; more; {
		rows, err := db.QueryxContext(ctx, query, append([]any{before, r.Limit + 1, r.Pattern()}, args...)...)
		if err != nil {
			return nil, "", err
		}
		read := 0
		for ; next == "" && err == nil && rows.Next(); read++ {
			var row searchResult
			if err = rows.StructScan(&row); err == nil && k.found(r, row.Text) {
				if total += row.Size; len(ids) == r.Limit || len(ids) > 0 && total >= maxPageBytes {
					next = strconv.FormatInt(ids[len(ids)-1], 10)
				} else {
					ids = append(ids, row.ID)
				}
			}
			before = row.ID
		}
		if err := errors.Join(err, rows.Err(), rows.Close()); err != nil {
			return nil, "", err
		}
		more = next == "" && read > r.Limit
	}
	return ids, next, nil
}
