package admin

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/gofiber/fiber/v2"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/web"
)

// panelPage is a page for operators. Its name is that of its template and its script in web/.
type panelPage struct {
	path, name, title string
	// needs is empty for a page that every operator may open.
	needs access.Permission
	// section is where the menu lists the page. An unlisted page highlights the menu entry whose path is in under.
	section, under string
}

// panelPages is in the order of the menu.
var panelPages = []panelPage{
	{path: "/", name: "overview", title: "Overview", needs: access.SystemRead, section: "Messaging"},
	{path: "/connections", name: "connections", title: "Connections", needs: access.ConnectionsRead, section: "Messaging"},
	{path: "/connections/:id", name: "connection", title: "Connection", needs: access.ConnectionsRead, under: "/connections"},
	{path: "/new-connection", name: "new-connection", title: "New connection", needs: access.ConnectionsWrite, under: "/connections"},
	{path: "/conversations", name: "conversations", title: "Conversations", needs: access.MessagesRead, section: "Messaging"},
	{path: "/conversations/:connection", name: "conversation", title: "Conversation", needs: access.MessagesRead, under: "/conversations"},
	{path: "/outbox", name: "outbox", title: "Outbox", needs: access.MessagesRead, section: "Messaging"},
	{path: "/connectors", name: "connectors", title: "Connectors", needs: access.ConnectorsRead, section: "Messaging"},
	{path: "/trace/:id", name: "trace", title: "Trace", needs: access.MessagesRead, under: "/conversations"},
	{path: "/chat", name: "chat", title: "Chat", needs: access.SessionsRead, section: "Agent"},
	{path: "/approvals", name: "approvals", title: "Approvals", needs: access.SessionsRead, section: "Agent"},
	{path: "/model", name: "model", title: "Model", needs: access.SystemRead, section: "Agent"},
	{path: "/controls", name: "controls", title: "Controls", needs: access.SessionsRead, under: "/chat"},
	{path: "/host", name: "host", title: "Host", needs: access.SystemRead, section: "Agent"},
	{path: "/agent-clients", name: "clients", title: "Agent Clients", needs: access.ClientsRead, section: "Business systems"},
	{path: "/agent-clients/:id", name: "client", title: "Client", needs: access.ClientsRead, under: "/agent-clients"},
	{path: "/configure-connection", name: "configure-connection", title: "Configure Connection", needs: access.RoutesRead, under: "/agent-clients"},
	{path: "/routes", name: "routes", title: "Routes", needs: access.RoutesRead, section: "Business systems"},
	{path: "/routes/:key", name: "route", title: "Route", needs: access.RoutesRead, under: "/routes"},
	{path: route.AuthorizePath, name: "authorize", title: "Authorize an agent", needs: access.ClientsWrite},
	{path: "/operators", name: "operators", title: "Operators", needs: access.OperatorsRead, section: "Access"},
	{path: "/tokens", name: "tokens", title: "Tokens", section: "Access"},
	{path: "/reference", name: "reference", title: "API reference", section: "Access"},
	{path: "/audit", name: "audit", title: "Audit log", needs: access.AuditRead, section: "Access"},
	{path: "/account", name: "account", title: "Your account"},
}

func pageRoutes() []httpRoute {
	routes := []httpRoute{
		rawRoute("GET /static/*", public, "", serveAsset),
		rawRoute("POST /admin/api/markdown", needs(access.SessionsRead), "", renderMarkdown),
		rawRoute("GET /setup", public, "", publicPage("setup", "Set up")),
		rawRoute("GET /sign-in", public, "", publicPage("sign-in", "Sign in")),
	}
	for _, p := range panelPages {
		// The page checks its own caller, so that a person gets the sign-in page and not JSON.
		routes = append(routes, rawRoute("GET "+p.path, public, "", p.serve))
	}
	return routes
}

// wantsUnknownPage reports whether a browser has been sent to an address that no route has.
func wantsUnknownPage(c *fiber.Ctx, err error) bool {
	routing, isRouting := errors.AsType[*fiber.Error](err)
	return isRouting && routing.Code == http.StatusNotFound && c.Method() == http.MethodGet && strings.Contains(c.Get("Accept"), "text/html")
}

func unknownPage(r *request) error {
	view := web.View{Title: "No such page"}
	if identifyOperator(r) == nil {
		view.Menu = panelPage{}.menu(r.caller)
	}
	return r.render(view, fault.New(fault.NotFound, "not_found", "there is no page at this address"))
}

func (p panelPage) allows(caller access.Caller) error {
	if p.needs == "" {
		return nil
	}
	return caller.Require(p.needs)
}

func (p panelPage) serve(r *request) error {
	err := identifyOperator(r)
	if errors.Is(err, access.ErrUnauthorized) {
		return r.Redirect("/sign-in?next=" + url.QueryEscape(r.OriginalURL()))
	} else if err == nil {
		err = p.allows(r.caller)
	}
	return r.render(web.View{Page: p.name, Title: p.title, Menu: p.menu(r.caller)}, err)
}

// menu lists what the caller may open, as seen from this page.
func (p panelPage) menu(caller access.Caller) (menu []web.Section) {
	for _, entry := range panelPages {
		if entry.section == "" || entry.allows(caller) != nil {
			continue
		}
		at := slices.IndexFunc(menu, func(s web.Section) bool { return s.Title == entry.section })
		if at < 0 {
			at, menu = len(menu), append(menu, web.Section{Title: entry.section})
		}
		menu[at].Links = append(menu[at].Links, web.Link{Title: entry.title, Path: entry.path, Current: entry.path == p.path || entry.path == p.under})
	}
	return menu
}

func publicPage(name, title string) func(*request) error {
	return func(r *request) error {
		empty, err := r.server.operators.Empty(r.ctx)
		return r.render(web.View{Page: name, Title: title, NoOperators: empty, OffersLink: r.server.operators.OffersLink()}, err)
	}
}

// render writes the view, or the problem in its place.
func (r *request) render(view web.View, problem error) error {
	if f, isFault := errors.AsType[*fault.Error](problem); isFault {
		r.Status(f.Kind.Status())
		view.Page, view.Problem = "problem", f.Message
	} else if problem != nil {
		r.server.log.Warn("a page cannot be shown", "page", view.Page, "error", problem)
		r.Status(http.StatusServiceUnavailable)
		view.Page, view.Problem = "problem", "the database cannot be used now; try again shortly"
	}
	view.Caller, view.Version = r.caller, r.server.version
	r.Set("Content-Security-Policy", web.Policy)
	r.Set("Content-Type", "text/html; charset=utf-8")
	return web.Render(r, view)
}

func serveAsset(r *request) error {
	asset, exists := web.Static(r.param("*"))
	if !exists {
		return fault.NoSuch("file")
	}
	r.Set("Cache-Control", "no-cache")
	r.Set("ETag", asset.ETag)
	if r.Get("If-None-Match") == asset.ETag {
		return r.SendStatus(http.StatusNotModified)
	}
	r.Set("Content-Type", asset.MediaType)
	return r.Send(asset.Data)
}
