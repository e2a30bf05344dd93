package messages

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"golang.org/x/sync/semaphore"
	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var canceller = access.Operator("ada", access.Admin)

func (f *outboxFixture) cancel(id int64) Entry {
	f.t.Helper()
	return testenv.Must(f.outbox.Cancel(f.t.Context(), canceller, id))(f.t)
}

func TestCancellingASendInFlightWaitsForItsOutcome(t *testing.T) {
	f := setupOutbox(t)
	f.startSender()
	whole, inPart, next := f.send("hall", "x hold"), f.send("room", "a|b hold|c"), f.send("room", "next")
	f.waitReceived("hall", "x")
	f.waitReceived("room", "a,b")
	for _, id := range []int64{whole, inPart} {
		e := f.cancel(id)
		conntest.Equal(t, "while in flight", fmt.Sprint(e.Status, " ", e.Cancelling, e.Stuck), "queued true false")
	}
	testenv.Check(t, f.outbox.sweep(t.Context()))
	conntest.Equal(t, "after a sweep", f.entry(inPart).Status, Queued)
	f.release()
	f.waitFinal(next)
	conntest.Equal(t, "one whose last part arrived", f.waitFinal(whole).Status, Sent)
	e := f.entry(inPart)
	conntest.Equal(t, "one sent in part", fmt.Sprint(e.Status, ": ", e.Reason), "cancelled: cancelled by ada; 2 of its parts had been sent")
	conntest.Equal(t, "attempts", f.received("room"), "a,b,next")
}

func TestAnEntryCancelledJustBeforeItsAttemptIsNotSent(t *testing.T) {
	f := setupOutbox(t)
	id, key := f.send("room", "a"), f.connection.Key
	s := &sender{Outbox: f.outbox, Destination: Destination{Key: key, Fence: LeaseFence(key, takeLease(t, f.Stores, key))}}
	d := &delivery{entryRow: entryRow{Entry: f.entry(id)}, Queue: "room", parts: []abi.Part{{Text: "a"}}}
	testenv.Check(t, f.DB.Tx(t.Context(), func(tx *sqlx.Tx) error {
		_, err := markCancelled(t.Context(), tx, canceller, []int64{id})
		return err
	}))
	// The sender has no transport, so it would panic if it tried to send.
	conntest.Equal(t, "once it is marked", s.sendPart(t.Context(), d), errCancelled)
	testenv.Check(t, s.endCancelled(t.Context(), `id = $1`, id))
	conntest.Equal(t, "status", f.entry(id).Status, Cancelled)
	conntest.Equal(t, "once it has ended", s.sendPart(t.Context(), d), sql.ErrNoRows)
}

func TestACancelledEntryThatMayHaveArrivedIsUnknown(t *testing.T) {
	f := setupOutbox(t)
	waiting, crashed := f.send("room", "a"), f.send("hall", "b")
	f.DB.MustExec(`UPDATE outbox SET in_doubt = true, sending_since = CASE WHEN id = $1 THEN now() END`, crashed)
	conntest.Equal(t, "between attempts", f.cancel(waiting).Status, Unknown)
	conntest.Equal(t, "just after a crash", f.cancel(crashed).Status, Queued)
	f.DB.MustExec(`UPDATE outbox SET sending_since = now() - interval '3 minutes'`)
	testenv.Check(t, f.outbox.sweep(t.Context()))
	e := f.entry(crashed)
	conntest.Equal(t, "later", fmt.Sprint(e.Status, ": ", e.Reason), "unknown: cancelled by ada; the last attempt may have arrived")
	conntest.Equal(t, "needs attention", f.needsAttention(), nil)
}

func TestAnEntryThatBecameDueAfterATransactionBeganDoesNotWait(t *testing.T) {
	f := setupOutbox(t)
	id := f.send("room", "a")
	mask := testenv.Must(newMasker(t.Context(), f.outbox.catalog))(t)
	testenv.Check(t, f.DB.Tx(t.Context(), func(tx *sqlx.Tx) error {
		f.DB.MustExec(`UPDATE outbox SET tries = 2, due_at = clock_timestamp()`)
		conntest.Equal(t, "can be tried now", testenv.Must(selectEntries(t.Context(), tx, mask, ``))(t)[0].CanTryNow, false)
		conntest.Equal(t, "waits ended", len(testenv.Must(endWaits(t.Context(), tx, canceller, []int64{id}))(t)), 0)
		return nil
	}))
}

func TestStuckEntriesAreCountedOnlyInTheCallersScope(t *testing.T) {
	f, outsider := setupOutbox(t), canceller
	f.DB.MustExec(queueStuckSQL, f.connection.Key, 3, 2)
	outsider.Scope.Connections = access.Names{"other"}
	counts := func(by access.Caller) []int64 {
		list := testenv.Must(f.outbox.List(t.Context(), by, Filter{Status: "queued"}, page.Request{Limit: 1}))(t)
		return []int64{list.Stuck, list.Postponed}
	}
	conntest.Equal(t, "within the scope", counts(canceller), []int64{3, 2})
	conntest.Equal(t, "outside it", counts(outsider), []int64{0, 0})
}

// queueStuckSQL queues $2 entries in $3 conversations, whose first entries wait for a retry.
const queueStuckSQL = `
	INSERT INTO outbox (connection, connection_key, conversation_id, queue, author, thread_id, reply_to, text, files, action, message_id,
		request_hash, delivery_key, tries, due_at)
	SELECT 'bot', $1, n % $3, n % $3, 'ada', '', '', 'text ' || n, '[]', '', '', '', n, (n <= $3)::int, CASE WHEN n <= $3 THEN now() + interval '1 hour' END
	FROM generate_series(1, $2::int) n`

func TestALargeQueueIsCancelledWithOneAuditRecord(t *testing.T) {
	f := setupOutbox(t)
	const count = 5*endBatch + 1
	f.DB.MustExec(queueStuckSQL, f.connection.Key, count, 2*endBatch)
	conntest.Equal(t, "cancelled", testenv.Must(f.outbox.CancelAll(t.Context(), canceller, Selection{}))(t), Affected{Count: count})
	var left, records int
	testenv.Check(t, f.DB.Get(&left, `SELECT count(*) FROM outbox WHERE status <> 'cancelled' OR due_at IS NOT NULL`),
		f.DB.Get(&records, `SELECT count(*) FROM audit_log WHERE actor = 'ada'`))
	conntest.Equal(t, "entries left, and audit records", []int{left, records}, []int{0, 1})
}

// TestCancellingAtAnyMomentKeepsTheOrderAndTheTruth cancels entries while the sender is running.
func TestCancellingAtAnyMomentKeepsTheOrderAndTheTruth(t *testing.T) {
	f := setupOutbox(t)
	f.startSender()
	runs := 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		conversation := fmt.Sprint(runs)
		var ids []int64
		cancelled := map[int64]bool{}
		for i := range rapid.IntRange(1, 3).Draw(t, "entries") {
			ids = append(ids, f.send(conversation, fmt.Sprintf("%d.0|%d.1", i, i)))
			if victim := rapid.IntRange(-1, i).Draw(t, "victim"); victim >= 0 {
				if _, err := f.outbox.Cancel(t.Context(), canceller, ids[victim]); err != nil {
					conntest.WantFault(t, "a late cancel", err, "not_queued")
				} else {
					cancelled[ids[victim]] = true
				}
			}
		}
		var arrived []string
		for i, id := range ids {
			e, want := f.waitFinal(id), Sent
			if cancelled[id] && len(e.MessageIDs) < 2 {
				want = Cancelled
			}
			conntest.Equal(t, "status", e.Status, want)
			for part := range e.MessageIDs {
				arrived = append(arrived, fmt.Sprint(i, ".", part))
			}
		}
		conntest.Equal(t, "what the platform got", f.received(conversation), strings.Join(arrived, ","))
	})
}

// slowUploads is a transport with no connector. It accepts text at once, and a file when release is closed.
type slowUploads struct {
	uploading atomic.Int32
	release   chan struct{}
}

func (*slowUploads) Channel() *abi.Channel             { return &abi.Channel{} }
func (*slowUploads) WaitRunning(context.Context) error { return nil }

func (*slowUploads) Act(context.Context, abi.Action) driver.Result {
	return driver.Result{Outcome: driver.Failed}
}

func (*slowUploads) Render(_ context.Context, message abi.Outgoing) ([]abi.Part, driver.Result) {
	part := abi.Part{Text: message.Text}
	if len(message.Files) > 0 {
		part.File = &message.Files[0]
	}
	return []abi.Part{part}, driver.Result{Outcome: driver.Sent}
}

func (s *slowUploads) Send(_ context.Context, _ abi.Delivery, file *driver.File) driver.Result {
	if file != nil {
		s.uploading.Add(1)
		<-s.release
	}
	return driver.Result{Outcome: driver.Sent}
}

func TestTextDoesNotWaitForUploads(t *testing.T) {
	f := setupOutbox(t)
	file := testenv.Must(f.outbox.AddFile(t.Context(), access.Host, "report.pdf", "", strings.NewReader("data")))(t)
	var last int64
	for i := range maxSending {
		last = f.send(fmt.Sprint(i), "upload")
	}
	f.DB.MustExec(`UPDATE outbox SET files = $1`, postgres.AsJSON([]abi.File{file.descriptor()}))
	text, transport := f.send("room", "text"), &slowUploads{release: make(chan struct{})}
	conntest.Start(t, func(ctx context.Context) {
		f.outbox.Deliver(ctx, Destination{Key: f.connection.Key, Transport: transport, Fence: func(context.Context, *sqlx.Tx) error { return nil }})
	})
	release := sync.OnceFunc(func() { close(transport.release) })
	defer release()
	conntest.Equal(t, "the text", f.waitFinal(text).Status, Sent)
	testenv.Eventually(t, "half of the places upload", func() bool { return transport.uploading.Load() == maxSendingFiles })
	byName := testenv.Must(f.outbox.List(t.Context(), access.Host, Filter{Status: "queued"}, page.Request{Limit: 50, Search: "report.PDF"}))(t)
	conntest.Equal(t, "found by the file's name", len(byName.Entries), maxSending)
	release()
	conntest.Equal(t, "the last upload", f.waitFinal(last).Status, Sent)
}

func TestOneDestinationLeavesRoomForAnothersLargestFile(t *testing.T) {
	o := bareOutbox(t)
	file := testenv.Must(o.AddFile(t.Context(), access.Host, "a", "", bytes.NewReader(make([]byte, ChunkSize))))(t)
	// The destination's share is taken by uploads that hang.
	share := semaphore.NewWeighted(maxLargePerDestination)
	testenv.Check(t, share.Acquire(t.Context(), maxLargePerDestination), sendingLarge.Acquire(t.Context(), maxLargePerDestination))
	defer sendingLarge.Release(maxLargePerDestination)
	loaded := make(chan error)
	go func() {
		_, release, err := o.files().loadForSending(t.Context(), share, file.ID)
		if err == nil {
			release()
		}
		loaded <- err
	}()
	testenv.Eventually(t, "its next file waits", func() bool { return !share.TryAcquire(0) })
	conntest.Equal(t, "room for another destination", sendingLarge.TryAcquire(MaxFile), true)
	sendingLarge.Release(MaxFile)
	share.Release(maxLargePerDestination)
	testenv.Check(t, <-loaded)
}

// BenchmarkAStuckQueue lists, searches and cancels 60,000 entries in 20,000 conversations, before the table has statistics.
func BenchmarkAStuckQueue(b *testing.B) {
	db := postgrestest.Open(b)
	o := NewOutbox(db, nil, catalog.New(db, testenv.Must(vault.Open(b.Context(), db, b.TempDir(), ""))(b), nil), slog.Default())
	timed := func(name string, step func() error) {
		start := time.Now()
		testenv.Check(b, step())
		b.ReportMetric(time.Since(start).Seconds(), name+"-s")
	}
	list := func(search string) func() error {
		return func() error {
			_, err := o.List(b.Context(), canceller, Filter{Status: "queued"}, page.Request{Limit: 50, Search: search})
			return err
		}
	}
	for b.Loop() {
		db.MustExec(queueStuckSQL, 1, 60_000, 20_000)
		timed("list", list(""))
		timed("search", list("nowhere"))
		timed("try", func() error {
			_, err := o.TryAllNow(b.Context(), canceller, Selection{})
			return err
		})
		timed("cancel", func() error {
			_, err := o.CancelAll(b.Context(), canceller, Selection{})
			return err
		})
	}
}
