package control

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

type none struct{}

type toggle struct {
	Enabled bool `json:"enabled"`
}

// changes returns the plan of a control that changes its chat in the transaction that audits it, and then reports on it.
func changes(run *session.Run, change func(*sqlx.Tx, *session.Chat) error, report func(context.Context, session.Chat) (any, error)) gate.Plan {
	var changed session.Chat
	return gate.Plan{
		Commit: func(ctx context.Context, tx *sqlx.Tx) (err error) {
			changed, err = session.ChangeChat(ctx, tx, run.ChatID, func(chat *session.Chat) error { return change(tx, chat) })
			return err
		},
		Do: func(ctx context.Context) (any, error) { return report(ctx, changed) },
	}
}

// reads returns the plan of a control that only reports on its chat.
func (c *Controls) reads(run *session.Run, report func(context.Context, session.Chat) (any, error)) (gate.Plan, error) {
	return gate.Plan{Do: func(ctx context.Context) (any, error) {
		chat, err := session.GetChat(ctx, c.config.DB, run.ChatID)
		if err != nil {
			return nil, err
		}
		return report(ctx, chat)
	}}, nil
}

// setting is what a chat's next message will get.
type setting struct {
	AdminMode bool `json:"admin_mode"`
	Bash      bool `json:"bash"`
	AutoMode  bool `json:"auto_mode"`
	Network   bool `json:"network"`
	// Reach says how the network setting is enforced.
	Reach   string `json:"network_enforcement"`
	Applies string `json:"applies"`
	workspace.Facts
}

var reach = map[bool]string{
	false: "the shell has no network, and the host's proxy refuses every request",
	true:  "the shell's only way out is the host's proxy, which allows public addresses and refuses private, loopback and metadata ones",
}

func (c *Controls) setting(run *session.Run, applies string) func(context.Context, session.Chat) (any, error) {
	return func(_ context.Context, chat session.Chat) (any, error) {
		return setting{
			AdminMode: chat.AdminMode, Bash: chat.Bash, AutoMode: chat.AutoMode, Network: chat.Network, Reach: reach[chat.Network],
			Applies: applies, Facts: c.config.Folders.Facts(*run, chat.Modes),
		}, nil
	}
}

const nextMessage = "from the next message"

func (c *Controls) sets(run *session.Run, applies string, set func(*session.Chat)) gate.Plan {
	return changes(run, func(_ *sqlx.Tx, chat *session.Chat) error {
		set(chat)
		return nil
	}, c.setting(run, applies))
}

func switches(mode func(*session.Chat) *bool) func(*Controls, context.Context, *session.Run, toggle) (gate.Plan, error) {
	return func(c *Controls, _ context.Context, run *session.Run, t toggle) (gate.Plan, error) {
		return c.sets(run, nextMessage, func(chat *session.Chat) { *mode(chat) = t.Enabled }), nil
	}
}

func (c *Controls) setNetwork(_ context.Context, run *session.Run, t toggle) (gate.Plan, error) {
	return c.sets(run, "from the next request", func(chat *session.Chat) { chat.Network = t.Enabled }), nil
}

func (c *Controls) reportVPN(ctx context.Context, chat session.Chat) (any, error) {
	return c.config.Network.Status(ctx, chat)
}

func (c *Controls) vpnStatus(_ context.Context, run *session.Run, _ none) (gate.Plan, error) {
	return c.reads(run, c.reportVPN)
}

func (c *Controls) setVPN(_ context.Context, run *session.Run, t toggle) (gate.Plan, error) {
	plan := changes(run, func(_ *sqlx.Tx, chat *session.Chat) error {
		if chat.VPN = t.Enabled; chat.VPN && chat.VPNProfile == "" {
			return workspace.ErrNoProfile
		}
		return nil
	}, c.reportVPN)
	return plan, nil
}

func (c *Controls) getWorkdir(_ context.Context, run *session.Run, _ none) (gate.Plan, error) {
	return c.reads(run, c.setting(run, nextMessage))
}

type folder struct {
	Path string `json:"path" jsonschema:"An absolute path on the host."`
}

func (c *Controls) setWorkdir(_ context.Context, run *session.Run, f folder) (gate.Plan, error) {
	real, err := c.config.Folders.Check(f.Path)
	plan := c.sets(run, nextMessage, func(chat *session.Chat) { chat.Workdir = real })
	// The gate refuses the call if this is no longer what the person was shown.
	plan.Shown = folder{real}
	return plan, err
}

func (c *Controls) clearWorkdir(_ context.Context, run *session.Run, _ none) (gate.Plan, error) {
	return c.sets(run, nextMessage, func(chat *session.Chat) { chat.Workdir = "" }), nil
}

type optionalFolder struct {
	Path string `json:"path,omitempty" jsonschema:"An absolute path on the host. The default is the allowed root."`
}

func (c *Controls) listFolders(_ context.Context, _ *session.Run, f optionalFolder) (gate.Plan, error) {
	return gate.Plan{Do: func(context.Context) (any, error) { return c.config.Folders.List(f.Path) }}, nil
}
