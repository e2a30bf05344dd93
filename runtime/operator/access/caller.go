package access

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Kind says what sort of party a Caller is.
type Kind string

// The kinds of caller.
const (
	KindOperator Kind = "operator" // a person with an account, or the admin token
	KindSender   Kind = "sender"   // a person in a conversation on a platform
	KindClient   Kind = "client"   // a client's backend
	KindAgent    Kind = "agent"    // a local agent's session
	KindHost     Kind = "host"     // the host itself, or a command on its machine
	KindStranger Kind = "stranger" // someone who failed to sign in
)

// Caller is who is asking. The zero Caller has no permission and an empty scope.
type Caller struct {
	Kind Kind `json:"-"`
	// Name is what the caller is known by. Two parties of different kinds may have the same one.
	Name string `json:"name"`
	// Label is the person for whom a local agent acts.
	Label string `json:"-"`
	Via   Via    `json:"-"`
	// Key identifies an operator's account. Unlike a name, it is never given out again. It is 0 for Automation.
	Key int64 `json:"-"`
	// Only an operator has a Role. Permissions are the role's, or fewer for a narrowed token.
	Role        Role         `json:"role"`
	Permissions []Permission `json:"permissions"`
	Scope       Scope        `json:"-"`
	// CookieHash is set for an operator who signed in to the panel.
	CookieHash []byte `json:"-"`
}

// Via says how a caller acts. It grants nothing; the audit log keeps a copy with each record.
type Via struct {
	Way Way `json:"way,omitempty"`
	// Name is a token's name, or the label of a local agent's device.
	Name string `json:"name,omitempty"`
	// TokenID tells a token from another that has had its name.
	TokenID int64 `json:"token_id,omitempty,string"`
	// Agent is set if the host's agent acts on the caller's behalf. The other fields then say how it was asked.
	Agent bool `json:"agent,omitempty"`
}

// Way is the entrance by which a caller came.
type Way string

// The ways.
const (
	ViaPanel      Way = "panel"
	ViaToken      Way = "token"
	ViaAdminToken Way = "admin_token"
	ViaChat       Way = "chat"
	ViaDevice     Way = "device"
)

// Automation is the name of the built-in operator of BULKHEAD_ADMIN_TOKEN.
const Automation = "automation"

// The callers for work that no request asked for.
var (
	Host        = Caller{Kind: KindHost, Name: "bulkhead", Scope: Unlimited}
	CommandLine = Caller{Kind: KindHost, Name: "the command line", Scope: Unlimited}
	PluginPath  = Caller{Kind: KindHost, Name: "plugin_path", Scope: Unlimited}
)

// Stranger is someone who has not shown who they are.
var Stranger = Caller{Kind: KindStranger, Name: "a stranger"}

// Reserved reports whether a name, in any letter case, is one that the host acts under.
func Reserved(name string) bool {
	return slices.ContainsFunc([]string{Automation, Host.Name, CommandLine.Name, PluginPath.Name, Stranger.Name},
		func(reserved string) bool { return strings.EqualFold(name, reserved) })
}

// Operator returns an operator with all of a role's permissions.
func Operator(name string, role Role) Caller {
	return Caller{Kind: KindOperator, Name: name, Role: role, Permissions: role.Permissions(), Scope: Unlimited}
}

// Sender returns a person on a platform, whose scope is their own connection.
func Sender(connection, id string) Caller {
	return Caller{Kind: KindSender, Name: connection + ":" + id, Via: Via{Way: ViaChat}, Scope: Scope{Connections: Names{connection}}}
}

// Client returns the backend of a client.
func Client(appID string) Caller { return Caller{Kind: KindClient, Name: "client:" + appID} }

// AgentSession returns a local agent. A caller that is to be audited also needs OnDevice.
func AgentSession(id int64) Caller {
	return Caller{Kind: KindAgent, Name: "agent-session:" + strconv.FormatInt(id, 10)}
}

// OnDevice returns a local agent with the person for whom it acts, and the label of their device.
func (c Caller) OnDevice(person, device string) Caller {
	c.Label, c.Via = person, Via{Way: ViaDevice, Name: device}
	return c
}

// Through returns the caller as one who acts in that way.
func (c Caller) Through(via Via) Caller {
	c.Via = via
	return c
}

// Narrow returns the caller with only those of their permissions that are listed.
func (c Caller) Narrow(listed []Permission) Caller {
	c.Permissions = slices.DeleteFunc(slices.Clone(c.Permissions), func(p Permission) bool { return !slices.Contains(listed, p) })
	return c
}

// Is reports whether two callers are the same party.
func (c Caller) Is(other Caller) bool {
	return c.Kind == other.Kind && c.Name == other.Name && c.Key == other.Key
}

// OperatorName returns the caller's account, or "" if the caller is not an operator.
func (c Caller) OperatorName() string {
	if c.Kind != KindOperator {
		return ""
	}
	return c.Name
}

// SignedIn reports whether the caller came with the panel's cookie, and not with a token.
func (c Caller) SignedIn() bool { return c.CookieHash != nil }

// Can reports whether the caller has the permission.
func (c Caller) Can(p Permission) bool { return slices.Contains(c.Permissions, p) }

// HasWholeRole reports whether the caller has every permission that defines their role. A narrowed token does not.
func (c Caller) HasWholeRole() bool {
	base := basePermissions[c.Role]
	return base != nil && !slices.ContainsFunc(base, func(p Permission) bool { return !c.Can(p) })
}

// IsAdmin reports whether the caller has an admin's whole authority.
func (c Caller) IsAdmin() bool { return c.Role == Admin && c.HasWholeRole() }

// Require returns a fault unless the caller has the permission.
func (c Caller) Require(p Permission) error {
	if !c.Can(p) {
		return fault.New(fault.Forbidden, "forbidden", "this needs the permission %s; ask an admin for a role or token that has it", p)
	}
	return nil
}

// Scope is the connections and routes that a caller can reach.
type Scope struct{ Connections, Routes Names }

// Unlimited is the scope of every operator, and of the host.
var Unlimited = Scope{Connections: Names{"*"}, Routes: Names{"*"}}

// Names lists connection ids or route keys. "*" stands for all of them.
type Names []string

// Contains reports whether the list covers the name.
func (n Names) Contains(name string) bool { return slices.Contains(n, "*") || slices.Contains(n, name) }

// Require returns a fault unless the list covers all of the names. The fault does not tell whether a name exists.
func (n Names) Require(names ...string) error {
	for _, name := range names {
		if !n.Contains(name) {
			return fault.New(fault.Forbidden, "forbidden", "you have no access to %.80q", name)
		}
	}
	return nil
}

// Value passes the list to a query, for InScopeSQL.
func (n Names) Value() (driver.Value, error) { return pq.StringArray(n).Value() }

// InScopeSQL is Names.Contains as an SQL condition on a column. The list is the query's parameter of that number.
func InScopeSQL(column string, parameter int) string {
	return fmt.Sprintf("('*' = ANY($%d) OR %s = ANY($%[1]d))", parameter, column)
}

// AllInScopeSQL is InScopeSQL for a column that holds a list of names, all of which must be covered.
func AllInScopeSQL(column string, parameter int) string {
	return fmt.Sprintf("('*' = ANY($%d) OR %s <@ coalesce($%[1]d, '{}'))", parameter, column)
}
