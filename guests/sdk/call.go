package sdk

import (
	"fmt"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
)

// Call is one call from the host. It is valid until its handler returns. Config, HasSecret, HTTP, Download and
// reads of State are answered at once. The other methods collect effects, which happen only after the handler has
// succeeded.
type Call struct {
	connector *Connector
	host      func([]byte) []byte
	effects   []abi.Call
	// written lets a handler read its own writes; nil marks a deletion.
	written map[abi.StateKey]abi.Bytes
	// failure is the first error of a method that cannot return one. It fails the call.
	failure error
}

// config is loaded once, since an instance serves one connection with one configuration.
var config *abi.Config

// Config decodes the connection's public settings into v, by its json tags.
func (c *Call) Config(v any) error {
	if err := c.loadConfig(); err != nil {
		return err
	}
	return abi.Unmarshal(config.Config, v)
}

// Settings is like [Call.Config], but returns the settings. If they do not decode into a T, the whole call fails.
func Settings[T any](c *Call) (settings T) {
	c.fail(c.Config(&settings))
	return settings
}

// Setting returns one of the connection's public settings, or the zero value if
// it is not set. If it is not a T, the whole call fails.
func Setting[T any](c *Call, name string) (value T) {
	c.fail(abi.Unmarshal(Settings[map[string]abi.Raw](c)[name], &value))
	return value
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
	return c.callHost(abi.OpConfig, struct{}{}, &config)
}

// HTTP makes a request and waits for the response, whatever its status. The
// request is not undone if the handler then fails.
func (c *Call) HTTP(request Request) (Response, error) {
	var response Response
	err := c.callHost(abi.OpHTTP, request, &response)
	return response, err
}

// Download saves the file at target in the host, for the Attachment handler to return.
// The result has only a handle, so the host keeps the attachment's name and media type.
func (c *Call) Download(target Target) (File, error) {
	response, err := c.HTTP(Request{Target: target, Save: true})
	if err != nil {
		return File{}, err
	}
	if response.File == nil {
		return File{}, fmt.Errorf("the download was answered with HTTP %d", response.Status)
	}
	return File{Handle: response.File.Handle}, nil
}

// Emit stores a received message, unless it is a duplicate or the connection does not admit its sender.
func (c *Call) Emit(message Message) { c.effect(abi.OpEmit, c.connector.interpret(message)) }

// Moved tells the host that a conversation has a new id.
func (c *Call) Moved(from, to string) { c.effect(abi.OpMoved, abi.Move{From: from, To: to}) }

// Account names the platform account that the connection acts as, such as a bot's id. Call it from the event loop
// in every attempt, no later than the first Emit or Running. The id must not change with the token.
//
// If the connection last acted as another account, none of the call's effects happens. The host starts the
// connection again with the state and conversations of this account.
//
// A connector whose earlier versions named no account may name two in one call: first the account that its
// state came from, and then the present one.
func (c *Call) Account(id string) { c.effect(abi.OpAccount, abi.Account{ID: id}) }

// Respond sets the response to a webhook. The default is an empty 200.
func (c *Call) Respond(response Response) { c.effect(abi.OpRespond, response) }

// Fetch starts a request in the background, and the Fetched handler receives its result with this id. Use it for
// long polls. A timeout of 0 means 60 seconds, and the longest is 5 minutes. Up to 8 fetches run at once.
func (c *Call) Fetch(id string, request Request, timeout time.Duration) {
	c.effect(abi.OpFetch, abi.Fetch{ID: id, Request: request, TimeoutMS: timeout.Milliseconds()})
}

// OpenSocket opens the attempt's one socket. The Socket handler receives its events.
func (c *Call) OpenSocket(target Target) { c.effect(abi.OpSocketOpen, target) }

// Write sends a line, without its ending, or a text frame.
func (c *Call) Write(text string) { c.effect(abi.OpSocketWrite, abi.SocketWrite{Data: []byte(text)}) }

// WriteBinary sends a binary frame.
func (c *Call) WriteBinary(data []byte) {
	c.effect(abi.OpSocketWrite, abi.SocketWrite{Data: data, Binary: true})
}

// WriteCredential has the host send the credential line that the manifest names.
func (c *Call) WriteCredential(line string) { c.effect(abi.OpSocketWrite, abi.SocketWrite{Line: line}) }

// CloseSocket closes the socket, which ends the attempt. code is a WebSocket close code, which a line socket
// ignores.
func (c *Call) CloseSocket(code int) { c.effect(abi.OpSocketClose, abi.SocketClose{Code: code}) }

// SetTimer calls the Timer handler once, after the delay. It replaces a timer with the same id.
func (c *Call) SetTimer(id string, delay time.Duration) {
	c.effect(abi.OpTimerSet, abi.Timer{ID: id, AfterMS: delay.Milliseconds()})
}

// ClearTimer cancels a timer, if it is set.
func (c *Call) ClearTimer(id string) { c.effect(abi.OpTimerClear, abi.Timer{ID: id}) }

// Running reports that the connection works. That resets the backoff, and lets the host send messages. The
// operator sees the detail.
func (c *Call) Running(detail string) {
	c.effect(abi.OpStatus, abi.Status{Status: abi.Running, Detail: detail})
}

// Starting reports that the connection is not ready. The detail tells the operator what it waits for.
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

func (c *Call) callHost(op abi.Op, args, result any) error {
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
