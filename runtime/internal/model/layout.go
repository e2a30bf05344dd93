package model

import (
	"hash/crc32"
	"slices"
)

// The values of part.Kind. They are stored with transcripts.
const (
	thoughtPart = "thought"
	textPart    = "text"
	callPart    = "call"
)

// part is the place of one block in an answer. It holds no content, so what is replayed is always the message as it
// is now. Thoughts and calls are taken in their order.
type part struct {
	Kind  string `json:"kind"`
	Start int    `json:"start,omitempty"` // of a text, in Message.Text
	End   int    `json:"end,omitempty"`
	ID    string `json:"id,omitempty"`    // the Responses API's id of the item
	Phase string `json:"phase,omitempty"` // the Responses API's label of a text
}

// block is a part with its content.
type block struct {
	part
	thought thought
	text    string
	call    Call
}

// plainLayout reports whether a layout is what defaultLayout gives: thoughts, one text, and calls.
func plainLayout(layout []part) bool {
	for i, p := range layout {
		first := i == 0 || layout[i-1].Kind == thoughtPart
		if p.Phase != "" || p.Kind != callPart && !first || p.ID != "" && layout[0].Kind == thoughtPart {
			return false
		}
	}
	return true
}

func (e entry) defaultLayout() []part {
	return slices.Concat(slices.Repeat([]part{{Kind: thoughtPart}}, len(e.reasoning.Thoughts)), []part{{Kind: textPart, End: len(e.Text)}})
}

// blocks returns an assistant's message in the order in which the model wrote it. A mark before the text joins the
// first text block. After any other change, that block has the whole text.
func (e entry) blocks() []block {
	layout, mark, intact := e.reasoning.Layout, len(e.Text)-e.reasoning.TextBytes, true
	if layout == nil {
		layout, mark = e.defaultLayout(), 0
	} else {
		intact = mark >= 0 && mark <= len(e.Text) && crc32.ChecksumIEEE([]byte(e.Text[mark:])) == e.reasoning.TextSum
		layout = withText(layout)
	}
	var blocks []block
	thoughts, calls, texts := e.reasoning.Thoughts, e.Calls, 0
	for _, p := range layout {
		b := block{part: p}
		switch {
		case p.Kind == thoughtPart && len(thoughts) > 0:
			if texts > 0 && (mark != 0 || !intact) && e.reasoning.Prefix != "" {
				continue // its signature covers the text as it was
			}
			b.thought, thoughts = thoughts[0], thoughts[1:]
		case p.Kind == callPart && len(calls) > 0:
			b.call, calls = calls[0], calls[1:]
		case p.Kind == textPart:
			b.text = p.textIn(e.Text, mark, intact, texts == 0)
			if texts++; blank(b.text) {
				continue
			}
		default:
			continue
		}
		blocks = append(blocks, b)
	}
	for _, call := range calls {
		blocks = append(blocks, block{part: part{Kind: callPart}, call: call})
	}
	// No API takes reasoning that nothing follows, as in an answer that was cut short.
	for len(blocks) > 0 && blocks[len(blocks)-1].Kind == thoughtPart {
		blocks = blocks[:len(blocks)-1]
	}
	return blocks
}

func (p part) textIn(text string, mark int, intact, first bool) string {
	intact = intact && 0 <= p.Start && p.Start <= p.End && p.End <= len(text)-mark
	switch {
	case intact && first:
		return text[:mark+p.End]
	case intact:
		return text[mark+p.Start : mark+p.End]
	case first:
		return text
	}
	return ""
}

// withText gives a layout that has no text a place for a mark, before its first call.
func withText(layout []part) []part {
	if slices.ContainsFunc(layout, func(p part) bool { return p.Kind == textPart }) {
		return layout
	}
	at := slices.IndexFunc(layout, func(p part) bool { return p.Kind == callPart })
	if at < 0 {
		at = len(layout)
	}
	return slices.Insert(slices.Clone(layout), at, part{Kind: textPart})
}
