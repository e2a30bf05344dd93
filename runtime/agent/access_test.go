package agent_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/agent/feed"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/sessiontest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// withoutHost returns an agent that has only its stores.
func withoutHost(t *testing.T) (*sessiontest.Fixture, *agent.Agent) {
	f := sessiontest.New(t)
	return f, agent.New(agent.Config{
		DB: f.DB, Vault: f.Vault, Settings: settings.NewStore(f.DB, f.Vault), Sessions: f.Store,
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
			_, watch := feed.New(feed.Config{Sessions: f.Store}).Open(ctx, by, id, "")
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
