package driver

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var cursor, flag = abi.StateKey{Key: "k"}, abi.StateKey{Key: "k", Volatile: true}

func TestTimersFireInOrderUnlessReplacedOrCleared(t *testing.T) {
	p := start(t, setup{scripts: script.Set{"open": effects(
		timer("last", 20), timer("cleared", 10), timer("first", 30), timer("last", 200), op(abi.OpTimerClear, abi.Timer{ID: "cleared"}),
	)}})
	equal(t, "fired", fmt.Sprint(waitCalls[abi.Timer](p, abi.OpTimer, 2)), "[{first 0} {last 0}]")
}

func TestOnlyDurableStateOutlivesAnAttempt(t *testing.T) {
	read := []abi.Call{op(abi.OpStateGet, cursor), op(abi.OpStateGet, flag)}
	p := start(t, setup{scripts: script.Set{
		"open 1":      effects(set(cursor, "kept"), timer("flag", 0)),
		"timer flag":  effects(set(flag, "lost"), timer("fail", 0)),
		"timer fail":  {Calls: read, Reply: abi.Reply{Err: &abi.Error{Message: "dropped"}}},
		"open 2":      {Calls: read, Reply: effects(op(abi.OpStateDelete, cursor), timer("again", 0)).Reply},
		"timer again": {Calls: read},
	}})
	var values []string
	for _, answer := range p.waitAnswers(6) {
		values = append(values, string(decode[abi.StateValue](answer.OK).Value))
	}
	equal(t, "read", strings.Join(values, ","), "kept,lost,kept,,,")
	commits := snapshot(p, &p.commits)
	equal(t, "commits", len(commits), 2)
	equal(t, "epoch", commits[0].Epoch, 7)
}

func TestAFailedCallCommitsNothing(t *testing.T) {
	server := serve(t, nil)
	fetch := op(abi.OpFetch, abi.Fetch{Request: get("api", "/v1")})
	after := func(more ...abi.Call) script.Script {
		return effects(append([]abi.Call{emit("hi"), set(cursor, "1"), fetch}, more...)...)
	}
	var timers []abi.Call
	for i := range maxTimers + 1 {
		timers = append(timers, timer(fmt.Sprint(i), 0))
	}
	socket, good := op(abi.OpSocketOpen, abi.Target{Endpoint: "ws"}), after().Reply
	for cause, open := range map[string]script.Script{
		"its own words":       {Reply: abi.Reply{Effects: good.Effects, Err: &abi.Error{Message: "its own words"}}},
		"crashed":             {Reply: good, Panic: true},
		"execution time":      {Reply: good, Loop: true},
		"not an envelope":     {Raw: append(testenv.Must(abi.Marshal(good))(t), 0xff)},
		"cannot unmarshal":    after(op(abi.OpEmit, "text")),
		"not allowed during":  after(op(abi.OpRespond, abi.Response{})),
		`"shell"`:             after(abi.Call{Op: "shell"}),
		"sender_id":           after(op(abi.OpEmit, abi.Message{ConversationID: "c"})),
		"limit of 1 KiB":      after(set(flag, strings.Repeat("v", 1000))),
		"the limit is 4096":   after(slices.Repeat([]abi.Call{{Op: abi.OpTimerClear}}, maxEffects)...),
		"more than 8 fetches": after(slices.Repeat([]abi.Call{fetch}, maxFetches)...),
		"more than 32 timers": after(timers...),
		"has one socket":      after(socket, socket),
		"no socket is open":   after(write("early")),
		"status must be":      after(op(abi.OpStatus, abi.Status{Status: abi.Disabled})),
	} {
		t.Run(cause, func(t *testing.T) {
			p := start(t, setup{config: server.config(), limits: abi.Limits{StateKiB: 1}, scripts: script.Set{"open": open}})
			if report := p.waitFor(abi.Failing); !strings.Contains(report.Error, cause) {
				t.Errorf("the operator reads %q", report.Error)
			}
			equal(t, "commits and requests", len(snapshot(p, &p.commits))+len(server.received()), 0)
		})
	}
}

func TestABadReplyIsSkipped(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if fmt.Fprint(w, "update 7 ", token); r.URL.Path == "/v1/large" {
			fmt.Fprint(w, strings.Repeat(".", 4<<20))
		}
	})
	fetch := func(id string) abi.Call { return op(abi.OpFetch, abi.Fetch{ID: id, Request: get("api", "/v1/"+id)}) }
	p := start(t, setup{config: server.config(), scripts: script.Set{
		"open":                    effects(fetch("bad")),
		"fetched bad":             {Panic: true},
		"fetched bad poisoned":    effects(fetch("large")),
		"fetched large too_large": effects(running),
	}})
	p.waitFor(abi.Running)
	all := waitCalls[abi.Fetched](p, abi.OpFetched, maxCrashesPerInput+2)
	for _, notice := range all[maxCrashesPerInput:] {
		if !strings.HasPrefix(string(notice.Head), "update 7 [redacted]") || len(notice.Head) > headSize || notice.Response != nil {
			t.Errorf("%s came with %.40q, of %d bytes", notice.Error.Code, notice.Head, len(notice.Head))
		}
	}
	equal(t, "attempts", len(waitCalls[abi.Open](p, abi.OpOpen, 1)), 1)
}

func TestAFetchEndsAtItsTimeout(t *testing.T) {
	server := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	fetch := op(abi.OpFetch, abi.Fetch{ID: "poll", Request: get("api", "/v1"), TimeoutMS: 100})
	p := start(t, setup{config: server.config(), scripts: script.Set{"open": effects(fetch)}})
	if fetched := waitCalls[abi.Fetched](p, abi.OpFetched, 1)[0]; !strings.Contains(fetched.Error.Message, "timed out") {
		t.Errorf("%+v", fetched.Error)
	}
}

func TestAFailedCommitHoldsTheLane(t *testing.T) {
	var tries atomic.Int32
	commit := func() error {
		if tries.Add(1) < 3 {
			return errors.New("the database is down")
		}
		return nil
	}
	server := serve(t, func(http.ResponseWriter, *http.Request) { equal(t, "tries before the next poll", tries.Load(), 3) })
	open := effects(op(abi.OpFetch, abi.Fetch{Request: get("api", "/v1")}), emit("hi"), set(cursor, "1"))
	p := start(t, setup{config: server.config(), commit: commit, scripts: script.Set{"open": open}})
	waitCalls[abi.Fetched](p, abi.OpFetched, 1)
	equal(t, "commits", len(snapshot(p, &p.commits)), 1)
	equal(t, "attempts", len(waitCalls[abi.Open](p, abi.OpOpen, 1)), 1)
}

func TestASendSeesTheStateThatCameWithTheMessageThatItAnswers(t *testing.T) {
	stored, returned := make(chan struct{}), make(chan struct{})
	commit := func() error {
		close(stored)
		<-returned
		return nil
	}
	p := start(t, setup{commit: commit, scripts: script.Set{
		"open":   effects(emit("hi"), set(flag, "new")),
		"action": {Calls: []abi.Call{op(abi.OpStateGet, cursor)}},
		"send":   {Calls: []abi.Call{op(abi.OpStateGet, flag)}},
	}})
	<-stored
	// A call that reads another key does not wait for the commit.
	p.Act(t.Context(), abi.Action{})
	time.AfterFunc(200*time.Millisecond, func() { close(returned) })
	p.Send(t.Context(), abi.Delivery{}, nil)
	equal(t, "read", string(decode[abi.StateValue](p.waitAnswers(2)[1].OK).Value), "new")
}

func TestAFencedCommitEndsTheLaneAndFailsAWebhook(t *testing.T) {
	p := start(t, setup{commit: func() error { return ErrFenced }, scripts: script.Set{"open": effects(emit("a"), running), "webhook": effects(emit("b"))}})
	<-p.ended
	equal(t, "reports after starting", len(snapshot(p, &p.reports)), 1)
	_, err := p.Webhook(t.Context(), verify.Request{Method: http.MethodPost, Header: http.Header{"X-Token": {token}}})
	equal(t, "webhook", err, ErrFenced)
}

func TestAWebhookCannotWriteStateOrShowTheGuestsWords(t *testing.T) {
	for _, s := range []script.Script{effects(emit("hi"), set(cursor, "1")), {Reply: abi.Reply{Err: &abi.Error{Message: "private"}}}} {
		p := start(t, setup{scripts: script.Set{"webhook": s}})
		_, err := p.Webhook(t.Context(), verify.Request{Method: http.MethodPost, Header: http.Header{"X-Token": {token}}})
		equal(t, "code", fault.Code(err), "connector_failed")
		equal(t, "commits", len(snapshot(p, &p.commits)), 0)
	}
}

func TestFailuresCountUntilTheConnectionRuns(t *testing.T) {
	p := start(t, setup{scripts: script.Set{"open": {Reply: abi.Reply{Err: &abi.Error{Message: "down"}}}, "open 3": {}}})
	equal(t, "once running", p.waitFor(abi.Running), Report{State: abi.Running})
	equal(t, "attempts", fmt.Sprint(waitCalls[abi.Open](p, abi.OpOpen, 3)), "[{1} {2} {3}]")
}

func TestAnErrorCanDelayOrStopTheLane(t *testing.T) {
	failing := func(e abi.Error) *probe {
		return start(t, setup{scripts: script.Set{"open": {Reply: abi.Reply{Err: &e}}}})
	}
	before := time.Now()
	if report := failing(abi.Error{RetryAfterMS: 3_600_000}).waitFor(abi.Failing); report.RetryAt.Before(before.Add(time.Hour)) {
		t.Errorf("retries at %v", report.RetryAt)
	}
	p := failing(abi.Error{Message: "the token is revoked", Permanent: true})
	<-p.ended
	equal(t, "error", p.waitFor(abi.Failing).Error, "the token is revoked")
	equal(t, "a send", p.Send(t.Context(), abi.Delivery{}, nil).Outcome, Retry)
}

func TestBackoffDoublesUpToFiveMinutes(t *testing.T) {
	for failures, ceiling := range map[int]time.Duration{0: time.Second, 1: time.Second, 4: 8 * time.Second, 10: 5 * time.Minute, 1 << 30: 5 * time.Minute} {
		if delay := Backoff(failures); delay < ceiling/2 || delay > ceiling {
			t.Errorf("%v after %d failures", delay, failures)
		}
	}
}
