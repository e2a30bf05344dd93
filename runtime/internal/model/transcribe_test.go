package model_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

const ogg = "OggS\x00 a voice"

func transcription(t *testing.T) (*modeltest.Server, model.Transcription) {
	server := modeltest.Start(t, "openai")
	return server, model.Transcription{BaseURL: server.URL, Model: "whisper-1", Key: server.Key, Headers: map[string]string{"X-Gateway": "gate-secret"}}
}

func TestARecordingIsSentUnderANameThatTheAPIAccepts(t *testing.T) {
	server, settings := transcription(t)
	for i, c := range []struct{ name, mediaType, data, want string }{
		{"voice.oga", "audio/ogg", ogg, "audio.ogg"},
		{"mislabelled.mp3", "audio/mpeg", ogg, "audio.ogg"},
		{"", "audio/ogg; codecs=opus", "unknown", "audio.ogg"},
		{"a\"\r\n.OPUS", "application/octet-stream", "unknown", "audio.ogg"},
		{"memo", "audio/x-m4a", "unknown", "audio.m4a"},
		{"clip", "", "\x00\x00\x00\x1cftypM4A \x00", "audio.m4a"},
		{"song", "audio/mpeg", "\xff\xfb", "audio.mp3"},
		{"", "", "RIFF\x00\x00\x00\x00WAVEfmt ", "audio.wav"},
	} {
		server.Hear(modeltest.Say(" Grüße\n"))
		if text, err := model.Transcribe(t.Context(), settings, nil, c.name, c.mediaType, []byte(c.data)); text != "Grüße" {
			t.Fatalf("%+v: %q, %#v", c, text, err)
		}
		if got := server.Recordings()[i]; got.Name != c.want || string(got.Data) != c.data || got.Model != "whisper-1" || got.Header.Get("X-Gateway") != "gate-secret" {
			t.Errorf("%+v arrived as %+v", c, got)
		}
	}
}

func TestTranscriptionWorksAtAzureAndIsRetried(t *testing.T) {
	server, settings := transcription(t)
	server.Imitate(modeltest.Quirks{Like: modeltest.Azure})
	settings.BaseURL += "/openai/deployments/" + server.Model + "/audio/transcriptions?api-version=2024-06-01"
	server.Hear(modeltest.Fail(429), modeltest.Fail(500), modeltest.Say("Hello"))
	if text, err := model.Transcribe(t.Context(), settings, nil, "", "", []byte(ogg)); text != "Hello" {
		t.Errorf("%q, %#v", text, err)
	}
}

func TestTranscriptionFailsPlainly(t *testing.T) {
	server, settings := transcription(t)
	server.Hear(modeltest.Fail(401, server.Key, "gate-secret"), modeltest.Fail(413), modeltest.Fail(307).Header("Location", server.URL+"/elsewhere"))
	for _, c := range []struct{ data, want string }{
		{"", "empty"}, {"#!AMR", "format"}, {ogg + strings.Repeat("x", model.MaxAudioBytes), "25 MiB"},
		{ogg, "API key"}, {ogg, "too large"}, {ogg, "redirects"},
	} {
		_, err := model.Transcribe(t.Context(), settings, nil, "", "", []byte(c.data))
		got, ok := errors.AsType[*model.Error](err)
		if !ok || !strings.Contains(got.Message, c.want) || strings.Contains(got.Detail, server.Key) || strings.Contains(got.Detail, "gate-secret") {
			t.Errorf("%#v, want %q", err, c.want)
		}
	}
	if _, err := model.Transcribe(t.Context(), settings, &fakeTransport{body: "<html>"}, "", "", []byte(ogg)); err == nil {
		t.Error("a web page passed for a transcript")
	}
	ctx, cancel := context.WithCancel(t.Context())
	server.Hear(modeltest.Do(func(modeltest.Request) modeltest.Step { cancel(); return modeltest.Fail(500) }))
	if _, err := model.Transcribe(ctx, settings, nil, "", "", []byte(ogg)); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}
