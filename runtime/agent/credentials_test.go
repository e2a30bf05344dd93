package agent_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func TestHeadersAreSentAndNeverShown(t *testing.T) {
	h, bot, server := withModel(t, "anthropic")
	const workspace, gateway = "wrkspc_01JwQvzr7rXLA5AG", "gw: 4f9c2e7a1b"
	before := h.EditModel("default", object{"headers": object{"anthropic-workspace-id": workspace, "X-Gateway": gateway, "X-Old": "1"}}).
		Is("header_names", `["X-Gateway","X-Old","anthropic-workspace-id"]`)
	after := h.EditModel("default", object{"headers": object{"x-old": ""}}).
		Is("header_names", `["X-Gateway","anthropic-workspace-id"]`, "key_revision", before.Text("key_revision"))
	h.Get("/admin/api/audit?limit=1").Is("events.0.detail.changed.#.field", `["the header X-Old"]`)
	if after.Text("headers_revision") == before.Text("headers_revision") {
		t.Error("the headers' revision has not changed")
	}
	h.EditModel("default", nil).Is("headers_revision", after.Text("headers_revision"))

	server.Play(modeltest.Fail(403, "no such workspace: "+workspace))
	bot.Say("a", "ann", "hello")
	bot.WaitReply("a", "cannot answer")
	if sent := server.Requests()[0].Header; sent.Get("Anthropic-Workspace-Id") != workspace || sent.Get("X-Gateway") != gateway || sent.Get("X-Old") != "" {
		t.Errorf("the headers: %v", sent)
	}
	everything := h.Dump() + h.Log() + after.Body + h.Get("/admin/api/models").Body + h.Get("/admin/api/audit").Body
	if strings.Contains(everything, workspace) || strings.Contains(everything, gateway) {
		t.Error("a header's value is not kept secret")
	}
	for name, value := range map[string]string{"Host": "elsewhere", "X-Team: pasted-secret": "1", "X-Lines": "a\nX-Injected: pasted-secret"} {
		h.EditModel("default", object{"headers": object{name: value}}).Want(400).Is("field", "headers").Lacks("pasted-secret")
	}
}

func TestHeadersStayWithTheirAddress(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	server, other := h.AddModel("local", object{"headers": object{"X-Team": "team-4f9c2e7a"}}), modeltest.Start(t, "openai")
	moved := object{"revision": "", "provider": "openai", "base_url": other.URL, "model": other.Model, "key": other.Key}
	h.Post("/admin/api/models/local/test", moved).Fault(422, "secret_rebind_required", "X-Team").Is("field", "headers")
	h.EditModel("local", object{"base_url": other.URL, "key": other.Key}).Fault(422, "secret_rebind_required").Is("field", "headers")
	h.EditModel("local", object{"base_url": other.URL, "headers": object{"X-Team": ""}}).Fault(422, "secret_rebind_required").Is("field", "key")
	h.EditModel("local", object{"base_url": server.URL + "/v1/", "provider": "openai-responses"}).Is("header_names", `["X-Team"]`)
	h.EditModel("local", object{"base_url": other.URL, "key": other.Key, "headers": object{"x-team": "entered-again"}}).Is("header_names", `["x-team"]`)
}

func TestTheSecretsOfEveryModelAreMaskedAndStaySo(t *testing.T) {
	t.Parallel()
	const header, token, voice, fromEnvironment = "team-4f9c2e7a", "gw-81d3b6f0c2", "sk-voice-5e1a77c9", "env-0c4d19be"
	h := hosttest.Start(t, hosttest.ExternalEngine, func(c *host.Config) {
		c.TranscriptionModel, c.TranscriptionURL, c.TranscriptionKey = "whisper-1", "http://127.0.0.1:1", fromEnvironment
	})
	server := h.AddModel("local", object{"headers": object{"X-Team": header, "X-Gateway": "Bearer " + token, "X-Title": "Helpdesk Bot"}})
	saveTranscription(h, object{"base_url": h.URL, "model": "whisper-1", "key": voice}).Want(200)
	secrets := []string{server.Key, header, token, voice, fromEnvironment}
	h.OpenBot("bot", nil).Say("a", "ann", "Helpdesk Bot has "+strings.Join(secrets, " and "))
	h.Get("/api/v1/messages").Has("Helpdesk Bot has").Lacks(secrets...)

	h.EditModel("local", object{"headers": object{"X-Team": "team-replaced-1"}}).Want(200)
	h.Get("/api/v1/messages").Lacks(secrets...)
	removeModel(h, "local").Want(204)
	h.Delete("/admin/api/transcription?revision=" + h.Get("/admin/api/transcription").Text("revision")).Want(204)
	h.Restart().Get("/api/v1/messages").Has("Helpdesk Bot has").Lacks(secrets...)
}

func TestOrdinaryHeaderValuesLeaveOtherTextAlone(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	const passphrase, workspace = "correct-horse-battery", "wrkspc_01JwQvzr7rXLA5AG"
	h.EditModel("default", object{"headers": object{
		"X-Env": "production", "X-Region": "eu-central-1", "X-Version": "2024-10-21", "X-Team": "Customer Support", "X-Key": "password",
		"X-Try": "1", "X-Stage": "dev", "X-Auth": passphrase, "X-Workspace": workspace,
	}}).Want(200)
	const text = "Customer Support moved production to eu-central-1 on 2024-10-21, with 1 password"
	server.Play(modeltest.Fail(401, "device 1 of 12 is not in dev"))
	bot.Say("a", "ann", text+" "+passphrase+" "+workspace)
	bot.WaitReply("a", "cannot answer")
	has(t, server.Requests()[0].Last().Text, text)
	h.Get("/admin/api/model").Has("device 1 of 12 is not in [redacted]")
	h.Get("/api/v1/messages").Has(text).Lacks(passphrase, workspace)
	removeModel(h, "default").Want(204)
	h.Get("/api/v1/messages").Has(text).Lacks(passphrase, workspace)
}

func TestDamagedHeadersMustBeEnteredAgain(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	server := h.AddModel("local", object{"headers": object{"X-Team": "team-4f9c2e7a"}})
	h.SQL(`UPDATE settings SET sealed = set_bit(sealed, 300, 1 - get_bit(sealed, 300)) WHERE name = 'model/local'`)
	h.Get("/admin/api/models").Is("models.0.header_names", `["X-Team"]`).Has("is damaged")
	h.EditModel("local", nil).Fault(409, "secret_unreadable", "the key of the model", "local").Is("field", "key")
	h.EditModel("local", object{"key": server.Key}).Fault(409, "secret_unreadable", "X-Team").Is("field", "headers")
	h.EditModel("local", object{"key": server.Key, "headers": object{"X-Team": "team-4f9c2e7a"}}).Is("problem", "")
}
