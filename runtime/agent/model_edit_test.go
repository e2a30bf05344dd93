package agent_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func removeModel(h *hosttest.Host, name string) hosttest.Reply {
	path := "/admin/api/models/" + name
	return h.Delete(path + "?revision=" + h.Get(path).Text("revision"))
}

// unsaved is the edit that adds a model which nothing asks.
func unsaved(h *hosttest.Host) object {
	return object{"revision": "", "provider": "openai", "base_url": h.URL, "model": "m"}
}

func withChosenModel(name string) object {
	edit := hosttest.WebhookConnection("http://127.0.0.1:1")
	edit["enabled"], edit["model"] = false, name
	return edit
}

func TestEachConnectionIsAnsweredByItsOwnModel(t *testing.T) {
	h, bot, usual := withModel(t, "anthropic")
	local := h.AddModel("local", nil)
	private := h.OpenBot("private", object{"auto_reply": true, "model": "local"})
	usual.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("from the default") })
	local.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("from the local") })
	bot.Say("a", "ann", "hello")
	bot.WaitReply("a", "from the default")
	private.Say("a", "ann", "a confidence")
	private.WaitReply("a", "from the local")
	h.Get("/admin/api/models").Is("models.#.name", `["default","local"]`, "models.#.connections", "[1,1]").Lacks(local.Key, usual.Key)

	// An earlier version does not know that the model is in use, and a restored table may lack it.
	h.SQL(`DELETE FROM settings WHERE name = 'model/local'`)
	private.Say("a", "ann", "another confidence")
	private.WaitReply("a", "cannot answer")
	if asked := len(usual.Requests()); asked != 1 || !strings.Contains(h.Log(), "add the model") {
		t.Errorf("the default model was asked %d times, or the log does not name the cause", asked)
	}
	private.Change(object{"instructions": "Other settings can still be saved."})
	private.Change(object{"model": "default"})
	h.Get("/admin/api/connections/private").Is("model", "")
	private.Say("b", "ann", "hello")
	private.WaitReply("b", "from the default")
}

func TestModelsThatFallBackOnEachOtherAreAskedOnceEach(t *testing.T) {
	h, bot, first := withModel(t, "openai")
	second := h.AddModel("second", object{"fallback": "default"})
	h.EditModel("default", object{"fallback": "second"}).Want(200)
	first.Play(modeltest.Fail(402), modeltest.Fail(402))
	second.Play(modeltest.Say("from the second"), modeltest.Fail(402))
	bot.Say("a", "ann", "hello")
	bot.WaitReply("a", "from the second")
	bot.Say("a", "ann", "again")
	bot.WaitReply("a", "cannot answer")
	if len(first.Requests()) != 2 || len(second.Requests()) != 2 {
		t.Errorf("they were asked %d and %d times", len(first.Requests()), len(second.Requests()))
	}
}

func TestAHostWithOnlyNamedModels(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	bot := h.OpenBot("bot", automatic)
	bot.Say("a", "ann", "before any model")
	local := h.AddModel("local", nil)
	h.Get("/admin/api/model").Is("engine", "model", "source", "")
	h.WaitFor("/api/v1/runs/"+h.Say(h.OpenRoot(), "hello"), "status", "failed").Has("No default model is set")
	bot.Change(object{"model": "local"})
	local.Play(modeltest.Say("an answer"))
	bot.Say("a", "ann", "hello")
	if bot.WaitReply("a", "an answer"); len(bot.Replies("a")) != 1 {
		t.Errorf("a message from before the first model was answered: %v", bot.Replies("a"))
	}
}

func TestAModelInUseCannotBeRemoved(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.StartModel("openai")
	h.AddModel("local", object{"fallback": "default"})
	h.AddModel("spare", object{"fallback": "local"})
	for i := range 7 {
		h.Save(fmt.Sprint("bot", i), withChosenModel("local")).Want(200)
	}
	removeModel(h, "local").Fault(409, "in_use", "the connections bot0, bot1, bot2, bot3, bot4 and 2 more", "the fallback of the model spare")
	removeModel(h, "default").Fault(409, "in_use", "the fallback of the model local")
	for i := range 7 {
		h.Save(fmt.Sprint("bot", i), withChosenModel("")).Want(200)
	}
	h.EditModel("spare", object{"model": "another"}).Is("fallback", "local")
	h.EditModel("spare", object{"fallback": ""}).Want(200).Lacks("fallback")
	removeModel(h, "local").Want(204)
	removeModel(h, "default").Want(204)
	h.Get("/admin/api/models").Is("models.#.name", `["spare"]`)
}

func TestARemovalAndAChoiceOfAModelNeverBothSucceed(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	for round := range 10 {
		name := fmt.Sprint("m", round)
		h.Put("/admin/api/models/"+name, unsaved(h)).Want(200)
		statuses := hosttest.Race(2, func(i int) hosttest.Reply {
			if i == 0 {
				return removeModel(h, name)
			}
			return h.Save("bot", withChosenModel(name))
		})
		if statuses[204]+statuses[200] != 1 {
			t.Fatalf("the statuses: %v", statuses)
		}
	}
}

func TestTheNamesAndRevisionsOfModels(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	const local = "/admin/api/models/local"
	h.StartModel("openai")
	first := h.Put(local, unsaved(h)).Is("name", "local", "key_configured", "false").Text("revision")
	h.Put(local, unsaved(h)).Fault(409, "already_exists").Is("field", "name").Lacks("revision")
	for _, twin := range []string{"Local", "DEFAULT"} {
		h.Put("/admin/api/models/"+twin, unsaved(h)).Fault(409, "already_exists", "upper and lower case")
	}
	h.Put("/admin/api/models/a%2Fb", unsaved(h)).Want(400).Is("field", "name")
	h.Put("/admin/api/models/default", unsaved(h)).Fault(409, "stale_revision")
	h.Get("/admin/api/models/missing").Fault(404, "not_found")
	h.EditModel("local", object{"fallback": "local"}).Want(400).Is("field", "fallback")
	h.EditModel("local", object{"fallback": "missing"}).Want(422).Is("field", "fallback")
	h.Operator("eda", "editor").EditModel("local", nil).Want(403)

	// A page that still shows the first model of this name neither brings it back nor harms its successor.
	removeModel(h, "local").Want(204)
	stale := unsaved(h)
	stale["revision"] = first
	h.Put(local, stale).Fault(409, "stale_revision")
	h.Put(local, unsaved(h)).Want(200)
	h.Put(local, stale).Fault(409, "stale_revision")
	h.Delete(local+"?revision="+first).Fault(409, "stale_revision")

	h.SQL(`INSERT INTO settings SELECT 'model/m' || i, value, sealed, md5(i::text) FROM settings, generate_series(1, 99) i WHERE name = 'model/local'`)
	h.Put("/admin/api/models/extra", unsaved(h)).Want(400).Has("at most 100")
	h.EditModel("local", object{"model": "another"}).Want(200)
}

func TestACatalogFileNamesOnlyModelsThatExist(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Save("bot", withChosenModel("local")).Fault(422, "invalid_config", "there is no model", "local").Is("field", "model")
	h.Save("bot", withChosenModel("gpt 5")).Fault(422, "invalid_config").Is("field", "model")
	h.AddModel("local", nil)
	h.Operator("eda", "editor").Save("bot", withChosenModel("local")).Want(200)
	kept := withChosenModel("")
	delete(kept, "model")
	h.Save("bot", kept).Want(200)
	file := h.Get("/admin/api/catalog").Is("connections.bot.model", "local").Body

	h.Save("bot", withChosenModel("")).Want(200)
	h.Get("/admin/api/audit?limit=1").Is(`events.0.detail.changed.#(field=="model").from`, "local")
	h.Post("/admin/api/catalog/preview", file).Is("changes.0.lines.1", `"model" changes from "default" to "local".`)
	removeModel(h, "local").Want(204)
	h.Post("/admin/api/catalog/preview", file).Fault(422, "invalid_config", "there is no model", "local").Is("field", "connections.bot.model")
}

func TestANewModelTakesNothingFromTheEnvironment(t *testing.T) {
	t.Parallel()
	server := modeltest.Start(t, "openai")
	const workspace = "wrkspc_01environment"
	h := hosttest.Start(t, func(c *host.Config) {
		c.ModelProvider, c.ModelURL, c.ModelName, c.ModelKey = "openai", server.URL, server.Model, server.Key
		c.ModelReasoning, c.ModelHeaders = "Low", `{"X-Workspace": "`+workspace+`"}`
	})
	h.Get("/admin/api/model").Is("source", "environment", "reasoning", "low", "header_names", `["X-Workspace"]`).Lacks(workspace)
	server.Play(modeltest.Say("an answer"))
	h.WaitFor("/api/v1/runs/"+h.Say(h.OpenRoot(), "hello"), "status", "succeeded")
	if sent := server.Requests()[0]; sent.Header.Get("X-Workspace") != workspace || !strings.Contains(string(sent.Body), `"reasoning_effort":"low"`) {
		t.Errorf("the request had %v and %.200s", sent.Header, sent.Body)
	}
	edit := object{"revision": "", "provider": "openai", "base_url": server.URL, "model": "m", "fallback": "default"}
	h.Put("/admin/api/models/other", edit).Is("key_configured", "false", "header_names", "[]", "reasoning", "")

	// The environment's model takes the place of the panel's, so the fallback still has one.
	h.EditModel("default", nil).Is("source", "panel", "header_names", `["X-Workspace"]`, "overrides_environment", "true")
	removeModel(h, "default").Want(204)
	removeModel(h, "default").Fault(409, "not_saved", "unset BULKHEAD_MODEL")
}

func TestAModelThatTheFirstReleaseSavedOpensUnchanged(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	h.SQL(`UPDATE settings SET revision = md5('other'), value = $1 WHERE name = 'model/'`, fmt.Sprintf(
		`{"provider": "openai", "base_url": %q, "model": %q, "max_tokens": 8192, "context_tokens": 128000}`, server.URL+"/v1", server.Model))
	h.Get("/admin/api/model").Is("key_configured", "true", "header_names", "[]", "problem", "").Lacks("_tokens")
	server.Play(modeltest.Say("an answer"))
	bot.Say("a", "ann", "hello")
	bot.WaitReply("a", "an answer")
}
