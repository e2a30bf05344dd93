package modeltest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

type responses struct{}

type responsesRequest struct {
	Model, Instructions string
	MaxTokens           int `json:"max_output_tokens"`
	Stream              bool
	Store               *bool
	Previous            string `json:"previous_response_id"`
	Include             []string
	Reasoning           struct{ Effort string }
	Input               []inputItem
	Tools               []struct {
		Type, Name, Description string
		Parameters              map[string]json.RawMessage
		Strict                  *bool
	}
}

type inputItem struct {
	Type, ID, Role, Phase, Name, Arguments string

	CallID          string `json:"call_id"`
	Encrypted       string `json:"encrypted_content"`
	Summary         []any
	Content, Output parts[inputPart]
}

type inputPart struct {
	Type, Text, Detail string
	ImageURL           string `json:"image_url"`
}

var responsesCallID = regexp.MustCompile(`^.{1,64}$`)

func (o responses) read(s *Server, r *http.Request, body []byte) (Request, error) {
	var wire responsesRequest
	err := json.Unmarshal(body, &wire)
	switch refused := s.checkOpenAICall(r, "/responses"); {
	case s.checkOpenAICall(r, "/chat/completions") == nil:
		err = &rejection{status: http.StatusNotFound, message: "This model is only supported in v1/responses and not in v1/chat/completions.", fromQuirk: true}
	case refused != nil:
		err = refused
	case err != nil:
	case wire.Model != s.Model:
		err = &rejection{status: http.StatusNotFound, code: "model_not_found", message: "The model `" + wire.Model + "` does not exist."}
	case wire.MaxTokens < 16:
		err = errors.New("max_output_tokens: expected a value >= 16")
	case !wire.Stream:
		err = errors.New("stream: this server only streams")
	case wire.Store == nil || *wire.Store || wire.Previous != "":
		err = errors.New("store: this organization keeps no data, so it must be false")
	case !slices.Contains(openAIEfforts, wire.Reasoning.Effort):
		err = fmt.Errorf("reasoning.effort: unexpected %q", wire.Reasoning.Effort)
	case s.quirks.NoReasoning && len(wire.Include) > 0:
		err = quirk("", "Encrypted content is not supported with this model.")
	case s.quirks.NoReasoning && wire.Reasoning.Effort != "", s.quirks.AlwaysReasons && wire.Reasoning.Effort == "none":
		err = quirk("unsupported_parameter", "Unsupported parameter: 'reasoning.effort' is not supported with this model.")
	default:
		err = wire.checkItems(s)
	}
	if err != nil {
		return Request{}, err
	}
	return o.convert(s, wire)
}

// checkItems checks that reasoning and messages come back as they were sent.
func (wire responsesRequest) checkItems(s *Server) error {
	needs := map[string]string{} // an item's id to that of its reasoning
	for _, signed := range s.thoughts {
		needs[signed.follower] = signed.id
	}
	for i, item := range wire.Input {
		signed, known := s.thoughts[item.Encrypted]
		switch {
		case item.Type == "reasoning" && item.Encrypted == "":
			return &rejection{status: http.StatusNotFound, message: "Item with id '" + item.ID + "' not found. Items are not persisted when `store` is false."}
		case item.Type == "reasoning" && (!known || signed.id != item.ID):
			return &rejection{status: http.StatusBadRequest, code: "invalid_encrypted_content", message: "The encrypted content could not be verified."}
		case item.Type == "reasoning" && item.Summary == nil:
			return fmt.Errorf("missing required parameter: 'input[%d].summary'", i)
		case item.Type == "reasoning" && !slices.ContainsFunc(wire.Input[i+1:], func(next inputItem) bool { return next.ID == signed.follower }):
			return fmt.Errorf("item '%s' of type 'reasoning' was provided without its required following item", item.ID)
		case item.ID != "" && needs[item.ID] != "" && !slices.ContainsFunc(wire.Input[:i], func(earlier inputItem) bool { return earlier.ID == needs[item.ID] }):
			return fmt.Errorf("item '%s' was provided without its required 'reasoning' item", item.ID)
		case item.Phase != "" && item.Role != "assistant", item.Type == "message" && item.ID != "" && item.Phase != s.phases[item.ID]:
			return fmt.Errorf("input[%d].phase is not the one that was sent", i)
		}
	}
	return nil
}

func (responses) convert(s *Server, wire responsesRequest) (Request, error) {
	request := Request{System: wire.Instructions, MaxTokens: wire.MaxTokens, Effort: wire.Reasoning.Effort}
	request.definitions, request.cachesStart, request.cachesEnd = canonical(wire.Tools), true, true
	request.wantsReasoning = slices.Contains(wire.Include, "reasoning.encrypted_content")
	for _, tool := range wire.Tools {
		if err := request.addTool(tool.Name, tool.Parameters); err != nil {
			return request, err
		} else if tool.Type != "function" || tool.Parameters["properties"] == nil || tool.Strict == nil || *tool.Strict {
			return request, fmt.Errorf("tools: %s must be a function whose schema has properties, and is not one for strict mode", tool.Name)
		}
	}
	// Adjacent items of one role make one message.
	message := func(role string) *Message {
		if role == "tool" || request.Last().Role != role {
			request.Messages = append(request.Messages, Message{Role: role})
		}
		return &request.Messages[len(request.Messages)-1]
	}
	for i, item := range wire.Input {
		var err error
		switch kind := cmp.Or(item.Type, "message"); {
		case kind == "message" && (item.Role == "user" || item.Role == "assistant"):
			err = message(item.Role).addParts(item.Content)
		case kind == "reasoning":
			m := message("assistant")
			m.Thinking, m.Order = m.Thinking+s.thoughts[item.Encrypted].text, append(m.Order, "thinking")
		case kind == "function_call":
			m := message("assistant")
			m.Calls, m.Order = append(m.Calls, ToolCall{ID: item.CallID, Name: item.Name, Arguments: item.Arguments}), append(m.Order, "call")
		case kind == "function_call_output":
			m := message("tool")
			err, m.CallID = m.addParts(item.Output), item.CallID
			m.Text, m.IsError = strings.CutPrefix(m.Text, "Error: ")
		default:
			err = fmt.Errorf("unexpected role %q or type %q", item.Role, item.Type)
		}
		if err != nil {
			return request, fmt.Errorf("input[%d]: %w", i, err)
		}
	}
	return request, request.checkOrder(responsesCallID)
}

func (m *Message) addParts(content []inputPart) error {
	textType := "input_text"
	if m.Role == "assistant" {
		textType = "output_text"
	}
	if len(content) == 0 {
		return errors.New("content must be non-empty")
	}
	for _, part := range content {
		switch {
		case part.Type == "input_image" && part.Detail != "":
			mediaType, data, _ := strings.Cut(strings.TrimPrefix(part.ImageURL, "data:"), ";base64,")
			image, err := decodeImage(mediaType, data)
			if err != nil {
				return err
			}
			m.Images = append(m.Images, image)
		case part.Type != textType && part.Type != "text": // a plain string is read as the type text
			return fmt.Errorf("a %q part is not allowed here", part.Type)
		case part.Text == "":
			return errors.New("text must be non-empty")
		default:
			m.addText(part.Text)
			m.Order = append(m.Order, "text")
		}
	}
	return nil
}

func (responses) failure(f *rejection) object { return openAI{}.failure(f) }
