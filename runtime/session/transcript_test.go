package session_test

import (
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func (f fixture) append(sessionID string, role model.Role, text string) {
	f.T.Helper()
	kind := map[model.Role]session.Kind{model.RoleUser: session.KindMessage, model.RoleAssistant: session.KindReply}[role]
	testenv.Check(f.T, f.Store.Append(f.T.Context(), f.DB, session.Entry{
		SessionID: sessionID, Kind: kind, AuthoredMessage: session.AuthoredMessage{Message: model.Message{Role: role, Text: text}},
	}))
}

func TestWhatPeopleAndModelsWriteIsSealed(t *testing.T) {
	f, a, _, _ := setup(t)
	const secret = "hunter2-hunter2"
	run := f.Running(a.ID, secret)
	f.append(a.ID, model.RoleUser, secret)
	testenv.Check(t, f.End(run, session.RunResult{Status: session.Succeeded, Output: secret}))
	f.WantSealed(secret, "sessions", "entries", "runs")

	run = f.Run(run.ID)
	title := testenv.Must(f.Store.Get(t.Context(), access.Host, a.ID))(t).Title
	history := historyOf(t, f.Store, run)
	if title != secret || run.Input != secret || run.Output != secret || len(history) != 1 || history[0].Text != secret {
		t.Errorf("read back the title %q, the run %+v and the history %+v", title, run, history)
	}
}

func TestSealedTextCannotMoveToAnotherSession(t *testing.T) {
	f, a, b, _ := setup(t)
	f.append(a.ID, model.RoleUser, "private")
	f.SQL(`UPDATE entries SET session = $1`, b.ID)
	f.SQL(`UPDATE sessions SET title = (SELECT title FROM sessions WHERE id = $1)`, a.ID)
	if history := historyOf(t, f.Store, &session.Run{SessionID: b.ID}); len(history) != 1 || !strings.Contains(history[0].Text, "is damaged") {
		t.Errorf("another session read %+v", history)
	}
	if s := testenv.Must(f.Store.Get(t.Context(), access.Host, b.ID))(t); !strings.Contains(s.Title, "is damaged") {
		t.Errorf("another session has the title %q", s.Title)
	}
}

func TestTheTitleIsTheStartOfTheFirstUserMessage(t *testing.T) {
	f, a, _, _ := setup(t)
	f.append(a.ID, model.RoleAssistant, "a greeting")
	f.append(a.ID, model.RoleUser, " \n")
	f.append(a.ID, model.RoleUser, "Two\n\nwords "+strings.Repeat("é", 100))
	f.append(a.ID, model.RoleUser, "a later message")
	want := "Two words " + strings.Repeat("é", 69)
	if got := testenv.Must(f.Store.Get(t.Context(), access.Host, a.ID))(t).Title; got != want {
		t.Errorf("the title is %q, want %q", got, want)
	}
}

func TestADraftIsTakenOnce(t *testing.T) {
	f, a, _, _ := setup(t)
	run := f.Running(a.ID, "hello")
	take := func(int) error {
		return f.Tx(func(tx *sqlx.Tx) error { return session.TakeDraft(t.Context(), tx, run.ID) })
	}
	f.WantFault(take(0), "not_found")
	testenv.Check(t, f.End(run, session.RunResult{Status: session.Succeeded, Output: "an answer", Draft: true}))
	f.OneWinner("not_found", take)
	if got := f.Run(run.ID); got.Draft || got.Output != "an answer" {
		t.Errorf("the run is %+v", got)
	}
}

func historyOf(t *testing.T, store *session.Store, run *session.Run) []session.Entry {
	history, _, err := store.History(t.Context(), run, 0)
	if err != nil {
		t.Fatal(err)
	}
	return history
}
