package driver

import (
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
)

// maxCrashEntry has room for a message and about 60 of Go's frames.
const maxCrashEntry = 8 << 10

// log writes a redacted line of the host's to the connection's log. Lines over the rate limit are dropped, and a line
// that keeps coming is folded. A line about a crash is dropped too, since logCrash has written the crash's one entry.
func (d *Driver) log(level slog.Level, format string, args ...any) {
	aboutCrash := slices.ContainsFunc(args, func(arg any) bool {
		err, _ := arg.(error)
		return isCrash(err)
	})
	if aboutCrash {
		return
	}
	line := d.sanitize(fault.Sprintf(format, args...))
	if level > slog.LevelDebug {
		note, due := d.repeats.line(line, time.Now())
		if !due {
			return
		}
		line += note
	}
	if d.logLimiter.Allow() {
		d.store.Log(level, line)
	}
}

// goFrame matches the two lines of a frame in Go's stack trace. Its function and its place are worth keeping.
var goFrame = regexp.MustCompile(`(?m)^(.+?)(?:(\()[^()\n]*(\)))?\n\t(.+\.(?:go|s):\d+).*$`)

// logCrash writes one entry for a call that crashed, with the guest's message and stack. It ignores other errors.
// What else the guest has logged does not count against it.
func (d *Driver) logCrash(op abi.Op, err error) {
	crash, ok := errors.AsType[*sandbox.GuestError](err)
	if !ok {
		return
	}
	heading := d.sanitize(fault.Sprintf("%s: %v", op, err))
	report := truncate(goFrame.ReplaceAllString(d.redactText(crash.Report), "$1$2$3  $4"), maxCrashEntry)
	if note, due := d.repeats.crash(heading+report, time.Now()); due {
		d.store.Log(slog.LevelError, indented(heading+note+"\n"+report))
	}
}

// indented cleans a guest's text, and indents every line but the first, so that none can pass for another entry.
func indented(text string) string {
	lines := strings.Split(strings.TrimRight(text, "\r\n"), "\n")
	for i, line := range lines {
		lines[i] = sandbox.CleanLine(strings.TrimSuffix(line, "\r"))
	}
	return strings.Join(lines, "\n  ")
}

// printedLevel finds the level in a line of slog's own handlers: the default one, the text one and the JSON one.
var printedLevel = regexp.MustCompile(`^(?:\d{4}/\d\d/\d\d \d\d:\d\d:\d\d |(?:time=\S+ )?level=|\{(?:"time":"[^"]*",)?"level":")(DEBUG|INFO|WARN|ERROR)\b`)

var levels = map[string]slog.Level{"debug": slog.LevelDebug, "": slog.LevelInfo, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

// logOutput takes a line that the guest has printed.
func (d *Driver) logOutput(line string) {
	level := slog.LevelInfo
	if match := printedLevel.FindStringSubmatch(line); match != nil {
		level = levels[strings.ToLower(match[1])]
	}
	d.logGuest(level, line)
}

// logGuest writes a text of the guest's, unless it is over the rate limit or folded.
func (d *Driver) logGuest(level slog.Level, text string) {
	if note, due := d.repeats.output(text, time.Now()); due && d.logLimiter.Allow() {
		d.store.Log(level, truncate(indented(d.sanitize(text)), maxLogLine)+note)
	}
}

// logBudget counts the entries that the guest has written in one call.
type logBudget struct {
	bytes, entries int
	cut            bool
}

// write serves the host call "log". An entry over a limit is dropped, which is no error.
func (used *logBudget) write(d *Driver, args []byte) (struct{}, error) {
	var entry abi.LogEntry
	if err := decodeArgs(args, &entry); err != nil {
		return struct{}{}, err
	}
	level, known := levels[entry.Level]
	if !known {
		return struct{}{}, abi.Errorf(abi.CodeInvalid, `the level must be "debug", "info", "warn" or "error", not %.20q`, entry.Level)
	}
	if used.cut {
		return struct{}{}, nil
	}
	if used.cut = used.bytes >= sandbox.MaxOutputBytes || used.entries >= sandbox.MaxOutputLines; used.cut {
		level, entry.Text = slog.LevelInfo, sandbox.OutputCut
	}
	used.bytes, used.entries = used.bytes+min(len(entry.Text), maxLogLine), used.entries+1
	d.logGuest(level, entry.Text)
	return struct{}{}, nil
}
