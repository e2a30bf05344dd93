package host_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestAConnectionWithUnreadableSecretsFailsAlone(t *testing.T) {
	t.Parallel()
	const broken = "/admin/api/connections/broken"
	h := hosttest.Start(t)
	whole := func() hosttest.Object { return hosttest.WebhookConnection("http://127.0.0.1:1/a-t0ken-in-the-path") }
	h.Connect("broken", whole())
	h.Connect("sound", whole())
	identity := h.Get(broken).Text("identity")
	h.SQL(`UPDATE connection_secrets SET sealed = set_bit(sealed, 400, 1 - get_bit(sealed, 400))
		WHERE connection_key = (SELECT key FROM connections WHERE id = 'broken')`)

	h = h.Restart()
	h.WaitFor("/admin/api/connections/sound", "status", "running").Is("unreadable", "[]")
	message := hosttest.Object{"conversation_id": "c", "sender_id": "8", "text": "hello"}
	h.Hook("sound", "1", message).Want(200)
	h.Hook("sound", "2", hosttest.Object{"conversation_id": "c", "sender_id": "8", "text": hosttest.HookSecret}).Want(200)
	h.Get("/api/v1/messages").Want(200).Has("hello").Lacks(hosttest.HookSecret)
	h.WaitFor(broken, "status", "error").Has("of the connection broken cannot be decrypted").Is("unreadable", `["config.reply_url","secrets.secret"]`)
	h.Get("/admin/api/connections").Is("connections.#", "2")
	h.Get("/admin/api/catalog").Want(200).Has(`"broken"`, `"sound"`)
	h.Save("sound", whole()).Want(200)

	partial := whole()
	delete(partial, "secrets")
	h.Save("broken", partial).Fault(422, "secret_unreadable", "broken", "enter it again").Is("field", "secrets.secret")
	h.Save("broken", whole()).Is("connector_status", "running").Lacks("former_connection")
	h.Hook("broken", "3", message).Want(200)

	// Other conversations give the connection another key, and it is still the same record.
	moved := whole()
	moved["keep_conversations"] = false
	h.Save("broken", moved).Has("former_connection")
	h.Get(broken).Is("identity", identity, "unreadable", "[]")
}
