// Package access says who is asking and what they may do.
//
// Every entry point of the host builds one Caller, and passes it down to the stores.
// The entry point checks its permissions: the route table in admin does so for HTTP,
// and the gate for tool calls. A store checks its Scope, filters lists by it,
// and names it in the audit log.
package access

import (
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Permission is the right to read or write one kind of thing.
type Permission string

// The permissions.
const (
	ConnectorsRead   Permission = "connectors:read"
	ConnectorsWrite  Permission = "connectors:write"
	ConnectionsRead  Permission = "connections:read"
	ConnectionsWrite Permission = "connections:write"
	MessagesRead     Permission = "messages:read"
	MessagesWrite    Permission = "messages:write"
	SessionsRead     Permission = "sessions:read"
	SessionsWrite    Permission = "sessions:write"
	ClientsRead      Permission = "clients:read"
	ClientsWrite     Permission = "clients:write"
	RoutesRead       Permission = "routes:read"
	RoutesWrite      Permission = "routes:write"
	OperatorsRead    Permission = "operators:read"
	OperatorsWrite   Permission = "operators:write"
	AuditRead        Permission = "audit:read"
	AuditWrite       Permission = "audit:write"
	SystemRead       Permission = "system:read"
	SystemWrite      Permission = "system:write"
	ApprovalsWrite   Permission = "approvals:write"
	// ResultsRead shows the arguments and results of tool calls that were made for other people.
	ResultsRead Permission = "results:read"
)

// Role is a set of permissions.
type Role string

// The roles.
const (
	Admin  Role = "admin"
	Editor Role = "editor"
	Viewer Role = "viewer"
)

// basePermissions define the roles, and never grow. Tokens and runs store a list
// of permissions, which cannot name one that a later release adds.
var (
	viewing         = []Permission{ConnectorsRead, ConnectionsRead, MessagesRead, SessionsRead, ClientsRead, RoutesRead, SystemRead}
	editing         = slices.Concat(viewing, []Permission{ConnectorsWrite, ConnectionsWrite, MessagesWrite, SessionsWrite, ClientsWrite, RoutesWrite, ApprovalsWrite})
	administering   = slices.Concat(editing, []Permission{OperatorsRead, OperatorsWrite, AuditRead, AuditWrite, SystemWrite})
	basePermissions = map[Role][]Permission{Admin: administering, Editor: editing, Viewer: viewing}
)

// addedPermissions is where a new permission goes, for each role that gets it.
var addedPermissions = map[Role][]Permission{Admin: {ResultsRead}}

// Permissions returns what the role may do, which is nothing for an unknown role.
func (r Role) Permissions() []Permission {
	return slices.Concat(basePermissions[r], addedPermissions[r])
}

// NewToken returns a random credential with a prefix that says what it is, and the hash to store.
func NewToken(prefix string) (token string, hash []byte) {
	token = prefix + "_" + strings.ToLower(rand.Text()+rand.Text())
	return token, Hash(token)
}

// Hash returns what is stored of a token.
func Hash(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

// ErrUnauthorized is the answer to a credential that is missing, wrong or no longer valid.
var ErrUnauthorized = fault.New(fault.Unauthorized, "unauthorized", `sign in, or send a valid token as "Authorization: Bearer <token>"`)
