package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/shell"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

// Config says how to start a host.
type Config struct {
	// DataDir holds the private cluster, the generated master key and the caches.
	DataDir string
	// DatabaseURL names a PostgreSQL server. Without it the host runs a private cluster.
	DatabaseURL string
	// MasterKey is 32 bytes in base64. The default is a generated file in DataDir.
	MasterKey string
	// AdminToken, if set, is a token of the built-in operator.
	AdminToken string
	// Listener is where the HTTP server listens, which no connector may reach. TLS says that it speaks HTTPS.
	Listener netip.AddrPort
	TLS      bool
	// PublicURL is how others reach the host. The default is made from Listener.
	PublicURL string
	// AllowPrivate holds host:port entries for every connection.
	AllowPrivate []string
	EgressProxy  string
	// TrustedProxies holds addresses or ranges.
	TrustedProxies []string

	// Engine is empty to let the presence of a model decide.
	Engine agent.Engine
	// The default model and the transcription service of the environment, each used unless the panel has one. Headers are a JSON object.
	ModelProvider, ModelURL, ModelName, ModelKey, ModelReasoning, ModelHeaders   string
	TranscriptionURL, TranscriptionModel, TranscriptionKey, TranscriptionHeaders string
	// WorkspaceRoot defaults to a folder in DataDir, and AllowedRoot to WorkspaceRoot.
	WorkspaceRoot, AllowedRoot, OperatorHome string
	Shell                                    shell.Limits
	Space                                    workspace.Limits

	// Restart stops the process and executes its binary again.
	Restart func()
	// CheckProcess, if set, reports why that would fail, for a cause that lies outside this Config.
	CheckProcess func(context.Context) error
	Version      string
	// CacheDir holds built and compiled connectors. The default is in DataDir.
	CacheDir string
	// Tests set these three: to share compiled modules between hosts, to reach only loopback, and to shorten timeouts.
	Programs *sandbox.Programs
	Network  egress.Network
	Timeouts Timeouts
	Log      *slog.Logger

	self          string
	model         model.Settings
	transcription model.Transcription
	proxies       []netip.Prefix
}

// Timeouts are the longer waits of a host. Zero means the default.
type Timeouts struct {
	// Turns is how long the model's turns may go on once the host is stopping.
	Turns               time.Duration
	Restart, Drive, VPN time.Duration
	// Steady is how long a release's connections must work before it is kept.
	Steady time.Duration
}

func (c *Config) pluginPath() string { return filepath.Join(c.DataDir, "plugins") }

// ownURL is the address of this replica, bypassing any load balancer. With TLS it is the public URL, which the certificate names.
func (c *Config) ownURL() string {
	own := c.Listener
	if own.Addr().IsUnspecified() {
		own = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), own.Port())
	}
	if c.TLS {
		return cmp.Or(c.PublicURL, "https://"+own.String())
	}
	return "http://" + own.String()
}

func (c *Config) completeStorage() (err error) {
	c.DataDir, err = filepath.Abs(c.DataDir)
	c.CacheDir, c.Log = cmp.Or(c.CacheDir, filepath.Join(c.DataDir, "cache")), cmp.Or(c.Log, slog.Default())
	c.WorkspaceRoot = cmp.Or(c.WorkspaceRoot, filepath.Join(c.DataDir, "workspaces"))
	c.AllowedRoot = cmp.Or(c.AllowedRoot, c.WorkspaceRoot)
	return err
}

func (c *Config) complete() (err error) {
	if c.self, err = os.Executable(); err != nil {
		return err
	}
	c.Timeouts.Turns = cmp.Or(c.Timeouts.Turns, 20*time.Second)
	c.PublicURL = strings.TrimRight(cmp.Or(strings.TrimSpace(c.PublicURL), c.ownURL()), "/")
	if u, err := url.Parse(c.PublicURL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || c.PublicURL != u.Scheme+"://"+u.Host {
		return errors.New("--public-url must be a scheme and a host, such as https://bulkhead.example.com, with no path")
	}
	if !slices.Contains([]agent.Engine{"", agent.None, agent.Model, agent.External}, c.Engine) {
		return errors.New("--engine must be none, model or external")
	}
	if err := c.completeModels(); err != nil {
		return err
	}
	c.proxies = nil
	for _, entry := range c.TrustedProxies {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(entry))
		if address, _ := netip.ParseAddr(strings.TrimSpace(entry)); address.IsValid() {
			prefix = netip.PrefixFrom(address, address.BitLen())
		} else if err != nil {
			return fmt.Errorf("--trusted-proxy: %q is neither an IP address nor a range such as 10.0.0.0/24", entry)
		}
		c.proxies = append(c.proxies, prefix)
	}
	return c.completeStorage()
}
