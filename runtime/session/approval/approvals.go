// Package approval stores people's decisions about tool calls.
//
// An approval covers one call with its exact arguments. Create makes it pending, Decide approves or denies it
// once, and Consume spends it once. Until then Withdraw can end it, and it expires when its time is up, or stops when the
// run that waits for it ends. Every query works that out through currentStatus, so no background job has to. The
// gate checks who may decide, and decider.go whether they still could. list.go and card.go say what a person is shown, and approvers.go
// tracks whether anyone who could decide has the panel open.
package approval

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// Topic is notified with an approval's id when it is created, decided, withdrawn or spent.
const Topic = string(event.Approval)

// How long an approval is valid: one that a run waits for, and a queued one.
const (
	runLifetime    = 5 * time.Minute
	queuedLifetime = 24 * time.Hour
)

// Kind says what sort of call needs the approval.
type Kind string

const (
	Tool    Kind = "tool"    // a chat's modes approve some of these without asking
	Control Kind = "control" // always needs a person with the rank that the control requires
)

// Status is an approval's state.
type Status string

const (
	Pending  Status = "pending"
	Approved Status = "approved"
	Denied   Status = "denied"
	Expired  Status = "expired"
	// Withdrawn means that it was taken back, or that what its card showed stopped being true.
	Withdrawn Status = "withdrawn"
	// Stopped means that its run ended, or its call stopped waiting, while there was still time.
	Stopped Status = "stopped"
)

// Approval is a request for a person to allow one tool call.
type Approval struct {
	ID   string `db:"id" json:"id"`
	Seq  int64  `db:"seq" json:"-"`
	Kind Kind   `db:"kind" json:"kind"`
	// Queued is true if no run waits for the decision. The caller resumes the call later.
	Queued bool `db:"queued" json:"queued"`
	// Authority is the rank needed to decide from a chat. For a control it is needed in the panel too.
	Authority session.Rank `db:"authority" json:"authority"`
	ChatID    string       `db:"chat" json:"chat_id"`
	SessionID string       `db:"session" json:"session_id"`
	RunID     string       `db:"run" json:"run_id"`
	AskedBy   string       `db:"asked_by" json:"asked_by"`
	Tool      string       `db:"tool" json:"tool"`
	Card      `db:"-"`
	// Withheld is true if the card is empty because the caller may not see it.
	Withheld bool `db:"-" json:"withheld"`
	// Unreadable is true if the card is empty because it cannot be decrypted. The call can then only be denied.
	Unreadable bool `db:"-" json:"unreadable"`
	// MayDecide is true if the caller has the authority to decide it, or to take it back.
	MayDecide bool `db:"-" json:"may_decide"`
	// These name the conversation, and are empty for a web root and for a local agent.
	Connection       string `db:"connection" json:"connection"`
	ConversationID   string `db:"conversation_id" json:"conversation_id"`
	ConversationName string `db:"conversation_name" json:"conversation_name"`
	// Handle is the short code that identifies the approval in a chat. It is empty unless the chat was asked.
	Handle    string    `db:"handle" json:"-"`
	Status    Status    `db:"status" json:"status"`
	DecidedBy string    `db:"decided_by" json:"decided_by"`
	CreatedAt time.Time `db:"created_at" json:"created_at"`
	ExpiresAt time.Time `db:"expires_at" json:"expires_at"`
	// Reason says why it was withdrawn.
	Reason string `db:"withdrawn" json:"reason"`
	// Used is true once the call has run, or begun to.
	Used bool `db:"used" json:"used"`
	// Outcome says what became of the call, as a transcript does. It is empty until then.
	Outcome string `db:"outcome" json:"outcome"`
	// Decider must be set before Decide is called.
	Decider postgres.JSON[Decider] `db:"decider" json:"-"`
	// InWebRoot is true if the approval belongs to an operator's own chat.
	InWebRoot bool `db:"in_web_root" json:"-"`
	// OwnerManages is true if that operator is among the chat's managers.
	OwnerManages bool `db:"owner_manages" json:"-"`
}

// Event returns the event that reports a change of the approval.
func (a Approval) Event() event.Event {
	e := event.Event{Kind: event.Approval, Subject: a.ID, Chat: a.ChatID, Session: a.SessionID}
	if a.ChatID == "" {
		e.Route = "*" // A local agent's approval names no route, so it takes access to all of them.
	}
	return e
}

// Open reports whether the call may still run.
func (a Approval) Open() bool { return a.Status == Pending || a.Status == Approved && !a.Used }

// Store is safe for concurrent use.
type Store struct {
	db      *postgres.DB
	vault   *vault.Vault
	catalog *catalog.Catalog

	subscribers subscribers
}

// NewStore returns a store that seals cards with the vault, and masks the catalog's secrets on them.
func NewStore(db *postgres.DB, v *vault.Vault, c *catalog.Catalog) *Store {
	return &Store{db: db, vault: v, catalog: c}
}

// NewHandle returns eight random letters and digits. At least one is a digit, so that no word is mistaken for a handle.
func NewHandle() string {
	for {
		if handle := rand.Text()[:8]; strings.ContainsAny(handle, "234567") {
			return handle
		}
	}
}

// ErrBusy means that another call of the same run is waiting for its decision.
var ErrBusy = errors.New("the run has a pending approval")

// Create stores a pending approval, and fills in its id, status and expiry. A run waits for one approval at a
// time, so a second one that is not queued gets ErrBusy.
func (s *Store) Create(ctx context.Context, tx *sqlx.Tx, a *Approval) error {
	a.ID, a.Status, a.Notes = strings.ToLower(rand.Text()), Pending, append([]string{}, a.Notes...)
	card, err := json.Marshal(a.Card)
	if err != nil {
		return err
	}
	lifetime := runLifetime
	if a.Queued {
		lifetime = queuedLifetime
	}
	err = tx.GetContext(ctx, &a.ExpiresAt, `
		INSERT INTO approvals (id, kind, queued, authority, chat, session, run, asked_by, tool, card, handle, expires_at)
		VALUES ($1, $2, $3, $4, nullif($5, ''), $6, $7, $8, $9, $10, $11, now() + $12 * interval '1 second') ON CONFLICT DO NOTHING RETURNING expires_at`,
		a.ID, a.Kind, a.Queued, a.Authority, a.ChatID, a.SessionID, a.RunID, postgres.Text(a.AskedBy), postgres.Text(a.Tool),
		s.vault.Seal(card, "approval", a.ID), a.Handle, lifetime.Seconds())
	if err != nil {
		return postgres.IfNoRows(err, ErrBusy)
	}
	return event.Publish(ctx, tx, a.Event())
}

// currentStatus is an SQL expression for an approval's effective status. An unused approval ends when its time is up
// or the run that waits for it ends, whatever its row says. The first of the two gives the status.
const currentStatus = `CASE WHEN withdrawn <> '' THEN 'withdrawn' WHEN stopped THEN 'stopped' WHEN used OR status NOT IN ('pending', 'approved') THEN status
	WHEN NOT queued AND run NOT IN ` + session.RunningSQL + `
		THEN CASE WHEN (SELECT ended_at FROM runs WHERE runs.id = approvals.run) < expires_at THEN 'stopped' ELSE 'expired' END
	WHEN expires_at <= now() THEN 'expired' ELSE status END`

// scopeColumns are the columns that Approval.Event needs.
const scopeColumns = `id, coalesce(chat, '') AS chat, session`

func (s *Store) selectApprovals(ctx context.Context, q sqlx.QueryerContext, rest string, args ...any) ([]Approval, error) {
	var rows []struct {
		Approval
		Sealed []byte `db:"card"`
	}
	if err := sqlx.SelectContext(ctx, q, &rows, `
		SELECT `+scopeColumns+`, seq, kind, queued, authority, run, asked_by, tool, card, handle,
			`+currentStatus+` AS status, decided_by, decider, created_at, expires_at, withdrawn, used,
			`+session.CallOutcomeSQL("outcome", "approvals.send")+` AS outcome,
			coalesce(in_web_root, false) AS in_web_root, coalesce(owner_manages, false) AS owner_manages, coalesce(connection, '') AS connection,
			coalesce(conversation_id, '') AS conversation_id, coalesce(conversation_name, '') AS conversation_name
		FROM approvals LEFT JOIN LATERAL (
			SELECT c.operator <> '' AS in_web_root, c.operator = ANY(c.managers) AS owner_manages, `+catalog.NameSQL("c")+` AS connection,
				c.conversation_id, `+messages.ConversationNameSQL("c")+` AS conversation_name
			FROM chats c WHERE c.id = approvals.chat
		) place ON true `+rest, args...); err != nil {
		return nil, err
	}
	list := make([]Approval, len(rows))
	for i, row := range rows {
		card, err := s.vault.Unseal(row.Sealed, "approval", row.ID)
		if err == nil {
			err = json.Unmarshal(card, &row.Card)
		}
		if err != nil {
			row.Card, row.Unreadable = emptyCard(), true
		}
		list[i] = row.Approval
	}
	return list, nil
}

// Get returns an approval, with no access check and no masking.
func (s *Store) Get(ctx context.Context, q sqlx.QueryerContext, id string) (Approval, error) {
	list, err := s.selectApprovals(ctx, q, `WHERE id = $1`, id)
	return postgres.First(list, err, fault.NoSuch("approval"))
}

// ByHandle returns a chat's latest approval with the handle, ignoring case.
func (s *Store) ByHandle(ctx context.Context, q sqlx.QueryerContext, chat, handle string) (Approval, error) {
	list, err := s.selectApprovals(ctx, q, `WHERE chat = $1 AND handle = $2 AND handle <> '' ORDER BY seq DESC LIMIT 1`, chat, postgres.Text(strings.ToUpper(handle)))
	return postgres.First(list, err, fault.NoSuch("approval"))
}

// ErrDecided is returned for a decision on an approval that is already decided or has expired.
var ErrDecided = fault.New(fault.Conflict, "already_decided", "this was decided already, or has expired")

// Decide records and audits a decision on a pending approval. The caller must have checked that by may decide it.
func Decide(ctx context.Context, tx *sqlx.Tx, a *Approval, by access.Caller, allow bool) error {
	status := Denied
	if allow && a.Unreadable {
		return fault.New(fault.Conflict, "unreadable", "the approval %s is damaged, so nobody can see what it would allow; deny it, and ask for the call again", a.ID)
	} else if allow {
		status = Approved
	}
	err := tx.GetContext(ctx, &a.Status, `UPDATE approvals SET status = $2, decided_by = $3, decider = $4 WHERE id = $1 AND `+currentStatus+` = 'pending' RETURNING status`,
		a.ID, status, postgres.Text(by.Name), a.Decider)
	if err != nil {
		return postgres.IfNoRows(err, ErrDecided)
	}
	a.DecidedBy = by.Name
	if err := a.audit(ctx, tx, by, "approval.decide", audit.Detail{"allow": allow}); err != nil {
		return err
	}
	return event.Publish(ctx, tx, a.Event())
}

// audit records an act on the approval. For a business call, the journal has the route, the user and the id.
func (a Approval) audit(ctx context.Context, tx *sqlx.Tx, by access.Caller, action string, detail audit.Detail) error {
	detail["approval"] = a.ID
	if a.Queued {
		var call struct{ ID, Route, Subject string }
		if err := tx.GetContext(ctx, &call, `SELECT id, route, subject FROM invocations WHERE state = 'awaiting_approval' AND approval = $1`, a.ID); err == nil {
			detail["invocation_id"], detail["route"], detail["user"] = call.ID, call.Route, call.Subject
		} else if !errors.Is(err, sql.ErrNoRows) {
			return err
		}
	}
	return audit.Record(ctx, tx, by, action, a.Tool, detail)
}

// Consume spends an approval. It reports false unless the approval is approved, unspent and unexpired.
func Consume(ctx context.Context, tx *sqlx.Tx, id string) (spent bool, err error) {
	return update(ctx, tx, id, `used = true`, `NOT used AND `+currentStatus+` = 'approved'`)
}

// Withdraw ends an open approval for good, and audits that. It reports false if the approval is not open. It updates
// the same row as Consume, so exactly one of the two succeeds. The reason is shown to all who can list the approval.
func Withdraw(ctx context.Context, tx *sqlx.Tx, a *Approval, by access.Caller, reason string) (withdrawn bool, err error) {
	withdrawn, err = postgres.Changed(tx.ExecContext(ctx, `
		UPDATE approvals SET status = 'expired', withdrawn = $2 WHERE id = $1 AND NOT used AND `+currentStatus+` IN ('pending', 'approved')`,
		a.ID, postgres.Text(reason)))
	if err != nil || !withdrawn {
		return false, err
	}
	a.Status, a.Reason = Withdrawn, reason
	if err := a.audit(ctx, tx, by, "approval.withdraw", audit.Detail{"reason": reason}); err != nil {
		return false, err
	}
	return true, event.Publish(ctx, tx, a.Event())
}

// Stop ends an open approval whose call has been stopped. It reports false if the approval is not open.
func Stop(ctx context.Context, tx *sqlx.Tx, id string) (stopped bool, err error) {
	return update(ctx, tx, id, `status = 'expired', stopped = true`, `NOT used AND `+currentStatus+` IN ('pending', 'approved')`)
}

// StopQueued ends the waiting and the approved business calls of a session, or of the whole chat if sessionID is
// empty, and returns how many there were. If asker is not nil, it ends only that person's.
func StopQueued(ctx context.Context, tx *sqlx.Tx, sessions *session.Store, chat, sessionID string, asker *session.Author) (count int, err error) {
	var open []Approval
	if err := tx.SelectContext(ctx, &open, `
		SELECT id, run FROM approvals WHERE chat = $1 AND $2 IN ('', session) AND queued AND NOT used AND `+currentStatus+` IN ('pending', 'approved') ORDER BY seq`,
		chat, sessionID); err != nil {
		return 0, err
	}
	for _, a := range open {
		if asker != nil {
			if run, err := sessions.Run(ctx, tx, a.RunID); err != nil && fault.Code(err) == "" {
				return 0, err
			} else if err != nil || run.Author.Operator != asker.Operator || run.Author.SenderID != asker.SenderID || run.Author.Verified && !asker.Verified {
				continue
			}
		}
		if stopped, err := Stop(ctx, tx, a.ID); err != nil {
			return 0, err
		} else if stopped {
			count++
		}
	}
	return count, nil
}

// update changes an approval if it meets an SQL condition, and publishes that. The parameters start at $2.
func update(ctx context.Context, q sqlx.ExtContext, id, set, condition string, args ...any) (changed bool, err error) {
	var a Approval
	if err := sqlx.GetContext(ctx, q, &a, `UPDATE approvals SET `+set+` WHERE id = $1 AND `+condition+` RETURNING `+scopeColumns, append([]any{id}, args...)...); err != nil {
		return false, postgres.IfNoRows(err, nil)
	}
	return true, event.Publish(ctx, q, a.Event())
}

// WakeSession queues a run that resumes the call, if a run deferred it. It is called when the approval's status has changed.
func WakeSession(ctx context.Context, tx *sqlx.Tx, sessions *session.Store, a Approval) error {
	if !a.Queued || a.RunID == "" {
		return nil
	}
	run, err := sessions.Run(ctx, tx, a.RunID)
	if err != nil {
		return err
	}
	_, err = sessions.Enqueue(ctx, tx, session.RunRequest{
		SessionID: a.SessionID, Origin: session.Background, Author: run.Author,
		Input: fmt.Sprintf("The call of %q with the approval id %s was %s. Call resume with its invocation id, and tell the person how it went.", a.Tool, a.ID, a.Status),
	})
	return err
}

// Wait returns an approval once it is decided or has ended. If ctx ends first, Wait stops the approval.
func (s *Store) Wait(ctx context.Context, id string) (a Approval, err error) {
	changed, cancel := s.db.Watch(Topic, id)
	defer cancel()
	defer s.abandon(context.WithoutCancel(ctx), id)
	for deadline := time.After(runLifetime); ; {
		// Keep waiting while the database is unavailable.
		if a, err = s.Get(ctx, s.db, id); err == nil && a.Status != Pending || err != nil && !postgres.Unavailable(err) {
			return a, err
		}
		select {
		case <-changed:
		case <-deadline:
		case <-ctx.Done():
			return a, ctx.Err()
		}
	}
}

// abandon ends a pending approval, so that its run can request another. If this fails, the approval still ends with
// its run or its time.
func (s *Store) abandon(ctx context.Context, id string) {
	_, _ = update(ctx, s.db, id, `status = 'expired', stopped = expires_at > now()`, `status = 'pending'`)
}

// NotPending returns those of the ids that are not of a pending approval.
func (s *Store) NotPending(ctx context.Context, ids []string) (ended []string, err error) {
	if len(ids) > 0 {
		err = s.db.SelectContext(ctx, &ended, `
			SELECT unnest($1::text[]) EXCEPT SELECT id FROM approvals WHERE id = ANY($1) AND `+currentStatus+` = 'pending'`, pq.Array(ids))
	}
	return ended, err
}
