package driver

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
)

// Lease is this replica's right to run a connection.
type Lease struct {
	Epoch int64
	// Valid reports whether the lease still runs. It is asked before each network write.
	Valid func() bool
	// Failures and RetryAt are the backoff as the last holder left it.
	Failures int
	RetryAt  time.Time
}

// await waits out a lapse, which a renewal mends unless another replica came first.
func (l Lease) await(ctx context.Context) bool {
	for !l.Valid() {
		if !sleep(ctx, 100*time.Millisecond) {
			return false
		}
	}
	return true
}

// Run is the lane: it makes one attempt after another, until ctx ends, the
// store fences it off, or the guest reports a permanent error.
func (d *Driver) Run(ctx context.Context, lease Lease) {
	d.status.update(func(r *Report) { *r = Report{State: abi.Starting, Failures: lease.Failures, RetryAt: lease.RetryAt} })
	for retryAt := lease.RetryAt; sleep(ctx, time.Until(retryAt)); {
		before, _ := d.status.current()
		err := d.runAttempt(ctx, lease, before.Failures+1)
		if ctx.Err() != nil || errors.Is(err, ErrFenced) {
			return
		}
		own, _ := reported(err)
		d.log(slog.LevelError, "%v", err)
		d.status.update(func(r *Report) {
			r.State, r.Detail, r.Error = abi.Failing, "", d.fitToShow(err.Error())
			r.Failures++
			retryAt = time.Now().Add(max(Backoff(r.Failures), retryAfter(own)))
			r.RetryAt = retryAt
			if own.Permanent {
				r.Detail = "Stopped until the connection is saved again."
			}
		})
		if own.Permanent {
			return
		}
	}
}

// Backoff is the delay after so many failures in a row: about a second at
// first, doubling up to five minutes, with jitter.
func Backoff(failures int) time.Duration {
	ceiling := min(time.Second<<min(max(failures-1, 0), 10), 5*time.Minute)
	return ceiling/2 + mathrand.N(ceiling/2)
}

func retryAfter(e abi.Error) time.Duration { return milliseconds(e.RetryAfterMS, 24*time.Hour) }

func milliseconds(ms int64, ceiling time.Duration) time.Duration {
	return time.Duration(min(max(ms, 0), ceiling.Milliseconds())) * time.Millisecond
}

// triesPerInput is how often a guest may crash on one input before it is told to skip it.
const triesPerInput = 3

// attempt is one try at being connected. Its socket, fetches, timers and
// volatile state end with it.
type attempt struct {
	d     *Driver
	lease Lease
	state state
	// socket is set once it is open, for sends as well as the lane.
	socket atomic.Pointer[socket]

	// The rest belongs to the lane's goroutine.
	events     chan any // abi.Fetched or abi.SocketEvent
	background sync.WaitGroup
	fetches    int
	dialed     bool
	timers     map[string]time.Time
}

// runAttempt returns why the attempt ended.
func (d *Driver) runAttempt(ctx context.Context, lease Lease, number int) error {
	a := &attempt{d: d, lease: lease, events: make(chan any), timers: map[string]time.Time{}}
	ctx, cancel := context.WithCancel(ctx)
	defer a.background.Wait()
	defer cancel()

	err := a.persist(ctx, func() error {
		durable, err := d.store.State(ctx)
		a.state.load(durable)
		return err
	})
	if err != nil {
		return err
	}
	d.attempt.Store(a)
	defer d.attempt.Store(nil)

	p, err := a.handle(ctx, abi.OpOpen, abi.Open{Attempt: number})
	if err != nil && !unsupported(err) {
		return err
	}
	if a.fetches == 0 && !a.dialed && (p == nil || !p.reportsStatus()) {
		a.report(abi.Status{Status: abi.Running})
	}
	for {
		if err := a.next(ctx); err != nil {
			return err
		}
	}
}

// next waits for one event and has the guest handle it.
func (a *attempt) next(ctx context.Context) error {
	var due <-chan time.Time
	timer, at := a.earliestTimer()
	if !at.IsZero() {
		due = time.After(time.Until(at))
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-due:
		delete(a.timers, timer)
		_, err := a.handle(ctx, abi.OpTimer, abi.Timer{ID: timer})
		return err
	case event := <-a.events:
		if fetched, ok := event.(abi.Fetched); ok {
			return a.fetched(ctx, fetched)
		}
		return a.socketEvent(ctx, event.(abi.SocketEvent))
	}
}

func (a *attempt) earliestTimer() (id string, at time.Time) {
	for candidate, when := range a.timers {
		if at.IsZero() || when.Before(at) {
			id, at = candidate, when
		}
	}
	return id, at
}

func (a *attempt) fetched(ctx context.Context, event abi.Fetched) error {
	a.fetches--
	if event.Response == nil {
		_, err := a.handle(ctx, abi.OpFetched, event)
		return err
	}
	return a.insist(ctx, abi.OpFetched, event, func(poisoned *abi.Error) any {
		return abi.Fetched{ID: event.ID, Error: poisoned, Head: a.d.head(event.Response.Body)}
	})
}

func (a *attempt) socketEvent(ctx context.Context, event abi.SocketEvent) error {
	if event.Event == abi.SocketMessage {
		return a.insist(ctx, abi.OpSocket, event, func(poisoned *abi.Error) any {
			return abi.SocketEvent{Event: abi.SocketSkipped, Error: poisoned, Data: a.d.head(event.Data)}
		})
	}
	_, err := a.handle(ctx, abi.OpSocket, event)
	if err == nil && event.Event == abi.SocketClosed {
		return errors.New(event.Error.Message)
	}
	return err
}

// insist keeps one bad input from wedging the connection: when the guest keeps
// crashing on it, the guest gets a notice in its place.
func (a *attempt) insist(ctx context.Context, op abi.Op, input any, notice func(*abi.Error) any) error {
	var err error
	for range triesPerInput {
		if _, err = a.handle(ctx, op, input); !crashed(err) {
			return err
		}
	}
	a.d.log(slog.LevelError, "the connector failed %d times on one input, and is told to skip it: %v", triesPerInput, err)
	_, err = a.handle(ctx, op, notice(abi.Errorf(abi.CodePoisoned, "the connector failed %d times on this input", triesPerInput)))
	return err
}

// handle is one transaction: the call, its commit, and then its other effects.
func (a *attempt) handle(ctx context.Context, op abi.Op, args any) (*plan, error) {
	p, err := (&call{d: a.d, op: op, attempt: a}).run(ctx, args)
	for errors.Is(err, sandbox.ErrBusy) && sleep(ctx, time.Second) {
		p, err = (&call{d: a.d, op: op, attempt: a}).run(ctx, args)
	}
	if err != nil {
		return nil, err
	}
	if !p.commit.empty() {
		p.commit.ID = rand.Text()
		if err := a.persist(ctx, func() error { return a.d.store.Commit(ctx, p.commit) }); err != nil {
			return nil, err
		}
	}
	a.state.apply(p.state)
	for _, step := range p.steps {
		if err := a.take(ctx, step); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// persist holds the lane while the store is away. Nothing advances meanwhile,
// and nothing is lost from a socket that has no replay.
func (a *attempt) persist(ctx context.Context, try func() error) error {
	for delay := 100 * time.Millisecond; ; delay = min(2*delay, 2*time.Second) {
		if err := try(); err == nil || errors.Is(err, ErrFenced) {
			return err
		}
		if !sleep(ctx, delay) {
			return ctx.Err()
		}
	}
}

func (a *attempt) take(ctx context.Context, step any) error {
	const shortestTimer = 10 * time.Millisecond
	switch step := step.(type) {
	case abi.Fetch:
		a.fetches++
		a.background.Go(func() { a.fetch(ctx, step) })
	case abi.Target:
		a.dialed = true
		a.background.Go(func() { a.serveSocket(ctx, step) })
	case frame:
		// A failed write closes the socket, and the reader then tells the guest.
		_ = a.write(ctx, step)
	case abi.SocketClose:
		if s := a.socket.Load(); s != nil {
			s.close(step.Code)
		}
		return errors.New("the connector closed its socket")
	case abi.Timer:
		a.timers[step.ID] = time.Now().Add(max(milliseconds(step.AfterMS, 365*24*time.Hour), shortestTimer))
	case clearTimer:
		delete(a.timers, step.ID)
	case abi.Status:
		a.report(step)
	}
	return nil
}

// report keeps showing the last error through a retry, until the connection runs.
func (a *attempt) report(status abi.Status) {
	detail := a.d.fitToShow(status.Detail)
	a.d.status.update(func(r *Report) {
		switch {
		case status.Status == abi.Running && r.State != abi.Running:
			a.d.log(slog.LevelInfo, "running")
			*r = Report{State: abi.Running, Detail: detail}
		case status.Status == abi.Running || r.State != abi.Failing:
			r.State, r.Detail = status.Status, detail
		}
	})
}

func (a *attempt) fetch(ctx context.Context, fetch abi.Fetch) {
	bounded, cancel := context.WithTimeout(ctx, cmp.Or(milliseconds(fetch.TimeoutMS, 5*time.Minute), time.Minute))
	defer cancel()
	event := abi.Fetched{ID: fetch.ID}
	var err error
	event.Response, event.Head, err = (&call{d: a.d, op: abi.OpFetch, attempt: a}).http(bounded, fetch.Request)
	if err != nil {
		event.Error = a.d.forGuest(err)
		if event.Error.Code == abi.CodeTooLarge {
			a.d.log(slog.LevelWarn, "%v; the connector is told to ask for less or skip it", err)
		}
	}
	a.post(ctx, event)
}

// post hands an event to the lane, and reports whether the attempt goes on.
func (a *attempt) post(ctx context.Context, event any) bool {
	select {
	case a.events <- event:
		return true
	case <-ctx.Done():
		return false
	}
}
