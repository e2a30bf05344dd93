package chat

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

const (
	maxWakeUps = 20
	maxDelay   = 366 * 24 * time.Hour
	// minChainedDelay prevents a busy loop of wake-ups that each schedule the next.
	minChainedDelay = time.Minute
)

func (c Config) turnTools() []gate.Tool {
	return []gate.Tool{
		gate.Define(gate.Tool{Name: "schedule", Description: "Wake yourself up later in this session, also after a restart: give prompt, and delay_seconds or at. " +
			"Give cancel to drop a wake-up, or no arguments to list those of the person who is writing."}, c.schedule),
		gate.Define(gate.Tool{
			Name: "handoff", Description: "Hand this conversation to a person. You stay silent in it until an operator resumes you; your final answer is still sent.",
			Offered: func(run *session.Run) bool { return run.OnPlatform() },
		}, handoff),
	}
}

type scheduleArguments struct {
	Prompt string   `json:"prompt,omitempty" jsonschema:"What you will be told when you wake up."`
	Delay  *float64 `json:"delay_seconds,omitempty"`
	At     string   `json:"at,omitempty" jsonschema:"A time with its offset, such as 2030-01-31T09:00:00+01:00."`
	Cancel string   `json:"cancel,omitempty" jsonschema:"The id of a wake-up."`
}

func (a scheduleArguments) delay(run *session.Run) (time.Duration, error) {
	var seconds float64
	switch at, err := time.Parse(time.RFC3339, strings.TrimSpace(a.At)); {
	case (a.Delay == nil) == (a.At == "") || strings.TrimSpace(a.Prompt) == "":
		return 0, fault.Request("prompt", `give "prompt", and one of "delay_seconds" and "at"`)
	case a.Delay != nil:
		seconds = *a.Delay
	case err != nil:
		return 0, fault.Request("at", `"at" must be a time with its offset, such as 2030-01-31T09:00:00+01:00`)
	default:
		seconds = time.Until(at).Seconds()
	}
	if seconds < 0 || seconds > maxDelay.Seconds() {
		return 0, fault.Request("delay_seconds", "the time must be from now to a year from now; it is now %s", time.Now().UTC().Format(time.RFC3339))
	} else if run.Origin == session.Background && seconds < minChainedDelay.Seconds() {
		return 0, fault.Request("delay_seconds", "a wake-up can schedule another no sooner than a minute later")
	}
	return time.Duration(seconds * float64(time.Second)), nil
}

type wakeUp struct {
	ID     string    `json:"id"`
	At     time.Time `json:"at"`
	Prompt string    `json:"prompt"`
}

// wakeUps returns the wake-ups that the run's author has in its session. Other people's are theirs alone.
func (c Config) wakeUps(ctx context.Context, run *session.Run) (own []wakeUp, all int, err error) {
	waiting, err := c.Sessions.Waiting(ctx, run.SessionID)
	own = []wakeUp{}
	for _, other := range waiting {
		if other.Origin != session.Background {
			continue
		}
		if all++; other.Author.Is(run.Author) {
			own = append(own, wakeUp{other.ID, other.DueAt.UTC(), other.Input})
		}
	}
	return own, all, err
}

func (c Config) schedule(ctx context.Context, agent gate.Agent, a scheduleArguments) (gate.Plan, error) {
	run := agent.Run
	existing, all, err := c.wakeUps(ctx, run)
	plan := gate.Plan{Audited: scheduleArguments{Delay: a.Delay, At: a.At, Cancel: a.Cancel}, Do: func(ctx context.Context) (any, error) {
		list, _, err := c.wakeUps(ctx, run)
		return map[string]any{"wake_ups": list}, err
	}}
	switch {
	case err != nil || a == scheduleArguments{}:
		plan.ReadOnly = true
	case a.Cancel != "":
		for _, w := range existing {
			if w.ID == a.Cancel {
				plan.Commit = func(ctx context.Context, tx *sqlx.Tx) error {
					return c.Sessions.Cancel(ctx, tx, w.ID, "the agent dropped it")
				}
				return plan, nil
			}
		}
		err = fault.New(fault.NotFound, "not_found", "this person has no such wake-up in this session").At("cancel")
	case all >= maxWakeUps:
		err = fault.New(fault.Conflict, "too_many_runs", "a session may have %d wake-ups; cancel one first", maxWakeUps)
	default:
		request := session.RunRequest{SessionID: run.SessionID, Origin: session.Background, Author: run.Author, Input: a.Prompt}
		request.After, err = a.delay(run)
		plan.Commit = func(ctx context.Context, tx *sqlx.Tx) error {
			_, err := c.Sessions.Enqueue(ctx, tx, request)
			return err
		}
	}
	return plan, err
}

type handoffArguments struct {
	Reason string `json:"reason,omitempty" jsonschema:"One sentence for the operator."`
}

func handoff(_ context.Context, agent gate.Agent, a handoffArguments) (gate.Plan, error) {
	plan := gate.Return(map[string]any{"paused": true})
	plan.Commit = func(ctx context.Context, tx *sqlx.Tx) error {
		_, err := session.ChangeChat(ctx, tx, agent.Run.ChatID, func(chat *session.Chat) error {
			chat.Paused, chat.Flag = true, postgres.Text(fmt.Sprintf("%.300s", cmp.Or(strings.TrimSpace(a.Reason), session.PlainFlag)))
			return nil
		})
		return err
	}
	return plan, nil
}
