package sdk

import (
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
)

// StreamFormat says how the host cuts a response's body into messages.
type StreamFormat = abi.StreamFormat

// The formats of a stream.
const (
	// StreamLines delivers each line, as in newline-delimited JSON. Empty lines are delivered too.
	StreamLines = abi.StreamLines
	// StreamEvents delivers each server-sent event.
	StreamEvents = abi.StreamEvents
)

// What can happen on a stream. They are the same values as for a socket.
const (
	StreamOpened  = abi.SocketOpened  // the status was 2xx
	StreamMessage = abi.SocketMessage // a line or an event
	StreamSkipped = abi.SocketSkipped // a message was too large or poisoned, and Data is its start
	StreamClosed  = abi.SocketClosed  // the stream has ended, or never opened
)

// CodeEnded is the code of a stream's closing error if the server ended the response in good order.
const CodeEnded = abi.CodeEnded

// StreamEvent is something that happened on a stream.
//
//   - ID (string): the stream's id.
//   - Event (SocketEventKind): StreamOpened, StreamMessage, StreamSkipped or StreamClosed.
//   - Response (*Response): the status and the headers, when the stream opens or its response is refused.
//     With a status other than 2xx, it also has the start of the body.
//   - Data (Bytes): a line without its ending, or the data of a server-sent event.
//   - Type (string): the "event" field of a server-sent event, or "message" if it has none.
//   - LastID (string): the latest "id" field of the stream. To resume, send it as the header Last-Event-ID.
//   - Error (*Error): why the stream closed, or why a message was skipped.
type StreamEvent = abi.StreamEvent

// OpenStream starts a request whose response need not end. The Stream handler receives its messages as they
// arrive, each after the one before is committed. Call [Call.Running] when the stream has opened.
//
// The stream closes if the server sends nothing for the idle time. 0 means 5 minutes, and the longest is a day.
// When a stream closes, the attempt ends and Open runs again after a backoff, unless the handler calls OpenStream
// or CloseStream with its id.
//
// Up to 8 streams are open at once. A stream replaces one with the same id, and starts at least a second after it.
func (c *Call) OpenStream(id string, request Request, format StreamFormat, idle time.Duration) {
	c.effect(abi.OpStreamOpen, abi.StreamOpen{ID: id, Request: request, Format: format, IdleMS: idle.Milliseconds()})
}

// CloseStream ends a stream, if it is open. The handler receives no more of its events, and the attempt goes on.
func (c *Call) CloseStream(id string) { c.effect(abi.OpStreamClose, abi.StreamClose{ID: id}) }
