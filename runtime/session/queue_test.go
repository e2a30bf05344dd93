package session_test

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/sessiontest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(postgrestest.Main(m)) }

type fixture struct{ *sessiontest.Fixture }

var succeeded = session.RunResult{Status: session.Succeeded}

// setup returns a fixture with three sessions, each in a chat of its own.
func setup(t *testing.T) (f fixture, a, b, c session.Session) {
	f = fixture{sessiontest.New(t)}
	bot := f.Connection("bot")
	return f, f.Session(bot, "a"), f.Session(bot, "b"), f.Session(bot, "c")
}

// wantNext claims a run, which must be the one with the id. An empty id means that none may start.
func (f fixture) wantNext(replica, id string) (*session.Run, string) {
	f.T.Helper()
	run, token, err := f.Claim(replica)
	if err != nil || (run == nil) != (id == "") || run != nil && run.ID != id {
		f.T.Fatalf("claimed %+v, %v; want the run %q", run, err, id)
	}
	return run, token
}

func (f fixture) wantStatus(status session.Status, ids ...string) {
	f.T.Helper()
	for _, id := range ids {
		if run := f.Run(id); run.Status != status {
			f.T.Fatalf("the run %q is %s, want %s", run.Input, run.Status, status)
		}
	}
}

// wakeUp queues a run that is due in an hour.
func (f fixture) wakeUp(sessionID string) (string, error) {
	return f.Request(session.RunRequest{SessionID: sessionID, Origin: session.Background, Input: "wake up", After: time.Hour})
}

func (f fixture) cancelDue(chat, sessionID string) (cancelled int) {
	f.T.Helper()
	testenv.Check(f.T, f.Tx(func(tx *sqlx.Tx) (err error) {
		cancelled, err = f.Store.CancelDue(f.T.Context(), tx, chat, sessionID, "stopped")
		return err
	}))
	return cancelled
}

// interrupt ends the abandoned runs, as the agent does.
func (f fixture) interrupt() {
	f.T.Helper()
	ctx := f.T.Context()
	for _, id := range testenv.Must(f.Store.Abandoned(ctx, "another"))(f.T) {
		run := f.Run(id)
		testenv.Check(f.T, f.Tx(func(tx *sqlx.Tx) error {
			return cmp.Or(session.LockAbandoned(ctx, tx, id, "another"), f.Store.End(ctx, tx, run, session.RunResult{Status: session.Interrupted}))
		}))
	}
}

func TestASessionRunsOneAtATimeAndInOrder(t *testing.T) {
	f, a, b, _ := setup(t)
	later := testenv.Must(f.wakeUp(a.ID))(t)
	first, second, other := f.Enqueue(a.ID, "first"), f.Enqueue(a.ID, "second"), f.Enqueue(b.ID, "other")

	run, _ := f.wantNext("", first)
	f.wantNext("", other)
	f.wantNext("", "")
	testenv.Check(t, f.End(run, succeeded))
	run, _ = f.wantNext("", second)
	testenv.Check(t, f.End(run, succeeded))
	f.wantNext("", "")

	f.SQL(`UPDATE runs SET due_at = now() WHERE id = $1`, later)
	f.wantNext("", later)
}

func TestRunsGoInTheOrderOfTheirQueueingAndNotOfTheirTransactions(t *testing.T) {
	f, a, _, _ := setup(t)
	var first string
	testenv.Check(t, f.Tx(func(tx *sqlx.Tx) error {
		first = f.Enqueue(a.ID, "first")
		_, err := f.Store.Enqueue(t.Context(), tx, session.RunRequest{SessionID: a.ID, Origin: session.Channel, Input: "second"})
		return err
	}))
	f.wantNext("", first)
}

func TestAnUncommittedClaimHoldsOnlyItsOwnSession(t *testing.T) {
	f, a, b, _ := setup(t)
	first := f.Enqueue(a.ID, "first")
	f.Enqueue(a.ID, "second")
	other := f.Enqueue(b.ID, "other")

	tx := testenv.Must(f.DB.BeginTxx(t.Context(), nil))(t)
	testenv.Must(f.Store.NextRun(t.Context(), tx, session.Share{}))(t)
	f.wantNext("", other)
	f.wantNext("", "")

	testenv.Check(t, tx.Rollback())
	f.wantNext("", first)
}

func TestRacingClaimersStartEachRunOnceAndInOrder(t *testing.T) {
	f, a, b, c := setup(t)
	queued := map[string][]string{}
	for i := range 45 {
		id := []string{a.ID, b.ID, c.ID}[i%3]
		queued[id] = append(queued[id], f.Enqueue(id, "hello"))
	}

	var mu sync.Mutex
	started := map[string][]string{}
	var claimers sync.WaitGroup
	for range 6 {
		// A claimer stops when it finds nothing. Whoever ends a run looks again, so no run is left behind.
		claimers.Go(func() {
			for {
				run, _, err := f.Claim("")
				if err == nil && run != nil {
					mu.Lock()
					started[run.SessionID] = append(started[run.SessionID], run.ID)
					mu.Unlock()
					err = f.End(run, succeeded)
				}
				if err != nil {
					t.Error(err)
				}
				if err != nil || run == nil {
					return
				}
			}
		})
	}
	claimers.Wait()
	if !maps.EqualFunc(started, queued, slices.Equal) {
		t.Errorf("started %v, want %v", started, queued)
	}
}

func TestASessionHoldsAHundredWaitingRuns(t *testing.T) {
	f, a, b, _ := setup(t)
	f.Running(a.ID, "a running run does not count")
	for range 99 {
		f.Enqueue(a.ID, "waiting")
	}
	last := testenv.Must(f.wakeUp(a.ID))(t)
	_, err := f.wakeUp(a.ID)
	f.WantFault(err, "too_many_runs")

	f.Enqueue(b.ID, "another session has its own limit")
	testenv.Check(t, f.Cancel(last, "to make room"))
	f.Enqueue(a.ID, "fits again")
}

func TestARunEndsOnce(t *testing.T) {
	f, a, _, _ := setup(t)
	run := f.Running(a.ID, "hello")
	winner := f.OneWinner("run_ended", func(i int) error {
		return f.End(run, session.RunResult{Status: session.Succeeded, Output: fmt.Sprint(i)})
	})
	f.WantFault(f.Cancel(run.ID, "too late"), "run_ended")
	f.SQL(`UPDATE runs SET lease_until = now()`)
	f.interrupt()
	if got := f.Run(run.ID); got.Status != session.Succeeded || got.Output != fmt.Sprint(winner) || got.Error != "" || got.EndedAt == nil {
		t.Errorf("the run is %+v, want the result of attempt %d", got, winner)
	}
}

func TestASecondEndWaitsForTheFirstAndFails(t *testing.T) {
	f, a, _, _ := setup(t)
	run := f.Running(a.ID, "hello")
	second := make(chan error, 1)
	testenv.Check(t, f.Tx(func(tx *sqlx.Tx) error {
		testenv.Check(t, session.LockRun(t.Context(), tx, run.ID), f.Store.End(t.Context(), tx, run, succeeded))
		go func() { second <- f.End(run, session.RunResult{Status: session.Failed}) }()
		testenv.Eventually(t, "the second end waits for a lock", func() (waits bool) {
			testenv.Check(t, f.DB.GetContext(t.Context(), &waits, `
				SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock')`))
			return waits || len(second) > 0
		})
		return nil
	}))
	f.WantFault(<-second, "run_ended")
	f.wantStatus(session.Succeeded, run.ID)
}

func TestCancellingARunEndsItsContextAndFreesItsSession(t *testing.T) {
	f, a, _, _ := setup(t)
	run := f.Running(a.ID, "running")
	dropped, next := f.Enqueue(a.ID, "dropped"), f.Enqueue(a.ID, "next")
	limited, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	defer cancel()
	ctx, stop := f.Store.KeepAlive(limited, run.ID)
	defer stop()

	testenv.Check(t, f.Cancel(dropped, "unwanted"), f.Cancel(run.ID, "stopped"))
	<-ctx.Done()
	f.WantFault(context.Cause(ctx), "run_ended")
	f.WantFault(f.End(run, succeeded), "run_ended")
	f.wantStatus(session.Cancelled, run.ID, dropped)
	f.wantNext("", next)
}

func TestCancelDueSparesWakeUpsAndOtherChats(t *testing.T) {
	f, a, b, _ := setup(t)
	sibling := f.Session(testenv.Must(a.Channel(t.Context(), f.DB))(t), a.ConversationID)
	running, waiting := f.Running(a.ID, "running").ID, f.Enqueue(a.ID, "waiting")
	later, inSibling, elsewhere := testenv.Must(f.wakeUp(a.ID))(t), f.Enqueue(sibling.ID, "same chat"), f.Enqueue(b.ID, "other chat")

	if n := f.cancelDue(a.ChatID, b.ID); n != 0 {
		t.Errorf("a chat cancelled %d runs of another chat's session", n)
	}
	f.cancelDue(a.ChatID, a.ID)
	f.wantStatus(session.Cancelled, running, waiting)
	f.wantStatus(session.Queued, later, inSibling, elsewhere)
	f.cancelDue(a.ChatID, "")
	f.wantStatus(session.Cancelled, inSibling)
	f.wantStatus(session.Queued, later, elsewhere)
}

func TestNoRunStartsUntilEveryPauseIsReleased(t *testing.T) {
	f, a, _, _ := setup(t)
	id := f.Enqueue(a.ID, "hello")
	first, second := f.Store.PauseRuns(), f.Store.PauseRuns()
	first()
	f.wantNext("", "")
	second()
	f.wantNext("", id)
}

func TestARunIsInterruptedWhenItsReplicaOrLeaseExpires(t *testing.T) {
	f, a, b, c := setup(t)
	f.SQL(`INSERT INTO replicas (id, expires_at) VALUES ('dies', now() + interval '1 hour'), ('lives', now() + interval '1 hour')`)
	onDead, onLive, external := f.Enqueue(a.ID, "on a replica that dies"), f.Enqueue(b.ID, "on a live replica"), f.Enqueue(c.ID, "external")
	f.wantNext("dies", onDead)
	f.wantNext("lives", onLive)
	f.wantNext("", external)
	next := f.Enqueue(a.ID, "next")
	f.interrupt()
	f.wantStatus(session.Running, onDead, onLive, external)

	f.SQL(`UPDATE replicas SET expires_at = now() WHERE id = 'dies'`)
	f.SQL(`UPDATE runs SET lease_until = now() WHERE id = $1`, external)
	f.interrupt()
	f.wantStatus(session.Interrupted, onDead, external)
	f.wantStatus(session.Running, onLive)
	f.wantNext("lives", next)
	f.wantNext("lives", "")
}

func TestARunTokenWorksOnlyWhileItsRunHasItsLease(t *testing.T) {
	f, a, b, c := setup(t)
	run, token := f.wantNext("", f.Enqueue(a.ID, "external"))
	ended, endedToken := f.wantNext("", f.Enqueue(b.ID, "ended"))
	testenv.Check(t, f.End(ended, succeeded))
	if _, token := f.wantNext("replica", f.Enqueue(c.ID, "built in")); token != "" {
		t.Error("the built-in engine's run has a token")
	}
	f.WantSealed(token, "runs")
	for wrong, code := range map[string]string{"": "unauthorized", token + "x": "unauthorized", endedToken: "run_ended"} {
		_, err := f.Store.RunByToken(t.Context(), wrong)
		f.WantFault(err, code)
	}

	// A renewal replaces the deadline, so one that is far away shows it without a race against the clock.
	f.SQL(`UPDATE runs SET lease_until = now() + interval '1 day' WHERE id = $1`, run.ID)
	if got := testenv.Must(f.Store.RunByToken(t.Context(), token))(t); got.ID != run.ID {
		t.Errorf("the token gave the run %q", got.Input)
	}
	err := f.DB.GetContext(t.Context(), new(string), `SELECT id FROM runs WHERE lease_until > now() + interval '1 minute'`)
	if !errors.Is(err, sql.ErrNoRows) {
		t.Errorf("using the token did not renew the lease: %v", err)
	}

	f.SQL(`UPDATE runs SET lease_until = now() WHERE id = $1`, run.ID)
	_, err = f.Store.RunByToken(t.Context(), token)
	f.WantFault(err, "run_ended")
	f.WantFault(f.End(run, succeeded), "run_ended")
}

// queueModel is what the run queue should hold.
type queueModel struct {
	// runs is in the order in which they became due. A wake-up moves to the end when it does.
	runs []*modelRun
}

type modelRun struct {
	id, session string
	status      session.Status
	due         bool
}

func (r *modelRun) open() bool { return r.status == session.Queued || r.status == session.Running }

// next returns the first due run whose session is idle, or a run with no id.
func (m *queueModel) next() *modelRun {
	for _, run := range m.runs {
		busy := slices.ContainsFunc(m.runs, func(r *modelRun) bool { return r.session == run.session && r.status == session.Running })
		if run.status == session.Queued && run.due && !busy {
			return run
		}
	}
	return &modelRun{}
}

// step makes one random change to both the store and the model.
func (m *queueModel) step(f fixture, random *rand.Rand, s session.Session) {
	t := f.T
	action := random.IntN(20)
	switch {
	case action < 5 || len(m.runs) == 0:
		m.runs = append(m.runs, &modelRun{f.Enqueue(s.ID, "now"), s.ID, session.Queued, true})
		return
	case action < 6:
		m.runs = append(m.runs, &modelRun{testenv.Must(f.wakeUp(s.ID))(t), s.ID, session.Queued, false})
		return
	case action < 11:
		want := m.next()
		f.wantNext("", want.id)
		want.status = session.Running
		return
	case action < 12:
		f.cancelDue(s.ChatID, s.ID)
		for _, run := range m.runs {
			if run.session == s.ID && run.open() && run.due {
				run.status = session.Cancelled
			}
		}
		return
	}

	// The other actions take one run. Picking again favours open runs, but still tries ended ones.
	i := random.IntN(len(m.runs))
	for tries := 0; tries < 8 && !m.runs[i].open(); tries++ {
		i = random.IntN(len(m.runs))
	}
	run := m.runs[i]
	ends := func(err error, allowed bool, status session.Status) {
		if allowed {
			testenv.Check(t, err)
			run.status = status
		} else {
			f.WantFault(err, "run_ended")
		}
	}
	switch {
	case !run.due && run.open() && action%2 == 0:
		f.SQL(`UPDATE runs SET due_at = now() WHERE id = $1`, run.id)
		run.due, m.runs = true, append(slices.Delete(m.runs, i, i+1), run)
	case action < 17:
		ends(f.End(f.Run(run.id), succeeded), run.status == session.Running, session.Succeeded)
	case action < 18:
		ends(f.Cancel(run.id, "stopped"), run.open(), session.Cancelled)
	default:
		f.SQL(`UPDATE runs SET lease_until = now() WHERE id = $1`, run.id)
		f.interrupt()
		if run.status == session.Running {
			run.status = session.Interrupted
		}
	}
}

func TestTheRunQueueMatchesAModel(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f, a, b, c := setup(t)
			random, model := rand.New(rand.NewPCG(seed, 0)), &queueModel{}
			for step := range 200 {
				model.step(f, random, []session.Session{a, b, c}[random.IntN(3)])
				var got, want []string
				testenv.Check(t, f.DB.SelectContext(t.Context(), &got, `SELECT id || ' ' || status FROM runs ORDER BY id`))
				for _, run := range model.runs {
					want = append(want, run.id+" "+string(run.status))
				}
				if slices.Sort(want); !slices.Equal(got, want) {
					t.Fatalf("after step %d the runs are %v, want %v", step, got, want)
				}
			}
		})
	}
}
