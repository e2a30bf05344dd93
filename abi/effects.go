package abi

// Host calls, which are answered at once.
const (
	OpConfig      Op = "config"       // answered with Config
	OpStateGet    Op = "state.get"    // StateKey, answered with StateValue
	OpHTTP        Op = "http"         // Request, answered with Response
	OpSocketQuery Op = "socket.query" // SocketWrite, during a send or an action
	OpLog         Op = "log"          // LogEntry
)

// LogEntry is one entry of the connection's log.
type LogEntry struct {
	// Level is "debug", "info", "warn" or "error". The default is "info".
	Level string `json:"level,omitempty"`
	Text  string `json:"text"`
}

// Config is what a guest may know of its connection.
type Config struct {
	// Config holds the public fields, with the schema's defaults filled in.
	Config Raw `json:"config"`
	// Secrets names the secrets that are set.
	Secrets []string `json:"secrets"`
}

// StateKey names an entry of the connection's state.
type StateKey struct {
	Key string `json:"key"`
	// Volatile state is cleared when the attempt ends, and costs no database commit.
	Volatile bool `json:"volatile,omitempty"`
}

// StateValue is an entry as it was when the call began.
type StateValue struct {
	Found bool  `json:"found"`
	Value Bytes `json:"value,omitempty"`
}

// Target is an address within a declared endpoint.
type Target struct {
	Endpoint string `json:"endpoint"`
	// Host picks the subdomain, where the endpoint's origin is a pattern.
	Host string `json:"host,omitempty"`
	// Path is percent-encoded, and follows the endpoint's own path.
	Path string `json:"path,omitempty"`
	// Query is percent-encoded, without the "?".
	Query string `json:"query,omitempty"`
}

// Request is an HTTP request. It has at most one of Body, File and Form.
type Request struct {
	Target
	// URL can take the place of Target. The host matches it to a declared endpoint.
	URL string `json:"url,omitempty"`
	// Method defaults to GET.
	Method  string            `json:"method,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Body    Bytes             `json:"body,omitempty"`
	// File is the handle of a file to send as the body.
	File string `json:"file,omitempty"`
	// Form is sent as multipart/form-data.
	Form []FormField `json:"form,omitempty"`
	// Save keeps a 2xx response's body in the host; only during attachment.
	Save bool `json:"save,omitempty"`
	// TimeoutMS limits the wait for a host call's whole response. The call's own limit applies too.
	TimeoutMS int64 `json:"timeout_ms,omitempty"`
}

// FormField is one part of a multipart body: a value, or a file's handle.
type FormField struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
	File  string `json:"file,omitempty"`
}

// Response is an HTTP response.
type Response struct {
	Status int `json:"status,omitempty"`
	// Headers has lower-case names; repeated values are joined with ", ".
	Headers map[string]string `json:"headers,omitempty"`
	Body    Bytes             `json:"body,omitempty"`
	// File takes the place of Body when the request asked to save it.
	File *File `json:"file,omitempty"`
}

// Effects that commit together, if the call succeeds.
const (
	OpEmit        Op = "emit"               // Message
	OpStateSet    Op = "state.set"          // StateEntry
	OpStateDelete Op = "state.delete"       // StateKey
	OpMoved       Op = "conversation.moved" // Move
	OpAccount     Op = "account"            // Account
)

// Effects that follow the commit, in the order given.
const (
	OpRespond     Op = "respond"      // Response
	OpFetch       Op = "fetch"        // Fetch
	OpSocketOpen  Op = "socket.open"  // Target
	OpSocketWrite Op = "socket.write" // SocketWrite
	OpSocketClose Op = "socket.close" // SocketClose
	OpTimerSet    Op = "timer.set"    // Timer
	OpTimerClear  Op = "timer.clear"  // Timer
	OpStatus      Op = "status"       // Status
)

// MaxID is the most bytes in the id of a message, conversation, sender or thread.
const MaxID = 512

// MaxAttachments is the most files that a received message may have.
const MaxAttachments = 32

// Message is a message received from the platform.
type Message struct {
	// MessageID is unique within the conversation. A message without one is never a duplicate.
	MessageID      string `json:"message_id"`
	ConversationID string `json:"conversation_id"`
	SenderID       string `json:"sender_id"`
	Text           string `json:"text"`

	ConversationName string `json:"conversation_name,omitempty"`
	SenderName       string `json:"sender_name,omitempty"`
	SenderUsername   string `json:"sender_username,omitempty"`
	// SenderVerified says that the platform vouches for SenderID. Default true.
	SenderVerified *bool `json:"sender_verified,omitempty"`
	// Addressed says that the message is meant for the bot. Default true.
	Addressed *bool  `json:"addressed,omitempty"`
	Private   bool   `json:"private,omitempty"`
	ThreadID  string `json:"thread_id,omitempty"`
	ReplyTo   string `json:"reply_to,omitempty"`
	// SentAt is in milliseconds since the Unix epoch.
	SentAt      int64        `json:"sent_at,omitempty"`
	Attachments []Attachment `json:"attachments,omitempty"`
	Command     *Command     `json:"command,omitempty"`
	Approval    *Approval    `json:"approval,omitempty"`

	// Quotes holds other people's words that the message replies to or passes on.
	Quotes []Quote `json:"quotes,omitempty"`
	// ForwardedFrom names the author of Text, if the sender only passed it on.
	ForwardedFrom string `json:"forwarded_from,omitempty"`
	// Album is the same for messages that the person sent as one.
	Album string `json:"album,omitempty"`
	// Omitted names what the message has and the connector cannot carry, such as "a story".
	Omitted []string `json:"omitted,omitempty"`
}

// Quote is a message, or a part of one, that another message replies to or passes on.
type Quote struct {
	Text       string `json:"text,omitempty"`
	SenderName string `json:"sender_name,omitempty"`
	// Forwarded is false for what the message replies to.
	Forwarded bool `json:"forwarded,omitempty"`
}

// Command is a message in the platform's form for commands.
type Command struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments,omitempty"`
}

// Approval is a person's answer to a prompt.
type Approval struct {
	Handle string `json:"handle"`
	Allow  bool   `json:"allow"`
}

// StateEntry writes an entry of the connection's state.
type StateEntry struct {
	StateKey
	Value Bytes `json:"value"`
}

// Move says that a conversation has a new id.
type Move struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// Account names the platform account that a connection acts as. The ids of conversations and messages mean
// something only within one account.
type Account struct {
	// ID is the same for every credential of the account, and has at most MaxID bytes. It is not a secret.
	ID string `json:"id"`
}

// Fetch starts a request in the background. No instance of the guest is busy while it waits.
type Fetch struct {
	ID      string  `json:"id"`
	Request Request `json:"request"`
	// TimeoutMS defaults to 60 s, and is at most 5 min.
	TimeoutMS int64 `json:"timeout_ms,omitempty"`
}

// SocketWrite sends a frame or a line.
type SocketWrite struct {
	Data   Bytes `json:"data,omitempty"`
	Binary bool  `json:"binary,omitempty"`
	// Line names a credential line of the manifest, sent in place of Data.
	Line string `json:"line,omitempty"`
}

// SocketClose closes the socket, which ends the attempt.
type SocketClose struct {
	// Code is a WebSocket close code; default 1000.
	Code int `json:"code,omitempty"`
}

// Timer is a one-shot timer. Setting an id again replaces it.
type Timer struct {
	ID      string `json:"id"`
	AfterMS int64  `json:"after_ms,omitempty"`
}

// State is a connection's health.
type State string

// The states of a connection. A guest may report the first two.
const (
	Starting State = "starting"
	Running  State = "running"
	Failing  State = "error"
	Disabled State = "disabled"
)

// Status reports a state, with a detail for the operator.
type Status struct {
	Status State  `json:"status"`
	Detail string `json:"detail,omitempty"`
}
