package chat

import (
	"cmp"
	"context"
	"fmt"
	"mime"
	"path"
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

func (c Config) channelTools() []gate.Tool {
	return []gate.Tool{
		gate.Define(gate.Tool{Name: "channel_list", ReadOnly: true, Description: "List the chats that you can reach, with the actions that each supports. " +
			"In a chat's own session that is only this chat, with the ids of its latest messages."}, c.list),
		gate.Define(gate.Tool{Name: "channel_send", Ending: queued, Description: "Send a Markdown message, with files from the workspace if you like. " +
			"In a chat's own session it goes to that chat, and your final answer follows it, so do not say the same thing twice. " +
			"Take a queued message as sent."}, c.send),
		gate.Define(gate.Tool{Name: "channel_action", Ending: queued, Description: "Edit, delete or react to a message, or take another action that channel_list names."}, c.act),
	}
}

// queued ends a call whose result is the receipt of an outbox entry.
func queued(result any) session.CallEnding {
	receipt, _ := result.(messages.Receipt)
	return session.CallEnding{CallOutcome: session.CallQueued, Send: receipt.ID}
}

type destination struct {
	Connection   string `json:"connection_id,omitempty" jsonschema:"From channel_list. Leave it out in a chat's own session."`
	Conversation string `json:"conversation_id,omitempty" jsonschema:"From channel_list. Leave it out in a chat's own session."`
}

// addressTo checks that the run may send to the destination. It returns a request addressed there, and the approval needed, if any.
func (c Config) addressTo(ctx context.Context, run *session.Run, to destination) (messages.SendRequest, *gate.ApprovalRequest, error) {
	request := messages.SendRequest{Connection: to.Connection, Author: session.ByAgent, Send: messages.Send{ConversationID: to.Conversation}}
	if !run.OnPlatform() {
		if to.Connection == "" {
			return request, nil, fault.Request("connection_id", `"connection_id" and "conversation_id" are required here; take them from channel_list`)
		}
		if err := c.requirePermission(ctx, run, access.MessagesWrite); err != nil {
			return request, nil, err
		}
		connection, err := catalog.Hold(ctx, c.DB, to.Connection)
		if err != nil {
			return request, nil, err
		}
		// The card has the pinned name, so its approval does not pass to another connection with the id.
		request.Connection = catalog.Pinned(connection.ID, connection.Key)
		name, err := c.Sessions.ConversationName(ctx, session.Owner{Connection: connection.ID, ConnectionKey: connection.Key, ConversationID: postgres.Text(connection.Fold(to.Conversation))})
		// The id stays on the card, since anyone can take a name.
		if name != to.Conversation {
			name = fmt.Sprintf("%q (%s)", name, to.Conversation)
		}
		return request, &gate.ApprovalRequest{Kind: approval.Tool, Notes: []string{fmt.Sprintf("To %s on %s", name, request.Connection)}}, err
	}
	connection, err := run.Channel(ctx, c.DB)
	if err != nil {
		return request, nil, err
	}
	originalID, _, err := messages.Resolve(ctx, c.DB, run.ConnectionKey, cmp.Or(connection.Fold(to.Conversation), run.ConversationID))
	if err == nil && (originalID != run.ConversationID || cmp.Or(to.Connection, run.Connection) != run.Connection) {
		err = fault.New(fault.Forbidden, "forbidden", "this session belongs to one chat, and reaches no other")
	}
	if request.Connection, request.ConversationID = run.Connection, run.ConversationID; connection.AutoReply && !run.Aside() {
		return request, nil, err
	}
	return request, &gate.ApprovalRequest{Kind: approval.Tool, Notes: []string{"To the conversation in which it was asked"}}, err
}

// requirePermission limits the agent in a web root to its operator's current permissions.
func (c Config) requirePermission(ctx context.Context, run *session.Run, permission access.Permission) error {
	operator, err := c.Sessions.AsOperator(ctx, c.DB, run.Author)
	if err != nil {
		return err
	}
	return operator.Require(permission)
}

func (c Config) enqueue(ctx context.Context, run *session.Run, request messages.SendRequest, fileNames ...string) (receipt messages.Receipt, err error) {
	err = c.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := session.LockRun(ctx, tx, run.ID); err != nil {
			return err
		}
		if receipt, err = c.Sessions.Send(ctx, tx, run, request); err != nil || request.Action != "" {
			return err
		}
		if err := session.RecordSent(ctx, tx, run.ID, receipt.ID); err != nil {
			return err
		} else if !run.OnPlatform() {
			return c.Sessions.CatchUpWith(ctx, tx, receipt, request.ThreadID)
		}
		// Other people's turns are not shown this call, but they are shown what the chat saw of it.
		sent := run.Entry(session.KindSent, model.Message{Role: model.RoleAssistant, Text: session.WithFiles(request.Text, fileNames)})
		sent.SetSent(receipt)
		return c.Sessions.Append(ctx, tx, sent)
	})
	return receipt, err
}

type sendArguments struct {
	destination
	Text     string   `json:"text,omitempty"`
	ThreadID string   `json:"thread_id,omitempty" jsonschema:"Not used in a chat's own session, which has its own thread."`
	ReplyTo  string   `json:"reply_to,omitempty" jsonschema:"The id of a message to answer."`
	Files    []string `json:"files,omitempty" jsonschema:"Paths in the workspace."`
}

func (c Config) send(ctx context.Context, agent gate.Agent, a sendArguments) (gate.Plan, error) {
	request, approvalRequest, err := c.addressTo(ctx, agent.Run, a.destination)
	if err != nil {
		return gate.Plan{}, err
	}
	request.Text, request.ThreadID, request.ReplyTo, request.Files = a.Text, a.ThreadID, a.ReplyTo, a.Files
	return gate.Plan{Approval: approvalRequest, Audited: a.destination, Do: func(ctx context.Context) (any, error) {
		if request.Files, err = c.storeFiles(ctx, agent.Run, a.Files); err != nil {
			return nil, err
		}
		names := make([]string, len(a.Files))
		for i, file := range a.Files {
			names[i] = path.Base(file)
		}
		return c.enqueue(ctx, agent.Run, request, names...)
	}}, request.Check()
}

// storeFiles copies files from the workspace to the outbox's storage, and returns their ids.
func (c Config) storeFiles(ctx context.Context, run *session.Run, names []string) (ids []string, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	root, err := c.Folders.Open(ctx, run.Owner, run.Policy.Workdir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	for _, name := range names {
		content, size, err := workspace.Open(root, name)
		if err != nil {
			return nil, err
		}
		defer content.Close()
		if size == 0 || size > messages.MaxFile {
			return nil, fault.Request("files", "%q is empty, or larger than %d MiB", name, messages.MaxFile>>20)
		}
		file, err := c.Outbox.AddFile(ctx, run.Caller(), path.Base(name), mime.TypeByExtension(path.Ext(name)), content)
		if err != nil {
			return nil, err
		}
		ids = append(ids, file.ID)
	}
	return ids, nil
}

type actionArguments struct {
	destination
	Action    string `json:"action" jsonschema:"Such as edit, delete or react."`
	MessageID string `json:"message_id,omitempty"`
	Text      string `json:"text,omitempty" jsonschema:"The new text, or the emoji."`
}

func (c Config) act(ctx context.Context, agent gate.Agent, a actionArguments) (gate.Plan, error) {
	request, approvalRequest, err := c.addressTo(ctx, agent.Run, a.destination)
	if err != nil {
		return gate.Plan{}, err
	} else if a.Action == "" {
		return gate.Plan{}, fault.Request("action", `"action" is empty`)
	}
	request.Action, request.MessageID, request.Text = a.Action, a.MessageID, a.Text
	a.Text = "" // The audit log holds no message text.
	return gate.Plan{Approval: approvalRequest, Audited: a, Do: func(ctx context.Context) (any, error) { return c.enqueue(ctx, agent.Run, request) }}, request.Check()
}

// recentMessages is how many messages channel_list shows of the run's own chat.
const recentMessages = 10

type listedChat struct {
	destination
	Name    string          `json:"name,omitempty"`
	Actions []string        `json:"actions"`
	Files   bool            `json:"files"`
	Recent  []listedMessage `json:"recent_messages,omitempty"`
}

type listedMessage struct {
	IDs  []string `json:"message_ids"`
	From string   `json:"from"`
	Text string   `json:"text"`
}

type listArguments struct {
	Query string `json:"query,omitempty" jsonschema:"Part of a chat's name or id, or of its connection's."`
}

func (c Config) list(ctx context.Context, agent gate.Agent, a listArguments) (gate.Plan, error) {
	run, chats := agent.Run, []listedChat{}
	if run.OnPlatform() {
		own, err := c.ownChat(ctx, run)
		return gate.Return(map[string]any{"chats": append(chats, own)}), err
	}
	if err := c.requirePermission(ctx, run, access.MessagesRead); err != nil {
		return gate.Plan{}, err
	}
	found, err := c.Inbox.Conversations(ctx, run.Caller(), "", page.Request{Limit: page.DefaultLimit, Search: a.Query})
	for _, conversation := range found.Conversations {
		connection, err := catalog.Get(ctx, c.DB, conversation.Connection)
		if fault.Code(err) != "" {
			continue // Nothing can be sent to a former connection.
		} else if err != nil {
			return gate.Plan{}, err
		}
		chat, err := c.describe(ctx, connection, conversation.ConversationID)
		if err != nil {
			return gate.Plan{}, err
		}
		chat.Name = conversation.Name
		chats = append(chats, chat)
	}
	return gate.Return(map[string]any{"chats": chats, "more": found.Next != ""}), err
}

func (c Config) describe(ctx context.Context, connection *catalog.Connection, conversation string) (listedChat, error) {
	chat := listedChat{destination: destination{connection.ID, conversation}, Actions: []string{}}
	if version, err := c.Registry.For(ctx, c.DB, connection.Plugin, connection.Trial); err != nil && fault.Code(err) == "" {
		return chat, err
	} else if err == nil && version.Manifest.Channel != nil {
		chat.Actions, chat.Files = append(chat.Actions, version.Manifest.Channel.Actions...), version.Manifest.Channel.Files
	}
	return chat, nil
}

func (c Config) ownChat(ctx context.Context, run *session.Run) (listedChat, error) {
	connection, err := run.Channel(ctx, c.DB)
	if err != nil {
		return listedChat{}, err
	}
	_, current, err := messages.Resolve(ctx, c.DB, connection.Key, run.ConversationID)
	if err != nil {
		return listedChat{}, err
	}
	chat, err := c.describe(ctx, connection, current)
	if err != nil {
		return chat, err
	}
	history, err := c.Inbox.History(ctx, run.Caller(), run.PinnedConnection(), current, page.Request{Limit: recentMessages})
	for _, item := range slices.Backward(history.Items) {
		if in, out := item.In, item.Out; in != nil && in.Approval == nil && in.Command == nil {
			chat.Recent = append(chat.Recent, listedMessage{[]string{in.MessageID}, cmp.Or(in.SenderName, in.SenderID), fmt.Sprintf("%.200s", in.Text)})
		} else if out != nil && out.Action == "" && out.Author != session.ByHost {
			chat.Recent = append(chat.Recent, listedMessage{out.MessageIDs, out.Author, fmt.Sprintf("%.200s", out.Text)})
		}
	}
	return chat, err
}
