package business_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

// scopedTo returns an admin who reaches every connection, but only the given routes.
func scopedTo(routes ...string) access.Caller {
	by := access.Operator(access.Automation, access.Admin)
	by.Scope.Routes = routes
	return by
}

func TestACallerListsOnlyTheRoutesAndCallsInItsScope(t *testing.T) {
	h, shop := open(t)
	h.Post("/admin/api/routes", object{"route_key": "stock", "name": "Stock", "permission": "read"}).Want(201)
	agent := h.LocalAgent(shop, "clerk", "*")
	agent.Post(invocations, read("1")).Is("state", "executed")
	agent.Post(invocations, read("2")).Is("state", "executed")
	h.SQL(`UPDATE invocations SET route = 'stock', route_id = (SELECT id FROM routes WHERE route_key = 'stock') WHERE id = '2'`)

	for want, by := range map[string]access.Caller{"": {}, "stock": scopedTo("stock"), "orders stock": scopedTo("*")} {
		var routes, calls []string
		for _, r := range testenv.Must(h.Runtime.Routes.Routes(t.Context(), by, page.Request{Limit: 10}))(t).Routes {
			routes = append(routes, r.Key)
		}
		for _, call := range testenv.Must(h.Runtime.Business.Calls(t.Context(), by, business.CallFilter{}, page.Request{Limit: 10}))(t).Calls {
			calls = append([]string{call.Route}, calls...)
		}
		devices := testenv.Must(h.Runtime.Business.Devices(t.Context(), by, "", page.Request{Limit: 10}))(t).Devices
		if (len(devices) > 0) != by.Scope.Routes.Contains("orders") {
			t.Errorf("the scope %q lists %d agent sessions of the route orders", by.Scope.Routes, len(devices))
		}
		if strings.Join(routes, " ") != want || strings.Join(calls, " ") != want {
			t.Errorf("the scope %q lists the routes %q and calls on %q, want %q", by.Scope.Routes, routes, calls, want)
		}
	}
}

func TestACallerListsExactlyTheClientsThatItMayReadAndChange(t *testing.T) {
	h, _ := open(t)
	ctx, store := t.Context(), h.Runtime.Routes
	h.Post("/admin/api/routes", object{"route_key": "stock", "name": "Stock", "permission": "read"}).Want(201)
	for appID, routes := range map[string][]string{"both": {"orders", "stock"}, "every": {"*"}, "none": {}} {
		h.Post("/admin/api/clients", object{"app_id": appID, "name": appID}).Want(201)
		h.Amend("/admin/api/clients/"+appID+"/agent-setup", object{"allowed_routes": routes}).Want(200)
	}

	for want, by := range map[string]access.Caller{
		"none": {}, "none shop": scopedTo("orders"), "both none shop": scopedTo("orders", "stock"), "both every none shop": scopedTo("*"),
	} {
		var listed []string
		for _, c := range testenv.Must(store.Clients(ctx, by, page.Request{Limit: 10}))(t).Clients {
			listed = append(listed, c.AppID)
		}
		if strings.Join(listed, " ") != want {
			t.Errorf("the scope %q lists the clients %q, want %q", by.Scope.Routes, listed, want)
		}
		for _, appID := range []string{"both", "every", "none", "shop"} {
			for what, err := range map[string]error{
				"reads":              errorOf(store.Client(ctx, by, appID)),
				"reads the setup of": errorOf(store.ClientSetup(ctx, by, appID)),
				"changes":            errorOf(store.RotateToken(ctx, by, appID, "")),
			} {
				if allowed := slices.Contains(listed, appID); allowed && err != nil || !allowed && fault.Code(err) != "forbidden" {
					t.Errorf("the scope %q lists %q, and %s %s with the error %v", by.Scope.Routes, listed, what, appID, err)
				}
			}
		}
	}
}

func TestACallerCannotReadOrChangeARouteOutsideItsScope(t *testing.T) {
	h, shop := open(t)
	ctx, store, hub := t.Context(), h.Runtime.Routes, h.Runtime.Business
	h.Connect("second", shop.Provider())
	h.Post("/admin/api/clients", object{"app_id": "empty", "name": "No routes"}).Want(201)
	h.LocalAgent(shop, "clerk", "*").Post(invocations, note("1")).Is("state", "executed")
	h.SQL(`UPDATE invocations SET state = 'reconciliation_required'`)
	h.Amend(clientSetup, object{"agent_authorize_url": h.URL + route.AuthorizePath}).Want(200)

	number := func(path, key string) int64 { return testenv.Must(strconv.ParseInt(h.Get(path).Text(key), 10, 64))(t) }
	entry, session := number("/admin/api/invocations", "calls.0.entry"), number("/admin/api/agent-sessions", "agent_sessions.0.id")
	newRequest := func() string {
		return h.As("").Post(authorizations, hosttest.AuthorizationRequest("orders")).Text("authorization_id")
	}
	toApprove, toDeny := newRequest(), newRequest()
	revision := func(path string) string { return h.Get(path).Text("revision") }
	setup := func(providers ...string) route.SetupEdit {
		edit := route.SetupEdit{ExpectedRevision: revision(routePath)}
		for _, provider := range providers {
			edit.ToolSources = append(edit.ToolSources, route.ToolSource{"provider": fmt.Appendf(nil, "%q", provider), "allow": []byte(`["*"]`)})
		}
		return edit
	}
	allowRoutes := func(by access.Caller, appID string, routes ...string) error {
		edit := route.ClientSetupEdit{ExpectedRevision: revision("/admin/api/clients/" + appID + "/agent-setup"), Enabled: true, AllowedRoutes: routes}
		return errorOf(store.SaveClientSetup(ctx, by, appID, edit))
	}

	// Each row is tried by callers without the route "orders", and then by its owner, to show that the request is otherwise valid.
	for _, test := range []struct {
		name            string
		do              func(by access.Caller) error
		outsider, owner string
	}{
		{"read it", func(by access.Caller) error { return errorOf(store.Route(ctx, by, "orders")) }, "forbidden", ""},
		{"learn whether it exists", func(by access.Caller) error { return errorOf(store.Route(ctx, by, "new")) }, "forbidden", "route_not_found"},
		{"create it", func(by access.Caller) error {
			return errorOf(store.CreateRoute(ctx, by, route.NewRoute{Key: "new", Name: "New", Permission: route.Read}))
		}, "forbidden", ""},
		{"save it", func(by access.Caller) error {
			return errorOf(store.SaveRoute(ctx, by, "orders", route.RouteEdit{ExpectedRevision: revision(routePath), Name: "Renamed", Permission: route.Read}))
		}, "forbidden", ""},
		{"read its catalog", func(by access.Caller) error { return errorOf(hub.ReadCatalog(ctx, by, "orders", nil)) }, "forbidden", ""},
		{"read a draft's catalog", func(by access.Caller) error {
			return errorOf(hub.ReadCatalog(ctx, by, "orders", new(setup("second").AgentSettings)))
		}, "forbidden", ""},
		{"learn an operation's name from a clash", func(by access.Caller) error {
			return errorOf(hub.SaveRouteSetup(ctx, by, "orders", setup("orders-api", "second")))
		}, "forbidden", "invalid_request"},
		{"save its setup through the hub", func(by access.Caller) error { return errorOf(hub.SaveRouteSetup(ctx, by, "orders", setup("second"))) }, "forbidden", ""},
		{"save its setup in the store", func(by access.Caller) error { return errorOf(store.SaveRouteSetup(ctx, by, "orders", setup())) }, "forbidden", ""},
		{"make its connection settings", func(by access.Caller) error {
			return errorOf(store.ConnectionSettings(ctx, by, h.URL, "shop", "orders", ""))
		}, "forbidden", ""},
		{"reconcile its call", func(by access.Caller) error { return hub.Reconcile(ctx, by, entry, business.Reconciliation{}) }, "not_found", ""},
		{"read a request for it", func(by access.Caller) error { return errorOf(store.Authorization(ctx, by, toApprove)) }, "not_found", ""},
		{"authorize an agent for it", func(by access.Caller) error {
			consent := route.Consent{Principal: catalog.Principal{ID: "x"}, Allowance: route.Allowance{AllowedRoutes: []string{"*"}}}
			return errorOf(store.Approve(ctx, by, toApprove, consent))
		}, "not_found", ""},
		{"deny a request for it", func(by access.Caller) error { return errorOf(store.Deny(ctx, by, toDeny)) }, "not_found", ""},
		{"revoke its agent session", func(by access.Caller) error { return store.Revoke(ctx, by, session) }, "not_found", ""},
		{"give every route to a client", func(by access.Caller) error { return allowRoutes(by, "empty", "*") }, "forbidden", "forbidden"},
		{"give it to a client", func(by access.Caller) error { return allowRoutes(by, "empty", "orders") }, "forbidden", ""},
		{"take it from a client", func(by access.Caller) error { return allowRoutes(by, "empty") }, "forbidden", ""},
		{"read its client", func(by access.Caller) error { return errorOf(store.Client(ctx, by, "shop")) }, "forbidden", ""},
		{"read its client's setup", func(by access.Caller) error { return errorOf(store.ClientSetup(ctx, by, "shop")) }, "forbidden", ""},
		{"get its client's token", func(by access.Caller) error { return errorOf(store.RotateToken(ctx, by, "shop", "")) }, "forbidden", ""},
		{"disable its client", func(by access.Caller) error {
			return errorOf(store.SaveClient(ctx, by, "shop", route.ClientEdit{ExpectedRevision: revision(client), Name: "Shop"}))
		}, "forbidden", ""},
		{"delete its client", func(by access.Caller) error { return store.DeleteClient(ctx, by, "shop", revision(client)) }, "forbidden", ""},
		{"delete it", func(by access.Caller) error { return store.DeleteRoute(ctx, by, "orders", revision(routePath)) }, "forbidden", ""},
	} {
		for _, by := range []access.Caller{{}, scopedTo("stock")} {
			if err := test.do(by); fault.Code(err) != test.outsider {
				t.Errorf("%s, with the scope %q: got the error %v, want the code %q", test.name, by.Scope.Routes, err, test.outsider)
			}
		}
		if err := test.do(scopedTo("orders", "new")); fault.Code(err) != test.owner || test.owner == "" && err != nil {
			t.Errorf("%s, as its owner: got the error %v, want the code %q", test.name, err, test.owner)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }
