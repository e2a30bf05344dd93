package agent

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

const failureKind = "model_failure"

// Failure is the last failure of a model or of the transcription service, which has not answered since.
type Failure struct {
	At      time.Time `json:"at"`
	Message string    `json:"message"`
	Detail  string    `json:"detail" jsonschema:"The server's own words, or empty if they might quote a conversation"`
	StandIn string    `json:"stand_in" jsonschema:"The first of the model's fallbacks that is not failing too, or empty"`
}

// storedFailure holds only for the revision of the settings that failed.
type storedFailure struct {
	Failure
	Revision string `json:"revision"`
}

// service is one revision of a model or of the transcription service. Its failure is stored under the name.
type service struct{ name, revision string }

func modelService(name, revision string) service { return service{modelKind + "/" + name, revision} }

func transcriptionService(revision string) service { return service{transcriptionKind, revision} }

// failures keeps each service's last failure among the settings, which the replicas share and the pages follow.
type failures struct {
	settings.Kind[storedFailure]
	// healthy has the services that are known to have no stored failure, so that their answers cost no query.
	healthy sync.Map
}

// followFailures makes this replica look again after another has stored a failure. It returns the function that stops it.
func (a *Agent) followFailures() func() {
	return a.config.DB.Subscribe(settings.Topic, func(subject string) {
		if subject == "" || strings.HasPrefix(subject, failureKind+"/") {
			a.failures.healthy.Clear()
		}
	})
}

// noteOutcome stores a service's failure if err is a *model.Error, and forgets the stored one if err is nil.
func (a *Agent) noteOutcome(ctx context.Context, s service, err error) {
	if modelErr, failed := errors.AsType[*model.Error](err); failed {
		postgres.LogUnexpected(ctx, a.config.Log.Error, "keeping a model's failure", a.keepFailure(ctx, s, modelErr))
		a.failures.healthy.Delete(s)
	} else if err == nil {
		// Mark it first, so that the notice of a failure that is stored meanwhile takes the mark away.
		if _, known := a.failures.healthy.LoadOrStore(s, true); known {
			return
		}
		if err := a.forgetFailure(ctx, s); err != nil {
			a.failures.healthy.Delete(s)
			postgres.LogUnexpected(ctx, a.config.Log.Error, "forgetting a model's failure", err)
		}
	}
}

func (a *Agent) keepFailure(ctx context.Context, s service, cause *model.Error) error {
	failure := Failure{At: time.Now().UTC(), Message: cause.Message}
	// Those who see the failure may not be allowed to read the conversation.
	if cause.OfService {
		secrets, err := a.config.Catalog.Guard(ctx)
		if err != nil {
			return err
		}
		failure.Detail = secrets.RedactString(cause.Detail)
	}
	return a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		// A turn that began before a save must not replace a failure of the new settings.
		if current, err := a.revisionOf(ctx, tx, s); err != nil || current != s.revision {
			return err
		}
		_, err := a.failures.Change(ctx, tx, s.name, func(r *settings.Record[storedFailure]) error {
			r.Value = storedFailure{failure, s.revision}
			return nil
		})
		return err
	})
}

func (a *Agent) revisionOf(ctx context.Context, tx *sqlx.Tx, s service) (string, error) {
	if name, isModel := strings.CutPrefix(s.name, modelKind+"/"); isModel {
		record, err := a.models.In(ctx, tx, recordName(name))
		return record.Revision, err
	}
	record, err := a.transcription.In(ctx, tx, "")
	return record.Revision, err
}

func (a *Agent) forgetFailure(ctx context.Context, s service) error {
	if stored, err := a.failures.Get(ctx, s.name); err != nil || stored.Value.Revision != s.revision {
		return err
	}
	return a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error { return a.failures.Remove(ctx, tx, s.name) })
}

// dropFailure forgets the failure of a service that is being saved or removed.
func (a *Agent) dropFailure(ctx context.Context, tx *sqlx.Tx, s service) error {
	if stored, err := a.failures.In(ctx, tx, s.name); err != nil || !stored.Saved() {
		return err
	}
	return a.failures.Remove(ctx, tx, s.name)
}

// failingServices has the stored failures.
type failingServices map[service]*Failure

func (a *Agent) failingServices(ctx context.Context) (failingServices, error) {
	stored, err := a.failures.All(ctx, a.config.DB)
	failing := failingServices{}
	for _, r := range stored {
		failing[service{r.Name, r.Value.Revision}] = &r.Value.Failure
	}
	return failing, err
}

// ofModel returns a model's failure with the fallback that answers in its place, or nil.
func (f failingServices) ofModel(records map[string]modelRecord, name string) *Failure {
	failure := f[modelService(name, records[name].Revision)]
	if failure == nil {
		return nil
	}
	for _, other := range withFallbacks(records, name) {
		if f[modelService(other, records[other].Revision)] == nil {
			failure.StandIn = other
			break
		}
	}
	return failure
}
