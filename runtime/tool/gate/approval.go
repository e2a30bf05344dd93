package gate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// maxPrompt limits the arguments in a chat's prompt, in bytes. A longer call
// is approved in the panel, because a person must see everything that they approve.
const maxPrompt = 3000

var errNoApprover = unapproved("nobody_to_ask",
	"this needs a person's approval, and there is nobody to ask: no operator has the panel open, and it cannot be asked in this chat")

func notApproved(a approval.Approval) error {
	switch a.Status {
	case approval.Denied:
		return unapproved("denied", "a person denied this call; do not try it again unless they ask")
	case approval.Withdrawn:
		return unapproved("withdrawn", "a person took the approval back; do not try it again unless they ask")
	case approval.Stopped:
		return unapproved(session.CallStopped, "the call was stopped before anyone decided it")
	}
	return unapproved("expired", "nobody approved this call in time")
}

// getApproval requests a call's approval, and waits until it is decided or expires.
// For a deferred call it does not wait, and returns the approval in its current state.
func (g *Gate) getApproval(ctx context.Context, agent Agent, plan Plan) (approval.Approval, error) {
	if deferred := plan.Approval.Deferred; deferred != nil && deferred.ApprovalID != "" {
		a, err := g.config.Approvals.Get(ctx, g.config.DB, deferred.ApprovalID)
		if fault.Code(err) != "" {
			return approval.Approval{Status: approval.Expired}, nil
		}
		return a, err
	}
	changed, cancel := g.config.DB.Watch(approval.Topic)
	defer cancel()
	for {
		a, err := g.createApproval(ctx, agent, plan)
		if err == nil && !a.Queued {
			return g.config.Approvals.Wait(ctx, a.ID)
		} else if !errors.Is(err, approval.ErrBusy) {
			return a, err
		}
		// A run waits for one approval at a time, so this call retries when the other's is decided.
		if !changed.Wait(ctx) {
			return a, ctx.Err()
		}
	}
}

// createApproval stores a pending approval. If the run's chat can decide it, it also queues a prompt there.
func (g *Gate) createApproval(ctx context.Context, agent Agent, plan Plan) (a approval.Approval, err error) {
	request, run := plan.Approval, agent.Run
	a = approval.Approval{
		Kind: request.Kind, Queued: request.Deferred != nil, Authority: cmp.Or(request.Authority, session.Participant),
		AskedBy: agent.String(), Tool: plan.Name, Card: approval.Card{Notes: request.Notes},
	}
	if a.Arguments, err = indentedJSON(plan.Shown); err != nil {
		return a, err
	}
	secrets, err := g.config.Catalog.Guard(ctx)
	if err != nil {
		return a, err
	}
	prompt, err := a.Masked(secrets)
	if err != nil {
		return a, err
	}
	a.Notes = slices.Concat(a.Notes, request.PanelNotes)
	err = g.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if run != nil {
			if err := g.findApprover(ctx, tx, run, &a); err != nil {
				return err
			}
			if err := session.MarkActed(ctx, tx, run.ID); err != nil {
				return err
			}
		}
		if err := g.config.Approvals.Create(ctx, tx, &a); err != nil {
			return err
		}
		if a.Queued {
			if err := request.Deferred.Save(ctx, tx, a.ID); err != nil {
				return err
			}
		}
		if a.Handle == "" {
			return nil
		}
		_, err := g.config.Sessions.Send(ctx, tx, run, messages.SendRequest{Author: session.ByHost, Prompt: a.Handle, Send: messages.Send{Text: promptText(a, prompt)}})
		return err
	})
	return a, err
}

// findApprover links the approval to its run, and gives it a handle if the chat can decide it.
// It fails if the run would have to wait and no approver has the panel open either.
func (g *Gate) findApprover(ctx context.Context, tx *sqlx.Tx, run *session.Run, a *approval.Approval) error {
	a.ChatID, a.SessionID, a.RunID = run.ChatID, run.SessionID, run.ID
	if err := session.LockRun(ctx, tx, run.ID); err != nil {
		return err
	}
	if allowed, err := g.mayPrompt(ctx, tx, run, *a); err != nil {
		return err
	} else if allowed {
		a.Handle = approval.NewHandle()
		return nil
	}
	hasApprover, err := approval.HasApprover(ctx, tx, run, a.Kind)
	if err == nil && !hasApprover && !a.Queued {
		return errNoApprover
	}
	return err
}

// mayPrompt reports whether an approval's card may be posted to the run's conversation.
func (g *Gate) mayPrompt(ctx context.Context, tx *sqlx.Tx, run *session.Run, a approval.Approval) (bool, error) {
	if run.Aside() || len(a.Arguments) > maxPrompt {
		return false, nil
	}
	allowed, err := g.chatMayDecide(ctx, tx, run.Owner, a.Kind)
	if err != nil || !allowed || run.Author.Private {
		return allowed, err
	}
	// Everyone in a group reads the prompt, so it must not repeat what a business system told one of them.
	if run.Origin == session.Channel && onlyQuotes(a.Arguments, run.Input) || onlyQuotes(a.Arguments, "") {
		return true, nil
	}
	private, err := g.config.HasPrivateResults(ctx, tx, run)
	return !private, err
}

// onlyQuotes reports whether every string and number among the arguments' values occurs in the message.
func onlyQuotes(arguments json.RawMessage, message string) bool {
	var quoted func(value any) bool
	quoted = func(value any) bool {
		switch value := value.(type) {
		case map[string]any:
			return quoted(slices.Collect(maps.Values(value)))
		case []any:
			return !slices.ContainsFunc(value, func(item any) bool { return !quoted(item) })
		case string, json.Number:
			return strings.Contains(message, fmt.Sprint(value))
		}
		return true
	}
	var decoded any
	decoder := json.NewDecoder(bytes.NewReader(arguments))
	decoder.UseNumber()
	return decoder.Decode(&decoded) == nil && quoted(decoded)
}

// chatMayDecide reports whether the connection's current settings allow this kind of approval in the owner's chat.
func (g *Gate) chatMayDecide(ctx context.Context, tx *sqlx.Tx, owner session.Owner, kind approval.Kind) (bool, error) {
	if !owner.OnPlatform() {
		return false, nil
	}
	connection, err := owner.Channel(ctx, tx)
	if errors.Is(err, session.ErrOrphaned) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	version, err := g.config.Registry.For(ctx, tx, connection.Plugin, connection.Trial)
	if err != nil {
		return false, err
	}
	channel := version.Manifest.Channel
	return connection.Enabled && channel != nil && channel.Approvals && (connection.ChatApprovals || kind == approval.Control), nil
}

// indentedJSON does not escape "<" and "&", so that a person sees a command exactly as it will run.
func indentedJSON(value any) (json.RawMessage, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(value)
	return bytes.TrimSpace(out.Bytes()), err
}

// promptText puts the agent's text in an indented Markdown block, which unlike a fenced one no content can end.
func promptText(a approval.Approval, card approval.Card) string {
	who := map[session.Rank]string{session.Manager: " by a manager", session.Admin: " by an admin"}[a.Authority]
	arguments := card.ArgumentsText()
	if a.Queued {
		arguments = string(card.Arguments) // A business system tells "true" from true, and "1" from 1.
	}
	block := strings.TrimRight(strings.Join(slices.Concat([]string{a.Tool}, card.Notes, []string{arguments}), "\n"), "\n")
	return fmt.Sprintf("**Approval needed%s:**\n\n    %s", who, strings.NewReplacer("\n", "\n    ", "\r", " ").Replace(block))
}

// sameCard reports whether a new plan has the arguments and notes that the person approved.
func sameCard(a approval.Approval, plan Plan) bool {
	approved, err := json.Marshal(a.Arguments)
	current, _ := json.Marshal(plan.Shown) // A value that fails to encode matches no card.
	return err == nil && bytes.Equal(approved, current) && slices.Equal(a.Notes, plan.Approval.Notes)
}
