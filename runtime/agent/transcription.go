package agent

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

const transcriptionKind = "transcription"

// TranscriptionSettings say which OpenAI-compatible service turns voice notes into text.
type TranscriptionSettings struct {
	BaseURL string `json:"base_url,omitempty"`
	Model   string `json:"model"`
}

func (t TranscriptionSettings) with(c credentials) model.Transcription {
	return model.Transcription{BaseURL: t.BaseURL, Model: t.Model, Key: c.key, Headers: c.headers}
}

// storedTranscription has the normalized address, which the credentials were entered for.
type storedTranscription struct {
	TranscriptionSettings
	credentialsState
}

// Audited returns the settings as the form shows them.
func (t storedTranscription) Audited() any { return t.TranscriptionSettings }

// TranscriptionView is the transcription service as an operator sees it.
type TranscriptionView struct {
	TranscriptionSettings
	CredentialsView
	Revision string `json:"revision"`
	// Source is panel, environment, or empty if no service is set.
	Source string `json:"source"`
	// OverridesEnvironment is true if the service is saved, and the environment names one too.
	OverridesEnvironment bool     `json:"overrides_environment"`
	Failure              *Failure `json:"failure,omitempty"`
}

// resolveTranscription returns the service in effect. The panel's overrides the environment's.
func (a *Agent) resolveTranscription(r settings.Record[storedTranscription]) (view TranscriptionView, secrets credentials) {
	if given := a.config.Transcription; r.Saved() {
		view.Source, view.TranscriptionSettings, secrets = fromPanel, r.Value.TranscriptionSettings, r.Value.open(r.Secret, r.Unreadable)
		view.OverridesEnvironment = given.Model != ""
	} else if given.Model != "" {
		view.Source, view.TranscriptionSettings = fromEnvironment, TranscriptionSettings{given.BaseURL, given.Model}
		secrets = credentials{key: given.Key, headers: given.Headers}
	}
	view.Revision, view.CredentialsView = r.Revision, r.Value.view(secrets, r.Revision)
	return view, secrets
}

func (a *Agent) currentTranscription(ctx context.Context) (TranscriptionView, credentials, error) {
	record, err := a.transcription.Get(ctx, "")
	view, secrets := a.resolveTranscription(record)
	return view, secrets, err
}

// Transcription returns the transcription service's settings, without its secrets.
func (a *Agent) Transcription(ctx context.Context) (TranscriptionView, error) {
	view, _, err := a.currentTranscription(ctx)
	if err != nil || view.Source == "" {
		return view, err
	}
	failing, err := a.failingServices(ctx)
	view.Failure = failing[transcriptionService(view.Revision)]
	return view, err
}

// canTranscribe reports whether a transcription service is set.
func (a *Agent) canTranscribe(ctx context.Context) (bool, error) {
	view, _, err := a.currentTranscription(ctx)
	return view.Source != "", err
}

// transcribe returns the words of a recording, which are empty if nobody speaks. If the service
// fails or none is set, the error is a *model.Error.
func (a *Agent) transcribe(ctx context.Context, name, mediaType string, audio []byte) (string, error) {
	view, secrets, err := a.currentTranscription(ctx)
	switch {
	case err != nil:
		return "", err
	case view.Source == "":
		return "", &model.Error{Message: "No transcription service is set.", Detail: "set one on the Model page"}
	case view.Problem != "":
		return "", &model.Error{Message: "Transcription is not set up correctly.", Detail: view.Problem}
	}
	words, err := model.Transcribe(ctx, view.with(secrets), a.config.Transport, name, mediaType, audio)
	a.noteOutcome(ctx, transcriptionService(view.Revision), err)
	return words, err
}

// TranscriptionEdit is a request to save the transcription service.
type TranscriptionEdit struct {
	Revision string `json:"revision"`
	// SaveID is any name for this save.
	SaveID string `json:"save_id,omitempty"`
	TranscriptionChange
}

// TranscriptionTestRequest is a request to test a service. It takes the body of a save, and ignores the revision and the id.
type TranscriptionTestRequest struct {
	Revision string `json:"revision,omitempty" jsonschema:"Ignored"`
	SaveID   string `json:"save_id,omitempty" jsonschema:"Ignored"`
	TranscriptionChange
}

// TranscriptionChange has the settings to save or test.
type TranscriptionChange struct {
	TranscriptionSettings
	CredentialsEdit
}

// apply returns the edited settings, normalized.
func (e TranscriptionChange) apply(before TranscriptionView, saved credentials) (model.Transcription, error) {
	secrets, err := e.merge(saved)
	if err != nil {
		return model.Transcription{}, err
	}
	edited, err := e.with(secrets).Normalize()
	if err != nil {
		return edited, err
	}
	return edited, e.checkAddress(saved, before.BaseURL, edited.BaseURL)
}

// SaveTranscription stores the transcription service.
func (a *Agent) SaveTranscription(ctx context.Context, by access.Caller, edit TranscriptionEdit) (TranscriptionView, error) {
	if err := catalog.CheckSaveID(edit.SaveID); err != nil {
		return TranscriptionView{}, err
	}
	saved, err := a.transcription.Save(ctx, by, "", edit.Revision, func(tx *sqlx.Tx, r *settings.Record[storedTranscription]) error {
		view, before := a.resolveTranscription(*r)
		edited, err := edit.apply(view, before)
		if err != nil {
			return err
		}
		after := credentials{key: edited.Key, headers: edited.Headers}
		r.Value = storedTranscription{TranscriptionSettings{edited.BaseURL, edited.Model}, edit.state(after, view.CredentialsView, edit.SaveID)}
		r.Secret, r.Unreadable = after.encode(), nil
		if err := a.dropFailure(ctx, tx, transcriptionService(r.Revision)); err != nil {
			return err
		}
		return a.retire(ctx, tx, before, after)
	})
	view, _ := a.resolveTranscription(saved)
	return view, err
}

// DeleteTranscription removes the panel's transcription service, with its secrets.
func (a *Agent) DeleteTranscription(ctx context.Context, by access.Caller, revision string) error {
	if record, err := a.transcription.Get(ctx, ""); err != nil {
		return err
	} else if !record.Saved() && revision == record.Revision {
		return nothingToRemove("transcription service", "BULKHEAD_TRANSCRIPTION_MODEL", a.config.Transcription.Model != "")
	}
	return a.transcription.DeleteAfter(ctx, by, "", revision, func(tx *sqlx.Tx, r settings.Record[storedTranscription]) error {
		if err := a.dropFailure(ctx, tx, transcriptionService(r.Revision)); err != nil {
			return err
		}
		return a.retire(ctx, tx, decodeCredentials(r.Secret), credentials{})
	})
}

// TestTranscription sends a service one second of silence, and saves nothing.
func (a *Agent) TestTranscription(ctx context.Context, edit TranscriptionTestRequest) (TestResult, error) {
	view, secrets, err := a.currentTranscription(ctx)
	if err != nil {
		return TestResult{}, err
	}
	edited, err := edit.apply(view, secrets)
	if err != nil {
		return TestResult{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, testTimeout)
	defer cancel()
	began := time.Now()
	// Some models invent words for silence, so the transcript says nothing about the service.
	_, err = model.Transcribe(ctx, edited, a.config.Transport, "silence.wav", "audio/wav", silence())
	return resultOf("One second of silence was accepted.", err, began), nil
}

// silence returns a WAV file of one second: 16-bit PCM, mono, at 16 kHz.
func silence() []byte {
	const rate, sampleBytes, dataBytes = 16_000, 2, 32_000
	var file []byte
	for _, field := range []any{
		[]byte("RIFF"), uint32(36 + dataBytes), []byte("WAVE"),
		[]byte("fmt "), uint32(16), uint16(1), uint16(1), uint32(rate), uint32(rate * sampleBytes), uint16(sampleBytes), uint16(8 * sampleBytes),
		[]byte("data"), uint32(dataBytes), make([]byte, dataBytes),
	} {
		file, _ = binary.Append(file, binary.LittleEndian, field) // Each field has a fixed size.
	}
	return file
}
