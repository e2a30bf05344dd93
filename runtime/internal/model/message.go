package model

import "encoding/json"

// Role says who wrote a message.
type Role string

// The roles.
const (
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleTool      Role = "tool"
)

// Message is one entry of a transcript, in the form that is stored.
type Message struct {
	Role    Role            `json:"role"`
	Text    string          `json:"text,omitempty"`
	Images  []Image         `json:"images,omitempty"`
	Calls   []Call          `json:"calls,omitempty"`
	CallID  string          `json:"call_id,omitempty"`  // the call that a tool message answers
	IsError bool            `json:"is_error,omitempty"` // that call failed
	Opaque  json.RawMessage `json:"opaque,omitempty"`   // reasoning and the order of blocks, returned only to the model that wrote them
}

// Image is a picture in a user's message or a tool's result.
type Image struct {
	MediaType string `json:"media_type"`
	Data      []byte `json:"data"`
}

// Call is the model's request to run a tool.
type Call struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"` // JSON as the model wrote it, possibly invalid; "{}" if it wrote none
}

// Tool is offered to the model. Its name is 1 to 64 letters, digits, _ or -.
type Tool struct {
	Name, Description string
	Schema            json.RawMessage // the JSON Schema of an object; empty means no arguments
}

// Request asks for the assistant's next message.
type Request struct {
	System   string
	Messages []Message
	Tools    []Tool
	// Refits makes Complete return ErrContextShrank, in place of cutting the request, once it learns that there is less room than Room gave.
	Refits bool
	// MayBeEmpty accepts an answer with no text and no calls, which is otherwise tried once more and then an error.
	MayBeEmpty bool
}

// Stream receives the answer as it is written. Any function may be nil.
type Stream struct {
	Text    func(delta string)
	Restart func() // discard the text so far, because its attempt failed
	// Retry is called before each wait for another attempt. The cause is a fixed sentence, like Error.Message.
	Retry func(attempt int, cause string)
}

// Stop says why the model stopped.
type Stop string

// The stop reasons. A reply has calls exactly when it is StopTools. The calls of
// an answer that was cut short may be incomplete, so they are dropped.
const (
	StopDone    Stop = "done"
	StopTools   Stop = "tools"
	StopLength  Stop = "length"  // the answer reached max_tokens
	StopContext Stop = "context" // the request and the answer filled the model's context
	StopRefused Stop = "refused"
)

// Usage counts tokens. It is an estimate where the server reports none.
type Usage struct {
	Input  int64 `json:"input"`
	Output int64 `json:"output"`
	Cached int64 `json:"cached,omitempty"` // the part of Input that was read from the provider's cache
}

// Reply is the model's answer. Its text may be empty if it has calls or was cut short, or if the request allowed that.
// Its usage includes answers that were discarded.
type Reply struct {
	Message Message
	Stop    Stop
	Usage   Usage
	Cut     Cut
}
