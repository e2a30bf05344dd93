package feed_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/agent/feed"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/sessiontest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// fixture is a hub with only its stores.
type fixture struct {
	*sessiontest.Fixture
	hub       *feed.Hub
	approvals *approval.Store
	ada       access.Caller
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Fixture: sessiontest.New(t)}
	f.approvals, f.ada = approval.NewStore(f.DB, f.Vault, f.Catalog), f.Operator("ada", access.Admin)
	f.hub = feed.New(feed.Config{
		DB: f.DB, Vault: f.Vault, Operators: operator.NewStore(f.DB, ""), Catalog: f.Catalog, Sessions: f.Store, Approvals: f.approvals, Log: f.Log,
	})
	return f
}

// background runs fn until the test ends, and returns a channel that is closed when fn has returned.
func (f *fixture) background(fn func(context.Context)) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn(f.T.Context())
	}()
	f.T.Cleanup(func() { <-done })
	return done
}

// reader keeps each message as its name, a space and its data.
type reader struct {
	t    testing.TB
	mu   sync.Mutex
	seen []string
}

func (f *fixture) follow(by access.Caller, sessionID string) *reader {
	r, stream := &reader{t: f.T}, testenv.Must(f.hub.Open(f.T.Context(), by, sessionID, ""))(f.T)
	f.background(func(ctx context.Context) {
		defer stream.Close()
		if err := stream.Run(ctx, func(m feed.Message) error {
			data, err := json.Marshal(m.Data)
			r.mu.Lock()
			defer r.mu.Unlock()
			r.seen = append(r.seen, m.Name+" "+string(data))
			return err
		}); err != nil {
			f.T.Error(err)
		}
	})
	return r
}

// until waits for a message that holds the text, and takes all so far.
func (r *reader) until(text string) (all string) {
	r.t.Helper()
	testenv.Eventually(r.t, "the stream has "+text, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if all = strings.Join(r.seen, "\n"); !strings.Contains(all, text) {
			return false
		}
		r.seen = nil
		return true
	})
	return all
}

func (f *fixture) say(run *session.Run, text string) {
	testenv.Check(f.T, f.Store.Append(f.T.Context(), f.DB, run.Entry(session.KindStep, model.Message{Role: model.RoleAssistant, Text: text})))
}

func TestAStreamShowsOnlyWhatItsCallerMaySee(t *testing.T) {
	f := newFixture(t)
	root, bot, other := f.Root(f.Operator("eda", access.Editor)), f.Connection("bot"), f.Connection("other")
	outside, inside := f.Session(other, "a"), f.Session(bot, "a")
	stream := f.follow(sessiontest.Limited(f.ada, "bot"), "")
	f.background(f.hub.Run)
	stream.until(`change "status"`)

	f.Enqueue(root.ID, "another's root")
	f.Enqueue(outside.ID, "out of scope")
	testenv.Check(t, event.Publish(t.Context(), f.DB,
		event.Event{Kind: event.Inbox, ConnectionKey: other.Key}, event.Event{Kind: event.Chat, Chat: root.ChatID},
		event.Event{Kind: event.Setup, Route: "orders"}, event.Event{Kind: event.Log, ConnectionKey: 999}))
	f.Enqueue(inside.ID, "in scope")
	seen := stream.until("in scope")
	testenv.Check(t, event.Publish(t.Context(), f.DB, event.Event{Kind: event.Status, ConnectionKey: bot.Key}))
	seen += stream.until(`change "status"`)
	for _, hidden := range []string{"another's root", "out of scope", `"inbox"`, `"chats"`, `"setup"`, `"log"`} {
		if strings.Contains(seen, hidden) {
			t.Errorf("the stream showed %s:\n%s", hidden, seen)
		}
	}
}

func TestAnEventWhoseNotificationIsLostStillArrives(t *testing.T) {
	f := newFixture(t)
	root := f.Root(f.ada)
	run := f.Enqueue(root.ID, "unannounced")
	stream := f.follow(f.ada, root.ID)
	f.background(f.hub.Run)
	f.Enqueue(root.ID, "first")
	stream.until("first")
	f.SQL(`INSERT INTO events (kind, subject, session) VALUES ('runs', $1, $2)`, run, root.ID)
	stream.until("unannounced")
}

func TestADamagedRecordEndsNoStream(t *testing.T) {
	f := newFixture(t)
	root := f.Root(f.ada)
	stream := f.follow(f.ada, "")
	run := f.Running(root.ID, "hello")
	f.say(run, "damaged")
	f.SQL(`UPDATE runs SET input = set_bit(input, 200, 1 - get_bit(input, 200))`)
	f.SQL(`UPDATE entries SET sealed = set_bit(sealed, 200, 1 - get_bit(sealed, 200))`)
	f.say(run, "whole")
	f.background(f.hub.Run)
	stream.until("whole")
	f.Enqueue(root.ID, "later")
	stream.until("later")
}

func TestASlowReaderIsCutOffAndHoldsUpNobody(t *testing.T) {
	f := newFixture(t)
	root := f.Root(f.ada)
	run := f.Running(root.ID, "hello")
	quick, slow := f.follow(f.ada, root.ID), testenv.Must(f.hub.Open(t.Context(), f.ada, root.ID, ""))(t)
	defer slow.Close()
	released := make(chan struct{})
	ended := f.background(func(ctx context.Context) {
		_ = slow.Run(ctx, func(feed.Message) error { // Only resuming can fail.
			select {
			case <-released:
			case <-ctx.Done():
			}
			return nil
		})
	})
	f.background(f.hub.Run)
	for round := range 3 {
		testenv.Check(t, f.Tx(func(tx *sqlx.Tx) (err error) {
			for i := 0; i < 350 && err == nil; i++ {
				err = f.Store.Append(t.Context(), tx, run.Entry(session.KindStep, model.Message{Text: fmt.Sprintf("entry %d.%d", round, i)}))
			}
			return err
		}))
		if n := strings.Count(quick.until(fmt.Sprintf("entry %d.349", round)), `"text":"entry`); n != 350 {
			t.Errorf("the quick reader got %d of 350 entries", n)
		}
	}
	close(released)
	testenv.Eventually(t, "the slow stream has ended", func() bool {
		select {
		case <-ended:
			return true
		default:
			return false
		}
	})
}

func TestPiecesOfTextKeepTheirPlaceAmongEntries(t *testing.T) {
	f := newFixture(t)
	root := f.Root(f.ada)
	run := f.Running(root.ID, "hello")
	stream := f.follow(f.ada, root.ID)
	f.background(f.hub.Run)
	f.say(run, "begin")
	stream.until("begin")
	const steps = 30
	for i := range steps {
		testenv.Check(t, feed.PublishText(t.Context(), f.DB, f.Vault, feed.Text{SessionID: root.ID, RunID: run.ID, Text: fmt.Sprintf("<%03d", 2*i)}, run.Person))
		f.say(run, fmt.Sprintf("<%03d", 2*i+1))
	}
	var order []string
	for _, rest := range strings.Split(stream.until(fmt.Sprintf(`u003c%03d`, 2*steps-1)), `u003c`)[1:] {
		order = append(order, rest[:3])
	}
	if !slices.IsSorted(order) || len(order) <= steps {
		t.Errorf("the pieces, which are even, and the entries came as %v", order)
	}
}

func TestAnApprovalThatEndsWithNoEventIsReported(t *testing.T) {
	f := newFixture(t)
	run := f.Running(f.Session(f.Connection("bot"), "a").ID, "hello")
	stream := f.follow(f.ada, "")
	f.background(f.hub.Run)
	a := approval.Approval{Kind: approval.Tool, ChatID: run.ChatID, SessionID: run.SessionID, RunID: run.ID, Card: approval.Card{Arguments: []byte("{}")}}
	testenv.Check(t, f.Tx(func(tx *sqlx.Tx) error { return f.approvals.Create(t.Context(), tx, &a) }))
	stream.until(`"status":"pending"`)
	f.SQL(`UPDATE approvals SET expires_at = now()`)
	stream.until(`"status":"expired"`)
}
