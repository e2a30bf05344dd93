package approval_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestASearchFindsWhatItsCallerIsShown(t *testing.T) {
	f, run := setup(t)
	f.SQL(`INSERT INTO conversations (connection, conversation_id, name, last_id, last_text) VALUES ($1, $2, 'Billing desk', 1, '')`, run.Connection, run.ConversationID)
	wanted := approval.Approval{
		Kind: approval.Tool, Queued: true, ChatID: run.ChatID, SessionID: run.SessionID, RunID: run.ID, Tool: "refund", AskedBy: "sam",
		Card: approval.Card{Arguments: json.RawMessage(`{"command": "echo \"hi\"", "path": {"id": 1002}}`), Notes: []string{"Gives the money back."}},
	}
	testenv.Check(t, f.Tx(func(tx *sqlx.Tx) (err error) {
		// More than a batch of newer ones hides it.
		for i := 0; i <= page.DefaultLimit+1 && err == nil; i++ {
			a := &approval.Approval{Kind: approval.Tool, Queued: true, Card: approval.Card{Arguments: json.RawMessage("{}")}}
			if i == 0 {
				a = &wanted
			}
			err = f.approvals.Create(t.Context(), tx, a)
		}
		return err
	}))
	testenv.Check(t, f.decide(wanted, ada, false))
	for search, viewerFinds := range map[string]bool{
		"REFUND": true, "billing desk on " + run.Connection: true, "denied": true, ada.Name: true, `echo "hi"`: false, "id: 1002": false, "money": false,
	} {
		finds := func(by access.Caller) bool {
			list := testenv.Must(f.approvals.List(t.Context(), by, approval.Filter{}, page.Request{Limit: 1, Search: search}))(t)
			return len(list.Approvals) == 1 && list.Approvals[0].ID == wanted.ID && list.Next == ""
		}
		if admin, viewer := finds(ada), finds(access.Operator("vic", access.Viewer)); !admin || viewer != viewerFinds {
			t.Errorf("%q: an admin finds it: %t; a viewer: %t", search, admin, viewer)
		}
	}
}

func TestMayDecideAgreesWithTheRankThatADecisionNeeds(t *testing.T) {
	f, inChat := setup(t)
	admin, eda, mia := f.Operator("boss", access.Admin), f.Operator("eda", access.Editor), f.Operator("mia", access.Editor)
	callers := []access.Caller{admin, admin.Narrow([]access.Permission{access.SessionsRead, access.ApprovalsWrite}), eda, mia, f.Operator("vic", access.Viewer)}
	chats := []string{inChat.ChatID, f.Root(admin).ChatID, f.Root(eda).ChatID, f.Root(mia).ChatID}
	f.SQL(`UPDATE chats SET managers = '{mia}'`)
	answers := map[bool]int{}
	for _, id := range chats {
		chat := testenv.Must(session.GetChat(t.Context(), f.DB, id))(t)
		for _, authority := range []session.Rank{session.Participant, session.Manager, session.Admin} {
			a := approval.Approval{Kind: approval.Control, Queued: true, Authority: authority, ChatID: id, Card: approval.Card{Arguments: json.RawMessage("{}")}}
			testenv.Check(t, f.Tx(func(tx *sqlx.Tx) error { return f.approvals.Create(t.Context(), tx, &a) }))
			for _, by := range slices.DeleteFunc(slices.Clone(callers), func(by access.Caller) bool { return chat.Operator != "" && chat.Operator != by.Name }) {
				rank := testenv.Must(f.Store.RankOf(t.Context(), f.DB, chat, session.OperatorAuthor(by)))(t)
				got := testenv.Must(f.approvals.Shown(t.Context(), by, a.ID))(t).MayDecide
				if answers[got]++; got != (by.Can(access.ApprovalsWrite) && rank.AtLeast(authority)) {
					t.Errorf("%s, a %s in the chat of %q, may decide for a %s: %t", by.Name, rank, chat.Operator, authority, got)
				}
			}
		}
	}
	if answers[true] == 0 || answers[false] == 0 {
		t.Errorf("the answers were %v", answers)
	}
}

func TestADamagedApprovalFailsAlone(t *testing.T) {
	f, run := setup(t)
	damaged, whole := f.pending(run, true), f.pending(run, true)
	f.SQL(`UPDATE approvals SET card = set_bit(card, 200, 1 - get_bit(card, 200)) WHERE id = $1`, damaged.ID)
	list := testenv.Must(f.approvals.List(t.Context(), ada, approval.Filter{}, page.Request{Limit: 10}))(t).Approvals
	if len(list) != 2 || list[0].Unreadable || !list[1].Unreadable {
		t.Fatalf("the list is %+v", list)
	}
	f.WantFault(f.decide(list[1], ada, true), "unreadable", damaged.ID)
	testenv.Check(t, f.decide(list[1], ada, false), f.decide(whole, ada, true))
}

func TestNoValueOnACardCanPassForAnotherArgument(t *testing.T) {
	card := approval.Card{Arguments: json.RawMessage(`{"content": "a \"b\"\npath: x\r\u202e", "path": "y", "enabled": false, "ids": [1]}`)}
	if got, want := card.ArgumentsText(), "content:\n| a \"b\"\n| path: x\\u{d}\\u{202e}\npath: y\nenabled: off\nids: [1]"; got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
