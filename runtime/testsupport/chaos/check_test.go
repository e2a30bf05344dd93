package chaos

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// history is what a run recorded. A message's text is the name of its stream, a space, and its number in that stream.
type history struct {
	// acknowledged has the incoming messages that got 2xx, or that a poll confirmed. stored is the inbox, in order.
	acknowledged, stored []string
	// accepted has the outgoing messages that got 202, and delivered those that reached the platform, in order.
	accepted, delivered []string
	// outbox has the status of each outbox entry with that text.
	outbox map[string][]string
	// stale counts the writes of state by a replica while another held the lease.
	stale int
	chats []chat
}

// chat is one of the agent's conversations.
type chat struct {
	asked []question
	// replies is the chat's part of the outbox, and heard what reached the platform. Both are in order.
	replies []reply
	heard   []string
	// acts counts the reminders that were set.
	acts int
}

// reply is an answer, which names its questions, or a notice from the host, which names none.
type reply struct {
	Text, Status string
	Notice       bool
}

func answerTo(text string) string { return "answer to " + text }

// check pairs questions with replies by their order, and so relies on none of the host's own records of a turn.
func (c chat) check(require func(holds bool, rule, text string)) {
	first := c.asked[0].text
	require(c.acts <= 1, "acted twice", first)
	open := c.asked
	for i, r := range c.replies {
		if len(open) == 0 {
			require(false, "more than one answer or notice", first)
			break
		}
		count := len(questionPattern.FindAllString(r.Text, -1))
		if r.Notice {
			// A notice stands for the questions up to the next answer's.
			count = slices.IndexFunc(open, func(q question) bool {
				return i+1 < len(c.replies) && strings.HasPrefix(c.replies[i+1].Text, answerTo(q.text))
			})
			if count < 0 {
				count = len(open)
			}
		}
		turn := open[:min(max(count, 1), len(open))]
		var texts []string
		for _, q := range turn {
			texts = append(texts, q.text)
		}
		acts := slices.ContainsFunc(turn, func(q question) bool { return q.acts })
		require(r.Notice || r.Text == answerTo(strings.Join(texts, ", ")), "answered out of turn", turn[0].text)
		require(!r.Notice || acts, "not run again, though it had changed nothing", turn[0].text)
		require(r.Notice || !acts || c.acts > 0, "answered without its act", turn[0].text)
		open = open[len(turn):]
	}
	require(len(open) == 0, "neither answer nor notice", first)
	statuses := map[string]int{}
	for _, r := range c.replies {
		statuses[r.Status]++
	}
	require(statuses["queued"] == 0 && statuses["sent"] <= len(c.heard) && len(c.heard) <= statuses["sent"]+statuses["unknown"], "heard other than recorded", first)
}

func count(texts []string) map[string]int {
	counts := map[string]int{}
	for _, text := range texts {
		counts[text]++
	}
	return counts
}

// check returns the texts that break each rule.
func (h history) check() map[string][]string {
	broken := map[string][]string{}
	require := func(holds bool, rule, text string) {
		if !holds {
			broken[rule] = append(broken[rule], text)
		}
	}
	stored, delivered := count(h.stored), count(h.delivered)
	for _, text := range h.acknowledged {
		require(stored[text] > 0, "lost", text)
	}
	for text, times := range stored {
		require(times == 1, "stored twice", text)
	}
	for _, text := range h.accepted {
		require(len(h.outbox[text]) == 1, "not queued exactly once", text)
		status := strings.Join(h.outbox[text], "")
		require(delivered[text] <= 1, "sent twice", text)
		require(status == "unknown" || status == "sent" && delivered[text] > 0 || status == "failed" && delivered[text] == 0, "wrong or unfinished status", text)
	}
	for _, texts := range [][]string{h.stored, h.delivered} {
		last := map[string]int{}
		for _, text := range texts {
			var stream string
			var number int
			_, err := fmt.Sscan(text, &stream, &number)
			require(err == nil && number >= last[stream], "out of order", text)
			last[stream] = number
		}
	}
	for _, c := range h.chats {
		c.check(require)
	}
	require(h.stale == 0, "committed without the lease", fmt.Sprint(h.stale, " times"))
	return broken
}

func TestTheCheckerSeesEachKindOfBreach(t *testing.T) {
	sent := func(statuses ...string) map[string][]string { return map[string][]string{"a 1": statuses} }
	reads, acts := question{"q 1", false}, question{"q 2", true}
	answer := func(q question) reply { return reply{Text: answerTo(q.text), Status: "unknown"} }
	notice := reply{Status: "unknown", Notice: true}
	asked := func(q question, acts int, replies ...reply) history {
		return history{chats: []chat{{asked: []question{q}, replies: replies, acts: acts}}}
	}
	for rule, h := range map[string]history{
		"neither answer nor notice":                    asked(reads, 0),
		"more than one answer or notice":               asked(acts, 1, notice, answer(acts)),
		"answered out of turn":                         asked(reads, 0, answer(acts)),
		"acted twice":                                  asked(acts, 2, answer(acts)),
		"answered without its act":                     asked(acts, 0, answer(acts)),
		"not run again, though it had changed nothing": asked(reads, 0, notice),
		"heard other than recorded":                    asked(reads, 0, reply{Text: answerTo(reads.text), Status: "sent"}),

		"lost":                        {acknowledged: []string{"a 1", "a 2"}, stored: []string{"a 2"}},
		"stored twice":                {stored: []string{"a 1", "a 1"}},
		"out of order":                {stored: []string{"a 2", "b 1", "a 1"}},
		"sent twice":                  {accepted: []string{"a 1"}, outbox: sent("sent"), delivered: []string{"a 1", "a 1"}},
		"wrong or unfinished status":  {accepted: []string{"a 1"}, outbox: sent("failed"), delivered: []string{"a 1"}},
		"not queued exactly once":     {accepted: []string{"a 1"}, outbox: sent("unknown", "")},
		"committed without the lease": {stale: 1},
	} {
		if broken := h.check(); len(broken) != 1 || broken[rule] == nil {
			t.Errorf("%s: got %v", rule, broken)
		}
	}
}
