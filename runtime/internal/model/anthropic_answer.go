package model

import (
	"cmp"
	"encoding/json"
	"strings"
)

type anthropicEvent struct {
	Type    string
	Index   int
	Message struct{ Usage anthropicUsage }
	Block   anthropicBlockStart `json:"content_block"`
	Usage   anthropicUsage
	Delta   struct {
		Text, Thinking, Signature string
		PartialJSON               string `json:"partial_json"`
		StopReason                string `json:"stop_reason"`
	}
}

type anthropicBlockStart struct {
	Type, Text, Thinking, Signature, Data, ID, Name string
	Input                                           json.RawMessage
}

// anthropicUsage holds totals so far, not increments.
type anthropicUsage struct {
	Input         int64 `json:"input_tokens"`
	CacheCreation int64 `json:"cache_creation_input_tokens"`
	CacheRead     int64 `json:"cache_read_input_tokens"`
	Output        int64 `json:"output_tokens"`
}

// anthropicAnswer accumulates the events of one stream.
type anthropicAnswer struct {
	*answer
	blocks  []*partialBlock
	byIndex map[int]*partialBlock
}

type partialBlock struct {
	start           anthropicBlockStart
	body, signature strings.Builder
	text            part
}

func readAnthropic(stream *eventStream, into *answer) error {
	a := anthropicAnswer{answer: into, byIndex: map[int]*partialBlock{}}
	for {
		name, data, err := stream.nextEvent()
		switch {
		case err != nil:
			return err
		case name == "error":
			return streamFailure(data)
		case name == "" || name == "ping" || len(data) == 0:
			continue
		}
		var event anthropicEvent
		if err := unmarshalLeniently(data, &event); err != nil {
			return err
		}
		if event.Type == "message_stop" {
			a.assemble()
			return nil
		}
		if err := cmp.Or(a.add(event), a.size.check()); err != nil {
			return err
		}
	}
}

func (a *anthropicAnswer) add(event anthropicEvent) error {
	switch event.Type {
	case "message_start":
		a.addInput(event.Message.Usage)
	case "content_block_start":
		a.endText()
		start := event.Block
		a.byIndex[event.Index] = &partialBlock{start: start}
		a.blocks = append(a.blocks, a.byIndex[event.Index])
		a.size.bytes += partBytes + len(start.Input)
		a.size.add(start.Type, start.Text, start.Thinking, start.Signature, start.Data, start.ID, start.Name)
		if start.Type == "tool_use" {
			a.size.calls++
		}
		a.text.newParagraph = a.text.newParagraph || start.Type != "text"
		a.text.write(start.Text)
	case "content_block_delta":
		a.size.add(event.Delta.Text, event.Delta.PartialJSON, event.Delta.Thinking, event.Delta.Signature)
		a.text.write(event.Delta.Text)
		if block := a.byIndex[event.Index]; block != nil {
			block.body.WriteString(event.Delta.PartialJSON + event.Delta.Thinking)
			block.signature.WriteString(event.Delta.Signature)
		}
	case "message_delta":
		a.addInput(event.Usage)
		a.usage.Output = event.Usage.Output
		if event.Delta.StopReason != "" {
			return a.finish(event.Delta.StopReason)
		}
	}
	return nil
}

func (a *anthropicAnswer) addInput(u anthropicUsage) {
	a.usage.Input, a.usage.Cached = max(a.usage.Input, u.Input+u.CacheCreation+u.CacheRead), max(a.usage.Cached, u.CacheRead)
}

// endText gives the latest block the text that has arrived since it began.
func (a *anthropicAnswer) endText() {
	if n := len(a.blocks); n > 0 {
		a.blocks[n-1].text = a.text.endBlock()
	}
}

func (a *anthropicAnswer) assemble() {
	a.endText()
	for _, block := range a.blocks {
		start, body := block.start, block.body.String()
		switch start.Type {
		case "tool_use":
			a.addCall(Call{ID: start.ID, Name: start.Name, Arguments: cmp.Or(body, string(start.Input))}, "")
		case "thinking":
			a.addThought(thought{Text: start.Thinking + body, Signature: start.Signature + block.signature.String()})
		case "redacted_thinking":
			a.addThought(thought{Redacted: start.Data})
		}
		if block.text.End > block.text.Start {
			a.layout = append(a.layout, block.text)
		}
	}
}
