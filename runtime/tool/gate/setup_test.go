package gate_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/sessiontest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

func TestMain(m *testing.M) { os.Exit(postgrestest.Main(m)) }

const savedSecret = "the-saved-signing-secret"

var (
	admin       = account(1, "ada", access.Admin)
	editor      = account(2, "eda", access.Editor)
	otherEditor = account(3, "eve", access.Editor)

	participant = session.Author{SenderID: "pat", Verified: true}
	manager     = session.Author{SenderID: "max", Verified: true}
	stranger    = session.Author{SenderID: "sam", Verified: true}

	localAgent = gate.Agent{AgentSession: 7}
)

// fixture is a gate with its stores, on a database of its own. It has the operators above, and the connection
// "bot", which admits the participant and the manager and allows approvals in chats. No connector runs.
type fixture struct {
	*sessiontest.Fixture
	approvals *approval.Store
	gate      *gate.Gate
	// chat is the conversation "a" of the connection.
	chat session.Chat
}

func newFixture(t *testing.T, tools ...gate.Tool) *fixture {
	f := &fixture{Fixture: sessiontest.New(t)}
	f.approvals = approval.NewStore(f.DB, f.Vault, f.Catalog)
	f.gate = gate.New(gate.Config{
		DB: f.DB, Sessions: f.Store, Approvals: f.approvals, Catalog: f.Catalog, Registry: f.Registry, Log: slog.New(slog.DiscardHandler),
		Review:            func(context.Context, string) error { return nil },
		HasPrivateResults: func(context.Context, sqlx.QueryerContext, *session.Run) (bool, error) { return false, nil },
	}, tools)
	for _, by := range []access.Caller{admin, editor, otherEditor} {
		f.Operator(by.Name, by.Role)
	}
	f.saveConnection(true)
	f.chat = f.openChat("a")
	f.setManagers(manager.SenderID)
	return f
}

// account is an operator of every fixture. Its key follows from the order in which they are added.
func account(key int64, name string, role access.Role) access.Caller {
	operator := access.Operator(name, role)
	operator.Key = key
	return operator
}

func (f *fixture) saveConnection(chatApprovals bool) {
	f.T.Helper()
	f.Save(f.T, "bot", fmt.Sprintf(`{"plugin": "webhook", "chat_approvals": %t, "secrets": {"secret": %q},
		"config": {"scheme": "github", "allowed_user_ids": ["pat", "max"]}}`, chatApprovals, savedSecret))
}

func (f *fixture) openChat(conversation string) session.Chat {
	connection := testenv.Must(catalog.Get(f.T.Context(), f.DB, "bot"))(f.T)
	return testenv.Must(session.OpenChat(f.T.Context(), f.DB, connection, conversation))(f.T)
}

func (f *fixture) setManagers(ids ...string) {
	f.tx(func(tx *sqlx.Tx) (err error) {
		f.chat, err = session.ChangeChat(f.T.Context(), tx, f.chat.ChatID, func(chat *session.Chat) error {
			chat.Managers = append([]string{}, ids...)
			return nil
		})
		return err
	})
}

func (f *fixture) tx(fn func(*sqlx.Tx) error) {
	f.T.Helper()
	testenv.Check(f.T, f.Tx(fn))
}

// column returns the one column of a query, as text.
func (f *fixture) column(query string, args ...any) (values []string) {
	f.T.Helper()
	testenv.Check(f.T, f.DB.SelectContext(f.T.Context(), &values, query, args...))
	return values
}

func (f *fixture) wantColumn(query string, want ...string) {
	f.T.Helper()
	if got := f.column(query); !slices.Equal(got, want) {
		f.T.Errorf("%s\n got %q\nwant %q", query, got, want)
	}
}

// chatRun starts a sender's run in a new session of the chat.
func (f *fixture) chatRun(author session.Author) gate.Agent {
	var id string
	f.tx(func(tx *sqlx.Tx) (err error) {
		id, err = session.Start(f.T.Context(), tx, f.chat.ChatID, "")
		return err
	})
	return f.startRun(session.RunRequest{SessionID: id, Origin: session.Channel, Author: author})
}

// webRun starts an operator's run in a new web root.
func (f *fixture) webRun(by access.Caller) gate.Agent {
	return f.startRun(session.RunRequest{SessionID: f.Root(by).ID, Origin: session.Web, Author: session.OperatorAuthor(by)})
}

func (f *fixture) startRun(request session.RunRequest) gate.Agent {
	ctx := f.T.Context()
	id := testenv.Must(f.Request(request))(f.T)
	run := f.Run(id)
	run.Policy.Rank = testenv.Must(f.Store.RunRank(ctx, f.DB, run))(f.T)
	f.tx(func(tx *sqlx.Tx) error {
		_, err := session.Begin(ctx, tx, run, "a replica")
		return err
	})
	return gate.Agent{Run: run}
}

// openPanel subscribes an operator to approvals, as an open panel does.
func (f *fixture) openPanel(by access.Caller) {
	f.T.Cleanup(testenv.Must(f.approvals.Subscribe(f.T.Context(), by, ""))(f.T))
}

// reply is what Gate.Call returned.
type reply struct {
	result string
	err    error
}

func (f *fixture) call(agent gate.Agent, name, arguments string) reply {
	result, err := f.gate.Call(f.T.Context(), agent, name, json.RawMessage(arguments))
	return reply{string(result), err}
}

// begin makes a call in the background. The function that it returns waits for the reply.
func (f *fixture) begin(agent gate.Agent, name, arguments string) func() reply {
	replies := make(chan reply, 1)
	go func() { replies <- f.call(agent, name, arguments) }()
	return func() reply {
		f.T.Helper()
		testenv.Eventually(f.T, "the call returns", func() bool { return len(replies) > 0 })
		return <-replies
	}
}

// pending waits until exactly one approval is pending, and returns it.
func (f *fixture) pending() approval.Approval {
	f.T.Helper()
	var ids []string
	testenv.Eventually(f.T, "one approval is pending", func() bool {
		ids = f.column(`SELECT id FROM approvals WHERE status = 'pending' AND expires_at > now()`)
		return len(ids) == 1
	})
	return testenv.Must(f.approvals.Get(f.T.Context(), f.DB, ids[0]))(f.T)
}

// decide has the admin decide the pending approval in the panel. In a web root the editor does, who owns them all.
func (f *fixture) decide(allow bool) approval.Approval {
	f.T.Helper()
	a, by := f.pending(), admin
	if a.InWebRoot {
		by = editor
	}
	return testenv.Must(f.gate.Decide(f.T.Context(), by, a.ID, allow))(f.T)
}

func (f *fixture) decideInChat(chat session.Chat, sender session.Author, handle string, allow bool) error {
	return f.Tx(func(tx *sqlx.Tx) error {
		return f.gate.DecideInChat(f.T.Context(), tx, chat, sender, abi.Approval{Handle: handle, Allow: allow})
	})
}

func (f *fixture) expire(id string) {
	f.SQL(`UPDATE approvals SET expires_at = now() WHERE id = $1`, id)
	testenv.Check(f.T, postgres.Notify(f.T.Context(), f.DB, approval.Topic, id))
}

func wantCode(t *testing.T, err error, code string) {
	t.Helper()
	if fault.Code(err) != code || code == "" && err != nil {
		t.Errorf("got the error %v with the code %q, want the code %q", err, fault.Code(err), code)
	}
}

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got the error %v, want %v", err, want)
	}
}

func wantResult(t *testing.T, got reply, want string) {
	t.Helper()
	if got.err != nil || got.result != want {
		t.Errorf("got %.200s with the error %v, want %.200s", got.result, got.err, want)
	}
}

type arguments struct {
	Text  string          `json:"text,omitempty"`
	Extra json.RawMessage `json:"extra,omitempty"`
}

// spy makes test tools, and counts how often the gate plans and runs them.
type spy struct{ plans, runs atomic.Int32 }

// tool returns a tool whose result is its argument "text". Each of the changes is applied to every plan.
func (s *spy) tool(tool gate.Tool, changes ...func(*gate.Plan) error) gate.Tool {
	return gate.Define(tool, func(_ context.Context, _ gate.Agent, a arguments) (plan gate.Plan, err error) {
		s.plans.Add(1)
		plan.Do = func(context.Context) (any, error) {
			s.runs.Add(1)
			return a.Text, nil
		}
		for _, change := range changes {
			err = errors.Join(err, change(&plan))
		}
		return plan, err
	})
}

func (s *spy) wantRuns(t *testing.T, want int32) {
	t.Helper()
	if got := s.runs.Load(); got != want {
		t.Errorf("the tool ran %d times, want %d", got, want)
	}
}

// needsApproval makes a plan ask for an approval, which its run waits for.
func needsApproval(kind approval.Kind, authority session.Rank) func(*gate.Plan) error {
	return func(plan *gate.Plan) error {
		plan.Approval = &gate.ApprovalRequest{Kind: kind, Authority: authority, Notes: []string{"A note."}}
		return nil
	}
}

// deferApproval makes a plan ask for a deferred approval. Later calls come back to the approval whose id is
// in saved. The result is the approval's status until it is approved.
func deferApproval(saved *string) func(*gate.Plan) error {
	return func(plan *gate.Plan) error {
		plan.Approval = &gate.ApprovalRequest{Kind: approval.Tool, Authority: session.Manager, Deferred: &gate.Deferred{
			ApprovalID: *saved,
			Save: func(_ context.Context, _ *sqlx.Tx, id string) error {
				*saved = id
				return nil
			},
			Result: func(_ context.Context, a approval.Approval) (any, error) { return a.Status, nil },
		}}
		return nil
	}
}
