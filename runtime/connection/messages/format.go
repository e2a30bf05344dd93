package messages

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk/markdown"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Span is a piece of a text whose Markdown has been read. A sent text shows so in its chat.
type Span struct {
	Text      string `json:"text"`
	Bold      bool   `json:"bold,omitempty"`
	Italic    bool   `json:"italic,omitempty"`
	Strike    bool   `json:"strike,omitempty"`
	Code      bool   `json:"code,omitempty"`
	CodeBlock bool   `json:"code_block,omitempty"`
	Quote     bool   `json:"quote,omitempty"`
	// URL is an http or https address. Any other is spelt out in the text.
	URL string `json:"url,omitempty"`
}

// format reads Markdown with the parser that connectors use. It returns nil for a text that shows as it was typed.
func format(source string) (spans []Span) {
	text := markdown.Parse(source).SpellLinks(markdown.Web)
	if len(text) == 1 && text[0] == (markdown.Run{Text: strings.TrimSpace(source)}) {
		return nil
	}
	for _, run := range text {
		has := run.Style.Has
		spans = append(spans, Span{
			Text: run.Text, Bold: has(markdown.Bold), Italic: has(markdown.Italic), Strike: has(markdown.Strike),
			Code: has(markdown.Code), CodeBlock: has(markdown.CodeBlock), Quote: has(markdown.Quote), URL: run.URL,
		})
	}
	return spans
}

func joinSpans(spans []Span) string {
	var text strings.Builder
	for _, span := range spans {
		text.WriteString(span.Text)
	}
	return text.String()
}

// format is for a text that is masked already. It masks it again, since removing marks can join the halves of a secret.
func (k masker) format(masked string) []Span {
	spans := format(masked)
	joined := joinSpans(spans)
	if clean := k.guard.RedactString(joined); clean != joined {
		return []Span{{Text: clean}}
	}
	for i := range spans {
		k.text(&spans[i].URL)
	}
	return spans
}

// formatOn is format for a text of a connection's, and nil if its connector passes texts on as they are.
func (k masker) formatOn(ctx context.Context, key int64, masked string) ([]Span, error) {
	spans := k.format(masked)
	if spans == nil {
		return nil, nil
	}
	verbatim, known := k.verbatim[key]
	if !known {
		channel, err := k.catalog.ChannelOf(ctx, key)
		if err != nil {
			return nil, err
		}
		verbatim, k.verbatim[key] = channel.Verbatim, channel.Verbatim
	}
	if verbatim {
		return nil, nil
	}
	return spans, nil
}

var (
	// literalMarks match what people mean as they typed it, as in 2*3*4, __init__ and C:\temp\*.csv.
	literalMarks = regexp.MustCompile(`[\pL\pN]\*+[\pL\pN]|__\w+__|\\[[:punct:]]`)
	listNumber   = regexp.MustCompile(`(?m)^[ >]*(\d+)[.)] `)
)

// formatReceived is formatOn for what a person wrote, which may not be Markdown at all. It returns nil if reading it so
// would change a number, a name or a path.
func (k masker) formatReceived(ctx context.Context, key int64, masked string) ([]Span, error) {
	spans, err := k.formatOn(ctx, key, masked)
	if spans == nil {
		return nil, err
	}
	shown := joinSpans(spans)
	numbers := func(text string) (list []string) {
		for _, match := range listNumber.FindAllStringSubmatch(text, -1) {
			list = append(list, match[1])
		}
		return list
	}
	if len(literalMarks.FindAllString(shown, -1)) < len(literalMarks.FindAllString(masked, -1)) || !slices.Equal(numbers(shown), numbers(masked)) {
		return nil, nil
	}
	return spans, nil
}

// Draft is a text that someone may send.
type Draft struct {
	Text string `json:"text"`
}

// Preview is how a chat would show a text.
type Preview struct {
	// Formatted is absent if the text shows as it was typed.
	Formatted []Span `json:"formatted,omitempty"`
}

// Preview formats a text for a connection in the caller's scope, and sends nothing.
func (o *Outbox) Preview(ctx context.Context, by access.Caller, connection string, draft Draft) (Preview, error) {
	if len(draft.Text) > MaxText {
		return Preview{}, errTooLong
	}
	ref, err := catalog.Find(ctx, o.db, by, connection)
	if err != nil {
		return Preview{}, err
	}
	channel, err := o.catalog.ChannelOf(ctx, ref.Key)
	if err != nil || channel.Verbatim {
		return Preview{}, err
	}
	return Preview{format(draft.Text)}, nil
}
