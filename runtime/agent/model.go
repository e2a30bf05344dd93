package agent

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

const modelKind = "model"

// The values of a view's Source.
const (
	fromPanel       = "panel"
	fromEnvironment = "environment"
)

// ModelSettings say which model answers.
type ModelSettings struct {
	Provider      model.Provider `json:"provider" jsonschema:"anthropic, openai (Chat Completions) or openai-responses"`
	BaseURL       string         `json:"base_url,omitempty" jsonschema:"The address. The default is the provider's own service."`
	Model         string         `json:"model" jsonschema:"The name, as the provider spells it"`
	MaxTokens     int            `json:"max_tokens,omitempty" jsonschema:"The longest answer, with its reasoning"`
	ContextTokens int            `json:"context_tokens,omitempty" jsonschema:"The size of a request and its answer together"`
}

func (m ModelSettings) with(reasoning string, c credentials) model.Settings {
	return model.Settings{
		Provider: m.Provider, BaseURL: m.BaseURL, Model: m.Model, MaxTokens: m.MaxTokens, ContextTokens: m.ContextTokens,
		Reasoning: reasoning, Key: c.key, Headers: c.headers, KeyErr: c.unreadable,
	}
}

func publicSettings(s model.Settings) ModelSettings {
	return ModelSettings{s.Provider, s.BaseURL, s.Model, s.MaxTokens, s.ContextTokens}
}

func credentialsOf(s model.Settings) credentials { return credentials{s.Key, s.Headers, s.KeyErr} }

// ModelOptions are the settings that an edit may leave out, and so keep.
type ModelOptions struct {
	Reasoning string `json:"reasoning,omitempty"`
	// Fallback names the model that is asked when this one gives no answer.
	Fallback string `json:"fallback,omitempty"`
}

// storedModel is a model as it is saved. Its own settings have the defaults filled in, which an earlier version needs.
type storedModel struct {
	ModelSettings
	// Entered lacks what the operator left blank. It is nil if an earlier version saved the model.
	Entered *ModelSettings `json:"entered,omitempty"`
	ModelOptions
	credentialsState
}

func (m storedModel) entered() ModelSettings {
	return *cmp.Or(m.Entered, new(publicSettings(m.with("", credentials{}).WithoutDefaults())))
}

// Audited returns the settings as the form shows them.
func (m storedModel) Audited() any {
	return struct {
		ModelSettings
		ModelOptions
	}{m.entered(), m.ModelOptions}
}

type modelRecord = settings.Record[storedModel]

// recordName returns the name that a model is stored under.
func recordName(name string) string {
	if name == catalog.DefaultModel {
		return ""
	}
	return name
}

// modelRecords returns the models by name. The environment's model has a record that is not saved.
func (a *Agent) modelRecords(ctx context.Context, q sqlx.QueryerContext) (map[string]modelRecord, error) {
	records := map[string]modelRecord{}
	if a.config.Model.Model != "" {
		records[catalog.DefaultModel] = modelRecord{Revision: settings.Unset}
	}
	saved, err := a.models.All(ctx, q)
	for _, record := range saved {
		records[cmp.Or(record.Name, catalog.DefaultModel)] = record
	}
	return records, err
}

// ModelView is a model as an operator sees it. A setting that follows its default is left out.
type ModelView struct {
	Name string `json:"name"`
	ModelSettings
	ModelOptions
	CredentialsView
	Revision string `json:"revision"`
	// Source is panel, environment, or empty if the model is not set.
	Source string `json:"source"`
	// OverridesEnvironment is true if the model is saved, and the environment names one too.
	OverridesEnvironment bool     `json:"overrides_environment"`
	Engine               Engine   `json:"engine"`
	Failure              *Failure `json:"failure,omitempty"`
}

// resolve returns a record's settings in effect, and its view without the engine and the failure. The panel's default model overrides the environment's.
func (a *Agent) resolve(r modelRecord) (active model.Settings, view ModelView) {
	view = ModelView{Name: cmp.Or(r.Name, catalog.DefaultModel), Revision: r.Revision}
	switch {
	case r.Saved():
		if r.Unreadable != nil && r.Name != "" {
			r.Unreadable = fault.New(fault.Conflict, "secret_unreadable", "the key of the model %q is damaged, and cannot be decrypted; enter it again, and save", r.Name)
		}
		secrets := r.Value.open(r.Secret, r.Unreadable)
		view.Source, view.ModelSettings, view.ModelOptions = fromPanel, r.Value.entered(), r.Value.ModelOptions
		view.OverridesEnvironment = r.Name == "" && a.config.Model.Model != ""
		var err error
		// A default may have changed since the save. If it then clashes with another setting, the saved values hold.
		if active, err = view.with(view.Reasoning, secrets).Normalize(); err != nil {
			active = r.Value.with(view.Reasoning, secrets)
		}
	case r.Name == "" && a.config.Model.Model != "":
		active = a.config.Model
		view.Source, view.ModelSettings, view.Reasoning = fromEnvironment, publicSettings(active.WithoutDefaults()), active.Reasoning
	}
	view.CredentialsView = r.Value.view(credentialsOf(active), r.Revision)
	return active, view
}

// engine returns what answers messages. Unless the host was told, that is the built-in engine once any model is set.
func (a *Agent) engine(ctx context.Context, q sqlx.QueryerContext) (Engine, error) {
	if a.config.Engine != "" || a.config.Model.Model != "" {
		return cmp.Or(a.config.Engine, Model), nil
	}
	if saved, err := a.models.Any(ctx, q); err != nil || !saved {
		return None, err
	}
	return Model, nil
}

// modelRecord returns a model that exists, or the default model even if it is not set.
func (a *Agent) modelRecord(ctx context.Context, name string) (modelRecord, error) {
	record, err := a.models.Get(ctx, recordName(name))
	if err == nil && name != catalog.DefaultModel && (name == "" || !record.Saved()) {
		err = fault.New(fault.NotFound, "not_found", "there is no model %.80q", name)
	}
	return record, err
}

// Model returns a model's settings, without its secrets.
func (a *Agent) Model(ctx context.Context, name string) (ModelView, error) {
	record, err := a.modelRecord(ctx, name)
	if err != nil {
		return ModelView{}, err
	}
	_, view := a.resolve(record)
	records, err := a.modelRecords(ctx, a.config.DB)
	if err != nil {
		return view, err
	}
	failing, err := a.failingServices(ctx)
	if err != nil {
		return view, err
	}
	view.Failure = failing.ofModel(records, name)
	view.Engine, err = a.engine(ctx, a.config.DB)
	return view, err
}

// ListedModel is a model with the number of connections that have chosen it.
type ListedModel struct {
	ModelView
	Connections int `json:"connections"`
}

// ModelList has the models that are set, by name.
type ModelList struct {
	Models []ListedModel `json:"models"`
}

// Models returns every model, without its secrets.
func (a *Agent) Models(ctx context.Context) (ModelList, error) {
	list := ModelList{Models: []ListedModel{}}
	records, err := a.modelRecords(ctx, a.config.DB)
	if err != nil {
		return list, err
	}
	engine, err := a.engine(ctx, a.config.DB)
	if err != nil {
		return list, err
	}
	failing, err := a.failingServices(ctx)
	if err != nil {
		return list, err
	}
	users, err := catalog.ByModel(ctx, a.config.DB)
	for _, name := range slices.Sorted(maps.Keys(records)) {
		_, view := a.resolve(records[name])
		view.Engine, view.Failure = engine, failing.ofModel(records, name)
		list.Models = append(list.Models, ListedModel{view, len(users[name])})
	}
	return list, err
}
