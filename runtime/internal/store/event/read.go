package event

import (
	"context"
	"fmt"
	"slices"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
)

// Stored is an event as it is read.
type Stored struct {
	Event
	Position
	// Cursor is where a reader stands who has had this event.
	Cursor Cursor `db:"-"`
}

// Filter selects events. An empty field matches all.
type Filter struct {
	Kinds    []Kind
	Session  string
	Subjects []string
}

func (f Filter) sql() string {
	condition := "true"
	if f.Kinds != nil {
		condition += ` AND kind = ANY(` + arrayLiteral(f.Kinds) + `)`
	}
	if f.Subjects != nil {
		condition += ` AND subject = ANY(` + arrayLiteral(f.Subjects) + `)`
	}
	if f.Session != "" {
		condition += ` AND session = ` + literal(f.Session)
	}
	return condition
}

func arrayLiteral[T ~string](items []T) string {
	array, _ := pq.Array(items).Value() // Encoding strings cannot fail.
	return literal(fmt.Sprint(array))
}

// Now returns the cursor after every event that has committed.
func Now(ctx context.Context, q sqlx.QueryerContext) (c Cursor, err error) {
	err = q.QueryRowxContext(ctx, `
		SELECT extract(epoch FROM now())::bigint, pg_snapshot_xmax(s)::text, ARRAY(SELECT pg_snapshot_xip(s)::text) FROM pg_current_snapshot() AS s`).
		Scan(&c.at, &c.seen.next, pq.Array(&c.seen.open))
	return c, err
}

// Page is some events, with the cursor after them. More is set if the reader may not have caught up yet.
type Page struct {
	Events []Stored
	Next   Cursor
	More   bool
}

// Read returns up to limit events after a cursor. A transaction's events come in their order, and after those of
// every transaction that had committed before it began.
func Read(ctx context.Context, q sqlx.QueryerContext, after Cursor, f Filter, limit int) (page Page, err error) {
	end, err := Now(ctx, q)
	if err != nil {
		return page, err
	} else if end.at-after.at > int64(MaxAge.Seconds()) || max(after.seen.next, after.until.next) > end.seen.next {
		return page, ErrStale
	}
	if after.until.next == 0 {
		after.until = end.seen
	} else {
		end, page.More = Cursor{at: after.at, seen: after.until}, true
	}
	// Each half is a range of the primary key, so a read costs the same however long a transaction stays open.
	half := func(transactions string) string {
		return fmt.Sprintf(`(
			SELECT xid, id, kind, subject, connection_key, route, chat, session, operator_key FROM events
			WHERE %s AND (xid, id) > ('%d', %d) AND xid < '%d' AND xid <> ALL('{%s}') AND %s ORDER BY xid, id LIMIT %d)`,
			transactions, after.last.XID, after.last.ID, after.until.next, join(",", after.until.open...), f.sql(), limit)
	}
	if err := sqlx.SelectContext(ctx, q, &page.Events, fmt.Sprintf(`%s UNION ALL %s ORDER BY xid, id LIMIT %d`,
		half(`xid = ANY('{`+join(",", after.seen.open...)+`}')`), half(fmt.Sprintf(`xid >= '%d'`, max(after.seen.next, after.last.XID))), limit)); err != nil {
		return Page{}, err
	}
	for i, e := range page.Events {
		after.last = e.Position
		page.Events[i].Cursor = after
	}
	if page.Next = end; len(page.Events) == limit {
		page.Next, page.More = after, true
	} else if len(page.Events) > 0 {
		page.Events[len(page.Events)-1].Cursor = end
	}
	return page, nil
}

// ChangedAfter returns those of the subjects that have an event of the kind after the cursor.
func ChangedAfter(ctx context.Context, q sqlx.QueryerContext, after Cursor, kind Kind, subjects []string) (changed []string, err error) {
	if len(subjects) == 0 {
		return nil, nil
	}
	for page := (Page{Next: after, More: true}); page.More; {
		if page, err = Read(ctx, q, page.Next, Filter{Kinds: []Kind{kind}, Subjects: subjects}, 1000); err != nil {
			return nil, err
		}
		for _, e := range page.Events {
			changed = append(changed, e.Subject)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(changed))), nil
}
