package agent_test

import (
	"encoding/binary"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

const transcriptionPath = "/admin/api/transcription"

func saveTranscription(h *hosttest.Host, edit object) hosttest.Reply {
	edit["revision"] = h.Get(transcriptionPath).Text("revision")
	return h.Put(transcriptionPath, edit)
}

// startWAVService serves the transcription API for one key, and takes only a well-formed WAV file.
func startWAVService(t *testing.T, key string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if given := r.Header.Get("Authorization"); given != "Bearer "+key {
			http.Error(w, `{"error": {"message": "Incorrect API key: `+given+`"}}`, http.StatusUnauthorized)
			return
		}
		file, _, err := r.FormFile("file")
		if err != nil || r.URL.Path != "/v1/audio/transcriptions" {
			http.NotFound(w, r)
			return
		}
		wav, _ := io.ReadAll(file)
		size := func(at int) int { return int(binary.LittleEndian.Uint32(wav[at:])) }
		if len(wav) < 44 || string(wav[8:16]) != "WAVEfmt " || size(4) != len(wav)-8 || size(40) != len(wav)-44 || size(28) != size(40) {
			http.Error(w, "not one second of WAV", http.StatusBadRequest)
			return
		}
		_, _ = io.WriteString(w, `{"text": ""}`)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestSavingAndTestingTranscription(t *testing.T) {
	t.Parallel()
	const key, wrong = "sk-voice-5e1a77c9", "sk-wrong-9d20c1aa"
	h, address := hosttest.Start(t), startWAVService(t, key)
	edit := object{"revision": "", "base_url": address, "model": "whisper-1", "key": wrong}
	h.Post(transcriptionPath+"/test", edit).Is("ok", "false").Has("Incorrect API key").Lacks(wrong)
	edit["key"] = key
	h.Post(transcriptionPath+"/test", edit).Is("ok", "true")
	h.Get(transcriptionPath).Is("source", "")

	saveTranscription(h, object{"base_url": address, "model": ""}).Want(400).Is("field", "model")
	saveTranscription(h, edit).Is("source", "panel", "key_configured", "true", "base_url", address+"/v1")
	h.Put(transcriptionPath, edit).Fault(409, "stale_revision")
	h.Get("/admin/api/model").Is("engine", "none")
	delete(edit, "key")
	h.Post(transcriptionPath+"/test", edit).Is("ok", "true")
	edit["base_url"] = h.URL
	h.Post(transcriptionPath+"/test", edit).Fault(422, "secret_rebind_required")
	saveTranscription(h, edit).Fault(422, "secret_rebind_required")
	h.Operator("eda", "editor").Post(transcriptionPath+"/test", edit).Want(403)
	if strings.Contains(h.Dump()+h.Log()+h.Get(transcriptionPath).Body, key) {
		t.Error("the key is not kept secret")
	}
}

func TestThePanelsTranscriptionOverridesTheEnvironments(t *testing.T) {
	t.Parallel()
	const key = "sk-voice-5e1a77c9"
	address := startWAVService(t, key)
	h := hosttest.Start(t, func(c *host.Config) {
		c.TranscriptionURL, c.TranscriptionModel, c.TranscriptionKey = address, "whisper-1", key
	})
	h.Get(transcriptionPath).Is("source", "environment", "model", "whisper-1").Lacks(key)
	h.Post(transcriptionPath+"/test", object{"base_url": address, "model": "whisper-1"}).Is("ok", "true")
	saved := saveTranscription(h, object{"base_url": h.URL, "model": "other", "key": ""}).Is("source", "panel", "key_configured", "false", "overrides_environment", "true")
	h.Delete(transcriptionPath + "?revision=" + saved.Text("revision")).Want(204)
	h.Delete(transcriptionPath+"?revision="+h.Get(transcriptionPath).Is("source", "environment").Text("revision")).Fault(409, "not_saved", "environment")
}
