package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// maxTurns is how many runs one replica has under way at once. Most of them only wait.
const maxTurns = 256

// runModel takes runs while the engine is the model, until ctx ends. Those under way then get their grace.
func (a *Agent) runModel(ctx context.Context) {
	changed, cancel := a.watch(session.RunTopic, settings.Topic)
	defer cancel()
	working, interrupt := context.WithCancel(context.WithoutCancel(ctx))
	defer interrupt()
	var turns sync.WaitGroup
	for slots := semaphore.NewWeighted(maxTurns); ctx.Err() == nil && slots.Acquire(ctx, 1) == nil; {
		t, chosen, idle, err := a.take(ctx, working)
		if a.complain(ctx, "starting a run", err); t == nil || err != nil {
			slots.Release(1)
			pause(ctx, changed, idle)
			continue
		}
		turns.Go(func() {
			defer slots.Release(1)
			a.answer(working, t, model.New(chosen, a.config.Transport))
		})
	}
	defer time.AfterFunc(a.config.Grace, interrupt).Stop()
	turns.Wait()
}

// take starts a run for the model, or says how long there is surely none.
func (a *Agent) take(ctx, working context.Context) (t *turn, chosen model.Settings, idle time.Duration, err error) {
	chosen, view, err := a.current(ctx, a.config.DB)
	if err != nil || view.Engine != Model {
		return nil, chosen, 15 * time.Second, err
	}
	replica, err := a.config.Keeper.Replica(ctx)
	if err != nil {
		return nil, chosen, time.Second, nil //nolint:nilerr // The keeper has said why.
	}
	if t, err = a.next(working, replica); !errors.Is(err, ErrNoRun) {
		return t, chosen, time.Second, err
	}
	return nil, chosen, a.config.Sessions.NextDue(ctx, time.Minute), nil
}

// outcome is how the loop ended.
type outcome struct {
	session.RunResult
	last  model.Message
	usage model.Usage
}

func failure(told, cause string) outcome {
	return outcome{RunResult: session.RunResult{Status: session.Failed, Error: cause}, last: model.Message{Text: told}}
}

const hostFailed = "Something went wrong on my side, so I could not finish. Please try again."

// answer takes a run to its end, whatever happens.
func (a *Agent) answer(working context.Context, t *turn, client *model.Client) {
	ctx, stop := a.config.Sessions.KeepAlive(working, t.ID)
	defer stop()
	o, err := a.converse(ctx, t, client)
	switch refusal, isModels := errors.AsType[*model.Error](err); {
	case err == nil:
	case errors.Is(err, session.ErrRunEnded) || errors.Is(context.Cause(ctx), session.ErrRunEnded):
		return
	case working.Err() != nil:
		o = failure("I was interrupted by a restart. Please ask again.", "the host stopped")
		o.Status = session.Interrupted
	case isModels:
		o = failure(refusal.Message, refusal.Detail)
	default:
		a.complain(ctx, "a run failed", err)
		o = failure(hostFailed, "the host failed; its log has the cause")
	}
	// The session's next run waits for this record, so it outlasts a database that is away.
	for {
		err := a.finish(context.WithoutCancel(ctx), t.ID, o.RunResult, o.last, o.usage)
		if err == nil || errors.Is(err, session.ErrRunEnded) || working.Err() != nil {
			return
		} else if !postgres.Unavailable(err) {
			a.complain(working, "ending a run", errors.Join(err, session.Cancel(working, a.config.DB, t.ID, "its end could not be recorded")))
			return
		}
		pause(working, nil, time.Second)
	}
}

func (a *Agent) converse(ctx context.Context, t *turn, client *model.Client) (o outcome, err error) {
	defer func() {
		// A model's output is a stranger's input, and must not take the host down.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	request, err := a.request(ctx, t)
	if err != nil {
		return o, err
	}
	limits, err := a.Limits(ctx)
	if err != nil {
		return o, err
	}
	for range limits.Steps {
		if over, err := overBudget(ctx, a.config.DB, t.Connection, limits.Limits); err != nil || over {
			return failure(budgetSpent, "the connection's tokens for today are used up"), err
		}
		text := a.streamText(ctx, t.Run)
		reply, err := client.Complete(ctx, request, text.Stream)
		if text.stop(); err != nil {
			return o, err
		} else if reply.Stop != model.StopTools {
			return concluded(reply), nil
		}
		if err := errors.Join(recordUsage(ctx, a.config.DB, t.Run, reply.Usage), a.say(ctx, t.Run, reply.Message)); err != nil {
			return o, err
		}
		request.Messages = append(request.Messages, reply.Message)
		// Calls that came together still run in order, since one may depend on another's effect.
		for _, call := range reply.Message.Calls {
			result, _, err := a.useTool(ctx, t.Run, call)
			if err != nil {
				return o, err
			}
			request.Messages = append(request.Messages, result)
		}
	}
	return failure(fmt.Sprintf("I stopped after %d steps without finishing. Tell me if I should go on.", limits.Steps), "the step limit was reached"), nil
}

func (a *Agent) request(ctx context.Context, t *turn) (request model.Request, err error) {
	for _, tool := range a.config.Gate.Tools(gate.Caller{Run: t.Run}) {
		request.Tools = append(request.Tools, model.Tool{Name: tool.Name, Description: tool.Description, Schema: tool.Schema})
	}
	if request.System, err = a.system(ctx, t); err == nil {
		request.Messages, err = a.transcript(ctx, t)
	}
	return request, err
}

func concluded(reply model.Reply) outcome {
	o := outcome{session.RunResult{Status: session.Succeeded}, reply.Message, reply.Usage}
	switch reply.Stop {
	case model.StopLength:
		o.Status, o.Error = session.Failed, "the answer reached max_tokens"
		o.last = model.Message{Text: reply.Message.Text + "\n\n(My answer was cut off at its length limit.)"}
	case model.StopRefused:
		o.Status, o.Error = session.Failed, "the model's provider refused the request"
		o.last = model.Message{Text: "The model declined to answer this."}
	}
	return o
}

func (a *Agent) say(ctx context.Context, run *session.Run, m model.Message) error {
	return a.config.Sessions.Append(context.WithoutCancel(ctx), a.config.DB, run.SessionID, run.ID, session.AuthoredMessage{Message: m})
}

// useTool passes a call through the gate, and adds its result to the transcript.
// refusal is why the call failed, which the engine may try to mend; err ends the run.
func (a *Agent) useTool(ctx context.Context, run *session.Run, call model.Call) (result model.Message, refusal, err error) {
	encoded, refusal := a.config.Gate.Call(ctx, gate.Caller{Run: run}, call.Name, json.RawMessage(call.Arguments))
	if refusal != nil && (ctx.Err() != nil || errors.Is(refusal, session.ErrRunEnded)) {
		return result, nil, refusal
	} else if refusal != nil {
		shown, isFault := errors.AsType[*fault.Error](refusal)
		if !isFault {
			a.complain(ctx, "the tool "+call.Name+" failed", refusal)
			shown = &fault.Error{Code: "internal", Message: "the host failed; its log has the cause"}
		}
		encoded, _ = json.Marshal(shown) // Strings always encode.
	}
	result = model.Message{Role: model.RoleTool, CallID: call.ID, Text: string(encoded), IsError: refusal != nil}
	return result, refusal, a.say(ctx, run, result)
}
