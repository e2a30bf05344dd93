package agent

import (
	"cmp"
	"context"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// Question is an operator's message to the agent.
type Question struct {
	Text string `json:"text"`
	// ToChat, in a conversation, treats the answer like that to a sender. Without it the answer stays a draft.
	ToChat bool `json:"to_chat,omitempty"`
	// IdempotencyKey, if set, makes the same operator's duplicate return the first one's run.
	IdempotencyKey string `json:"-"`
}

// Post queues an operator's message in a session, and returns its run's id.
func (a *Agent) Post(ctx context.Context, by access.Caller, sessionID string, question Question) (run string, err error) {
	text, author := question.Text, session.OperatorAuthor(by)
	if author.ToChat = question.ToChat; author.ToChat && !by.Can(access.MessagesWrite) {
		return "", by.Require(access.MessagesWrite)
	} else if strings.TrimSpace(text) == "" {
		return "", fault.Request("text", `"text" is empty`)
	} else if len(text) > messages.MaxText {
		return "", fault.New(fault.TooLarge, "too_large", "a message may have %d KiB of text", messages.MaxText>>10).At("text")
	} else if key := question.IdempotencyKey; len(key) > abi.MaxID || postgres.Text(key) != key {
		return "", fault.Request("Idempotency-Key", `"Idempotency-Key" must be text of up to %d bytes, with no NUL`, abi.MaxID)
	}
	target, err := a.config.Sessions.Get(ctx, by, sessionID)
	if err == nil && target.OnPlatform() {
		_, err = target.Channel(ctx, a.config.DB)
	}
	if err != nil {
		return "", err
	}
	if engine, err := a.engine(ctx, a.config.DB); err != nil {
		return "", err
	} else if engine == None {
		return "", fault.New(fault.Conflict, "no_engine", "nothing would answer: set a model on the Model page, or start the host with --engine external")
	}
	err = a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		run, err = a.config.Sessions.Enqueue(ctx, tx, session.RunRequest{
			SessionID: sessionID, Origin: session.Web, Author: author, Input: text, IdempotencyKey: question.IdempotencyKey,
		})
		return err
	})
	return run, err
}

// Cancel stops a run for an operator. With a running one go its author's business calls in the session that have not run,
// since it may be the turn that was to resume them.
func (a *Agent) Cancel(ctx context.Context, by access.Caller, id string) error {
	run, err := a.config.Sessions.VisibleRun(ctx, by, id)
	if err != nil {
		return err
	}
	return a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := a.config.Sessions.Cancel(ctx, tx, id, "stopped by "+by.Name); err != nil {
			return err
		}
		if run.Status == session.Running {
			if _, err := approval.StopQueued(ctx, tx, a.config.Sessions, run.ChatID, run.SessionID, &run.Author); err != nil {
				return err
			}
		}
		return audit.Record(ctx, tx, by, "run.cancel", id, nil)
	})
}

// Stopped is the result of Stop.
type Stopped struct {
	// Total counts the runs that were running or due, and the Calls.
	Total int `json:"stopped"`
	// Calls counts the business calls that waited for a decision, or were approved and had not run.
	Calls int `json:"calls"`
}

// Stop cancels what is running or waiting in a chat, and everyone's business calls that have not run. Wake-ups that are not yet due stay.
func (a *Agent) Stop(ctx context.Context, by access.Caller, chatID string) (stopped Stopped, err error) {
	chat, err := a.config.Sessions.Chat(ctx, by, chatID)
	if err != nil {
		return stopped, err
	}
	err = a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		runs, err := a.config.Sessions.CancelDue(ctx, tx, chatID, "", "stopped by "+by.Name)
		if err == nil {
			stopped.Calls, err = approval.StopQueued(ctx, tx, a.config.Sessions, chatID, "", nil)
		}
		if stopped.Total = runs + stopped.Calls; err != nil || stopped.Total == 0 {
			return err
		}
		return audit.Record(ctx, tx, by, "chat.stop", chatID, audit.Detail{"connection": chat.Connection, "conversation_id": chat.ConversationID, "runs": runs, "calls": stopped.Calls})
	})
	return stopped, err
}

// SendDraft sends a run's draft. If text is not empty, it is sent instead.
func (a *Agent) SendDraft(ctx context.Context, by access.Caller, id, text string) (receipt messages.Receipt, err error) {
	run, err := a.draftOf(ctx, by, id)
	if err != nil {
		return receipt, err
	}
	text = cmp.Or(strings.TrimSpace(text), run.Output)
	err = a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := session.TakeDraft(ctx, tx, id); err != nil {
			return err
		} else if err := audit.Record(ctx, tx, by, "draft.send", run.ChatID, audit.Detail{"run": id, "edited": text != run.Output}); err != nil {
			return err
		}
		if receipt, err = a.sendAnswer(ctx, tx, run, by.Name, text); err != nil {
			return err
		}
		sentAs := receipt.ID
		if text != run.Output {
			sentAs = 0
		}
		if err := a.config.Sessions.SettleDraft(ctx, tx, run, sentAs); err != nil {
			return err
		}
		return a.config.Sessions.CatchUpWith(ctx, tx, receipt, run.ThreadID)
	})
	return receipt, err
}

// DiscardDraft drops a run's draft.
func (a *Agent) DiscardDraft(ctx context.Context, by access.Caller, id string) error {
	run, err := a.draftOf(ctx, by, id)
	if err != nil {
		return err
	}
	return a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := session.TakeDraft(ctx, tx, id); err != nil {
			return err
		} else if err := audit.Record(ctx, tx, by, "draft.discard", run.ChatID, audit.Detail{"run": id}); err != nil {
			return err
		}
		return a.config.Sessions.SettleDraft(ctx, tx, run, 0)
	})
}

// draftOf returns a run whose draft the caller may read, and so may send or discard.
func (a *Agent) draftOf(ctx context.Context, by access.Caller, id string) (*session.Run, error) {
	run, err := a.config.Sessions.VisibleRun(ctx, by, id)
	if err == nil && !session.MayReadAnswer(by, run) {
		return nil, fault.New(fault.Forbidden, "forbidden", "this draft answers a question of %s; only they, or someone with the permission %s, can send or discard it",
			run.Author.Operator, access.ResultsRead)
	}
	return run, err
}

// Reply queues an operator's message or action. The conversation's transcript takes it in now, or when it is started.
func (a *Agent) Reply(ctx context.Context, by access.Caller, request messages.SendRequest) (receipt messages.Receipt, err error) {
	if err := by.Scope.Connections.Require(request.Connection); err != nil {
		return receipt, err
	}
	request.Author, request.By = by.Name, by
	err = a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if receipt, err = a.config.Outbox.EnqueueIn(ctx, tx, request); err != nil || receipt.Duplicate || request.Action == abi.ActionTyping {
			return err
		}
		return a.config.Sessions.CatchUpWith(ctx, tx, receipt, request.ThreadID)
	})
	return receipt, err
}

// ConversationRef names a conversation.
type ConversationRef struct {
	Connection     string `json:"connection"`
	ConversationID string `json:"conversation_id"`
}

// OpenChat returns a conversation's chat, so that it can be set up before its first message.
func (a *Agent) OpenChat(ctx context.Context, by access.Caller, ref ConversationRef) (session.Chat, error) {
	if err := by.Scope.Connections.Require(ref.Connection); err != nil {
		return session.Chat{}, err
	}
	if err := (messages.SendRequest{Action: "open", Send: messages.Send{ConversationID: ref.ConversationID}}).Check(); err != nil {
		return session.Chat{}, err
	}
	connection, err := catalog.Hold(ctx, a.config.DB, ref.Connection)
	if err != nil {
		return session.Chat{}, err
	}
	return session.OpenChat(ctx, a.config.DB, connection, connection.Fold(ref.ConversationID))
}
