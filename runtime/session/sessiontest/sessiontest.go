// Package sessiontest gives tests a session store on a fresh database, with no host around it.
// The test package's TestMain must call postgrestest.Main.
package sessiontest

import (
	"database/sql"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Fixture is a session store on top of the stores of conntest. Its methods that return no error fail the test instead.
type Fixture struct {
	*conntest.Stores
	T     *testing.T
	Store *session.Store
}

// New marks the test as parallel, and returns its fixture.
func New(t *testing.T) *Fixture {
	t.Parallel()
	s := conntest.Open(t)
	operators, outbox := operator.NewStore(s.DB, "an admin token"), messages.NewOutbox(s.DB, s.Registry, s.Catalog, s.Log)
	return &Fixture{Stores: s, T: t, Store: session.NewStore(s.DB, s.Vault, operators, s.Catalog, outbox, s.Log)}
}

// SQL runs a statement, for setup and for moving a deadline into the past.
func (f *Fixture) SQL(statement string, args ...any) {
	f.T.Helper()
	testenv.Must(f.DB.ExecContext(f.T.Context(), statement, args...))(f.T)
}

// Tx runs fn in a transaction.
func (f *Fixture) Tx(fn func(*sqlx.Tx) error) error { return f.DB.Tx(f.T.Context(), fn) }

// Operator adds an account that nobody can sign in to.
func (f *Fixture) Operator(name string, role access.Role) access.Caller {
	f.T.Helper()
	operator := access.Operator(name, role)
	testenv.Check(f.T, f.DB.Get(&operator.Key, `INSERT INTO operators (name, role, password_hash) VALUES ($1, $2, '') RETURNING key`, name, role))
	return operator
}

// Limited returns the caller with a scope of only these connections, and no routes.
func Limited(by access.Caller, connections ...string) access.Caller {
	by.Scope = access.Scope{Connections: connections}
	return by
}

// Connection adds an enabled connection that admits everyone and allows links.
func (f *Fixture) Connection(id string) *catalog.Connection {
	f.T.Helper()
	f.SQL(`
		INSERT INTO connections (id, generation, plugin, enabled, auto_reply, chat_approvals, agent, config, admission,
			allow_private, ca, instructions, routes, main_session_id, sender_links)
		VALUES ($1, 1, 'test', true, false, false, true, '{}', '{"allowed_user_ids": ["*"]}', '{}', '', '', '{}', '', true)`, id)
	return testenv.Must(catalog.Get(f.T.Context(), f.DB, id))(f.T)
}

// Session starts a new session in a conversation.
func (f *Fixture) Session(connection *catalog.Connection, conversation string) session.Session {
	f.T.Helper()
	chat := testenv.Must(session.OpenChat(f.T.Context(), f.DB, connection, conversation))(f.T)
	s := session.Session{Owner: chat.Owner}
	testenv.Check(f.T, f.Tx(func(tx *sqlx.Tx) (err error) {
		s.ID, err = session.Start(f.T.Context(), tx, chat.ChatID, "")
		return err
	}))
	return s
}

// Root opens an operator's web root.
func (f *Fixture) Root(by access.Caller) session.Session {
	f.T.Helper()
	return testenv.Must(f.Store.OpenRoot(f.T.Context(), by))(f.T)
}

// Enqueue queues a run that is due at once, and returns its id.
func (f *Fixture) Enqueue(sessionID, input string) string {
	f.T.Helper()
	return testenv.Must(f.Request(session.RunRequest{SessionID: sessionID, Origin: session.Channel, Input: input}))(f.T)
}

// Request queues any run.
func (f *Fixture) Request(request session.RunRequest) (id string, err error) {
	err = f.Tx(func(tx *sqlx.Tx) error {
		id, err = f.Store.Enqueue(f.T.Context(), tx, request)
		return err
	})
	return id, err
}

// Cancel stops a run.
func (f *Fixture) Cancel(id, reason string) error {
	return f.Tx(func(tx *sqlx.Tx) error { return f.Store.Cancel(f.T.Context(), tx, id, reason) })
}

// Claim starts the next run as an engine does. The run is nil if none is due.
func (f *Fixture) Claim(replica string) (run *session.Run, token string, err error) {
	err = f.Tx(func(tx *sqlx.Tx) error {
		if run, err = f.Store.NextRun(f.T.Context(), tx, session.Share{}); err == nil {
			token, err = session.Begin(f.T.Context(), tx, run, replica)
		}
		return err
	})
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return run, token, err
}

// Running queues a run and starts it. No other run may be due.
func (f *Fixture) Running(sessionID, input string) *session.Run {
	f.T.Helper()
	id := f.Enqueue(sessionID, input)
	run, _, err := f.Claim("")
	if err != nil || run == nil || run.ID != id {
		f.T.Fatalf("claimed %+v, %v; want the run %s", run, err, id)
	}
	return run
}

// End ends a run as an engine does.
func (f *Fixture) End(run *session.Run, result session.RunResult) error {
	return f.Tx(func(tx *sqlx.Tx) error {
		if err := session.LockRun(f.T.Context(), tx, run.ID); err != nil {
			return err
		}
		return f.Store.End(f.T.Context(), tx, run, result)
	})
}

// Run reads a run again.
func (f *Fixture) Run(id string) *session.Run {
	f.T.Helper()
	return testenv.Must(f.Store.Run(f.T.Context(), f.DB, id))(f.T)
}

// WantSealed fails the test if a table holds the text in the clear, in a column of text or of bytes.
func (f *Fixture) WantSealed(text string, tables ...string) {
	f.T.Helper()
	for _, table := range tables {
		var rows, plain int
		testenv.Check(f.T, f.DB.QueryRowContext(f.T.Context(), `
			SELECT count(*), count(*) FILTER (WHERE strpos(t::text, $1) > 0 OR strpos(t::text, encode(convert_to($1, 'UTF8'), 'hex')) > 0)
			FROM `+table+` t`, text).Scan(&rows, &plain))
		if rows == 0 || plain > 0 {
			f.T.Errorf("%d of the %d rows of %s hold %q in the clear", plain, rows, table, text)
		}
	}
}

// WantFault fails the test unless err is a fault with the code, whose message has each of the texts.
func (f *Fixture) WantFault(err error, code string, texts ...string) {
	f.T.Helper()
	conntest.WantFault(f.T, "the error", err, code)
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			f.T.Errorf("the fault %q lacks %q", err, text)
		}
	}
}

// OneWinner makes eight attempts at once, and returns the index of the one that succeeds.
// Every other must fail with the fault code.
func (f *Fixture) OneWinner(code string, attempt func(i int) error) (winner int) {
	f.T.Helper()
	errs := make([]error, 8)
	var racers sync.WaitGroup
	for i := range errs {
		racers.Go(func() { errs[i] = attempt(i) })
	}
	racers.Wait()
	winners := 0
	for i, err := range errs {
		if err == nil {
			winner, winners = i, winners+1
		} else {
			f.WantFault(err, code)
		}
	}
	if winners != 1 {
		f.T.Fatalf("%d attempts succeeded, want 1", winners)
	}
	return winner
}
