package session_test

import (
	"slices"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/sessiontest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// allowed reports whether an operation succeeded. A refusal must look as if the thing did not exist.
func (f fixture) allowed(err error) bool {
	f.T.Helper()
	if err != nil {
		f.WantFault(err, "not_found")
	}
	return err == nil
}

func TestACallerSeesOnlyTheirOwnSessions(t *testing.T) {
	f := fixture{sessiontest.New(t)}
	ctx, eda, ada := t.Context(), f.Operator("eda", access.Editor), f.Operator("ada", access.Admin)
	sessions := map[string]session.Session{
		"eda's root": f.Root(eda), "bot's chat": f.Session(f.Connection("bot"), "a"), "other's chat": f.Session(f.Connection("other"), "a"),
	}
	runs := map[string]string{}
	for _, s := range sessions {
		runs[s.ID] = f.Enqueue(s.ID, "hello")
		f.append(s.ID, model.RoleUser, "a title")
	}

	listed := func(by access.Caller, s session.Session, chat, search string) bool {
		list := testenv.Must(f.Store.List(ctx, by, chat, page.Request{Limit: 10, Search: search}))(t)
		return slices.ContainsFunc(list.Sessions, func(got session.Session) bool { return got.ID == s.ID })
	}
	operations := map[string]func(access.Caller, session.Session) bool{
		"List":          func(by access.Caller, s session.Session) bool { return listed(by, s, "", "") },
		"List by chat":  func(by access.Caller, s session.Session) bool { return listed(by, s, s.ChatID, "") },
		"List by id":    func(by access.Caller, s session.Session) bool { return listed(by, s, "", s.ID) },
		"List by title": func(by access.Caller, s session.Session) bool { return listed(by, s, "", "A  TITLE") },
		"Get": func(by access.Caller, s session.Session) bool {
			_, err := f.Store.Get(ctx, by, s.ID)
			return f.allowed(err)
		},
		"Chat": func(by access.Caller, s session.Session) bool {
			_, err := f.Store.Chat(ctx, by, s.ChatID)
			return f.allowed(err)
		},
		"VisibleRun": func(by access.Caller, s session.Session) bool {
			_, err := f.Store.VisibleRun(ctx, by, runs[s.ID])
			return f.allowed(err)
		},
	}
	for _, c := range []struct {
		who  string
		by   access.Caller
		sees []string
	}{
		{"the owner", eda, []string{"eda's root", "bot's chat", "other's chat"}},
		{"the owner, limited to bot", sessiontest.Limited(eda, "bot"), []string{"eda's root", "bot's chat"}},
		{"another operator", ada, []string{"bot's chat", "other's chat"}},
		{"another operator, limited to bot", sessiontest.Limited(ada, "bot"), []string{"bot's chat"}},
		{"another operator, limited to nothing", sessiontest.Limited(ada), nil},
		{"a non-operator with the owner's name", access.Caller{Kind: access.KindHost, Name: "eda"}, nil},
		{"the zero Caller", access.Caller{}, nil},
	} {
		for operation, sees := range operations {
			for name, s := range sessions {
				if got, want := sees(c.by, s), slices.Contains(c.sees, name); got != want {
					t.Errorf("%s: %s sees %s: %t, want %t", operation, c.who, name, got, want)
				}
			}
		}
	}
}

func TestACallerReachesOnlyTheirOwnLinks(t *testing.T) {
	f := fixture{sessiontest.New(t)}
	f.Connection("bot")
	f.Connection("other")
	eda, ada := f.Operator("eda", access.Editor), f.Operator("ada", access.Admin)
	for _, c := range []struct {
		who     string
		by      access.Caller
		reaches []string
	}{
		{"the owner", eda, []string{"bot", "other"}},
		{"the owner, limited to bot", sessiontest.Limited(eda, "bot"), []string{"bot"}},
		{"another editor", f.Operator("ed", access.Editor), nil},
		{"an admin", ada, []string{"bot", "other"}},
		{"an admin, limited to bot", sessiontest.Limited(ada, "bot"), []string{"bot"}},
		{"a non-operator with the owner's name", access.Caller{Kind: access.KindHost, Name: "eda", Scope: access.Unlimited}, nil},
		{"the zero Caller", access.Caller{}, nil},
	} {
		f.SQL(`INSERT INTO sender_links SELECT key, 'eve', 'eda' FROM connections ON CONFLICT DO NOTHING`)
		var listed, removed []string
		for _, link := range testenv.Must(f.Store.Links(t.Context(), c.by))(t).Links {
			listed = append(listed, link.Connection)
		}
		for _, connection := range []string{"bot", "other"} {
			if f.allowed(f.Store.Unlink(t.Context(), c.by, connection, "eve")) {
				removed = append(removed, connection)
			}
		}
		if !slices.Equal(listed, c.reaches) || !slices.Equal(removed, c.reaches) {
			t.Errorf("%s listed the links on %v and removed those on %v, want %v", c.who, listed, removed, c.reaches)
		}
	}
}

func TestOnlyAnOperatorOpensAWebRoot(t *testing.T) {
	f := fixture{sessiontest.New(t)}
	f.Operator(access.Host.Name, access.Editor)
	for _, by := range []access.Caller{{}, access.Host, access.Sender("bot", "ann")} {
		if _, err := f.Store.OpenRoot(t.Context(), by); fault.Code(err) != "forbidden" {
			t.Errorf("%q opened a web root: %v", by.Name, err)
		}
	}
	var chats int
	if testenv.Check(t, f.DB.GetContext(t.Context(), &chats, `SELECT count(*) FROM chats`)); chats > 0 {
		t.Errorf("the refusals left %d chats", chats)
	}
}

func TestAWebRootIsDeletedWithItsOperator(t *testing.T) {
	f := fixture{sessiontest.New(t)}
	root := f.Root(f.Operator("eda", access.Editor))
	f.SQL(`DELETE FROM operators`)
	_, err := f.Store.Get(t.Context(), f.Operator("eda", access.Editor), root.ID)
	f.WantFault(err, "not_found")
}
