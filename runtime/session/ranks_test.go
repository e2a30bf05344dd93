package session_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func verified(id string) session.Author { return session.Author{SenderID: id, Verified: true} }

// wantRank checks the rank of an author's own turn, and of a wake-up that they scheduled.
func (f fixture) wantRank(who string, in session.Session, author session.Author, want session.Rank) {
	f.T.Helper()
	inWakeUp := session.Participant
	if want == session.Stranger {
		inWakeUp = session.Stranger
	}
	for origin, want := range map[session.Origin]session.Rank{session.Web: want, session.Channel: want, session.Background: inWakeUp} {
		run := &session.Run{Owner: in.Owner, Origin: origin, Author: author}
		if got := testenv.Must(f.Store.RunRank(f.T.Context(), f.DB, run))(f.T); got != want {
			f.T.Errorf("%s has the rank %q in a %s run, want %q", who, got, origin, want)
		}
	}
}

func TestAnOperatorsRankNeedsBothTheRoleAndTheCredential(t *testing.T) {
	f, chat, _, _ := setup(t)
	ada, eda, vic := f.Operator("ada", access.Admin), f.Operator("eda", access.Editor), f.Operator("vic", access.Viewer)
	root := f.Root(eda)
	f.SQL(`UPDATE chats SET managers = '{eda}'`)
	author := session.OperatorAuthor
	narrowed := func(p access.Permission) session.Author { return author(ada.Narrow([]access.Permission{p})) }

	f.wantRank("an admin", chat, author(ada), session.Admin)
	f.wantRank("the admin token", chat, author(access.Operator(access.Automation, access.Admin)), session.Admin)
	f.wantRank("an editor named like the chat's manager", chat, author(eda), session.Participant)
	f.wantRank("an editor who manages their web root", root, author(eda), session.Manager)
	f.wantRank("a viewer", chat, author(vic), session.Stranger)
	f.wantRank("an admin's token that may write", chat, narrowed(access.SessionsWrite), session.Participant)
	f.wantRank("an admin's token that may approve", chat, narrowed(access.ApprovalsWrite), session.Participant)
	f.wantRank("an admin's token that may read", chat, narrowed(access.SessionsRead), session.Stranger)

	f.SQL(`UPDATE operators SET role = CASE name WHEN 'ada' THEN 'editor' ELSE 'admin' END`)
	f.wantRank("a demoted admin", chat, author(ada), session.Participant)
	f.wantRank("a promoted viewer's earlier credential", chat, author(vic), session.Stranger)
	f.SQL(`DELETE FROM operators WHERE name = 'ada'`)
	f.wantRank("a deleted admin", chat, author(ada), session.Stranger)
}

func TestASendersRankNeedsAdmissionAndAVerifiedID(t *testing.T) {
	f, chat, otherChat, _ := setup(t)
	f.Operator("ada", access.Admin)
	f.Operator("eda", access.Editor)
	otherBot := f.Session(f.Connection("other"), "a")
	f.SQL(`UPDATE chats SET managers = '{max}' WHERE id = $1`, chat.ChatID)
	f.SQL(`INSERT INTO sender_links VALUES ($1, 'ann', 'ada'), ($1, 'eve', 'eda')`, chat.ConnectionKey)

	f.wantRank("a sender", chat, verified("bob"), session.Participant)
	f.wantRank("a sender named like an admin", chat, verified("ada"), session.Participant)
	f.wantRank("a manager", chat, verified("max"), session.Manager)
	f.wantRank("a manager in another chat", otherChat, verified("max"), session.Participant)
	f.wantRank("an unverified manager", chat, session.Author{SenderID: "max"}, session.Participant)
	f.wantRank("a linked admin", chat, verified("ann"), session.Admin)
	f.wantRank("a linked admin's id on another connection", otherBot, verified("ann"), session.Participant)
	f.wantRank("an unverified linked admin", chat, session.Author{SenderID: "ann"}, session.Participant)
	f.wantRank("a linked editor", chat, verified("eve"), session.Participant)

	for _, c := range []struct {
		who, change, undo string
		want              session.Rank
	}{
		{"was demoted", `UPDATE operators SET role = 'editor'`, `UPDATE operators SET role = 'admin'`, session.Participant},
		{"is where links are off", `UPDATE connections SET sender_links = false`, `UPDATE connections SET sender_links = true`, session.Participant},
		{"is on a disabled connection", `UPDATE connections SET enabled = false`, `UPDATE connections SET enabled = true`, session.Stranger},
		{"is not admitted", `UPDATE connections SET admission = '{}'`, `UPDATE connections SET admission = '{"allowed_user_ids": ["ann"]}'`, session.Stranger},
	} {
		f.SQL(c.change)
		f.wantRank("a linked admin who "+c.who, chat, verified("ann"), c.want)
		f.SQL(c.undo)
		f.wantRank("a linked admin", chat, verified("ann"), session.Admin)
	}

	f.SQL(`DELETE FROM connections WHERE id = 'bot'`)
	f.Connection("bot")
	f.wantRank("a manager whose connection was replaced", chat, verified("max"), session.Stranger)
}

func TestAWebRootIsTrustedOnlyIfAnAdminOpensIt(t *testing.T) {
	f, _, _, _ := setup(t)
	ada := f.Operator("ada", access.Admin)
	if !f.Root(ada).Trusted || !f.Root(access.Operator(access.Automation, access.Admin)).Trusted {
		t.Error("an admin's web root is not trusted")
	}
	if f.Root(f.Operator("eda", access.Editor)).Trusted || f.Root(ada.Narrow([]access.Permission{access.SessionsWrite})).Trusted {
		t.Error("the web root of an editor, or of a narrowed token, is trusted")
	}
}
