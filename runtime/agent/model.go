package agent

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

// ModelSettings say which model answers.
type ModelSettings struct {
	Provider      model.Provider `json:"provider"`
	BaseURL       string         `json:"base_url,omitempty"`
	Model         string         `json:"model"`
	MaxTokens     int            `json:"max_tokens,omitempty"`
	ContextTokens int            `json:"context_tokens,omitempty"`
}

func (m ModelSettings) withKey(key string) model.Settings {
	return model.Settings{Provider: m.Provider, BaseURL: m.BaseURL, Model: m.Model, Key: key, MaxTokens: m.MaxTokens, ContextTokens: m.ContextTokens}
}

func withoutKey(s model.Settings) ModelSettings {
	return ModelSettings{s.Provider, s.BaseURL, s.Model, s.MaxTokens, s.ContextTokens}
}

// storedModel is the model as it is saved. Its own settings have the defaults filled in, which an earlier version needs.
type storedModel struct {
	ModelSettings
	// Entered lacks what the operator left blank. It is nil if an earlier version saved the model.
	Entered     *ModelSettings `json:"entered,omitempty"`
	Fallback    string         `json:"fallback,omitempty"`
	KeyRevision string         `json:"key_revision,omitempty"`
	LastSave    string         `json:"last_save,omitempty"`
}

// Audited returns the settings as the form shows them.
func (m storedModel) Audited() any {
	return cmp.Or(m.Entered, new(withoutKey(m.withKey("").WithoutDefaults())))
}

// ModelView is the model as an operator sees it. A setting that follows its default is left out.
type ModelView struct {
	ModelSettings
	Revision      string `json:"revision"`
	KeyConfigured bool   `json:"key_configured"`
	// KeyRevision changes when a key is entered. LastSave is the SaveID of the last edit.
	KeyRevision string `json:"key_revision"`
	LastSave    string `json:"last_save"`
	// Source is panel, environment, or empty if no model is set.
	Source string `json:"source"`
	Engine Engine `json:"engine"`
	// Problem says why the saved model cannot be used, or is empty.
	Problem string `json:"problem"`
}

// engine returns what answers messages. Unless the host was told, that is the built-in engine once any model is set.
func (a *Agent) engine(ctx context.Context, q sqlx.QueryerContext) (Engine, error) {
	if a.config.Engine != "" || a.config.Model.Model != "" {
		return cmp.Or(a.config.Engine, Model), nil
	}
	if saved, err := a.model.Any(ctx, q); err != nil || !saved {
		return None, err
	}
	return Model, nil
}

// currentModel returns the default model and the engine in effect.
func (a *Agent) currentModel(ctx context.Context, q sqlx.QueryerContext) (model.Settings, ModelView, error) {
	stored, err := a.model.In(ctx, q, "")
	active, view := a.resolve(stored)
	if err == nil {
		view.Engine, err = a.engine(ctx, q)
	}
	return active, view, err
}

// resolve returns the settings in effect for a record. The panel's default model overrides the environment's.
func (a *Agent) resolve(stored settings.Record[storedModel]) (model.Settings, ModelView) {
	active, view := a.config.Model, ModelView{Revision: stored.Revision}
	if stored.Saved() {
		active, view.Source = stored.Value.withKey(stored.Secret), "panel"
		if active.KeyErr = stored.Unreadable; active.KeyErr != nil {
			view.Problem = active.KeyErr.Error()
		}
	} else if active.Model != "" {
		view.Source = "environment"
	}
	view.ModelSettings, view.KeyConfigured = withoutKey(active.WithoutDefaults()), active.Key != "" || active.KeyErr != nil
	view.KeyRevision, view.LastSave = cmp.Or(stored.Value.KeyRevision, stored.Revision), stored.Value.LastSave
	if entered := stored.Value.Entered; entered != nil {
		view.ModelSettings = *entered
		// A default may have changed since the save. If it then clashes with another setting, the saved values hold.
		if current, err := entered.withKey(stored.Secret).Normalize(); err == nil {
			active.BaseURL, active.MaxTokens, active.ContextTokens = current.BaseURL, current.MaxTokens, current.ContextTokens
		}
	}
	return active, view
}

// Model returns the model's settings, without the key.
func (a *Agent) Model(ctx context.Context) (ModelView, error) {
	_, view, err := a.currentModel(ctx, a.config.DB)
	return view, err
}

// ModelEdit is a request to save or test a model. A key that is left out is kept, and an empty one is cleared.
type ModelEdit struct {
	Revision string `json:"revision"`
	// SaveID is any name for this save.
	SaveID string `json:"save_id,omitempty"`
	ModelSettings
	Key *string `json:"key,omitempty"`
}

// apply returns the edited settings. It refuses to reuse the saved key with a different address.
func (e ModelEdit) apply(saved model.Settings) (model.Settings, error) {
	if e.Key == nil && saved.KeyErr != nil {
		return saved, fault.Locate(saved.KeyErr, "key")
	}
	edited, err := e.withKey(*cmp.Or(e.Key, &saved.Key)).Normalize()
	if before, _ := saved.Normalize(); err == nil && e.Key == nil && saved.Key != "" && edited.BaseURL != before.BaseURL {
		err = fault.New(fault.Invalid, "secret_rebind_required", "the key was saved for another address; enter it again to send it there").At("key")
	}
	return edited, err
}

// stored returns what to save for the edit, given its normalized settings and the model before it.
func (e ModelEdit) stored(edited model.Settings, before ModelView) storedModel {
	entered := ModelSettings{edited.Provider, edited.WithoutDefaults().BaseURL, edited.Model, e.MaxTokens, e.ContextTokens}
	stored := storedModel{ModelSettings: withoutKey(edited.WithDefaults()), Entered: &entered, KeyRevision: before.KeyRevision, LastSave: e.SaveID}
	if e.Key != nil {
		stored.KeyRevision = postgres.NewRevision()
	}
	return stored
}

// SaveModel stores the model, which answers from the next message on.
func (a *Agent) SaveModel(ctx context.Context, by access.Caller, edit ModelEdit) (ModelView, error) {
	if err := catalog.CheckSaveID(edit.SaveID); err != nil {
		return ModelView{}, err
	}
	if _, err := a.model.Save(ctx, by, "", edit.Revision, func(tx *sqlx.Tx, r *settings.Record[storedModel]) error {
		before, view, err := a.currentModel(ctx, tx)
		if err != nil {
			return err
		}
		edited, err := edit.apply(before)
		if err == nil && edited.Key != before.Key {
			err = a.config.Catalog.KeepMasking(ctx, tx, before.Key)
		}
		if r.Value, r.Secret, r.Unreadable = edit.stored(edited, view), edited.Key, nil; err != nil || view.Engine != None {
			return err
		}
		// This save turns the engine on. Skip the messages that were received while it was off.
		return skipInbox(ctx, tx)
	}); err != nil {
		return ModelView{}, err
	}
	return a.Model(ctx)
}

// DeleteModel removes the panel's model, with its key.
func (a *Agent) DeleteModel(ctx context.Context, by access.Caller, revision string) error {
	if err := a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		stored, err := a.model.In(ctx, tx, "")
		if err != nil || stored.Revision != revision {
			return err
		}
		return a.config.Catalog.KeepMasking(ctx, tx, stored.Secret)
	}); err != nil {
		return err
	}
	return a.model.Delete(ctx, by, "", revision)
}

// ModelTest is the result of TestModel.
type ModelTest struct {
	OK bool `json:"ok"`
	// Message is the model's answer, or a plain explanation of the failure. Detail is the server's own error.
	Message      string `json:"message"`
	Detail       string `json:"detail"`
	Milliseconds int64  `json:"milliseconds"`
}

// TestModel asks a model one short question, and saves nothing.
func (a *Agent) TestModel(ctx context.Context, edit ModelEdit) (ModelTest, error) {
	active, _, err := a.currentModel(ctx, a.config.DB)
	if err == nil {
		active, err = edit.apply(active)
	}
	if err != nil {
		return ModelTest{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	began := time.Now()
	reply, err := model.New(active, a.config.Transport).Complete(ctx, model.Request{
		Messages: []model.Message{{Role: model.RoleUser, Text: "Answer with the one word: ready"}},
		// The agent always sends tools, and some local models refuse any request that has them.
		Tools: []model.Tool{{Name: "wait", Description: "Does nothing. Do not call it."}},
	}, model.Stream{})
	result := ModelTest{OK: err == nil, Message: strings.TrimSpace(reply.Message.Text), Milliseconds: time.Since(began).Milliseconds()}
	if modelErr, ok := errors.AsType[*model.Error](err); ok {
		result.Message, result.Detail = modelErr.Message, modelErr.Detail
	} else if err != nil {
		result.Message = "The model did not answer within a minute."
	}
	return result, nil
}

// ModelKey returns the key of the current model, so that it can be masked like any other saved secret.
func (a *Agent) ModelKey(ctx context.Context, q sqlx.QueryerContext) (string, error) {
	current, _, err := a.currentModel(ctx, q)
	return current.Key, err
}

// modelRecords returns the models by name. The environment's model has a record that is not saved.
func (a *Agent) modelRecords(ctx context.Context, q sqlx.QueryerContext) (map[string]settings.Record[storedModel], error) {
	records := map[string]settings.Record[storedModel]{}
	if a.config.Model.Model != "" {
		records[catalog.DefaultModel] = settings.Record[storedModel]{Revision: settings.Unset}
	}
	saved, err := a.model.All(ctx, q)
	for _, record := range saved {
		records[cmp.Or(record.Name, catalog.DefaultModel)] = record
	}
	return records, err
}
