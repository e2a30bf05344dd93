package main

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode/utf16"
)

func (e entity) fits(units []uint16) bool {
	return e.Offset >= 0 && e.Length > 0 && e.Length <= len(units)-e.Offset
}

func (e entity) isQuotation() bool {
	return e.Type == "blockquote" || e.Type == "expandable_blockquote"
}

// quotedAt reports whether an offset is within a block quotation.
func quotedAt(entities []entity, offset int) bool {
	return slices.ContainsFunc(entities, func(e entity) bool { return e.isQuotation() && e.Offset <= offset && offset-e.Offset < e.Length })
}

func mentions(text string, entities []entity, bot user) bool {
	if len(entities) == 0 {
		return false
	}
	units := utf16.Encode([]rune(text))
	return slices.ContainsFunc(entities, func(e entity) bool {
		byName := e.Type == "mention" && e.fits(units) && strings.EqualFold(string(utf16.Decode(units[e.Offset:][:e.Length])), "@"+bot.Username)
		byID := e.Type == "text_mention" && e.fits(units) && e.User.ID == bot.ID
		return (byName || byID) && !quotedAt(entities, e.Offset)
	})
}

// marks returns the Markdown that goes around an entity's text. Emphasis has none, since the words mean the same
// without it.
func (e entity) marks() (before, after string) {
	switch e.Type {
	case "text_link", "url":
		if e.URL != "" {
			return "[", "](" + e.URL + ")"
		}
	case "text_mention":
		return "[", "](tg://user?id=" + decimal(e.User.ID) + ")"
	case "date_time":
		return "", " (" + time.Unix(e.Time, 0).UTC().Format(time.RFC3339) + ")"
	case "code":
		return "`", "`"
	case "pre":
		return "```" + e.Language + "\n", "\n```"
	case "strikethrough":
		return "~~", "~~"
	case "spoiler":
		return "||", "||"
	case "blockquote", "expandable_blockquote":
		return "> ", ""
	}
	return "", ""
}

// insertion is a mark and its offset. Those with the same offset are written by rank.
type insertion struct {
	at, rank int
	mark     string
}

// marked returns a text with its entities written as Markdown.
func marked(text string, entities []entity) string {
	if len(entities) == 0 {
		return text
	}
	units := utf16.Encode([]rune(text))
	var out strings.Builder
	written := 0
	for _, next := range insertions(units, entities) {
		out.WriteString(string(utf16.Decode(units[written:next.at])) + next.mark)
		written = next.at
	}
	return out.String() + string(utf16.Decode(units[written:]))
}

func insertions(units []uint16, entities []entity) (all []insertion) {
	// An outer entity comes before those within it. It opens first and closes last.
	slices.SortStableFunc(entities, func(a, b entity) int { return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(b.Length, a.Length)) })
	for i, e := range entities {
		before, after := e.marks()
		if before+after == "" || !e.fits(units) {
			continue
		}
		end := e.Offset + e.Length
		// Telegram shows a block on lines of its own, even if the text has no line break there.
		if e.isQuotation() || e.Type == "pre" {
			if e.Offset > 0 && units[e.Offset-1] != '\n' {
				before = "\n" + before
			}
			if end < len(units) && units[end] != '\n' {
				after += "\n"
			}
		}
		all = append(all, insertion{e.Offset, i + 1, before}, insertion{end, -i - 1, after})
		for at := e.Offset + 1; e.isQuotation() && at < end; at++ {
			if units[at-1] == '\n' {
				all = append(all, insertion{at, 0, "> "})
			}
		}
	}
	slices.SortFunc(all, func(a, b insertion) int { return cmp.Or(a.at-b.at, a.rank-b.rank) })
	return all
}
