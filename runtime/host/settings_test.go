package host_test

import (
	"encoding/base64"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
)

// keylessProfile can be saved, and never connects.
const keylessProfile = "[Interface]\nAddress = 10.9.0.2/32\n[Peer]\nPublicKey = AQIDBAUGBwgJCgsMDQ4PEBESExQVFhcYGRobHB0eHyA=\nEndpoint = 127.0.0.1:9\nAllowedIPs = 10.9.0.0/24\n"

// updateSource names the host itself, which has no releases.
func updateSource(h *hosttest.Host) object {
	return object{"revision": h.Get("/admin/api/update-source").Text("revision"), "url": h.URL + "/releases", "public_key": base64.StdEncoding.EncodeToString(make([]byte, 32))}
}

func damageSettings(h *hosttest.Host, pattern string) {
	h.SQL(`UPDATE settings SET sealed = set_bit(sealed, 300, 1 - get_bit(sealed, 300)) WHERE name LIKE $1`, pattern)
}

func TestADamagedModelKeyFailsAloneAndIsRepairedBySaving(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	server, root := h.StartModel("openai"), h.OpenRoot()
	damageSettings(h, "model/")
	for _, path := range []string{"/api/v1/messages", "/api/v1/conversations", "/api/v1/sessions", "/admin/api/connections"} {
		h.Get(path).Want(200)
	}
	view := h.Get("/admin/api/model").Want(200).Has("the model's key is damaged")
	h.WaitFor("/api/v1/runs/"+h.Say(root, "hello"), "status", "failed").Has("the model's key is damaged")

	edit := object{"revision": view.Text("revision"), "provider": "openai", "base_url": server.URL, "model": server.Model}
	h.Put("/admin/api/model", edit).Fault(409, "secret_unreadable", "enter it again").Is("field", "key")
	edit["key"] = server.Key
	h.Put("/admin/api/model", edit).Want(200).Is("problem", "", "key_configured", "true")
	damageSettings(h, "model/")
	h.Delete("/admin/api/model?revision=" + h.Get("/admin/api/model").Text("revision")).Want(204)
}

func TestOtherDamagedSettingsFailAloneAndAreRepairedBySaving(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	const profiles, drive, source, remote = "/admin/api/vpn-profiles", "/admin/api/drive", "/admin/api/update-source", ":local,description=hidden:/nowhere"
	office := h.Put(profiles+"/office", object{"profile": keylessProfile}).Want(200).Text("revision")
	h.Put(profiles+"/bank", object{"profile": keylessProfile}).Want(200)
	h.Put(source, updateSource(h)).Want(200)
	masked := h.Put(drive, object{"revision": settings.Unset, "enabled": false, "remote": remote}).Want(200).Text("remote")
	h.Put("/admin/api/guide", object{"file": "SKILL.md", "content": "Be kind."}).Want(200)
	damageSettings(h, "%")
	damageSettings(h, "vpn/bank")
	h = h.Restart()

	// A setting without a secret has nothing to lose.
	h.Get("/admin/api/guide").Want(200).Has("Be kind.")
	h.Get("/admin/api/retention").Want(200)

	h.Get(profiles).Want(200).Is("profiles.0.problem", "", "profiles.1.problem", `the VPN profile "office" is damaged, and cannot be decrypted; enter it again, and save`)
	h.Put(profiles+"/office", object{"revision": office}).Fault(409, "secret_unreadable").Is("field", "profile")
	h.Put(profiles+"/office", object{"revision": office, "profile": keylessProfile}).Want(200).Is("problem", "")

	h.Get(source).Want(200).Has("the update source's address is damaged")
	h.Post("/admin/api/update", nil).Fault(409, "secret_unreadable")
	h.Put(source, updateSource(h)).Want(200).Is("problem", "")

	save := func(edit object) hosttest.Reply {
		edit["revision"], edit["enabled"] = h.Get(drive).Want(200).Text("revision"), false
		return h.Put(drive, edit)
	}
	save(object{"remote": masked}).Fault(409, "secret_unreadable").Is("field", "remote")
	save(object{"remote": remote}).Want(200).Has("the Drive credential is damaged")
	save(object{"remote": masked, "key": ""}).Want(200).Lacks("damaged")
	h.Get("/admin/api/audit").Lacks("hidden")
}
