package messages

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) {
	// A fixed seed makes runs repeatable; -rapid.seed=0 explores.
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "25")
	os.Exit(conntest.Main(m))
}

const everyone = `"allowed_user_ids": ["*"]`

var firstPage = page.Request{Limit: page.MaxLimit}

type inboxFixture struct {
	*conntest.Stores
	inbox *Inbox
}

func setupInbox(t *testing.T) inboxFixture {
	t.Parallel()
	s := conntest.Open(t, `{"abi": 1, "id": "chat", "version": "1", "channel": {}}`)
	return inboxFixture{s, startInbox(t, s)}
}

func startInbox(t *testing.T, s *conntest.Stores) *Inbox {
	inbox := NewInbox(s.DB, s.Catalog, s.Log)
	conntest.Start(t, inbox.Run)
	return inbox
}

// takeLease does to a connection's lease what a new holder does, and returns the new epoch.
func takeLease(t testenv.T, s *conntest.Stores, key int64) (epoch int64) {
	testenv.Check(t, s.DB.Get(&epoch, `INSERT INTO leases (connection_key, epoch) VALUES ($1, 1)
		ON CONFLICT (connection_key) DO UPDATE SET epoch = leases.epoch + 1 RETURNING epoch`, key))
	return epoch
}

// blockedSessions counts the database sessions that are waiting for a lock.
func blockedSessions(t testenv.T, s *conntest.Stores) (count int) {
	testenv.Check(t, s.DB.Get(&count, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`))
	return count
}

func (f inboxFixture) connect(t testenv.T, id, admission string) catalog.Fingerprint {
	return f.Save(t, id, `{"plugin": "chat", "config": {`+admission+`}}`).Fingerprint
}

func (f inboxFixture) commit(t testenv.T, c catalog.Fingerprint, commit driver.Commit) {
	t.Helper()
	testenv.Check(t, f.inbox.Commit(context.Background(), c, commit))
}

// texts returns a connection's stored messages, joined by commas.
func (f inboxFixture) texts(t testenv.T, connection string) string {
	noWait := make(chan struct{})
	close(noWait)
	var texts []string
	for _, m := range testenv.Must(f.inbox.List(context.Background(), access.Host, connection, firstPage, noWait))(t).Messages {
		texts = append(texts, m.Text)
	}
	return strings.Join(texts, ",")
}

func (f inboxFixture) state(t testenv.T, c catalog.Fingerprint) map[string]string {
	state := map[string]string{}
	for key, value := range testenv.Must(f.inbox.State(context.Background(), c.Key))(t) {
		state[key] = string(value)
	}
	return state
}

// refused returns how many messages of each listed sender were refused.
func (f inboxFixture) refused(t testenv.T, connection string) map[string]int64 {
	counts := map[string]int64{}
	for _, sender := range testenv.Must(f.inbox.Refused(context.Background(), access.Host, connection))(t).Senders {
		counts[sender.SenderID] = sender.Count
	}
	return counts
}

func message(conversation, id, text string) abi.Message {
	return abi.Message{ConversationID: conversation, MessageID: id, SenderID: "ann", Text: text}
}

func emit(messages ...abi.Message) driver.Commit { return driver.Commit{Messages: messages} }

// polled is the commit of a poll: one message, and the cursor that says that it was received.
func polled(epoch int64, text string) driver.Commit {
	return driver.Commit{Epoch: epoch, Messages: []abi.Message{message("room", text, text)}, State: map[string][]byte{"cursor": []byte(text)}}
}

func TestOnlyAdmittedMessagesAreStored(t *testing.T) {
	f := setupInbox(t)
	commit := emit(
		abi.Message{Text: "ann-private", SenderID: "1", SenderUsername: "Ann", ConversationID: "dm", Private: true},
		abi.Message{Text: "ann-group", SenderID: "1", SenderUsername: "Ann", ConversationID: "group"},
		abi.Message{Text: "nameless", SenderID: "2", ConversationID: "group"},
		abi.Message{Text: "kelvin-sign", SenderID: "3", SenderUsername: "\u212aim", ConversationID: "other"},
	)
	for i, c := range []struct{ admission, want string }{
		{``, ""},
		{`"allowed_user_ids": []`, ""},
		{everyone, "ann-private,ann-group,nameless,kelvin-sign"},
		{`"allowed_user_ids": [2]`, "nameless"},
		{`"allowed_usernames": ["@aNN", "kim", "@"]`, "ann-private,ann-group"},
		{`"allowed_conversation_ids": ["group"]`, "ann-group,nameless"},
		{`"allowed_user_ids": ["3"], "allowed_conversation_ids": ["dm"]`, "ann-private,kelvin-sign"},
		{everyone + `, "private_chats_only": true`, "ann-private"},
	} {
		id := fmt.Sprint("c", i)
		f.commit(t, f.connect(t, id, c.admission), commit)
		conntest.Equal(t, "admitted by {"+c.admission+"}", f.texts(t, id), c.want)
	}
}

func TestARefusedSenderIsCountedButTheirTextIsNotKept(t *testing.T) {
	f := setupInbox(t)
	c := f.connect(t, "a", "")
	f.commit(t, c, emit(message("room", "1", "unwanted"), message("room", "2", "unwanted")))
	f.commit(t, c, polled(0, "3"))
	conntest.Equal(t, "refused", f.refused(t, "a"), map[string]int64{"ann": 3})
	conntest.Equal(t, "the state of a refused message", f.state(t, c), map[string]string{"cursor": "3"})
	if dump := f.Dump(t, "inbox", "conversations", "refused_senders"); strings.Contains(dump, "unwanted") {
		t.Errorf("a refused text was kept:\n%s", dump)
	}

	// Admission takes effect without a restart, so the old fingerprint still commits.
	f.connect(t, "a", `"allowed_user_ids": ["ann"]`)
	conntest.Equal(t, "refused after admission", f.refused(t, "a"), nil)
	f.commit(t, c, emit(message("room", "1", "welcome")))
	conntest.Equal(t, "stored", f.texts(t, "a"), "welcome")
}

func TestOnlyTheLatestRefusedSendersAreKept(t *testing.T) {
	f := setupInbox(t)
	c, other := f.connect(t, "a", ""), f.connect(t, "other", "")
	f.commit(t, other, emit(message("room", "", "hello")))
	f.commit(t, c, emit(message("room", "", "hello")))
	var crowd driver.Commit
	for i := range maxRefused {
		crowd.Messages = append(crowd.Messages, abi.Message{ConversationID: "room", SenderID: fmt.Sprint(i)})
	}
	f.commit(t, c, crowd)
	conntest.Equal(t, "senders", len(f.refused(t, "a")), maxRefused)
	conntest.Equal(t, "the oldest sender's count", f.refused(t, "a")["ann"], 0)
	conntest.Equal(t, "another connection's", f.refused(t, "other"), map[string]int64{"ann": 1})
}

func TestADuplicateIsDropped(t *testing.T) {
	f := setupInbox(t)
	c := f.connect(t, "a", everyone)
	f.commit(t, c, emit(message("room", "1", "first"), message("room", "1", "duplicate in the commit")))
	f.commit(t, c, emit(message("room", "1", "later duplicate")))
	conntest.Equal(t, "stored", f.texts(t, "a"), "first")
	conntest.Equal(t, "the conversation's last text", testenv.Must(f.inbox.Conversations(t.Context(), access.Host, "a", firstPage))(t).Conversations[0].LastText, "first")

	// Both NUL and a broken byte are stored as U+FFFD, but the ids differ.
	f.commit(t, c, emit(message("hall", "1", "b"), message("roo", "m1", "c"), message("room", "\x00", "d"), message("room", "\xff", "e")))
	conntest.Equal(t, "with similar ids", f.texts(t, "a"), "first,b,c,d,e")
	f.commit(t, f.connect(t, "other", everyone), emit(message("room", "1", "first")))
	conntest.Equal(t, "on another connection", f.texts(t, "other"), "first")
}

func TestAMessageWithoutAnIDIsADuplicateOnlyInARetriedCommit(t *testing.T) {
	f := setupInbox(t)
	c, commit := f.connect(t, "a", everyone), emit(message("room", "", "x"), message("room", "", "x"))
	for _, step := range []struct {
		commitID string
		stored   int
	}{{"", 2}, {"", 4}, {"one", 6}, {"one", 6}, {"two", 8}} {
		commit.ID = step.commitID
		f.commit(t, c, commit)
		conntest.Equal(t, "messages after commit "+commit.ID, strings.Count(f.texts(t, "a"), "x"), step.stored)
	}
}

func TestStateCommitsWithItsMessagesOrNotAtAll(t *testing.T) {
	f := setupInbox(t)
	c := f.connect(t, "a", everyone)
	f.commit(t, c, polled(0, "first"))
	f.DB.MustExec(`ALTER TABLE inbox ADD CHECK (text <> 'bad message'); ALTER TABLE connection_state ADD CHECK (value <> 'bad state')`)
	tables := []string{"inbox", "conversations", "connection_state", "conversation_moves"}
	before := f.Dump(t, tables...)
	for _, text := range []string{"bad message", "bad state"} {
		commit := polled(0, text)
		commit.Moves = []abi.Move{{From: "room", To: "hall"}}
		if err := f.inbox.Commit(t.Context(), c, commit); err == nil {
			t.Errorf("a commit with a %s succeeded", text)
		}
		conntest.Equal(t, "the tables after a "+text, f.Dump(t, tables...), before)
	}

	f.commit(t, c, driver.Commit{State: map[string][]byte{"cursor": nil, "empty": {}}})
	conntest.Equal(t, "state after a deletion", f.state(t, c), map[string]string{"empty": ""})
}

func TestABadCommitDoesNotFailItsBatch(t *testing.T) {
	f := setupInbox(t)
	c := f.connect(t, "a", everyone)
	epoch := takeLease(t, f.Stores, c.Key)
	f.DB.MustExec(`ALTER TABLE inbox ADD CHECK (text <> 'bad')`)
	commitTogether := func(commits ...driver.Commit) (stored []bool) {
		var batch []*pendingCommit
		for _, commit := range commits {
			batch = append(batch, &pendingCommit{connection: c, Commit: commit, done: make(chan error, 1)})
		}
		NewInbox(f.DB, f.Catalog, f.Log).commitBatch(t.Context(), batch)
		for _, pending := range batch {
			stored = append(stored, <-pending.done == nil)
		}
		return stored
	}
	conntest.Equal(t, "with a rejected commit", commitTogether(polled(epoch, "1"), polled(epoch, "bad"), polled(epoch, "2")), []bool{true, false, true})
	conntest.Equal(t, "with a fenced commit", commitTogether(polled(epoch, "3"), polled(epoch+1, "fenced")), []bool{true, false})
	conntest.Equal(t, "stored", f.texts(t, "a"), "1,2,3")
	conntest.Equal(t, "state", f.state(t, c), map[string]string{"cursor": "3"})
}

func TestAStaleCommitIsFenced(t *testing.T) {
	f := setupInbox(t)
	wantFenced := func(what string, c catalog.Fingerprint, epoch int64) {
		t.Helper()
		before := f.Dump(t, "inbox", "connection_state")
		conntest.Equal(t, what+" is fenced", errors.Is(f.inbox.Commit(t.Context(), c, polled(epoch, what)), driver.ErrFenced), true)
		conntest.Equal(t, "the tables", f.Dump(t, "inbox", "connection_state"), before)
	}
	c := f.connect(t, "a", everyone)
	wantFenced("a poll before any lease", c, 1)
	old := takeLease(t, f.Stores, c.Key)
	f.commit(t, c, polled(old, "1"))
	current := takeLease(t, f.Stores, c.Key)
	wantFenced("a poll of the previous holder", c, old)
	f.commit(t, c, polled(current, "2"))

	f.Save(t, "a", `{"plugin": "chat", "enabled": false, "config": {`+everyone+`}}`)
	wantFenced("a webhook verified under old settings", c, 0)
	// The lease holder may still finish the call that it had begun.
	f.commit(t, c, polled(current, "3"))
	conntest.Equal(t, "stored", f.texts(t, "a"), "1,2,3")

	testenv.Must(f.Catalog.Delete(t.Context(), access.Host, "a", f.Revision(t)))(t)
	f.connect(t, "a", everyone)
	wantFenced("a poll of a deleted connection", c, current)
	wantFenced("a webhook of a deleted connection", c, 0)
}

// If a later id became visible first, a reader's cursor would move past the earlier one for good.
func TestIDsBecomeVisibleInOrderAcrossReplicas(t *testing.T) {
	f := setupInbox(t)
	slow, fast := f.connect(t, "slow", everyone), f.connect(t, "fast", everyone)
	f.commit(t, slow, emit(message("room", "1", "first")))
	// This lock stops the slow commit after it has taken its id.
	pause := f.DB.MustBegin()
	defer pause.Rollback() //nolint:errcheck // It matters only if the test stops early.
	pause.MustExec(`SELECT FROM conversations FOR UPDATE`)
	results, otherReplica := make(chan error, 2), startInbox(t, f.Stores)
	go func() { results <- f.inbox.Commit(t.Context(), slow, emit(message("room", "2", "second"))) }()
	testenv.Eventually(t, "the slow commit waits", func() bool { return blockedSessions(t, f.Stores) == 1 })
	go func() { results <- otherReplica.Commit(t.Context(), fast, emit(message("room", "3", "third"))) }()
	testenv.Eventually(t, "the fast commit waits or ends", func() bool { return blockedSessions(t, f.Stores) == 2 || len(results) > 0 })

	conntest.Equal(t, "visible while the earlier commit is open", f.texts(t, ""), "first")
	testenv.Check(t, pause.Rollback(), <-results, <-results)
	conntest.Equal(t, "visible afterwards", f.texts(t, ""), "first,second,third")
}

func TestAMovedConversationKeepsItsFirstIDAndItsAdmission(t *testing.T) {
	f := setupInbox(t)
	c, other := f.connect(t, "a", `"allowed_conversation_ids": ["one"]`), f.connect(t, "other", `"allowed_conversation_ids": ["one"]`)
	resolve := func(id string) string {
		first, current, err := Resolve(t.Context(), f.DB, c.Key, id)
		return testenv.Must(first+" "+current, err)(t)
	}
	f.commit(t, c, emit(message("two", "1", "before the move")))
	f.commit(t, c, driver.Commit{Moves: []abi.Move{{From: "one", To: "two"}}, Messages: []abi.Message{message("two", "2", "with the move")}})
	f.commit(t, c, driver.Commit{Moves: []abi.Move{{From: "two", To: "three"}}})
	f.commit(t, c, emit(message("three", "3", "after two moves"), message("unrelated", "4", "elsewhere")))
	conntest.Equal(t, "stored", f.texts(t, "a"), "with the move,after two moves")
	for _, id := range []string{"one", "two", "three"} {
		conntest.Equal(t, "first and current id of "+id, resolve(id), "one three")
	}
	conntest.Equal(t, "a conversation that never moved", resolve("unrelated"), "unrelated unrelated")

	f.commit(t, other, emit(message("three", "1", "moved on another connection")))
	conntest.Equal(t, "stored by another connection", f.texts(t, "other"), "")
}

// TestAnySequenceOfCommitsMatchesAModel mixes duplicates, refused senders, retried commits and lost leases.
func TestAnySequenceOfCommitsMatchesAModel(t *testing.T) {
	f := setupInbox(t)
	runs := 0
	pick := func(t *rapid.T, label string, values ...string) string {
		return rapid.SampledFrom(values).Draw(t, label)
	}
	rapid.Check(t, func(t *rapid.T) {
		runs++
		c := f.connect(t, fmt.Sprint("c", runs), `"allowed_user_ids": ["ann"]`)
		epoch := takeLease(t, f.Stores, c.Key)
		var texts []string
		var commits []driver.Commit
		seen, state, refused := map[string]bool{}, map[string]string{}, map[string]int64{}
		for step := range rapid.IntRange(3, 12).Draw(t, "steps") {
			commit := driver.Commit{ID: fmt.Sprint(step), Epoch: epoch, State: map[string][]byte{pick(t, "key", "x", "y"): nil}}
			commit.State[pick(t, "key", "x", "y", "z")] = fmt.Append(nil, step)
			for i := range rapid.IntRange(1, 3).Draw(t, "messages") {
				m := message(pick(t, "conversation", "room", "hall"), pick(t, "id", "1", "2", "3", ""), fmt.Sprint(step, ".", i))
				m.SenderID = pick(t, "sender", "ann", "ann", "eve")
				commit.Messages = append(commit.Messages, m)
			}
			commits = append(commits, commit)
			switch pick(t, "event", "none", "retry", "none", "takeover") {
			case "retry":
				commit = rapid.SampledFrom(commits).Draw(t, "retried")
			case "takeover":
				epoch = takeLease(t, f.Stores, c.Key)
			}

			err := f.inbox.Commit(t.Context(), c, commit)
			if commit.Epoch != epoch {
				conntest.Equal(t, "the error", err, driver.ErrFenced)
				continue
			}
			testenv.Check(t, err)
			for key, value := range commit.State {
				if state[key] = string(value); value == nil {
					delete(state, key)
				}
			}
			for _, m := range commit.Messages {
				// A text is unique to its place in its commit, so it identifies a message that has no id.
				identity := m.ConversationID + " " + cmp.Or(m.MessageID, m.Text)
				if m.SenderID != "ann" {
					refused[m.SenderID]++
				} else if !seen[identity] {
					seen[identity], texts = true, append(texts, m.Text)
				}
			}
		}
		conntest.Equal(t, "stored", f.texts(t, c.ID), strings.Join(texts, ","))
		conntest.Equal(t, "state", f.state(t, c), state)
		conntest.Equal(t, "refused", f.refused(t, c.ID), refused)
	})
}
