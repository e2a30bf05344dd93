package host_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// recordedAs has the action that each writing route records.
var recordedAs = map[string]string{
	"POST /admin/api/setup":                               "operator.create",
	"POST /admin/api/login":                               "operator.sign_in",
	"POST /admin/api/logout":                              "operator.sign_out",
	"POST /admin/api/me/password":                         "operator.change_password",
	"POST /admin/api/operators":                           "operator.create",
	"PUT /admin/api/operators/{name}":                     "operator.update",
	"DELETE /admin/api/operators/{name}":                  "operator.delete",
	"POST /admin/api/tokens":                              "token.create",
	"DELETE /admin/api/tokens/{id}":                       "token.revoke",
	"DELETE /admin/api/links":                             "sender.unlink",
	"POST /admin/api/connectors":                          "connector.upload",
	"POST /admin/api/connectors/pull":                     "connector.upload",
	"POST /admin/api/connectors/{id}/activate":            "connector.activate",
	"POST /admin/api/connectors/{id}/try":                 "connector.try",
	"POST /admin/api/connectors/{id}/abandon":             "connector.abandon",
	"POST /admin/api/connectors/{id}/dev":                 "connector.activate",
	"DELETE /admin/api/connectors/{id}/dev":               "connector.activate",
	"DELETE /admin/api/connections/{id}/state":            "connection.reset_state",
	"DELETE /admin/api/connectors/{id}":                   "connector.delete",
	"DELETE /admin/api/connectors/{id}/versions/{digest}": "connector.delete_version",
	"PUT /admin/api/signing":                              "signing.save",
	"PUT /admin/api/connections/{id}":                     "connection.save",
	"DELETE /admin/api/connections/{id}":                  "connection.delete",
	"PUT /admin/api/connections/{id}/trace":               "connection.trace",
	"DELETE /admin/api/connections/{id}/trace":            "connection.trace_stop",
	"DELETE /admin/api/connections/{id}/crashes/{crash}":  "connection.delete_crash",
	"POST /admin/api/catalog":                             "connection.save",
	"POST /admin/api/connections/{id}/toolset/accept":     "toolset.accept",
	"POST /admin/api/clients":                             "client.create",
	"PUT /admin/api/clients/{app_id}":                     "client.save",
	"PUT /admin/api/clients/{app_id}/agent-setup":         "client.agent_setup",
	"POST /admin/api/clients/{app_id}/rotate-token":       "client.rotate_token",
	"DELETE /admin/api/clients/{app_id}":                  "client.delete",
	"POST /admin/api/routes":                              "route.create",
	"PUT /admin/api/routes/{route_key}":                   "route.save",
	"PUT /admin/api/routes/{route_key}/agent-setup":       "route.agent_setup",
	"DELETE /admin/api/routes/{route_key}":                "route.delete",
	"POST /admin/api/authorizations/{id}/approve":         "agent.authorize",
	"POST /admin/api/authorizations/{id}/deny":            "agent.deny",
	"POST /agent-auth/v1/authorizations/{id}/approve":     "agent.authorize",
	"POST /agent-auth/v1/authorizations/{id}/deny":        "agent.deny",
	"POST /agent-auth/v1/revoke":                          "agent.revoke",
	"DELETE /admin/api/agent-sessions/{id}":               "agent.revoke",
	"POST /admin/api/invocations/{entry}/reconcile":       "invocation.reconcile",
	"POST /agent-api/v1/tool-invocations":                 "tool.call",
	"POST /agent-api/v1/tool-invocations/{id}/resume":     "tool.call",
	"POST /api/v1/runs/{id}/tools/{name}":                 "tool.call",
	"POST /admin/api/tool-invocations":                    "tool.call",
	"POST /admin/api/tool-invocations/{id}/resume":        "tool.call",
	"POST /mcp":                                      "tool.call",
	"POST /api/v1/approvals/{id}":                    "approval.decide",
	"POST /api/v1/approvals/{id}/withdraw":           "approval.withdraw",
	"POST /api/v1/runs/{id}/cancel":                  "run.cancel",
	"POST /api/v1/runs/{id}/draft":                   "draft.send",
	"DELETE /api/v1/runs/{id}/draft":                 "draft.discard",
	"POST /api/v1/outbox/{id}/cancel":                "outbox.cancel",
	"POST /api/v1/outbox/cancel":                     "outbox.cancel_all",
	"POST /api/v1/outbox/{id}/try":                   "outbox.try",
	"POST /api/v1/outbox/try":                        "outbox.try_all",
	"POST /api/v1/outbox/retry":                      "outbox.retry_all",
	"POST /api/v1/outbox/discard":                    "outbox.discard_all",
	"POST /api/v1/outbox/{id}/retry":                 "outbox.retry",
	"POST /api/v1/outbox/{id}/discard":               "outbox.discard",
	"PUT /api/v1/chats/{id}":                         "chat.save",
	"POST /api/v1/chats/{id}/stop":                   "chat.stop",
	"PUT /api/v1/chats/{id}/notes":                   "chat.notes",
	"POST /api/v1/chats/{id}/notes/replace":          "chat.notes",
	"POST /api/v1/chats/{id}/notes/go-on-without":    "chat.go_on_without_instructions",
	"POST /api/v1/chats/{id}/drive-confirm":          "drive.confirm",
	"POST /api/v1/chats/{id}/drive-trash/restore":    "drive.restore",
	"POST /api/v1/chats/{id}/drive-trash/empty":      "drive.empty_trash",
	"DELETE /api/v1/connections/{id}/history":        "conversation.erase",
	"DELETE /api/v1/sessions/{id}":                   "session.erase",
	"PUT /admin/api/model":                           "model.save",
	"DELETE /admin/api/model":                        "model.delete",
	"PUT /admin/api/models/{name}":                   "model.save",
	"DELETE /admin/api/models/{name}":                "model.delete",
	"PUT /admin/api/transcription":                   "transcription.save",
	"DELETE /admin/api/transcription":                "transcription.delete",
	"PUT /admin/api/limits":                          "limits.save",
	"PUT /admin/api/guide":                           "guide.save",
	"DELETE /admin/api/guide":                        "guide.delete",
	"PUT /admin/api/vpn-profiles/{name}":             "vpn.save",
	"DELETE /admin/api/vpn-profiles/{name}":          "vpn.delete",
	"PUT /admin/api/update-source":                   "update.save",
	"DELETE /admin/api/update-source":                "update.delete",
	"PUT /admin/api/drive":                           "drive.save",
	"PUT /admin/api/retention":                       "retention.save",
	"POST /admin/api/restarts/{id}/cancel":           "host.restart_cancel",
	"POST /admin/api/restarts/{id}/turns/{run}/stop": "run.cancel",
	"POST /admin/api/update":                         "host.update",
	"POST /admin/api/restart":                        "host.restart",
}

// unrecorded says why each other route that is not a GET has no record.
var unrecorded = map[string]string{
	"POST /admin/api/catalog/preview":                 "it stores nothing",
	"PUT /admin/api/connectors/{id}/dev":              "it only keeps active the build that connector.activate recorded",
	"POST /admin/api/retention/preview":               "it stores nothing",
	"POST /api/v1/connections/{id}/preview":           "it stores and sends nothing",
	"POST /admin/api/model/test":                      "it stores nothing",
	"POST /admin/api/models/test":                     "it stores nothing",
	"POST /admin/api/models/{name}/test":              "it stores nothing",
	"POST /admin/api/transcription/test":              "it stores nothing",
	"POST /admin/api/routes/{route_key}/tool-catalog": "it only reads, and a change that it finds is the host's toolset.change",
	"POST /admin/api/routes/{route_key}/tool-check":   "it stores nothing",
	"POST /admin/api/me/link-code":                    "the code does nothing until it is used, which is sender.link",
	"POST /agent-auth/v1/authorizations":              "a stranger's request grants nothing, and its decision is recorded",
	"POST /agent-auth/v1/status":                      "it stores nothing",
	"POST /agent-auth/v1/token":                       "it renews a login that agent.authorize recorded, and a reuse is agent.revoke",
	"POST /agent-api/v1/conversations":                "it only narrows a login, and each call in it is recorded",
	"PUT /agent-api/v1/conversations/{id}":            "it only narrows a login, and each call in it is recorded",
	"POST /hooks/{connection}":                        "the inbox is the record of what is received",
	"POST /api/v1/connections/{id}/messages":          "the outbox keeps each send with its author",
	"POST /api/v1/connections/{id}/actions":           "the outbox keeps each send with its author",
	"POST /api/v1/files":                              "a file does nothing until a send carries it",
	"POST /api/v1/chats":                              "it makes an empty chat, as a first message would",
	"POST /api/v1/sessions":                           "it makes an empty chat of the caller's own",
	"POST /api/v1/sessions/{id}/messages":             "the transcript keeps it with its author, and the turn's calls are recorded",
	"POST /api/v1/runs/claim":                         "the run keeps its own start and end",
	"POST /api/v1/runs/{id}/heartbeat":                "the run keeps its own start and end",
	"POST /api/v1/runs/{id}/finish":                   "the run keeps its own start and end",
	"POST /api/v1/chats/{id}/drive-sync":              "it brings forward the timed sync that drive.confirm allowed",
}

func TestEveryWritingRouteHasARecordOrAReason(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	offered := map[string]bool{}
	for path, operations := range h.Get("/openapi.json").Get("paths").Map() {
		for method := range operations.Map() {
			route := strings.ToUpper(method) + " " + path
			if offered[route] = true; method != "get" && (recordedAs[route] == "") == (unrecorded[route] == "") {
				t.Errorf("%s must be in either recordedAs or unrecorded", route)
			}
		}
	}
	for route := range recordedAs {
		if !offered[route] {
			t.Errorf("%s is no route", route)
		}
	}

	tried := map[string]bool{}
	// do fills in the route's parameters and its query from values, and checks that the request leaves its record.
	do := func(c *hosttest.Client, route string, body any, values ...string) hosttest.Reply {
		t.Helper()
		method, path, _ := strings.Cut(route, " ")
		path = regexp.MustCompile(`\{\w+\}`).ReplaceAllStringFunc(path, func(string) (value string) {
			value, values = values[0], values[1:]
			return value
		})
		records := "/admin/api/audit?limit=1&q=" + recordedAs[route]
		before := h.Get(records).Text("events.0.id")
		reply := c.Do(method, path+"?"+strings.Join(values, ""), body)
		if after := h.Get(records); reply.Status >= 300 || after.Text("events.0.id") == before || after.Text("events.0.action") != recordedAs[route] {
			t.Fatalf("%s left no %s: %d %s", route, recordedAs[route], reply.Status, reply.Body)
		}
		tried[recordedAs[route]] = true
		return reply
	}
	admin, revision := h.Client, func(path string) string { return h.Get(path).Text("revision") }

	ann := h.Operator("ann", "editor")
	do(h.As(""), "POST /admin/api/login", object{"name": "ann", "password": hosttest.Password})
	do(ann, "POST /admin/api/me/password", object{"current": hosttest.Password, "password": "another password"})
	do(ann, "DELETE /admin/api/tokens/{id}", nil, do(ann, "POST /admin/api/tokens", object{"name": "ci"}).Text("id"))
	do(ann, "POST /admin/api/logout", nil)
	bob := do(admin, "POST /admin/api/operators", object{"name": "bob", "role": "viewer", "password": hosttest.Password})
	do(admin, "PUT /admin/api/operators/{name}", object{"revision": bob.Text("revision"), "role": "editor"}, "bob")
	do(admin, "DELETE /admin/api/operators/{name}", nil, "bob")

	first := do(admin, "POST /admin/api/connectors", emitting(t, "talk", abi.Message{ConversationID: "c1", SenderID: "7", Text: "hi", Private: true})).Text("digest")
	second := do(admin, "POST /admin/api/connectors", asVersion(t, "2.0.0", quiet(t, "talk", ""))).Text("digest")
	do(admin, "POST /admin/api/connectors/{id}/activate", object{"digest": first}, "talk")
	do(admin, "PUT /admin/api/signing", object{"revision": revision("/admin/api/signing"), "required": false, "keys": []object{}})
	do(admin, "PUT /admin/api/connections/{id}", object{"revision": h.Revision(), "plugin": "talk", "enabled": true, "config": object{"allowed_user_ids": []string{"*"}}}, "bot")
	do(admin, "POST /admin/api/connectors/{id}/try", object{"digest": second, "connection": "bot"}, "talk")
	do(admin, "POST /admin/api/connectors/{id}/abandon", object{"digest": second}, "talk")
	do(admin, "DELETE /admin/api/connectors/{id}/versions/{digest}", nil, "talk", second)
	do(admin, "POST /admin/api/catalog", object{"version": 2, "connections": object{"spare": object{"plugin": "talk", "enabled": false}}}, "revision="+h.Revision())

	chat := h.Post("/api/v1/chats", object{"connection": "bot", "conversation_id": "c1"}).Text("chat_id")
	do(admin, "PUT /api/v1/chats/{id}", object{"revision": revision("/api/v1/chats/" + chat), "paused": false}, chat)
	do(admin, "PUT /api/v1/chats/{id}/notes", object{"revision": revision("/api/v1/chats/" + chat + "/notes"), "instructions": "Be brief.", "memory": ""}, chat)
	for route, body := range map[string]any{"POST /api/v1/runs/{id}/draft": object{}, "DELETE /api/v1/runs/{id}/draft": nil} {
		h.As("").Post("/hooks/bot", "{}")
		turn := h.Claim()
		turn.Finish("a draft")
		do(admin, route, body, turn.ID)
	}
	root := h.OpenRoot()
	run := h.Say(root, "hello")
	do(h.Claim().Engine, "POST /api/v1/runs/{id}/tools/{name}", object{}, run, "list_files")
	do(admin, "POST /api/v1/runs/{id}/cancel", nil, run)
	do(admin, "DELETE /api/v1/sessions/{id}", nil, root)
	do(admin, "DELETE /api/v1/connections/{id}/history", nil, "bot", "conversation_id=c1")
	for _, id := range []string{"bot", "spare"} {
		do(admin, "DELETE /admin/api/connections/{id}", nil, id, "revision="+h.Revision())
	}
	do(admin, "DELETE /admin/api/connectors/{id}", nil, "talk")

	route := do(admin, "POST /admin/api/routes", object{"route_key": "orders", "name": "Orders", "permission": "read"})
	route = do(admin, "PUT /admin/api/routes/{route_key}",
		object{"expected_revision": route.Text("revision"), "name": "Sales", "enabled": true, "permission": "read", "audience": []string{}}, "orders")
	route = do(admin, "PUT /admin/api/routes/{route_key}/agent-setup",
		object{"expected_revision": route.Text("revision"), "agent_client": object{"enabled": true}, "tool_sources": []object{}, "agent_direct": nil}, "orders")
	client := do(admin, "POST /admin/api/clients", object{"app_id": "shop", "name": "Shop"})
	client = do(admin, "PUT /admin/api/clients/{app_id}/agent-setup",
		object{"expected_revision": client.Text("revision"), "enabled": true, "agent_authorize_url": "https://shop.test/", "allowed_routes": []string{"orders"}}, "shop")
	client = do(admin, "PUT /admin/api/clients/{app_id}", object{"expected_revision": client.Text("revision"), "name": "Store", "enabled": true}, "shop")
	backend := h.As(do(admin, "POST /admin/api/clients/{app_id}/rotate-token", nil, "shop").Text("client_token"))
	ask := func() string {
		return h.As("").Post("/agent-auth/v1/authorizations", hosttest.AuthorizationRequest("orders")).Text("authorization_id")
	}
	do(backend, "POST /agent-auth/v1/authorizations/{id}/deny", nil, ask())
	do(backend, "POST /agent-auth/v1/authorizations/{id}/approve", object{"principal": object{"id": "clerk"}, "allowed_routes": []string{"orders"}, "scopes": []string{"*"}}, ask())
	do(admin, "DELETE /admin/api/agent-sessions/{id}", nil, "1")
	do(admin, "DELETE /admin/api/clients/{app_id}", nil, "shop", "revision="+client.Text("revision"))
	do(admin, "DELETE /admin/api/routes/{route_key}", nil, "orders", "revision="+route.Text("revision"))

	for _, setting := range []struct {
		path, name, query string
		body              object
	}{
		{path: "/admin/api/model", body: object{"revision": settings.Unset, "provider": "openai", "base_url": h.URL, "model": "m"}},
		{path: "/admin/api/models/{name}", name: "fast", body: object{"revision": "", "provider": "openai", "base_url": h.URL, "model": "m"}},
		{path: "/admin/api/transcription", body: object{"revision": settings.Unset, "base_url": h.URL, "model": "m"}},
		{path: "/admin/api/guide", query: "file=SKILL.md&", body: object{"file": "SKILL.md", "content": "Be kind."}},
		{path: "/admin/api/vpn-profiles/{name}", name: "office", body: object{"profile": keylessProfile}},
		{path: "/admin/api/update-source", body: updateSource(h)},
	} {
		saved := do(admin, "PUT "+setting.path, setting.body, setting.name)
		do(admin, "DELETE "+setting.path, nil, setting.name, setting.query+"revision="+saved.Text("revision"))
	}
	do(admin, "PUT /admin/api/drive", object{"revision": settings.Unset, "enabled": false})
	for _, path := range []string{"/admin/api/limits", "/admin/api/retention"} {
		do(admin, "PUT "+path, h.Get(path).Body)
	}
	do(admin, "POST /admin/api/update", nil)

	// The rest need a platform, a provider or rclone. Each must at least be an action that the source records.
	recorded := actionsInSource(t)
	for route, action := range recordedAs {
		if !tried[action] && !recorded[action] {
			t.Errorf("nothing records %s, the action of %s", action, route)
		}
		recorded[action] = true
	}
	h.SQL(`INSERT INTO audit_log (actor, action, target, detail) SELECT 'test', unnest($1::text[]), '', '{}'`, pq.Array(slices.Collect(maps.Keys(recorded))))
	for _, event := range h.Get("/admin/api/audit?limit=1000").Get("events").Array() {
		if action := event.Get("action").String(); event.Get("words.what").String() == action {
			t.Errorf("%s has no title in audit/actions.go", action)
		}
	}
}

// actionsInSource finds the actions that are passed to a function along with a caller, or named as an action.
func actionsInSource(t *testing.T) map[string]bool {
	pattern := regexp.MustCompile(`(?:(?:[bB]y|access\.\w+(?:\(.*\))?|[cC]aller(?:\(\))?), (?:\w+, )?"|\bAction\w*(?: +=|:) ")([a-z]+\.[a-z_]+)"`)
	actions := map[string]bool{}
	testenv.Check(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		for _, match := range pattern.FindAllSubmatch(source, -1) {
			actions[string(match[1])] = true
		}
		return err
	}))
	return actions
}
