package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// prompt is what a turn's requests are made of. Each request only appends to the one before, in this turn or the
// person's last, until a summary takes the place of the oldest turns.
type prompt struct {
	system  string
	tools   []model.Tool
	summary session.Summary
	// entries is the transcript after the summary, up to the turn's start. messages has one for each entry, and then the turn's steps.
	entries  []session.Entry
	messages []model.Message
	// crowded is set while the transcript needs a summary for the number of its entries, whatever the context.
	crowded bool
	// unsummarized is set once a summary has failed, so that the turn does not wait for another.
	unsummarized bool
	// borrowed is set while a fallback answers. Its context may be smaller, so its summaries last only for the turn.
	borrowed bool
}

func (a *Agent) newPrompt(ctx context.Context, t *turn) (p *prompt, err error) {
	p = &prompt{tools: a.toolsOf(t.Run)}
	if p.system, err = a.systemPrompt(ctx, t); err != nil {
		return nil, err
	}
	if p.summary, err = a.config.Sessions.Summary(ctx, t.Run); err != nil {
		return nil, err
	}
	if p.entries, p.crowded, err = a.history(ctx, t, p.summary.Through); err != nil {
		return nil, err
	}
	if p.messages, err = a.withPictures(ctx, t, p.entries); err != nil {
		return nil, err
	}
	// Something follows the input if a person replied while it waited, or if an earlier attempt at it was interrupted.
	if !t.isInput(p.entries[len(p.entries)-1]) {
		p.entries, p.messages = repeatInput(t, p.entries, p.messages)
	}
	return p, nil
}

// repeatInput adds the turn's words again, without their enclosures.
func repeatInput(t *turn, entries []session.Entry, list []model.Message) ([]session.Entry, []model.Message) {
	for _, e := range entries {
		if t.isInput(e) {
			e.ID, e.Enclosures = 0, nil
			entries, list = append(entries, e), append(list, model.Message{Role: model.RoleUser, Text: t.wordedInput(e, "[this turn is for this earlier message] ")})
		}
	}
	return entries, list
}

// toolsOf returns a run's tools, those first that matter most if the model has no room for all of them.
func (a *Agent) toolsOf(run *session.Run) (tools []model.Tool) {
	var others []model.Tool
	for _, tool := range a.config.Gate.Tools(gate.Agent{Run: run}) {
		offered := model.Tool{Name: tool.Name, Description: tool.Description, Schema: tool.Schema}
		// The tools that local agents have too are those of business systems.
		if tool.Local {
			tools = append(tools, offered)
		} else {
			others = append(others, offered)
		}
	}
	return append(tools, others...)
}

// request returns the prompt for a model. If its context is small, leftOut says which tools it does without.
func (p *prompt) request(ctx context.Context, client *model.Client) (request model.Request, leftOut string) {
	request = model.Request{System: p.system, Tools: p.tools, Messages: p.messages}
	if p.summary.Text != "" {
		request.Messages = append([]model.Message{{Role: model.RoleUser, Text: summaryTag(p.summary.Text)}}, p.messages...)
	}
	room := client.Room(ctx, model.Request{})
	// The tools and the system prompt get two thirds of the context at most. The budget matters only if max_tokens is
	// large, since it follows the server's counts and would change the tools from one request to the next.
	free := min(room.Context*2/3, room.Budget*9/10) - model.Tokens(model.Message{Text: p.system})
	fit := 0
	for _, tool := range p.tools {
		if free -= model.Tokens(model.Message{Text: tool.Name + tool.Description + string(tool.Schema)}); free >= 0 {
			fit++
		}
	}
	if fit == len(p.tools) {
		return request, ""
	}
	var names []string
	for _, tool := range p.tools[fit:] {
		names = append(names, tool.Name)
	}
	request.Tools = slices.Clip(p.tools[:fit])
	request.System += "\n\nSome of your tools are left out, since the model's context is small. If you need one, say that an operator must raise it."
	return request, fmt.Sprintf("The model has no room for %d of the agent's %d tools. %s These were left out: %s.",
		len(names), len(p.tools), room.Advice, strings.Join(names, ", "))
}

// testRequest returns a short question with the system prompt and the tools of an admin's web chat, which has the most.
func (a *Agent) testRequest(ctx context.Context, client *model.Client) (request model.Request, leftOut string, err error) {
	t := &turn{Run: &session.Run{
		Owner: session.Owner{Operator: "admin", Trusted: true}, Origin: session.Web, Policy: session.ToolPolicy{Rank: session.Admin},
	}}
	t.Input = "This is a test. Call no tool, and answer with the one word: ready"
	input := t.InputEntry()
	input.Turn = &session.Turn{Began: time.Now(), Rank: session.Admin}
	p := &prompt{tools: a.toolsOf(t.Run), messages: []model.Message{{Role: model.RoleUser, Text: t.worded(input)}}}
	if p.system, err = a.systemPrompt(ctx, t); err != nil {
		return request, "", err
	}
	request, leftOut = p.request(ctx, client)
	return request, leftOut, nil
}
