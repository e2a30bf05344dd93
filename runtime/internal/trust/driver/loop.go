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
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
)

// Lease is this replica's right to run a connection.
type Lease struct {
	Epoch int64
	// Valid reports whether the lease is unexpired. It is checked before each network write.
	Valid func() bool
	// Failures and RetryAt are the backoff state that the previous holder left.
	Failures int
	RetryAt  time.Time
}

// waitValid waits until an expired lease has been renewed. It returns false if ctx ends first.
func (l Lease) waitValid(ctx context.Context) bool {
	for !l.Valid() {
		if !sleep(ctx, 100*time.Millisecond) {
			return false
		}
	}
	return true
}

// Run runs the event loop, and restarts it with backoff whenever it fails. It returns when ctx
// ends, the store returns ErrFenced, or the guest returns a permanent error.
func (d *Driver) Run(ctx context.Context, lease Lease) {
	d.status.update(func(r *Report) { *r = Report{State: abi.Starting, Failures: lease.Failures, RetryAt: lease.RetryAt} })
	for retryAt := lease.RetryAt; sleep(ctx, time.Until(retryAt)); {
		before, _ := d.status.current()
		err := d.runAttempt(ctx, lease, before.Failures+1)
		if ctx.Err() != nil || errors.Is(err, ErrFenced) {
			return
		}
		abiErr, _ := asABIError(err)
		d.log(slog.LevelError, "%v", err)
		d.status.update(func(r *Report) {
			r.State, r.Detail, r.Error = abi.Failing, "", d.sanitize(fault.Plain(err))
			r.Failures++
			retryAt = time.Now().Add(max(Backoff(r.Failures), retryAfter(abiErr)))
			r.RetryAt = retryAt
			if abiErr.Permanent {
				r.Detail = "Stopped until the connection is saved again."
			}
		})
		if abiErr.Permanent {
			return
		}
	}
}

// Backoff returns the delay after a number of consecutive failures: about a second at first,
// doubling up to five minutes, with jitter.
func Backoff(failures int) time.Duration {
	ceiling := min(time.Second<<min(max(failures-1, 0), 10), 5*time.Minute)
	return ceiling/2 + mathrand.N(ceiling/2)
}

func retryAfter(e abi.Error) time.Duration { return milliseconds(e.RetryAfterMS, 24*time.Hour) }

func milliseconds(ms int64, ceiling time.Duration) time.Duration {
	return time.Duration(min(max(ms, 0), ceiling.Milliseconds())) * time.Millisecond
}

// maxCrashesPerInput is how often a guest may crash on one input before it is told to skip it.
const maxCrashesPerInput = 3

// attempt is one run of the event loop, from the guest's open call to the first failure. Its
// socket, streams, fetches, timers and volatile state end with it.
type attempt struct {
	driver *Driver
	lease  Lease
	state  state
	// socket is set once it is open. Deliveries use it too, from their own goroutines.
	socket atomic.Pointer[socket]
	// queryTurn has a token while a delivery that has sent a query is under way.
	queryTurn chan struct{}

	// The remaining fields belong to the event loop's goroutine.
	events     chan any // abi.Fetched, abi.SocketEvent or streamEvent
	background sync.WaitGroup
	fetches    int
	dialed     bool
	streams    map[string]*stream
	timers     map[string]time.Time
}

// runAttempt loads the state, calls the guest's open, and then handles one event at a time. It
// returns the error that ended the attempt.
func (d *Driver) runAttempt(ctx context.Context, lease Lease, number int) error {
	a := &attempt{
		driver: d, lease: lease, events: make(chan any), queryTurn: make(chan struct{}, 1),
		streams: map[string]*stream{}, timers: map[string]time.Time{},
	}
	ctx, cancel := context.WithCancel(ctx)
	defer a.background.Wait()
	defer cancel()

	err := a.retryStore(ctx, func() error {
		durable, err := d.store.State(ctx)
		a.state.load(durable)
		return err
	})
	if err != nil {
		return err
	}
	d.attempt.Store(a)
	defer d.attempt.Store(nil)

	checked, err := a.callAndCommit(ctx, abi.OpOpen, abi.Open{Attempt: number})
	if err != nil && !isUnsupported(err) {
		return err
	}
	if a.fetches == 0 && !a.dialed && len(a.streams) == 0 && (checked == nil || !checked.reportsStatus()) {
		a.reportStatus(abi.Status{Status: abi.Running})
	}
	for {
		if err := a.handleNextEvent(ctx); err != nil {
			return err
		}
	}
}

// handleNextEvent waits for a timer, a finished fetch or an event of a socket or stream, and passes it to the guest.
func (a *attempt) handleNextEvent(ctx context.Context) error {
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
		_, err := a.callAndCommit(ctx, abi.OpTimer, abi.Timer{ID: timer})
		return err
	case event := <-a.events:
		switch event := event.(type) {
		case abi.Fetched:
			return a.handleFetched(ctx, event)
		case streamEvent:
			return a.handleStreamEvent(ctx, event)
		}
		return a.handleSocketEvent(ctx, event.(abi.SocketEvent))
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

func (a *attempt) handleFetched(ctx context.Context, event abi.Fetched) error {
	a.fetches--
	if event.Response == nil {
		_, err := a.callAndCommit(ctx, abi.OpFetched, event)
		return err
	}
	return a.retryOrSkip(ctx, abi.OpFetched, event, func(poisoned *abi.Error) any {
		return abi.Fetched{ID: event.ID, Error: poisoned, Head: a.driver.redactedHead(event.Response.Body)}
	})
}

func (a *attempt) handleSocketEvent(ctx context.Context, event abi.SocketEvent) error {
	if event.Event == abi.SocketMessage {
		return a.retryOrSkip(ctx, abi.OpSocket, event, func(poisoned *abi.Error) any {
			return abi.SocketEvent{Event: abi.SocketSkipped, Error: poisoned, Data: a.driver.redactedHead(event.Data)}
		})
	}
	_, err := a.callAndCommit(ctx, abi.OpSocket, event)
	if err == nil && event.Event == abi.SocketClosed {
		return errors.New(event.Error.Message)
	}
	return err
}

// retryOrSkip keeps one bad input from blocking the connection. If the guest keeps crashing on the
// input, the guest gets a notice in its place.
func (a *attempt) retryOrSkip(ctx context.Context, op abi.Op, input any, notice func(*abi.Error) any) error {
	for range maxCrashesPerInput {
		if _, err := a.callAndCommit(ctx, op, input); !isCrash(err) {
			return err
		}
	}
	a.driver.log(slog.LevelWarn, "the connector failed %d times on one input, and is told to skip it", maxCrashesPerInput)
	_, err := a.callAndCommit(ctx, op, notice(abi.Errorf(abi.CodePoisoned, "the connector failed %d times on this input", maxCrashesPerInput)))
	return err
}

// callAndCommit calls the guest, commits its messages and state, and then runs its other effects.
func (a *attempt) callAndCommit(ctx context.Context, op abi.Op, args any) (*checkedEffects, error) {
	checked, err := (&call{driver: a.driver, op: op, attempt: a}).run(ctx, args)
	for errors.Is(err, sandbox.ErrBusy) && sleep(ctx, time.Second) {
		checked, err = (&call{driver: a.driver, op: op, attempt: a}).run(ctx, args)
	}
	if err != nil {
		return nil, err
	}
	if checked.commit.empty() {
		a.state.apply(checked.state)
	} else if err := a.state.applyAfter(checked.state, func() error { return a.commit(ctx, checked.commit) }); err != nil {
		return nil, err
	}
	for _, step := range checked.steps {
		if err := a.runStep(ctx, step); err != nil {
			return nil, err
		}
	}
	return checked, nil
}

func (a *attempt) commit(ctx context.Context, commit Commit) error {
	commit.ID = rand.Text()
	return a.retryStore(ctx, func() error { return a.driver.store.Commit(ctx, commit) })
}

// retryStore retries a store operation until it succeeds or is fenced. The event loop waits
// meanwhile, so nothing is lost from a socket that cannot replay messages.
func (a *attempt) retryStore(ctx context.Context, try func() error) error {
	for delay := 100 * time.Millisecond; ; delay = min(2*delay, 2*time.Second) {
		if err := try(); err == nil || errors.Is(err, ErrFenced) {
			return err
		}
		if !sleep(ctx, delay) {
			return ctx.Err()
		}
	}
}

// runStep carries out one effect after the commit.
func (a *attempt) runStep(ctx context.Context, step any) error {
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
		_ = a.writeFrame(ctx, step)
	case abi.SocketClose:
		if s := a.socket.Load(); s != nil {
			s.close(step.Code)
		}
		return errors.New("the connector closed its socket")
	case abi.StreamOpen:
		a.openStream(ctx, step)
	case abi.StreamClose:
		a.closeStream(step.ID)
	case abi.Timer:
		a.timers[step.ID] = time.Now().Add(max(milliseconds(step.AfterMS, 365*24*time.Hour), shortestTimer))
	case clearTimer:
		delete(a.timers, step.ID)
	case abi.Status:
		a.reportStatus(step)
	}
	return nil
}

// reportStatus applies a status from the guest. A failing connection keeps showing its last error
// until it is running again.
func (a *attempt) reportStatus(status abi.Status) {
	detail := a.driver.sanitize(status.Detail)
	a.driver.status.update(func(r *Report) {
		switch {
		case status.Status == abi.Running && r.State != abi.Running:
			a.driver.log(slog.LevelInfo, "running")
			*r = Report{State: abi.Running, Detail: detail}
		case status.Status == abi.Running || r.State != abi.Failing:
			r.State, r.Detail = status.Status, detail
		}
	})
}

func (a *attempt) fetch(ctx context.Context, fetch abi.Fetch) {
	timeoutCtx, cancel := context.WithTimeout(ctx, cmp.Or(milliseconds(fetch.TimeoutMS, 5*time.Minute), time.Minute))
	defer cancel()
	event := abi.Fetched{ID: fetch.ID}
	var err error
	event.Response, event.Head, err = (&call{driver: a.driver, op: abi.OpFetch, attempt: a}).doHTTP(timeoutCtx, fetch.Request)
	if err != nil {
		event.Error = a.driver.errorForGuest(err)
		if event.Error.Code == abi.CodeTooLarge {
			a.driver.log(slog.LevelWarn, "%v; the connector is told to ask for less or skip it", err)
		}
	}
	a.postEvent(ctx, event)
}

// postEvent hands an event to the event loop. It returns false if the attempt has ended.
func (a *attempt) postEvent(ctx context.Context, event any) bool {
	select {
	case a.events <- event:
		return true
	case <-ctx.Done():
		return false
	}
}
