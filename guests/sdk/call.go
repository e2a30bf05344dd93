package sdk

import (
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
)

// Call is one call from the host. It is valid until its handler returns.
// Config, HasSecret, HTTP and reading State are answered at once; the other
// methods collect effects, which happen after the handler has succeeded.
type Call struct {
	connector *Connector
	host      func([]byte) []byte
	effects   []abi.Call
	// written lets a handler read its own writes; nil marks a deletion.
	written map[abi.StateKey]abi.Bytes
	// failure fails the call, for methods that have no error to return.
	failure error
}

// An instance serves one connection with one configuration, so this is read once.
var config *abi.Config

// Config decodes the connection's public settings into v, by its json tags.
func (c *Call) Config(v any) error {
	if err := c.loadConfig(); err != nil {
		return err
	}
	return abi.Unmarshal(config.Config, v)
}

// HasSecret reports whether the operator has set the named secret.
func (c *Call) HasSecret(name string) bool {
	if err := c.loadConfig(); err != nil {
		c.fail(err)
		return false
	}
	return slices.Contains(config.Secrets, name)
}

func (c *Call) loadConfig() error {
	if config != nil {
		return nil
	}
	return c.ask(abi.OpConfig, struct{}{}, &config)
}

// HTTP makes a request and waits for the response, whatever its status. The
// request is not undone if the handler then fails.
func (c *Call) HTTP(request Request) (Response, error) {
	var response Response
	err := c.ask(abi.OpHTTP, request, &response)
	return response, err
}

// Emit stores a received message.
func (c *Call) Emit(message Message) {
	plain := func() bool { return message.Approval == nil && message.Command == nil }
	if hook := c.connector.Approval; hook != nil && plain() {
		message.Approval = hook(message)
	}
	if hook := c.connector.Command; hook != nil && plain() {
		message.Command = hook(message)
	}
	c.effect(abi.OpEmit, message)
}

// Moved tells the host that a conversation has a new id.
func (c *Call) Moved(from, to string) { c.effect(abi.OpMoved, abi.Move{From: from, To: to}) }

// Respond sets the answer to a webhook. The default is an empty 200.
func (c *Call) Respond(response Response) { c.effect(abi.OpRespond, response) }

// Fetch starts a request in the background; the Fetched handler gets its end.
func (c *Call) Fetch(id string, request Request, timeout time.Duration) {
	c.effect(abi.OpFetch, abi.Fetch{ID: id, Request: request, TimeoutMS: timeout.Milliseconds()})
}

// OpenSocket opens the connection's one socket.
func (c *Call) OpenSocket(target Target) { c.effect(abi.OpSocketOpen, target) }

// Write sends a line, without its ending, or a text frame.
func (c *Call) Write(text string) { c.effect(abi.OpSocketWrite, abi.SocketWrite{Data: []byte(text)}) }

// WriteBinary sends a binary frame.
func (c *Call) WriteBinary(data []byte) {
	c.effect(abi.OpSocketWrite, abi.SocketWrite{Data: data, Binary: true})
}

// WriteCredential has the host send the credential line that the manifest names.
func (c *Call) WriteCredential(line string) { c.effect(abi.OpSocketWrite, abi.SocketWrite{Line: line}) }

// CloseSocket closes the socket, which ends the attempt. Lines have no code.
func (c *Call) CloseSocket(code int) { c.effect(abi.OpSocketClose, abi.SocketClose{Code: code}) }

// SetTimer calls the Timer handler once, after the delay. It replaces a timer with the same id.
func (c *Call) SetTimer(id string, delay time.Duration) {
	c.effect(abi.OpTimerSet, abi.Timer{ID: id, AfterMS: delay.Milliseconds()})
}

// ClearTimer cancels a timer, if it is set.
func (c *Call) ClearTimer(id string) { c.effect(abi.OpTimerClear, abi.Timer{ID: id}) }

// Running says that the connection works, which resets the backoff and lets
// messages out. The operator sees the detail.
func (c *Call) Running(detail string) {
	c.effect(abi.OpStatus, abi.Status{Status: abi.Running, Detail: detail})
}

// Starting says that the connection is not ready, and what it waits for.
func (c *Call) Starting(detail string) {
	c.effect(abi.OpStatus, abi.Status{Status: abi.Starting, Detail: detail})
}

func (c *Call) effect(op abi.Op, args any) {
	encoded, err := abi.Append(effectBuffer, args)
	c.fail(err)
	c.effects = append(c.effects, abi.Call{Op: op, Args: encoded[len(effectBuffer):]})
	effectBuffer = encoded
}

func (c *Call) fail(err error) {
	if c.failure == nil {
		c.failure = err
	}
}

func (c *Call) ask(op abi.Op, args, result any) error {
	encoded, err := abi.Marshal(args)
	if err != nil {
		return err
	}
	request, err := abi.Marshal(abi.Call{Op: op, Args: encoded})
	if err != nil {
		return err
	}
	var reply abi.Reply
	if err := abi.Borrow(c.host(request), &reply); err != nil {
		return err
	}
	if reply.Err != nil {
		return reply.Err
	}
	return abi.Unmarshal(reply.OK, result)
}

// State is a scope of the connection's key-value store. Any handler may read
// it; only Open, Fetched, Socket and Timer may write. Values are anything that
// encodes like JSON.
type State struct {
	call     *Call
	volatile bool
}

// State returns the durable scope, for cursors. It commits with the call's messages.
func (c *Call) State() State { return State{call: c} }

// Volatile returns the scope that ends with the attempt. It costs no commit.
func (c *Call) Volatile() State { return State{call: c, volatile: true} }

// Get decodes an entry into v and reports whether there is one. If the entry
// cannot be read, the whole call fails.
func (s State) Get(key string, v any) bool {
	name := abi.StateKey{Key: key, Volatile: s.volatile}
	value, written := s.call.written[name]
	entry := abi.StateValue{Found: value != nil, Value: value}
	if !written {
		s.call.fail(s.call.ask(abi.OpStateGet, name, &entry))
	}
	s.call.fail(abi.Unmarshal(entry.Value, v))
	return entry.Found
}

// Set writes an entry.
func (s State) Set(key string, v any) {
	value, err := abi.Marshal(v)
	s.call.fail(err)
	s.call.effect(abi.OpStateSet, abi.StateEntry{StateKey: s.remember(key, value), Value: value})
}

// Delete removes an entry, if there is one.
func (s State) Delete(key string) { s.call.effect(abi.OpStateDelete, s.remember(key, nil)) }

func (s State) remember(key string, value abi.Bytes) abi.StateKey {
	name := abi.StateKey{Key: key, Volatile: s.volatile}
	if s.call.written == nil {
		s.call.written = map[abi.StateKey]abi.Bytes{}
	}
	s.call.written[name] = value
	return name
}

// Pack encodes a value for a Part's Data, by its json tags.
func Pack(v any) []byte {
	data, err := abi.Marshal(v)
	if err != nil {
		panic(err) // only a type such as a function cannot be encoded
	}
	return data
}

// Unpack decodes what Pack made. No data leaves v as it is.
func Unpack(data []byte, v any) error {
	if err := abi.Unmarshal(data, v); err != nil {
		return Permanent("the stored part cannot be read: %v", err)
	}
	return nil
}
