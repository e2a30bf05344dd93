// Package control has the tools with which people change, from a chat, how that
// chat or the whole host works. table.go declares them all. The panel reaches
// the same effects directly, through panel.go.
package control

import (
	"context"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Config is what Controls are made of.
type Config struct {
	DB        *postgres.DB
	Sessions  *session.Store
	Folders   *workspace.Folders
	Network   *workspace.Network
	Drive     *Drive
	Guide     *Guide
	Lifecycle *Lifecycle
}

// Controls is safe for concurrent use.
type Controls struct{ config Config }

// New returns the controls.
func New(config Config) *Controls { return &Controls{config} }

// control is a row of the table.
type control struct {
	name      string
	authority session.Rank
	approval  approvalPolicy
	effect    effect
	// description is for the model and for the reference page.
	description string
}

// approvalPolicy says when a person must decide.
type approvalPolicy string

const (
	never             approvalPolicy = "no"
	always            approvalPolicy = "yes"
	unlessAdminMode   approvalPolicy = "yes, except in Admin mode"
	unlessAutoOrAdmin approvalPolicy = "yes, except in Auto or Admin mode"
)

func (a approvalPolicy) neededIn(modes session.Modes) bool {
	switch a {
	case unlessAdminMode:
		return !modes.AdminMode
	case unlessAutoOrAdmin:
		return !modes.AdminMode && !modes.AutoMode
	}
	return a != never
}

// effect makes a row's tool.
type effect func(*Controls, control) gate.Tool

// does returns the effect of a method that plans a call. No control takes the name of a conversation: it acts on the run's own.
func does[A any](plan func(*Controls, context.Context, *session.Run, A) (gate.Plan, error)) effect {
	return func(c *Controls, row control) gate.Tool {
		tool := gate.Tool{Name: row.name, Description: row.description, Needs: row.authority}
		return gate.Define(tool, func(ctx context.Context, caller gate.Caller, arguments A) (gate.Plan, error) {
			p, err := plan(c, ctx, caller.Run, arguments)
			if row.approval.neededIn(caller.Run.Terms.Modes) {
				p.Ask = &gate.ApprovalRequest{Kind: approval.Control, Authority: row.authority, Notes: []string{row.description}}
			}
			return p, err
		})
	}
}

// Tools returns a tool for each row of the table.
func (c *Controls) Tools() (tools []gate.Tool) {
	for _, row := range table {
		tools = append(tools, row.effect(c, row))
	}
	return tools
}

const (
	participant = session.Participant
	manager     = session.Manager
	admin       = session.Admin
)

// table is every control: who may call it, whether a person with the same authority must approve, and what it does.
var table = []control{
	{"set_channel_admin_mode", admin, always, does(switches(func(c *session.Chat) *bool { return &c.AdminMode })),
		"Turns Admin mode on or off from the next message: an admin's turns get bash and write_file without approval."},
	{"set_channel_bash", manager, always, does(switches(func(c *session.Chat) *bool { return &c.Bash })),
		"Turns Bash mode on or off from the next message: everyone's turns get bash and write_file, each call with approval."},
	{"set_channel_auto_mode", manager, always, does(switches(func(c *session.Chat) *bool { return &c.AutoMode })),
		"Turns Auto mode on or off from the next message: everyone's turns get bash and write_file without approval."},
	{"set_channel_network", admin, always, does((*Controls).setNetwork),
		"Lets this conversation's shell reach public addresses, or stops it, from its next request."},

	{"get_channel_vpn_status", participant, never, does((*Controls).vpnStatus),
		"Says whether this conversation's VPN is off, connecting, connected or failed, and which secrets it lacks."},
	{"set_channel_vpn", manager, always, does((*Controls).setVPN),
		"Starts or stops the VPN that an operator assigned to this conversation. Read its status afterwards to see whether it connected."},

	{"get_channel_workdir", participant, never, does((*Controls).getWorkdir),
		"Says which folder is this conversation's workspace, and what its shell can touch."},
	{"set_channel_workdir", admin, always, does((*Controls).setWorkdir),
		"Makes an existing folder inside the allowed root this conversation's workspace from the next message. Nothing is copied."},
	{"clear_channel_workdir", admin, always, does((*Controls).clearWorkdir),
		"Goes back to the default workspace from the next message. Nothing is deleted."},
	{"list_folders", admin, never, does((*Controls).listFolders),
		"Lists the subfolders of a folder inside the allowed root. A shell cannot see them unless one becomes its workspace."},

	{"get_channel_drive_folder", participant, never, does((*Controls).driveStatus),
		"Says which Drive folder is linked, whether sync is ready, and how the last pass went."},
	{"sync_channel_drive", participant, never, does((*Controls).syncDrive),
		"Syncs the workspace with its linked Drive folder, both ways. After 40 seconds it returns while the pass goes on."},
	{"set_channel_drive_folder", admin, always, does((*Controls).linkDrive),
		"Links a Drive folder, given as a link or an id, and tests that it can be read."},
	{"clear_channel_drive_folder", admin, always, does((*Controls).unlinkDrive),
		"Unlinks the Drive folder and ends its scheduled sync. Files stay on both sides."},

	{"update_gateway", admin, unlessAutoOrAdmin, does((*Controls).update),
		"Starts an update of the whole host from its signed source. End the turn afterwards; the outcome is reported here."},
	{"restart_gateway", admin, unlessAdminMode, does((*Controls).restart),
		"Restarts the whole host once running work has finished, or gives up after five minutes. End the turn afterwards."},

	{"get_gateway_guide", participant, never, does((*Controls).readGuide),
		"Lists the files of the operating guide that all conversations share, or returns one."},
	{"update_gateway_guide", admin, always, does((*Controls).writeGuide),
		"Replaces or adds one file of the operating guide, for all conversations, from their next message."},
	{"reset_gateway_guide", admin, always, does((*Controls).resetGuide),
		"Restores one file of the operating guide to the shipped text, or with no file all of them."},
}
