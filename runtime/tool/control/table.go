// Package control has the controls: tools with which people change a chat's
// settings, or manage the whole host, by asking the agent.
//
// Start at the table in table.go, which gives each control's rank, approval
// policy and plan function. The gate enforces the first two. A control acts on
// the chat of the run that calls it, and has no argument that names another.
// chat.go changes modes, network and workspace, the drive*.go files sync
// with Google Drive, guide.go edits the agent's guide, and lifecycle.go and the
// restart*.go files restart and update the host. panel.go lets operators
// edit a chat without the agent. card.go words a change for the person who approves it.
package control

import (
	"context"
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// Config holds the controls' dependencies.
type Config struct {
	DB        *postgres.DB
	Catalog   *catalog.Catalog
	Sessions  *session.Store
	Folders   *workspace.Folders
	Network   *workspace.Network
	Drive     *Drive
	Guide     *Guide
	Lifecycle *Lifecycle
}

// Controls provides the tools, and the panel's access to the same settings. It is safe for concurrent use.
type Controls struct{ config Config }

// New returns the controls.
func New(config Config) *Controls { return &Controls{config} }

// control is a row of the table.
type control struct {
	name      string
	authority session.Rank
	approval  approvalPolicy
	build     toolBuilder
	// description is for the model and for the reference page.
	description string
}

// approvalPolicy says when a control needs approval. Its values are printed on the reference page.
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

// toolBuilder makes the tool for a row of the table.
type toolBuilder func(*Controls, control) gate.Tool

// plannedBy returns the builder of a tool with the given plan function and its row's rank and approval policy.
func plannedBy[A any](plan func(*Controls, context.Context, *session.Run, A) (gate.Plan, error)) toolBuilder {
	return func(c *Controls, row control) gate.Tool {
		tool := gate.Tool{Name: row.name, Description: row.description, MinRank: row.authority, ReadOnly: slices.Contains(readOnly, row.name), Ending: row.ending}
		return gate.Define(tool, func(ctx context.Context, agent gate.Agent, arguments A) (gate.Plan, error) {
			p, err := plan(c, ctx, agent.Run, arguments)
			notes := []string{row.description}
			if p.Approval != nil {
				notes = append(notes, p.Approval.Notes...)
			}
			if p.Approval = nil; row.approval.neededIn(agent.Run.Policy.Modes) {
				p.Approval = &gate.ApprovalRequest{Kind: approval.Control, Authority: row.authority, Notes: notes}
			}
			return p, err
		})
	}
}

// Tools returns a tool for each row of the table.
func (c *Controls) Tools() (tools []gate.Tool) {
	for _, row := range table {
		tools = append(tools, row.build(c, row))
	}
	return tools
}

// readOnly lists the controls that change nothing.
var readOnly = []string{"get_channel_vpn_status", "get_channel_workdir", "list_folders", "get_channel_drive_folder", "get_gateway_guide"}

// table lists every control: the rank that may call it, whether a person of that rank must approve, and what it does.
var table = []control{
	{"set_channel_admin_mode", session.Admin, always, plannedBy(setMode("Admin", func(c *session.Chat) *bool { return &c.AdminMode })),
		"Turns Admin mode on or off from the next message: an admin's turns get bash and write_file without approval."},
	{"set_channel_bash", session.Manager, always, plannedBy(setMode("Bash", func(c *session.Chat) *bool { return &c.Bash })),
		"Turns Bash mode on or off from the next message: everyone's turns get bash and write_file, each call with approval."},
	{"set_channel_auto_mode", session.Manager, always, plannedBy(setMode("Auto", func(c *session.Chat) *bool { return &c.AutoMode })),
		"Turns Auto mode on or off from the next message: everyone's turns get bash and write_file without approval."},
	{"set_channel_network", session.Admin, always, plannedBy((*Controls).setNetwork),
		"Lets this conversation's shell reach public addresses, or stops it, at once."},

	{"get_channel_vpn_status", session.Participant, never, plannedBy((*Controls).vpnStatus),
		"Says whether this conversation's VPN is off, connecting, connected or failed, and which secrets it lacks."},
	{"set_channel_vpn", session.Manager, always, plannedBy((*Controls).setVPN),
		"Starts or stops the VPN that an operator assigned to this conversation. Read its status afterwards to see whether it connected."},

	{"get_channel_workdir", session.Participant, never, plannedBy((*Controls).getWorkdir),
		"Says which folder is this conversation's workspace, and what its shell can touch."},
	{"set_channel_workdir", session.Admin, always, plannedBy((*Controls).setWorkdir),
		"Makes an existing folder inside the allowed root, which no other chat has, this conversation's workspace from the next message. Nothing is copied."},
	{"clear_channel_workdir", session.Admin, always, plannedBy((*Controls).clearWorkdir),
		"Goes back to the default workspace from the next message. Nothing is deleted."},
	{"list_folders", session.Admin, never, plannedBy((*Controls).listFolders),
		"Lists the subfolders of a folder inside the allowed root, except the host's and other chats'. A shell cannot see them unless one becomes its workspace."},

	{"get_channel_drive_folder", session.Participant, never, plannedBy((*Controls).driveStatus),
		"Says which Drive folder is linked, whether sync is ready, and how the last pass went."},
	{"sync_channel_drive", session.Participant, never, plannedBy((*Controls).syncDrive),
		"Syncs the workspace with its linked Drive folder, both ways. After 40 seconds it returns while the pass goes on."},
	{"confirm_channel_drive_sync", session.Admin, always, plannedBy((*Controls).confirmDrive),
		"Confirms the preview of a sync that has stopped to ask, for a new pairing or many deletions, and syncs."},
	{"set_channel_drive_folder", session.Admin, always, plannedBy((*Controls).linkDrive),
		"Links a Drive folder, given as a link or an id, and tests that it can be read."},
	{"clear_channel_drive_folder", session.Admin, always, plannedBy((*Controls).unlinkDrive),
		"Unlinks the Drive folder and ends its scheduled sync. Files stay on both sides."},

	{"update_gateway", session.Admin, unlessAutoOrAdmin, plannedBy((*Controls).update),
		"Starts an update of the whole host from its signed source. End the turn afterwards; the outcome is reported here."},
	{"restart_gateway", session.Admin, unlessAdminMode, plannedBy((*Controls).restart),
		"Restarts the whole host once running work has finished, or gives up after five minutes. End the turn afterwards."},

	{"get_gateway_guide", session.Participant, never, plannedBy((*Controls).readGuide),
		"Lists the files of the operating guide that all conversations share, or returns one."},
	{"update_gateway_guide", session.Admin, always, plannedBy((*Controls).writeGuide),
		"Replaces or adds one file of the operating guide, for all conversations, from their next message."},
	{"reset_gateway_guide", session.Admin, always, plannedBy((*Controls).resetGuide),
		"Restores one file of the operating guide to the shipped text, or with no file all of them."},
}
