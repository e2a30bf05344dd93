package host_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestTheLinkMakesOneFirstOperator(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	linked, token := h.WithSetupLink()
	stranger := linked.As("")
	stranger.Post("/admin/api/setup", object{"token": "guess", "name": "eve", "password": hosttest.Password}).Fault(403, "forbidden")
	stranger.Post("/admin/api/setup", object{"token": token, "name": "ann", "password": "short"}).Fault(400, "invalid_request", "password")
	statuses := hosttest.Race(4, func(i int) hosttest.Reply {
		return stranger.Post("/admin/api/setup", object{"token": token, "name": " Ann" + strings.Repeat("a", i), "password": hosttest.Password})
	})
	if statuses[201] != 1 || statuses[403] != 3 || testenv.Must(linked.Runtime.Operators.SetupToken(t.Context()))(t) != "" {
		t.Errorf("statuses: %v", statuses)
	}
	only := h.Get("/admin/api/operators").Has(`"role":"admin"`).Get("operators.0")
	path := "/admin/api/operators/" + only.Get("name").String()
	h.Delete(path).Fault(409, "last_admin")
	h.Put(path, object{"revision": only.Get("revision").String(), "role": "viewer"}).Fault(409, "last_admin")
	h.Put(path, object{"revision": "old", "role": "admin"}).Fault(409, "stale_revision")
}

func TestSigningIn(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	ann := h.Operator("ann", "editor")
	login := func(name, password string) hosttest.Reply {
		return h.As("").Post("/admin/api/login", object{"name": name, "password": password})
	}
	cookie := login(" ANN ", hosttest.Password).Want(200).Header.Get("Set-Cookie")
	if !strings.Contains(cookie, "HttpOnly") || !strings.Contains(cookie, "SameSite=Lax") {
		t.Errorf("cookie: %s", cookie)
	}
	elsewhere := h.As("").With("Cookie", strings.Split(cookie, ";")[0])

	ann.With("Origin", "https://other.example").Post("/admin/api/tokens", object{"name": "x"}).Fault(403, "forbidden", "another site")
	ann.With("Sec-Fetch-Site", "same-site").Post("/admin/api/tokens", object{"name": "x"}).Fault(403, "forbidden", "another site")
	ann.With("Origin", h.URL).Post("/admin/api/tokens", object{"name": "x"}).Want(201)

	ann.Post("/admin/api/me/password", object{"current": "wrong", "password": "a new password"}).Fault(403, "forbidden", "current")
	ann.Post("/admin/api/me/password", object{"current": hosttest.Password, "password": "a new password"}).Want(204)
	elsewhere.Get("/admin/api/me").Fault(401, "unauthorized")
	ann.Post("/admin/api/logout", nil).Want(204)
	ann.Get("/admin/api/me").Fault(401, "unauthorized")

	if login("nobody", "x").Fault(401, "unauthorized").Body != login("ann", "x").Body {
		t.Error("an unknown name can be told from a wrong password")
	}
	if statuses := hosttest.Race(12, func(int) hosttest.Reply { return login("ann", "guess") }); statuses[401] != 9 || statuses[429] != 3 {
		t.Errorf("statuses: %v", statuses)
	}
	login("ann", "a new password").Fault(429, "too_many_attempts")
	h.Operator("bob", "viewer").Get("/admin/api/me").Want(200)
}

func TestATokenIsNoWiderThanItsOperator(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	ann := h.Operator("ann", "editor")
	ann.Post("/admin/api/tokens", object{"name": "x", "permissions": []string{"audit:read"}}).Fault(403, "forbidden", "audit:read")
	issued := ann.Post("/admin/api/tokens", object{"name": "bot", "permissions": []string{"messages:read", "messages:write"}}).Want(201)
	bot := h.As(issued.Text("token"))
	bot.Get("/api/v1/messages").Want(200)
	bot.Get("/admin/api/connections").Fault(403, "forbidden", "connections:read")
	bot.Post("/admin/api/tokens", object{"name": "child"}).Fault(403, "forbidden")
	h.Get("/admin/api/tokens").Has("bot").Lacks(issued.Text("token"))

	bob := h.Operator("bob", "editor")
	bob.Get("/admin/api/tokens").Lacks("bot")
	bob.Delete("/admin/api/tokens/"+issued.Text("id")).Fault(404, "not_found")

	h.Put("/admin/api/operators/ann", object{"revision": h.Get("/admin/api/operators").Text("operators.0.revision"), "role": "viewer"}).Want(200)
	equal(t, "permissions", strs(bot.Get("/admin/api/me").Get("permissions")), "messages:read")
	ann.Delete("/admin/api/tokens/" + issued.Text("id")).Want(204)
	bot.Get("/admin/api/me").Fault(401, "unauthorized")
	h.Get("/admin/api/audit").Has("token.create", "token.revoke", "operator.update", "operator.sign_in").Lacks(issued.Text("token"), hosttest.Password)
}

// Each route of the document is tried with no credential, and with a token that has every permission but its own.
func TestEveryRouteChecksItsPermission(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	all := strs(h.Get("/admin/api/me").Get("permissions"))
	var open []string
	for path, item := range h.As("").Get("/openapi.json").Get("paths").Map() {
		for method, operation := range item.Map() {
			method, needs := strings.ToUpper(method), operation.Get("x-permission").String()
			if needs == "none" {
				open = append(open, method+" "+path)
				continue
			}
			target := regexp.MustCompile(`\{\w+\}`).ReplaceAllString(path, "x")
			h.As("").Do(method, target, nil).Fault(401, "unauthorized")
			h.As("wrong").Do(method, target, nil).Fault(401, "unauthorized")
			if slices.Contains(all, needs) {
				others := slices.DeleteFunc(slices.Clone(all), func(p string) bool { return p == needs })
				token := h.Post("/admin/api/tokens", object{"name": "x", "permissions": others}).Want(201).Text("token")
				h.As(token).Do(method, target, nil).Fault(403, "forbidden", needs)
			}
		}
	}
	slices.Sort(open)
	equal(t, "routes that need no credential", open,
		"GET /healthz", "GET /openapi.json", "GET /readyz", "POST /admin/api/login", "POST /admin/api/setup",
		"POST /agent-auth/v1/authorizations", "POST /agent-auth/v1/revoke", "POST /agent-auth/v1/status", "POST /agent-auth/v1/token", "POST /hooks/{connection}")
	h.Get("/metrics").Want(200).Has(`route="POST /admin/api/tokens",status="201"`)
	h.Get("/admin/api/nothing").Fault(404, "not_found")
}
