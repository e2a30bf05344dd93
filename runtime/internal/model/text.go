package model

import "strings"

// thinkTags enclose the reasoning of a model whose server does not separate it from the answer.
var thinkTags = [][2]string{{"<think>", "</think>"}, {"<thinking>", "</thinking>"}, {"<thought>", "</thought>"}, {"[THINK]", "[/THINK]"}}

const whitespace = " \t\r\n\v\f\u00a0\u200b\u3000\ufeff"

// answerText collects an answer's text and shows it as it arrives, without the tagged reasoning that it may begin with.
// A tag after the first word of the answer is the answer's own text.
type answerText struct {
	show    func(delta string)
	restart func()
	hold    bool // show nothing before release
	// mayBeReasoning holds the text back too, unless reasoning comes in another way.
	mayBeReasoning bool

	text       strings.Builder
	shownBytes int
	// Until the answer has begun, indent is its leading whitespace, and undecided is what may be part of a tag.
	indent     strings.Builder
	undecided  string
	closingTag string // set inside reasoning
	reasoned   bool   // reasoning has come in tags, or apart from the text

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
	if t.newParagraph = false; !t.hold && (!t.mayBeReasoning || t.reasoned) {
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
func (t *answerText) withdraw() {
	if t.shownBytes > 0 && t.restart != nil {
		t.restart()
	}
	t.shownBytes = 0
}

// replace changes the text of an answer that has ended.
func (t *answerText) replace(text string) {
	t.withdraw()
	t.text.Reset()
	t.text.WriteString(text)
}
