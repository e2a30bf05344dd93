package event

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MaxAge is how long a cursor can be read from. Events are kept for a day, which leaves room for a long transaction.
const MaxAge = 12 * time.Hour

// ErrStale means that events after a cursor may be gone, or that it is not of this database.
var ErrStale = errors.New("the events after this cursor cannot be read")

// snapshot is a set of finished transactions: all below next, except the open ones.
type snapshot struct {
	next int64
	open []int64
}

func (s snapshot) has(xid int64) bool { return xid < s.next && !slices.Contains(s.open, xid) }

// Position identifies an event, and orders the events of one batch.
type Position struct {
	XID int64 `db:"xid"`
	ID  int64 `db:"id"`
}

// Cursor is the set of events that a reader has had. A highest id would not do, since a lower one may commit later,
// and waiting for it would let one long transaction stall every reader. So a cursor holds the transactions that had
// finished at the last read, and the next batch is the events of those that have finished since.
type Cursor struct {
	// at is when seen was taken, in seconds on the database's clock.
	at   int64
	seen snapshot
	// Within a batch, until is its end, and last is the last event that was read.
	until snapshot
	last  Position
}

// IsZero reports whether this is the zero Cursor, which cannot be read from.
func (c Cursor) IsZero() bool { return c.seen.next == 0 }

// Covers reports whether the event comes before the cursor.
func (c Cursor) Covers(p Position) bool {
	return c.seen.has(p.XID) || c.until.has(p.XID) && cmp.Or(cmp.Compare(p.XID, c.last.XID), cmp.Compare(p.ID, c.last.ID)) <= 0
}

// String returns the cursor as lists of numbers, which ParseCursor reads.
func (c Cursor) String() string {
	parts := []string{join(".", c.at, c.last.XID, c.last.ID), join(".", append([]int64{c.seen.next}, c.seen.open...)...)}
	if c.until.next != 0 {
		parts = append(parts, join(".", append([]int64{c.until.next}, c.until.open...)...))
	}
	return strings.Join(parts, "-")
}

func join(separator string, numbers ...int64) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", separator)
}

// ParseCursor returns ErrStale for anything but the text of a cursor.
func ParseCursor(text string) (Cursor, error) {
	var lists [][]int64
	for part := range strings.SplitSeq(text, "-") {
		var list []int64
		for digits := range strings.SplitSeq(part, ".") {
			number, err := strconv.ParseInt(digits, 10, 64)
			if err != nil {
				return Cursor{}, ErrStale
			}
			list = append(list, number)
		}
		lists = append(lists, list)
	}
	if len(lists) < 2 || len(lists) > 3 || len(lists[0]) != 3 || lists[1][0] == 0 {
		return Cursor{}, ErrStale
	}
	c := Cursor{at: lists[0][0], last: Position{lists[0][1], lists[0][2]}, seen: snapshot{lists[1][0], lists[1][1:]}}
	if len(lists) == 3 {
		c.until = snapshot{lists[2][0], lists[2][1:]}
	}
	return c, nil
}
