package messages

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func (f *outboxFixture) retry(id int64) {
	f.t.Helper()
	testenv.Must(f.outbox.Retry(f.t.Context(), access.Host, id, nil))(f.t)
}

func TestARetriedEntryFollowsTheOneBeingSent(t *testing.T) {
	f := setupOutbox(t)
	f.startSender()
	// The platform counts attempts by delivery key, so it accepts the second only if that has the same key.
	id := f.send("room", "a|b drop|c")
	entry := f.waitFinal(id)
	conntest.Equal(t, "what is left", fmt.Sprint(entry.PartCount, entry.NextPart), "3b drop")
	f.send("room", "d hold")
	last := f.send("room", "e")
	f.waitReceived("room", "a,b,d")
	f.retry(id)
	f.release()
	f.waitFinal(last)
	conntest.Equal(t, "status", f.entry(id).Status, Sent)
	conntest.Equal(t, "attempts", f.received("room"), "a,b,d,b,c,e")
}

func TestPartsAreKeptUntilTheEntryIsSentOrDiscarded(t *testing.T) {
	f := setupOutbox(t)
	f.startSender()
	retried, discarded := f.send("room", "a reject"), f.send("room", "b reject")
	kept := func() (ids []int64) {
		testenv.Check(t, f.DB.Select(&ids, `SELECT id FROM outbox WHERE parts IS NOT NULL ORDER BY id`))
		return ids
	}
	f.waitFinal(discarded)
	conntest.Equal(t, "kept", kept(), []int64{retried, discarded})
	f.retry(retried)
	testenv.Check(t, f.outbox.Discard(t.Context(), access.Host, discarded))
	f.waitFinal(retried)
	conntest.Equal(t, "kept afterwards", kept(), nil)
}

func TestAnEntryWithoutItsPartsIsNotResumedOnAnotherSplit(t *testing.T) {
	f := setupOutbox(t)
	f.startSender()
	id := f.send("room", "a|b reject|c")
	f.waitFinal(id)
	// This stands for a newer connector, which makes two parts of the same text.
	f.DB.MustExec(`UPDATE outbox SET parts = NULL, text = 'a b|c'`)
	for range 2 {
		f.retry(id)
		if entry := f.waitFinal(id); entry.Status != Failed || !strings.Contains(entry.Reason, "send the rest by hand (1 of 3 parts were sent)") {
			t.Errorf("the entry is %s: %s", entry.Status, entry.Reason)
		}
	}
	conntest.Equal(t, "attempts", f.received("room"), "a,b")
}
