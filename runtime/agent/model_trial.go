package agent

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
)

// TestResult is what a service made of a test.
type TestResult struct {
	OK bool `json:"ok"`
	// Message is the answer, or a plain explanation of the failure. Detail is the server's own error.
	Message      string `json:"message"`
	Detail       string `json:"detail"`
	Milliseconds int64  `json:"milliseconds"`
}

const testTimeout = time.Minute

func resultOf(answer string, err error, began time.Time) TestResult {
	result := TestResult{OK: err == nil, Message: strings.TrimSpace(answer), Milliseconds: time.Since(began).Milliseconds()}
	if modelErr, ok := errors.AsType[*model.Error](err); ok {
		result.Message, result.Detail = modelErr.Message, modelErr.Detail
	} else if err != nil {
		result.Message = "The model did not answer within a minute."
	}
	return result
}

// ModelTest is the result of TestModel.
type ModelTest struct {
	TestResult
}

// TestModel asks a model one short question, and saves nothing.
func (a *Agent) TestModel(ctx context.Context, name string, edit ModelEdit) (ModelTest, error) {
	record, err := a.models.Get(ctx, recordName(name))
	if err != nil {
		return ModelTest{}, err
	}
	saved, _ := a.resolve(record)
	edited, err := edit.apply(saved)
	if err != nil {
		return ModelTest{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, testTimeout)
	defer cancel()
	began := time.Now()
	reply, err := model.New(edited, a.config.Transport).Complete(ctx, model.Request{
		Messages: []model.Message{{Role: model.RoleUser, Text: "Answer with the one word: ready"}},
		// The agent always sends tools, and some local models refuse any request that has them.
		Tools: []model.Tool{{Name: "wait", Description: "Does nothing. Do not call it."}},
	}, model.Stream{})
	return ModelTest{resultOf(reply.Message.Text, err, began)}, nil
}
