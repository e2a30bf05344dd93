package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// maxCalls is how many tools a model may call in one run. An answer that goes over it is not carried out in part. The
// model client limits the calls of one answer.
const maxCalls = 400

// runModel is the built-in engine. It starts runs until ctx ends, and then gives the running ones Config.Grace to finish.
func (a *Agent) runModel(ctx context.Context) {
	changed, cancel := a.config.DB.WatchAll(session.RunTopic, settings.Topic)
	defer cancel()
	turnCtx, interrupt := context.WithCancel(context.WithoutCancel(ctx))
	defer interrupt()
	var turns sync.WaitGroup
	for ctx.Err() == nil {
		t, idle, err := a.startModelRun(ctx, turnCtx)
		postgres.LogUnexpected(ctx, a.config.Log.Error, "starting a run", err)
		if t == nil || err != nil {
			select {
			case <-changed:
			case <-a.places.freed:
			case <-time.After(idle):
			case <-ctx.Done():
			}
			continue
		}
		turns.Go(func() {
			defer a.places.release(t.ID)
			a.runTurn(turnCtx, t)
		})
	}
	defer time.AfterFunc(a.config.Grace, interrupt).Stop()
	turns.Wait()
}

// startModelRun starts the next run for the built-in engine. If it starts none, idle is how long to wait before retrying.
func (a *Agent) startModelRun(ctx, turnCtx context.Context) (t *turn, idle time.Duration, err error) {
	engine, err := a.engine(ctx, a.config.DB)
	if err != nil || engine != Model {
		return nil, 15 * time.Second, err
	}
	replica, err := a.config.Keeper.Replica(ctx)
	if err != nil {
		return nil, time.Second, nil //nolint:nilerr // The keeper logs the error.
	}
	limits, err := a.Limits(ctx)
	share, free := a.places.share(int(limits.Turns))
	if err != nil || !free {
		return nil, time.Second, err
	}
	if t, err = a.startNextRun(turnCtx, replica, share); !errors.Is(err, ErrNoRun) {
		return t, time.Second, err
	}
	return nil, a.config.Sessions.NextDue(ctx, time.Minute), nil
}

// runTurn runs the model loop, and records the run's end whether the loop succeeded or failed.
func (a *Agent) runTurn(turnCtx context.Context, t *turn) {
	ctx, stop := a.config.Sessions.KeepAlive(turnCtx, t.ID)
	defer stop()
	o, err := a.modelLoop(ctx, t)
	a.saveNotices(turnCtx, t)
	written := o.last.Text
	switch modelErr, isModelErr := errors.AsType[*model.Error](err); {
	case err == nil:
	case errors.Is(err, session.ErrRunEnded) || errors.Is(context.Cause(ctx), session.ErrRunEnded):
		a.keepStoppedText(turnCtx, t, written)
		return
	case turnCtx.Err() != nil:
		o = interruption("the host stopped")
	case isModelErr:
		// The cause, such as a key or a bill, is not for a customer to read.
		if o = failure(modelErr.Message, explained(err)); t.OnPlatform() && !t.Aside() {
			o.last.Text = modelNotice
		}
		a.config.Log.Warn("the model gave no answer", "connection", t.ConnectionName, "error", o.Error)
	case postgres.Unavailable(err):
		a.config.Log.Warn("a run lost the database", "run", t.ID, "error", err)
		o = interruption("the host lost its database")
	default:
		a.config.Log.Error("a run failed", "run", t.ID, "error", err)
		o = failure(failureNotice, causeFor(err))
	}
	// An answer is worth keeping while the database is away. After any other failure, endAbandoned finds the run.
	for {
		err := a.finishRun(context.WithoutCancel(ctx), t.ID, o)
		if errors.Is(err, session.ErrRunEnded) {
			if !o.fromHost {
				a.keepStoppedText(turnCtx, t, written)
			}
			return
		}
		postgres.LogUnexpected(turnCtx, a.config.Log.Error, "ending a run", err)
		if err == nil || !postgres.Unavailable(err) || !postgres.Sleep(turnCtx, time.Second) {
			return
		}
	}
}

func (a *Agent) keepStoppedText(ctx context.Context, t *turn, text string) {
	if strings.TrimSpace(text) != "" {
		postgres.LogUnexpected(ctx, a.config.Log.Error, "keeping a stopped answer", a.config.Sessions.KeepStoppedText(ctx, t.Run, text))
	}
}

// modelLoop calls the model and runs the tools that it asks for, until it answers or a limit is reached. With an error,
// the outcome has what the model had written of its last message.
func (a *Agent) modelLoop(ctx context.Context, t *turn) (o outcome, err error) {
	defer func() {
		// A model's output is untrusted, so a panic while handling it must not crash the host.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	if t.models, err = a.modelsFor(ctx, t.connection); err != nil {
		return o, err
	}
	p, err := a.newPrompt(ctx, t)
	if err != nil {
		return o, err
	}
	limits, err := a.Limits(ctx)
	if err != nil {
		return o, err
	}
	calls := 0
	for range limits.Steps {
		if over, err := a.overBudget(ctx, a.config.DB, t.Connection, limits.Limits); err != nil || over {
			return failure(budgetNotice, "the connection's tokens for today are used up"), err
		}
		reply, err := a.step(ctx, t, p)
		if err != nil {
			return outcome{last: reply.Message}, err
		} else if reply.Stop != model.StopTools {
			return outcomeOf(reply), nil
		}
		if calls += len(reply.Message.Calls); calls > maxCalls {
			o = failure("I stopped, because I used too many tools for one message. Please ask for less at a time.",
				fmt.Sprintf("the model may call %d tools in one turn; none of its last %d calls was run", maxCalls, len(reply.Message.Calls)))
			o.usage = reply.Usage
			return o, nil
		}
		if err := errors.Join(a.countTokens(ctx, t, reply.Usage), a.appendToRun(ctx, t.Run, session.KindStep, reply.Message)); err != nil {
			return o, err
		}
		p.messages = append(p.messages, reply.Message)
		if t.sinceSend > 0 {
			t.sinceSend++
		}
		// Run the calls in order, since one may depend on another's effect.
		for i, call := range reply.Message.Calls {
			result, toolErr, err := a.runTool(ctx, t.Run, call)
			if toolErr == nil && (call.Name == "channel_send" || call.Name == "channel_action") && t.OnPlatform() {
				t.sinceSend = 1
			}
			if err != nil {
				for _, skipped := range reply.Message.Calls[i+1:] {
					a.keepStoppedCall(ctx, t.Run, skipped, session.CallEnding{CallOutcome: session.CallStopped})
				}
				return o, err
			}
			p.messages = append(p.messages, result)
		}
		// A tool may learn of a stop, and return what it has, before ctx ends.
		if err := a.config.Sessions.CheckRunning(ctx, t.ID); err != nil {
			return o, err
		}
	}
	return failure(fmt.Sprintf("I stopped after %d steps without finishing. Tell me if I should go on.", limits.Steps), "the step limit was reached"), nil
}

func outcomeOf(reply model.Reply) outcome {
	o := outcome{RunResult: session.RunResult{Status: session.Succeeded}, last: reply.Message, usage: reply.Usage}
	switch reply.Stop {
	case model.StopLength:
		o.Status, o.Error = session.Failed, "the answer reached max_tokens"
		o.last = model.Message{Text: reply.Message.Text + "\n\n(My answer was cut off at its length limit.)"}
	case model.StopContext:
		o.Status, o.Error = session.Failed, "the model's context filled up before the answer ended; lower context_tokens, or give the model a larger context"
		o.last = model.Message{Text: reply.Message.Text + "\n\n(My answer was cut off, because this conversation has filled my context.)"}
	case model.StopRefused:
		o.Status, o.Error = session.Failed, "the model's provider refused the request"
		o.last, o.fromHost = model.Message{Text: "The model declined to answer this."}, true
	}
	return o
}

func (a *Agent) appendToRun(ctx context.Context, run *session.Run, kind session.Kind, m model.Message) error {
	return a.config.Sessions.Append(context.WithoutCancel(ctx), a.config.DB, run.Entry(kind, m))
}

// runTool passes a call through the gate, and adds its result to the transcript. toolErr is a failure of the call,
// which the engine sees and may recover from. err ends the run.
func (a *Agent) runTool(ctx context.Context, run *session.Run, call model.Call) (result model.Message, toolErr, err error) {
	answer, toolErr := a.config.Gate.Answer(ctx, gate.Agent{Run: run}, call.Name, json.RawMessage(call.Arguments))
	encoded := answer.Result
	if toolErr != nil && (ctx.Err() != nil || errors.Is(toolErr, session.ErrRunEnded)) {
		a.keepStoppedCall(ctx, run, call, answer.CallEnding)
		return result, nil, toolErr
	} else if toolErr != nil {
		shown, isFault := errors.AsType[*fault.Error](toolErr)
		if !isFault {
			postgres.LogUnexpected(ctx, a.config.Log.Error, "the tool "+call.Name+" failed", toolErr)
			shown = &fault.Error{Code: "internal", Message: "the host failed; its log has the cause"}
		}
		encoded, _ = json.Marshal(shown) // Strings always encode.
	}
	result = model.Message{Role: model.RoleTool, CallID: call.ID, Text: string(encoded), IsError: toolErr != nil}
	return result, toolErr, a.appendResult(ctx, run, result, answer.CallEnding)
}

func (a *Agent) appendResult(ctx context.Context, run *session.Run, result model.Message, ending session.CallEnding) error {
	entry := run.Entry(session.KindResult, result)
	entry.CallEnding = ending
	return a.config.Sessions.Append(context.WithoutCancel(ctx), a.config.DB, entry)
}

// stoppedResult says whether a call had begun when its turn ended.
func stoppedResult(call model.Call, outcome session.CallOutcome) model.Message {
	shown := fault.Error{Code: "not_run", Message: "the turn ended before this call ran, so it had no effect"}
	if outcome != session.CallStopped {
		shown = fault.Error{Code: "cut_short", Message: "the turn ended while this call ran; whether it took effect is not known"}
	}
	encoded, _ := json.Marshal(shown) // Strings always encode.
	return model.Message{Role: model.RoleTool, CallID: call.ID, Text: string(encoded), IsError: true}
}

// keepStoppedCall gives a result to a call that the end of its turn left without one.
func (a *Agent) keepStoppedCall(ctx context.Context, run *session.Run, call model.Call, ending session.CallEnding) {
	// A fault means that the chat has been erased.
	if err := a.appendResult(ctx, run, stoppedResult(call, ending.CallOutcome), ending); fault.Code(err) == "" {
		postgres.LogUnexpected(context.WithoutCancel(ctx), a.config.Log.Error, "keeping a stopped call", err)
	}
}
