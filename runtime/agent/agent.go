// Package agent turns received messages into runs, and runs into answers.
//
// An engine only decides what to say and which tool to call. Identity, approvals and delivery stay with the host,
// and are the same for the built-in engine (loop.go) and for an external one (external.go). To follow one turn,
// read:
//
//   - dispatch.go, which reads the inbox and queues a run for each message that is addressed to the bot;
//   - startNextRun in turn.go, which starts a run and sets its tool policy;
//   - loop.go, which calls the model and passes its tool calls through the gate;
//   - finish.go, which stores the answer, and queues it in the outbox or keeps it as a draft. It also ends the turns
//     that were interrupted.
package agent

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
	"github.com/bulkhead-host/bulkhead/runtime/tool/control"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Engine selects what answers messages.
type Engine string

// The engines. The default is Model if a model is set, and None otherwise.
const (
	None     Engine = "none"
	Model    Engine = "model"
	External Engine = "external"
)

// Config holds an Agent's dependencies and settings.
type Config struct {
	DB          *postgres.DB
	Vault       *vault.Vault
	Settings    *settings.Store
	Sessions    *session.Store
	Gate        *gate.Gate
	Business    *business.Hub
	Guide       *control.Guide
	Folders     *workspace.Folders
	Registry    *registry.Registry
	Catalog     *catalog.Catalog
	Connections *supervisor.Supervisor
	Inbox       *messages.Inbox
	Outbox      *messages.Outbox
	Keeper      *lease.Keeper
	Log         *slog.Logger

	Engine Engine
	// Model is the default model, and Transcription the service for voice notes, unless the panel has one.
	Model         model.Settings
	Transcription model.Transcription
	// Transport carries the requests to the model.
	Transport http.RoundTripper
	// Grace is how long running turns may continue once the host is stopping.
	Grace time.Duration
}

// Agent is safe for concurrent use.
type Agent struct {
	config        Config
	models        settings.Kind[storedModel]
	transcription settings.Kind[storedTranscription]
	limits        settings.Kind[Limits]
	places        places
	clients       clients
	failures      failures
	shrinker      *shrinker
	secrets       atomic.Pointer[knownSecrets]
}

// New returns an agent. It answers nothing until Run is called.
func New(config Config) *Agent {
	return &Agent{
		config:        config,
		models:        settings.Of[storedModel](config.Settings, modelKind).WithSecretParts("the model's key", auditedParts),
		transcription: settings.Of[storedTranscription](config.Settings, transcriptionKind).WithSecretParts("the transcription key", auditedParts),
		failures:      failures{Kind: settings.Of[storedFailure](config.Settings, failureKind)},
		limits:        settings.Of[Limits](config.Settings, "limits"),
		places:        places{freed: postgres.NewSignal(), runs: map[string]int64{}}, shrinker: newShrinker(),
	}
}

// Run dispatches messages, runs the built-in engine and interrupts abandoned runs, until ctx ends.
func (a *Agent) Run(ctx context.Context) {
	defer a.followFailures()()
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { a.followInbox(ctx) })
	workers.Go(func() { a.runModel(ctx) })
	for ctx.Err() == nil {
		postgres.LogUnexpected(ctx, a.config.Log.Error, "interrupting abandoned runs", a.endAbandoned(ctx))
		postgres.Sleep(ctx, 2*time.Second)
	}
}
