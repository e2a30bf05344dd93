// Package agent turns messages into runs, and runs into answers.
//
// dispatch.go follows the inbox, and arrival.go makes a run of a message. turn.go
// starts and ends a run, the same for either engine: the built-in loop over a model
// (loop.go), or an outside program that claims runs over HTTP. An engine only decides
// what to say and which tool to call; identity, approvals and delivery stay with the host.
package agent

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
	"github.com/bulkhead-host/bulkhead/runtime/tool/control"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Engine is what answers.
type Engine string

// The engines. Without a choice it is Model once a model is set, and None before.
const (
	None     Engine = "none"
	Model    Engine = "model"
	External Engine = "external"
)

// Config is what an Agent is made of.
type Config struct {
	DB          *postgres.DB
	Vault       *vault.Vault
	Settings    *settings.Store
	Sessions    *session.Store
	Approvals   *approval.Store
	Gate        *gate.Gate
	Business    *business.Hub
	Guide       *control.Guide
	Folders     *workspace.Folders
	Registry    *registry.Registry
	Connections *supervisor.Supervisor
	Outbox      *messages.Outbox
	Keeper      *lease.Keeper
	Log         *slog.Logger

	Engine Engine
	// Model is used unless one is set in the panel.
	Model model.Settings
	// Transport reaches the model.
	Transport http.RoundTripper
	// Grace is how long turns may go on once the host is stopping.
	Grace time.Duration
}

// Agent is safe for concurrent use.
type Agent struct {
	config Config
	model  settings.Kind[ModelSettings]
	limits settings.Kind[Limits]
}

// New returns an agent, which answers nothing until Run.
func New(config Config) *Agent {
	return &Agent{config: config, model: settings.Of[ModelSettings](config.Settings, "model"), limits: settings.Of[Limits](config.Settings, "limits")}
}

// Run answers until ctx ends.
func (a *Agent) Run(ctx context.Context) {
	var parts sync.WaitGroup
	defer parts.Wait()
	parts.Go(func() { a.followInbox(ctx) })
	parts.Go(func() { a.runModel(ctx) })
	for tick := time.Tick(2 * time.Second); ctx.Err() == nil; {
		a.complain(ctx, "ending runs that were cut off", a.config.Sessions.Interrupt(ctx))
		select {
		case <-ctx.Done():
		case <-tick:
		}
	}
}

// complain logs an error that waiting will not mend.
func (a *Agent) complain(ctx context.Context, doing string, err error) {
	if err != nil && ctx.Err() == nil && !postgres.Unavailable(err) {
		a.config.Log.Error(doing, "error", err)
	}
}

// watch returns a signal that is raised by any of the topics.
func (a *Agent) watch(topics ...string) (_ postgres.Signal, cancel func()) {
	signal := postgres.NewSignal()
	var cancels []func()
	for _, topic := range topics {
		cancels = append(cancels, a.config.DB.Subscribe(topic, func(string) { signal.Raise() }))
	}
	return signal, func() {
		for _, cancel := range cancels {
			cancel()
		}
	}
}

func pause(ctx context.Context, wake <-chan struct{}, limit time.Duration) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(limit):
	}
}
