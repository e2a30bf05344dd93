package session

import (
	"cmp"
	"context"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// RunTopic is notified with a run's id when it is queued, starts or ends.
const RunTopic = string(event.Run)

// Origin is what started a run.
type Origin string

const (
	Web        Origin = "web"
	Channel    Origin = "channel"
	Background Origin = "background"
)

// Status is a run's state.
type Status string

// Every status after Running is final.
const (
	Queued      Status = "queued"
	Running     Status = "running"
	Succeeded   Status = "succeeded"
	Failed      Status = "failed"
	Cancelled   Status = "cancelled"
	Interrupted Status = "interrupted" // its replica stopped or lost the database, or its engine timed out
)

// ToolPolicy decides which tools a run has. It is fixed when the run starts.
type ToolPolicy struct {
	Modes
	Rank Rank `json:"rank"`
	// Business is true if the run has routes, and so the business tools.
	Business bool `json:"business"`
}

// Run is one turn of the agent.
type Run struct {
	ID        string `db:"id" json:"id"`
	Seq       int64  `db:"seq" json:"-"`
	SessionID string `db:"session" json:"session_id"`
	Owner
	Origin Origin `db:"origin" json:"origin"`
	Author Author `db:"-" json:"author"`
	Person Person `db:"person" json:"-"`
	// Message is the id of the received message that started it, or 0. Joined holds those of any later ones that it answers too.
	Joined   pq.Int64Array `db:"joined" json:"-"`
	Message  int64         `db:"message" json:"message,string"`
	ThreadID string        `db:"thread_id" json:"thread_id"`
	Status   Status        `db:"status" json:"status"`
	// Error is only for operators, since it may quote the model's server.
	Error  string     `db:"error" json:"error"`
	Policy ToolPolicy `db:"-" json:"terms"`
	Input  string     `db:"-" json:"input"`
	Output string     `db:"-" json:"output"`
	// Withheld is set if Input or Output is left out, because the reader may not see it.
	Withheld bool `db:"-" json:"withheld,omitempty"`
	// Outcome is what became of Output.
	Outcome Outcome `db:"outcome" json:"outcome,omitempty"`
	// Held says why a queued run cannot start. It starts by itself once the cause is gone.
	Held string `db:"held" json:"held,omitempty"`
	// Progress says why a run is taking long, or is still queued although it is due.
	Progress string `db:"progress" json:"progress,omitempty"`
	// Notice tells operators what the run had to do without, and which fallback model answered.
	Notice string `db:"notice" json:"notice,omitempty"`
	// RepeatedAs is the id of the run that took the place of this interrupted one.
	RepeatedAs string `db:"repeated_as" json:"repeated_as,omitempty"`
	// Damaged is set if Input or Output cannot be decrypted.
	Damaged bool `db:"-" json:"damaged,omitempty"`
	// ConversationName is set only while there is a draft, to say where it would go.
	ConversationName string `db:"conversation_name" json:"conversation_name,omitempty"`
	// Draft is true while Output waits for an operator to send it. Sent holds the ids of the run's outbox entries.
	Draft        bool           `db:"draft" json:"draft"`
	Sent         pq.StringArray `db:"outbox_ids" json:"sent"`
	InputTokens  int64          `db:"input_tokens" json:"input_tokens"`
	OutputTokens int64          `db:"output_tokens" json:"output_tokens"`
	CachedTokens int64          `db:"cached_tokens" json:"cached_tokens"` // part of InputTokens
	DueAt        time.Time      `db:"due_at" json:"due_at"`
	StartedAt    *time.Time     `db:"started_at" json:"started_at"`
	EndedAt      *time.Time     `db:"ended_at" json:"ended_at"`
}

// Messages returns the ids of the received messages that the run answers, oldest first.
func (r *Run) Messages() []int64 {
	if r.Message == 0 {
		return nil
	}
	return append([]int64{r.Message}, r.Joined...)
}

func publishRun(ctx context.Context, tx sqlx.ExecerContext, session, id string) error {
	return event.Publish(ctx, tx, event.Event{Kind: event.Run, Subject: id, Session: session})
}

// Caller returns the run's author as a caller. A sender who is linked to an admin reaches every connection.
func (r *Run) Caller() access.Caller {
	by := r.Author.Caller(r.Owner)
	by.Via.Agent = true
	if r.Policy.Rank == Admin {
		by.Scope = access.Unlimited
	}
	return by
}

// Aside reports whether this is an operator's turn in a conversation, of which nothing may go to that conversation
// unless a person sends it. The wake-ups that follow from such a turn are asides too.
func (r *Run) Aside() bool { return r.OnPlatform() && r.Author.Operator != "" && !r.Author.ToChat }

// InTrustedRoot reports whether an admin typed this turn into a web root that an admin opened.
func (r *Run) InTrustedRoot() bool { return r.Trusted && r.Origin == Web && r.Policy.Rank == Admin }

// outcomeSQL is the outcome of the answer of the run r, in the chat c. An answer that schema 8 stored has none of its own.
var outcomeSQL = `(
	SELECT CASE WHEN stored IN ('sent', 'sent_later') THEN coalesce(` + deliverySQL(`outbox_ids[cardinality(outbox_ids)]`) + `, 'sent') ELSE stored END
	FROM coalesce((SELECT outcome FROM entries WHERE run = r.id AND kind = 'answer' LIMIT 1),
		CASE WHEN c.connection_key = 0 OR output IS NULL THEN '' WHEN draft THEN 'draft' WHEN outbox_ids = '{}' THEN 'unsent' ELSE 'sent' END) AS stored)`

func (s *Store) selectRuns(ctx context.Context, q sqlx.QueryerContext, rest string, args ...any) ([]*Run, error) {
	var rows []struct {
		Run
		StoredAuthor postgres.JSON[Author]     `db:"author"`
		StoredPolicy postgres.JSON[ToolPolicy] `db:"terms"`
		SealedInput  []byte                    `db:"input"`
		SealedOutput []byte                    `db:"output"`
	}
	if err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT r.id, seq, session, `+ownerColumns+`, origin, author, message, r.thread_id, status, error, terms, input, output, draft,
			outbox_ids, input_tokens, output_tokens, cached_tokens, due_at, started_at, ended_at, person, CASE WHEN status = 'queued' THEN held ELSE '' END AS held,
			`+outcomeSQL+` AS outcome, CASE WHEN draft THEN `+messages.ConversationNameSQL("c")+` ELSE '' END AS conversation_name, repeated_as, notice,
			ARRAY(SELECT message FROM inputs WHERE run = r.id AND run <> '' AND message <> r.message ORDER BY message) AS joined,
			CASE WHEN status = 'running' THEN progress
				WHEN status = 'queued' AND held = '' AND retry_at IS NOT NULL THEN 'It waits until the agent is resumed.' ELSE '' END AS progress
		FROM runs r JOIN sessions s ON s.id = r.session JOIN chats c ON c.id = s.chat `+rest, args...); err != nil {
		return nil, err
	}
	runs := make([]*Run, len(rows))
	for i, row := range rows {
		input, inputErr := s.unseal(row.SessionID, row.SealedInput)
		output, outputErr := s.unseal(row.SessionID, row.SealedOutput)
		if row.Damaged = inputErr != nil || outputErr != nil; row.Damaged {
			row.Error = s.damaged("the run " + row.ID)
		}
		row.Author, row.Policy, row.Input, row.Output = row.StoredAuthor.V, row.StoredPolicy.V, string(input), string(output)
		row.Person = cmp.Or(row.Person, row.Author.PersonOn(nil))
		runs[i] = &row.Run
	}
	return runs, nil
}

// Run returns a run, with no access check.
func (s *Store) Run(ctx context.Context, q sqlx.QueryerContext, id string) (*Run, error) {
	runs, err := s.selectRuns(ctx, q, `WHERE r.id = $1`, id)
	return postgres.First(runs, err, fault.NoSuch("run"))
}

// VisibleRun returns a run whose session the caller may open. Before it is shown, it must pass Reader.Run.
func (s *Store) VisibleRun(ctx context.Context, by access.Caller, id string) (*Run, error) {
	runs, err := s.selectRuns(ctx, s.db, `WHERE r.id = $1 AND `+visibleSQL(2), id, by.OperatorName(), by.Scope.Connections)
	return postgres.First(runs, err, fault.NoSuch("run"))
}

// ShownRun returns a run as the caller may see it.
func (s *Store) ShownRun(ctx context.Context, by access.Caller, id string) (*Run, error) {
	run, err := s.VisibleRun(ctx, by, id)
	if err != nil {
		return nil, err
	}
	reader, err := s.Reader(ctx, by)
	if err != nil {
		return nil, err
	}
	return reader.Run(run), nil
}

// RunOf returns the run that answers a received message.
func (s *Store) RunOf(ctx context.Context, message int64) (*Run, error) {
	runs, err := s.selectRuns(ctx, s.db, `
		WHERE r.id = coalesce((SELECT run FROM inputs WHERE message = $1), (SELECT id FROM runs WHERE message = $1 AND message <> 0 ORDER BY seq DESC LIMIT 1))`, message)
	return postgres.First(runs, err, fault.NoSuch("run"))
}

// Runs is a page of runs, newest first.
type Runs struct {
	Runs []*Run `json:"runs"`
	Next string `json:"next"`
}

// Runs lists a session's runs, as the caller may see them.
func (s *Store) Runs(ctx context.Context, by access.Caller, session string, r page.Request) (list Runs, err error) {
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	reader, err := s.readerOf(ctx, by, session)
	if err != nil {
		return list, err
	}
	list.Runs, err = s.selectRuns(ctx, s.db, `WHERE session = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3`, session, before, r.Limit+1)
	for i, run := range list.Runs {
		list.Runs[i] = reader.listedRun(run)
	}
	list.Runs, list.Next = page.Cut(r, list.Runs, func(r *Run) int64 { return r.Seq })
	return list, err
}

// Waiting returns a session's queued runs, in the order in which they will start.
func (s *Store) Waiting(ctx context.Context, session string) ([]*Run, error) {
	return s.selectRuns(ctx, s.db, `WHERE session = $1 AND status = 'queued' ORDER BY due_at, seq`, session)
}

// AddTokens adds to the count of tokens that a run has used.
func AddTokens(ctx context.Context, tx *sqlx.Tx, run string, input, output, cached int64) error {
	_, err := tx.ExecContext(ctx, `
		UPDATE runs SET input_tokens = input_tokens + $2, output_tokens = output_tokens + $3, cached_tokens = cached_tokens + $4 WHERE id = $1`,
		run, input, output, cached)
	return err
}
