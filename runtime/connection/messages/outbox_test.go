package messages

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jmoiron/sqlx"
	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestEachOutcomeOfAPart(t *testing.T) {
	f := setupOutbox(t)
	f.startSender()
	for _, c := range []struct {
		name, text string
		status     Status
		attempts   string
		ids        []string
		reason     string
	}{
		{"accepted", "a|b", Sent, "a,b", []string{"id-a", "id-b"}, ""},
		{"retried", "a|b busy busy|c", Sent, "a,b,b,b,c", []string{"id-a", "id-b", "id-c"}, ""},
		{"rejected", "a|b reject|c", Failed, "a,b", []string{"id-a"}, "1 of 3 parts were sent"},
		{"always busy", "a" + strings.Repeat(" busy", maxTries), Failed, "a" + strings.Repeat(",a", maxTries-1), nil, "busy"},
		{"unanswered", "a|b drop|c", Unknown, "a,b", []string{"id-a"}, "1 of 3 parts were sent"},
	} {
		id, next := f.send(c.name, c.text), f.send(c.name, "next")
		conntest.Equal(t, c.name+": the next entry", f.waitFinal(next).Status, Sent)
		entry := f.entry(id)
		conntest.Equal(t, c.name+": status", entry.Status, c.status)
		conntest.Equal(t, c.name+": attempts", f.received(c.name), c.attempts+",next")
		conntest.Equal(t, c.name+": message ids", []string(entry.MessageIDs), c.ids)
		if !strings.Contains(entry.Reason, c.reason) || c.reason == "" && entry.Reason != "" {
			t.Errorf("%s: the reason is %q, want %q", c.name, entry.Reason, c.reason)
		}
	}
}

func TestARetryWaitsForItsBackoff(t *testing.T) {
	f := setupOutbox(t)
	id := f.send("room", "a busy")
	// This many failures earn a backoff of minutes.
	f.DB.MustExec(`UPDATE outbox SET tries = 20`)
	f.startSender()
	testenv.Eventually(t, "the attempt is recorded", func() bool { return f.entry(id).Reason != "" || f.entry(id).Status != Queued })
	var postponed bool
	testenv.Check(t, f.DB.Get(&postponed, `SELECT status = 'queued' AND due_at > created_at + interval '1 minute' FROM outbox`))
	conntest.Equal(t, "postponed", postponed, true)
	other := f.send("hall", "b")
	testenv.Eventually(t, "another conversation is served", func() bool { return f.entry(other).Status == Sent })
	conntest.Equal(t, "attempts", f.received("room"), "a")
}

func TestAnUnansweredPartIsRetriedWhereThePlatformDropsDuplicates(t *testing.T) {
	f := setupOutbox(t)
	f.manifest.Channel.RepeatSafe = true
	f.startSender()
	// The platform counts attempts by delivery key, so it accepts the second only if that has the same key.
	conntest.Equal(t, "status", f.waitFinal(f.send("room", "a drop")).Status, Sent)
	conntest.Equal(t, "status when the retry is rejected", f.waitFinal(f.send("room", "b drop reject")).Status, Unknown)
	conntest.Equal(t, "attempts", f.received("room"), "a,a,b,b")
}

func TestAPartInFlightAtATakeoverIsUnknownAndNeverResent(t *testing.T) {
	f := setupOutbox(t)
	stopFirst := f.startSender()
	id, next := f.send("room", "a|b hold|c"), f.send("room", "next")
	f.waitReceived("room", "a,b")
	// The first sender is stuck in its request, as if its replica had frozen.
	f.startSender()
	f.waitFinal(next)
	f.release()
	stopFirst()
	entry := f.entry(id)
	conntest.Equal(t, "status", entry.Status, Unknown)
	conntest.Equal(t, "message ids", []string(entry.MessageIDs), []string{"id-a"})
	conntest.Equal(t, "attempts", f.received("room"), "a,b,next")
}

func TestASenderThatLostItsLeaseRecordsAndSendsNothingMore(t *testing.T) {
	f := setupOutbox(t)
	id := f.send("room", "a")
	key := f.connection.Key
	stale := &sender{Outbox: f.outbox, Destination: Destination{Key: key, Fence: LeaseFence(key, takeLease(t, f.Stores, key))}}
	takeLease(t, f.Stores, f.connection.Key)
	before := f.Dump(t, "outbox")
	d := &delivery{entryRow: entryRow{Entry: f.entry(id)}, Queue: "room", parts: []abi.Part{{Text: "a"}}}
	// The sender has no driver, so it would panic if it tried to send.
	conntest.Equal(t, "the error", stale.sendPart(t.Context(), d), driver.ErrFenced)
	conntest.Equal(t, "the outbox", f.Dump(t, "outbox"), before)
}

func TestAConversationKeepsItsOrderAndDelaysNoOther(t *testing.T) {
	f := setupOutbox(t)
	f.startSender()
	f.send("slow", "a hold")
	f.send("slow", "b busy")
	last := f.send("slow", "c")
	f.waitReceived("slow", "a")
	conntest.Equal(t, "another conversation", f.waitFinal(f.send("fast", "x")).Status, Sent)
	conntest.Equal(t, "while the first is held", f.received("slow"), "a")
	f.release()
	f.waitFinal(last)
	conntest.Equal(t, "afterwards", f.received("slow"), "a,b,b,c")
}

func TestAMovedConversationKeepsOneQueue(t *testing.T) {
	f := setupOutbox(t)
	f.send("old", "a busy")
	move := driver.Commit{Moves: []abi.Move{{From: "old", To: "new"}}}
	testenv.Check(t, startInbox(t, f.Stores).Commit(t.Context(), f.connection.Fingerprint, move))
	f.send("new", "b")
	last := f.send("old", "c")
	f.startSender()
	f.waitFinal(last)
	conntest.Equal(t, "sent to the new id", f.received("new"), "a,a,b,c")
	conntest.Equal(t, "sent to the old id", f.received("old"), "")
}

func TestAnEntryAddedWhileItsPredecessorEndsIsSent(t *testing.T) {
	f := setupOutbox(t)
	f.startSender()
	first := f.send("room", "a hold")
	f.waitReceived("room", "a")
	var second Receipt
	testenv.Check(t, f.DB.Tx(t.Context(), func(tx *sqlx.Tx) (err error) {
		second, err = f.outbox.EnqueueIn(t.Context(), tx, request("room", "b"))
		f.release()
		testenv.Eventually(t, "the sender waits for this transaction, or has ended the first entry", func() bool {
			return blockedSessions(t, f.Stores) > 0 || f.entry(first).Status == Sent
		})
		return err
	}))
	f.waitFinal(first)
	var stranded bool
	testenv.Check(t, f.DB.Get(&stranded, `SELECT status = 'queued' AND due_at IS NULL FROM outbox WHERE id = $1`, second.ID))
	conntest.Equal(t, "the second entry is stranded", stranded, false)
	conntest.Equal(t, "status", f.waitFinal(second.ID).Status, Sent)
}

func TestAnEntryIsRolledBackWithItsCallersTransaction(t *testing.T) {
	f := setupOutbox(t)
	before, errLater := f.Dump(t, "outbox", "conversations"), errors.New("a later step failed")
	conntest.Equal(t, "the error", f.DB.Tx(t.Context(), func(tx *sqlx.Tx) error {
		testenv.Must(f.outbox.EnqueueIn(t.Context(), tx, request("room", "a")))(t)
		return errLater
	}), errLater)
	conntest.Equal(t, "the tables", f.Dump(t, "outbox", "conversations"), before)
}

func TestRequestsWithOneIdempotencyKeyShareOneEntry(t *testing.T) {
	f := setupOutbox(t)
	keyed := request("room", "a")
	keyed.IdempotencyKey = "key"
	receipts, errs := make([]Receipt, 6), make([]error, 6)
	var requests sync.WaitGroup
	for i := range receipts {
		requests.Go(func() { receipts[i], errs[i] = f.enqueue(keyed) })
	}
	requests.Wait()
	testenv.Check(t, errs...)
	id, originals := receipts[0].ID, 0
	for _, receipt := range receipts {
		conntest.Equal(t, "the entry", receipt.ID, id)
		if !receipt.Duplicate {
			originals++
		}
	}
	conntest.Equal(t, "requests that were not duplicates", originals, 1)

	f.startSender()
	f.waitFinal(id)
	conntest.Equal(t, "a duplicate after the send", testenv.Must(f.enqueue(keyed))(t), Receipt{ID: id, Status: Sent, Duplicate: true})
	for _, different := range []SendRequest{request("room", "b"), request("hall", "a")} {
		different.IdempotencyKey = "key"
		_, err := f.enqueue(different)
		conntest.WantFault(t, "the key on a different request", err, "idempotency_conflict")
	}
	f.Save(t, "other", f.edit)
	keyed.Connection = "other"
	conntest.Equal(t, "the key on another connection is a duplicate", testenv.Must(f.enqueue(keyed))(t).Duplicate, false)

	f.send("room", "a")
	f.waitFinal(f.send("room", "a"))
	conntest.Equal(t, "attempts, with two more that have no key", f.received("room"), "a,a,a")
}

func (f *outboxFixture) needsAttention() (ids []int64) {
	for _, entry := range testenv.Must(f.outbox.List(f.t.Context(), access.Host, Filter{}, firstPage))(f.t).Entries {
		ids = append(ids, entry.ID)
	}
	return ids
}

func TestAnOperatorRetriesOrDiscardsAnEntryOnce(t *testing.T) {
	f, ada := setupOutbox(t), access.Operator("ada", access.Admin)
	stop := f.startSender()
	failed, unknown, sent := f.send("room", "a|b reject"), f.send("room", "c drop"), f.send("room", "d")
	f.waitFinal(sent)
	stop()
	queued := f.send("room", "e")
	conntest.Equal(t, "needs attention", f.needsAttention(), []int64{unknown, failed})

	retried := testenv.Must(f.outbox.Retry(t.Context(), ada, failed, nil))(t)
	testenv.Check(t, f.outbox.Discard(t.Context(), ada, unknown))
	for _, id := range []int64{failed, unknown, sent, queued} {
		_, err := f.outbox.Retry(t.Context(), ada, id, nil)
		conntest.WantFault(t, "retry", err, "not_troubled")
		conntest.WantFault(t, "discard", f.outbox.Discard(t.Context(), ada, id), "not_troubled")
	}
	conntest.Equal(t, "needs attention afterwards", f.needsAttention(), nil)
	conntest.Equal(t, "the statuses", []Status{f.entry(failed).Status, f.entry(unknown).Status}, []Status{Queued, Unknown})
	var events []string
	testenv.Check(t, f.DB.Select(&events, `SELECT action || ' ' || target FROM audit_log WHERE actor = 'ada' ORDER BY id`))
	conntest.Equal(t, "the audit log", events, []string{fmt.Sprint("outbox.retry ", failed), fmt.Sprint("outbox.discard ", unknown)})

	f.startSender()
	f.waitFinal(retried.ID)
	conntest.Equal(t, "attempts", f.received("room"), "a,b,c,d,e,b")
}

func TestADeletedConnectionsEntriesEndAndNeverReachItsSuccessor(t *testing.T) {
	f := setupOutbox(t)
	stop := f.startSender()
	inFlight, waiting := f.send("room", "a hold"), f.send("room", "b")
	f.waitReceived("room", "a")
	testenv.Must(f.Catalog.Delete(t.Context(), access.Host, "bot", f.Revision(t)))(t)
	f.Save(t, "bot", f.edit)
	f.release()
	stop()
	testenv.Check(t, f.outbox.sweep(t.Context()))
	conntest.Equal(t, "statuses", []Status{f.entry(inFlight).Status, f.entry(waiting).Status}, []Status{Unknown, Failed})

	_, err := f.outbox.Retry(t.Context(), access.Host, waiting, nil)
	conntest.WantFault(t, "retry", err, "connection_disabled")
	conntest.Equal(t, "needs attention", f.needsAttention(), []int64{waiting, inFlight})
	f.startSender()
	f.waitFinal(f.send("room", "c"))
	conntest.Equal(t, "attempts", f.received("room"), "a,c")
}

func TestALateTypingNoticeFailsAndNeedsNoAttention(t *testing.T) {
	f := setupOutbox(t)
	typing := request("room", "")
	typing.Action = abi.ActionTyping
	id := testenv.Must(f.enqueue(typing))(t).ID
	f.DB.MustExec(`UPDATE outbox SET created_at = now() - interval '1 minute'`)
	f.startSender()
	conntest.Equal(t, "the reason", f.waitFinal(id).Reason, "too late to show typing")
	conntest.Equal(t, "needs attention", f.needsAttention(), nil)
}

// TestAnyMixOfOutcomesMatchesAModel queues entries in several conversations while the sender is running.
func TestAnyMixOfOutcomesMatchesAModel(t *testing.T) {
	f := setupOutbox(t)
	f.startSender()
	runs := 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		statuses, attempts := map[int64]Status{}, map[string][]string{}
		for entry := range rapid.IntRange(2, 5).Draw(t, "entries") {
			conversation, status := fmt.Sprint(runs, "-", rapid.IntRange(0, 1).Draw(t, "conversation")), Sent
			var parts []string
			for part := range rapid.IntRange(1, 3).Draw(t, "parts") {
				name := fmt.Sprint(entry, ".", part)
				script := rapid.SampledFrom([]string{"", "busy", "", "reject", "drop", "busy reject", "busy drop"}).Draw(t, "script")
				parts = append(parts, name+" "+script)
				if status != Sent {
					continue // An earlier part has ended the entry.
				}
				for range 1 + strings.Count(script, "busy") {
					attempts[conversation] = append(attempts[conversation], name)
				}
				if strings.HasSuffix(script, "reject") {
					status = Failed
				} else if strings.HasSuffix(script, "drop") {
					status = Unknown
				}
			}
			statuses[f.send(conversation, strings.Join(parts, "|"))] = status
		}
		for id, status := range statuses {
			conntest.Equal(t, "status", f.waitFinal(id).Status, status)
		}
		for conversation, names := range attempts {
			conntest.Equal(t, "attempts", f.received(conversation), strings.Join(names, ","))
		}
	})
}
