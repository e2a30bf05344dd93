package sandbox

import (
	"errors"
	"strings"
	"testing"
	"time"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

func reportOf(err error) string {
	if crash, ok := errors.AsType[*GuestError](err); ok {
		return crash.Report
	}
	return ""
}

// complaining returns a guest that writes a text to stderr, and then runs the ending.
func complaining(text string, ending []byte) []byte {
	m := w.Connector(w.Seq(w.Const(0, 16), w.Store, w.Const(4, int32(len(text))), w.Store, w.Const(2, 0, 1, 8), w.Call(0), w.Drop, ending), fdWrite)
	m.Data = []w.Data{{Offset: 16, Bytes: []byte(text)}}
	return m.Bytes()
}

func TestWhatBelongsToACrash(t *testing.T) {
	t.Parallel()
	e := newEngine(t, Config{})
	const rust = "thread '<unnamed>' (1) panicked at src/lib.rs:4:5:\nno such room"
	for name, test := range map[string]struct {
		printed, report string
		logged          int
	}{
		"a known start":        {"working\n" + rust + "\n", rust, 1},
		"an unknown language":  {strings.Repeat("a\n", 12) + "unended", strings.Repeat("a\n", maxLastWords-1) + "unended", 3},
		"beyond the limits":    {strings.Repeat("a\n", 2*MaxOutputLines) + "panic: late\n", "panic: late", MaxOutputLines + 1},
		"a crash without end":  {"panic: a\n" + strings.Repeat("a\n", 1000), "panic: a" + strings.Repeat("\na", maxCrashLines-1), 0},
		"a terminal's control": {"panic: \x1b[2J\n", "panic: \ufffd[2J", 0},
	} {
		var log transcript
		_, err := ask(t.Context(), load(t, e, complaining(test.printed, w.Unreachable), generous).NewPool(log.add), "", nil)
		if !strings.HasPrefix(reportOf(err), test.report+"\n"+stackHeading+"\n\t.bh_call(") || len(log.lines) != test.logged {
			t.Errorf("%s: %d lines were logged, and the report is %q", name, len(log.lines), reportOf(err))
		}
	}

	var log transcript
	wantReply(t, load(t, e, complaining("one\npanic: recovered\ntwo", noReply), generous).NewPool(log.add), "", nil, "")
	if log.String() != "one\npanic: recovered\ntwo" {
		t.Errorf("a call that succeeded logged %q", log.String())
	}
}

func TestALimitReportsWhereTheGuestWas(t *testing.T) {
	t.Parallel()
	looping := load(t, newEngine(t, Config{}), complaining("looping\n", w.Seq(w.Loop(w.Const(1), w.BrIf(0)), noReply)), Limits{Execution: time.Millisecond})
	_, err := ask(t.Context(), looping.NewPool(nil), "", nil)
	wantError[*GuestError](t, err, "execution time")
	if report := reportOf(err); !strings.HasPrefix(report, "looping\n"+stackHeading) || !strings.Contains(report, ".bh_call(") || strings.Contains(report, "goroutine") {
		t.Errorf("the report is %q", report)
	}
}
