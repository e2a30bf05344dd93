package chat

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// recentMessages is how many of its own chat's messages channel_list shows.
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

func (c Config) list(ctx context.Context, caller gate.Caller, a listArguments) (gate.Plan, error) {
	run, chats := caller.Run, []listedChat{}
	if run.OnPlatform() {
		own, err := c.ownChat(ctx, run)
		return gate.Answer(map[string]any{"chats": append(chats, own)}), err
	}
	if err := c.require(ctx, run, access.MessagesRead); err != nil {
		return gate.Plan{}, err
	}
	found, err := c.Inbox.Conversations(ctx, run.Caller(), "", page.Request{Limit: page.DefaultLimit, Search: a.Query})
	for _, conversation := range found.Conversations {
		if connection, err := catalog.Get(ctx, c.DB, conversation.Connection); err == nil {
			chat := c.describe(ctx, connection, conversation.ConversationID)
			chat.Name = conversation.Name
			chats = append(chats, chat)
		}
	}
	return gate.Answer(map[string]any{"chats": chats, "more": found.Next != ""}), err
}

func (c Config) describe(ctx context.Context, connection *catalog.Connection, conversation string) listedChat {
	chat := listedChat{destination: destination{connection.ID, conversation}, Actions: []string{}}
	if version, err := c.Registry.Active(ctx, c.DB, connection.Plugin); err == nil && version.Manifest.Channel != nil {
		chat.Actions, chat.Files = append(chat.Actions, version.Manifest.Channel.Actions...), version.Manifest.Channel.Files
	}
	return chat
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
	chat := c.describe(ctx, connection, current)
	history, err := c.Inbox.History(ctx, run.Caller(), connection.ID, current, page.Request{Limit: recentMessages})
	// An earlier connection with the same id may have had a chat with the same id.
	for _, turn := range slices.Backward(history.History) {
		if in, out := turn.In, turn.Out; in != nil && in.ConnectionKey == connection.Key && in.Approval == nil && in.Command == nil {
			chat.Recent = append(chat.Recent, listedMessage{[]string{in.MessageID}, cmp.Or(in.SenderName, in.SenderID), fmt.Sprintf("%.200s", in.Text)})
		} else if out != nil && out.ConnectionKey == connection.Key && out.Action == "" && out.Author != session.ByHost {
			chat.Recent = append(chat.Recent, listedMessage{out.MessageIDs, out.Author, fmt.Sprintf("%.200s", out.Text)})
		}
	}
	return chat, err
}
