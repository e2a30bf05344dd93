package messages

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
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
			items, r.After = append(items, history.History[0].ID), history.Next
		}
		conntest.Equal(t, "the history under "+id, items, []int64{7, 6, 5})
	}

	among := testenv.Must(inbox.ConversationsAmong(ctx, access.Host, "", firstPage, []Place{{3, "expired"}, {3, "-1"}}))(t).Conversations
	if len(among) != 2 || among[0].ConversationID != "-3" || among[1].ConversationID != "expired" {
		t.Errorf("among two: %+v", among)
	}
}
