package messages

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAGroupThatMovedUnderSchema8IsOneConversation(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), releasedConversations(t)
	inbox := NewInbox(db, catalog.New(db, testenv.Must(vault.Open(ctx, db, t.TempDir(), ""))(t), nil), slog.New(slog.DiscardHandler))
	// Pages of one show that no cursor skips a row, or returns to one of the group's earlier rows.
	listed := func(search string) (rows []string) {
		for r := (page.Request{Limit: 1, Search: search}); ; {
			list := testenv.Must(inbox.Conversations(ctx, access.Host, "support", r))(t)
			for _, c := range list.Conversations {
				rows = append(rows, fmt.Sprintf("%s %s: %s", c.ConversationID, c.ConversationName, c.LastText))
			}
			if r.After = list.Next; r.After == "" {
				return rows
			}
		}
	}
	const crew = "-3 Crew: to the crew"
	conntest.Equal(t, "the list", listed(""), []string{crew, "44 44: in a room", "43 cy: from Cy", "42 Bob: from Bob"})
	for search, want := range map[string][]string{"-1": {crew}, "CREW": {crew}, "Team": nil, "in the group": nil} {
		conntest.Equal(t, "a search for "+search, listed(search), want)
	}

	for _, id := range []string{"-1", "-2", "-3"} {
		var items []int64
		for r := (page.Request{Limit: 1}); len(items) == 0 || r.After != ""; {
			history := testenv.Must(inbox.History(ctx, access.Host, "support", id, r))(t)
			conntest.Equal(t, "its id and name", history.ConversationID+" "+history.ConversationName, "-3 Crew")
			items, r.After = append(items, history.Items[0].ID), history.Next
		}
		conntest.Equal(t, "the history under "+id, items, []int64{7, 6, 5})
	}

	among := testenv.Must(inbox.ConversationsAmong(ctx, access.Host, "", firstPage, []Place{{3, "expired"}, {3, "-1"}}))(t).Conversations
	if len(among) != 2 || among[0].ConversationID != "-3" || among[1].ConversationID != "expired" {
		t.Errorf("among two: %+v", among)
	}
}

func TestMovesLoseNoMessageAndListNoConversationTwice(t *testing.T) {
	f, runs := setupInbox(t), 0
	ids := []string{"a", "b", "c", "d"}
	rapid.Check(t, func(rt *rapid.T) {
		runs++
		c := f.connect(rt, fmt.Sprint("c", runs), everyone)
		var written []string
		for range rapid.IntRange(1, 8).Draw(rt, "steps") {
			from, to := rapid.SampledFrom(ids).Draw(rt, "from"), rapid.SampledFrom(ids).Draw(rt, "to")
			commit := driver.Commit{Messages: []abi.Message{{ConversationID: from, SenderID: "7", Text: fmt.Sprint(len(written))}}}
			if rapid.Bool().Draw(rt, "moves") {
				commit.Moves = []abi.Move{{From: from, To: to}}
			}
			f.commit(rt, c, commit)
			written = append(written, commit.Messages[0].Text)
		}
		var read []string
		for _, listed := range testenv.Must(f.inbox.Conversations(t.Context(), access.Host, c.ID, firstPage))(rt).Conversations {
			history := testenv.Must(f.inbox.History(t.Context(), access.Host, c.ID, listed.ConversationID, firstPage))(rt).Items
			conntest.Equal(rt, "the latest message", listed.LastText, history[0].In.Text)
			for _, item := range history {
				read = append(read, item.In.Text)
			}
		}
		slices.Sort(read)
		conntest.Equal(rt, "the messages of all listed conversations", read, written)
	})
}
