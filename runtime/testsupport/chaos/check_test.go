package chaos

import (
	"fmt"
	"strings"
	"testing"
)

// history is what was recorded. A text is the name of its line, a space, and its number in that line.
type history struct {
	// acknowledged were answered with 2xx, or confirmed to the platform. stored is the inbox, in order.
	acknowledged, stored []string
	// accepted got 202. outbox has each entry's status, and delivered is what reached the platform, in order.
	accepted, delivered []string
	outbox              map[string][]string
	// stale counts state that a replica wrote while another held the lease.
	stale int
}

func count(texts []string) map[string]int {
	counts := map[string]int{}
	for _, text := range texts {
		counts[text]++
	}
	return counts
}

// check returns the texts that break each promise.
func (h history) check() map[string][]string {
	broken := map[string][]string{}
	require := func(holds bool, promise, text string) {
		if !holds {
			broken[promise] = append(broken[promise], text)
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
		require(status == "unknown" || status == "sent" && delivered[text] > 0 || status == "failed" && delivered[text] == 0, "untrue or open status", text)
	}
	for _, texts := range [][]string{h.stored, h.delivered} {
		last := map[string]int{}
		for _, text := range texts {
			var line string
			var number int
			_, err := fmt.Sscan(text, &line, &number)
			require(err == nil && number >= last[line], "out of order", text)
			last[line] = number
		}
	}
	require(h.stale == 0, "committed without the lease", fmt.Sprint(h.stale, " times"))
	return broken
}

func TestTheCheckerSeesEachKindOfBreach(t *testing.T) {
	sent := func(statuses ...string) map[string][]string { return map[string][]string{"a 1": statuses} }
	for promise, h := range map[string]history{
		"lost":                        {acknowledged: []string{"a 1", "a 2"}, stored: []string{"a 2"}},
		"stored twice":                {stored: []string{"a 1", "a 1"}},
		"out of order":                {stored: []string{"a 2", "b 1", "a 1"}},
		"sent twice":                  {accepted: []string{"a 1"}, outbox: sent("sent"), delivered: []string{"a 1", "a 1"}},
		"untrue or open status":       {accepted: []string{"a 1"}, outbox: sent("failed"), delivered: []string{"a 1"}},
		"not queued exactly once":     {accepted: []string{"a 1"}, outbox: sent("unknown", "")},
		"committed without the lease": {stale: 1},
	} {
		if broken := h.check(); len(broken) != 1 || broken[promise] == nil {
			t.Errorf("%s: got %v", promise, broken)
		}
	}
}
