package model

import "strings"

// thinkTags enclose the reasoning of a model whose server does not separate it from the answer.
var thinkTags = [][2]string{{"<think>", "</think>"}, {"<thinking>", "</thinking>"}, {"<thought>", "</thought>"}, {"[THINK]", "[/THINK]"}}

const whitespace = " \t\r\n"

// answerText collects an answer's text and shows it as it arrives, without the tagged reasoning that it may begin with.
// A tag after the first word of the answer is the answer's own text.
type answerText struct {
	show func(delta string)
	hold bool // show nothing before release

	text       strings.Builder
	shownBytes int
	// Until the answer has begun, indent is its leading whitespace, and undecided is what may be part of a tag.
	indent     strings.Builder
	undecided  string
	closingTag string // set inside reasoning
	reasoned   bool

	blockStart   int
	newParagraph bool
}

func (t *answerText) String() string { return t.text.String() }

func (t *answerText) shown() string { return t.String()[:t.shownBytes] }

func (t *answerText) write(delta string) {
	if t.text.Len() == 0 {
		delta = t.skipReasoning(delta)
	}
	t.add(delta)
}

func (t *answerText) add(delta string) {
	if delta == "" {
		return
	}
	if t.text.Len() == 0 && !t.reasoned {
		t.text.WriteString(t.indent.String())
	} else if t.text.Len() > 0 && t.newParagraph {
		t.text.WriteString("\n\n")
		t.blockStart = t.text.Len()
	}
	t.text.WriteString(delta)
	if t.newParagraph = false; !t.hold {
		t.release()
	}
}

// skipReasoning returns the part of delta that is certain to be the answer.
func (t *answerText) skipReasoning(delta string) string {
	rest := t.undecided + delta
	t.undecided = ""
scan:
	for {
		if t.closingTag != "" {
			_, after, closed := strings.Cut(rest, t.closingTag)
			if !closed {
				t.undecided = rest[max(len(rest)-len(t.closingTag), 0):]
				return ""
			}
			rest, t.closingTag = after, ""
		}
		trimmed := strings.TrimLeft(rest, whitespace)
		t.indent.WriteString(rest[:len(rest)-len(trimmed)])
		for _, tag := range thinkTags {
			if inside, opened := strings.CutPrefix(trimmed, tag[0]); opened {
				rest, t.closingTag, t.reasoned = inside, tag[1], true
				continue scan
			} else if strings.HasPrefix(tag[0], trimmed) {
				t.undecided = trimmed
				return ""
			}
		}
		return trimmed
	}
}

// flush adds text that looked like the start of a tag, but was not.
func (t *answerText) flush() {
	if t.closingTag == "" {
		t.add(t.undecided)
		t.undecided = ""
	}
}

// endBlock returns where the text that was written since the last block lies.
func (t *answerText) endBlock() part {
	t.flush()
	block := part{Kind: textPart, Start: t.blockStart, End: t.text.Len()}
	t.blockStart = block.End
	return block
}

// release shows all that has not been shown.
func (t *answerText) release() {
	delta := t.String()[t.shownBytes:]
	if t.shownBytes = t.text.Len(); delta != "" && t.show != nil {
		t.show(delta)
	}
}

// withdraw takes back what was shown.
func (t *answerText) withdraw(restart func()) {
	if t.shownBytes > 0 && restart != nil {
		restart()
	}
	t.shownBytes = 0
}

// dropUntaggedThinking handles a chat template that opens <think> in the prompt, so that the answer has only the
// closing tag, on a line of its own. That cannot be known in advance, so the reasoning may have been shown.
func (t *answerText) dropUntaggedThinking(restart func()) bool {
	before, after, found := strings.Cut(t.String()+"\n", "\n</think>\n")
	if !found || t.reasoned || strings.Contains(before, "<think>") || strings.Count(before, "```")%2 == 1 {
		return false
	}
	t.withdraw(restart)
	t.text.Reset()
	t.text.WriteString(strings.TrimLeft(strings.TrimSuffix(after, "\n"), whitespace))
	return true
}
