package sandbox

import (
	"bytes"
	"strings"
	"unicode"
)

// Limits on one call's output. A Go panic prints at most 100 frames of two lines each.
const (
	maxOutputBytes = 64 << 10
	maxOutputLines = 500
	maxLineBytes   = 4 << 10

	outputCut    = "(further output of this call was dropped)"
	stackHeading = "wasm stack trace:"
)

// printed counts one call's output, on both streams.
type printed struct {
	bytes, lines int
	cut          bool
}

// stream is a guest's stdout or stderr. It truncates a long line instead of splitting it, and drops
// all output beyond the call's limits.
type stream struct {
	owner *instance
	line  []byte
}

func (s *stream) Write(data []byte) (int, error) {
	p := &s.owner.call.printed
	for rest := data; len(rest) > 0 && !p.cut; {
		if p.bytes >= maxOutputBytes || p.lines >= maxOutputLines {
			p.cut = true
			s.flush()
			s.owner.pool.output(outputCut)
			break
		}
		part, _, ended := bytes.Cut(rest[:min(len(rest), maxOutputBytes-p.bytes)], []byte("\n"))
		s.line = append(s.line, part[:min(len(part), maxLineBytes-len(s.line))]...)
		taken := len(part)
		if ended {
			taken++
			s.flush()
		}
		p.bytes += taken
		rest = rest[taken:]
	}
	return len(data), nil
}

func (s *stream) flush() {
	if line := bytes.TrimSuffix(s.line, []byte("\r")); len(line) > 0 {
		s.owner.call.printed.lines++
		s.owner.pool.output(cleanLine(string(line)))
	}
	s.line = s.line[:0]
}

// printStack logs a trap's frames, of which wazero gives about 30.
func (in *instance) printStack(stack string) {
	const maxLines = 40
	lines := strings.SplitN(stack, "\n", maxLines+1)
	for _, line := range lines[:min(len(lines), maxLines)] {
		if line != "" {
			in.pool.output(printable(line, 200))
		}
	}
}

// cleanLine replaces invalid UTF-8 and control characters, which could affect a terminal.
func cleanLine(line string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, line)
}
