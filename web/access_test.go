package web_test

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
)

func TestSetUpAndSignIn(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	linked, token := h.WithSetupLink()
	b := browsertest.Start(t, linked.URL)
	b.Open("/")
	b.See("main", "There is no operator yet")

	b.Open("/setup#" + token)
	b.Fill("Name", "Ann")
	b.ExpectRefusal(400)
	b.Press(kb.Tab + "short" + kb.Enter)
	b.SeeError("Password", "A password has 10 to")
	b.Check("setup")
	b.Press(" no longer" + kb.Enter) // The error has left the focus in its field.
	b.See("h1", "Overview")
	b.Click("Connections")
	b.See("main", "No connections yet")
	b.Check("connections-empty")

	b.Open("/account")
	b.Fill("Current password", "a guess")
	b.Fill("New password", hosttest.Password)
	b.ExpectRefusal(403)
	b.Click("Change password")
	b.SeeError("Current password", "is wrong")
	b.Check("account")
	b.Fill("Current password", "short no longer")
	b.Click("Change password")
	b.See("#toasts", "has been changed")

	b.ExpectRefusals(401)
	b.Click("Sign out")
	b.See("h1", "Sign in")
	b.Open("/setup#" + token)
	b.See("h1", "Already set up")
	b.Open("/audit")
	b.Fill("Name", "ann")
	b.Fill("Password", "short no longer")
	b.Click("Sign in")
	b.See("form", "The name or password is wrong")
	b.Check("sign-in")
	b.Fill("Password", hosttest.Password)
	b.Click("Sign in")
	b.See("#events", "Changed their own password")

	// A link cannot send someone who signs in to another site, here a port of this machine.
	b.Open("/sign-in?next=http://127.0.0.1:1/")
	b.Fill("Name", "ann")
	b.Press(kb.Tab + hosttest.Password + kb.Enter)
	b.See("h1", "Overview")

	// Being signed out from elsewhere loses nothing that was typed.
	b.Open("/tokens")
	b.See("main", "No tokens yet")
	b.Click("New token")
	b.Fill("Name", "late")
	revision := h.Get("/admin/api/operators").Text("operators.0.revision")
	h.Put("/admin/api/operators/ann", object{"revision": revision, "role": "admin", "password": "another password"}).Want(200)
	b.Click("Create token")
	b.See("#signed-out", "Sign in again")
	equal(t, "what was typed", b.Value("Name"), "late")
}

func TestTokensAndOperators(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	b.OnPhone(func() {
		b.SeeNo("nav", "Tokens")
		b.Click("Menu")
		b.Click("Tokens")
		b.See("h1", "Tokens")
	})
	b.Click("New token")
	b.Fill("Name", "Help desk")
	b.ExpectRefusal(400)
	b.Click("Create token")
	b.See("dialog .error", "Choose at least one permission")
	b.Click("messages:read")
	b.Check("tokens-new")
	b.Click("Create token")
	program := h.As(b.See("#issued .copy code", "bht_"))
	program.Get("/api/v1/messages").Want(200)
	program.Get("/admin/api/connections").Want(403)
	b.SeeNo("dialog", "New token")
	b.Check("tokens")
	b.Click("Revoke")
	b.ClickIn("dialog", "Revoke")
	b.See("main", "No tokens yet")
	program.Get("/api/v1/messages").Want(401)

	b.Click("Operators")
	b.Click("Add operator")
	b.Fill("Name", "bob")
	b.Choose("Role", "Editor")
	b.Fill("Password", hosttest.Password)
	b.Check("operators-add")
	b.Click("Add")
	b.See("#operators", "bob", "editor")
	b.SeeNo("dialog", "Add an operator")
	b.Check("operators")
	b.ClickIn("tbody tr:first-child", "Remove")
	b.ExpectRefusal(409)
	b.ClickIn("dialog", "Remove")
	b.See("dialog", "This is the only admin")
	b.Press(kb.Escape)
	b.ClickIn("tbody tr:last-child", "Change")
	equal(t, "the role offered", b.Value("Role"), "editor")
	b.Choose("Role", "Viewer")
	b.Check("operators-change")
	b.Click("Save")
	b.See("#operators", "viewer")

	// A viewer is offered nothing that would be refused.
	h.Save("shop", object{"plugin": "webhook", "enabled": false}).Want(200)
	b.SignIn("bob", hosttest.Password)
	b.SeeNo("nav", "Audit log")
	b.See("#first", "An editor or an admin can send one")
	b.Click("Connections")
	b.See("#connections", "shop")
	b.SeeNo("main", "New connection")
	b.Click("shop")
	b.See("#status", "Disabled")
	equal(t, "controls that work", b.Eval(`document.querySelectorAll("#settings :is(input, select, textarea, button):enabled").length`), "0")
	b.ExpectRefusal(403)
	b.Open("/audit")
	b.See("main", "needs the permission audit:read")
	b.Check("forbidden")
}

func TestPagesNeedASignInAndAssetsDoNot(t *testing.T) {
	t.Parallel()
	stranger := hosttest.Start(t).As("")
	for _, path := range []string{
		"/connections", "/connections/x", "/new-connection", "/conversations", "/conversations/x", "/connectors", "/operators", "/tokens", "/audit", "/account",
		"/chat", "/approvals", "/model", "/controls", "/host", "/trace/1", "/", "/outbox", "/reference",
	} {
		if to := stranger.Get(path).Want(302).Header.Get("Location"); !strings.HasPrefix(to, "/sign-in?next=") {
			t.Errorf("%s leads to %q", path, to)
		}
	}
	tag := stranger.Get("/static/js/api.js").Want(200).Header.Get("ETag")
	stranger.With("If-None-Match", tag).Get("/static/js/api.js").Want(304)
	stranger.With("If-None-Match", tag).Get("/static/js/dom.js").Want(200)
	stranger.Get("/static/%2e%2e/templates/layout.html").Want(404)
}
