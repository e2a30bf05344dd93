package gate

import (
	"context"
	"fmt"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// Decide takes an operator's decision. A control also needs the control's own authority.
func (g *Gate) Decide(ctx context.Context, by access.Caller, id string, allow bool) (a approval.Approval, err error) {
	err = g.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if a, err = g.config.Approvals.Get(ctx, tx, id); err != nil {
			return err
		}
		if a.ChatID == "" {
			// A local agent's approval names no route, so deciding it takes access to all.
			if err := by.Scope.Routes.Require("*"); err != nil {
				return err
			}
		} else {
			chat, err := session.GetChat(ctx, tx, a.ChatID)
			if err != nil {
				return err
			}
			if chat.Operator != "" && chat.Operator != by.OperatorName() && !by.IsAdmin() {
				return fault.New(fault.Forbidden, "forbidden", "this is for %s or an admin to decide", chat.Operator)
			}
			if err := by.Scope.Connections.Require(chat.Connection); err != nil && chat.OnPlatform() {
				return err
			}
			if a.Kind == approval.Control {
				if err := g.requireAuthority(ctx, tx, chat, session.OperatorAuthor(by), a); err != nil {
					return err
				}
			}
		}
		return g.record(ctx, tx, &a, by, allow)
	})
	return a, err
}

// DecideInChat takes a sender's answer to a prompt. A fault says why it decided nothing.
func (g *Gate) DecideInChat(ctx context.Context, tx *sqlx.Tx, chat session.Chat, sender session.Author, answer abi.Approval) error {
	a, err := g.config.Approvals.ByHandle(ctx, tx, chat.ChatID, answer.Handle)
	if fault.Code(err) != "" || err == nil && a.Status != approval.Pending {
		return approval.ErrDecided
	} else if err != nil {
		return err
	}
	if decides, err := g.chatDecides(ctx, tx, chat.Owner, a.Kind); err != nil {
		return err
	} else if !decides {
		return fault.New(fault.Forbidden, "forbidden", "this can now be decided only in the panel")
	}
	if err := g.requireAuthority(ctx, tx, chat, sender, a); err != nil {
		return err
	}
	return g.record(ctx, tx, &a, sender.Caller(chat.Owner), answer.Allow)
}

func (g *Gate) requireAuthority(ctx context.Context, tx *sqlx.Tx, chat session.Chat, person session.Author, a approval.Approval) error {
	rank, err := g.config.Sessions.RankOf(ctx, tx, chat, person)
	if err == nil && !rank.AtLeast(a.Authority) {
		return fault.New(fault.Forbidden, "forbidden", "only this conversation's %s can decide this, so it is still open", a.Authority)
	}
	return err
}

// record stores the decision, and wakes a session whose run did not wait for it.
func (g *Gate) record(ctx context.Context, tx *sqlx.Tx, a *approval.Approval, by access.Caller, allow bool) error {
	if err := approval.Decide(ctx, tx, a, by, allow); err != nil || !a.Queued || a.RunID == "" {
		return err
	}
	run, err := g.config.Sessions.Run(ctx, tx, a.RunID)
	if err != nil {
		return err
	}
	_, err = g.config.Sessions.Enqueue(ctx, tx, session.RunRequest{
		SessionID: a.SessionID, Origin: session.Background, Author: run.Author,
		Input: fmt.Sprintf("The call of %q with the approval id %s was %s. Call resume with its invocation id, and tell the person how it went.", a.Tool, a.ID, a.Status),
	})
	return err
}
