package agent

import (
	"cmp"
	"context"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// Question is an operator's message to the agent.
type Question struct {
	Text string `json:"text"`
	// ToChat, in a conversation, treats the answer like that to a sender. Without it the answer stays a draft.
	ToChat bool `json:"to_chat,omitempty"`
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
	}
	target, err := a.config.Sessions.Get(ctx, by, sessionID)
	if err == nil && target.OnPlatform() {
		_, err = target.Channel(ctx, a.config.DB)
	}
	if err != nil {
		return "", err
	}
	if view, err := a.Model(ctx); err != nil {
		return "", err
	} else if view.Engine == None {
		return "", fault.New(fault.Conflict, "no_engine", "nothing would answer: set a model on the Model page, or start the host with --engine external")
	}
	err = a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		run, err = a.config.Sessions.Enqueue(ctx, tx, session.RunRequest{SessionID: sessionID, Origin: session.Web, Author: author, Input: text})
		return err
	})
	return run, err
}

// Cancel stops a run for an operator.
func (a *Agent) Cancel(ctx context.Context, by access.Caller, id string) error {
	if _, err := a.config.Sessions.VisibleRun(ctx, by, id); err != nil {
		return err
	}
	return a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := session.Cancel(ctx, tx, id, "stopped by "+by.Name); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "run.cancel", id, nil)
	})
}

// SendDraft sends a run's draft. If text is not empty, it is sent instead.
func (a *Agent) SendDraft(ctx context.Context, by access.Caller, id, text string) (receipt messages.Receipt, err error) {
	run, err := a.draftOf(ctx, by, id)
	if err != nil {
		return receipt, err
	}
	outcome := session.Sent
	if text = cmp.Or(strings.TrimSpace(text), run.Output); text != run.Output {
		outcome = session.Unsent
	}
	err = a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := session.TakeDraft(ctx, tx, id, outcome); err != nil {
			return err
		}
		if receipt, err = a.sendAnswer(ctx, tx, run, by.Name, text); err != nil || outcome == session.Sent {
			return err
		}
		return a.appendOperatorReply(ctx, tx, by, run.SessionID, text)
	})
	return receipt, err
}

// DiscardDraft drops a run's draft.
func (a *Agent) DiscardDraft(ctx context.Context, by access.Caller, id string) error {
	if _, err := a.draftOf(ctx, by, id); err != nil {
		return err
	}
	return a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error { return session.TakeDraft(ctx, tx, id, session.Unsent) })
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

func (a *Agent) appendOperatorReply(ctx context.Context, tx *sqlx.Tx, by access.Caller, sessionID, text string) error {
	return a.config.Sessions.Append(ctx, tx, session.Entry{
		SessionID: sessionID, Kind: session.KindReply, Person: session.OperatorPerson(by),
		AuthoredMessage: session.AuthoredMessage{Message: model.Message{Role: model.RoleAssistant, Text: text}, Author: by.Name},
	})
}

// Reply queues an operator's message or action. A message is also added to the conversation's transcript, if it has one.
func (a *Agent) Reply(ctx context.Context, by access.Caller, request messages.SendRequest) (receipt messages.Receipt, err error) {
	if err := by.Scope.Connections.Require(request.Connection); err != nil {
		return receipt, err
	}
	request.Author = by.Name
	err = a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if receipt, err = a.config.Outbox.EnqueueIn(ctx, tx, request); err != nil || receipt.Duplicate || request.Action != "" || request.Text == "" {
			return err
		}
		sessionID, err := session.CurrentInConversation(ctx, tx, receipt.ConnectionKey, receipt.ConversationID, request.ThreadID)
		if err != nil || sessionID == "" {
			return err
		}
		return a.appendOperatorReply(ctx, tx, by, sessionID, request.Text)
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

// Trace is a received message, with the run that it started and that run's replies.
type Trace struct {
	Message messages.Message `json:"message"`
	// Run is absent if the message started none.
	Run     *session.Run     `json:"run,omitempty"`
	Entries []session.Entry  `json:"entries"`
	Replies []messages.Entry `json:"replies"`
}

// Trace returns the trace of a message in the caller's scope.
func (a *Agent) Trace(ctx context.Context, by access.Caller, message int64) (t Trace, err error) {
	t.Entries, t.Replies = []session.Entry{}, []messages.Entry{}
	if t.Message, err = a.config.Inbox.Get(ctx, by, message); err != nil {
		return t, err
	}
	run, err := a.config.Sessions.RunOf(ctx, message)
	if fault.Code(err) != "" {
		return t, nil
	} else if err != nil {
		return t, err
	}
	reader, err := a.config.Sessions.Reader(ctx, by)
	if err != nil {
		return t, err
	}
	entries, err := a.config.Sessions.EntriesOf(ctx, run)
	if err != nil {
		return t, err
	}
	t.Run, t.Entries = reader.Run(run), reader.Entries(entries)
	t.Replies, err = a.config.Outbox.GetMany(ctx, by, run.Sent)
	return t, err
}
