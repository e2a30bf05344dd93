package access

import (
	"slices"
	"testing"
)

// released is what an admin's token from the first release has stored.
var released = []Permission{
	"approvals:write", "audit:read", "audit:write", "clients:read", "clients:write", "connections:read", "connections:write",
	"connectors:read", "connectors:write", "messages:read", "messages:write", "operators:read", "operators:write",
	"routes:read", "routes:write", "sessions:read", "sessions:write", "system:read", "system:write",
}

func TestANewPermissionDemotesNoAdminToken(t *testing.T) {
	before := addedPermissions
	addedPermissions = map[Role][]Permission{Admin: {"teams:write"}}
	t.Cleanup(func() { addedPermissions = before })

	admin := Operator("ada", Admin)
	if token := admin.Narrow(released); !token.IsAdmin() || token.Can("teams:write") || !admin.Can("teams:write") {
		t.Errorf("a stored token of an admin became %+v", token)
	}
	for i, dropped := range released {
		// The list is as long as a whole one was.
		listed := slices.Replace(slices.Clone(released), i, i+1, "teams:write")
		if admin.Narrow(listed).IsAdmin() {
			t.Errorf("a token without %s counts as an admin", dropped)
		}
	}
}

func TestOnlyAnAdminIsAnAdmin(t *testing.T) {
	for _, caller := range []Caller{
		{}, Host, Operator("eve", Editor), Operator("gone", ""), Sender("irc", "ada"), Client("shop"), AgentSession(1),
		{Kind: KindOperator, Role: Editor, Permissions: released},
	} {
		if caller.IsAdmin() {
			t.Errorf("%+v counts as an admin", caller)
		}
	}
	if Operator("gone", "").HasWholeRole() || !Operator("eve", Editor).Narrow(released).HasWholeRole() {
		t.Error("HasWholeRole does not follow the role")
	}
}

func TestCallersOfOneNameStayApart(t *testing.T) {
	if namesake := Operator(Host.Name, Admin); namesake.Is(Host) || Host.OperatorName() != "" || namesake.OperatorName() != "bulkhead" {
		t.Error("the host passes for an operator of its name")
	}
}

func TestScope(t *testing.T) {
	for _, test := range []struct {
		caller           Caller
		own, other, shop bool
	}{
		{Caller{}, false, false, false},
		{Client("shop"), false, false, false},
		{Sender("own", "ada"), true, false, false},
		{Operator("vic", Viewer), true, true, true},
	} {
		scope := test.caller.Scope
		if scope.Connections.Contains("own") != test.own || (scope.Connections.Require("other") == nil) != test.other || scope.Routes.Contains("shop") != test.shop {
			t.Errorf("%+v has the wrong scope", test.caller)
		}
	}
}
