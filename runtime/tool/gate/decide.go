package gate

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// Decide records an operator's decision, and returns the approval as they may see it.
func (g *Gate) Decide(ctx context.Context, by access.Caller, id string, allow bool) (_ approval.Approval, err error) {
	// The password is read before the review, which may be slow, so that a reset meanwhile counts.
	decider := approval.Decider{Person: session.OperatorAuthor(by)}
	if decider.PasswordDigest, err = g.config.Sessions.PasswordDigest(ctx, g.config.DB, decider.Person); err != nil {
		return approval.Approval{}, err
	}
	if a, err := g.getDecidable(ctx, g.config.DB, by, id); err != nil {
		return approval.Approval{}, err
	} else if a.Queued && a.Status == approval.Pending && allow {
		if err := g.config.Review(ctx, id); err != nil {
			return approval.Approval{}, err
		}
	}
	return g.changeApproval(ctx, by, id, func(tx *sqlx.Tx, a *approval.Approval) error {
		if a.Status == approval.Withdrawn {
			return errWithdrawn(*a)
		}
		a.Decider.V = decider
		return g.recordDecision(ctx, tx, a, by, allow)
	})
}

// TakeBack withdraws an approval that was given, unless its call has begun. Anyone who could have decided it may.
func (g *Gate) TakeBack(ctx context.Context, by access.Caller, id string) (approval.Approval, error) {
	return g.changeApproval(ctx, by, id, func(tx *sqlx.Tx, a *approval.Approval) error {
		if a.Status != approval.Approved {
			return fault.New(fault.Conflict, "not_approved", "this is %s, so there is no approval to take back", a.Status)
		}
		withdrawn, err := approval.Withdraw(ctx, tx, a, by, by.Name+" took the approval back")
		if err != nil || withdrawn {
			return err
		}
		if *a, err = g.config.Approvals.Get(ctx, tx, id); err != nil {
			return err
		} else if a.Used {
			return fault.New(fault.Conflict, "already_used", "the call has already run, so its approval cannot be taken back")
		}
		return fault.New(fault.Conflict, "not_approved", "this is %s, so there is no approval to take back", a.Status)
	})
}

func errWithdrawn(a approval.Approval) error {
	return fault.New(fault.Conflict, "approval_withdrawn", "this was withdrawn: %s", a.Reason)
}

// changeApproval runs a change to an approval that the operator may decide.
func (g *Gate) changeApproval(ctx context.Context, by access.Caller, id string, change func(*sqlx.Tx, *approval.Approval) error) (approval.Approval, error) {
	if err := g.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		a, err := g.getDecidable(ctx, tx, by, id)
		if err != nil {
			return err
		}
		return change(tx, &a)
	}); err != nil {
		return approval.Approval{}, err
	}
	return g.config.Approvals.Shown(ctx, by, id)
}

// getDecidable returns an approval if it is in the operator's own web root, or in their scope. For a control they
// also need its rank. A control is offered only to an author who has that rank, so a web root needs nobody else.
func (g *Gate) getDecidable(ctx context.Context, q sqlx.QueryerContext, by access.Caller, id string) (approval.Approval, error) {
	a, err := g.config.Approvals.Get(ctx, q, id)
	if err != nil {
		return a, err
	} else if a.ChatID == "" {
		// A local agent's approval names no route, so deciding it requires access to every route.
		return a, by.Scope.Routes.Require("*")
	}
	chat, err := session.GetChat(ctx, q, a.ChatID)
	if err != nil {
		return a, err
	}
	if a.InWebRoot && chat.Operator != by.OperatorName() {
		return a, fault.New(fault.Forbidden, "forbidden", "this is in another operator's chat, so only they can decide it")
	}
	if err := by.Scope.Connections.Require(chat.Connection); err != nil && !a.InWebRoot {
		return a, err
	}
	if a.Kind == approval.Control {
		err = g.requireRank(ctx, q, chat, session.OperatorAuthor(by), a)
	}
	return a, err
}

// DecideInChat records a sender's answer to a prompt. If the answer does not count, the fault says why.
func (g *Gate) DecideInChat(ctx context.Context, tx *sqlx.Tx, chat session.Chat, sender session.Author, answer abi.Approval) error {
	a, err := g.config.Approvals.ByHandle(ctx, tx, chat.ChatID, answer.Handle)
	if err == nil && a.Status == approval.Withdrawn {
		// The reason speaks of the host's settings, which are not the chat's to know.
		return fault.New(fault.Conflict, "approval_withdrawn", "this was withdrawn, because the call or its rules changed")
	} else if fault.Code(err) != "" || err == nil && a.Status != approval.Pending {
		return approval.ErrDecided
	} else if err != nil {
		return err
	}
	if allowed, err := g.chatMayDecide(ctx, tx, chat.Owner, a.Kind); err != nil {
		return err
	} else if !allowed {
		return fault.New(fault.Forbidden, "forbidden", "this can now be decided only in the panel")
	}
	if err := g.requireRank(ctx, tx, chat, sender, a); err != nil {
		return err
	}
	a.Decider.V.Person = sender
	return g.recordDecision(ctx, tx, &a, sender.Caller(chat.Owner), answer.Allow)
}

func (g *Gate) requireRank(ctx context.Context, q sqlx.QueryerContext, chat session.Chat, person session.Author, a approval.Approval) error {
	rank, err := g.config.Sessions.RankOf(ctx, q, chat, person)
	if err == nil && !rank.AtLeast(a.Authority) {
		return fault.New(fault.Forbidden, "forbidden", "only this conversation's %s can decide this, so it is still open", a.Authority)
	}
	return err
}

// recordDecision stores the decision. If a run deferred the call, it queues a new run to resume it.
func (g *Gate) recordDecision(ctx context.Context, tx *sqlx.Tx, a *approval.Approval, by access.Caller, allow bool) error {
	if err := approval.Decide(ctx, tx, a, by, allow); err != nil {
		return err
	}
	return approval.WakeSession(ctx, tx, g.config.Sessions, *a)
}
