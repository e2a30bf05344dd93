package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// block is a Block Kit block, or any element within one.
type block struct {
	Type, Name, URL, Range                   string
	Text, Title, Subtitle, Body, Description words
	Elements, Fields, Tasks                  []block
	Details, Output                          *block
	Rows                                     [][]block
	Indent, Offset                           int
	Timestamp                                int64
	// Style is a list's kind, or an object with a text's styles. Value is a number or a colour.
	Style, Value any

	AltText string `json:"alt_text"`
	User    string `json:"user_id"`
	Channel string `json:"channel_id"`
	Group   string `json:"usergroup_id"`
	Team    string `json:"team_id"`
}

// words is mrkdwn, read from a plain string or from a text object.
type words string

func (w *words) UnmarshalJSON(data []byte) error {
	var text struct{ Type, Text string }
	if json.Unmarshal(data, &text.Text) != nil {
		_ = json.Unmarshal(data, &text) // any other shape has no words
	}
	if *w = words(text.Text); text.Type != "mrkdwn" {
		*w = words(escape(text.Text))
	}
	return nil
}

func isRichText(b block) bool { return b.Type == "rich_text" }
func isTable(b block) bool    { return len(b.Rows) > 0 }

// joinLines joins the texts that are not empty.
func joinLines(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n")
}

// withBlocks returns a message's text, and after it what only its blocks say. Slack writes rich text into the text itself.
func (r *reader) withBlocks(text string, blocks []block) string {
	lines := []string{text}
	for _, b := range blocks {
		if isRichText(b) && text != "" {
			continue
		}
		if shown := r.block(b); !strings.Contains(text, shown) {
			lines = append(lines, shown)
		}
	}
	return joinLines(lines...)
}

func (r *reader) each(blocks []block) (texts []string) {
	for _, b := range blocks {
		texts = append(texts, r.block(b))
	}
	return texts
}

// block returns a block as mrkdwn, the form of a message's text.
func (r *reader) block(b block) string {
	switch b.Type {
	case "rich_text_section":
		return strings.TrimRight(r.inline(b.Elements), "\n")
	case "rich_text_quote":
		return "&gt; " + strings.ReplaceAll(r.inline(b.Elements), "\n", "\n&gt; ")
	case "rich_text_preformatted":
		return "```\n" + r.inline(b.Elements) + "\n```"
	case "rich_text_list":
		return r.list(b)
	case "mrkdwn":
		return unescape(string(b.Text)) // it was read as a plain string
	case "raw_number":
		number, _ := json.Marshal(b.Value) // it was decoded from JSON
		return cmp.Or(string(b.Text), escape(string(number)))
	case "image", "video":
		r.omit(strings.TrimSuffix(map[string]string{"image": "a picture: ", "video": "a video: "}[b.Type]+b.AltText, ": "))
	case "button":
		return "[" + string(b.Text) + "]"
	case "", "divider", "raw_text", "rich_text":
	default:
		shown := r.contents(b)
		if shown == "" {
			r.omit(fmt.Sprintf("a block of the kind %q", b.Type))
		}
		return shown
	}
	return r.contents(b)
}

// contents returns the words of a block of any kind, so that a new kind is read too.
func (r *reader) contents(b block) string {
	inner := slices.Concat(b.Fields, b.Elements, b.Tasks)
	for _, part := range []*block{b.Details, b.Output} {
		if part != nil {
			inner = append(inner, *part)
		}
	}
	lines := append([]string{string(b.Title), string(b.Subtitle), string(b.Text), string(b.Body), string(b.Description)}, r.each(inner)...)
	for i, row := range b.Rows {
		cells := r.each(row)
		for i, cell := range cells {
			cells[i] = strings.ReplaceAll(strings.ReplaceAll(plainText(cell, r.bot), "|", `\|`), "\n", " ")
		}
		if lines = append(lines, escape("| "+strings.Join(cells, " | ")+" |")); i == 0 {
			lines = append(lines, strings.Repeat("| --- ", len(row))+"|")
		}
	}
	return joinLines(lines...)
}

func (r *reader) list(b block) string {
	const maxIndent = 8
	items := r.each(b.Elements)
	for i, item := range items {
		mark := "•"
		if b.Style == "ordered" {
			mark = fmt.Sprint(b.Offset+i+1, ".")
		}
		items[i] = strings.Repeat("    ", min(max(b.Indent, 0), maxIndent)) + mark + " " + item
	}
	return joinLines(items...)
}

func (r *reader) inline(elements []block) string {
	var out strings.Builder
	for _, e := range elements {
		text := r.element(e)
		styles, _ := e.Style.(map[string]any)
		for _, style := range [][2]string{{"code", "`"}, {"strike", "~"}, {"italic", "_"}, {"bold", "*"}} {
			if styles[style[0]] == true {
				text = style[1] + text + style[1]
			}
		}
		out.WriteString(text)
	}
	return out.String()
}

func (r *reader) element(e block) string {
	switch {
	case e.Type == "text":
		return string(e.Text)
	case e.Type == "emoji":
		return ":" + escape(e.Name) + ":"
	case e.Type == "user":
		return "<@" + e.User + ">"
	case e.Type == "channel":
		return "<#" + e.Channel + ">"
	case e.Type == "broadcast", e.Type == "usergroup", e.Type == "team":
		return "@" + escape(cmp.Or(e.Range, e.Group, e.Team))
	case e.Type == "date":
		return time.Unix(e.Timestamp, 0).UTC().Format("2006-01-02 15:04 UTC")
	case e.Type == "color":
		return escape(fmt.Sprint(e.Value))
	case e.URL != "" && e.Text != "" && string(e.Text) != escape(e.URL):
		return string(e.Text) + " (" + escape(e.URL) + ")"
	case e.URL == "" && e.Text == "":
		r.omit(fmt.Sprintf("an element of the kind %q", e.Type))
	}
	return cmp.Or(string(e.Text), escape(e.URL))
}
