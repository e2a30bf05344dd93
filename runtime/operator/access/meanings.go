package access

import "slices"

// meanings completes "may …" for each permission. The panel shows them, and a test holds docs/security.md to them.
var meanings = map[Permission]string{
	ConnectorsRead:   "see the installed connectors",
	ConnectorsWrite:  "install, upgrade, roll back and remove connectors, whose code handles messages",
	ConnectionsRead:  "see connections and their logs, without their secrets",
	ConnectionsWrite: "change, trace and delete connections, replace their secrets, reset their state, and accept changes of a tool catalog",
	MessagesRead:     "read every conversation and its files, and connectors' state and crashed inputs",
	MessagesWrite:    "send messages and drafts as the bot",
	SessionsRead:     "read the agent's transcripts and approvals, except what is private to a turn",
	SessionsWrite:    "talk to the agent, pause or stop it, change its instructions, and with the right to send, erase conversations",
	ClientsRead:      "see clients, their local agents and the list of business calls",
	ClientsWrite:     "change clients, authorize and revoke local agents, call business systems by hand, and settle uncertain writes",
	RoutesRead:       "see routes and their rules",
	RoutesWrite:      "change routes, and so which business calls are allowed and which need approval",
	OperatorsRead:    "see operators and everyone's tokens",
	OperatorsWrite:   "add and remove operators, reset their passwords, and revoke anyone's token",
	AuditRead:        "read the audit log",
	AuditWrite:       "change how long the audit log is kept",
	SystemRead:       "see the host's state and settings",
	SystemWrite:      "change the model and the host's settings, restart and update it, and run an outside engine",
	ApprovalsWrite:   "approve business calls, refunds and other writes included",
	ResultsRead:      "read the arguments and results of other people's tool calls",
}

// Meaning says what the permission allows, to follow the word "may".
func (p Permission) Meaning() string { return meanings[p] }

// Roles are in rising order. Each has all the permissions of the one before.
var Roles = []Role{Viewer, Editor, Admin}

// Adds returns the role's permissions that the role below it lacks.
func (r Role) Adds() []Permission {
	var below []Permission
	if i := slices.Index(Roles, r); i > 0 {
		below = Roles[i-1].Permissions()
	}
	return slices.DeleteFunc(r.Permissions(), func(p Permission) bool { return slices.Contains(below, p) })
}

// Powers says what the role may do beyond the role below it.
func (r Role) Powers() (powers []string) {
	for _, p := range r.Adds() {
		powers = append(powers, p.Meaning())
	}
	if r == Admin {
		// These need the whole role, and no one permission. See Caller.IsAdmin.
		powers = append(powers, "turn on and approve a chat's controls, such as the shell, and name its managers")
	}
	return powers
}
