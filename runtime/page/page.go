// Package page is how every list is paged: by a cursor and a limit.
package page

import (
	"fmt"
	"math"
	"strconv"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// The sizes of a page.
const (
	DefaultLimit = 100
	MaxLimit     = 1000
)

// Request asks for the entries that follow a cursor, in the list's own order.
type Request struct {
	// After is the Next of the page before, or empty for the first page.
	After string
	Limit int
	// Search keeps only the entries that hold this text, in any letter case.
	Search string
}

// Ascending returns the cursor of a list that is ordered by a rising number.
func (r Request) Ascending() (int64, error) { return r.number(0) }

// Descending returns the cursor of a list that has the highest number first.
func (r Request) Descending() (int64, error) { return r.number(math.MaxInt64) }

func (r Request) number(first int64) (int64, error) {
	if r.After == "" {
		return first, nil
	}
	n, err := strconv.ParseInt(r.After, 10, 64)
	if err != nil || n < 0 {
		return 0, fault.Request("after", `"after" must be the "next" of an earlier page`)
	}
	return n, nil
}

// Cut takes up to Limit+1 entries, and returns a page of them with the cursor
// of the next page, which is empty if there is none.
func Cut[T any, C int64 | string](r Request, entries []T, cursor func(T) C) (page []T, next string) {
	if len(entries) <= r.Limit {
		return append([]T{}, entries...), ""
	}
	return entries[:r.Limit], fmt.Sprint(cursor(entries[r.Limit-1]))
}
