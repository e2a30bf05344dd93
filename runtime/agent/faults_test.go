package agent_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const flipBit = `set_byte(%[1]s, 20, get_byte(%[1]s, 20) # 1)`

func TestADamagedRecordFailsAlone(t *testing.T) {
	h, bot := external(t, automatic)
	turnIn(h, bot, "a", "ann", "a title").Finish("an entry")
	bot.WaitReply("a", "an entry")
	bot.Say("a", "ann", "a queued run")
	damaged, session := traceOf(h, "a queued run").Text("run.id"), sessionOf(h, bot, "a")
	h.SQL(`UPDATE runs SET input = `+fmt.Sprintf(flipBit, "input")+` WHERE id = $1`, damaged)
	h.SQL(`UPDATE sessions SET title = ` + fmt.Sprintf(flipBit, "title"))
	h.SQL(`UPDATE entries SET sealed = ` + fmt.Sprintf(flipBit, "sealed") + ` WHERE kind = 'answer'`)

	turnIn(h, bot, "b", "bob", "elsewhere").Is("input", "elsewhere")
	bot.WaitReply("a", "Something went wrong")
	h.Get("/api/v1/sessions/"+session+"/runs").Is("runs.0.status", "failed", "runs.0.error", "the run "+damaged+" is damaged, and cannot be decrypted")
	h.Get("/api/v1/sessions").Is("sessions.#", "2").Has("the title of the session " + session + " is damaged")
	h.Get("/api/v1/sessions?q=elsewhere").Is("sessions.#", "1")
	turnIn(h, bot, "a", "ann", "again").Is("history.0.text", "a title", "history.2.text", "a queued run").Has("is damaged")
	wantText(t, "the log", h.Log(), true, damaged, session)
}

func TestARunThatCannotStartDoesNotHoldUpTheRest(t *testing.T) {
	h, bot := external(t, automatic)
	bot.Say("a", "ann", "first")
	h.SQL(`ALTER TABLE runs ADD CHECK (status <> 'running' OR id <> '` + traceOf(h, "first").Text("run.id") + `')`)
	turnIn(h, bot, "b", "bob", "second").Is("input", "second")
	bot.WaitReply("a", "Something went wrong")
}

func TestConnectionsTakeTurns(t *testing.T) {
	h, busy := external(t, automatic)
	quiet := h.OpenBot("quiet", automatic)
	for i := range 8 {
		busy.Say(fmt.Sprint(i), fmt.Sprint(i), "busy")
	}
	quiet.Say("a", "ann", "quiet")
	traceOf(h, "quiet")
	for _, want := range []string{"busy", "quiet", "busy"} {
		h.Claim().Is("input", want)
	}
}

func TestAnotherConnectionsMessageIsHandledBeforeABacklog(t *testing.T) {
	h, busy := external(t, automatic)
	h.OpenBot("quiet", automatic)
	busy.Say("a", "ann", "hello")
	traceOf(h, "hello")
	h.SQL(`
		INSERT INTO inbox (connection, connection_key, message_id, conversation_id, sender_id, text, details)
		SELECT id, key, n, n, n, id, '{"addressed": true}' FROM connections, generate_series(1, 100) n WHERE id = 'bot' OR n = 100 ORDER BY id, n`)
	busy.Say("a", "ann", "wake the dispatcher")
	traceOf(h, "wake the dispatcher")
	var before, all int
	testenv.Check(t, h.Runtime.DB.QueryRow(`
		SELECT count(*) FILTER (WHERE seq < (SELECT seq FROM runs JOIN inbox ON inbox.id = message WHERE text = 'quiet')), count(*) FROM runs`).Scan(&before, &all))
	if before > 30 || all != 103 {
		t.Errorf("%d of %d runs were queued before the quiet connection's", before, all)
	}
}

func TestAConnectionWithoutTheAgentTakesNoPlaceInTheBacklog(t *testing.T) {
	h, bot := external(t, automatic)
	h.OpenBot("plain", object{"agent": false})
	h.SQL(`CREATE TABLE waited (LIKE backlog);
		CREATE FUNCTION note_waiting() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO waited SELECT NEW.*; RETURN NULL; END $$;
		CREATE TRIGGER note_waiting AFTER INSERT ON backlog FOR EACH ROW EXECUTE FUNCTION note_waiting();
		INSERT INTO inbox (connection, connection_key, message_id, conversation_id, sender_id, text, details)
		SELECT id, key, n, n, n, id, '{"addressed": true}' FROM connections, generate_series(1, 100) n WHERE id = 'plain'`)
	bot.Say("a", "ann", "hello")
	traceOf(h, "hello")
	var waited, marked int
	testenv.Check(t, h.Runtime.DB.QueryRow(`SELECT (SELECT count(*) FROM waited), count(*) FROM inputs WHERE handling = 'agent_off'`).Scan(&waited, &marked))
	if waited != 1 || marked != 100 {
		t.Errorf("%d messages were in the backlog, and %d are marked", waited, marked)
	}
}

func TestATurnThatIsSlowToEndDoesNotHoldUpItsConnection(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	locked := make(chan struct{})
	server.Respond(func(r modeltest.Request) modeltest.Step {
		select {
		case <-locked:
		case <-r.Done:
		}
		return modeltest.Say("an answer")
	})
	bot.Say("a", "ann", "first")
	testenv.Eventually(t, "the model is asked", func() bool { return len(server.Requests()) == 1 })
	tx := h.Runtime.DB.MustBegin()
	defer tx.Rollback() //nolint:errcheck // It holds only a lock.
	tx.MustExec(`SET LOCAL idle_in_transaction_session_timeout = 0; SELECT FROM conversations FOR UPDATE`)
	close(locked)
	waiting := func() (since []time.Time) {
		testenv.Check(t, h.Runtime.DB.Select(&since, `
			SELECT xact_start FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid' AND query LIKE '%INSERT INTO outbox%'`))
		return since
	}
	var first []time.Time
	testenv.Eventually(t, "the first answer waits for the lock", func() bool { first = waiting(); return len(first) > 0 })

	bot.Say("b", "bob", "second")
	bot.WaitReply("b", "an answer")
	if !slices.ContainsFunc(waiting(), first[0].Equal) {
		t.Error("the second turn ended only after the first had given up")
	}
	testenv.Check(t, tx.Rollback())
	bot.WaitReply("a", "an answer")
}

func TestSlowTurnsLeaveRoomForAnotherConnectionWithinTheLimit(t *testing.T) {
	h, busy, server := withModel(t, "openai")
	quiet := h.OpenBot("quiet", automatic)
	limits := h.Get("/admin/api/limits").Is("runs_at_once", "256").Get("@this").Value().(object)
	limits["runs_at_once"] = 8
	limits["revision"] = h.Put("/admin/api/limits", limits).Want(200).Text("revision")
	delete(limits, "runs_at_once")
	h.Put("/admin/api/limits", limits).Is("runs_at_once", "8")
	server.Respond(func(r modeltest.Request) modeltest.Step {
		if strings.Contains(r.Last().Text, "slow") {
			<-r.Done
		}
		return modeltest.Say("quick answer")
	})
	for i := range 12 {
		busy.Say(fmt.Sprint(i), fmt.Sprint(i), "slow")
	}
	testenv.Eventually(t, "seven are running", func() bool { return len(server.Requests()) >= 7 })
	quiet.Say("a", "ann", "quick")
	quiet.WaitReply("a", "quick answer")
	quiet.Say("b", "bob", "slow too")
	quiet.Say("c", "cy", "no place is left")
	testenv.Eventually(t, "eight are running", func() bool { return len(server.Requests()) >= 9 })
	traceOf(h, "no place is left").Is("run.status", "queued")
	h.Get("/api/v1/sessions").Is("sessions.#(running==true)#|#", "8")
	h.Post("/api/v1/chats/"+quiet.Chat("b")+"/stop", nil).Is("stopped", "1")
	quiet.WaitReply("c", "quick answer")
}

func TestAnInterruptedTurnRunsAgainUnlessItHasChangedSomething(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	var restarted atomic.Bool
	var hanging atomic.Int32
	server.Respond(func(r modeltest.Request) modeltest.Step {
		switch last := r.Last(); {
		case restarted.Load() && !strings.Contains(last.Text, "always"):
			return modeltest.Say("an answer to " + turnTag.ReplaceAllString(last.Text, ""))
		case strings.Contains(last.Text, "only reads"):
			return modeltest.Call("list_files", "{}")
		case strings.Contains(last.Text, "changes"):
			return modeltest.Call("schedule", `{"prompt": "later", "delay_seconds": 3600}`)
		}
		hanging.Add(1)
		<-r.Done
		return modeltest.Say("too late")
	})
	restartAt := func(requests int32) {
		testenv.Eventually(t, "the model hangs", func() bool { return hanging.Load() == requests })
		restarted.Store(true)
		h = h.Restart()
	}
	bot.Say("a", "ann", "only reads")
	bot.Say("b", "bob", "changes")
	bot.Say("c", "cy", "always hangs")
	restartAt(3)
	bot.WaitReply("a", `an answer to [this turn is for this earlier message] "ann": only reads`)
	bot.WaitReply("b", "I was interrupted")
	again := traceOf(h, "only reads").Is("run.status", "succeeded", "entries.#.kind", `["message","answer"]`)
	h.Get("/api/v1/sessions/"+again.Text("run.session_id")+"/runs").Is("runs.1.status", "interrupted", "runs.1.repeated_as", again.Text("run.id"))

	restartAt(4)
	restartAt(5)
	bot.WaitReply("c", "I was interrupted")
	if len(bot.Replies("a"))+len(bot.Replies("b"))+len(bot.Replies("c")) != 3 {
		t.Error("a chat heard more than one answer or notice")
	}
}

func TestARunThatNobodyExecutesRunsAgain(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	server.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("an answer") })
	// The first attempt's end cannot be stored, so it stays running under a live replica.
	h.SQL(`ALTER TABLE runs ADD CHECK (status <> 'succeeded' OR attempt > 1)`)
	bot.Say("a", "ann", "hello")
	bot.WaitReply("a", "an answer")
	h.Get("/api/v1/sessions/"+sessionOf(h, bot, "a")+"/runs").Is("runs.#.status", `["succeeded","interrupted"]`)
}

func TestRetriesShowAndACustomerIsNotToldOfTheBill(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	seen := make(chan struct{})
	broke := modeltest.Fail(429, "You exceeded your quota").Code("insufficient_quota")
	server.Play(modeltest.Fail(529), modeltest.Do(func(modeltest.Request) modeltest.Step {
		<-seen
		return broke
	}), broke, modeltest.Say("Back."))
	bot.Say("a", "ann", "hello")
	run := "/api/v1/runs/" + traceOf(h, "hello").Text("run.id")
	h.WaitFor(run, "progress", "The model is overloaded. Trying again: attempt 2.")
	close(seen)
	wantText(t, "the notice", bot.WaitReply("a", "cannot answer").String(), false, "quota", "billing", "operator")
	h.Get(run).Is("status", "failed", "progress", "").Has("check its billing", "You exceeded your quota")
	h.WaitFor("/api/v1/runs/"+h.Say(h.OpenRoot(), "hello"), "status", "failed").Has(`"output":"The model account is out of quota`)

	bot.Say("a", "ann", "and now?")
	bot.WaitReply("a", "Back.")
	wantPrompt(t, server, `user "ann": hello`, "assistant [This turn ended before you had answered.]", `user "ann": and now?`)
}

func TestAnAnswerThatCannotBeSentIsNoSuccess(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	server.Play(modeltest.Say(strings.Repeat("x", messages.MaxText+1)), modeltest.Say("Short."))
	bot.Say("a", "ann", "hello")
	bot.WaitReply("a", "too long to send")
	traceOf(h, "hello").Is("run.status", "failed", "entries.1.outcome", "unsent").Has("256 KiB", strings.Repeat("x", messages.MaxText+1))
	bot.Say("a", "ann", "less, then")
	bot.WaitReply("a", "Short.")
	if size := len(server.Requests()[1].Messages[1].Text); size > 2000 {
		t.Errorf("the model is shown %d bytes of it", size)
	}
}

// The result is how long one message waits for its answer, after 1,200 conversations have written on another connection.
func BenchmarkAQuietConnectionBesideABusyOne(b *testing.B) {
	h := hosttest.Start(b)
	busy, quiet := h.OpenBot("busy", automatic), h.OpenBot("quiet", automatic)
	h.StartModel("openai").Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("an answer") })
	for round := 0; b.Loop(); round++ {
		b.StopTimer()
		hosttest.Race(16, func(client int) hosttest.Reply {
			for i := range 75 {
				id := fmt.Sprint(round, "-", client, "-", i)
				busy.Say(id, id, "hello")
			}
			return hosttest.Reply{}
		})
		b.StartTimer()
		quiet.Say("a", "ann", "hello")
		quiet.WaitReply("a", "an answer")
	}
}

func TestACallThatAwaitedItsApprovalAtAKillIsKnownNotToHaveRun(t *testing.T) {
	for used, outcomes := range map[bool]string{false: `["stopped","stopped"]`, true: `[]`} {
		t.Run(fmt.Sprint("used=", used), func(t *testing.T) {
			h, _, server := withModel(t, "openai")
			h.Watch("/api/v1/events")
			server.Play(modeltest.Calls(modeltest.Call("set_channel_bash", `{"enabled": true}`), modeltest.Call("list_files", "{}")))
			root := h.OpenRoot()
			run, entries := h.Say(root, "use the shell"), "/api/v1/sessions/"+root+"/entries"
			const results = `entries.#(kind=="result")#.call_outcome`
			h.Pending()
			h.Post("/api/v1/runs/"+run+"/cancel", nil)
			h.WaitFor(entries, results, `["stopped","stopped"]`)
			h.Stop()
			// A kill would have left this.
			db := postgrestest.Connect(t, h.Config.DatabaseURL)
			db.MustExec(`DELETE FROM entries WHERE kind IN ('result', 'answer')`)
			db.MustExec(`UPDATE runs SET status = 'running', replica = 'dead', ended_at = NULL`)
			db.MustExec(`UPDATE approvals SET stopped = false, status = 'approved', used = $1`, used)
			h = h.Restart()
			h.WaitFor("/api/v1/runs/"+run, "status", "interrupted")
			h.Get(entries).Is(results, outcomes)
		})
	}
}

func TestAWebChatsModelIsShownWhatBecameOfItsSend(t *testing.T) {
	h, _, server := withModel(t, "openai")
	h.Connect("desk", h.RefusingConnection())
	h.Watch("/api/v1/events")
	server.Play(modeltest.Call("channel_send", `{"connection_id": "desk", "conversation_id": "uma", "text": "Hello"}`), modeltest.Say("Queued."), modeltest.Say("No."))
	root := h.OpenRoot()
	run := h.Say(root, "write to Uma")
	h.Decide(true)
	h.WaitFor("/api/v1/runs/"+run, "status", "succeeded")
	id := h.WaitFor("/api/v1/outbox", "entries.0.status", "failed").Text("entries.0.id")
	h.WaitFor("/api/v1/runs/"+h.Say(root, "did it arrive?"), "status", "succeeded")
	requests := server.Requests()
	wantText(t, "the prompt", fmt.Sprint(requests[len(requests)-1].Messages), true, `"status":"not_sent"`)

	h.Post("/api/v1/outbox/"+id+"/discard", nil).Want(204)
	h.Get("/admin/api/audit").Is("events.0.action", "outbox.discard", "events.0.detail.connection", "desk")
}

func TestATurnThatWasStoppedDuringAToolCallAsksTheModelNoMore(t *testing.T) {
	h, bot, model := withModel(t, "openai")
	// The stop comes with no notification, as if that were late.
	h.SQL(`
		CREATE FUNCTION stop() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			UPDATE runs SET status = 'cancelled', ended_at = now() WHERE id = NEW.run;
			RETURN NEW;
		END $$;
		CREATE TRIGGER stop AFTER INSERT ON entries FOR EACH ROW WHEN (NEW.kind = 'result') EXECUTE FUNCTION stop()`)
	model.Play(modeltest.Call("list_files", `{}`), modeltest.Say("the next turn's answer"))
	bot.Say("a", "ann", "look around")
	h.WaitFor("/api/v1/sessions/"+sessionOf(h, bot, "a")+"/entries", `entries.#(kind=="result").kind`, "result")
	bot.Say("a", "ann", "something else")
	bot.WaitReply("a", "the next turn's answer")
	if asked := len(model.Requests()); asked != 2 {
		t.Errorf("the model was asked %d times", asked)
	}
}
