package host_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

const onlyInCase = "only in upper and lower case"

func TestANewNameMustDifferByMoreThanCase(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	other := h.Replica()
	h.Post("/admin/api/connectors", quiet(t, "talk", "")).Want(201)
	kinds := map[string]func(c *hosttest.Host, name string, n int) hosttest.Reply{
		"token": func(c *hosttest.Host, name string, _ int) hosttest.Reply {
			return c.Post("/admin/api/tokens", object{"name": name})
		},
		"client's id": func(c *hosttest.Host, name string, n int) hosttest.Reply {
			return c.Post("/admin/api/clients", object{"app_id": name, "name": fmt.Sprint(n)})
		},
		"client's name": func(c *hosttest.Host, name string, n int) hosttest.Reply {
			return c.Post("/admin/api/clients", object{"app_id": fmt.Sprint("c", n), "name": name})
		},
		"route's key": func(c *hosttest.Host, name string, n int) hosttest.Reply {
			return c.Post("/admin/api/routes", object{"route_key": name, "name": fmt.Sprint(n), "permission": "read"})
		},
		"route's name": func(c *hosttest.Host, name string, n int) hosttest.Reply {
			return c.Post("/admin/api/routes", object{"route_key": fmt.Sprint("r", n), "name": name, "permission": "read"})
		},
		"connection": func(c *hosttest.Host, name string, _ int) hosttest.Reply {
			return c.Save(name, object{"plugin": "talk", "enabled": false})
		},
		"VPN profile": func(c *hosttest.Host, name string, _ int) hosttest.Reply {
			return c.Put("/admin/api/vpn-profiles/"+name, object{"profile": keylessProfile})
		},
		"guide file": func(c *hosttest.Host, name string, _ int) hosttest.Reply {
			return c.Put("/admin/api/guide", object{"file": "references/" + name + ".md", "content": "x"})
		},
		"connector": func(c *hosttest.Host, name string, _ int) hosttest.Reply {
			return c.Post("/admin/api/connectors", hosttest.Pack(wasmtest.Replying([]byte{0xa0}), fmt.Sprintf(`{"abi": 1, "id": %q, "version": "1", "channel": {}}`, name)))
		},
	}
	spellings := []string{"sales", "Sales", "SALES", "saLes"}
	for kind, create := range kinds {
		statuses := hosttest.Race(len(spellings), func(i int) hosttest.Reply { return create([]*hosttest.Host{h, other}[i%2], spellings[i], i) })
		if statuses[200]+statuses[201] != 1 || statuses[409] != 3 {
			t.Errorf("%s: the statuses are %v, want one success", kind, statuses)
		}
		create(h, "saleS", 9).Fault(409, "already_exists", onlyInCase)
	}
	kinds["connector"](h, "Telegram", 0).Fault(409, "already_exists", onlyInCase)
	kinds["guide file"](h, "Channels", 0).Fault(409, "already_exists", onlyInCase)
	kinds["token"](h, "Équipe", 0).Want(201)
	kinds["token"](h, "équipe", 0).Fault(409, "already_exists", onlyInCase)
	h.Operator("ann", "viewer").Post("/admin/api/tokens", object{"name": "équipe"}).Want(201)
	h.Post("/admin/api/operators", object{"name": "ANN", "role": "viewer", "password": hosttest.Password}).Fault(409, "already_exists")

	kinds["route's name"](h, "Billing", 20).Want(201)
	h.Amend("/admin/api/routes/r20", object{"name": "saleS"}).Fault(409, "already_exists", onlyInCase).Is("field", "name")
	h.Amend("/admin/api/routes/r20", object{"name": "BILLING"}).Want(200)

	key := func(name string) object {
		public, _, _ := ed25519.GenerateKey(nil)
		return object{"name": name, "key": "ed25519:" + base64.StdEncoding.EncodeToString(public)}
	}
	h.Put("/admin/api/signing", object{"revision": settings.Unset, "required": false, "keys": []object{key("Acme"), key("acme")}}).Fault(409, "already_exists", onlyInCase)
}

func TestAnImportAndTheChatRefuseANameInAnotherCase(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	h.Post("/admin/api/connectors", quiet(t, "talk", "")).Want(201)
	entry := object{"plugin": "talk", "enabled": false}
	h.Save("bot", entry).Want(200)
	load := func(file object, query string) hosttest.Reply {
		return h.Post("/admin/api/catalog?revision="+h.Revision()+query, file)
	}
	load(object{"version": 2, "connections": object{"Bot": entry}}, "").Fault(409, "already_exists", onlyInCase)

	// An export of a stored pair opens once its preview is confirmed.
	pair := object{"version": 2, "connections": object{"desk": entry, "Desk": entry}}
	load(pair, "").Fault(409, "already_exists", onlyInCase)
	load(pair, "&confirm="+h.Post("/admin/api/catalog/preview", pair).Has(onlyInCase).Is("needs_confirmation", "true").Text("code")).Want(200)

	h.Say(h.OpenRoot(), "add a bot")
	h.Claim().Call("channel_configure", object{"connection_id": "BOT", "configuration": object{"revision": h.Revision(), "plugin": "talk", "enabled": false}}).Has(onlyInCase)
}

func TestStoredPairsOfNamesCanStillBeEdited(t *testing.T) {
	t.Parallel()
	h := startOnSchema8(t, `
		INSERT INTO routes (route_key, name, permission, revision) VALUES ('a', 'a', 'read', repeat('0', 64)), ('A', 'A', 'read', repeat('0', 64));
		INSERT INTO clients (app_id, name, token_hash, revision, setup_revision) SELECT id, id, id::bytea, repeat('0', 64), repeat('0', 64) FROM unnest('{a,A}'::text[]) id;
		INSERT INTO settings SELECT 'vpn/' || id, '{}', '', repeat('1', 64) FROM unnest('{a,A}'::text[]) id;
		INSERT INTO settings SELECT 'guide/references/' || id || '.md', '"x"', '', repeat('1', 64) FROM unnest('{a,A}'::text[]) id;
		INSERT INTO connections (id, generation, plugin, enabled, auto_reply, chat_approvals, agent, config, admission, allow_private, ca, instructions, routes, main_session_id)
		SELECT id, 1, 'talk', false, false, false, true, '{}', '{}', '{}', '', '', '{}', '' FROM unnest('{a,A}'::text[]) id`)
	h.Post("/admin/api/connectors", quiet(t, "talk", "")).Want(201)
	for _, name := range []string{"a", "A"} {
		h.Amend("/admin/api/routes/"+name, object{"enabled": false}).Want(200)
		h.Amend("/admin/api/clients/"+name, object{"enabled": false}).Want(200)
		h.Save(name, object{"plugin": "talk", "enabled": false, "instructions": "New."}).Want(200)
		h.Put("/admin/api/vpn-profiles/"+name, object{"revision": strings.Repeat("1", 64), "profile": keylessProfile}).Want(200)
		h.Put("/admin/api/guide", object{"revision": strings.Repeat("1", 64), "file": "references/" + name + ".md", "content": "y"}).Want(200)
	}
}
