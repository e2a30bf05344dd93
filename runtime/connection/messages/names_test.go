package messages

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// releasedConversations returns a migrated database with conversations as schema 8 stored them: a group that has moved
// twice, two private chats without a name, a group without one, and a deleted connection's chat.
func releasedConversations(t *testing.T) *postgres.DB {
	t.Helper()
	db := postgrestest.Connect(t, postgrestest.EmptyURL(t))
	testenv.Check(t, db.MigrateTo(t.Context(), 8))
	db.MustExec(`
		INSERT INTO connections (key, id, generation, plugin, enabled, auto_reply, chat_approvals, agent, config, admission, allow_private, ca, instructions, routes, main_session_id)
		OVERRIDING SYSTEM VALUE VALUES (3, 'support', 1, 'chat', true, false, false, true, '{}', '{"allowed_user_ids": ["*"]}', '{}', '', '', '{}', '');
		INSERT INTO inbox (id, connection, connection_key, message_id, conversation_id, sender_id, text, details) VALUES
			(1, 'support', 1, '1', '42', 'ann', 'from Ann', '{"sender_name":"Ann","private":true}'),
			(2, 'support', 3, '1', '42', 'bob', 'from Bob', '{"sender_name":"Bob\u0000","private":true}'),
			(3, 'support', 3, '1', '43', 'cy', 'from Cy', '{"sender_username":"cy","private":true}'),
			(4, 'support', 3, '1', '44', 'di', 'in a room', '{"sender_name":"Di"}'),
			(5, 'support', 3, '1', '-1', 'di', 'in the group', '{"conversation_name":"Team"}'),
			(6, 'support', 3, '1', '-2', 'di', 'in the supergroup', '{"conversation_name":"Crew"}');
		INSERT INTO outbox (id, connection, connection_key, conversation_id, queue, author, thread_id, reply_to, text, files, action, message_id, request_hash, delivery_key, status)
		VALUES (7, 'support', 3, '-3', '-1', 'ada', '', '', 'to the crew', '[]', '', '', '', 'k', 'sent');
		SELECT setval('message_ids', 7);
		INSERT INTO conversation_moves (connection_key, from_id, to_id) VALUES (3, '-1', '-3'), (3, '-2', '-3');
		INSERT INTO conversations (connection, conversation_id, name, private, last_id, last_text) VALUES
			('support', '42', '', true, 2, 'from Bob'), ('support', '43', '', true, 3, 'from Cy'), ('support', '44', '', false, 4, 'in a room'),
			('support', '-1', 'Team', false, 5, 'in the group'), ('support', '-2', 'Crew', false, 6, 'in the supergroup'),
			('support', '-3', '', false, 7, 'to the crew')`)
	testenv.Check(t, db.Migrate(t.Context()))
	return db
}

func TestAConversationHasOneName(t *testing.T) {
	t.Parallel()
	db := releasedConversations(t)
	var names []string
	testenv.Check(t, db.Select(&names, `
		SELECT `+ConversationNameSQL("m")+` FROM (
			SELECT id, connection, connection_key, conversation_id FROM inbox UNION ALL SELECT id, connection, connection_key, conversation_id FROM outbox
			UNION ALL VALUES (8, 'support', 3, 'unheard of'), (9, '', 0, '')) m ORDER BY id`))
	conntest.Equal(t, "names", names, []string{"Ann", "Bob", "cy", "44", "Crew", "Crew", "Crew", "unheard of", ""})
}
