package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/distinct"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

// maxNamedModels is how many models there may be beside the default one.
const maxNamedModels = 100

// ModelEdit is a request to save a model. An empty Revision adds a named model.
type ModelEdit struct {
	Revision string `json:"revision"`
	// SaveID is any name for this save.
	SaveID string `json:"save_id,omitempty"`
	ModelChange
}

// ModelTestRequest is a request to test a model. It takes the body of a save, and ignores the revision and the id.
type ModelTestRequest struct {
	Revision string `json:"revision,omitempty" jsonschema:"Ignored"`
	SaveID   string `json:"save_id,omitempty" jsonschema:"Ignored"`
	ModelChange
}

// ModelChange has the settings to save or test.
type ModelChange struct {
	ModelSettings
	// One of these that is left out is kept, and an empty one is cleared.
	Reasoning *string `json:"reasoning,omitempty"`
	Fallback  *string `json:"fallback,omitempty"`
	CredentialsEdit
}

// apply returns the edited settings, normalized.
func (e ModelChange) apply(saved model.Settings) (model.Settings, error) {
	secrets, err := e.merge(credentialsOf(saved))
	if err != nil {
		return saved, err
	}
	edited, err := e.with(*cmp.Or(e.Reasoning, &saved.Reasoning), secrets).Normalize()
	if err != nil {
		return saved, err
	}
	return edited, e.checkAddress(credentialsOf(saved), saved.BaseURL, edited.BaseURL)
}

// stored returns what to save for the edit, given its normalized settings and the model before it.
func (e ModelEdit) stored(edited model.Settings, before ModelView) storedModel {
	entered := publicSettings(edited)
	entered.BaseURL = edited.WithoutDefaults().BaseURL
	return storedModel{
		ModelSettings: publicSettings(edited.WithDefaults()), Entered: &entered,
		ModelOptions:     ModelOptions{Reasoning: edited.Reasoning, Fallback: strings.TrimSpace(*cmp.Or(e.Fallback, &before.Fallback))},
		credentialsState: e.state(credentialsOf(edited), before.CredentialsView, e.SaveID),
	}
}

// SaveModel stores a model, which answers from the next message on.
func (a *Agent) SaveModel(ctx context.Context, by access.Caller, name string, edit ModelEdit) (ModelView, error) {
	if err := cmp.Or(catalog.CheckID("name", name), catalog.CheckSaveID(edit.SaveID)); err != nil {
		return ModelView{}, err
	}
	adds := edit.Revision == "" && name != catalog.DefaultModel
	if adds {
		edit.Revision = settings.Unset
	}
	_, err := a.models.Save(ctx, by, recordName(name), edit.Revision, func(tx *sqlx.Tx, r *modelRecord) error {
		before, view := a.resolve(*r)
		edited, err := edit.apply(before)
		if err != nil {
			return err
		}
		r.Value, r.Secret, r.Unreadable = edit.stored(edited, view), credentialsOf(edited).encode(), nil
		if err := a.checkAmongModels(ctx, tx, view, r.Value.Fallback); err != nil {
			return err
		}
		if err := a.retire(ctx, tx, credentialsOf(before), credentialsOf(edited)); err != nil {
			return err
		}
		if err := a.dropFailure(ctx, tx, modelService(name, r.Revision)); err != nil {
			return err
		}
		if engine, err := a.engine(ctx, tx); err != nil || engine != None {
			return err
		}
		// This save turns the engine on. Skip the messages that were received while it was off.
		return skipInbox(ctx, tx)
	})
	if adds && fault.Code(err) == settings.ErrStale.Code {
		return ModelView{}, fault.New(fault.Conflict, "already_exists", "there is already a model %q; choose another name", name).At("name")
	} else if err != nil {
		return ModelView{}, err
	}
	return a.Model(ctx, name)
}

// checkAmongModels checks a new model's name, and a changed fallback, against the other models.
func (a *Agent) checkAmongModels(ctx context.Context, tx *sqlx.Tx, before ModelView, fallback string) error {
	records, err := a.modelRecords(ctx, tx)
	if err != nil {
		return err
	}
	if _, exists := records[fallback]; fallback == before.Name {
		return fault.Request("fallback", "a model cannot be its own fallback")
	} else if fallback != "" && fallback != before.Fallback && !exists {
		return fault.New(fault.Invalid, "invalid_config", "there is no model %.80q to fall back on", fallback).At("fallback")
	}
	if before.Source != "" || before.Name == catalog.DefaultModel {
		return nil
	}
	if delete(records, catalog.DefaultModel); len(records) >= maxNamedModels {
		return fault.Request("name", "there can be at most %d models beside the default one", maxNamedModels)
	}
	return distinct.Name{What: "model", Field: "name", Text: before.Name}.From(append(slices.Collect(maps.Keys(records)), catalog.DefaultModel))
}

// DeleteModel removes a saved model with its secrets. It refuses while anything names the model, since a later one could take the name.
func (a *Agent) DeleteModel(ctx context.Context, by access.Caller, name, revision string) error {
	if record, err := a.modelRecord(ctx, name); err != nil {
		return err
	} else if !record.Saved() && revision == record.Revision {
		return nothingToRemove("default model", "BULKHEAD_MODEL", a.config.Model.Model != "")
	}
	return a.models.DeleteAfter(ctx, by, recordName(name), revision, func(tx *sqlx.Tx, r modelRecord) error {
		// The environment's model takes the place of the default one.
		if name != catalog.DefaultModel || a.config.Model.Model == "" {
			if err := a.checkUnused(ctx, tx, name); err != nil {
				return err
			}
		}
		if err := a.dropFailure(ctx, tx, modelService(name, r.Revision)); err != nil {
			return err
		}
		return a.retire(ctx, tx, decodeCredentials(r.Secret), credentials{})
	})
}

// nothingToRemove refuses the removal of a service that is not saved.
func nothingToRemove(what, variable string, inEnvironment bool) error {
	if inEnvironment {
		return fault.New(fault.Conflict, "not_saved", "the %s is set in the host's environment; to remove it, unset %s and restart", what, variable)
	}
	return fault.New(fault.Conflict, "not_saved", "no %s is set, so there is nothing to remove", what)
}

func (a *Agent) checkUnused(ctx context.Context, tx *sqlx.Tx, name string) error {
	records, err := a.modelRecords(ctx, tx)
	if err != nil {
		return err
	}
	connections, err := catalog.ByModel(ctx, tx)
	if err != nil {
		return err
	}
	var uses []string
	if ids := connections[name]; len(ids) > 0 && name != catalog.DefaultModel {
		uses = append(uses, "answers for "+firstFew("the connection", ids))
	}
	maps.DeleteFunc(records, func(_ string, r modelRecord) bool { return r.Value.Fallback != name })
	if len(records) > 0 {
		uses = append(uses, "is the fallback of "+firstFew("the model", slices.Sorted(maps.Keys(records))))
	}
	if len(uses) == 0 {
		return nil
	}
	return fault.New(fault.Conflict, "in_use", "this model %s; choose another there first", strings.Join(uses, ", and "))
}

func firstFew(what string, names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%ss %s and %d more", what, strings.Join(names[:shown], ", "), len(names)-shown)
	} else if len(names) > 1 {
		what += "s"
	}
	return what + " " + strings.Join(names, ", ")
}

// CheckConnection returns the catalog's check that a connection is given only a model that exists.
func CheckConnection(store *settings.Store) catalog.Reference {
	models := settings.Of[storedModel](store, modelKind)
	return func(ctx context.Context, tx *sqlx.Tx, before, after *catalog.Connection) error {
		if after == nil || after.Model == "" || before != nil && before.Model == after.Model {
			return nil
		}
		if err := models.Lock(ctx, tx); err != nil {
			return err
		}
		if record, err := models.In(ctx, tx, after.Model); err != nil || record.Saved() {
			return err
		}
		return fault.New(fault.Invalid, "invalid_config", "there is no model %q; add it on the Model page first, or choose another", after.Model).At("model")
	}
}
