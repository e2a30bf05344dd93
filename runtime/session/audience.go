package session

import (
	"context"
	"maps"
	"slices"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// History returns the latest entries after an id as a run may see them, oldest first: what the chat saw, and all of its
// own person's turns. In what other people wrote, or had the agent write, saved secrets are masked, and text that did
// not reach the chat is left out. crowded says that the entries are close to the most that History returns.
func (s *Store) History(ctx context.Context, run *Run, after int64) (shown []Entry, crowded bool, err error) {
	secrets, err := s.catalog.Guard(ctx)
	if err != nil {
		return nil, false, err
	}
	entries, err := s.entriesBetween(ctx, run.SessionID, after, noCursor, maxHistory, run.Person)
	if err != nil {
		return nil, false, err
	}
	size := 0
	for _, e := range slices.Backward(withStopMarks(entries)) {
		size += e.Size
		e.Enclosures = Masked(e.Enclosures, secrets)
		switch own := e.Person == run.Person || !run.OnPlatform(); {
		case e.Outcome == SentLater, own && e.Kind == KindSent && e.Outcome != Undelivered && e.Outcome != Uncertain:
			// A later reply has this text, or the person's own step has.
		case own:
			shown = append(shown, e)
		case !e.Private:
			if e.Text, e.Opaque = secrets.RedactString(e.Text), nil; e.Outcome == Stopped || e.Outcome == Undelivered {
				e.Text = ""
			}
			shown = append(shown, e)
		}
	}
	return shown, len(entries) > maxHistory*3/4 || size > maxHistoryBytes*3/4, s.addTurns(ctx, run, shown)
}

// addTurns sets Entry.Turn. It comes from the runs as they are stored, so every later turn is shown the same.
func (s *Store) addTurns(ctx context.Context, run *Run, entries []Entry) error {
	first := map[string]*Entry{}
	for i, e := range slices.Backward(entries) {
		if e.IsInput() && e.RunID != "" {
			first[e.RunID] = &entries[i]
		}
	}
	var rows []struct {
		ID string
		Turn
	}
	err := s.db.SelectContext(ctx, &rows, `
		SELECT id, started_at, CASE WHEN person = $2 THEN coalesce(terms->>'rank', '') ELSE '' END AS rank FROM runs WHERE id = ANY($1) AND started_at IS NOT NULL`,
		pq.Array(slices.Collect(maps.Keys(first))), run.Person)
	for _, row := range rows {
		first[row.ID].Turn = &row.Turn
	}
	return err
}

// withStopMarks adds the marks that schema 8 did not store, each after its run's last entry. The entries are newest first.
func withStopMarks(entries []Entry) (marked []Entry) {
	ended := map[string]bool{}
	for _, e := range entries {
		if e.stopMark != nil && !ended[e.RunID] {
			marked = append(marked, *e.stopMark)
		}
		ended[e.RunID], marked = true, append(marked, e)
	}
	return marked
}

// Reader decides what an operator is shown of the entries and runs of a session that they may open.
type Reader struct {
	by      access.Caller
	person  Person
	secrets *guard.Guard
}

// Reader returns the caller as a reader. It knows the secrets that are saved now, so it should not be kept.
func (s *Store) Reader(ctx context.Context, by access.Caller) (Reader, error) {
	secrets, err := s.catalog.Guard(ctx)
	return ReaderWith(by, secrets), err
}

// ReaderWith is Reader for a caller that has just read the secrets.
func ReaderWith(by access.Caller, secrets *guard.Guard) Reader {
	return Reader{by, OperatorPerson(by), secrets}
}

// MayFollow reports whether an operator may see everything in a person's turns.
func MayFollow(by access.Caller, person Person) bool {
	return by.Can(access.ResultsRead) || person == OperatorPerson(by)
}

// MayReadAnswer reports whether an operator may see a run's answer. One that was not sent may repeat a tool's result,
// so it is shown only to those who may follow the run, and to those who review the drafts of senders' turns.
func MayReadAnswer(by access.Caller, run *Run) bool {
	return run.Outcome.queued() || MayFollow(by, run.Person) || by.Can(access.MessagesWrite) && !run.Aside()
}

// PlainFlag is the flag of a chat that was handed off with no reason.
const PlainFlag = "The agent asked for a person."

// ShownFlag returns a chat's flag as an operator may see it. The reason for a handoff may repeat a tool's result, so it
// is only for those who could take the conversation over.
func ShownFlag(by access.Caller, flag string) string {
	if flag == "" || by.Can(access.MessagesWrite) || by.Can(access.ResultsRead) {
		return flag
	}
	return PlainFlag
}

// Entry returns what the reader may see of an entry. An unsent answer is left to Run, which shows it as the output.
func (r Reader) Entry(e Entry) Entry {
	if e.Enclosures = Masked(e.Enclosures, r.secrets); e.Person == r.person {
		return e
	}
	unseen := e.Private && e.Kind != KindMessage
	if e.Outcome == Stopped {
		unseen = e.Text != ""
	}
	e.Withheld = unseen && !MayFollow(r.by, e.Person)
	show := r.secrets.RedactString
	if e.Withheld {
		show = func(string) string { return "" }
	}
	// The model's reasoning is only for the model, and may quote a result.
	e.Text, e.Opaque, e.Calls = show(e.Text), nil, slices.Clone(e.Calls)
	for i, call := range e.Calls {
		e.Calls[i].Arguments = show(call.Arguments)
	}
	return e
}

// Entries applies Entry to each of a list.
func (r Reader) Entries(entries []Entry) []Entry {
	for i, e := range entries {
		entries[i] = r.Entry(e)
	}
	return entries
}

// Run returns what the reader may see of a run.
func (r Reader) Run(run *Run) *Run {
	if run.Person == r.person {
		shown := *run
		shown.ConversationName = r.secrets.RedactString(run.ConversationName)
		return &shown
	}
	return r.listedRun(run)
}

// listedRun is Run for a list, where saved secrets are masked even for whoever typed them.
func (r Reader) listedRun(run *Run) *Run {
	shown := *run
	if run.Origin == Background && !MayFollow(r.by, run.Person) {
		shown.Input, shown.Withheld = "", true
	}
	if run.Output != "" && !MayReadAnswer(r.by, run) {
		shown.Output, shown.Withheld = "", true
	}
	for _, text := range []*string{&shown.Input, &shown.Output, &shown.ConversationName, &shown.Error, &shown.Notice} {
		*text = r.secrets.RedactString(*text)
	}
	return &shown
}
