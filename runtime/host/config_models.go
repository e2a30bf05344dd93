package host

import (
	"encoding/json"
	"fmt"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
)

// completeModels checks the model and the transcription service of the environment.
func (c *Config) completeModels() (err error) {
	if c.ModelProvider+c.ModelURL+c.ModelName+c.ModelKey+c.ModelReasoning+c.ModelHeaders != "" {
		c.model = model.Settings{Provider: model.Provider(c.ModelProvider), BaseURL: c.ModelURL, Model: c.ModelName, Key: c.ModelKey, Reasoning: c.ModelReasoning}
		if c.model.Headers, err = parseHeaders("BULKHEAD_MODEL_HEADERS", c.ModelHeaders); err != nil {
			return err
		}
		if c.model, err = c.model.Normalize(); err != nil {
			return fmt.Errorf("the BULKHEAD_MODEL variables: %w", err)
		}
	}
	if c.TranscriptionURL+c.TranscriptionModel+c.TranscriptionKey+c.TranscriptionHeaders != "" {
		c.transcription = model.Transcription{BaseURL: c.TranscriptionURL, Model: c.TranscriptionModel, Key: c.TranscriptionKey}
		if c.transcription.Headers, err = parseHeaders("BULKHEAD_TRANSCRIPTION_HEADERS", c.TranscriptionHeaders); err != nil {
			return err
		}
		if c.transcription, err = c.transcription.Normalize(); err != nil {
			return fmt.Errorf("the BULKHEAD_TRANSCRIPTION variables: %w", err)
		}
	}
	return nil
}

// parseHeaders drops the decoder's error, which may quote a secret.
func parseHeaders(variable, text string) (headers map[string]string, err error) {
	if text != "" && json.Unmarshal([]byte(text), &headers) != nil {
		return nil, fmt.Errorf(`%s must be a JSON object of strings, such as {"X-Team": "support"}`, variable)
	}
	return headers, nil
}
