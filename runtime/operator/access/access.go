// Package access knows the operators: their roles, passwords, sign-ins and tokens.
// Passwords are kept as argon2id hashes and every other credential as SHA-256,
// so the database holds nothing that can be presented.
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
)

// Role is a set of permissions.
type Role string

// The roles.
const (
	Admin  Role = "admin"
	Editor Role = "editor"
	Viewer Role = "viewer"
)

var (
	viewing = []Permission{ConnectorsRead, ConnectionsRead, MessagesRead, SessionsRead, ClientsRead, RoutesRead, SystemRead}
	editing = slices.Concat(viewing, []Permission{ConnectorsWrite, ConnectionsWrite, MessagesWrite, SessionsWrite, ClientsWrite, RoutesWrite, ApprovalsWrite})
	all     = slices.Concat(editing, []Permission{OperatorsRead, OperatorsWrite, AuditRead, AuditWrite, SystemWrite})
)

// Permissions returns what the role may do, which is nothing for an unknown role.
func (r Role) Permissions() []Permission {
	return slices.Clone(map[Role][]Permission{Admin: all, Editor: editing, Viewer: viewing}[r])
}

// Automation is the built-in operator of BULKHEAD_ADMIN_TOKEN.
const Automation = "automation"

// Caller is an operator, as far as the credential that they presented reaches.
type Caller struct {
	Name        string       `json:"name"`
	Role        Role         `json:"role"`
	Permissions []Permission `json:"permissions"`
	// session is the hash of the cookie, for a caller who signed in.
	session []byte
}

// Can reports whether the caller has the permission.
func (c Caller) Can(p Permission) bool { return slices.Contains(c.Permissions, p) }

// Require returns a fault unless the caller has the permission.
func (c Caller) Require(p Permission) error {
	if !c.Can(p) {
		return fault.New(fault.Forbidden, "forbidden", "this needs the permission %s; ask an admin for a role or token that has it", p)
	}
	return nil
}

// IsAdmin reports whether the caller has an admin's whole authority, which a narrowed token has not.
func (c Caller) IsAdmin() bool { return len(c.Permissions) == len(all) }

// SignedIn reports whether the caller came with a cookie, as the panel does, and not with a token.
func (c Caller) SignedIn() bool { return c.session != nil }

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
