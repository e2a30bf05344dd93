package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
)

// checkSteps refuses, before the commit, steps that could not all be taken.
func (a *attempt) checkSteps(steps []any) error {
	fetches, dialed, timers := a.fetches, a.dialed, map[string]bool{}
	for id := range a.timers {
		timers[id] = true
	}
	for _, step := range steps {
		switch step := step.(type) {
		case abi.Fetch:
			if fetches++; fetches > maxFetches {
				return fmt.Errorf("more than %d fetches at once", maxFetches)
			}
		case abi.Target:
			if dialed {
				return errors.New("an attempt has one socket")
			}
			dialed = true
		case abi.Timer:
			if timers[step.ID] = true; len(timers) > maxTimers || len(step.ID) > abi.MaxID {
				return fmt.Errorf("more than %d timers, or an id longer than %d bytes", maxTimers, abi.MaxID)
			}
		case clearTimer:
			delete(timers, step.ID)
		case abi.Status:
			if step.Status != abi.Running && step.Status != abi.Starting {
				return errors.New(`the status must be "starting" or "running"`)
			}
		}
	}
	return nil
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

func (p *plan) reportsStatus() bool {
	for _, step := range p.steps {
		if _, ok := step.(abi.Status); ok {
			return true
		}
	}
	return false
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
