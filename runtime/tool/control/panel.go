package control

import (
	"context"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/drive"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

const maxManagers = 256

// ChatView is a chat's settings, with the status of its workspace, VPN and Drive link.
type ChatView struct {
	session.Chat
	ConversationName string `json:"conversation_name"`
	// Workspace describes the access that a turn of the viewing operator would have.
	Workspace workspace.Facts     `json:"workspace"`
	VPNStatus workspace.VPNStatus `json:"vpn_status"`
	Drive     DriveStatus         `json:"drive"`
	workspace.Diagnosis
}

// View returns a chat for an operator. A part that is broken says so and fails nothing, since every edit starts from a view.
func (c *Controls) View(ctx context.Context, by access.Caller, id string) (v ChatView, err error) {
	if v.Chat, err = c.config.Sessions.Chat(ctx, by, id); err != nil {
		return v, err
	}
	secrets, err := c.config.Catalog.Guard(ctx)
	if err != nil {
		return v, err
	}
	v.Flag = secrets.RedactString(session.ShownFlag(by, v.Flag))
	if v.ConversationName, err = c.config.Sessions.ConversationName(ctx, v.Owner); err != nil {
		return v, err
	}
	sampleRun := session.Run{Owner: v.Owner, Origin: session.Web, Author: session.OperatorAuthor(by)}
	if sampleRun.Policy.Rank, err = c.config.Sessions.RankOf(ctx, c.config.DB, v.Chat, sampleRun.Author); err != nil {
		return v, err
	}
	if v.Workspace, err = c.config.Folders.Facts(ctx, sampleRun, v.Modes); err != nil {
		return v, err
	}
	if v.VPNStatus, err = c.config.Network.Status(ctx, v.Chat); err != nil {
		return v, err
	}
	if v.Drive, err = c.config.Drive.Status(ctx, v.Chat); postgres.Unavailable(err) {
		return v, err
	} else if err != nil {
		v.Drive.Problem = "The Drive settings cannot be read; an admin must save them again under Host."
	}
	v.Diagnosis, err = c.config.Folders.Diagnose(ctx, v.Owner, v.Workdir)
	return v, err
}

// Browse lists the folders that an admin could give to a chat, or with no chat to one of their own web chats.
func (c *Controls) Browse(ctx context.Context, by access.Caller, id, path string) (workspace.Listing, error) {
	if id == "" {
		return c.config.Folders.List(ctx, session.Owner{Operator: by.OperatorName()}, path)
	}
	chat, err := c.config.Sessions.Chat(ctx, by, id)
	if err != nil {
		return workspace.Listing{}, err
	}
	return c.config.Folders.List(ctx, chat.Owner, path)
}

// ChatEdit is an operator's change to a chat. A nil field is left unchanged. Only an admin may set any field but Paused.
type ChatEdit struct {
	Revision string `json:"revision"`
	Paused   *bool  `json:"paused,omitempty"`
	adminEdit
}

type adminEdit struct {
	Managers  *[]string `json:"managers,omitempty"`
	AdminMode *bool     `json:"admin_mode,omitempty"`
	Bash      *bool     `json:"bash,omitempty"`
	AutoMode  *bool     `json:"auto_mode,omitempty"`
	Network   *bool     `json:"network,omitempty"`
	Workdir   *string   `json:"workdir,omitempty"`
	// ShareWorkdir accepts a Workdir that another conversation has. It is not stored.
	ShareWorkdir bool    `json:"share_workdir,omitempty"`
	VPNProfile   *string `json:"vpn_profile,omitempty"`
	VPN          *bool   `json:"vpn,omitempty"`
	DriveLink    *string `json:"drive_link,omitempty"`
}

func setIfGiven[T any](field, given *T) {
	if given != nil {
		*field = *given
	}
}

// Edit changes a chat for an operator. It needs no approval, since a person is making the change.
func (c *Controls) Edit(ctx context.Context, by access.Caller, id string, e ChatEdit) (ChatView, error) {
	if e.adminEdit != (adminEdit{}) && !by.IsAdmin() {
		return ChatView{}, fault.New(fault.Forbidden, "forbidden", "only an admin can change a conversation's controls and managers")
	}
	chat, err := c.config.Sessions.Chat(ctx, by, id)
	if err != nil {
		return ChatView{}, err
	}
	if err := c.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		// Every transaction locks runs before their chat, to avoid deadlocks.
		if e.Paused != nil && *e.Paused && !chat.Paused {
			if err := c.config.Sessions.CancelForPause(ctx, tx, id, "paused by "+by.Name); err != nil {
				return err
			}
		}
		if e.VPNProfile != nil {
			if err := workspace.LockProfile(ctx, tx, *e.VPNProfile); err != nil {
				return err
			}
		}
		var before session.Chat
		if chat, err = session.ChangeChat(ctx, tx, id, func(chat *session.Chat) error {
			before = *chat
			return c.apply(ctx, tx, chat, e)
		}); err != nil {
			return err
		}
		after := auditedControls(chat)
		after["share_workdir"] = e.ShareWorkdir && chat.Workdir != before.Workdir && chat.Workdir != ""
		return audit.Record(ctx, tx, by, "chat.save", id,
			audit.Detail{"connection": chat.Connection, "conversation_id": chat.ConversationID, "changed": audit.Changes(auditedControls(before), after)})
	}); err != nil {
		return ChatView{}, err
	}
	if e.DriveLink == nil || chat.DriveFolder == "" {
		return c.View(ctx, by, id)
	}
	status, err := c.config.Drive.Verify(ctx, chat)
	if err != nil {
		return ChatView{}, err
	}
	view, err := c.View(ctx, by, id)
	view.Drive = status
	return view, err
}

// auditedControls returns what an edit can change, for audit.Changes to compare.
func auditedControls(chat session.Chat) audit.Detail {
	return audit.Detail{
		"paused": chat.Paused, "managers": chat.Managers, "admin_mode": chat.AdminMode, "bash": chat.Bash, "auto_mode": chat.AutoMode,
		"workdir": chat.Workdir, "network": chat.Network, "vpn_profile": chat.VPNProfile, "vpn": chat.VPN, "drive_folder": chat.DriveFolder,
	}
}

// apply checks only what the edit changes. A form sends all of its fields, and one that has broken must not keep another from being turned off.
func (c *Controls) apply(ctx context.Context, tx *sqlx.Tx, chat *session.Chat, e ChatEdit) (err error) {
	if chat.Revision != e.Revision {
		return settings.ErrStale
	}
	before := *chat
	if setIfGiven(&chat.Paused, e.Paused); !chat.Paused {
		chat.Flag = ""
	}
	setIfGiven(&chat.AdminMode, e.AdminMode)
	setIfGiven(&chat.Bash, e.Bash)
	setIfGiven(&chat.AutoMode, e.AutoMode)
	setIfGiven(&chat.Network, e.Network)
	setIfGiven(&chat.VPN, e.VPN)
	setIfGiven(&chat.VPNProfile, e.VPNProfile)
	if chat.VPN && !before.VPN && chat.VPNProfile == "" {
		return workspace.ErrNoProfile.At("vpn_profile")
	}
	if chat.VPNProfile != "" && (chat.VPNProfile != before.VPNProfile || chat.VPN && !before.VPN) {
		if err := c.config.Network.CheckAssignment(ctx, tx, chat.ChatID, chat.VPNProfile); err != nil {
			return err
		}
	}
	if e.Managers != nil {
		if chat.Managers, err = parseManagers(*e.Managers); err != nil {
			return err
		}
	}
	if e.Workdir != nil && *e.Workdir != chat.Workdir {
		check := func(path string) (string, error) {
			return c.config.Folders.Check(ctx, tx, chat.Owner, path, e.ShareWorkdir)
		}
		if chat.Workdir, err = parseOptional(*e.Workdir, "workdir", check); err != nil {
			return err
		}
	}
	if e.DriveLink != nil {
		chat.DriveVerified = false
		chat.DriveFolder, err = parseOptional(*e.DriveLink, "drive_link", drive.ParseLink)
	}
	return err
}

// parseOptional parses a field that a blank value clears.
func parseOptional(given, field string, parse func(string) (string, error)) (string, error) {
	if strings.TrimSpace(given) == "" {
		return "", nil
	}
	value, err := parse(given)
	return value, fault.Locate(err, field)
}

func parseManagers(given []string) ([]string, error) {
	list := []string{}
	for _, id := range given {
		if id = strings.TrimSpace(id); id == "" || len(id) > abi.MaxID || postgres.Text(id) != id || len(given) > maxManagers {
			return nil, fault.Request("managers", `"managers" must list up to %d sender ids`, maxManagers)
		} else if !slices.Contains(list, id) {
			list = append(list, id)
		}
	}
	return list, nil
}
