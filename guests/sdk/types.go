package sdk

import "github.com/bulkhead-host/bulkhead/abi"

// These are aliases of the wire types, so that a connector needs one import. go doc shows no fields
// for an alias, so each comment lists them. A test compares the lists with the types.

// Message is a message received from the platform, for [Call.Emit]. It needs
// ConversationID and SenderID. An id has at most [MaxID] bytes.
//
//   - MessageID (string): the platform's id, unique within the conversation.
//     The host drops a duplicate. A message with no id is never a duplicate.
//   - ConversationID (string): the chat that the message is in, and that replies go to.
//   - SenderID (string): a stable id of the author, which allowlists match.
//   - Text (string): what the sender wrote.
//   - ConversationName (string): the chat's display name.
//   - SenderName (string): the sender's display name.
//   - SenderUsername (string): the sender's username, which allowlists can also match.
//   - SenderVerified (*bool): whether the platform vouches for SenderID. Nil means true.
//   - Addressed (*bool): whether the message is meant for the bot. Nil means true.
//   - Private (bool): whether this is a one-to-one chat.
//   - ThreadID (string): the thread within the conversation, if any.
//   - ReplyTo (string): the id of the message that this one answers, if any.
//   - SentAt (int64): when it was sent, in milliseconds since the Unix epoch, or 0.
//   - Attachments ([]Attachment): its files, at most 32.
//   - Command (*Command): set if the message is a command.
//   - Approval (*Approval): set if the message answers an approval prompt.
//   - Quotes ([]Quote): other messages that this one replies to or passes on.
//   - ForwardedFrom (string): the author of Text and the files, if the sender only passed them on.
//   - Album (string): an id shared by messages that the person sent as one.
//   - Omitted ([]string): what the message has and the connector cannot carry, such as "a story".
type Message = abi.Message

// Quote is a message, or a part of one, that a received message replies to or passes on.
// Take no command, approval or mention from it.
//
//   - Text (string): its words.
//   - SenderName (string): its author's display name, if that is known.
//   - Forwarded (bool): true if it is passed on, and false if it is replied to.
type Quote = abi.Quote

// Command is a command in a received message, such as "/session 7". See [TypedCommand].
//
//   - Name (string): the command, in lower case and without its slash.
//   - Arguments (string): the text after the name.
type Command = abi.Command

// Approval is a person's answer to an approval prompt. Emit it whoever gave it: the
// host checks who may decide. See [TypedApproval] and [ButtonApproval].
//
//   - Handle (string): the Prompt of the [Outgoing] message that asked.
//   - Allow (bool): true to approve, and false to deny.
type Approval = abi.Approval

// Attachment describes a file on a received message. The host passes it to the
// Attachment handler only when someone asks for the file.
//
//   - Ref (string): whatever the connector needs to fetch the file, in at most 4,096 bytes.
//   - Name (string): the file's name.
//   - MediaType (string): its type, such as "image/png".
//   - Size (int64): its size in bytes, or 0 if that is unknown.
//   - Quoted (bool): whether the file belongs to one of the message's Quotes.
//   - Voice (bool): whether it is a voice or video note, whose speech counts as its author's words.
type Attachment = abi.Attachment

// HistoryRequest asks the History handler for the earlier messages of a thread.
//
//   - ConversationID (string): the conversation, as it was emitted.
//   - ThreadID (string): the thread, as it was emitted.
//   - Before (string): the id of a message in the thread. Return neither it nor later ones.
//   - Limit (int): how many messages the host wants, from 1 to 100. Of more, it keeps the first and the latest.
type HistoryRequest = abi.HistoryRequest

// Outgoing is a message for the Render handler to split into parts.
//
//   - ConversationID (string): the chat to send to.
//   - ThreadID (string): the thread to send to, if any.
//   - ReplyTo (string): the MessageID of the received message that this one answers, if any.
//   - Text (string): the message, in Markdown.
//   - Files ([]File): the files to send with it. See [AppendFiles].
//   - Prompt (string): if set, the handle of an approval that Text asks for. The
//     connector adds buttons ([ButtonData]) or a code to type ([TypedPrompt]).
type Outgoing = abi.Outgoing

// Part is what one request or line delivers. Render makes the parts, and the
// host stores them and passes each to Send unchanged.
//
//   - Text (string): the text, usually in the platform's own markup.
//   - Data (Bytes): anything else that Send needs. See [Pack].
//   - File (*File): the file to send, if this part is one.
type Part = abi.Part

// Delivery asks the Send handler to send one part.
//
//   - Key (string): an idempotency key. It is unique to the part, and the same on every retry.
//   - ConversationID (string): the chat to send to.
//   - ThreadID (string): the thread to send to, if any.
//   - ReplyTo (string): the id of the message to answer, if any. Every part has it.
//   - Index (int): the part's position in its message, from 0.
//   - Count (int): how many parts the message has.
//   - Part (Part): the part to send.
type Delivery = abi.Delivery

// Action asks the Action handler to do something in a conversation other than sending.
//
//   - Key (string): an idempotency key, the same on every retry.
//   - Name (string): one of the manifest's channel.actions, such as [ActionEdit].
//   - ConversationID (string): the chat to act in.
//   - ThreadID (string): the thread to act in, if any.
//   - MessageID (string): the message to edit, delete or react to.
//   - Text (string): the Markdown of an edit, or the emoji of a reaction.
//   - Part (*Part): a part from Render that an edit has in place of Text. It is nil unless the manifest has channel.edit_parts.
type Action = abi.Action

// The common names of an [Action].
const (
	ActionTyping = abi.ActionTyping // "typing": show briefly that the bot is writing
	ActionEdit   = abi.ActionEdit   // "edit": replace a message's text, and remove its buttons
	ActionDelete = abi.ActionDelete // "delete": remove a message
	ActionReact  = abi.ActionReact  // "react": put an emoji on a message
)

// File refers to a file whose content stays in the host. Send can upload the
// file of its own part, by putting the handle in a [Request].
//
//   - Handle (string): the host's id for the content.
//   - Name (string): the file's name.
//   - MediaType (string): its type, such as "image/png".
//   - Size (int64): its size in bytes.
type File = abi.File

// Target is an address within an endpoint that the manifest declares.
//
//   - Endpoint (string): the endpoint's name in the manifest.
//   - Host (string): the full host name. It is needed only if the endpoint's origin has a "*.".
//   - Path (string): the percent-encoded path, which follows the origin's own.
//   - Query (string): the percent-encoded query, without the "?".
type Target = abi.Target

// Request is an HTTP request, for [Call.HTTP] or [Call.Fetch]. It has at most one of Body, File and Form.
//
//   - Target (Target): where it goes. This is embedded, so its Endpoint, Host,
//     Path and Query are fields of the request too.
//   - URL (string): a whole address, in place of Target. The host matches it to a declared endpoint.
//   - Method (string): the HTTP method. Empty means GET.
//   - Headers (map[string]string): the headers. Authorization, Cookie, Host and
//     the headers of the manifest's credentials are among those that only the host sets.
//   - Body (Bytes): the body.
//   - File (string): the Handle of a [File] to send as the body.
//   - Form ([]FormField): fields to send as multipart/form-data.
//   - Save (bool): keeps the body of a 2xx response in the host, as the response's
//     File. Only the Attachment handler may set it. See [Call.Download].
//   - TimeoutMS (int64): how long [Call.HTTP] waits for the whole response. The call's own limit applies too.
type Request = abi.Request

// FormField is one field of a multipart body. It has a Value or a File.
//
//   - Name (string): the field's name.
//   - Value (string): its text.
//   - File (string): the Handle of a [File] to send as its content.
type FormField = abi.FormField

// Response is the response to a [Request], or the one that [Call.Respond] gives to a webhook.
//
//   - Status (int): the HTTP status. In Respond, 0 means 200, and 3xx is not allowed.
//   - Headers (map[string]string): the headers. Received names are in lower case,
//     and the values of a header that comes twice are joined with ", ".
//   - Body (Bytes): the body.
//   - File (*File): the saved body, in place of Body, if the request set Save and the status is 2xx.
type Response = abi.Response

// WebhookRequest is a request to the connection's webhook address. The host has
// verified it, and removed its signature or secret.
//
//   - Method (string): the HTTP method.
//   - Path (string): what follows the webhook address: "" or "/sub/path".
//   - Query (string): the percent-encoded query, without the "?".
//   - Headers (map[string]string): the headers, in the same form as a [Response] has them.
//   - Body (Bytes): the body. The next call reuses its memory, so copy what a variable must keep.
type WebhookRequest = abi.WebhookRequest

// Open is the argument of the Open handler, which starts an attempt.
//
//   - Attempt (int): 1, plus the attempts that have failed since the connection last ran.
type Open = abi.Open

// Fetched is the result of [Call.Fetch]. It has a Response or an Error.
//
//   - ID (string): the id that was given to Fetch.
//   - Response (*Response): the response, whatever its status.
//   - Error (*Error): why there is no response.
//   - Head (Bytes): the first 4 KiB of a body that was withheld (see [Withheld]),
//     from which the connector can learn what to skip.
type Fetched = abi.Fetched

// SocketEvent is something that happened on the socket of [Call.OpenSocket].
//
//   - Event (SocketEventKind): what happened.
//   - Data (Bytes): a frame, or a line without its ending. For [SocketSkipped], its first 4 KiB.
//   - Binary (bool): whether Data is a binary WebSocket frame.
//   - Code (int): for [SocketClosed], the WebSocket close code, if the peer sent one.
//   - Error (*Error): why the input was skipped, or the socket closed.
type SocketEvent = abi.SocketEvent

// SocketEventKind is a string that says what happened on a socket.
type SocketEventKind = abi.SocketEventKind

// The kinds of [SocketEvent].
const (
	SocketOpened  = abi.SocketOpened  // the connector may now write
	SocketMessage = abi.SocketMessage // a frame or a line arrived
	SocketSkipped = abi.SocketSkipped // one arrived, but the host withheld it: see Withheld
	SocketClosed  = abi.SocketClosed  // it closed or never opened; the attempt ends after this call
)

// Error is a failure that the host reports to a connector, or a connector to the
// host. A *Error is an error, whose text is Message, or else Code. See [ErrorOf].
//
//   - Code (string): the kind of failure, such as [CodeDenied]. A connector may use codes of its own.
//   - Message (string): what happened.
//   - RetryAfterMS (int64): the least delay before a retry, in milliseconds.
//   - Permanent (bool): whether a retry cannot help.
type Error = abi.Error

// CodeUnauthorized is the code of a connector's [Error] when the platform does not accept the connection's credential.
// The host then keeps the message queued. It needs no code to see that in an HTTP 401.
const CodeUnauthorized = abi.CodeUnauthorized

// The codes of an [Error] from the host.
const (
	CodeDenied      = abi.CodeDenied      // the manifest or the operator does not allow the request
	CodeUnreachable = abi.CodeUnreachable // the request certainly did not leave, or the socket closed
	CodeUncertain   = abi.CodeUncertain   // the request may have taken effect
	CodeTooLarge    = abi.CodeTooLarge    // the response or frame is over the manifest's limit
	CodePoisoned    = abi.CodePoisoned    // the connector crashed three times on this input
)

// Bytes is a []byte. Either can be assigned to the other.
type Bytes = abi.Bytes

// MaxID is the most bytes in the id of a message, conversation, sender or thread: 512.
const MaxID = abi.MaxID

// MaxAttachments is the most files that a received message may have: 32. Name any further ones in its Omitted.
const MaxAttachments = abi.MaxAttachments
