package control

import "github.com/bulkhead-host/bulkhead/runtime/session"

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
