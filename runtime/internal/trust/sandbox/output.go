package sandbox

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Limits on one call's output.
const (
	MaxOutputBytes = 64 << 10
	MaxOutputLines = 500
	maxLineBytes   = 4 << 10

	// Beyond those limits, stderr is still searched for the start of a crash, up to maxSearched bytes.
	maxSearched = 1 << 20
	// A Go panic prints at most 100 frames of two lines each.
	maxCrashLines = 250
	// maxLastWords is how many lines of stderr belong to a crash whose start is not recognized.
	maxLastWords = 10
	// maxFrames is above the 30 that wazero gives.
	maxFrames = 40

	// OutputCut takes the place of a call's output beyond its limits.
	OutputCut    = "(further output of this call was dropped)"
	stackHeading = "wasm stack trace:"
)

// crashStart matches the first line that the runtimes of Go, Rust, Zig, C and AssemblyScript print as they give up.
var crashStart = regexp.MustCompile(`^(panic: |fatal error: |runtime: |thread .*panic|panicked at |Assertion failed|abort: )`)

// printed is one call's output, on both streams.
type printed struct {
	bytes, lines, searched int
	cut                    bool
	// held has the latest lines of stderr, which belong to the crash if one follows. They become ordinary output
	// once the guest makes a host call, writes to stdout or returns.
	held []string
	// crashing is set if held starts with the first line of a crash.
	crashing bool
}

// stream is a guest's stdout or stderr. It truncates a long line instead of splitting it.
type stream struct {
	owner *instance
	line  []byte
}

func (s *stream) Write(data []byte) (int, error) {
	p, isStderr := &s.owner.call.printed, s == &s.owner.stderr
	for rest := data; len(rest) > 0 && (isStderr || !p.cut); {
		if p.searched >= maxSearched {
			s.flush()
			s.owner.releaseHeld()
			s.owner.cutOutput()
			break
		}
		part, _, ended := bytes.Cut(rest[:min(len(rest), maxSearched-p.searched)], []byte("\n"))
		s.line = append(s.line, part[:min(len(part), maxLineBytes-len(s.line))]...)
		taken := len(part)
		if ended {
			taken++
			s.flush()
		}
		p.searched += taken
		rest = rest[taken:]
	}
	return len(data), nil
}

func (s *stream) flush() {
	if line := bytes.TrimSuffix(s.line, []byte("\r")); len(line) > 0 && s == &s.owner.stderr {
		s.owner.hold(CleanLine(string(line)))
	} else if len(line) > 0 {
		s.owner.releaseHeld()
		s.owner.print(CleanLine(string(line)))
	}
	s.line = s.line[:0]
}

// print passes a line to the pool's output, within the call's limits.
func (in *instance) print(line string) {
	p := &in.call.printed
	if p.bytes >= MaxOutputBytes || p.lines >= MaxOutputLines {
		in.cutOutput()
	} else if !p.cut {
		p.bytes, p.lines = p.bytes+len(line)+1, p.lines+1
		in.pool.output(line)
	}
}

func (in *instance) cutOutput() {
	if p := &in.call.printed; !p.cut {
		p.cut = true
		in.pool.output(OutputCut)
	}
}

func (in *instance) hold(line string) {
	p := &in.call.printed
	switch {
	case p.crashing && len(p.held) == maxCrashLines:
		return
	case p.crashing:
	case crashStart.MatchString(line):
		in.releaseHeld()
		p.crashing = true
	case len(p.held) == maxLastWords:
		in.print(p.held[0])
		p.held = p.held[1:]
	}
	p.held = append(p.held, line)
}

func (in *instance) releaseHeld() {
	p := &in.call.printed
	for _, line := range p.held {
		in.print(line)
	}
	p.held, p.crashing = nil, false
}

// crashReport takes the held lines, and adds wazero's stack unless Go has printed a better one.
func (in *instance) crashReport(fromWazero error) string {
	lines := in.call.printed.held
	in.call.printed.held = nil
	hasStack := slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "goroutine ") })
	if fromWazero != nil && !hasStack {
		if _, stack, found := strings.Cut(fromWazero.Error(), "\n"+stackHeading+"\n"); found {
			stack, _, _ = strings.Cut(stack, "\n\n") // the host's own stack may follow
			frames := strings.SplitN(stack, "\n", maxFrames+1)
			lines = append(lines, stackHeading)
			for _, frame := range frames[:min(len(frames), maxFrames)] {
				lines = append(lines, printable(frame, 200))
			}
		}
	}
	return strings.Join(lines, "\n")
}

// CleanLine replaces invalid UTF-8 and control characters, which could affect a terminal.
func CleanLine(line string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, line)
}
