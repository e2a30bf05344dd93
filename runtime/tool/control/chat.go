package control

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

type noArguments struct{}

type toggle struct {
	Enabled bool `json:"enabled"`
}

// chatReport returns a control's result for a chat.
type chatReport func(context.Context, session.Chat) (any, error)

// planChange returns a plan that changes the run's chat in the gate's audit transaction, and then reports on it.
func planChange(run *session.Run, change func(*session.Chat) error, report chatReport) gate.Plan {
	var changed session.Chat
	return gate.Plan{
		Commit: func(ctx context.Context, tx *sqlx.Tx) (err error) {
			changed, err = session.ChangeChat(ctx, tx, run.ChatID, change)
			return err
		},
		Do: func(ctx context.Context) (any, error) { return report(ctx, changed) },
	}
}

// planReport returns a plan that only reports on the run's chat.
func (c *Controls) planReport(run *session.Run, report chatReport) (gate.Plan, error) {
	return gate.Plan{Do: func(ctx context.Context) (any, error) {
		chat, err := session.GetChat(ctx, c.config.DB, run.ChatID)
		if err != nil {
			return nil, err
		}
		return report(ctx, chat)
	}}, nil
}

// chatSettings is the result of the controls for modes, network and workspace. Applies says when a change takes effect.
type chatSettings struct {
	AdminMode   bool   `json:"admin_mode"`
	Bash        bool   `json:"bash"`
	AutoMode    bool   `json:"auto_mode"`
	Network     bool   `json:"network"`
	Enforcement string `json:"network_enforcement"`
	Applies     string `json:"applies"`
	workspace.Facts
}

var networkEnforcement = map[bool]string{
	false: "the shell has no network, and the host's proxy refuses every request",
	true:  "the shell's only way out is the host's proxy, which allows public addresses and refuses private, loopback and metadata ones",
}

func (c *Controls) reportSettings(run *session.Run, applies string) chatReport {
	return func(_ context.Context, chat session.Chat) (any, error) {
		return chatSettings{
			AdminMode: chat.AdminMode, Bash: chat.Bash, AutoMode: chat.AutoMode, Network: chat.Network, Enforcement: networkEnforcement[chat.Network],
			Applies: applies, Facts: c.config.Folders.Facts(*run, chat.Modes),
		}, nil
	}
}

const nextMessage = "from the next message"

func (c *Controls) planSetting(run *session.Run, applies string, set func(*session.Chat)) gate.Plan {
	return planChange(run, func(chat *session.Chat) error {
		set(chat)
		return nil
	}, c.reportSettings(run, applies))
}

// setMode returns the plan function of a control that turns one mode on or off.
func setMode(mode func(*session.Chat) *bool) func(*Controls, context.Context, *session.Run, toggle) (gate.Plan, error) {
	return func(c *Controls, _ context.Context, run *session.Run, t toggle) (gate.Plan, error) {
		return c.planSetting(run, nextMessage, func(chat *session.Chat) { *mode(chat) = t.Enabled }), nil
	}
}

func (c *Controls) setNetwork(_ context.Context, run *session.Run, t toggle) (gate.Plan, error) {
	return c.planSetting(run, "from the next request", func(chat *session.Chat) { chat.Network = t.Enabled }), nil
}

func (c *Controls) reportVPN(ctx context.Context, chat session.Chat) (any, error) {
	return c.config.Network.Status(ctx, chat)
}

func (c *Controls) vpnStatus(_ context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return c.planReport(run, c.reportVPN)
}

func (c *Controls) setVPN(_ context.Context, run *session.Run, t toggle) (gate.Plan, error) {
	return planChange(run, func(chat *session.Chat) error {
		if chat.VPN = t.Enabled; chat.VPN && chat.VPNProfile == "" {
			return workspace.ErrNoProfile
		}
		return nil
	}, c.reportVPN), nil
}

func (c *Controls) getWorkdir(_ context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return c.planReport(run, c.reportSettings(run, nextMessage))
}

type folder struct {
	Path string `json:"path" jsonschema:"An absolute path on the host."`
}

func (c *Controls) setWorkdir(_ context.Context, run *session.Run, f folder) (gate.Plan, error) {
	resolved, err := c.config.Folders.Check(f.Path)
	plan := c.planSetting(run, nextMessage, func(chat *session.Chat) { chat.Workdir = resolved })
	// The card shows the resolved path, so the gate refuses the call if it resolves differently after approval.
	plan.Shown = folder{resolved}
	return plan, err
}

func (c *Controls) clearWorkdir(_ context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return c.planSetting(run, nextMessage, func(chat *session.Chat) { chat.Workdir = "" }), nil
}

type optionalFolder struct {
	Path string `json:"path,omitempty" jsonschema:"An absolute path on the host. The default is the allowed root."`
}

func (c *Controls) listFolders(_ context.Context, _ *session.Run, f optionalFolder) (gate.Plan, error) {
	return gate.Plan{Do: func(context.Context) (any, error) { return c.config.Folders.List(f.Path) }}, nil
}
