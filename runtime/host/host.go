// Package host wires the parts together, and is the only package that knows all of them.
//
// Open connects to the database, builds each part in wire.go, and starts their
// loops from the lowest layer up. Close stops them in reverse. The commands that
// work on a database with no host running are in commands.go, backup.go, restore.go
// and rotate.go. A restored host starts its loops only once it is released (hold.go).
package host

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/agent/attention"
	"github.com/bulkhead-host/bulkhead/runtime/agent/feed"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/release"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/logfold"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
	"github.com/bulkhead-host/bulkhead/runtime/tool/configure"
	"github.com/bulkhead-host/bulkhead/runtime/tool/control"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Host is a running replica. Only admin.New reads its parts, to give each group of routes the ones that it uses.
type Host struct {
	PublicURL      string
	TrustedProxies []netip.Prefix
	Log            *slog.Logger
	DB             *postgres.DB
	Operators      *operator.Store
	Audit          *audit.Log
	Connectors     *registry.Registry
	Connections    *supervisor.Supervisor
	Logs           *supervisor.Logs
	Inbox          *messages.Inbox
	Outbox         *messages.Outbox
	Catalog        *catalog.Catalog
	Releases       *release.Releases

	Routes    *route.Store
	Business  *business.Hub
	Sessions  *session.Store
	Approvals *approval.Store
	Gate      *gate.Gate
	Agent     *agent.Agent
	Attention *attention.Finder
	Events    *feed.Hub
	Configure *configure.Queue

	Controls    *control.Controls
	Folders     *workspace.Folders
	Network     *workspace.Network
	Drive       *control.Drive
	Guide       *control.Guide
	Lifecycle   *control.Lifecycle
	Maintenance *maintenance.Service

	// clusterDir is the data directory if it holds the database, and otherwise empty.
	clusterDir string
	keeper     *lease.Keeper
	held       atomic.Bool
	// stops run in reverse, so that each part outlasts those that use it.
	stops []func()
}

// Open starts a host. ctx bounds only the start.
func Open(ctx context.Context, config Config) (*Host, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	folding := logfold.New(config.Log.Handler())
	config.Log = slog.New(folding)
	h := &Host{PublicURL: config.PublicURL, TrustedProxies: config.proxies, Log: config.Log}
	h.start(folding.Run)
	err := h.openDatabase(ctx, config)
	if err == nil {
		err = h.wire(ctx, config)
	}
	if err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

// Close stops everything, lets sends in flight finish, and releases the leases.
func (h *Host) Close() {
	for _, stop := range slices.Backward(h.stops) {
		stop()
	}
	h.stops = nil
}

func (h *Host) onClose(stop func()) { h.stops = append(h.stops, stop) }

// start runs a part's loop until Close, which waits for it.
func (h *Host) start(run func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	h.onClose(func() {
		cancel()
		running.Wait()
	})
}

func (h *Host) openDatabase(ctx context.Context, config Config) error {
	release, err := postgres.LockDir(config.DataDir)
	if err != nil {
		return err
	}
	h.onClose(release)
	url := config.DatabaseURL
	if url == "" {
		cluster, err := postgres.StartCluster(ctx, postgres.ClusterConfig{Dir: config.DataDir, Log: config.Log})
		if err != nil {
			return err
		}
		h.onClose(cluster.Stop)
		url, h.clusterDir = cluster.URL(), config.DataDir
	}
	if h.DB, err = postgres.Open(ctx, url); err != nil {
		return err
	}
	h.onClose(func() { h.DB.Close() })
	if err := h.DB.Migrate(ctx); err != nil {
		return err
	}
	h.start(h.explainOutages)
	return maintenance.RequireRestored(ctx, h.DB)
}

// Drain makes the host unready, and hands its connections and new runs to the other replicas. It still answers requests.
func (h *Host) Drain() {
	h.Sessions.PauseRuns()
	h.keeper.Drain()
}

// Draining reports whether Drain has been called.
func (h *Host) Draining() bool { return h.keeper.Draining() }
