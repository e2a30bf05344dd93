package session

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Kind says what sort of event an entry records.
type Kind string

// The kinds of entry.
const (
	KindMessage Kind = "message" // a person wrote to the agent
	KindWakeUp  Kind = "wake_up" // a background run began
	KindStep    Kind = "step"    // the agent called tools
	KindResult  Kind = "result"  // a tool answered
	KindSent    Kind = "sent"    // the agent sent a message to its chat with a tool
	KindAnswer  Kind = "answer"  // the turn ended with this text; if it has an author, it is the host's notice of a failure
	KindReply   Kind = "reply"   // an operator or the host wrote in the agent's place
)

// Outcome says what became of an answer or a reply in a conversation.
type Outcome string

// The outcomes.
const (
	Sent   Outcome = "sent"   // it was queued in the outbox
	Draft  Outcome = "draft"  // it waits for an operator
	Unsent Outcome = "unsent" // it was discarded or replaced, or the run had sent the same text with a tool
	// SentLater is a draft that was sent after other messages. A reply stands for it at the place where the chat saw it.
	SentLater Outcome = "sent_later"
	// Undelivered and Uncertain replace Sent while the outbox says so: its send is stuck, failed or was cancelled, or it may have arrived in part.
	Undelivered Outcome = "undelivered"
	Uncertain   Outcome = "uncertain"
	// Stopped marks a request that was stopped, in a web root too. The text is what the model had written by then.
	Stopped Outcome = "stopped"
)

// queued reports whether something with this outcome went to the outbox, where any operator can read it.
func (o Outcome) queued() bool { return o == Sent || o == Undelivered || o == Uncertain }

// deliverySQL is Undelivered or Uncertain if the outbox says so of the entry with an id, and otherwise NULL.
func deliverySQL(id string) string {
	return `(
		SELECT CASE WHEN outbox.status = 'unknown' OR outbox.message_ids <> '{}' THEN 'uncertain' ELSE 'undelivered' END FROM outbox
		WHERE outbox.id = ` + id + ` AND CASE WHEN outbox.status = 'queued' THEN outbox.cancelled_by IS NOT NULL OR ` + messages.StuckSQL + ` ELSE outbox.status <> 'sent' END)`
}

// Person identifies, within one chat, whose turn or words something is.
type Person string

// PersonOn returns the author as a person. A verified sender's includes the principal that the connection maps them to,
// so that what was fetched for one principal is not shown once the sender stands for another. The connection may be nil.
func (a Author) PersonOn(connection *catalog.Connection) Person {
	if a.Operator != "" {
		return Person(fmt.Sprintf("operator %d %s", a.OperatorKey, a.Operator))
	}
	var principal catalog.Principal
	if connection != nil && a.Verified {
		principal, _ = connection.PrincipalOf(a.SenderID)
	}
	return Person(fmt.Sprintf("sender %x", sha256.Sum256(fmt.Appendf(nil, "%q%t%q%q", a.SenderID, a.Verified, principal.Tenant, principal.ID))))
}

// OperatorPerson returns an operator as a person.
func OperatorPerson(by access.Caller) Person { return OperatorAuthor(by).PersonOn(nil) }

// Is reports whether two authors are the same operator, or the same sender.
func (a Author) Is(other Author) bool { return a.PersonOn(nil) == other.PersonOn(nil) }

// AuthoredMessage is the content of an entry, which is stored sealed.
type AuthoredMessage struct {
	model.Message
	// Author names who wrote the message. It is empty for the agent's own messages and for tool results.
	Author string `json:"author,omitempty"`
	// Enclosures came with a person's message.
	Enclosures []Enclosure `json:"enclosures,omitempty"`
}

// Entry is one event of a transcript. Prompts and pages are both derived from entries, in audience.go.
type Entry struct {
	ID        int64     `db:"id" json:"id,string"`
	SessionID string    `db:"session" json:"session_id"`
	RunID     string    `db:"run" json:"run_id"`
	At        time.Time `db:"at" json:"at"`
	Kind      Kind      `db:"kind" json:"kind"`
	Person    Person    `db:"person" json:"-"`
	// Source is the id of the received message or the outbox entry that the entry stands for, or 0.
	Source int64 `db:"message" json:"-"`
	// Private is set for what a conversation did not see. Only its Person's turns are shown it.
	Private bool    `db:"private" json:"private"`
	Outcome Outcome `db:"outcome" json:"outcome,omitempty"`
	// CallEnding is set for a result.
	CallEnding
	// Withheld is set if the text and the calls' arguments are left out, because the reader may not see them.
	Withheld        bool `db:"-" json:"withheld,omitempty"`
	AuthoredMessage `db:"-"`
	// Size is how many bytes are stored.
	Size int `db:"-" json:"-"`
	// Turn is set by History on the first input of each run that has started.
	Turn *Turn `db:"-" json:"-"`
	// stopMark is set on the entries of a run that was stopped under schema 8, which stored no such mark.
	stopMark *Entry
}

// Turn says when a run started, and with which rank.
type Turn struct {
	Began time.Time `db:"started_at"`
	// Rank is empty in another person's turn.
	Rank Rank `db:"rank"`
}

// IsInput reports whether the entry is what a turn answers.
func (e Entry) IsInput() bool { return e.Kind == KindMessage || e.Kind == KindWakeUp }

// Entry returns a new entry of the run. Of a run in a conversation, the conversation sees only the sender's own
// message and what is sent to it, so the rest is private. An answer stays so until SetOutcome says that it was sent.
func (r *Run) Entry(kind Kind, message model.Message) Entry {
	seenByChat := kind == KindSent || kind == KindMessage && r.Origin == Channel || kind == KindReply && !r.Aside()
	return Entry{
		SessionID: r.SessionID, RunID: r.ID, Kind: kind, Person: r.Person, Private: r.OnPlatform() && !seenByChat,
		AuthoredMessage: AuthoredMessage{Message: message},
	}
}

// stopMark returns the entry that says that a run was stopped. Whoever is shown the request is shown this too.
func (r *Run) stopMark() Entry {
	mark := r.Entry(KindAnswer, model.Message{Role: model.RoleAssistant})
	mark.Outcome, mark.Private = Stopped, r.InputEntry().Private
	return mark
}

// SetOutcome records what became of an answer, and so who may see it.
func (e *Entry) SetOutcome(outcome Outcome) { e.Outcome, e.Private = outcome, !outcome.queued() }

// SetSent records that the entry's text was queued in the outbox.
func (e *Entry) SetSent(queued messages.Receipt) {
	e.SetOutcome(Sent)
	e.Source = queued.ID
}

// classify gives a kind, a person and an outcome to an entry that schema 8 stored without them. run is nil if the
// entry had none, or retention has removed it.
func (e *Entry) classify(run *Run) {
	switch {
	case e.Role == model.RoleTool:
		e.Kind = KindResult
	case len(e.Calls) > 0:
		e.Kind = KindStep
	case e.Role == model.RoleUser && run != nil && run.Origin == Background:
		e.Kind = KindWakeUp
	case e.Role == model.RoleUser:
		e.Kind = KindMessage
	case e.RunID == "":
		e.Kind = KindReply
	default:
		e.Kind = KindAnswer
	}
	if run == nil {
		e.Private = e.Kind == KindStep || e.Kind == KindResult
		return
	}
	e.Person, e.Private = run.Person, run.Entry(e.Kind, e.Message).Private
	if e.Kind == KindAnswer && run.OnPlatform() {
		e.SetOutcome(run.Outcome)
	}
	// A failed run's last words were the host's, unless the model was cut off or an outside engine gave them.
	if e.Kind == KindAnswer && run.Status != Succeeded && run.Error != "the answer reached max_tokens" && run.Error != "the engine reported a failure" {
		e.Author = ByHost
	}
	if run.Status == Cancelled {
		e.stopMark = new(run.stopMark())
	}
}
