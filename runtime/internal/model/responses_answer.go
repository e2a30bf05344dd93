package model

import (
	"cmp"
	"encoding/json"
)

type responsesEvent struct {
	Type, Delta string
	Item        outputItem
	Error       any
	Response    struct {
		Status     string
		Error      json.RawMessage
		Incomplete struct{ Reason string } `json:"incomplete_details"`
		Output     []outputItem
		Usage      struct {
			Input   int64 `json:"input_tokens"`
			Output  int64 `json:"output_tokens"`
			Details struct {
				Cached int64 `json:"cached_tokens"`
			} `json:"input_tokens_details"`
		}
	}
}

type outputItem struct {
	Type, ID, Phase, Name, Arguments string

	CallID           string `json:"call_id"`
	Encrypted        string `json:"encrypted_content"`
	Summary, Content []outputPart
}

type outputPart struct {
	Type    string `json:"type"`
	Text    string `json:"text"`
	Refusal string `json:"refusal,omitempty"`
}

// reasoningItem is what the API takes back of a reasoning item.
type reasoningItem struct {
	Type      string       `json:"type"`
	ID        string       `json:"id"`
	Summary   []outputPart `json:"summary"`
	Content   []outputPart `json:"content,omitempty"` // local servers send the reasoning as text
	Encrypted string       `json:"encrypted_content,omitempty"`
}

// responsesAnswer accumulates the events of one stream. Deltas are shown and counted, but what is kept comes from
// the finished items, since only they have the whole encrypted reasoning.
type responsesAnswer struct {
	*answer
	items int
	// unfinishedBytes is how much has been counted of items that are not finished.
	unfinishedBytes int
	textStreamed    bool
	phase           string // of the item that began last
}

func readResponses(stream *eventStream, into *answer) error {
	a := responsesAnswer{answer: into}
	for {
		data, err := stream.nextData()
		if err != nil {
			return err
		}
		var event responsesEvent
		if err := unmarshalLeniently(data, &event); err != nil {
			return err
		}
		a.size.add(event.Delta)
		a.unfinishedBytes += len(event.Delta)
		switch event.Type {
		case "response.output_text.delta", "response.refusal.delta":
			a.textStreamed = true
			a.text.write(event.Delta)
		case "response.output_item.added":
			// Only the end of the response tells whether commentary is part of its text.
			a.phase = event.Item.Phase
			a.text.hold = a.text.hold || a.phase == commentaryPhase
		case "response.output_item.done":
			a.addItem(event.Item)
		case "response.completed", "response.incomplete", "response.failed":
			return a.end(event)
		}
		if event.Type == "error" || event.Error != nil {
			return streamFailure(data)
		} else if err := a.size.check(); err != nil {
			return err
		}
	}
}

func (a *responsesAnswer) addItem(item outputItem) {
	a.items++
	a.count(item)
	switch item.Type {
	case "message":
		a.text.hold = a.text.hold || item.Phase == commentaryPhase
		for _, content := range item.Content {
			if content.Type == "refusal" {
				a.stop = StopRefused
			}
			if !a.textStreamed {
				a.text.write(content.Text + content.Refusal)
			}
		}
		a.endText(item)
	case "function_call":
		a.size.calls++
		a.addCall(Call{ID: item.CallID, Name: item.Name, Arguments: item.Arguments}, item.ID)
	case "reasoning":
		// An item with neither would refer to stored reasoning, and nothing is stored.
		if item.Encrypted != "" || len(item.Content) > 0 {
			kept := reasoningItem{Type: item.Type, ID: item.ID, Summary: append([]outputPart{}, item.Summary...), Content: item.Content, Encrypted: item.Encrypted}
			raw, _ := json.Marshal(kept) // only strings
			a.addThought(thought{Raw: raw})
		}
	}
}

// count adds what the item's deltas have not already added to the answer's size.
func (a *responsesAnswer) count(item outputItem) {
	var size answerSize
	size.add(item.ID, item.Phase, item.Name, item.Arguments, item.CallID, item.Encrypted)
	for _, parts := range [][]outputPart{item.Summary, item.Content} {
		for _, p := range parts {
			size.add(p.Type, p.Text, p.Refusal)
			size.bytes += partBytes
		}
	}
	counted := min(size.bytes, a.unfinishedBytes)
	a.size.bytes += partBytes + size.bytes - counted
	a.unfinishedBytes -= counted
}

func (a *responsesAnswer) endText(item outputItem) {
	if text := a.text.endBlock(); text.End > text.Start {
		text.ID, text.Phase = item.ID, item.Phase
		a.layout = append(a.layout, text)
	}
	a.text.newParagraph, a.textStreamed = true, false
}

func (a *responsesAnswer) end(event responsesEvent) error {
	response := event.Response
	if event.Type == "response.failed" || jsonText(response.Error) != "" {
		return streamFailure([]byte(cmp.Or(jsonText(response.Error), "the response failed")))
	}
	if a.items == 0 { // some servers send the items only here
		for _, item := range response.Output {
			a.addItem(item)
		}
	}
	a.endText(outputItem{Phase: a.phase}) // a message that was cut short may not have been finished
	a.setCommentaryAside()
	a.usage = Usage{Input: response.Usage.Input, Output: response.Usage.Output, Cached: response.Usage.Details.Cached}
	switch {
	case event.Type == "response.incomplete" || response.Status == "incomplete":
		return cmp.Or(a.size.check(), a.finish(cmp.Or(response.Incomplete.Reason, "incomplete")))
	case response.Status != "" && response.Status != "completed":
		return cmp.Or(a.size.check(), a.finish(response.Status))
	}
	return a.size.check()
}
