package web_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// addHeader types from the focus on, since the lines of the extra headers share their labels.
func addHeader(b *browsertest.Browser, name, value string) {
	b.Click("Add a header")
	b.Press(name + "\t" + value)
}

func TestAConnectionGetsAModelOfItsOwnWithAFallback(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.StartModel("anthropic")
	h.OpenBot("desk", nil)
	local := modeltest.Start(t, "openai")

	// With one model, there is nothing to choose.
	b.Open("/connections/desk")
	b.ClickIn("#fields", "Agent")
	b.See("#fields", "Reply without approval")
	b.SeeNo("#fields", "The model that answers")
	b.Open("/model")
	b.See("#others", "One model is enough")
	b.SeeNo("#model", "Fallback")
	b.Check("model-one")

	b.Click("Add a model")
	b.Fill("Name", "default")
	b.Choose("Provider", "OpenAI, or a compatible server")
	b.Fill("Address", local.URL)
	b.Fill("Model", local.Model)
	b.Fill("API key", local.Key)
	b.Choose("Fallback", "The default model")
	local.Play(modeltest.Say("ready"))
	b.Click("Test")
	b.See("#other", "It answered", "Its context is 128,000 tokens")
	b.Check("model-add")
	b.Click("Save")
	b.SeeError("Name", "the name of the default model")
	b.Fill("Name", "local")
	b.Click("Save")
	b.See("#others tbody", "local", local.Model, "default")
	b.Choose("Fallback", "local")
	saveForm(b, "#model", "Save")
	h.Get("/admin/api/models").Is("models.#.fallback", `["local","default"]`)

	b.Open("/connections/desk")
	b.ClickIn("#fields", "Agent")
	b.Choose("Model", "local")
	b.Check("connection-model")
	b.ClickIn("#settings", "Save")
	h.WaitFor("/admin/api/connections/desk", "model", "local")

	h.SQL(`INSERT INTO token_usage VALUES ('desk', (now() AT TIME ZONE 'UTC')::date, 52000, 900, 48100)`)
	b.Open("/model")
	b.See("#usage", "Cached", "48,100")
	b.See("#others tbody", "local")
	b.Check("model-several")
	b.ClickIn("#others", "Remove")
	b.ExpectRefusal(409)
	b.ClickIn("#confirm", "Remove")
	b.See("#confirm", "answers for the connection desk, and is the fallback of the model default")
	b.ClickIn("#confirm", "Cancel")

	// An edit keeps the key, and is not saved over someone else's unseen.
	b.ClickIn("#others", "Edit")
	b.Fill("Longest answer", "900")
	h.EditModel("local", object{"reasoning": "low"}).Want(200)
	b.Click("Save")
	b.See(".conflict", "Reasoning")
	b.Click("Save mine")
	h.WaitFor("/admin/api/models/local", "max_tokens", "900").Is("reasoning", "low", "key_configured", "true", "fallback", "default")
}

func TestExtraHeadersAndReasoningInThePanel(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	server := h.StartModel("openai")
	b.Open("/model")
	b.Click("Advanced")
	b.Choose("Reasoning", "High")
	addHeader(b, "X-Team", "team-4f9c2e7a")
	addHeader(b, "X-Region", "")
	b.ClickIn("#model", "Save")
	b.See("#model .error", "Each header needs a value")
	b.ClickIn("#model .header-line:last-child", "Remove")
	addHeader(b, "X-Gateway", "gw-81d3b6f0c2")
	saveForm(b, "#model", "Save")
	h.Get("/admin/api/model").Is("reasoning", "high", "header_names", `["X-Gateway","X-Team"]`)

	b.Open("/model")
	equal(t, "the first header", b.Value("Header")+"="+b.Value("Value"), "X-Gateway=")
	b.Check("model-headers")
	b.ClickIn("#model .header-line", "Remove")
	server.Play(modeltest.Say("ready"))
	b.Click("Test")
	b.See("#test-result", "It answered")
	sent := server.Requests()[0].Header
	equal(t, "the headers that were tested", sent.Get("X-Gateway")+sent.Get("X-Team"), "team-4f9c2e7a")

	b.Fill("Address", "http://127.0.0.1:1")
	b.Fill("API key", "another-key")
	b.ExpectRefusal(422)
	b.ClickIn("#model", "Save")
	b.See("#model .error", "X-Team was saved for another address")
	b.Fill("Value", "team-entered-again")
	saveForm(b, "#model", "Save")
	h.Get("/admin/api/model").Is("header_names", `["X-Team"]`)
}

func TestSettingUpVoiceNotes(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer sk-voice-5e1a77c9" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_, _ = io.WriteString(w, `{"text": ""}`)
	}))
	t.Cleanup(service.Close)
	b.Open("/model")
	b.See("#voice", "cannot hear voice notes")
	b.Click("Set up")
	b.See("#transcription", "Transcription service")
	b.Fill("Address", service.URL)
	b.Fill("Model", "whisper-1")
	b.Click("Test")
	b.See("#transcription", "The test failed", "API key")
	b.Fill("API key", "sk-voice-5e1a77c9")
	b.Click("Test")
	b.See("#transcription", "silence was accepted")
	b.Check("model-transcription")
	b.Click("Save")
	b.See("#voice", "transcribed by whisper-1 at 127.0.0.1")
	h.Get("/admin/api/transcription").Is("key_configured", "true")

	b.ClickIn("#voice", "Change")
	b.See("#transcription", "Transcription service")
	equal(t, "the saved model", b.Value("Model"), "whisper-1")
	b.SeeNo("#transcription", "was accepted")
	b.Click("Cancel")
	b.ClickIn("#voice", "Remove")
	b.ClickIn("#confirm", "Remove")
	b.See("#voice", "cannot hear voice notes")
}

func TestATestOffersTheOtherAPIAndWarnsOfASmallContext(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	chat, responses := modeltest.Start(t, "openai"), modeltest.Start(t, "openai-responses")
	chat.Imitate(modeltest.Quirks{ToolsWithoutReasoning: true, AlwaysReasons: true})
	responses.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("ready") })
	both := http.NewServeMux()
	for path, server := range map[string]*modeltest.Server{"/": chat, "/v1/responses": responses} {
		both.Handle(path, httputil.NewSingleHostReverseProxy(testenv.Must(url.Parse(server.URL))(t)))
	}
	service := httptest.NewServer(both)
	t.Cleanup(service.Close)

	b.Open("/model")
	b.Choose("Provider", "OpenAI, or a compatible server")
	b.Fill("Address", service.URL)
	b.Fill("Model", chat.Model)
	b.Fill("API key", chat.Key)
	b.Click("Test")
	b.See("#test-result", "The test failed", "Responses API")
	b.Check("model-other-api")
	b.Click("Switch, and test again")
	b.See("#test-result .good", "It answered")
	saveForm(b, "#model", "Save")
	h.Get("/admin/api/model").Is("provider", "openai-responses")

	b.Fill("Context size", "4096")
	b.Click("Test")
	b.See("#test-result .warning", "It answered", "4,096 tokens, as it is set here", "are kept for the answer", "were left out", `raise "Context size"`)
	b.Check("model-small-context")
}

func TestAFailingModelShowsOnTheOverviewAndItsPage(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	first, spare := h.StartModel("openai"), h.AddModel("spare", nil)
	h.EditModel("default", object{"fallback": "spare"}).Want(200)
	first.Play(modeltest.Fail(401, "key revoked"), modeltest.Fail(401), modeltest.Say("back"))
	spare.Play(modeltest.Say("from the spare"), modeltest.Fail(402))
	ask := func(status string) { h.WaitFor("/api/v1/runs/"+h.Say(h.OpenRoot(), "hello"), "status", status) }

	b.Open("/")
	ask("succeeded")
	b.See("#model-failures", "The default model failed", "The model spare answers in its place", "key revoked")
	b.Check("overview-model-failing")
	b.Click("Open the Model page")
	b.See("#others tbody", "spare")
	ask("failed")
	b.See("#model-failures", "The default model failed", "The model spare failed", "No fallback answers")
	b.See("#others tbody", "Failing")
	b.Check("model-failing")
	ask("succeeded")
	b.SeeNo("#model-failures", "The default model failed")
}

func TestATypedSecretDoesNotFollowSomeoneElsesAddress(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.StartModel("openai")
	theirs := modeltest.Start(t, "openai")
	b.Open("/model")
	b.See("#engine", "The agent uses")
	b.Fill("API key", "sk-mine-7c1e90ab")
	b.Click("Advanced")
	addHeader(b, "X-Team", "team-4f9c2e7a")
	h.EditModel("default", object{"base_url": theirs.URL, "key": ""}).Want(200)
	b.ClickIn("#model", "Save")
	b.Click("Save mine")
	b.SeeError("API key", "enter the API key and the headers' values again")
	equal(t, "the typed secrets", b.Value("API key")+b.Value("Value"), "")
	h.Get("/admin/api/model").Is("key_configured", "false", "header_names", "[]")
	b.Fill("API key", theirs.Key)
	b.Fill("Value", "team-entered-again")
	saveForm(b, "#model", "Save")
	h.Get("/admin/api/model").Is("key_configured", "true", "header_names", `["X-Team"]`)

	const path = "/admin/api/transcription"
	b.Click("Set up")
	b.See("#transcription", "Transcription service")
	b.Fill("API key", "sk-mine-7c1e90ab")
	h.Put(path, object{"revision": h.Get(path).Text("revision"), "base_url": theirs.URL, "model": "whisper-1"}).Want(200)
	b.Click("Save")
	b.Click("Save mine")
	b.SeeError("API key", "enter the API key again")
	h.Get(path).Is("key_configured", "false")
}

func TestThePageSaysThatASaveCopiesTheEnvironmentsKey(t *testing.T) {
	t.Parallel()
	server := modeltest.Start(t, "openai")
	_, b := signedIn(t, func(c *host.Config) {
		c.ModelProvider, c.ModelURL, c.ModelName, c.ModelKey = "openai", server.URL, server.Model, server.Key
	})
	b.Open("/model")
	b.See("#model", "Saving copies the environment's key")
	b.Fill("Longest answer", "900")
	saveForm(b, "#model", "Save")
	b.See("#engine", "a change to BULKHEAD_MODEL_KEY or the other variables has no effect")
	b.SeeNo("#model", "Saving copies")
}
