package host

import (
	"strings"
	"testing"
)

func TestBadModelVariablesAreNamedWithoutTheirSecrets(t *testing.T) {
	for want, c := range map[string]Config{
		"BULKHEAD_MODEL_HEADERS must be a JSON object":    {ModelProvider: "openai", ModelName: "m", ModelHeaders: "X-Team: a-secret"},
		"BULKHEAD_TRANSCRIPTION_HEADERS must be a JSON":   {TranscriptionModel: "m", TranscriptionHeaders: `{"X-Team": ["a-secret"]}`},
		"BULKHEAD_MODEL variables: reasoning must be":     {ModelProvider: "openai-responses", ModelName: "m", ModelReasoning: "lots"},
		"BULKHEAD_MODEL variables: The provider must be":  {ModelHeaders: `{"X-Team": "a-secret"}`},
		"BULKHEAD_TRANSCRIPTION variables: Give the name": {TranscriptionKey: "a-secret"},
	} {
		if err := c.completeModels(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "a-secret") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
