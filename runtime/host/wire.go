package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/agent/attention"
	"github.com/bulkhead-host/bulkhead/runtime/agent/feed"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/diagnostics"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/release"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/document"
	"github.com/bulkhead-host/bulkhead/runtime/internal/shell"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
	"github.com/bulkhead-host/bulkhead/runtime/tool/chat"
	"github.com/bulkhead-host/bulkhead/runtime/tool/configure"
	"github.com/bulkhead-host/bulkhead/runtime/tool/control"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// wiring holds the parts that only other parts need.
type wiring struct {
	*Host
	config   Config
	vault    *vault.Vault
	settings *settings.Store
	dialer   *egress.Dialer
	engine   *sandbox.Engine
	// documents turns files into text, for the tools and the agent.
	documents *document.Reader
	// replica is this replica's name.
	replica string
}

// wire makes every part, and then starts them from the bottom up.
func (h *Host) wire(ctx context.Context, config Config) error {
	w := &wiring{Host: h, config: config}
	for _, step := range []func(context.Context) error{w.wireStorage, w.wireConnections, w.wireAgent} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return w.startParts(ctx,
		w.keeper.Run, h.Logs.Run, h.Connections.Diagnostics().Run, h.Inbox.Run, h.Outbox.Run, h.Connections.Run, h.Releases.Run,
		h.Maintenance.Run, h.Network.Run, h.Drive.Run, h.Agent.Run, h.Lifecycle.Run, h.Configure.Run, h.Business.Run, h.Audit.Run, h.Events.Run)
}

func (w *wiring) wireStorage(ctx context.Context) (err error) {
	if w.vault, err = vault.Open(ctx, w.DB, w.config.DataDir, w.config.MasterKey); err != nil {
		return err
	}
	w.settings, w.Operators = settings.NewStore(w.DB, w.vault), operator.NewStore(w.DB, w.config.AdminToken, session.UnlinkOperator)
	if err := maintenance.StoreDefaultRetention(ctx, w.DB, w.settings); err != nil {
		return err
	}
	w.dialer, err = egress.New(egress.Config{
		Network: w.config.Network, AllowPrivate: w.config.AllowPrivate, Proxy: w.config.EgressProxy, Own: append(w.DB.Addresses(ctx), w.config.Listener),
	})
	if errors.Is(err, egress.ErrBadProxy) {
		return fmt.Errorf("--egress-proxy: %w", err)
	} else if err != nil {
		return fmt.Errorf("--allow-private: %w", err)
	}
	machine, _ := os.Hostname() // The name is only a label, so it may be empty.
	self := lease.Identity{Name: fmt.Sprintf("%s:%d", machine, w.config.Listener.Port()), Version: w.config.Version}
	w.replica = self.Name
	w.keeper, err = lease.NewKeeper(ctx, w.DB, w.Log, self, w.config.DatabaseURL == "")
	return err
}

func (w *wiring) wireConnections(ctx context.Context) error {
	engine, err := sandbox.NewEngine(sandbox.Config{
		CacheDir: filepath.Join(w.config.CacheDir, "machine-code"), CompileCommand: w.config.child(compileChild), Programs: w.config.Programs,
	})
	if err != nil {
		return err
	}
	w.engine = engine
	w.onClose(engine.Close)
	if w.Connectors, err = registry.New(registry.Config{
		DB: w.DB, Engine: engine, Settings: w.settings, Dialer: w.dialer, Review: catalog.Reviewer(w.vault),
		CacheDir: filepath.Join(w.config.CacheDir, "bundled"), Log: w.Log,
	}); err != nil {
		return err
	}
	w.Catalog = catalog.New(w.DB, w.vault, w.Connectors, route.CheckConnection, session.CheckConnection, agent.CheckConnection(w.settings))
	if err := w.Catalog.Upgrade(ctx); err != nil {
		return err
	}
	w.Audit = audit.NewLog(w.DB, w.Catalog.Guard, w.Log)
	w.Inbox, w.Outbox, w.Logs = messages.NewInbox(w.DB, w.Catalog, w.Log), messages.NewOutbox(w.DB, w.Connectors, w.Catalog, w.Log), supervisor.NewLogs(w.DB, w.Log)
	w.Connections = supervisor.New(supervisor.Config{
		DB: w.DB, Catalog: w.Catalog, Registry: w.Connectors, Dialer: w.dialer, Keeper: w.keeper,
		Inbox: w.Inbox, Outbox: w.Outbox, Logs: w.Logs, Log: w.Log, PublicURL: w.PublicURL, PluginPath: w.config.pluginPath(),
		Diagnostics: diagnostics.New(diagnostics.Config{DB: w.DB, Vault: w.vault, Catalog: w.Catalog, Log: w.Log, Replica: w.replica}),
	})
	w.Releases = release.New(release.Config{
		DB: w.DB, Registry: w.Connectors, Catalog: w.Catalog, Connections: w.Connections, Log: w.Log, Steady: w.config.Timeouts.Steady,
	})
	return nil
}

func (w *wiring) wireAgent(ctx context.Context) (err error) {
	c := w.config
	w.documents = document.NewReader(document.Config{Command: c.child(documentChild), CacheDir: filepath.Join(c.CacheDir, "documents")})
	sh := shell.New(shell.Config{Limits: c.Shell, Helper: c.child(shellChild), Private: []string{c.DataDir, c.WorkspaceRoot}})
	paths := workspace.Paths{Root: c.WorkspaceRoot, Allowed: c.AllowedRoot, Data: c.DataDir, Plugins: c.pluginPath(), Home: c.OperatorHome}
	if w.Folders, err = workspace.NewFolders(w.DB, paths, c.Space, sh); err != nil {
		return err
	}
	if err := w.Folders.Upgrade(ctx); err != nil {
		return err
	}
	w.Routes, w.Approvals = route.NewStore(w.DB, w.Connectors), approval.NewStore(w.DB, w.vault, w.Catalog)
	if err := w.Routes.SetAdminToken(ctx, c.AdminToken); err != nil {
		return err
	}
	w.Sessions = session.NewStore(w.DB, w.vault, w.Operators, w.Catalog, w.Outbox, w.Log)
	w.Network = workspace.NewNetwork(w.DB, w.dialer, w.keeper, w.settings, vpn.Options{Resolve: c.Network.Resolve, ConnectTimeout: c.Timeouts.VPN}, w.Log)
	w.Business = business.NewHub(business.Config{
		DB: w.DB, Vault: w.vault, Catalog: w.Catalog, Routes: w.Routes, Sessions: w.Sessions, Approvals: w.Approvals, Connections: w.Connections, Keeper: w.keeper, Log: w.Log,
	})
	w.Sessions.FollowJournal(w.Business.Outcomes)
	w.Configure = configure.NewQueue(configure.Config{DB: w.DB, Catalog: w.Catalog, Connections: w.Connections, Sessions: w.Sessions, Keeper: w.keeper, Log: w.Log})

	w.Maintenance = maintenance.New(maintenance.Config{DB: w.DB, Vault: w.vault, Settings: w.settings, Folders: w.Folders, Keeper: w.keeper, Log: w.Log, GuestTime: w.engine.Usage})

	w.Guide = control.NewGuide(w.DB, w.settings)
	w.Drive = control.NewDrive(control.DriveConfig{
		DB: w.DB, Settings: w.settings, Sessions: w.Sessions, Catalog: w.Catalog, Folders: w.Folders, Keeper: w.keeper, Log: w.Log, SyncTimeout: c.Timeouts.Drive,
		Vault: w.vault, AdminToken: c.AdminToken,
	})
	w.Lifecycle = control.NewLifecycle(control.LifecycleConfig{
		DB: w.DB, Settings: w.settings, Sessions: w.Sessions, Keeper: w.keeper, Drive: w.Drive, Log: w.Log, DataDir: c.DataDir,
		Catalog: w.Catalog, Calling: w.Business.Busy, Configuring: w.Configure.Busy,
		Process: control.Process{
			Restart: c.Restart, Check: w.checkRestart, Version: c.Version, ReadyURL: c.ownURL() + "/readyz", UpdateArgs: []string{updateChild}, DrainTimeout: c.Timeouts.Restart,
		},
	})
	w.Controls = control.New(control.Config{
		DB: w.DB, Catalog: w.Catalog, Sessions: w.Sessions, Folders: w.Folders, Network: w.Network, Drive: w.Drive, Guide: w.Guide, Lifecycle: w.Lifecycle,
	})

	w.Gate = gate.New(gate.Config{
		DB: w.DB, Sessions: w.Sessions, Approvals: w.Approvals, Catalog: w.Catalog, Registry: w.Connectors, Log: w.Log,
		Review: w.Business.ReviewApproval, HasPrivateResults: w.Business.HasResults,
	},
		chat.Tools(chat.Config{
			DB: w.DB, Sessions: w.Sessions, Registry: w.Connectors, Inbox: w.Inbox, Outbox: w.Outbox, Folders: w.Folders, Network: w.Network,
			Connections: w.Connections, Documents: w.documents,
		}),
		w.Business.Tools(), w.Configure.Tools(), w.Controls.Tools())
	w.Agent = agent.New(agent.Config{
		DB: w.DB, Vault: w.vault, Settings: w.settings, Sessions: w.Sessions, Gate: w.Gate, Business: w.Business, Guide: w.Guide,
		Folders: w.Folders, Registry: w.Connectors, Catalog: w.Catalog, Connections: w.Connections, Inbox: w.Inbox, Outbox: w.Outbox, Keeper: w.keeper, Log: w.Log,
		Engine: c.Engine, Model: c.model, Transcription: c.transcription, Transport: w.dialer.OperatorTransport(), Grace: c.Timeouts.Turns,
	})
	w.Attention = &attention.Finder{DB: w.DB, Catalog: w.Catalog, Inbox: w.Inbox, Outbox: w.Outbox, Sessions: w.Sessions, Business: w.Business}
	w.Events = feed.New(feed.Config{DB: w.DB, Vault: w.vault, Operators: w.Operators, Catalog: w.Catalog, Sessions: w.Sessions, Approvals: w.Approvals, Log: w.Log})
	w.Catalog.AlsoGuard(w.Agent.Secrets)
	return nil
}
