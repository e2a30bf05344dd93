package sdk

import "github.com/bulkhead-host/bulkhead/abi"

// StreamEvent is something that happened on a stream.
//
//   - ID (string): the stream's id.
//   - Event (SocketEventKind): what happened.
//   - Response (*Response): the status and the headers.
//   - Data (Bytes): a line without its ending, or the data of a server-sent event.
//   - Type (string): the "event" field of a server-sent event.
//   - LastID (string): the latest "id" field of the stream.
//   - Error (*Error): why the stream closed, or why a message was skipped.
type StreamEvent = abi.StreamEvent
