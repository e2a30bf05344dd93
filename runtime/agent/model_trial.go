package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

const (
	// testTimeout lets a local model load, and read the whole prompt on a CPU.
	testTimeout = 2 * time.Minute
	// maxTestAnswer is how many characters of the answer a test shows.
	maxTestAnswer = 300
	// maxTestRefits bounds how often a test is made smaller for a server that refuses its size.
	maxTestRefits = 4
	// tightBudget is the room for messages, in tokens, below which a test warns. It is about three pages of text.
	tightBudget = 2000
)

// TestResult is what a service made of a test.
type TestResult struct {
	OK bool `json:"ok"`
	// Message is the answer, or a plain explanation of the failure. Detail is the server's own error.
	Message      string `json:"message"`
	Detail       string `json:"detail"`
	Milliseconds int64  `json:"milliseconds"`
}

func resultOf(answer string, err error, began time.Time) TestResult {
	result := TestResult{OK: err == nil, Message: answer, Milliseconds: time.Since(began).Milliseconds()}
	if modelErr, ok := errors.AsType[*model.Error](err); ok {
		result.Message, result.Detail = modelErr.Message, modelErr.Detail
	} else if err != nil {
		result.Message = "The model did not answer within two minutes."
	}
	return result
}

// ModelTest is the result of TestModel.
type ModelTest struct {
	TestResult
	// Needs is the provider to switch to, if the model refused this one's API.
	Needs model.Provider `json:"needs"`
	// ContextSource says where ContextTokens came from: settings, server or default.
	ContextTokens int    `json:"context_tokens"`
	ContextSource string `json:"context_source"`
	// These divide the context: the system prompt and the tools that were sent, the answer, and the rest.
	PromptTokens       int `json:"prompt_tokens"`
	AnswerTokens       int `json:"answer_tokens"`
	ConversationTokens int `json:"conversation_tokens"`
	// Warning says what the context has no room for, and what to raise.
	Warning string `json:"warning"`
}

// TestModel asks an edited model one short question, with the agent's own prompt and tools. It runs no tool, and saves nothing.
func (a *Agent) TestModel(ctx context.Context, name string, edit ModelTestRequest) (ModelTest, error) {
	record, err := a.modelRecord(ctx, name)
	if err != nil {
		return ModelTest{}, err
	}
	saved, _ := a.resolve(record)
	return a.testEdit(ctx, saved, edit)
}

// TestNewModel is TestModel for a model that has no saved settings.
func (a *Agent) TestNewModel(ctx context.Context, edit ModelTestRequest) (ModelTest, error) {
	return a.testEdit(ctx, model.Settings{}, edit)
}

func (a *Agent) testEdit(ctx context.Context, saved model.Settings, edit ModelTestRequest) (ModelTest, error) {
	edited, err := edit.apply(saved)
	if err != nil {
		return ModelTest{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, testTimeout)
	defer cancel()
	// A new client has learned nothing, so the test shows the server as it is now.
	client, began := model.New(edited, a.config.Transport), time.Now()
	for refits := 0; ; refits++ {
		request, leftOut, err := a.testRequest(ctx, client)
		if err != nil && ctx.Err() == nil {
			return ModelTest{}, err
		}
		request.Refits = refits < maxTestRefits
		reply, err := client.Complete(ctx, request, model.Stream{})
		if errors.Is(err, model.ErrContextShrank) {
			continue
		} else if err == nil {
			err = checkTestReply(reply)
		}
		room := client.Room(ctx, request)
		result := ModelTest{
			TestResult:    resultOf(testAnswer(reply.Message, credentialsOf(edited)), err, began),
			ContextTokens: room.Context, ContextSource: room.Source, AnswerTokens: room.Answer,
		}
		result.PromptTokens, result.ConversationTokens = divide(room)
		result.Warning = contextWarning(room, leftOut, reply.Cut, edited.MaxTokens)
		if err == nil && reply.Stop == model.StopLength {
			result.Warning = strings.TrimSpace("The answer went on until its length limit, which would fail a run. " + result.Warning)
		}
		if modelErr, ok := errors.AsType[*model.Error](err); ok {
			result.Needs = modelErr.Needs
		}
		return result, nil
	}
}

// checkTestReply fails a reply that shows no answer, or that the context had no room for.
func checkTestReply(reply model.Reply) error {
	switch {
	case reply.Stop == model.StopRefused:
		return &model.Error{Message: "The model declined to answer."}
	case reply.Stop == model.StopLength && strings.TrimSpace(reply.Message.Text) == "":
		return &model.Error{Message: "The answer reached its length limit. Allow a longer answer, or lower the reasoning."}
	case reply.Stop == model.StopContext:
		return &model.Error{Message: "The model's context filled up before the answer ended. Set the context size to the model's own, or give the model a larger context."}
	case reply.Stop != model.StopTools && strings.TrimSpace(reply.Message.Text) == "":
		return &model.Error{Message: "The model's answer was empty."}
	}
	return nil
}

func testAnswer(m model.Message, secrets credentials) string {
	answer := strings.TrimSpace(m.Text)
	if answer == "" && len(m.Calls) > 0 {
		answer = fmt.Sprintf("It asked for the tool %s, which a test does not run.", m.Calls[0].Name)
	}
	answer = guard.NewForAnyText(secrets.guarded()...).RedactString(answer)
	if runes := []rune(answer); len(runes) > maxTestAnswer {
		return string(runes[:maxTestAnswer]) + "…"
	}
	return answer
}

// divide splits what the answer leaves of the context, in the server's tokens. Fixed and Budget are in estimated ones.
func divide(room model.Room) (prompt, conversation int) {
	input := room.Context - room.Answer
	prompt = room.Fixed * input / max(room.Fixed+room.Budget, 1)
	return prompt, max(input-prompt, 0)
}

func contextWarning(room model.Room, leftOut string, cut model.Cut, maxTokens int) string {
	var sentences []string
	if _, left := divide(room); left < tightBudget {
		sentences = append(sentences, fmt.Sprintf("Only about %d tokens are left for the conversation, so long messages will be cut.", left))
	}
	switch {
	case cut.String() != "":
		sentences = append(sentences, cut.String())
	case len(sentences) > 0 && leftOut == "":
		sentences = append(sentences, room.Advice)
	}
	// A blank max_tokens takes a quarter of the context at most.
	if (len(sentences) > 0 || leftOut != "") && maxTokens > room.Context/4 {
		sentences = append(sentences, fmt.Sprintf("The answer is given %d tokens of the context; lower max_tokens, or leave it blank.", room.Answer))
	}
	return strings.TrimSpace(strings.Join(append(sentences, leftOut), " "))
}
