package driver

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// freeLines is how often a line is written before it is folded. A crash is folded from its first repeat.
	freeLines = 5
	// A folded entry is written again after firstPause, and then after twice as long each time, up to longestPause.
	firstPause   = time.Minute
	longestPause = time.Hour
	// forgetAfter is above the longest backoff, so that what is retried is remembered.
	forgetAfter = 10 * time.Minute
	// maxRemembered bounds the memory. Further entries are written unfolded.
	maxRemembered = 256
	// crashBurst different crashes may be written at once, and then one a second.
	crashBurst = 20
)

// repeats keeps a failure that is retried from filling a connection's log. The zero value is ready for use.
type repeats struct {
	mu        sync.Mutex
	seen      map[[sha256.Size]byte]*repeat
	crashes   *rate.Limiter
	lastCrash time.Time
}

type repeat struct {
	written, skipped int
	lastSeen, dueAt  time.Time
	pause            time.Duration
}

// line reports whether a line is to be written now. The note says how often it was left out.
func (r *repeats) line(text string, now time.Time) (note string, due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.count(text, freeLines, now)
}

// Addresses, goroutine ids and indexes differ between two crashes of one cause. The number of a source line does not.
var varying = regexp.MustCompile(`(\.[a-z]+:\d+)|0x[0-9a-f]+|\d+`)

// output is line for what the guest logs. That is folded only while the guest keeps crashing, since it then says the
// same on each try. Otherwise the connector's author decides what is worth logging.
func (r *repeats) output(text string, now time.Time) (note string, due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.lastCrash) > forgetAfter {
		return "", true
	}
	return r.count(timestamp.ReplaceAllString(text[:min(len(text), maxLogLine)], ""), freeLines, now)
}

// timestamp matches the times that packages log and slog print.
var timestamp = regexp.MustCompile(`\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?`)

// crash is line for the entry of a crash.
func (r *repeats) crash(text string, now time.Time) (note string, due bool) {
	text = varying.ReplaceAllString(text, "$1")
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lastCrash = now; r.crashes == nil {
		r.crashes = rate.NewLimiter(1, crashBurst)
	}
	if r.crashes.TokensAt(now) < 1 {
		return "", false
	}
	note, due = r.count(text, 1, now)
	return note, due && r.crashes.AllowN(now, 1)
}

func (r *repeats) count(text string, free int, now time.Time) (note string, due bool) {
	key := sha256.Sum256([]byte(text))
	e := r.seen[key]
	if e == nil {
		if len(r.seen) == maxRemembered {
			maps.DeleteFunc(r.seen, func(_ [sha256.Size]byte, e *repeat) bool {
				return e.written == 1 && e.skipped == 0 || now.Sub(e.lastSeen) > forgetAfter
			})
		}
		if e = (&repeat{}); r.seen == nil {
			r.seen = map[[sha256.Size]byte]*repeat{}
		}
		if len(r.seen) < maxRemembered {
			r.seen[key] = e
		}
	} else if now.Sub(e.lastSeen) > forgetAfter {
		*e = repeat{skipped: e.skipped}
	}
	if e.lastSeen = now; now.Before(e.dueAt) {
		e.skipped++
		return "", false
	}
	if e.skipped > 0 {
		note = fmt.Sprintf(" (and %d more like it since it was last logged)", e.skipped)
	}
	if e.written, e.skipped = e.written+1, 0; e.written >= free {
		e.pause = min(max(2*e.pause, firstPause), longestPause)
		e.dueAt = now.Add(e.pause)
	}
	return note, true
}
