package agent_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

// cacheMark is Anthropic's mark of how far to cache. It moves with each request, and is no part of what is cached.
var cacheMark = regexp.MustCompile(`,?"cache_control":\{[^}]*\}`)

func commonPrefix(a, b []byte) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

func TestEachRequestOnlyAppendsToTheOneBefore(t *testing.T) {
	for _, provider := range []string{"anthropic", "openai", "openai-responses"} {
		t.Run(provider, func(t *testing.T) {
			h, bot, server := withModel(t, provider)
			setLimits(h, object{"runs_per_sender_per_minute": 1000})
			for turn := range 50 {
				answer := fmt.Sprintf("Answer %d.", turn)
				steps := []modeltest.Step{modeltest.Calls(modeltest.Say("Let me look."), modeltest.Call("list_files", "{}")).Thinking("I need the files.")}
				if turn%10 == 3 {
					steps = append(steps, modeltest.Call("channel_send", `{"text": "Working on it"}`))
				}
				server.Play(append(steps, modeltest.Say(answer).Thinking("That will do."))...)
				bot.Say("a", "ann", fmt.Sprint("Question ", turn))
				if len(steps) > 1 {
					bot.WaitReply("a", "Working on it")
				}
				bot.WaitReply("a", answer)
				if turn == 0 {
					// The host's clock cannot be moved, so the first turn is. Only the next request differs for it.
					h.SQL(`UPDATE runs SET started_at = started_at - interval '1 hour'`)
				}
			}
			requests := server.Requests()
			var repeated, all int
			for i, request := range requests {
				if all += len(request.Body); i == 0 {
					continue
				}
				repeated += commonPrefix(requests[i-1].Body, request.Body)
				before, after := cacheMark.ReplaceAll(requests[i-1].Body, nil), cacheMark.ReplaceAll(request.Body, nil)
				if same := commonPrefix(before, after); i != 2 && same < len(strings.TrimRight(string(before), "]}\n")) {
					t.Fatalf("request %d has\n%.300s\nin place of\n%.300s", i, after[max(same-100, 0):], before[max(same-100, 0):])
				}
			}
			share := 100 * float64(repeated) / float64(all)
			if t.Logf("%.1f%% of %d bytes in %d requests repeat the request before", share, all, len(requests)); share < 90 || len(requests) != 105 {
				t.Fail()
			}
			last := requests[len(requests)-1]
			lacks(t, last.System, "UTC", "authority is")
			if times := regexp.MustCompile(`\[host-turn: it is [^,]+, and the author's authority is participant\]`); times.FindString(last.Messages[0].Text) == "" ||
				times.FindString(last.Messages[0].Text) == times.FindString(last.Messages[4].Text) {
				t.Errorf("the turns' times are %q and %q", last.Messages[0].Text, last.Messages[4].Text)
			}
		})
	}
}

func isSummaryRequest(r modeltest.Request) bool {
	return strings.HasPrefix(r.System, "You write a summary")
}

func TestASummaryTakesThePlaceOfTheOldestTurns(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	setLimits(h, object{"runs_per_sender_per_minute": 1000})
	h.EditModel("default", object{"context_tokens": 12_000}).Want(200)
	// This model's summary is every code that it was shown.
	codes := regexp.MustCompile(`code-\d+`)
	server.Respond(func(r modeltest.Request) modeltest.Step {
		if isSummaryRequest(r) {
			return modeltest.Say("Noted: " + strings.Join(codes.FindAllString(r.Last().Text, -1), " "))
		}
		return modeltest.Say("ok")
	})
	for turn := range 30 {
		bot.Say("a", "ann", fmt.Sprintf("Remember code-%d. %s", turn, strings.Repeat("filler ", 200)))
		bot.WaitReply("a", "ok")
	}
	requests, summaries := server.Requests(), 0
	for _, r := range requests {
		if isSummaryRequest(r) {
			summaries++
		}
	}
	last := requests[len(requests)-1]
	has(t, last.Messages[0].Text, "<host-summary", "Noted: code-0 code-1 ")
	if found := codes.FindAllString(string(last.Body), -1); len(found) != 30 || summaries < 2 || summaries > 10 {
		t.Errorf("after %d summaries the model is shown %q", summaries, found)
	}
	session := h.Get("/api/v1/sessions").Text("sessions.0.id")
	h.Get("/api/v1/sessions/" + session + "/runs").Has("A summary took the place").Lacks("left out")
	lacks(t, h.Dump(), "Noted")
}

func TestASummaryHoldsOnlyWhatItsPersonMaySee(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	setLimits(h, object{"runs_per_sender_per_minute": 1000})
	h.EditModel("default", object{"context_tokens": 12_000}).Want(200)
	server.Play(modeltest.Call("read_file", `{"path": "anns-diary.txt"}`))
	server.Respond(func(r modeltest.Request) modeltest.Step {
		if isSummaryRequest(r) && strings.Contains(r.Last().Text, "anns-diary") {
			return modeltest.Say("She read anns-diary.txt")
		}
		return modeltest.Say("ok")
	})
	for range 14 {
		bot.Say("a", "ann", strings.Repeat("filler ", 200))
		bot.WaitReply("a", "ok")
	}
	anns := server.Requests()
	has(t, anns[len(anns)-1].Messages[0].Text, "<host-summary", "She read")
	bot.Say("a", "bob", "What did I miss?")
	bot.WaitReply("a", "ok")
	for _, r := range server.Requests()[len(anns):] {
		lacks(t, string(r.Body), "anns-diary")
	}
}

func TestWithoutASummaryTheOldestTurnsAreLeftOutAndOperatorsTold(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	h.EditModel("default", object{"context_tokens": 12_000}).Want(200)
	server.Respond(func(r modeltest.Request) modeltest.Step {
		if isSummaryRequest(r) {
			return modeltest.Refused(modeltest.Say("no"))
		}
		return modeltest.Say("ok")
	})
	for range 8 {
		bot.Say("a", "ann", strings.Repeat("filler ", 700))
		bot.WaitReply("a", "ok")
	}
	session := h.Get("/api/v1/sessions").Text("sessions.0.id")
	has(t, h.Get("/api/v1/sessions/"+session+"/runs").Is("runs.0.status", "succeeded").Text("runs.0.notice"), "could not be summarized", "oldest", "context_tokens")
}

func TestASmallContextIsFittedAndTheCutsAreNamed(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	h.EditModel("default", object{"context_tokens": 4096}).Want(200)
	server.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("ok") })
	server.Play(modeltest.Say("[host-turn: it is noon]\nok"))
	bot.Say("a", "ann", "hello")
	if told := bot.WaitReply("a", "ok").Get("text").String(); told != "ok" {
		t.Errorf("the chat was told %q", told)
	}
	server.Play(modeltest.Truncated(modeltest.Say("It says")))
	bot.Say("a", "ann", "START "+strings.Repeat("filler ", 5000)+" END")
	bot.WaitReply("a", "too long for me")
	requests := server.Requests()
	last := requests[len(requests)-1]
	if has(t, last.Last().Text, "START", "END"); len(last.Tools) == 0 || len(last.Body)/4+last.MaxTokens > 4096 {
		t.Errorf("a request of %d bytes has the tools %q", len(last.Body), last.Tools)
	}
	session := h.Get("/api/v1/sessions").Text("sessions.0.id")
	has(t, h.Get("/api/v1/sessions/"+session+"/runs").Text("runs.0.notice"), "the middle of the last message", "context_tokens")

	root := h.OpenRoot()
	has(t, h.WaitFor("/api/v1/runs/"+h.Say(root, "hello"), "status", "succeeded").Text("notice"), "has no room for", "restart_gateway")
}

func TestAnEmptyAnswerIsTriedOnceMoreAndThenFails(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	server.Play(modeltest.Say(""), modeltest.Say("at last"), modeltest.Say(""), modeltest.Say(" "))
	bot.Say("a", "ann", "one")
	bot.WaitReply("a", "at last")
	bot.Say("a", "ann", "two")
	bot.WaitReply("a", "cannot answer")

	// After a message that a tool sent, there may be nothing left to say.
	arguments, _ := json.Marshal(object{"text": "Here it is"})
	server.Play(modeltest.Call("channel_send", string(arguments)), modeltest.Say(""))
	bot.Say("a", "ann", "three")
	session := h.Get("/api/v1/sessions").Text("sessions.0.id")
	runs := h.WaitFor("/api/v1/sessions/"+session+"/runs", "runs.#.status", `["succeeded","failed","succeeded"]`)
	if runs.Get("runs.1.input_tokens").Int() == 0 {
		t.Error("the empty answers' tokens were not counted")
	}
}

func TestAnEmptyAnswerAfterToolsGetsAReminder(t *testing.T) {
	h, bot, server := withModel(t, "anthropic")
	looks := modeltest.Calls(modeltest.Say("It ships on Friday."), modeltest.Call("list_files", "{}"))
	server.Play(looks, modeltest.Say(""), modeltest.Say("On Friday."))
	bot.Say("a", "ann", "one")
	bot.WaitReply("a", "On Friday.")
	has(t, server.Requests()[2].Last().Text, "nothing that you wrote beside a tool call was sent")

	server.Play(looks, modeltest.Say(""), modeltest.Say(""))
	bot.Say("a", "ann", "two")
	bot.WaitReply("a", "cannot answer")
	traceOf(h, "two").Has("answer was empty")

	server.Play(modeltest.Call("channel_send", `{"text": "Working on it"}`), looks, modeltest.Say(""), modeltest.Say("Done."))
	bot.Say("a", "ann", "three")
	bot.WaitReply("a", "Working on it")
	bot.WaitReply("a", "Done.")
}

func TestAnEarlierSummaryOutlastsAFailedOrCutOne(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	setLimits(h, object{"runs_per_sender_per_minute": 1000})
	h.EditModel("default", object{"context_tokens": 12_000}).Want(200)
	var summaries atomic.Int32
	server.Respond(func(r modeltest.Request) modeltest.Step {
		if !isSummaryRequest(r) {
			return modeltest.Say("ok")
		} else if summaries.Add(1) == 1 {
			return modeltest.Truncated(modeltest.Say("The first summary"))
		}
		return modeltest.Fail(400)
	})
	for range 14 {
		bot.Say("a", "ann", strings.Repeat("filler ", 500))
		bot.WaitReply("a", "ok")
	}
	requests := server.Requests()
	has(t, requests[len(requests)-1].Messages[0].Text, "The first summary", "cut short")
	h.Get("/api/v1/sessions/"+h.Get("/api/v1/sessions").Text("sessions.0.id")+"/runs").Has("is incomplete", "that no summary covers were left out")
}
