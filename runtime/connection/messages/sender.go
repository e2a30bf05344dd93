package messages

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lib/pq"
	"golang.org/x/time/rate"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

const (
	// maxSending is how many of one connection's conversations are served at once.
	maxSending = 16
	// sendGrace is how long a part that is on its way may take once its connection is stopping.
	sendGrace = 10 * time.Second
)

// sender empties one connection's queues, under its lease.
type sender struct {
	*Outbox
	driver     *driver.Driver
	key, epoch int64
	rate       abi.Rate
	total      *rate.Limiter

	// These belong to Send's goroutine.
	busy  map[int64]bool
	paces map[string]*rate.Limiter
}

// head is the first queued entry of a conversation.
type head struct {
	ID    int64   `db:"id"`
	Queue string  `db:"queue"`
	DueIn float64 `db:"due_in"`
}

// Send delivers a connection's entries until ctx ends, and then lets the parts that are on their way finish.
func (o *Outbox) Send(ctx context.Context, d *driver.Driver, key, epoch int64) {
	s := &sender{Outbox: o, driver: d, key: key, epoch: epoch, busy: map[int64]bool{}, paces: map[string]*rate.Limiter{}}
	s.rate = *cmp.Or(d.Channel().Rate, &abi.Rate{})
	s.total = s.limiter(s.rate.Total)

	due := postgres.NewSignal()
	defer o.db.Subscribe(dueTopic(key), func(payload string) {
		// The periodic "" would have every idle connection query. Run does that once for all.
		if payload != "" {
			due.Raise()
		}
	})()
	finishing, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	var sending sync.WaitGroup
	done := make(chan int64, maxSending)

	for d.WaitRunning(ctx) == nil && ctx.Err() == nil {
		heads, later := s.ready(ctx)
		for _, h := range heads {
			s.busy[h.ID] = true
			pace := s.pace(h.Queue)
			sending.Go(func() {
				s.deliver(ctx, finishing, h, pace)
				done <- h.ID
			})
		}
		select {
		case <-ctx.Done():
		case <-due:
		case <-later:
		case id := <-done:
			delete(s.busy, id)
		}
	}
	defer time.AfterFunc(sendGrace, abort).Stop()
	sending.Wait()
}

// ready returns the heads that can start now, and when to look again.
func (s *sender) ready(ctx context.Context) (heads []head, later <-chan time.Time) {
	if err := s.db.SelectContext(ctx, &heads, `
		SELECT id, queue, extract(epoch FROM due_at - clock_timestamp()) AS due_in FROM outbox
		WHERE connection_key = $1 AND due_at IS NOT NULL AND id <> ALL($2) ORDER BY due_at LIMIT $3`,
		s.key, pq.Array(slices.AppendSeq([]int64{}, maps.Keys(s.busy))), maxSending-len(s.busy)); err != nil {
		if ctx.Err() == nil && !postgres.Unavailable(err) {
			s.log.Error("reading the outbox", "error", err)
		}
		return nil, time.After(time.Second)
	}
	if first := slices.IndexFunc(heads, func(h head) bool { return h.DueIn > 0 }); first >= 0 {
		return heads[:first], time.After(time.Duration(heads[first].DueIn * float64(time.Second)))
	}
	return heads, nil
}

func (s *sender) limiter(perSecond float64) *rate.Limiter {
	return rate.NewLimiter(cmp.Or(rate.Limit(perSecond), rate.Inf), max(s.rate.Burst, 1))
}

// pace returns a conversation's limiter. Those that have fully recovered are as good as new, and are dropped.
func (s *sender) pace(queue string) *rate.Limiter {
	if s.rate.Conversation == 0 {
		return s.limiter(0)
	}
	if len(s.paces) > 16*maxSending {
		maps.DeleteFunc(s.paces, func(_ string, l *rate.Limiter) bool { return l.Tokens() >= float64(l.Burst()) })
	}
	if s.paces[queue] == nil {
		s.paces[queue] = s.limiter(s.rate.Conversation)
	}
	return s.paces[queue]
}
