package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Claim is a run for an outside engine.
type Claim struct {
	RunID string `json:"run_id"`
	// Token is the run's own credential. Any call with it renews the lease.
	Token     string         `json:"token"`
	SessionID string         `json:"session_id"`
	Origin    session.Origin `json:"origin"`
	Author    string         `json:"author"`
	System    string         `json:"system"`
	// History is the transcript before Input, oldest first.
	History     []session.AuthoredMessage `json:"history"`
	Input       string                    `json:"input"`
	Attachments []abi.Attachment          `json:"attachments"`
	Tools       []gate.Tool               `json:"tools"`
}

// Claim starts the next run for an outside engine, and waits for one until wait ends.
func (a *Agent) Claim(ctx, wait context.Context) (Claim, error) {
	if a.config.Engine != External {
		return Claim{}, fault.New(fault.Conflict, "wrong_engine", "runs can be claimed only from a host that was started with --engine external")
	}
	t, err := a.waitForRun(ctx, wait)
	if err != nil {
		return Claim{}, err
	}
	c := Claim{
		RunID: t.ID, Token: t.token, SessionID: t.SessionID, Origin: t.Origin, Author: cmp.Or(t.Author.Name, t.Author.SenderID), Input: t.Input,
		History: []session.AuthoredMessage{}, Attachments: append([]abi.Attachment{}, a.attachments(ctx, t.Run)...), Tools: a.config.Gate.Tools(gate.Caller{Run: t.Run}),
	}
	history, err := a.config.Sessions.History(ctx, t.SessionID)
	if err != nil {
		return c, err
	}
	for _, entry := range slices.DeleteFunc(history, func(e session.Entry) bool { return e.RunID == t.ID }) {
		entry.Opaque = nil
		c.History = append(c.History, entry.AuthoredMessage)
	}
	c.System, err = a.system(ctx, t)
	return c, err
}

// waitForRun starts the next run as soon as one is due, or returns ErrNoRun when wait ends.
func (a *Agent) waitForRun(ctx, wait context.Context) (*turn, error) {
	changed, cancel := a.config.DB.Watch(session.RunTopic)
	defer cancel()
	for {
		if t, err := a.next(ctx, ""); !errors.Is(err, ErrNoRun) || wait.Err() != nil {
			return t, err
		}
		if pause(wait, changed, a.config.Sessions.NextDue(ctx, time.Minute)); wait.Err() != nil {
			return nil, ErrNoRun
		}
	}
}

// CallTool runs a tool for an outside engine, and keeps the call in the transcript.
func (a *Agent) CallTool(ctx context.Context, run *session.Run, name string, arguments []byte) (json.RawMessage, error) {
	call := model.Call{ID: "call_" + rand.Text(), Name: fmt.Sprintf("%.64s", name), Arguments: cmp.Or(string(arguments), "{}")}
	if err := a.say(ctx, run, model.Message{Role: model.RoleAssistant, Calls: []model.Call{call}}); err != nil {
		return nil, err
	}
	result, refusal, err := a.useTool(ctx, run, call)
	return json.RawMessage(result.Text), cmp.Or(err, refusal)
}

// Finish is an outside engine's end of a run.
type Finish struct {
	Status session.Status `json:"status"`
	// Text is for the person, also after a failure.
	Text  string       `json:"text,omitempty"`
	Usage *model.Usage `json:"usage,omitempty"`
}

// Finish ends a claimed run.
func (a *Agent) Finish(ctx context.Context, run *session.Run, f Finish) error {
	ending := session.RunResult{Status: f.Status}
	switch {
	case len(f.Text) > messages.MaxText:
		return fault.New(fault.TooLarge, "too_large", "an answer may have %d KiB of text; send the rest as a file", messages.MaxText>>10).At("text")
	case f.Status == session.Failed:
		f.Text, ending.Error = cmp.Or(f.Text, hostFailed), "the engine reported a failure"
	case f.Status != session.Succeeded:
		return fault.Request("status", `"status" must be "succeeded" or "failed"`)
	}
	return a.finish(ctx, run.ID, ending, model.Message{Text: f.Text}, *cmp.Or(f.Usage, &model.Usage{}))
}
