package abi

// The effects that open and close a stream, and the call of the event loop that delivers it.
const (
	OpStreamOpen  Op = "stream.open"  // StreamOpen
	OpStreamClose Op = "stream.close" // StreamClose
	OpStream      Op = "stream"       // StreamEvent
)

// CodeEnded closes a stream whose server has ended the response in good order.
const CodeEnded = "ended"

// StreamFormat says how the host cuts a response's body into messages.
type StreamFormat string

// The formats of a stream.
const (
	StreamLines  StreamFormat = "lines"
	StreamEvents StreamFormat = "events" // server-sent events
)

// StreamOpen starts a request whose response is delivered as it arrives.
type StreamOpen struct {
	ID      string       `json:"id"`
	Request Request      `json:"request"`
	Format  StreamFormat `json:"format"`
	// IdleMS is how long the server may stay silent: 5 minutes by default, and at most a day.
	IdleMS int64 `json:"idle_ms,omitempty"`
}

// StreamClose ends a stream, with no further event.
type StreamClose struct {
	ID string `json:"id"`
}

// StreamEvent is something that happened on a stream. After "closed" the attempt ends, unless the guest's reply
// opens or closes a stream with this id.
type StreamEvent struct {
	ID    string          `json:"id"`
	Event SocketEventKind `json:"event"`
	// Response has the status and the headers, when the stream opens or its response is refused. With a status
	// other than 2xx, it also has the start of the body.
	Response *Response `json:"response,omitempty"`
	// Data is a line without its ending, or the data of a server-sent event.
	Data Bytes `json:"data,omitempty"`
	// Type and LastID are the event's "event" field, and the latest "id" field of the stream.
	Type   string `json:"type,omitempty"`
	LastID string `json:"last_id,omitempty"`
	Error  *Error `json:"error,omitempty"`
}
