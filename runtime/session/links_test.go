package session_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/sessiontest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func (f fixture) linkCode(by access.Caller) string {
	f.T.Helper()
	return testenv.Must(f.Store.NewLinkCode(f.T.Context(), by))(f.T).Code
}

// link commits after a refusal too, as the agent does.
func (f fixture) link(connection *catalog.Connection, sender session.Author, code string) (refusal error) {
	if err := f.Tx(func(tx *sqlx.Tx) error {
		_, refusal = session.Link(f.T.Context(), tx, connection, sender, code)
		return nil
	}); err != nil {
		return err
	}
	return refusal
}

func TestALinkCodeLinksOneSender(t *testing.T) {
	f := fixture{sessiontest.New(t)}
	bot, ada := f.Connection("bot"), f.Operator("ada", access.Admin)
	code := f.linkCode(ada)
	f.WantSealed(code, "link_codes")
	winner := f.OneWinner("forbidden", func(i int) error {
		return f.link(bot, verified(fmt.Sprint(i)), " "+strings.ToLower(code)+"\n")
	})
	links := testenv.Must(f.Store.Links(t.Context(), ada))(t).Links
	if len(links) != 1 || links[0].SenderID != fmt.Sprint(winner) || links[0].Operator != "ada" {
		t.Errorf("the links are %+v, want one from %d to ada", links, winner)
	}
	testenv.Check(t, f.DB.GetContext(t.Context(), new(int64), `SELECT id FROM audit_log WHERE actor = 'ada' AND action = 'sender.link'`))
}

func TestALinkCodeIsVoidOnceRefusedReplacedOrExpired(t *testing.T) {
	f := fixture{sessiontest.New(t)}
	bot, closed, ada := f.Connection("bot"), f.Connection("closed"), f.Operator("ada", access.Admin)
	closed.SenderLinks = false
	for _, void := range []func(code string){
		func(code string) {
			f.WantFault(f.link(closed, verified("ann"), code), "forbidden", "cannot be linked here")
		},
		func(code string) {
			f.WantFault(f.link(bot, session.Author{SenderID: "ann"}, code), "forbidden", "Log in")
		},
		func(string) { f.linkCode(ada) },
		func(string) { f.SQL(`UPDATE link_codes SET expires_at = expires_at - interval '10 minutes'`) },
	} {
		code := f.linkCode(ada)
		void(code)
		f.WantFault(f.link(bot, verified("ann"), code), "forbidden", "wrong or has expired")
	}
	if links := testenv.Must(f.Store.Links(t.Context(), ada))(t).Links; len(links) > 0 {
		t.Errorf("the links are %+v", links)
	}
}

func TestOnlyAPersonWithTheirWholeRoleGetsALinkCode(t *testing.T) {
	f := fixture{sessiontest.New(t)}
	narrowed := f.Operator("ada", access.Admin).Narrow(access.Editor.Permissions())
	for _, by := range []access.Caller{narrowed, access.Operator(access.Automation, access.Admin), access.Host, {}} {
		_, err := f.Store.NewLinkCode(t.Context(), by)
		f.WantFault(err, "forbidden")
	}
}
