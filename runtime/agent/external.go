package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Claim is a run for an external engine.
type Claim struct {
	RunID string `json:"run_id"`
	// Token is the run's own credential. Any call with it renews the lease.
	Token     string         `json:"token"`
	SessionID string         `json:"session_id"`
	Origin    session.Origin `json:"origin"`
	Author    string         `json:"author"`
	System    string         `json:"system"`
	// History is the transcript before Input, oldest first, without what is private to other people. A text that the
	// chat did not see says so.
	History     []session.Entry  `json:"history"`
	Input       string           `json:"input"`
	Attachments []abi.Attachment `json:"attachments"`
	Tools       []gate.Tool      `json:"tools"`
}

// Claim starts the next run for an external engine. If none is due, it waits for one until the wait context ends.
func (a *Agent) Claim(ctx, wait context.Context) (Claim, error) {
	if a.config.Engine != External {
		return Claim{}, fault.New(fault.Conflict, "wrong_engine", "runs can be claimed only from a host that was started with --engine external")
	}
	changed, cancel := a.config.DB.Watch(session.RunTopic)
	defer cancel()
	start := func() (*turn, error) {
		share, _ := a.places.share(math.MaxInt32) // An engine sets its own limit.
		return a.startNextRun(ctx, "", share)
	}
	t, err := start()
	for errors.Is(err, ErrNoRun) && wait.Err() == nil {
		if changed.WaitAtMost(wait, a.config.Sessions.NextDue(ctx, time.Minute)); wait.Err() == nil {
			t, err = start()
		}
	}
	if err != nil {
		return Claim{}, err
	}
	return a.claimOf(ctx, t)
}

func (a *Agent) claimOf(ctx context.Context, t *turn) (c Claim, err error) {
	c = Claim{
		RunID: t.ID, Token: t.token, SessionID: t.SessionID, Origin: t.Origin, Author: cmp.Or(t.Author.Name, t.Author.SenderID),
		History: []session.Entry{}, Attachments: []abi.Attachment{}, Tools: a.config.Gate.Tools(gate.Agent{Run: t.Run}),
	}
	for _, file := range a.Attachments(ctx, t.Run) {
		c.Attachments = append(c.Attachments, file.Attachment)
	}
	// Fetching and transcribing files may take longer than the lease.
	working, stop := a.config.Sessions.KeepAlive(context.WithoutCancel(ctx), t.ID)
	defer stop()
	history, _, err := a.history(working, t, 0)
	if a.saveNotices(ctx, t); err != nil {
		return c, err
	}
	var inputs []string
	for _, entry := range history {
		if entry.Text, entry.Opaque = marked(entry), nil; entry.IsInput() {
			entry.Text = withEnclosures(defused(entry.Text), entry.Enclosures)
		}
		if t.isInput(entry) {
			inputs = append(inputs, entry.Text)
		} else if entry.RunID != t.ID {
			c.History = append(c.History, entry)
		}
	}
	c.Input = strings.Join(inputs, "\n\n")
	c.System, err = a.systemPrompt(ctx, t)
	c.System += "\n\n" + turnNote(session.Turn{Began: time.Now(), Rank: t.Policy.Rank}, t.Origin == session.Background)
	return c, err
}

// CallTool runs a tool for an external engine, and keeps the call in the transcript.
func (a *Agent) CallTool(ctx context.Context, run *session.Run, name string, arguments []byte) (json.RawMessage, error) {
	call := model.Call{ID: "call_" + rand.Text(), Name: fmt.Sprintf("%.64s", name), Arguments: cmp.Or(string(arguments), "{}")}
	if err := a.appendToRun(ctx, run, session.KindStep, model.Message{Role: model.RoleAssistant, Calls: []model.Call{call}}); err != nil {
		return nil, err
	}
	result, toolErr, err := a.runTool(ctx, run, call)
	return json.RawMessage(result.Text), cmp.Or(err, toolErr)
}

// Finish is an external engine's report of how a run ended.
type Finish struct {
	Status session.Status `json:"status"`
	// Text is shown to the person, even if the run failed.
	Text  string       `json:"text,omitempty"`
	Usage *model.Usage `json:"usage,omitempty"`
}

// Finish ends a claimed run.
func (a *Agent) Finish(ctx context.Context, run *session.Run, f Finish) error {
	o := outcome{RunResult: session.RunResult{Status: f.Status}, last: model.Message{Text: f.Text}, usage: *cmp.Or(f.Usage, &model.Usage{})}
	switch {
	case len(f.Text) > messages.MaxText:
		return fault.New(fault.TooLarge, "too_large", "an answer may have %d KiB of text; send the rest as a file", messages.MaxText>>10).At("text")
	case f.Status == session.Failed:
		o.last.Text, o.fromHost, o.Error = cmp.Or(f.Text, failureNotice), f.Text == "", "the engine reported a failure"
	case f.Status != session.Succeeded:
		return fault.Request("status", `"status" must be "succeeded" or "failed"`)
	}
	return a.finishRun(ctx, run.ID, o)
}
