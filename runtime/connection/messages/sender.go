package messages

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

const (
	// maxSending is how many of one connection's conversations are sent to at once.
	maxSending = driver.MaxSends
	// maxSendingFiles is how many of those may have files, which are slow and may wait for memory. The other places stay free for text.
	maxSendingFiles = maxSending / 2
	// sendGrace is how long a part in flight may still take once its connection is stopping.
	sendGrace = 10 * time.Second
)

// dueTopic is notified when a connection has something to send. Each connection
// has its own topic, so that a notice wakes only one sender.
func dueTopic(key int64) string { return "due " + strconv.FormatInt(key, 10) }

// Transport makes the attempts at a destination's entries. A connection's is its driver.
type Transport interface {
	// Channel gives the rate limits, and says whether a part is safe to send twice.
	Channel() *abi.Channel
	// WaitRunning returns once attempts can be made.
	WaitRunning(ctx context.Context) error
	Render(ctx context.Context, message abi.Outgoing) ([]abi.Part, driver.Result)
	Send(ctx context.Context, delivery abi.Delivery, file *driver.File) driver.Result
	Act(ctx context.Context, action abi.Action) driver.Result
}

// Destination is where a set of queues goes. Each destination has its own sender, limits and health.
type Destination struct {
	// Key names its queues, and Generation the settings that the transport has.
	Key, Generation int64
	Transport       Transport
	// Fence returns driver.ErrFenced if another sender has taken over. Otherwise it holds off a takeover until tx ends.
	Fence func(ctx context.Context, tx *sqlx.Tx) error
}

// LeaseFence returns the Fence of a sender that holds a connection's lease.
func LeaseFence(key, epoch int64) func(context.Context, *sqlx.Tx) error {
	return func(ctx context.Context, tx *sqlx.Tx) error {
		epochs, err := lease.Epochs(ctx, tx, []int64{key})
		if err == nil && epochs[key] != epoch {
			return driver.ErrFenced
		}
		return err
	}
}

// sender decides which of a destination's entries go next. deliver.go sends each one.
type sender struct {
	*Outbox
	Destination
	rate         abi.Rate
	totalLimiter *rate.Limiter
	largeFiles   *semaphore.Weighted
	// partialRequest is held while a request for a partial answer is made and recorded.
	partialRequest *semaphore.Weighted
	// busy is by entry id. Only Deliver's goroutine uses it.
	busy map[int64]queueHead

	limitersMu sync.Mutex
	limiters   map[string]*rate.Limiter // by queue
}

// queueHead is the first queued entry of a conversation.
type queueHead struct {
	ID       int64   `db:"id"`
	Queue    string  `db:"queue"`
	DueIn    float64 `db:"due_in"`
	HasFiles bool    `db:"has_files"`
}

// Deliver sends a destination's entries until ctx ends, and then waits for the parts in flight.
// Each conversation's first entry gets a goroutine, so conversations do not wait for each other.
func (o *Outbox) Deliver(ctx context.Context, to Destination) {
	s := &sender{
		Outbox: o, Destination: to, largeFiles: semaphore.NewWeighted(maxLargePerDestination), partialRequest: semaphore.NewWeighted(1),
		busy: map[int64]queueHead{}, limiters: map[string]*rate.Limiter{},
	}
	s.rate = *cmp.Or(to.Transport.Channel().Rate, &abi.Rate{})
	s.totalLimiter = s.newLimiter(s.rate.Total)
	postgres.LogUnexpected(ctx, s.log.Error, "waking the outbox after a save", s.forgetEarlierSettings(ctx))

	due := postgres.NewSignal()
	defer o.db.Subscribe(dueTopic(to.Key), func(payload string) {
		// Ignore the periodic empty notice, or every idle connection would query. Outbox.Run does that once for all.
		if payload != "" {
			due.Raise()
		}
	})()
	inFlight, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	var sending sync.WaitGroup
	done := make(chan int64, maxSending)
	if slices.Contains(to.Transport.Channel().Actions, abi.ActionEdit) {
		sending.Go(func() { s.showPartials(ctx, inFlight) })
	}

	for to.Transport.WaitRunning(ctx) == nil && ctx.Err() == nil {
		heads, nextDue := s.dueHeads(ctx)
		for _, h := range heads {
			s.busy[h.ID] = h
			limiter := s.conversationLimiter(h.Queue)
			sending.Go(func() {
				s.deliverEntry(ctx, inFlight, h, limiter)
				done <- h.ID
			})
		}
		select {
		case <-ctx.Done():
		case <-due:
		case <-nextDue:
		case id := <-done:
			delete(s.busy, id)
		}
	}
	defer time.AfterFunc(sendGrace, abort).Stop()
	sending.Wait()
}

// dueHeads returns the entries that can start now, and a timer for the next one that will be due.
func (s *sender) dueHeads(ctx context.Context) (heads []queueHead, nextDue <-chan time.Time) {
	filePlaces := maxSendingFiles
	for _, h := range s.busy {
		if h.HasFiles {
			filePlaces--
		}
	}
	if err := s.db.SelectContext(ctx, &heads, `
		SELECT id, queue, extract(epoch FROM due_at - clock_timestamp()) AS due_in, files::text <> '[]' AS has_files FROM outbox
		WHERE connection_key = $1 AND due_at IS NOT NULL AND id <> ALL($2) AND ($4 OR files::text = '[]') ORDER BY due_at LIMIT $3`,
		s.Key, pq.Array(slices.AppendSeq([]int64{}, maps.Keys(s.busy))), maxSending-len(s.busy), filePlaces > 0); err != nil {
		postgres.LogUnexpected(ctx, s.log.Error, "reading the outbox", err)
		return nil, time.After(time.Second)
	}
	for i, h := range heads {
		if h.HasFiles {
			filePlaces--
		}
		// Once the places for files are taken, the next read passes over the other entries that have some.
		if h.DueIn > 0 || filePlaces < 0 {
			return heads[:i], time.After(time.Duration(h.DueIn * float64(time.Second)))
		}
	}
	return heads, nil
}

func (s *sender) newLimiter(perSecond float64) *rate.Limiter {
	return rate.NewLimiter(cmp.Or(rate.Limit(perSecond), rate.Inf), max(s.rate.Burst, 1))
}

// conversationLimiter returns a queue's limiter. To bound the map, it drops limiters that are full, which equal new ones.
func (s *sender) conversationLimiter(queue string) *rate.Limiter {
	if s.rate.Conversation == 0 {
		return s.newLimiter(0)
	}
	s.limitersMu.Lock()
	defer s.limitersMu.Unlock()
	if len(s.limiters) > 16*maxSending {
		maps.DeleteFunc(s.limiters, func(_ string, l *rate.Limiter) bool { return l.Tokens() >= float64(l.Burst()) })
	}
	if s.limiters[queue] == nil {
		s.limiters[queue] = s.newLimiter(s.rate.Conversation)
	}
	return s.limiters[queue]
}
