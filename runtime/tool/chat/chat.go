// Package chat has the agent's everyday tools: talking in chats, waking up
// later, and working in the conversation's folder.
//
// In a session that a chat owns, no argument can name another chat.
package chat

import (
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Config is what the tools are made of.
type Config struct {
	DB       *postgres.DB
	Sessions *session.Store
	Registry *registry.Registry
	Inbox    *messages.Inbox
	Outbox   *messages.Outbox
	Folders  *workspace.Folders
	Network  *workspace.Network
}

// Tools returns the tools.
func Tools(c Config) []gate.Tool {
	return slices.Concat(c.channelTools(), c.turnTools(), c.fileTools())
}
