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
	// Workspace describes the access that a turn of the viewing operator would have.
	Workspace workspace.Facts     `json:"workspace"`
	VPNStatus workspace.VPNStatus `json:"vpn_status"`
	Drive     DriveStatus         `json:"drive"`
}

// View returns a chat for an operator.
func (c *Controls) View(ctx context.Context, by access.Caller, id string) (v ChatView, err error) {
	if v.Chat, err = c.config.Sessions.Chat(ctx, by, id); err != nil {
		return v, err
	}
	sampleRun := session.Run{Owner: v.Owner, Origin: session.Web}
	if sampleRun.Policy.Rank, err = c.config.Sessions.RankOf(ctx, c.config.DB, v.Chat, session.OperatorAuthor(by)); err != nil {
		return v, err
	}
	v.Workspace = c.config.Folders.Facts(sampleRun, v.Modes)
	if v.VPNStatus, err = c.config.Network.Status(ctx, v.Chat); err == nil {
		v.Drive, err = c.config.Drive.Status(ctx, v.Chat)
	}
	return v, err
}

// ChatEdit is an operator's change to a chat. A nil field is left unchanged. Only an admin may set any field but Paused.
type ChatEdit struct {
	Revision string `json:"revision"`
	Paused   *bool  `json:"paused,omitempty"`
	adminEdit
}

type adminEdit struct {
	Managers   *[]string `json:"managers,omitempty"`
	AdminMode  *bool     `json:"admin_mode,omitempty"`
	Bash       *bool     `json:"bash,omitempty"`
	AutoMode   *bool     `json:"auto_mode,omitempty"`
	Network    *bool     `json:"network,omitempty"`
	Workdir    *string   `json:"workdir,omitempty"`
	VPNProfile *string   `json:"vpn_profile,omitempty"`
	VPN        *bool     `json:"vpn,omitempty"`
	DriveLink  *string   `json:"drive_link,omitempty"`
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
			if _, err := session.CancelDue(ctx, tx, id, "", "paused by "+by.Name); err != nil {
				return err
			}
		}
		if chat, err = session.ChangeChat(ctx, tx, id, func(chat *session.Chat) error { return c.apply(ctx, tx, chat, e) }); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "chat.save", id, audit.Detail{"connection": chat.Connection, "conversation_id": chat.ConversationID, "edit": e})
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

func (c *Controls) apply(ctx context.Context, tx *sqlx.Tx, chat *session.Chat, e ChatEdit) (err error) {
	if chat.Revision != e.Revision {
		return settings.ErrStale
	}
	if setIfGiven(&chat.Paused, e.Paused); !chat.Paused {
		chat.Flag = ""
	}
	setIfGiven(&chat.AdminMode, e.AdminMode)
	setIfGiven(&chat.Bash, e.Bash)
	setIfGiven(&chat.AutoMode, e.AutoMode)
	setIfGiven(&chat.Network, e.Network)
	setIfGiven(&chat.VPN, e.VPN)
	setIfGiven(&chat.VPNProfile, e.VPNProfile)
	if chat.VPN && chat.VPNProfile == "" {
		return workspace.ErrNoProfile.At("vpn_profile")
	}
	if e.VPNProfile != nil && chat.VPNProfile != "" {
		if err := c.config.Network.CheckAssignment(ctx, tx, chat.ChatID, chat.VPNProfile); err != nil {
			return err
		}
	}
	if e.Managers != nil {
		if chat.Managers, err = parseManagers(*e.Managers); err != nil {
			return err
		}
	}
	if e.Workdir != nil {
		if chat.Workdir, err = parseOptional(*e.Workdir, "workdir", c.config.Folders.Check); err != nil {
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

// Notes returns a chat's instructions and memory.
func (c *Controls) Notes(ctx context.Context, by access.Caller, id string) (workspace.Notes, error) {
	chat, err := c.config.Sessions.Chat(ctx, by, id)
	if err != nil {
		return workspace.Notes{}, err
	}
	return c.config.Folders.Notes(chat.Owner, chat.Workdir)
}

// SaveNotes stores a chat's instructions and memory.
func (c *Controls) SaveNotes(ctx context.Context, by access.Caller, id string, edit workspace.Notes) (saved workspace.Notes, err error) {
	chat, err := c.config.Sessions.Chat(ctx, by, id)
	if err != nil {
		return saved, err
	}
	err = c.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err = postgres.Lock(ctx, tx, "notes", id); err == nil {
			err = audit.Record(ctx, tx, by, "chat.notes", id, nil)
		}
		if err == nil {
			saved, err = c.config.Folders.SaveNotes(chat.Owner, chat.Workdir, edit)
		}
		return err
	})
	return saved, err
}
