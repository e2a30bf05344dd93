package modeltest

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
)

// Request is an accepted request, the same for every API.
type Request struct {
	System    string
	Tools     []string // the names offered
	Messages  []Message
	MaxTokens int
	Effort    string // the reasoning effort that was asked for; "none" if thinking is disabled
	// Truncated means that Ollama would have cut the request. Messages still has all of it.
	Truncated bool

	Done   <-chan struct{} // closed when the client disconnects or the test ends
	Header http.Header
	Body   []byte // as sent, so that a test can check that some text is absent

	wantsUsage, wantsReasoning bool
	// tokens is the size of the prompt, and cached how much of it was in the cache.
	tokens, cached int
	// definitions is the tools' JSON. cachesStart and cachesEnd say where the cache is written.
	definitions            string
	cachesStart, cachesEnd bool
	signed                 transcript
}

// Message is a message of the transcript. Each tool result is a separate message.
type Message struct {
	Role     string // "user", "assistant" or "tool"
	Text     string
	Images   []Image
	Calls    []ToolCall
	CallID   string
	IsError  bool // OpenAI has no such flag: there it is the prefix "Error: ", which Text omits
	Thinking string
	Order    []string // of an assistant's blocks, where the API has one: "thinking", "text" or "call"
}

// Image is a decoded image.
type Image struct {
	MediaType string
	Data      []byte
}

// ToolCall is a call in an assistant's message.
type ToolCall struct{ ID, Name, Arguments string }

// Last returns the newest message.
func (r Request) Last() Message {
	if len(r.Messages) == 0 {
		return Message{}
	}
	return r.Messages[len(r.Messages)-1]
}

func (r Request) hasImages() bool {
	return slices.ContainsFunc(r.Messages, func(m Message) bool { return len(m.Images) > 0 })
}

var toolName = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

// addTool checks a tool's definition and records its name.
func (r *Request) addTool(name string, schema map[string]json.RawMessage) error {
	switch {
	case !toolName.MatchString(name):
		return fmt.Errorf("tools: name %q does not match %s", name, toolName)
	case slices.Contains(r.Tools, name):
		return fmt.Errorf("tools: names must be unique: %s", name)
	case string(schema["type"]) != `"object"`:
		return fmt.Errorf("tools: the schema of %s must have the type object", name)
	case schema["oneOf"] != nil || schema["anyOf"] != nil || schema["allOf"] != nil:
		return fmt.Errorf("tools: the schema of %s has oneOf, anyOf or allOf at the top level", name)
	}
	if required := schema["required"]; required != nil && required[0] != '[' {
		return fmt.Errorf("tools: required in the schema of %s must be an array", name)
	}
	if properties := schema["properties"]; properties != nil && properties[0] != '{' {
		return fmt.Errorf("tools: properties in the schema of %s must be an object", name)
	}
	r.Tools = append(r.Tools, name)
	return nil
}

// checkOrder checks a transcript against the rules of all the APIs, and against the
// strict alternation of roles that the chat templates of local servers require.
func (r Request) checkOrder(callID *regexp.Regexp) error {
	if len(r.Messages) == 0 || r.Messages[0].Role != "user" {
		return errors.New("messages: the first message must have the user role")
	}
	unanswered, seen := map[string]bool{}, map[string]bool{}
	for i, m := range r.Messages {
		switch {
		case m.Role == "tool" && !unanswered[m.CallID]:
			return fmt.Errorf("messages.%d: result %q answers no call of the previous message", i, m.CallID)
		case m.Role == "tool":
			delete(unanswered, m.CallID)
		case len(unanswered) > 0:
			return fmt.Errorf("messages.%d: a tool call has no result immediately after it", i)
		case i > 0 && m.Role == r.Messages[i-1].Role:
			return fmt.Errorf("messages.%d: roles must alternate", i)
		}
		for _, call := range m.Calls {
			switch {
			case m.Role != "assistant":
				return fmt.Errorf("messages.%d: only the assistant makes tool calls", i)
			case len(r.Tools) == 0:
				return fmt.Errorf("messages.%d: tool calls need tools to be defined", i)
			case !callID.MatchString(call.ID) || seen[call.ID]:
				return fmt.Errorf("messages.%d: call id %q must be unique and match %s", i, call.ID, callID)
			case !toolName.MatchString(call.Name):
				return fmt.Errorf("messages.%d: name %q does not match %s", i, call.Name, toolName)
			case !isObject(call.Arguments):
				return fmt.Errorf("messages.%d: a call's arguments must be a JSON object", i)
			}
			unanswered[call.ID], seen[call.ID] = true, true
		}
		if m.Role == "assistant" && len(m.Images) > 0 {
			return fmt.Errorf("messages.%d: the assistant cannot send images", i)
		}
	}
	if len(unanswered) > 0 {
		return errors.New("messages: a tool call has no result immediately after it")
	}
	if r.Last().Role == "assistant" {
		return errors.New("messages: the conversation must not end with the assistant")
	}
	return nil
}

func isObject(text string) bool {
	var fields map[string]json.RawMessage
	return json.Unmarshal([]byte(text), &fields) == nil && fields != nil
}

func decodeImage(mediaType, encoded string) (Image, error) {
	data, err := base64.StdEncoding.DecodeString(encoded)
	switch {
	case !slices.Contains([]string{"image/jpeg", "image/png", "image/gif", "image/webp"}, mediaType):
		return Image{}, fmt.Errorf("unsupported image type %q", mediaType)
	case len(encoded) > 5<<20:
		return Image{}, errors.New("image exceeds 5 MB maximum")
	case err != nil || http.DetectContentType(data) != mediaType:
		return Image{}, fmt.Errorf("image does not match the media type %s", mediaType)
	}
	return Image{MediaType: mediaType, Data: data}, nil
}

// parts is content that an API accepts as a string or as a list of blocks.
type parts[T any] []T

func (p *parts[T]) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		data = fmt.Appendf(nil, `[{"type":"text","text":%s}]`, data)
	}
	return json.Unmarshal(data, (*[]T)(p))
}

func (m *Message) addText(text string) {
	if m.Text != "" {
		m.Text += "\n\n"
	}
	m.Text += text
}
