// Package chat has the agent's everyday tools. channel.go lists chats and sends
// to them, turns.go schedules wake-ups and hands a conversation to a person,
// files.go works on the chat's workspace, with or without the shell, and
// attachments.go opens the files that people sent.
//
// The run decides what a tool can reach, and no argument widens that. A run in a
// platform's conversation reaches only that conversation. A run in an operator's
// web root reaches other chats within the operator's permissions, and each
// message that it sends needs approval.
package chat

import (
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/document"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Config holds the tools' dependencies.
type Config struct {
	DB       *postgres.DB
	Sessions *session.Store
	Registry *registry.Registry
	Inbox    *messages.Inbox
	Outbox   *messages.Outbox
	Folders  *workspace.Folders
	Network  *workspace.Network
	// Connections downloads attachments.
	Connections *supervisor.Supervisor
	Documents   *document.Reader
}

// Tools returns all of the package's tools.
func Tools(c Config) []gate.Tool {
	return slices.Concat(c.channelTools(), c.turnTools(), c.fileTools(), c.attachmentTools())
}
