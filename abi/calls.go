package abi

// Calls into the guest. The first four and OpStream make up the connection's event loop: they run on one replica,
// one at a time, in order.
const (
	OpOpen    Op = "open"    // Open
	OpFetched Op = "fetched" // Fetched
	OpSocket  Op = "socket"  // SocketEvent
	OpTimer   Op = "timer"   // Timer

	OpWebhook    Op = "webhook"    // WebhookRequest
	OpRender     Op = "render"     // Outgoing, answered with Rendered
	OpSend       Op = "send"       // Delivery, answered with Sent
	OpAction     Op = "action"     // Action
	OpAttachment Op = "attachment" // Attachment, answered with File
	OpHistory    Op = "history"    // HistoryRequest, answered with History
)

// Open starts an attempt: one run of a connection, which lasts until an error or until its socket closes.
type Open struct {
	// Attempt is 1, plus the attempts that failed since the connection last ran.
	Attempt int `json:"attempt"`
}

// Fetched is the result of a Fetch. It holds a response or an error.
type Fetched struct {
	ID       string    `json:"id"`
	Response *Response `json:"response,omitempty"`
	Error    *Error    `json:"error,omitempty"`
	// Head is the start of a body that was too large or poisoned, so that the
	// guest can tell what to skip.
	Head Bytes `json:"head,omitempty"`
}

// SocketEventKind says what happened on the socket.
type SocketEventKind string

// The kinds of socket event.
const (
	SocketOpened  SocketEventKind = "opened"
	SocketMessage SocketEventKind = "message" // a frame, or a line without its ending
	SocketSkipped SocketEventKind = "skipped" // too large or poisoned; Data is its start
	SocketClosed  SocketEventKind = "closed"  // or never opened; the attempt ends after this call
)

// SocketEvent is something that happened on the connection's socket.
type SocketEvent struct {
	Event  SocketEventKind `json:"event"`
	Data   Bytes           `json:"data,omitempty"`
	Binary bool            `json:"binary,omitempty"`
	// Code is the close code of a WebSocket, if the peer sent one.
	Code  int    `json:"code,omitempty"`
	Error *Error `json:"error,omitempty"`
}

// WebhookRequest is a request that the host has verified, with its signature or secret removed.
type WebhookRequest struct {
	Method string `json:"method"`
	// Path is what follows the connection's webhook address: "" or "/sub/path".
	Path  string `json:"path"`
	Query string `json:"query"`
	// Headers has lower-case names; repeated values are joined with ", ".
	Headers map[string]string `json:"headers"`
	Body    Bytes             `json:"body"`
}

// Outgoing is a message to be split into parts.
type Outgoing struct {
	ConversationID string `json:"conversation_id"`
	ThreadID       string `json:"thread_id,omitempty"`
	ReplyTo        string `json:"reply_to,omitempty"`
	// Text is Markdown.
	Text  string `json:"text"`
	Files []File `json:"files,omitempty"`
	// Prompt, if set, is the handle of an approval that Text asks for. The connector adds buttons, or a code to
	// type.
	Prompt string `json:"prompt,omitempty"`
}

// Rendered is the answer to render. With no parts, or when render is
// unsupported, the host sends the text as one part and each file as another.
type Rendered struct {
	Parts []Part `json:"parts,omitempty"`
}

// Part is what one request or line delivers. The host stores it and passes it to send unchanged.
type Part struct {
	Text string `json:"text,omitempty"`
	// Data is anything else that the connector needs when it sends the part.
	Data Bytes `json:"data,omitempty"`
	File *File `json:"file,omitempty"`
}

// Delivery asks the guest to send one part.
type Delivery struct {
	// Key is unique to this part and the same on every retry: an idempotency key.
	Key            string `json:"key"`
	ConversationID string `json:"conversation_id"`
	ThreadID       string `json:"thread_id,omitempty"`
	ReplyTo        string `json:"reply_to,omitempty"`
	// Index counts from 0 to Count-1.
	Index int  `json:"index"`
	Count int  `json:"count"`
	Part  Part `json:"part"`
}

// Sent is the answer to send.
type Sent struct {
	// MessageID is the platform's id for the part, where it gives one.
	MessageID string `json:"message_id,omitempty"`
}

// The actions that have a common meaning. A manifest may list others.
const (
	ActionTyping = "typing"
	ActionEdit   = "edit"
	ActionDelete = "delete"
	ActionReact  = "react" // Text is an emoji
)

// Action is something done in a conversation other than sending.
type Action struct {
	// Key is an idempotency key, the same on every retry.
	Key            string `json:"key"`
	Name           string `json:"name"`
	ConversationID string `json:"conversation_id"`
	ThreadID       string `json:"thread_id,omitempty"`
	MessageID      string `json:"message_id,omitempty"`
	// Text is Markdown.
	Text string `json:"text,omitempty"`
	// Part takes the place of Text in an edit, if the connector declares Channel.EditParts. It comes from render, and has no file.
	Part *Part `json:"part,omitempty"`
}

// File refers to a file whose content stays in the host.
type File struct {
	Handle    string `json:"handle"`
	Name      string `json:"name,omitempty"`
	MediaType string `json:"media_type,omitempty"`
	Size      int64  `json:"size,omitempty"`
}

// Attachment describes a file on a received message. The host passes it back to the guest only when someone asks
// for the file, so nothing is fetched for a refused sender.
type Attachment struct {
	// Ref is whatever the connector needs to fetch the file.
	Ref       string `json:"ref"`
	Name      string `json:"name,omitempty"`
	MediaType string `json:"media_type,omitempty"`
	Size      int64  `json:"size,omitempty"`
	// Quoted says that the file belongs to one of the message's quotes.
	Quoted bool `json:"quoted,omitempty"`
	// Voice says that the file was recorded in the chat, as a voice or video note, and is not just an audio file.
	Voice bool `json:"voice,omitempty"`
}

// HistoryRequest asks for the messages of a thread that came before one of them.
type HistoryRequest struct {
	ConversationID string `json:"conversation_id"`
	ThreadID       string `json:"thread_id"`
	// Before is the id of a message in the thread.
	Before string `json:"before"`
	// Limit is the most messages to return, from 1 to MaxHistory.
	Limit int `json:"limit"`
}

// MaxHistory is the most messages that the host asks of a thread.
const MaxHistory = 100

// History is the answer to history.
type History struct {
	// Messages holds the thread's first message and then the latest ones, oldest first, each as it would be emitted.
	Messages []Message `json:"messages,omitempty"`
}
