package gate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// maxPrompt is the most bytes of arguments that a chat is asked about. A person must see all that they approve.
const maxPrompt = 3000

var errNobody = fault.New(fault.Forbidden, "approval_denied",
	"this needs a person's approval, and there is nobody to ask: no operator has the panel open, and it cannot be asked in this chat")

func notApproved(a approval.Approval) error {
	if a.Status == approval.Denied {
		return fault.New(fault.Forbidden, "approval_denied", "a person denied this call; do not try it again unless they ask")
	}
	return fault.New(fault.Forbidden, "approval_denied", "nobody approved this call in time")
}

// decision returns the approval of a call: as it stands if the call is queued, and otherwise once it is settled.
func (g *Gate) decision(ctx context.Context, caller Caller, plan Plan) (approval.Approval, error) {
	if later := plan.Ask.Later; later != nil && later.Approval != "" {
		a, err := g.config.Approvals.Get(ctx, g.config.DB, later.Approval)
		if fault.Code(err) != "" {
			return approval.Approval{Status: approval.Expired}, nil
		}
		return a, err
	}
	changed, cancel := g.config.DB.Watch(approval.Topic)
	defer cancel()
	for {
		a, err := g.ask(ctx, caller, plan)
		if err == nil && !a.Queued {
			return g.config.Approvals.Wait(ctx, a.ID)
		} else if !errors.Is(err, approval.ErrBusy) {
			return a, err
		}
		// Parallel calls of one run ask one after the other.
		select {
		case <-changed:
		case <-ctx.Done():
			return a, ctx.Err()
		}
	}
}

func (g *Gate) ask(ctx context.Context, caller Caller, plan Plan) (a approval.Approval, err error) {
	ask, run := plan.Ask, caller.Run
	a = approval.Approval{
		Kind: ask.Kind, Queued: ask.Later != nil, Authority: cmp.Or(ask.Authority, session.Participant), AskedBy: caller.By().Name, Tool: plan.Name,
	}
	a.Notes = ask.Notes
	if a.Arguments, err = indented(plan.Shown); err != nil {
		return a, err
	}
	err = g.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if run != nil {
			if err := g.findSomeone(ctx, tx, run, &a); err != nil {
				return err
			}
		}
		if err := g.config.Approvals.Create(ctx, tx, &a); err != nil {
			return err
		}
		if a.Queued {
			if err := ask.Later.Keep(ctx, tx, a.ID); err != nil {
				return err
			}
		}
		if a.Handle == "" {
			return nil
		}
		_, err := g.config.Sessions.Send(ctx, tx, run, messages.SendRequest{Author: session.ByHost, Prompt: a.Handle, Send: messages.Send{Text: prompt(a)}})
		return err
	})
	return a, err
}

// findSomeone ties the approval to its run, gives it a handle if the chat can be asked, and fails if a run would wait for nobody.
func (g *Gate) findSomeone(ctx context.Context, tx *sqlx.Tx, run *session.Run, a *approval.Approval) error {
	a.ChatID, a.SessionID, a.RunID = run.ChatID, run.SessionID, run.ID
	if err := session.LockRun(ctx, tx, run.ID); err != nil {
		return err
	}
	if decides, err := g.chatDecides(ctx, tx, run.Owner, a.Kind); err != nil {
		return err
	} else if decides && len(a.Arguments) <= maxPrompt {
		a.Handle = approval.NewHandle()
		return nil
	}
	watched, err := approval.HasApprover(ctx, tx, run, a.Kind)
	if err == nil && !watched && !a.Queued {
		return errNobody
	}
	return err
}

// chatDecides reports whether the owning chat may be asked, as its connection is set now.
func (g *Gate) chatDecides(ctx context.Context, tx *sqlx.Tx, owner session.Owner, kind approval.Kind) (bool, error) {
	if !owner.OnPlatform() {
		return false, nil
	}
	connection, err := owner.Channel(ctx, tx)
	if errors.Is(err, session.ErrOrphaned) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	version, err := g.config.Registry.Active(ctx, tx, connection.Plugin)
	if err != nil {
		return false, err
	}
	channel := version.Manifest.Channel
	return connection.Enabled && channel != nil && channel.Approvals && (connection.ChatApprovals || kind == approval.Control), nil
}

// indented leaves "<" and "&" as they are, so that a command reads as it will run.
func indented(value any) (json.RawMessage, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(value)
	return bytes.TrimSpace(out.Bytes()), err
}

// prompt puts all that an agent wrote into an indented block, which no text can break out of.
func prompt(a approval.Approval) string {
	who := map[session.Rank]string{session.Manager: " by a manager", session.Admin: " by an admin"}[a.Authority]
	block := strings.Join(slices.Concat([]string{a.Tool}, a.Notes, []string{string(a.Arguments)}), "\n")
	return fmt.Sprintf("**Approval needed%s:**\n\n    %s", who, strings.NewReplacer("\n", "\n    ", "\r", " ").Replace(block))
}

// sameCard reports whether a plan would still show the person what they approved.
func sameCard(a approval.Approval, plan Plan) bool {
	approved, err := json.Marshal(a.Arguments)
	now, _ := json.Marshal(plan.Shown) // It was encoded for the card.
	return err == nil && bytes.Equal(approved, now) && slices.Equal(a.Notes, plan.Ask.Notes)
}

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
