package agent

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// maxRefits is how often one step is built anew for a context that has turned out smaller.
const maxRefits = 2

// shortenedNotice follows an answer to a message that the model was not shown whole.
const shortenedNotice = "\n\n(Your message was too long for me, so I read only its start and its end.)"

const emptyReminder = "[host-turn: your answer was empty, and nothing that you wrote beside a tool call was sent; give your final answer now]"

// imitatedTag matches the start of an answer by a small model that copies the form of what it reads.
var imitatedTag = regexp.MustCompile(`^\s*\[host-turn:[^\]\n]*\]\s*`)

// step gets the turn's next message from its model, or else from a fallback, which then keeps the turn.
func (a *Agent) step(ctx context.Context, t *turn, p *prompt) (model.Reply, error) {
	for {
		reply, err := a.askFitted(ctx, t, p, t.models[0].Client)
		a.noteOutcome(ctx, t.models[0].service, err)
		if _, failed := errors.AsType[*model.Error](err); !failed || len(t.models) == 1 {
			return reply, err
		}
		a.config.Log.Warn("a model failed, and its fallback takes over", "connection", t.ConnectionName, "model", t.models[0].Name, "fallback", t.models[1].Name, "error", err)
		t.tell(fmt.Sprintf("The model %q was asked in place of %q, which failed: %s", t.models[1].Name, t.models[0].Name, explained(err)))
		t.models, p.unsummarized, p.borrowed = t.models[1:], false, true
	}
}

// askFitted fits the prompt to a model's context, and asks it.
func (a *Agent) askFitted(ctx context.Context, t *turn, p *prompt, client *model.Client) (model.Reply, error) {
	for refits, reminded := 0, false; ; refits++ {
		request, leftOut := p.request(ctx, client)
		if changed, err := a.summarize(ctx, t, p, client, client.Room(ctx, request)); err != nil {
			return model.Reply{}, err
		} else if changed {
			request, leftOut = p.request(ctx, client)
		}
		// After tools, the same request would get the same empty answer, so the second try has a reminder.
		afterTools := p.messages[len(p.messages)-1].Role == model.RoleTool
		request.Refits, request.MayBeEmpty = refits < maxRefits, afterTools
		if reminded {
			request.Messages = append(slices.Clip(request.Messages), model.Message{Role: model.RoleUser, Text: emptyReminder})
		}
		streams, err := a.mayStream(ctx, t.Run, request)
		if err != nil {
			return model.Reply{}, err
		}
		reply, err := a.ask(ctx, t, client, request, streams)
		reply.Message.Text = imitatedTag.ReplaceAllString(reply.Message.Text, "")
		empty := err == nil && reply.Stop == model.StopDone && strings.TrimSpace(reply.Message.Text) == ""
		remind := empty && !reminded && t.sinceSend != 1
		if empty && reminded && t.sinceSend == 0 {
			err = &model.Error{Message: "The model's answer was empty.", Detail: "it was asked twice"}
		}
		if err != nil || remind {
			// An answer that was discarded, such as an empty one, is billed too.
			postgres.LogUnexpected(ctx, a.config.Log.Error, "counting a failed request's tokens", a.countTokens(ctx, t, reply.Usage))
		}
		if reminded = reminded || remind; remind || errors.Is(err, model.ErrContextShrank) {
			continue
		}
		t.tell(leftOut)
		t.tell(reply.Cut.String())
		if err == nil && reply.Cut.Images {
			err = a.forgetPictures(ctx, p.entries)
		}
		if reply.Cut.Message && err == nil && reply.Stop != model.StopTools {
			reply.Message.Text += shortenedNotice
		}
		return reply, err
	}
}

func (a *Agent) countTokens(ctx context.Context, t *turn, usage model.Usage) error {
	if usage == (model.Usage{}) {
		return nil
	}
	return a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error { return recordUsage(ctx, tx, t.Run, usage) })
}

// explained returns a failure as operators are shown it.
func explained(err error) string {
	if modelErr, ok := errors.AsType[*model.Error](err); ok && modelErr.Detail != "" {
		return fmt.Sprintf("%s (%s)", modelErr.Message, modelErr.Detail)
	} else if ok {
		return modelErr.Message
	}
	return causeFor(err)
}

// maxNotices keeps a long turn, whose every step may be cut differently, from filling a page.
const maxNotices = 8

// tell adds a sentence to what operators are told of the turn. saveNotices stores them.
func (t *turn) tell(notice string) {
	if notice != "" && len(t.notices) < maxNotices && !slices.Contains(t.notices, notice) {
		t.notices = append(t.notices, notice)
	}
}

func (a *Agent) saveNotices(ctx context.Context, t *turn) {
	if len(t.notices) == 0 {
		return
	}
	notice := strings.Join(t.notices, "\n")
	a.config.Log.Info("a turn has a notice", "connection", t.ConnectionName, "notice", notice)
	postgres.LogUnexpected(ctx, a.config.Log.Error, "keeping a run's notice", a.config.Sessions.SetNotice(ctx, t.Run, notice))
}
