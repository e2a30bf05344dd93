package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/bulkhead-host/bulkhead/admin"
	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/host"
)

// storage has the flags of the commands that open a host's database.
type storage struct {
	Data        string `env:"BULKHEAD_DATA" default:"${data}" type:"path" help:"Data directory."`
	DatabaseURL string `env:"BULKHEAD_DATABASE_URL,DATABASE_URL" placeholder:"URL" help:"PostgreSQL server. Without one, a private cluster runs in the data directory."`
}

func (s storage) config() host.Config {
	return host.Config{DataDir: s.Data, DatabaseURL: s.DatabaseURL, MasterKey: os.Getenv("BULKHEAD_MASTER_KEY"), Version: currentVersion()}
}

type serveCommand struct {
	Listen string `env:"BULKHEAD_LISTEN" default:"127.0.0.1:8080" help:"Address to listen on."`
	storage
	spaceFlags
	PublicURL     string         `env:"BULKHEAD_PUBLIC_URL" placeholder:"URL" help:"Address at which people and platforms reach the host."`
	Engine        string         `env:"BULKHEAD_ENGINE" placeholder:"none|model|external" help:"What answers messages. The default is model if a model is set, and otherwise none."`
	WorkspaceRoot string         `env:"BULKHEAD_WORKSPACE_ROOT" type:"path" placeholder:"DIR" help:"Folder for conversations' workspaces. The default is in the data directory."`
	AllowedRoot   string         `env:"BULKHEAD_ALLOWED_ROOT" type:"path" placeholder:"DIR" help:"Folder inside which an admin may choose a workspace. The default is the workspace root."`
	OperatorHome  string         `env:"BULKHEAD_OPERATOR_HOME" type:"path" placeholder:"DIR" help:"Extra folder that the shell may write to in Admin mode."`
	AllowPrivate  []string       `env:"BULKHEAD_ALLOW_PRIVATE" placeholder:"HOST:PORT" help:"Private or unencrypted address that every connection may reach. Repeatable."`
	EgressProxy   string         `env:"BULKHEAD_EGRESS_PROXY" placeholder:"URL" help:"HTTP proxy for requests to public addresses. The host's own checks still apply."`
	TrustedProxy  []string       `env:"BULKHEAD_TRUSTED_PROXY" placeholder:"ADDRESS" help:"Address or CIDR range of a reverse proxy whose X-Forwarded-For is trusted. Repeatable."`
	TLSCert       string         `env:"BULKHEAD_TLS_CERT" type:"existingfile" and:"tls" placeholder:"FILE" help:"Certificate chain for HTTPS. SIGHUP reloads it, if it matches the key."`
	TLSKey        string         `env:"BULKHEAD_TLS_KEY" type:"existingfile" and:"tls" placeholder:"FILE" help:"The certificate's private key."`
	Drain         *time.Duration `env:"BULKHEAD_DRAIN" placeholder:"TIME" help:"How long to keep answering during shutdown, after /readyz starts to fail. The default is 3s with a PostgreSQL server, and 0 without."`
	LogFormat     string         `env:"BULKHEAD_LOG_FORMAT" enum:"text,json" default:"text" help:"text or json."`
	LogLevel      string         `env:"BULKHEAD_LOG_LEVEL" enum:"debug,info,warn,error" default:"info" help:"debug also logs every request."`
	printer
}

func (serveCommand) Help() string {
	return `Secrets are read only from the environment:

	BULKHEAD_MASTER_KEY    32 bytes in base64, in place of the key file in the data directory
	BULKHEAD_ADMIN_TOKEN   a token of the built-in admin, "automation"; with it, no link for the first operator is printed

So are the default model and the transcription service, unless they are set in the panel:

	BULKHEAD_MODEL                the model's name
	BULKHEAD_MODEL_PROVIDER       anthropic, openai or openai-responses
	BULKHEAD_MODEL_URL            its address, unless it is the provider's own
	BULKHEAD_MODEL_KEY            its API key
	BULKHEAD_MODEL_REASONING      how much it reasons, such as none, low or high
	BULKHEAD_MODEL_HEADERS        extra headers, as a JSON object
	BULKHEAD_TRANSCRIPTION_MODEL  the model that transcribes voice notes; also _URL, _KEY and _HEADERS

` + examples("bulkhead serve", "bulkhead serve --listen 0.0.0.0:8080 --public-url https://bulkhead.example.com --trusted-proxy 10.0.0.2")
}

func defaultDataDir() string {
	home, err := os.UserHomeDir()
	if os.Geteuid() == 0 || err != nil {
		return "/var/lib/bulkhead"
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local", "share")), "bulkhead")
}

var errRestart = errors.New("restarting")

// Run serves until a signal stops it. After SIGHUP, or when the host asks for a restart, it executes the binary again.
func (c serveCommand) Run(ctx context.Context) error {
	// Read the path first: after an update, os.Executable may name the old file instead of its replacement.
	self, err := os.Executable()
	if err != nil {
		return err
	}
	sighup := make(chan os.Signal, 1)
	signal.Notify(sighup, syscall.SIGHUP)
	serving, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if err := c.serve(serving, self, sighup, func() { stop(errRestart) }); err != nil || ctx.Err() != nil || !errors.Is(context.Cause(serving), errRestart) {
		return err
	}
	// A second SIGHUP would end the new process before it has set up its handler. An ignored signal stays ignored across exec.
	signal.Ignore(syscall.SIGHUP)
	return fmt.Errorf("starting %s again: %w", self, syscall.Exec(self, os.Args, os.Environ()))
}

func (c serveCommand) serve(ctx context.Context, self string, sighup <-chan os.Signal, restart func()) error {
	listener, err := c.listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	config := c.hostConfig()
	config.Listener, config.Restart = listener.Addr().(*net.TCPAddr).AddrPort(), restart
	config.CheckProcess = func(ctx context.Context) error { return c.checkProcess(ctx, self) }
	h, err := host.Open(ctx, config)
	if err != nil {
		return err
	}
	defer h.Close()
	server, err := admin.New(h, currentVersion())
	if err != nil {
		return err
	}
	if err := c.announce(ctx, h); err != nil {
		return err
	}
	httpCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go func() {
		defer stop()
		for ctx.Err() == nil {
			select {
			case <-httpCtx.Done():
				return
			case <-ctx.Done():
			case <-sighup:
				// A held host has no work to wait for, and PrepareRestart would take it for busy.
				if h.Held() && config.CheckProcess(ctx) == nil || h.Lifecycle.PrepareRestart(ctx) {
					restart()
				}
			}
		}
		h.Drain()
		time.Sleep(c.drainTime())
	}()
	return server.Serve(httpCtx, listener)
}

// announce prints the host's address and, if there is no operator, how to create the first.
func (c serveCommand) announce(ctx context.Context, h *host.Host) error {
	token, err := h.Operators.SetupToken(ctx)
	if err != nil {
		return err
	}
	empty, err := h.Operators.Empty(ctx)
	if err != nil {
		return err
	}
	advice, details := "", fields{"url": h.PublicURL, "needs_operator": empty}
	switch {
	case token != "":
		// The token is in the fragment, which browsers do not send, so no proxy can log it.
		advice = fmt.Sprintf("Create the first operator with this one-time link, which replaces any earlier one:\n\n  %s/setup#%s\n\n", h.PublicURL, token)
		details["setup_url"] = h.PublicURL + "/setup#" + token
	case empty && c.DatabaseURL != "":
		advice = "There is no operator yet. To create the first, run this with the host's DATABASE_URL:\n\n  bulkhead operator add NAME\n\n"
	case empty:
		advice = fmt.Sprintf("There is no operator yet. To create the first, run:\n\n  bulkhead operator add NAME --data %q\n\n", c.Data)
	}
	c.event("running", details, func() { fmt.Printf("Bulkhead is running at %s\n%s", h.PublicURL, advice) })
	return nil
}

// drainTime is how long the host keeps answering after /readyz starts to fail, so that a load
// balancer can switch to another replica. A host with a private cluster has no other replica.
func (c serveCommand) drainTime() time.Duration {
	if c.Drain != nil {
		return *c.Drain
	} else if c.DatabaseURL != "" {
		return 3 * time.Second
	}
	return 0
}

func (c serveCommand) listen() (net.Listener, error) {
	listener, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen, such as 127.0.0.1:8081", err)
	} else if c.TLSCert == "" {
		return listener, nil
	}
	config, err := c.tlsConfig()
	if err != nil {
		listener.Close()
		return nil, err
	}
	return tls.NewListener(listener, config), nil
}

func (c serveCommand) hostConfig() host.Config {
	config := c.config()
	config.PublicURL, config.TLS, config.AdminToken = c.PublicURL, c.TLSCert != "", os.Getenv("BULKHEAD_ADMIN_TOKEN")
	config.AllowPrivate, config.EgressProxy, config.TrustedProxies = c.AllowPrivate, c.EgressProxy, c.TrustedProxy
	config.WorkspaceRoot, config.AllowedRoot, config.OperatorHome = c.WorkspaceRoot, c.AllowedRoot, c.OperatorHome
	config.Space = c.limits()
	config.Engine = agent.Engine(c.Engine)
	config.ModelProvider, config.ModelURL = os.Getenv("BULKHEAD_MODEL_PROVIDER"), os.Getenv("BULKHEAD_MODEL_URL")
	config.ModelName, config.ModelKey = os.Getenv("BULKHEAD_MODEL"), os.Getenv("BULKHEAD_MODEL_KEY")
	config.ModelReasoning, config.ModelHeaders = os.Getenv("BULKHEAD_MODEL_REASONING"), os.Getenv("BULKHEAD_MODEL_HEADERS")
	config.TranscriptionURL, config.TranscriptionModel = os.Getenv("BULKHEAD_TRANSCRIPTION_URL"), os.Getenv("BULKHEAD_TRANSCRIPTION_MODEL")
	config.TranscriptionKey, config.TranscriptionHeaders = os.Getenv("BULKHEAD_TRANSCRIPTION_KEY"), os.Getenv("BULKHEAD_TRANSCRIPTION_HEADERS")

	var level slog.Level
	_ = level.UnmarshalText([]byte(c.LogLevel)) // The flag's enum has only valid levels.
	options := &slog.HandlerOptions{Level: level}
	if config.Log = slog.New(slog.NewTextHandler(os.Stderr, options)); c.LogFormat == "json" {
		config.Log = slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return config
}
