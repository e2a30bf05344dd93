package model_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestExtraHeadersAreSentAndKeptSecret(t *testing.T) {
	eachProvider(t, func(t *testing.T, f *fixture) {
		f.Imitate(modeltest.Quirks{Workspace: "wrkspc_right"})
		f.settings.Headers = map[string]string{"anthropic-workspace-id": " wrkspc_right ", "X-Gateway": `Bearer to"ken`}
		f.connect()
		f.Play(modeltest.Say("Hi"), modeltest.Fail(403, `to"ken is not for wrkspc_right`))
		if f.ask(user("hi")); f.last().Header.Get("X-Gateway") != `Bearer to"ken` {
			t.Error(f.last().Header)
		}
		if got := f.failure(); !strings.Contains(got.Detail, "[redacted] is not for [redacted]") {
			t.Errorf("%#v", got)
		}
		secrets := testenv.Must(f.settings.Normalize())(t).Secrets()
		if want := []string{f.Key, `Bearer to"ken`, "wrkspc_right", `to"ken`}; !slices.Equal(secrets, want) {
			t.Errorf("the secrets are %q", secrets)
		}
	})
}

func TestBadSettingsAreRefusedWithoutQuotingASecret(t *testing.T) {
	many := map[string]string{}
	for i := range 17 {
		many[fmt.Sprint("X-", i)] = "secret"
	}
	bad := []model.Settings{
		{Reasoning: "lots"}, {BaseURL: "https://llm.example/v1?key=secret"}, {BaseURL: "https://llm.example/v1?api-version=1&key=secret"},
		{BaseURL: "https://llm.example/openai/deployments/secret"}, {BaseURL: "https://llm.example/responses"},
	}
	for _, headers := range []map[string]string{
		many, {"X-A": "secret\r\nX-B: 1"}, {"X-A": "secreté"}, {"X-A": " "}, {"X-A: secret": "secret"}, {"": "secret"},
		{"host": "secret"}, {"Content-Length": "secret"}, {"authorization": "secret"}, {"X-A": "secret", "x-a": "secret"},
	} {
		bad = append(bad, model.Settings{Headers: headers})
	}
	for _, s := range bad {
		s.Provider, s.Model, s.Key = model.OpenAI, "m", "key"
		if _, err := s.Normalize(); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%+v: %v", s, err)
		}
	}
}

func TestAddressesLeadToTheirEndpoints(t *testing.T) {
	const azure, deployment = "https://x.openai.azure.com", "https://x.openai.azure.com/openai/deployments/d"
	for _, c := range []struct {
		provider                model.Provider
		pasted, want, keyHeader string
	}{
		{model.OpenAIResponses, "", "https://api.openai.com/v1/responses", "Authorization"},
		{model.OpenAIResponses, "https://llm.example/v1/chat/completions", "https://llm.example/v1/responses", "Authorization"},
		{model.OpenAI, "https://llm.example/chat/completions", "https://llm.example/chat/completions", "Authorization"},
		{model.OpenAI, "https://api.groq.com/openai/v1", "https://api.groq.com/openai/v1/chat/completions", "Authorization"},
		{model.OpenAI, "http://vm.westus.cloudapp.azure.com", "http://vm.westus.cloudapp.azure.com/v1/chat/completions", "Authorization"},
		{model.OpenAI, azure + "/", azure + "/openai/v1/chat/completions", "Api-Key"},
		{model.OpenAI, azure + "/openai/v1/", azure + "/openai/v1/chat/completions", "Api-Key"},
		{model.OpenAI, deployment + "?api-version=2024-10-21", deployment + "/chat/completions?api-version=2024-10-21", "Api-Key"},
		{model.OpenAI, deployment + "/chat/completions?api-version=2024-10-21", deployment + "/chat/completions?api-version=2024-10-21", "Api-Key"},
		{model.OpenAIResponses, deployment + "/chat/completions?api-version=2024-10-21", azure + "/openai/v1/responses", "Api-Key"},
		{model.OpenAIResponses, azure + "/openai/responses?api-version=2025-04-01-preview", azure + "/openai/responses?api-version=2025-04-01-preview", "Api-Key"},
		{model.Anthropic, "https://x.services.ai.azure.com/anthropic/v1/messages", "https://x.services.ai.azure.com/anthropic/v1/messages", "X-Api-Key"},
	} {
		once := testenv.Must(model.Settings{Provider: c.provider, BaseURL: c.pasted, Model: "m", Key: "key"}.Normalize())(t)
		if twice, err := once.Normalize(); !reflect.DeepEqual(once, twice) || once.ContextTokens != 0 || once.MaxTokens != 0 {
			t.Errorf("%+v became %+v, %v", once, twice, err)
		}
		server := &fakeTransport{body: saysHi[c.provider]}
		testenv.Must(model.New(once, server).Complete(t.Context(), model.Request{}, model.Stream{}))(t)
		if sent := server.requests[0]; sent.url != c.want || !strings.HasSuffix(sent.header.Get(c.keyHeader), "key") {
			t.Errorf("%s led to %s with %v", c.pasted, sent.url, sent.header)
		}
	}
}

func TestAzureAnswers(t *testing.T) {
	for _, provider := range []model.Provider{model.OpenAI, model.OpenAIResponses} {
		f := setup(t, provider)
		f.Imitate(modeltest.Quirks{Like: modeltest.Azure})
		for _, path := range []string{"/openai/v1/", "/openai/deployments/" + f.Model + "/chat/completions?api-version=2024-10-21"} {
			f.settings.BaseURL = f.URL + path
			f.connect()
			if f.turn(nil, "a"); f.shown != "That is all." {
				t.Errorf("%s at %s: %q", provider, path, f.shown)
			}
		}
	}
}
