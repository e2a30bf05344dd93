package messages

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// A file is whole in memory while it passes through a driver, which signs what it sends and searches
// what it receives for secrets. These limits bound that for the process. docs/limits.md states them.
const (
	maxSendingLarge = 2 * MaxFile
	// A destination that hangs leaves room for another's largest file.
	maxLargePerDestination = maxSendingLarge - MaxFile
	// Small files have room of their own, so that they do not wait behind a slow, large one.
	maxSendingSmall = 32 * ChunkSize

	// Downloads are counted, not weighed, since a file's sender may misstate its size.
	maxFetches              = 4
	maxFetchesPerConnection = 2
	fetchWait               = 30 * time.Second
)

var (
	sendingLarge = semaphore.NewWeighted(maxSendingLarge)
	sendingSmall = semaphore.NewWeighted(maxSendingSmall)
	fetches      = semaphore.NewWeighted(maxFetches)
)

// fetchLimits maps a connection's key to the semaphore of its downloads.
type fetchLimits struct{ byConnection sync.Map }

var errFetchesBusy = fault.New(fault.Unavailable, "busy", "too many attachments are being downloaded; try again shortly")

// loadForSending waits until there is room for a file, also in the destination's own share if it is large, and reads it.
// The caller calls release once it has been sent.
func (s fileStore) loadForSending(ctx context.Context, share *semaphore.Weighted, id string) (_ *driver.File, release func(), err error) {
	file, err := s.find(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	// Redaction can make a received file a little larger than MaxFile.
	rooms, weight := []*semaphore.Weighted{share, sendingLarge}, min(file.Size, MaxFile)
	if weight < ChunkSize {
		rooms = []*semaphore.Weighted{sendingSmall}
	}
	var held []*semaphore.Weighted
	release = func() {
		for _, room := range held {
			room.Release(weight)
		}
	}
	for _, room := range rooms {
		if err := room.Acquire(ctx, weight); err != nil {
			release()
			return nil, nil, err
		}
		held = append(held, room)
	}
	data, err := file.Bytes(ctx)
	if err != nil {
		release()
		return nil, nil, err
	}
	return &driver.File{File: file.descriptor(), Data: data}, release, nil
}

// whyUnsendable words an error of loadForSending that no later attempt can mend. For any other it returns "".
func whyUnsendable(err error) string {
	switch fault.Code(err) {
	case errFileGone.Code:
		return "a file of this message is no longer kept"
	case errFileDamaged.Code:
		return "the host's copy of a file of this message is damaged; upload it again"
	}
	return ""
}

// start waits until a connection may download a file. One slow platform cannot take every place.
func (l *fetchLimits) start(ctx context.Context, connection int64) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, fetchWait, errFetchesBusy)
	defer cancel()
	found, _ := l.byConnection.LoadOrStore(connection, semaphore.NewWeighted(maxFetchesPerConnection))
	own := found.(*semaphore.Weighted)
	if own.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	if fetches.Acquire(ctx, 1) != nil {
		own.Release(1)
		return nil, context.Cause(ctx)
	}
	return func() {
		fetches.Release(1)
		own.Release(1)
	}, nil
}
