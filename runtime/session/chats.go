package session

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// ChatTopic is notified with a chat's id when its settings change, and with "" when chats are erased.
const ChatTopic = string(event.Chat)

// Owner identifies the chat that a session belongs to. It never changes.
type Owner struct {
	ChatID string `db:"chat_id" json:"chat_id"`
	// A web root has only an Operator. Any other chat has only a connection and a ConversationID.
	Connection string `db:"connection" json:"-"`
	// ConnectionName is Connection as people and programs are told it: pinned, if the connection is gone.
	ConnectionName string `db:"connection_name" json:"connection"`
	ConnectionKey  int64  `db:"connection_key" json:"-"`
	ConversationID string `db:"conversation_id" json:"conversation_id"`
	Operator       string `db:"operator" json:"operator"`
	// Trusted is true for a web root that an admin opened.
	Trusted bool `db:"trusted" json:"trusted"`
}

var ownerColumns = `c.id AS chat_id, c.connection, ` + catalog.NameSQL("c") + ` AS connection_name, c.connection_key, c.conversation_id, c.operator, c.trusted`

// PinnedConnection returns the name that stands for the chat's connection and no other, or "" for a web root.
func (o Owner) PinnedConnection() string {
	if !o.OnPlatform() {
		return ""
	}
	return catalog.Pinned(o.Connection, o.ConnectionKey)
}

// Address returns the chat's conversation.
func (o Owner) Address() messages.Address {
	return messages.Address{Connection: o.Connection, ConnectionKey: o.ConnectionKey, ConversationID: o.ConversationID}
}

// OnPlatform reports whether the chat is a conversation on a platform, and not a web root.
func (o Owner) OnPlatform() bool { return o.ConnectionKey != 0 }

// ErrOrphaned is returned for a chat whose connection is gone.
var ErrOrphaned = fault.New(fault.Conflict, "connection_disabled", "the chat's connection was deleted, or given another connector or platform account")

// Channel returns the chat's connection, or ErrOrphaned. A newer connection that reuses the id does not count.
func (o Owner) Channel(ctx context.Context, q sqlx.QueryerContext) (*catalog.Connection, error) {
	connection, err := catalog.Get(ctx, q, o.Connection)
	if fault.Code(err) != "" || err == nil && connection.Key != o.ConnectionKey {
		return nil, ErrOrphaned
	}
	return connection, err
}

// Modes are the chat settings that a run copies when it starts, so a change applies from the next run.
type Modes struct {
	AdminMode bool `db:"admin_mode" json:"admin_mode"`
	Bash      bool `db:"bash" json:"bash"`
	AutoMode  bool `db:"auto_mode" json:"auto_mode"`
	// Workdir is empty for the default workspace.
	Workdir string `db:"workdir" json:"workdir"`
}

// Chat is a conversation or a web root, with its settings.
type Chat struct {
	Owner
	Revision string `db:"revision" json:"revision"`
	Paused   bool   `db:"paused" json:"paused"`
	// Flag is why the agent handed the conversation to a person.
	Flag string `db:"flag" json:"flag"`
	// Managers holds sender ids, or in a web root its operator's name.
	Managers pq.StringArray `db:"managers" json:"managers"`
	Modes
	Network       bool   `db:"network" json:"network"`
	VPNProfile    string `db:"vpn_profile" json:"vpn_profile"`
	VPN           bool   `db:"vpn" json:"vpn"`
	DriveFolder   string `db:"drive_folder" json:"drive_folder"`
	DriveVerified bool   `db:"drive_verified" json:"drive_verified"`
}

var selectChats = `
	SELECT ` + ownerColumns + `, revision, paused, flag, managers, admin_mode, bash, auto_mode, workdir, network, vpn_profile, vpn, drive_folder, drive_verified
	FROM chats c `

// GetChat returns a chat, with no access check.
func GetChat(ctx context.Context, q sqlx.QueryerContext, id string) (chat Chat, err error) {
	err = sqlx.GetContext(ctx, q, &chat, selectChats+`WHERE id = $1`, id)
	return chat, postgres.IfNoRows(err, fault.NoSuch("chat"))
}

// Chat returns a chat that the caller may see.
func (s *Store) Chat(ctx context.Context, by access.Caller, id string) (chat Chat, err error) {
	err = s.db.GetContext(ctx, &chat, selectChats+`WHERE id = $1 AND `+visibleSQL(2), id, by.OperatorName(), by.Scope.Connections)
	return chat, postgres.IfNoRows(err, fault.NoSuch("chat"))
}

// ConversationName returns the name that pages give a chat's conversation, with saved secrets masked. It is empty for a web root.
func (s *Store) ConversationName(ctx context.Context, o Owner) (name string, err error) {
	secrets, err := s.catalog.Guard(ctx)
	if err != nil {
		return "", err
	}
	err = s.db.GetContext(ctx, &name, `SELECT conversation_name($1, $2, $3)`, o.Connection, o.ConnectionKey, o.ConversationID)
	return secrets.RedactString(name), err
}

const notOrphanedSQL = `(connection_key = 0 OR connection_key IN (SELECT key FROM connections))`

// WithServices returns the chats that have a VPN or a Drive folder, and whose connection still exists.
func WithServices(ctx context.Context, q sqlx.QueryerContext) (chats []Chat, err error) {
	err = sqlx.SelectContext(ctx, q, &chats, selectChats+`WHERE (vpn OR drive_folder <> '') AND `+notOrphanedSQL)
	return chats, err
}

// VPNProfileInUse reports whether a VPN profile is assigned to a chat other than the given one.
func VPNProfileInUse(ctx context.Context, q sqlx.QueryerContext, profile, exceptChat string) (inUse bool, err error) {
	err = sqlx.GetContext(ctx, q, &inUse, `SELECT EXISTS (SELECT FROM chats WHERE vpn_profile = $1 AND id <> $2 AND `+notOrphanedSQL+`)`, profile, exceptChat)
	return inUse, err
}

// findChat returns the chat of a conversation, by its current or any former id. It returns sql.ErrNoRows if there is none.
func findChat(ctx context.Context, q sqlx.QueryerContext, key int64, conversation string) (chat Chat, err error) {
	first, _, err := messages.Resolve(ctx, q, key, conversation)
	if err == nil {
		err = sqlx.GetContext(ctx, q, &chat, selectChats+`WHERE connection_key = $1 AND connection_key <> 0 AND conversation_id = $2`, key, first)
	}
	chat.ConversationID = first
	return chat, err
}

// OpenChat returns the chat of a conversation, and creates it if there is none.
func OpenChat(ctx context.Context, q sqlx.ExtContext, connection *catalog.Connection, conversation string) (Chat, error) {
	chat, err := findChat(ctx, q, connection.Key, conversation)
	if !errors.Is(err, sql.ErrNoRows) {
		return chat, err
	}
	if _, err := q.ExecContext(ctx, `
		INSERT INTO chats (id, connection, connection_key, conversation_id, revision) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`,
		newID(), connection.ID, connection.Key, chat.ConversationID, postgres.NewRevision()); err != nil {
		return chat, err
	}
	return findChat(ctx, q, connection.Key, conversation)
}

// ChangeChat locks a chat, applies the change, and saves the chat with a new revision.
func ChangeChat(ctx context.Context, tx *sqlx.Tx, id string, change func(*Chat) error) (chat Chat, err error) {
	if err := tx.GetContext(ctx, &chat, selectChats+`WHERE id = $1 FOR NO KEY UPDATE`, id); err != nil {
		return chat, postgres.IfNoRows(err, fault.NoSuch("chat"))
	}
	if err := change(&chat); err != nil {
		return chat, err
	}
	chat.Revision = postgres.NewRevision()
	if _, err := tx.NamedExecContext(ctx, `
		UPDATE chats SET revision = :revision, paused = :paused, flag = :flag, managers = :managers, admin_mode = :admin_mode, bash = :bash,
			auto_mode = :auto_mode, workdir = :workdir, network = :network, vpn_profile = :vpn_profile, vpn = :vpn,
			drive_folder = :drive_folder, drive_verified = :drive_verified
		WHERE id = :chat_id`, chat); err != nil {
		return chat, err
	}
	return chat, errors.Join(retryHeld(ctx, tx, id), event.Publish(ctx, tx, event.Event{Kind: event.Chat, Subject: id, Chat: id}))
}

// MarkDriveVerified records that a chat's Drive folder could be read, unless another has been linked since. The revision stays the same.
func MarkDriveVerified(ctx context.Context, q sqlx.ExecerContext, chat *Chat) error {
	chat.DriveVerified = true
	if _, err := q.ExecContext(ctx, `UPDATE chats SET drive_verified = true WHERE id = $1 AND drive_folder = $2`, chat.ChatID, chat.DriveFolder); err != nil {
		return err
	}
	return event.Publish(ctx, q, event.Event{Kind: event.Chat, Subject: chat.ChatID, Chat: chat.ChatID})
}

// EraseChats deletes the chats that match an SQL condition, with their sessions, and returns them.
func EraseChats(ctx context.Context, tx *sqlx.Tx, condition string, args ...any) (erased []Owner, err error) {
	if err := tx.SelectContext(ctx, &erased, `DELETE FROM chats c WHERE `+condition+` RETURNING `+ownerColumns, args...); err != nil {
		return nil, err
	}
	// The notices make running turns, VPN tunnels and open pages check whether their chat still exists.
	return erased, event.Publish(ctx, tx, event.Event{Kind: event.Chat}, event.Event{Kind: event.Run}, event.Event{Kind: event.Transcript})
}
