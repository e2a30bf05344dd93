package messages

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestTheMigrationSplitsMergedConversations(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), postgrestest.Connect(t, postgrestest.EmptyURL(t))
	testenv.Check(t, db.MigrateTo(ctx, 8))
	db.MustExec(`
		INSERT INTO connections (key, id, generation, plugin, enabled, auto_reply, chat_approvals, agent, config, admission, allow_private, ca, instructions, routes, main_session_id)
		OVERRIDING SYSTEM VALUE VALUES (3, 'support', 1, 'chat', true, false, false, true, '{}', '{"allowed_user_ids": ["*"]}', '{}', '', '', '{}', '');
		INSERT INTO outbox (id, connection, connection_key, conversation_id, queue, author, thread_id, reply_to, text, files, action, message_id, request_hash, delivery_key, status)
		VALUES (2, 'support', 1, '42', '42', 'ada', '', '', 'to Ann', '[]', '', '', '', 'k', 'sent');
		INSERT INTO inbox (id, connection, connection_key, message_id, conversation_id, sender_id, text, details) VALUES
			(1, 'support', 1, '1', '42', 'ann', 'from Ann', '{"conversation_name":"Ann\u0000 \\u0000","private":true}'),
			(3, 'sales', 2, '1', '7', 'cy', 'from Cy', '{}'),
			(4, 'support', 3, '1', '42', 'bob', 'from Bob', '{"private":false}'),
			(5, 'support', 3, '1', '43', 'di', 'from Di', '{"conversation_name":"Di"}');
		SELECT setval('message_ids', 5);
		INSERT INTO conversations (connection, conversation_id, name, private, last_id, last_text) VALUES
			('support', '42', 'Ann', false, 4, 'from Bob'), ('support', '43', 'Di', false, 5, 'from Di'), ('sales', '7', '', false, 3, 'from Cy');
		INSERT INTO chats (id, connection, connection_key, conversation_id, revision) VALUES ('c', 'support', 1, '42', '');
		INSERT INTO sessions (id, chat) VALUES ('s', 'c');
		INSERT INTO runs (id, session, origin, author, message, thread_id, status, input, input_tokens, output_tokens, due_at, started_at)
		VALUES ('r', 's', 'channel', '{}', 1, '', 'succeeded', '', 70, 7, now(), '2026-01-05 12:00Z');
		INSERT INTO token_usage VALUES ('support', '2026-01-05', 100, 10), ('sales', '2026-01-05', 5, 1), ('', '2026-01-05', 2, 2)`)
	db.MustExec(`UPDATE inbox SET dedupe = $1 WHERE id = 4`, fmt.Appendf(nil, "%s", sha256.Sum256([]byte(`"42""1"`))))
	testenv.Check(t, db.Migrate(ctx))

	inbox := NewInbox(db, catalog.New(db, testenv.Must(vault.Open(ctx, db, t.TempDir(), ""))(t), nil), slog.New(slog.DiscardHandler))
	conntest.Start(t, inbox.Run)
	repeat := driver.Commit{Messages: []abi.Message{{MessageID: "1", ConversationID: "42", SenderID: "bob", Text: "from Bob"}}}
	testenv.Check(t, inbox.Commit(ctx, catalog.Fingerprint{Key: 3, Generation: 1, ID: "support"}, repeat))
	listed := func() (list []string) {
		for _, c := range testenv.Must(inbox.Conversations(ctx, access.Host, "", firstPage))(t).Conversations {
			history := testenv.Must(inbox.History(ctx, access.Host, c.Connection, c.ConversationID, firstPage))(t)
			list = append(list, fmt.Sprintf("%s %s %q %v %s, %d", c.Connection, c.ConversationID, c.Name, c.Private, c.LastText, len(history.Items)))
		}
		return list
	}
	conntest.Equal(t, "conversations", listed(), []string{
		`support 43 "Di" false from Di, 1`, `support 42 "" false from Bob, 1`, `sales~2 7 "" false from Cy, 1`, `support~1 42 "Ann \\u0000" true to Ann, 2`,
	})
	var usage []string
	testenv.Check(t, db.Select(&usage, `SELECT concat_ws(' ', connection, input, output) FROM token_usage ORDER BY connection`))
	conntest.Equal(t, "usage", usage, []string{" 2 2", "sales~2 5 1", "support 30 3", "support~1 70 7"})

	// A replica of the earlier version deletes a connection with this one statement.
	db.MustExec(`INSERT INTO connection_state VALUES (3, 'k', 'v'); DELETE FROM connections WHERE key = 3`)
	conntest.Equal(t, "after a deletion", listed()[1], `support~3 42 "" false from Bob, 1`)
	conntest.Equal(t, "its state", len(testenv.Must(inbox.State(ctx, 3))(t)), 0)
}

// Every message has the same ids, and its text says which connection and account received it.
func TestHistoryFollowsAnyChangesOfConnectionAndAccount(t *testing.T) {
	t.Parallel()
	s := conntest.Open(t, `{"abi": 1, "id": "chat", "version": "1.0.0", "channel": {}}`)
	inbox, ctx, runs := startInbox(t, s), t.Context(), 0
	const edit = `{"plugin": "chat", "config": {"allowed_user_ids": ["*"]}}`
	rapid.Check(t, func(rt *rapid.T) {
		runs++
		id, made, owners := fmt.Sprint("c", runs), 0, map[string]string{}
		s.Save(rt, id, edit)
		for range rapid.IntRange(1, 4).Draw(rt, "steps") {
			if rapid.IntRange(0, 3).Draw(rt, "make again") == 0 {
				testenv.Must(s.Catalog.Delete(ctx, access.Host, id, s.Revision(rt)))(rt)
				s.Save(rt, id, edit)
				made++
			}
			account := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(rt, "account")
			owner := fmt.Sprint(made, account)
			var connection *catalog.Connection
			commit := func() error {
				connection = testenv.Must(catalog.Get(ctx, s.DB, id))(rt)
				return inbox.Commit(ctx, connection.Fingerprint, driver.Commit{
					Epoch: takeLease(t, s, connection.Key), Account: account, State: map[string][]byte{owner: {1}},
					Messages: []abi.Message{{MessageID: "1", ConversationID: "42", SenderID: "7", Text: owner}},
				})
			}
			err := commit()
			if errors.Is(err, driver.ErrFenced) {
				err = commit()
			}
			testenv.Check(rt, err)
			pinned := catalog.Pinned(id, connection.Key)
			conntest.Equal(rt, "the account's name", pinned, cmp.Or(owners[owner], pinned))
			conntest.Equal(rt, "state", testenv.Must(inbox.State(ctx, connection.Key))(rt), map[string][]byte{owner: {1}})
			conntest.Equal(rt, "under the id", testenv.Must(inbox.History(ctx, access.Host, id, "42", firstPage))(rt).ConnectionRef, pinned)
			owners[owner] = pinned
		}
		for owner, pinned := range owners {
			history := testenv.Must(inbox.History(ctx, access.Host, pinned, "42", firstPage))(rt).Items
			listed := testenv.Must(inbox.Conversations(ctx, access.Host, pinned, firstPage))(rt).Conversations
			conntest.Equal(rt, "messages and conversations", []int{len(history), len(listed)}, []int{1, 1})
			conntest.Equal(rt, "texts", []string{history[0].In.Text, listed[0].LastText}, []string{owner, owner})
		}
	})
}

func TestAScopeDoesNotCoverAConnectionsPredecessor(t *testing.T) {
	f := setupOutbox(t)
	old, sender := f.send("room", "a"), access.Sender("bot", "7")
	testenv.Must(f.Catalog.Delete(t.Context(), access.Host, "bot", f.Revision(t)))(t)
	f.Save(t, "bot", f.edit)
	_, err := f.outbox.Get(t.Context(), sender, old)
	conntest.WantFault(t, "the entry", err, "not_found")
	_, err = startInbox(t, f.Stores).History(t.Context(), sender, f.entry(old).Connection, "room", firstPage)
	conntest.WantFault(t, "the history", err, "forbidden")
}
