package maintenance_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func TestModelsSurviveARotationAndARestore(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, keyFile, hosttest.ExternalEngine)
	h.StartModel("openai")
	server := h.AddModel("local", object{"fallback": "default", "headers": object{"X-Team": "team-4f9c2e7a"}})
	h.OpenBot("bot", object{"model": "local"})
	h.Put("/admin/api/transcription", object{"revision": settings.Unset, "base_url": h.URL, "model": "whisper-1", "key": "sk-voice-5e1a77c9"}).Want(200)
	views := func() string { return h.Get("/admin/api/models").Body + h.Get("/admin/api/transcription").Body }
	before, config := views(), h.Config
	h.Stop()

	rotate(t, config, "")
	h = restoreAndRelease(t, backUp(t, config), func(c *host.Config) { c.DataDir, c.MasterKey = config.DataDir, "" })
	if after := views(); after != before {
		t.Errorf("before: %s\nafter: %s", before, after)
	}
	server.Play(modeltest.Say("ready"))
	h.Post("/admin/api/models/local/test", object{"revision": "", "provider": "openai", "base_url": server.URL, "model": server.Model}).Is("ok", "true")
	if sent := server.Requests()[0].Header.Get("X-Team"); sent != "team-4f9c2e7a" {
		t.Errorf("the header: %q", sent)
	}
}
