package sdk

import (
	"errors"

	"github.com/bulkhead-host/bulkhead/abi"
)

// Connector is a set of handlers, all optional.
type Connector struct {
	// Open starts an attempt. Unless it starts a fetch, opens a socket or a
	// stream, or reports a status, the connection is running at once.
	//
	// Open, Fetched, Socket, Stream and Timer run on one replica, one at a time and in
	// order. An error from any of them ends the attempt, and a permanent one
	// stops the connection.
	Open func(*Call, Open) error
	// Fetched receives the result of a request that Call.Fetch started.
	Fetched func(*Call, Fetched) error
	// Socket receives the events of the socket that Call.OpenSocket opened.
	Socket func(*Call, SocketEvent) error
	// Stream receives the events of a stream that Call.OpenStream opened.
	Stream func(*Call, StreamEvent) error
	// Timer receives the id of a timer that Call.SetTimer set, when it is due.
	Timer func(c *Call, id string) error

	// Webhook receives requests that the host has verified, on any replica.
	// Its only effects are Call.Emit and Call.Respond.
	Webhook func(*Call, WebhookRequest) error

	// Render splits a message into parts. Without it, the text is one part
	// and each file another.
	Render func(*Call, Outgoing) ([]Part, error)
	// Send delivers one part, and returns the platform's id for it, if any.
	Send func(*Call, Delivery) (messageID string, err error)
	// Action carries out one of the actions that the manifest lists.
	Action func(*Call, Action) error
	// Attachment fetches the file of a received message. See Call.Download.
	Attachment func(*Call, Attachment) (File, error)
	// History returns a thread's first message and the latest ones before a given message, oldest first, each
	// as it would be emitted. It runs on any replica, has no effects, and may make only GET and HEAD requests.
	History func(*Call, HistoryRequest) ([]Message, error)

	// Tools lists the operations of a business system.
	Tools func(*Call) (Toolset, error)
	// Invoke calls one of those operations. It has no effects, and Tools has none.
	Invoke func(*Call, Invocation) (ToolResult, error)

	// Command and Approval let Call.Emit fill in a message that has neither.
	// Each returns what it finds in the message, or nil. Approval runs first.
	// They also see the messages of History, and never one with ForwardedFrom.
	Command  func(Message) *Command
	Approval func(Message) *Approval
}

var registered Connector

// Register sets the module's handlers. Call it from init.
func Register(connector Connector) { registered = connector }

// Each call reuses these buffers, since garbage collection is slow in WebAssembly.
var effectBuffer, replyBuffer []byte

// serve handles one encoded request. The next call overwrites the reply that it returns.
func (k *Connector) serve(request []byte, host func([]byte) []byte) []byte {
	call := &Call{connector: k, host: host}
	effectBuffer = effectBuffer[:0]
	var reply abi.Reply
	result, err := k.dispatch(call, request)
	if err == error((*Error)(nil)) { //nolint:errorlint // the handler has returned an event's Error field, which was nil
		err = nil
	}
	if err == nil && result != nil {
		reply.OK, err = abi.Marshal(result)
	}
	if err = errors.Join(err, call.failure); err != nil {
		reply = abi.Reply{Err: toWire(err)}
	} else {
		reply.Effects = call.effects
	}
	if replyBuffer, err = abi.Append(replyBuffer[:0], reply); err != nil {
		panic(err) // every field is already encoded, or a string or number
	}
	return replyBuffer
}

func (k *Connector) dispatch(c *Call, request []byte) (result any, err error) {
	var in abi.Call
	if err := abi.Borrow(request, &in); err != nil {
		return nil, abi.Errorf(abi.CodeInvalid, "the request is not CBOR: %v", err)
	}
	switch {
	case in.Op == abi.OpOpen && k.Open != nil:
		return nil, handle(c, in, k.Open)
	case in.Op == abi.OpFetched && k.Fetched != nil:
		return nil, handle(c, in, k.Fetched)
	case in.Op == abi.OpSocket && k.Socket != nil:
		return nil, handle(c, in, k.Socket)
	case in.Op == abi.OpStream && k.Stream != nil:
		return nil, handle(c, in, k.Stream)
	case in.Op == abi.OpTimer && k.Timer != nil:
		return nil, handle(c, in, func(c *Call, t abi.Timer) error { return k.Timer(c, t.ID) })
	case in.Op == abi.OpWebhook && k.Webhook != nil:
		return nil, handle(c, in, k.Webhook)
	case in.Op == abi.OpAction && k.Action != nil:
		return nil, handle(c, in, k.Action)
	case in.Op == abi.OpRender && k.Render != nil:
		parts, err := run(c, in, k.Render)
		return abi.Rendered{Parts: parts}, err
	case in.Op == abi.OpSend && k.Send != nil:
		id, err := run(c, in, k.Send)
		return abi.Sent{MessageID: id}, err
	case in.Op == abi.OpAttachment && k.Attachment != nil:
		return run(c, in, k.Attachment)
	case in.Op == abi.OpHistory && k.History != nil:
		messages, err := run(c, in, k.History)
		for i, message := range messages {
			messages[i] = k.interpret(message)
		}
		return abi.History{Messages: messages}, err
	case in.Op == abi.OpTools && k.Tools != nil:
		return k.Tools(c)
	case in.Op == abi.OpInvoke && k.Invoke != nil:
		return run(c, in, k.Invoke)
	}
	return nil, abi.Errorf(abi.CodeUnsupported, "this connector does not handle %q", in.Op)
}

// interpret fills in a message's approval or command. Forwarded words are not the sender's, so they give neither.
func (k *Connector) interpret(message Message) Message {
	undecided := func() bool { return message.Approval == nil && message.Command == nil && message.ForwardedFrom == "" }
	if k.Approval != nil && undecided() {
		message.Approval = k.Approval(message)
	}
	if k.Command != nil && undecided() {
		message.Command = k.Command(message)
	}
	return message
}

// run decodes the arguments of a call, and passes them to its handler.
func run[A, R any](c *Call, in abi.Call, handler func(*Call, A) (R, error)) (result R, err error) {
	var args A
	if err := abi.Borrow(in.Args, &args); err != nil {
		return result, abi.Errorf(abi.CodeInvalid, "the arguments of %q: %v", in.Op, err)
	}
	return handler(c, args)
}

func handle[A any](c *Call, in abi.Call, handler func(*Call, A) error) error {
	_, err := run(c, in, func(c *Call, args A) (struct{}, error) { return struct{}{}, handler(c, args) })
	return err
}
