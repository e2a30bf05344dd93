package connectortest

import (
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Outcome is how the host classifies a send or an action.
type Outcome string

// The outcomes of [Connection.Send] and [Connection.Act].
const (
	Sent    Outcome = "sent"    // the platform accepted it
	Retry   Outcome = "retry"   // the host would retry it after a delay
	Failed  Outcome = "failed"  // it was refused permanently
	Unknown Outcome = "unknown" // it may have arrived, so the host would not retry it
)

// Result is the result of [Connection.Send] or [Connection.Act].
type Result struct {
	Outcome Outcome
	// Reason is the error that an operator would see, unless the outcome is Sent.
	Reason string
	// RetryAfter is the delay that the connector asked for, or 0.
	RetryAfter time.Duration
	// MessageIDs has the platform's id, possibly empty, for each part that was sent.
	MessageIDs []string
}

// Webhook passes a request through verification to the connector, and returns
// what the sender would get. The request's path is HookURL's with any sub-path
// after it, or just the sub-path.
func (c *Connection) Webhook(r *http.Request) abi.Response {
	c.t.Helper()
	var body []byte
	if r.Body != nil {
		var err error
		body, err = io.ReadAll(r.Body)
		testenv.Check(c.t, err)
	}
	path := strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, "/hooks/test"), "/")
	request := verify.Request{Method: r.Method, Path: path, Query: r.URL.RawQuery, Header: r.Header.Clone(), Body: body}
	response, err := c.driver.Webhook(c.t.Context(), request)
	if refusal, ok := errors.AsType[*fault.Error](err); ok {
		return abi.Response{Status: refusal.Kind.Status(), Body: []byte(refusal.Message)}
	}
	if errors.Is(err, errStoreUnavailable) {
		return abi.Response{Status: http.StatusServiceUnavailable}
	}
	testenv.Check(c.t, err)
	return response
}

// File stores a file's contents, and returns its description for an [abi.Outgoing].
func (c *Connection) File(name, mediaType string, data []byte) abi.File {
	file := abi.File{Handle: rand.Text(), Name: name, MediaType: mediaType, Size: int64(len(data))}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files[file.Handle] = driver.File{File: file, Data: data}
	return file
}

// Render waits until the connection runs, and returns the parts of a message.
func (c *Connection) Render(message abi.Outgoing) ([]abi.Part, error) {
	c.t.Helper()
	c.WaitStatus(abi.Running)
	parts, result := c.driver.Render(c.t.Context(), message)
	if result.Outcome != driver.Sent {
		return nil, errors.New(result.Reason)
	}
	return parts, nil
}

// Send waits until the connection is running, renders the message, and sends each part once,
// without rate limits or retries. It stops at the first part that is not sent.
func (c *Connection) Send(message abi.Outgoing) Result {
	c.t.Helper()
	c.WaitStatus(abi.Running)
	parts, last := c.driver.Render(c.t.Context(), message)
	c.applyMoves(last.Moves, &message.ConversationID)
	var ids []string
	key := rand.Text()
	for index, part := range parts {
		last = c.driver.Send(c.t.Context(), abi.Delivery{
			Key: key + "-" + strconv.Itoa(index), ConversationID: message.ConversationID,
			ThreadID: message.ThreadID, ReplyTo: message.ReplyTo, Index: index, Count: len(parts), Part: part,
		}, c.body(part.File))
		if last.Outcome != driver.Sent {
			break
		}
		c.applyMoves(last.Moves, &message.ConversationID)
		ids = append(ids, last.MessageID)
	}
	return Result{Outcome: Outcome(last.Outcome), Reason: last.Reason, RetryAfter: last.RetryAfter, MessageIDs: ids}
}

// applyMoves records conversation moves and updates the id, so that the remaining parts go to the
// new conversation as they would in the host.
func (c *Connection) applyMoves(moves []abi.Move, conversation *string) {
	testenv.Check(c.t, c.store.Commit(c.t.Context(), driver.Commit{Moves: moves}))
	for _, move := range moves {
		if move.From == *conversation {
			*conversation = move.To
		}
	}
}

func (c *Connection) body(file *abi.File) *driver.File {
	if file == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	stored, ok := c.files[file.Handle]
	if !ok {
		c.t.Fatalf("the file %q did not come from Connection.File", file.Name)
	}
	return &stored
}

// Act waits until the connection is running, and makes one attempt at an action.
func (c *Connection) Act(action abi.Action) Result {
	c.t.Helper()
	c.WaitStatus(abi.Running)
	if action.Key == "" {
		action.Key = rand.Text()
	}
	result := c.driver.Act(c.t.Context(), action)
	c.applyMoves(result.Moves, &action.ConversationID)
	return Result{Outcome: Outcome(result.Outcome), Reason: result.Reason, RetryAfter: result.RetryAfter}
}

// Attachment downloads a received file. As in the host, the connector's own error text goes to
// [Connection.Log], and not into the returned error.
func (c *Connection) Attachment(attachment abi.Attachment) (abi.File, []byte, error) {
	file, err := c.driver.Attachment(c.t.Context(), attachment)
	return file.File, file.Data, err
}

// History returns the earlier messages of a thread, or nil if the connector does not handle the op. The connector's
// own error text goes to [Connection.Log].
func (c *Connection) History(request abi.HistoryRequest) ([]abi.Message, error) {
	return c.driver.History(c.t.Context(), request)
}
