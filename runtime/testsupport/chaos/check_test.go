package chaos

import (
	"fmt"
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
	require(h.stale == 0, "committed without the lease", fmt.Sprint(h.stale, " times"))
	return broken
}

func TestTheCheckerSeesEachKindOfBreach(t *testing.T) {
	sent := func(statuses ...string) map[string][]string { return map[string][]string{"a 1": statuses} }
	for rule, h := range map[string]history{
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
