package agent_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// story drives one conversation at random, and keeps its own account of what the chat saw. Every text has a tag: m for a
// message, a for an answer, h for a reply by hand, e for an edited draft.
type story struct {
	t      *testing.T
	random *rand.Rand
	h      *hosttest.Host
	bot    *hosttest.Bot
	asked  chan question

	running *question
	// waiting has the last message of each turn that waits, and joined the earlier ones that it answers too.
	waiting, joined    []string
	drafts             []string
	paused, automatic  bool
	tags, crashes      int
	seen, sent, unseen []string
	// stopped holds the messages whose turn was stopped, and acted says that the running turn has changed something.
	stopped []string
	acted   bool
	// runOf maps a draft to its run.
	runOf map[string]string
}

type question struct {
	modeltest.Request
	answer chan modeltest.Step
	tag    string
}

var tagPattern = regexp.MustCompile(`<[mahe]\d+>`)

func (s *story) tag(kind string) string {
	s.tags++
	return fmt.Sprintf("<%s%d>", kind, s.tags)
}

// delivered waits until the chat has a text.
func (s *story) delivered(tag string) {
	testenv.Eventually(s.t, "the chat has "+tag, func() bool {
		return slices.ContainsFunc(s.bot.Replies("a"), func(r gjson.Result) bool { return r.Get("text").String() == tag })
	})
	s.seen, s.sent = append(s.seen, tag), append(s.sent, tag)
}

func (s *story) nextQuestion(tag string) {
	testenv.Eventually(s.t, "the model is asked about "+tag, func() bool { return len(s.asked) > 0 })
	q := <-s.asked
	q.tag, s.running = tag, &q
}

func (s *story) step() {
	switch action := s.random.IntN(20); {
	case action < 6 && len(s.joined) < 2:
		tag := s.tag("m")
		s.bot.Say("a", "ann", tag)
		traceOf(s.h, tag)
		if s.seen = append(s.seen, tag); !s.paused {
			s.joined, s.waiting = append(s.joined, s.waiting...), []string{tag}
		}
	case action < 11 && s.running != nil:
		s.answer()
	case action == 11 && s.running != nil && !s.acted:
		s.running.answer <- modeltest.Call("schedule", `{"prompt": "never", "delay_seconds": 9999}`)
		s.nextQuestion(s.running.tag)
		s.acted = true
	case action == 12:
		tag := s.tag("h")
		byHand(s.h, object{"text": tag})
		s.delivered(tag)
	case action == 13:
		tag := s.tag("h")
		s.h.WaitFor("/api/v1/outbox/"+byHand(s.h, object{"text": tag + hosttest.Refused}), "status", "failed")
	case action < 16 && len(s.drafts) > 0:
		s.settleDraft()
	case action == 16 || s.paused && action > 16:
		s.paused = !s.paused
		s.h.EditChat(s.bot.Chat("a"), object{"paused": s.paused}).Want(200)
		s.waiting = nil
		s.stopRunning()
	case action == 17:
		s.h.Post("/api/v1/chats/"+s.bot.Chat("a")+"/stop", nil).Want(200)
		s.stopped, s.waiting = append(s.stopped, s.waiting...), nil
		s.stopRunning()
	case action == 18:
		s.automatic = !s.automatic
		s.bot.Change(object{"auto_reply": s.automatic})
	case action == 19 && s.running != nil && s.crashes < 2:
		s.crashes++
		s.h = s.h.Restart()
		if s.bot.Client = s.h.Client; !s.acted {
			s.waiting = append([]string{s.running.tag}, s.waiting...)
		}
		s.running = nil
	}
	starts := s.running == nil && len(s.waiting) > 0
	if starts {
		s.nextQuestion(s.waiting[0])
		s.waiting, s.acted = s.waiting[1:], false
	}
	if len(s.waiting) == 0 {
		s.joined = nil
	}
	if starts {
		s.check()
	}
}

func (s *story) stopRunning() {
	if s.running != nil {
		s.stopped, s.running = append(s.stopped, s.running.tag), nil
	}
}

func (s *story) answer() {
	tag, run := s.tag("a"), traceOf(s.h, s.running.tag).Text("run.id")
	// A turn that starts at once cannot know yet that the answer before it will be refused.
	switch refused := len(s.waiting) == 0 && s.random.IntN(4) == 0; {
	case !s.automatic:
		s.running.answer <- modeltest.Say(tag)
		s.h.WaitFor("/api/v1/runs/"+run, "outcome", "draft")
		s.drafts, s.unseen, s.runOf[tag] = append(s.drafts, tag), append(s.unseen, tag), run
	case refused:
		s.running.answer <- modeltest.Say(tag + hosttest.Refused)
		s.h.WaitFor("/api/v1/runs/"+run, "outcome", "undelivered")
		s.unseen = append(s.unseen, tag)
	default:
		s.running.answer <- modeltest.Say(tag)
		s.delivered(tag)
	}
	s.running = nil
}

func (s *story) settleDraft() {
	index := s.random.IntN(len(s.drafts))
	tag := s.drafts[index]
	s.drafts = slices.Delete(s.drafts, index, index+1)
	switch path := "/api/v1/runs/" + s.runOf[tag] + "/draft"; s.random.IntN(3) {
	case 0:
		s.h.Delete(path).Want(204)
	case 1:
		edited := s.tag("e")
		s.h.Post(path, object{"text": edited}).Want(202)
		s.delivered(edited)
	default:
		s.h.Post(path, object{}).Want(202)
		s.unseen = slices.DeleteFunc(s.unseen, func(other string) bool { return other == tag })
		s.delivered(tag)
	}
}

// check compares the request that starts a turn with the account.
func (s *story) check() {
	var shown, marked []string
	var all string
	for _, m := range s.running.Messages {
		for paragraph := range strings.SplitSeq(m.Text, "\n\n") {
			all += "\n" + m.Role + " " + paragraph
			switch tag := tagPattern.FindString(paragraph); {
			case tag == "" || strings.Contains(paragraph, "this earlier message"):
			case strings.Contains(paragraph, "[not "):
				marked = append(marked, tag)
			case (m.Role == "user") != (tag[1] == 'm'):
				s.t.Fatalf("%s has the role %s", tag, m.Role)
			default:
				shown = append(shown, tag)
			}
		}
	}
	want := func(what string, got, wanted []string) {
		if !slices.Equal(got, wanted) {
			s.t.Fatalf("%s: the model is shown %v, want %v. The chat saw %v. The request:%s", what, got, wanted, s.seen, all)
		}
	}
	only := func(list []string, kinds string) []string {
		// A message that has a turn of its own ahead need not be there yet.
		return slices.DeleteFunc(slices.Clone(list), func(tag string) bool {
			return !strings.Contains(kinds, tag[1:2]) || slices.Contains(s.waiting, tag) || slices.Contains(s.joined, tag)
		})
	}
	want("what people wrote", only(shown, "mhe"), only(s.seen, "mhe"))
	want("what the chat was sent", only(shown, "ahe"), s.sent)
	want("what is marked", marked, s.unseen)
	want("the last message", tagPattern.FindAllString(all[strings.LastIndex(all, "\n"):], -1), []string{s.running.tag})
	// An answer may come before a message that waited behind it, but not after a message that came later.
	for i, tag := range s.seen {
		for _, later := range s.seen[i+1:] {
			if tag[1] == 'a' && slices.Contains(shown[:slices.Index(shown, tag)], later) {
				s.t.Fatalf("%s is shown before %s. The chat saw %v. The request:%s", later, tag, s.seen, all)
			}
		}
	}
	if marks := strings.Count(all, "This turn was stopped"); marks != len(s.stopped) {
		s.t.Fatalf("%d turns are marked as stopped, want %v. The request:%s", marks, s.stopped, all)
	}
}

func TestTheModelIsShownWhatTheChatSaw(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			h, bot, server := withModel(t, "openai")
			setLimits(h, object{"runs_per_sender_per_minute": 1000})
			s := &story{t: t, random: rand.New(rand.NewPCG(seed, 1)), h: h, bot: bot, asked: make(chan question, 1), automatic: true, runOf: map[string]string{}}
			server.Respond(func(r modeltest.Request) modeltest.Step {
				q := question{Request: r, answer: make(chan modeltest.Step, 1)}
				s.asked <- q
				select {
				case step := <-q.answer:
					return step
				case <-r.Done:
					return modeltest.Say("too late")
				}
			})
			for range 100 {
				s.step()
			}
		})
	}
}
