package agent_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

const modelPath = "/admin/api/model"

func askInWebChat(h *hosttest.Host, status string) {
	h.WaitFor("/api/v1/runs/"+h.Say(h.OpenRoot(), "hello"), "status", status)
}

func TestAModelsFailureShowsUntilItAnswers(t *testing.T) {
	h, _, first := withModel(t, "openai")
	spare := h.AddModel("spare", nil)
	h.EditModel("default", object{"fallback": "spare"}).Want(200)
	first.Play(modeltest.Say("healthy"), modeltest.Fail(401, "wrong key", first.Key, spare.Key), modeltest.Fail(402), modeltest.Say("back"))
	spare.Play(modeltest.Say("from the spare"), modeltest.Fail(400, "cannot parse: a confidence"))
	askInWebChat(h, "succeeded")
	lacks(t, h.Dump(), "model_failure")

	askInWebChat(h, "succeeded")
	h.Get(modelPath).Is("failure.stand_in", "spare").Has("HTTP 401", "wrong key").Lacks(first.Key, spare.Key)
	lacks(t, h.Dump(), first.Key, spare.Key)
	if !regexp.MustCompile(`WARN.*its fallback takes over`).MatchString(h.Log()) {
		t.Error("the log has no warning")
	}

	askInWebChat(h, "failed")
	h.Get("/admin/api/models").Is("models.#.failure.stand_in", `["",""]`).Has("HTTP 402").Lacks("a confidence")

	// Another replica sees the failures, and forgets the one of the model that answers it.
	other := h.Replica()
	h.Stop()
	other.Get(modelPath).Has("HTTP 402")
	askInWebChat(other, "succeeded")
	other.Get(modelPath).Lacks("failure")
	other.Get("/admin/api/models/spare").Has("failure")
}

func TestAModelsFailureGoesWithASaveOrARemoval(t *testing.T) {
	h, _, server := withModel(t, "openai")
	server.Play(modeltest.Fail(401), modeltest.Fail(401), modeltest.Do(func(modeltest.Request) modeltest.Step {
		h.EditModel("default", nil)
		return modeltest.Fail(401)
	}))
	askInWebChat(h, "failed")
	h.Get(modelPath).Has("failure")
	h.EditModel("default", nil).Want(200).Lacks("failure")
	askInWebChat(h, "failed")
	h.Get(modelPath).Has("failure")

	// This failure is of the settings from before the save.
	askInWebChat(h, "failed")
	lacks(t, h.Dump(), "stand_in")
	h.Get(modelPath).Lacks("failure")

	server.Play(modeltest.Fail(401))
	askInWebChat(h, "failed")
	has(t, h.Dump(), "stand_in")
	removeModel(h, "default").Want(204)
	lacks(t, h.Dump(), "stand_in")
}

func TestAFailureOfTranscriptionShowsUntilItIsSaved(t *testing.T) {
	c := startTelegram(t)
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "no credit", http.StatusPaymentRequired)
	}))
	t.Cleanup(service.Close)
	edit := object{"base_url": service.URL, "model": "ears-1"}
	saveTranscription(c.Host, edit).Want(200)
	c.platform.PushVoice(100, 100, []byte("OggS and some sound"))
	c.asked()
	c.Get(transcriptionPath).Is("failure.detail", "HTTP 402: no credit")
	saveTranscription(c.Host, edit).Want(200)
	c.Get(transcriptionPath).Lacks("failure")
}
