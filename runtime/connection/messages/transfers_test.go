package messages

import (
	"bytes"
	"errors"
	"testing"
	"testing/synctest"

	"golang.org/x/sync/semaphore"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestDownloadsAreBoundedAndOneConnectionCannotTakeThemAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limits fetchLimits
		for i, c := range []struct {
			connection int64
			want       error
		}{{1, nil}, {1, nil}, {1, errFetchesBusy}, {2, nil}, {3, nil}, {4, errFetchesBusy}} {
			release, err := limits.start(t.Context(), c.connection)
			if !errors.Is(err, c.want) {
				t.Fatalf("download %d, of connection %d: got %v, want %v", i+1, c.connection, err, c.want)
			} else if err == nil {
				defer release()
			}
		}
	})
}

func TestALargeFileWaitsForRoomAndASmallOneDoesNotWaitBehindIt(t *testing.T) {
	o := bareOutbox(t)
	add := func(size int) string {
		return testenv.Must(o.AddFile(t.Context(), access.Host, "a", "", bytes.NewReader(make([]byte, size))))(t).ID
	}
	large, small := add(ChunkSize), add(ChunkSize-1)
	// Other sends leave one byte too little.
	const held = maxSendingLarge - ChunkSize + 1
	testenv.Check(t, sendingLarge.Acquire(t.Context(), held))
	load := func(id string) error {
		_, release, err := o.files().loadForSending(t.Context(), semaphore.NewWeighted(maxLargePerDestination), id)
		if err == nil {
			release()
		}
		return err
	}
	loaded := make(chan error)
	go func() { loaded <- load(large) }()
	// A semaphore that has a waiter refuses even nothing.
	testenv.Eventually(t, "the large file waits", func() bool { return !sendingLarge.TryAcquire(0) })
	testenv.Check(t, load(small))
	sendingLarge.Release(held)
	testenv.Check(t, <-loaded)
}
