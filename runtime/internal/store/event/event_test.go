package event_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(postgrestest.Main(m)) }

// Transactions begin, publish, commit and roll back in a random order, and one stays open throughout. The reader
// takes small pages, and goes on from the text of any event's cursor.
func TestAReaderGetsEachCommittedEventOnceAndAtOnce(t *testing.T) {
	t.Parallel()
	db, ctx, random := postgrestest.Open(t), t.Context(), rand.New(rand.NewPCG(14, 20))
	cursor := testenv.Must(event.Now(ctx, db))(t)
	var committed, got []string
	read := func() (more bool) {
		page := testenv.Must(event.Read(ctx, db, cursor, event.Filter{}, 1+random.IntN(4)))(t)
		if n := len(page.Events); n > 0 && random.IntN(2) == 0 {
			page.Events = page.Events[:1+random.IntN(n)]
			page.Next, page.More = page.Events[len(page.Events)-1].Cursor, true
		}
		for _, e := range page.Events {
			if got = append(got, e.Subject); cursor.Covers(e.Position) || !page.Next.Covers(e.Position) {
				t.Fatalf("the event at %v is not between %s and %s", e.Position, cursor, page.Next)
			}
		}
		cursor = testenv.Must(event.ParseCursor(page.Next.String()))(t)
		return page.More
	}
	catchUp := func() {
		for more := true; more; {
			more = read()
		}
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(committed))) {
			t.Fatalf("read %q, and committed were %q", got, committed)
		}
	}
	var open [5]*sqlx.Tx
	var published [5][]string
	finish := func(i int, commit bool) {
		if open[i] != nil && commit {
			testenv.Check(t, open[i].Commit())
			committed = append(committed, published[i]...)
		} else if open[i] != nil {
			testenv.Check(t, open[i].Rollback())
		}
		open[i], published[i] = nil, nil
	}
	for step := range 300 {
		switch i, action := random.IntN(len(open)), random.IntN(20); {
		case action < 11:
			if open[i] == nil {
				open[i] = testenv.Must(db.BeginTxx(ctx, nil))(t)
			}
			published[i] = append(published[i], strconv.Itoa(step))
			testenv.Check(t, event.Publish(ctx, open[i], event.Event{Kind: event.Run, Subject: strconv.Itoa(step)}))
		case action < 16 && i > 0:
			finish(i, action < 15)
		case action < 19:
			read()
		default:
			catchUp()
		}
	}
	for i := range open {
		finish(i, true)
	}
	catchUp()
}

func TestACursorThatIsOldOrForeignIsStale(t *testing.T) {
	t.Parallel()
	db := postgrestest.Open(t)
	now := testenv.Must(event.Now(t.Context(), db))(t).String()
	head, seen, _ := strings.Cut(now, "-")
	for _, text := range []string{"", "7", "1.0.0-x", now + "-1-1", "1.0.0-" + seen, head + "-0", head + "-99999999999", now + "-99999999999", now + "'"} {
		cursor, err := event.ParseCursor(text)
		if err == nil {
			_, err = event.Read(t.Context(), db, cursor, event.Filter{}, 1)
		}
		if !errors.Is(err, event.ErrStale) {
			t.Errorf("%q: %v", text, err)
		}
	}
}
