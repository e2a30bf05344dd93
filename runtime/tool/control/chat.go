package control

import (
	"context"
	"fmt"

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
	return func(ctx context.Context, chat session.Chat) (any, error) {
		facts, err := c.config.Folders.Facts(ctx, *run, chat.Modes)
		return chatSettings{
			AdminMode: chat.AdminMode, Bash: chat.Bash, AutoMode: chat.AutoMode, Network: chat.Network, Enforcement: networkEnforcement[chat.Network],
			Applies: applies, Facts: facts,
		}, err
	}
}

const nextMessage = "from the next message"

var onOrOff = map[bool]string{true: "on", false: "off"}

var writeAccess = map[workspace.Policy]string{
	workspace.PolicyReadOnly: "can only read the workspace",
	workspace.PolicyAsk:      "can write files and run commands, each with an approval",
	workspace.PolicyAuto:     "can write files and run commands without approval",
}

// setMode returns the plan function of a control that turns one mode on or off.
// Its card shows the effect of all modes together, since another may keep writes on.
func setMode(name string, mode func(*session.Chat) *bool) func(*Controls, context.Context, *session.Run, toggle) (gate.Plan, error) {
	describe := func(chat session.Chat) string {
		anyone, admin := workspace.PolicyOf(chat.Modes, session.Participant), workspace.PolicyOf(chat.Modes, session.Admin)
		text := fmt.Sprintf("%s mode is %s. The agent %s", name, onOrOff[*mode(&chat)], writeAccess[anyone])
		if admin != anyone {
			text += "; for an admin, it " + writeAccess[admin]
		}
		return text + "."
	}
	return func(c *Controls, ctx context.Context, run *session.Run, t toggle) (gate.Plan, error) {
		return c.planSetting(ctx, run, setting{describe: describe, set: func(chat *session.Chat) { *mode(chat) = t.Enabled }, report: c.reportSettings(run, nextMessage)})
	}
}

func (c *Controls) setNetwork(ctx context.Context, run *session.Run, t toggle) (gate.Plan, error) {
	describe := func(chat session.Chat) string {
		switch {
		case !chat.Network:
			return "The network is off. The shell reaches nothing."
		case chat.VPN && t.Enabled:
			return "The network is on. The shell reaches public addresses, and the private ones of this conversation's VPN."
		}
		return "The network is on. The shell reaches public addresses."
	}
	return c.planSetting(ctx, run, setting{describe: describe, set: func(chat *session.Chat) { chat.Network = t.Enabled }, report: c.reportSettings(run, "at once")})
}

func (c *Controls) reportVPN(ctx context.Context, chat session.Chat) (any, error) {
	return c.config.Network.Status(ctx, chat)
}

func (c *Controls) vpnStatus(_ context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return c.planReport(run, c.reportVPN)
}

func (c *Controls) setVPN(ctx context.Context, run *session.Run, t toggle) (gate.Plan, error) {
	return c.planSetting(ctx, run, setting{
		describe: func(chat session.Chat) string {
			switch {
			case !chat.VPN:
				return "The VPN is off. The shell reaches no private address."
			case !t.Enabled:
				// Turning it off does not depend on the profile, which may be deleted meanwhile.
				return "The VPN is on."
			case chat.VPNProfile == "":
				return "The VPN cannot start, because no profile is assigned."
			}
			return fmt.Sprintf("The VPN is on. While the network is on too, the shell reaches the networks of the profile %q.", chat.VPNProfile)
		},
		set: func(chat *session.Chat) { chat.VPN = t.Enabled },
		check: func(_ context.Context, _ *sqlx.Tx, chat session.Chat) error {
			if chat.VPN && chat.VPNProfile == "" {
				return workspace.ErrNoProfile
			}
			return nil
		},
		report: c.reportVPN,
	})
}

func (c *Controls) getWorkdir(_ context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return c.planReport(run, c.reportSettings(run, nextMessage))
}

type folder struct {
	Path string `json:"path" jsonschema:"An absolute path on the host."`
}

func describeWorkdir(chat session.Chat) string {
	if chat.Workdir == "" {
		return "The workspace is this conversation's default folder."
	}
	return fmt.Sprintf("The workspace is %q. Everyone who writes here can have the agent read its files, and its instructions and memory apply.", chat.Workdir)
}

func (c *Controls) setWorkdir(ctx context.Context, run *session.Run, f folder) (gate.Plan, error) {
	resolved, err := c.config.Folders.Check(ctx, c.config.DB, run.Owner, f.Path, false)
	if err != nil {
		return gate.Plan{}, err
	}
	plan, err := c.planSetting(ctx, run, setting{
		describe: describeWorkdir,
		set:      func(chat *session.Chat) { chat.Workdir = resolved },
		check: func(ctx context.Context, tx *sqlx.Tx, _ session.Chat) error {
			_, err := c.config.Folders.Check(ctx, tx, run.Owner, resolved, false)
			return err
		},
		report: c.reportSettings(run, nextMessage),
	})
	// The card shows the resolved path, so the gate refuses the call if it resolves differently after approval.
	plan.Shown = folder{resolved}
	return plan, err
}

func (c *Controls) clearWorkdir(ctx context.Context, run *session.Run, _ noArguments) (gate.Plan, error) {
	return c.planSetting(ctx, run, setting{describe: describeWorkdir, set: func(chat *session.Chat) { chat.Workdir = "" }, report: c.reportSettings(run, nextMessage)})
}

type optionalFolder struct {
	Path string `json:"path,omitempty" jsonschema:"An absolute path on the host. The default is the allowed root."`
}

func (c *Controls) listFolders(_ context.Context, run *session.Run, f optionalFolder) (gate.Plan, error) {
	return gate.Plan{Do: func(ctx context.Context) (any, error) { return c.config.Folders.List(ctx, run.Owner, f.Path) }}, nil
}
