package driver

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestADayOfRetriesFitsInTheLog(t *testing.T) {
	var r repeats
	written, counted, now := 0, 0, time.Now()
	const tries = 24 * 3600 / 5
	for try := range tries {
		now = now.Add(5 * time.Second)
		note, due := r.crash(fmt.Sprintf("panic: index out of range [%d] at (%#x)\nmain.f  main.go:7", try, try), now)
		if due {
			more := 0
			_, _ = fmt.Sscanf(note, " (and %d more", &more) // the first has no note
			written, counted = written+1, counted+1+more
		}
		if _, due := r.output(now.Format("2006/01/02 15:04:05")+" INFO handling", now); due {
			written++
		}
		if _, due := r.line("running", now); due {
			written++
		}
	}
	if written > 100 || counted < tries-3600/5 || counted > tries {
		t.Errorf("%d entries were written, which count %d of %d crashes", written, counted, tries)
	}
	if _, due := r.crash("panic: index out of range [1] at (0x1)\nmain.f  main.go:8", now); !due {
		t.Error("a crash in another line was folded")
	}
	if note, due := r.line("running", now.Add(forgetAfter+time.Second)); !due || !strings.Contains(note, "more like it") {
		t.Errorf("after a quiet time: %q, %v", note, due)
	}
}

func TestWhatAHealthyGuestLogsIsNotFolded(t *testing.T) {
	var r repeats
	for range 2 * freeLines {
		if _, due := r.output("received a message", time.Now()); !due {
			t.Fatal("it was folded")
		}
	}
}

func TestDifferentLinesAndCrashesAreBounded(t *testing.T) {
	var r repeats
	written, now := 0, time.Now()
	for i := range 4 * maxRemembered {
		r.line("again", now)
		if _, due := r.line(fmt.Sprint(i), now); !due || len(r.seen) > maxRemembered {
			t.Fatalf("line %d: due is %v, with %d remembered", i, due, len(r.seen))
		}
		if _, due := r.crash(strings.Repeat("a", i), now); due {
			written++
		}
	}
	if _, due := r.line("again", now); due || written != crashBurst {
		t.Errorf("the repeated line is due: %v; %d crashes were written", due, written)
	}
}
