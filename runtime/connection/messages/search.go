package messages

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// shows reports whether a masked text holds a search outside its placeholders. A page shows any run of white space as one space.
func shows(r page.Request, masked string) bool {
	fold := func(text string) string { return page.Fold(strings.Join(strings.Fields(text), " ")) }
	search := fold(r.Search)
	return search == "" || slices.ContainsFunc(strings.Split(masked, guard.Placeholder), func(piece string) bool { return strings.Contains(fold(piece), search) })
}

// loosePattern is a regular expression for a text that has the search's letters and digits in order, with anything between them.
func loosePattern(r page.Request) string {
	var pattern strings.Builder
	for _, c := range r.Search {
		if unicode.IsLetter(c) || unicode.IsDigit(c) {
			pattern.WriteString(page.AnyCase(string(c)) + ".*")
		}
	}
	return pattern.String()
}

// mayShowSQL is the condition that a text could match a search once its Markdown is read and its lines are joined. The
// numbered parameter is loosePattern.
func mayShowSQL(text string, parameter int) string {
	return fmt.Sprintf(`(%[1]s ~ '[[*_~\x60\\<\n\t-]|  ' AND %[1]s ~ $%[2]d)`, text, parameter)
}

// found reports whether a search that has matched a stored text also matches outside its secrets.
// Otherwise a reader could spell a secret out, one search at a time.
func (k masker) found(r page.Request, row searchResult) bool {
	if strings.TrimSpace(r.Search) == "" {
		return true
	}
	masked := k.guard.RedactString(row.Text)
	if row.Markdown == "" {
		return masked == row.Text || shows(r, masked)
	}
	return shows(r, masked) || shows(r, joinSpans(k.format(k.guard.RedactString(row.Markdown))))
}

// searchResult is a row of a list, newest first, with the stored text that a search looks at.
type searchResult struct {
	ID   int64  `db:"id"`
	Size int64  `db:"size"`
	Text string `db:"searched"`
	// Markdown is set for a text that is also searched with its Markdown read. Such a row need not have matched as it is stored.
	Markdown string `db:"markdown"`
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
			if err = rows.StructScan(&row); err == nil && k.found(r, row) {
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
