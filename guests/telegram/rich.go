package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// block is a rich message, one of its blocks, or an item of a list.
type block struct {
	Type   string  `json:"type"`
	Blocks []block `json:"blocks"`
	Items  []block `json:"items"`
	Cells  [][]struct {
		Text richText `json:"text"`
	} `json:"cells"`

	Text       richText `json:"text"`
	Summary    richText `json:"summary"`
	Caption    richText `json:"caption"`
	Credit     richText `json:"credit"`
	Expression string   `json:"expression"`
	Language   string   `json:"language"`

	Label       string `json:"label"`
	HasCheckbox bool   `json:"has_checkbox"`
	Checked     bool   `json:"is_checked"`

	media
}

// richText is a string, a list of rich texts, or an object that styles the rich text in its field "text".
type richText = any

// blocks returns the blocks as Markdown, and adds their files to r.
func (r *reading) blocks(blocks []block, separator string) string {
	texts := make([]string, len(blocks))
	for i := range blocks {
		texts[i] = r.block(&blocks[i])
	}
	return joined(separator, texts...)
}

func (r *reading) block(b *block) string {
	mentioned, files, lines := r.mentionsBot, len(r.files), len(r.lines)
	r.media(&b.media)
	// A map's position belongs where its block is.
	parts := []string{strings.Join(r.lines[lines:], "\n")}
	r.lines = r.lines[:lines]
	parts = append(parts, r.inline(b.Summary), r.inline(b.Text), b.Expression, r.blocks(b.Blocks, "\n"))
	for _, item := range b.Items {
		marker := cmp.Or(item.Label, "-")
		if item.HasCheckbox {
			marker += " " + checkbox(item.Checked)
		}
		parts = append(parts, marker+" "+strings.ReplaceAll(r.blocks(item.Blocks, "\n"), "\n", "\n  "))
	}
	for _, row := range b.Cells {
		line := "|"
		for _, cell := range row {
			line += " " + r.inline(cell.Text) + " |"
		}
		parts = append(parts, line)
	}
	text := joined("\n", append(parts, r.inline(b.Caption), r.inline(b.Credit))...)
	switch b.Type {
	case "heading":
		return "# " + text
	case "pre":
		return "```" + b.Language + "\n" + text + "\n```"
	case "blockquote", "pullquote":
		r.mentionsBot = mentioned
		return "> " + strings.ReplaceAll(text, "\n", "\n> ")
	case "divider":
		return "---"
	case "anchor", "paragraph":
	default:
		if text == "" && len(r.files) == files && files < sdk.MaxAttachments {
			r.omit(fmt.Sprintf("a block of the kind %q", b.Type))
		}
	}
	return text
}

func (r *reading) inline(text richText) string {
	switch text := text.(type) {
	case string:
		return text
	case []any:
		var out strings.Builder
		for _, part := range text {
			out.WriteString(r.inline(part))
		}
		return out.String()
	case map[string]any:
		return r.styled(text)
	}
	return ""
}

// styled reads an object of rich text. It has the same types and fields as an entity, and a few more.
func (r *reading) styled(object map[string]any) string {
	field := func(name string) string { return r.inline(object[name]) }
	person, _ := object["user"].(map[string]any)
	id, _ := person["id"].(float64) // ids have at most 52 bits
	seconds, _ := object["unix_time"].(float64)
	e := entity{Type: field("type"), URL: field("url"), User: user{ID: int64(id)}, Time: int64(seconds)}
	if e.User.ID == r.bot.ID || strings.EqualFold(strings.TrimPrefix(field("username"), "@"), r.bot.Username) {
		r.mentionsBot = true
	}
	text := joined(" ", field("text"), field("alternative_text"), field("expression"), field("credit"))
	if target := cmp.Or(field("email_address"), field("phone_number")); !strings.Contains(text, target) {
		text += " (" + target + ")"
	}
	before, after := e.marks()
	return before + text + after
}
