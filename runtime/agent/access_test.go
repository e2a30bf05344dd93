package agent_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/sessiontest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// withoutHost returns an agent that has only its stores.
func withoutHost(t *testing.T) (*sessiontest.Fixture, *agent.Agent) {
	f := sessiontest.New(t)
	return f, agent.New(agent.Config{
		DB: f.DB, Vault: f.Vault, Settings: settings.NewStore(f.DB, f.Vault), Sessions: f.Store, Approvals: approval.NewStore(f.DB, f.Vault, f.Catalog),
		Engine: agent.External, Inbox: messages.NewInbox(f.DB, f.Catalog, f.Log), Outbox: messages.NewOutbox(f.DB, f.Registry, f.Catalog, f.Log),
	})
}

func TestACallerCannotActOnAnothersSession(t *testing.T) {
	f, a := withoutHost(t)
	ctx, eda, ada := t.Context(), f.Operator("eda", access.Editor), f.Operator("ada", access.Admin)
	outOfScope := sessiontest.Limited(ada, "other")
	root, chat := f.Root(eda), f.Session(f.Connection("bot"), "a")
	for id, outsiders := range map[string][]access.Caller{root.ID: {ada, outOfScope, {}}, chat.ID: {outOfScope, {}}} {
		draft := f.Running(id, "hello")
		testenv.Check(t, f.End(draft, session.RunResult{Status: session.Succeeded, Output: "an answer", Draft: true}))
		queued := testenv.Must(a.Post(ctx, eda, id, agent.Question{Text: "hello"}))(t)
		for _, by := range outsiders {
			_, post := a.Post(ctx, by, id, agent.Question{Text: "hello"})
			_, watch := a.Watch(ctx, by, id)
			_, send := a.SendDraft(ctx, by, draft.ID, "")
			_, stop := a.Stop(ctx, by, draft.ChatID)
			for _, err := range []error{post, watch, send, stop, a.DiscardDraft(ctx, by, draft.ID), a.Cancel(ctx, by, queued)} {
				f.WantFault(err, "not_found")
			}
		}
		testenv.Check(t, a.DiscardDraft(ctx, eda, draft.ID), a.Cancel(ctx, eda, queued))
	}

	var message int64
	testenv.Check(t, f.DB.GetContext(ctx, &message, `
		INSERT INTO inbox (connection, connection_key, message_id, conversation_id, sender_id, text, details)
		VALUES ('bot', $1, '1', 'a', 'ann', 'hello', '{}') RETURNING id`, chat.ConnectionKey))
	testenv.Must(a.Trace(ctx, eda, message))(t)
	for _, by := range []access.Caller{outOfScope, {}} {
		_, err := a.Trace(ctx, by, message)
		f.WantFault(err, "not_found")
		_, err = a.OpenChat(ctx, by, agent.ConversationRef{Connection: "bot", ConversationID: "a"})
		f.WantFault(err, "forbidden")
		_, err = a.Reply(ctx, by, messages.SendRequest{Connection: "bot", Send: messages.Send{ConversationID: "a", Text: "hello"}})
		f.WantFault(err, "forbidden")
	}
}

func TestAFeedShowsOnlyTheCallersOwnSessions(t *testing.T) {
	f, a := withoutHost(t)
	ada := sessiontest.Limited(f.Operator("ada", access.Admin), "bot")
	feed := testenv.Must(a.Watch(t.Context(), ada, ""))(t)
	defer feed.Close()
	f.Enqueue(f.Root(f.Operator("eda", access.Editor)).ID, "another's root")
	f.Enqueue(f.Session(f.Connection("other"), "a").ID, "out of scope")
	f.Enqueue(f.Session(f.Connection("bot"), "a").ID, "in scope")

	// Notices arrive in order, so the first event shows that the two before it were withheld.
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	defer cancel()
	var inputs []string
	feed.Run(ctx, func(_ string, data any) error {
		inputs = append(inputs, data.(*session.Run).Input)
		return errors.New("one event is enough")
	})
	if !slices.Equal(inputs, []string{"in scope"}) {
		t.Errorf("the feed showed %q", inputs)
	}
}
