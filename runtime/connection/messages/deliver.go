package messages

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
	"golang.org/x/time/rate"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

const (
	// maxSending is how many of one connection's conversations are served at once.
	maxSending = 16
	// sendGrace is how long a part that is on its way may take once its connection is stopping.
	sendGrace = 10 * time.Second
)

// dueTopic is notified when a connection has something to send. Each connection
// has its own, so that a notice costs the same however many there are.
func dueTopic(key int64) string { return "due " + strconv.FormatInt(key, 10) }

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

const (
	// maxTries of one part take about an hour with their backoff.
	maxTries        = 24
	maxCrashedTries = 3
	// typingLasts is when a typing notice is no longer worth sending.
	typingLasts = 10 * time.Second
)

// delivery is an entry on its way.
type delivery struct {
	entryRow
	Queue       string  `db:"queue"`
	DeliveryKey string  `db:"delivery_key"`
	Prompt      string  `db:"prompt"`
	StoredParts []byte  `db:"parts"`
	Tries       int     `db:"tries"`
	InDoubt     bool    `db:"in_doubt"`
	Age         float64 `db:"age"`
	// MovedTo is set for an entry that was queued just as its conversation moved.
	MovedTo string `db:"moved_to"`

	parts []abi.Part
	// newParts, moves and retryIn are for the next record.
	newParts []byte
	moves    []abi.Move
	retryIn  time.Duration
}

// deliver takes an entry as far as it goes now. No new part starts once ctx has ended; one that has started goes on under finishing.
func (s *sender) deliver(ctx, finishing context.Context, h head, pace *rate.Limiter) {
	d := &delivery{}
	err := s.db.GetContext(ctx, d, `
		SELECT `+entryColumns+`, queue, delivery_key, prompt, parts, tries, in_doubt, extract(epoch FROM now() - created_at) AS age,
			coalesce((SELECT to_id FROM conversation_moves m WHERE m.connection_key = outbox.connection_key AND from_id = conversation_id), '') AS moved_to
		FROM outbox WHERE id = $1 AND status = 'queued'`, h.ID)
	if err == nil {
		d.ConversationID = cmp.Or(d.MovedTo, d.ConversationID)
		err = s.prepare(ctx, d)
	}
	for err == nil && d.Status == Queued && d.retryIn == 0 {
		if err = errors.Join(pace.Wait(ctx), s.total.Wait(ctx)); err == nil {
			err = s.attempt(finishing, d)
		}
		if err == nil {
			err = s.record(finishing, d)
		}
	}
	if err == nil || errors.Is(err, sql.ErrNoRows) {
		return
	}
	if ctx.Err() == nil && !errors.Is(err, driver.ErrFenced) && !postgres.Unavailable(err) {
		s.log.Error("delivering an outbox entry", "id", h.ID, "error", err)
	}
	// The entry is still due, and would be taken up again at once.
	select {
	case <-ctx.Done():
	case <-time.After(time.Second):
	}
}

// prepare settles what must not be sent, and renders the rest if that is still to do.
func (s *sender) prepare(ctx context.Context, d *delivery) error {
	switch {
	case d.InDoubt && !s.driver.Channel().RepeatSafe:
		d.Status, d.Reason = Unknown, "outcome unknown: the host stopped while this was on its way"
	case d.Action == abi.ActionTyping && d.Age > typingLasts.Seconds():
		d.Status, d.Reason = Failed, "too late to show typing"
	case d.Action != "":
		d.parts = make([]abi.Part, 1)
		return nil
	case d.StoredParts != nil:
		return abi.Unmarshal(d.StoredParts, &d.parts)
	default:
		var result driver.Result
		d.parts, result = s.driver.Render(ctx, abi.Outgoing{
			ConversationID: d.ConversationID, ThreadID: d.ThreadID, ReplyTo: d.ReplyTo, Text: d.Text, Files: d.StoredFiles.V, Prompt: d.Prompt,
		})
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if d.follow(result.Moves); result.Outcome == driver.Sent {
			var err error
			d.newParts, err = abi.Marshal(d.parts)
			return err
		}
		d.fail(result)
	}
	return s.record(ctx, d)
}

// attempt records that the next part is about to leave, and then sends it.
func (s *sender) attempt(ctx context.Context, d *delivery) error {
	index, doubted := len(d.MessageIDs), d.InDoubt
	part, key := d.parts[index], fmt.Sprintf("%s-%d", d.DeliveryKey, index)
	var body *driver.File
	if part.File != nil {
		file, err := readFile(ctx, s.db, part.File.Handle)
		if errors.Is(err, sql.ErrNoRows) {
			d.fail(driver.Result{Outcome: driver.Failed, Reason: "a file of this message is no longer kept"})
			return nil
		} else if err != nil {
			return err
		}
		body = &driver.File{File: file.handle(), Data: file.Data}
	}
	d.InDoubt = true
	if err := s.record(ctx, d); err != nil {
		return err
	}
	var result driver.Result
	if d.Action != "" {
		result = s.driver.Act(ctx, abi.Action{Key: key, Name: d.Action, ConversationID: d.ConversationID, ThreadID: d.ThreadID, MessageID: d.MessageID, Text: d.Text})
	} else {
		result = s.driver.Send(ctx, abi.Delivery{
			Key: key, ConversationID: d.ConversationID, ThreadID: d.ThreadID, ReplyTo: d.ReplyTo, Index: index, Count: len(d.parts), Part: part,
		}, body)
	}
	if d.follow(result.Moves); result.Outcome != driver.Sent {
		d.InDoubt = doubted || result.Doubt
		d.fail(result)
		return nil
	}
	d.MessageIDs, d.InDoubt, d.Tries, d.Reason = append(d.MessageIDs, postgres.Text(result.MessageID)), false, 0, ""
	if len(d.MessageIDs) == len(d.parts) {
		d.Status = Sent
	}
	return nil
}

func (d *delivery) follow(moves []abi.Move) {
	d.moves = append(d.moves, moves...)
	for _, move := range moves {
		if move.From == d.ConversationID {
			d.ConversationID = move.To
		}
	}
}

// fail takes a try that did not work: the entry waits for another, or ends.
func (d *delivery) fail(result driver.Result) {
	d.Tries++
	d.Reason = result.Reason
	if sent := len(d.MessageIDs); sent > 0 {
		d.Reason += fmt.Sprintf(" (%d of %d parts were sent)", sent, len(d.parts))
	}
	spent := d.Tries >= maxTries || result.Crashed && d.Tries >= maxCrashedTries || d.Action == abi.ActionTyping
	switch {
	case result.Outcome == driver.Retry && !spent:
		d.retryIn = max(driver.Backoff(d.Tries), result.RetryAfter)
	case d.InDoubt:
		d.Status = Unknown
	default:
		d.Status = Failed
	}
}

// record stores the delivery as it stands. It waits out a database that is away,
// since what it knows of a part that has left is known nowhere else.
func (s *sender) record(ctx context.Context, d *delivery) error {
	for {
		err := s.db.Tx(ctx, func(tx *sqlx.Tx) error { return s.write(ctx, tx, d) })
		if err == nil {
			d.newParts, d.moves = nil, nil
		}
		if !postgres.Unavailable(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(250 * time.Millisecond):
		}
	}
}

func (s *sender) write(ctx context.Context, tx *sqlx.Tx, d *delivery) error {
	if epochs, err := lease.Epochs(ctx, tx, []int64{s.key}); err != nil {
		return err
	} else if epochs[s.key] != s.epoch {
		return driver.ErrFenced
	}
	if d.Status != Queued {
		if err := lockQueue(ctx, tx, s.key, d.Queue); err != nil {
			return err
		}
	}
	if err := recordMoves(ctx, tx, s.key, d.moves); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		WITH settled AS (
			UPDATE outbox SET status = $2, reason = $3, message_ids = $4, tries = $5, in_doubt = $6,
				parts = CASE WHEN $2 = 'queued' THEN coalesce($7, parts) END,
				due_at = CASE WHEN $2 = 'queued' THEN clock_timestamp() + $8 * interval '1 second' END
			WHERE id = $1 AND status = 'queued' RETURNING status
		)
		UPDATE outbox SET due_at = now() WHERE EXISTS (SELECT FROM settled WHERE status <> 'queued') AND id = (
			SELECT id FROM outbox WHERE connection_key = $9 AND queue = $10 AND status = 'queued' AND id > $1 ORDER BY id LIMIT 1)`,
		d.ID, d.Status, postgres.Text(d.Reason), d.MessageIDs, d.Tries, d.InDoubt, d.newParts, d.retryIn.Seconds(), s.key, d.Queue); err != nil {
		return err
	}
	if d.Status == Queued && d.retryIn == 0 {
		return nil
	}
	return postgres.Notify(ctx, tx, OutboxTopic, "")
}
