package model

import "encoding/json"

// minOutputTokens is the lowest limit that the Responses API takes.
const minOutputTokens = 16

// responsesRequest is stateless: the provider stores nothing, and each request carries the whole transcript.
type responsesRequest struct {
	Model           string   `json:"model"`
	MaxOutputTokens int      `json:"max_output_tokens"`
	Stream          bool     `json:"stream"`
	Store           bool     `json:"store"`
	Include         []string `json:"include,omitempty"`
	Reasoning       struct {
		Effort string `json:"effort"`
	} `json:"reasoning,omitzero"`
	Tools        []responsesTool `json:"tools,omitempty"`
	Instructions string          `json:"instructions,omitempty"`
	Input        []any           `json:"input"` // responsesItem, or a reasoning item's JSON
}

type responsesTool struct {
	Type        string          `json:"type"`
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters"`
	Strict      bool            `json:"strict"` // always false: the default makes every optional argument required
}

// responsesItem is one item of the input. Type says which other fields are set.
type responsesItem struct {
	Type      string `json:"type"`
	ID        string `json:"id,omitempty"`
	Role      Role   `json:"role,omitempty"`      // message
	Status    string `json:"status,omitempty"`    // message
	Phase     string `json:"phase,omitempty"`     // message
	Content   any    `json:"content,omitempty"`   // message: a string, or []responsesPart
	CallID    string `json:"call_id,omitempty"`   // function_call, function_call_output
	Name      string `json:"name,omitempty"`      // function_call
	Arguments string `json:"arguments,omitempty"` // function_call
	Output    any    `json:"output,omitempty"`    // function_call_output: like Content
}

type responsesPart struct {
	Type        string `json:"type"`
	Text        string `json:"text,omitempty"`
	Annotations []any  `json:"annotations,omitzero"` // output_text; required even if empty
	ImageURL    string `json:"image_url,omitempty"`
	Detail      string `json:"detail,omitempty"`
}

func newResponsesRequest(s Settings, p prompt) any {
	request := responsesRequest{Model: s.Model, MaxOutputTokens: max(p.maxTokens, minOutputTokens), Stream: true, Instructions: p.system}
	request.Reasoning.Effort = s.Reasoning
	if !p.adapted.has(noEncryptedReasoning) {
		request.Include = []string{"reasoning.encrypted_content"}
	}
	for _, tool := range p.tools {
		request.Tools = append(request.Tools, responsesTool{Type: "function", Name: tool.Name, Description: tool.Description, Parameters: tool.Schema})
	}
	for _, e := range p.entries {
		if e.Role == RoleUser {
			request.Input = append(request.Input, responsesItem{Type: "message", Role: RoleUser, Content: responsesContent(e.Text, e.Images)})
			continue
		}
		request.Input = append(request.Input, responsesOutput(e)...)
		for _, result := range e.results {
			output := responsesContent(resultText(result), result.Images)
			request.Input = append(request.Input, responsesItem{Type: "function_call_output", CallID: result.CallID, Output: output})
		}
	}
	return request
}

func responsesContent(text string, images []Image) any {
	if len(images) == 0 {
		return text
	}
	var parts []responsesPart
	if text != "" {
		parts = append(parts, responsesPart{Type: "input_text", Text: text})
	}
	for _, image := range images {
		parts = append(parts, responsesPart{Type: "input_image", ImageURL: dataURL(image), Detail: "auto"})
	}
	return parts
}

// responsesOutput returns an answer's items. The API pairs a reasoning item with the item after it by their ids,
// and refuses either one alone, so ids are sent only together with the reasoning.
func responsesOutput(e entry) []any {
	var items []any
	for _, b := range e.blocks() {
		if !e.hasThoughts() {
			b.ID = ""
		}
		switch b.Kind {
		case thoughtPart:
			items = append(items, b.thought.Raw)
		case callPart:
			items = append(items, responsesItem{Type: "function_call", ID: b.ID, CallID: b.call.ID, Name: b.call.Name, Arguments: b.call.Arguments})
		default:
			items = append(items, responsesMessage(b.part, b.text))
		}
	}
	return items
}

func responsesMessage(p part, text string) responsesItem {
	if p.ID == "" {
		return responsesItem{Type: "message", Role: RoleAssistant, Phase: p.Phase, Content: text}
	}
	content := []responsesPart{{Type: "output_text", Text: text, Annotations: []any{}}}
	return responsesItem{Type: "message", ID: p.ID, Role: RoleAssistant, Status: "completed", Phase: p.Phase, Content: content}
}
