package host_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestAnImportOverwritesOnlyWhatWasPreviewed(t *testing.T) {
	h := startWithAPIConnector(t)
	save := func(instructions string) {
		h.Save("c", object{"plugin": "api", "enabled": false, "instructions": instructions}).Want(200)
	}
	load := func(file any, query string) hosttest.Reply {
		return h.Post("/admin/api/catalog?revision="+h.Revision()+query, file)
	}
	save("Mine.")
	exported, revision := h.Get("/admin/api/catalog").Body, h.Revision()
	load(exported, "").Want(200).Is("revision", revision)

	save("Theirs.")
	released := object{"version": 2, "connections": object{"c": object{"plugin": "api", "enabled": false, "instructions": "Mine."}}}
	for _, file := range []any{released, exported} {
		load(file, "").Fault(409, "confirmation_required", "preview")
	}
	h.Get("/admin/api/connections/c").Is("instructions", "Theirs.")
	preview := h.Post("/admin/api/catalog/preview", exported).Want(200).
		Is("outdated", "true", "needs_confirmation", "true", "changes.#", "1", "changes.0.lines.1", `"instructions" changes from "Theirs." to "Mine.".`)
	confirm := "&confirm=" + preview.Text("code")

	// The code is good for that file and that state of the catalog alone.
	load(strings.Replace(exported, "Mine.", "Other.", 1), confirm).Fault(409, "stale_preview")
	save("Theirs.")
	load(exported, confirm).Fault(409, "stale_preview")
	confirm = "&confirm=" + h.Post("/admin/api/catalog/preview", exported).Text("code")
	h.Replica().Post("/admin/api/catalog?revision="+h.Revision()+confirm, exported).Want(200).Is("changes.#", "1")
	h.Get("/admin/api/connections/c").Is("instructions", "Mine.")

	// An edited export of the present catalog overwrites nobody's work.
	load(strings.Replace(h.Get("/admin/api/catalog").Body, "Mine.", "Edited.", 1), "").Want(200)
	h.Get("/admin/api/connections/c").Is("instructions", "Edited.")
	h.Operator("vic", "viewer").Post("/admin/api/catalog/preview", exported).Fault(403, "forbidden")
}

func TestACatalogInWindows1252IsRefused(t *testing.T) {
	h := startWithAPIConnector(t)
	file := "{\"version\": 2,\r\n\"connections\": {\"c\": {\"plugin\": \"api\", \"enabled\": false, \"instructions\": \"Jos\xe9\"}}}"
	for _, path := range []string{"/admin/api/catalog?revision=" + h.Revision(), "/admin/api/catalog/preview"} {
		h.Post(path, file).Fault(400, "invalid_request", "line 2", "Windows-1252", "save it as UTF-8")
	}
	h.Get("/admin/api/catalog").Is("connections", "{}")
}

func TestRemovingAConnectorThatHasChangedConflicts(t *testing.T) {
	h := startWithAPIConnector(t)
	revision := func() string { return h.Get("/admin/api/connectors").Text(`connectors.#(id=="api").revision`) }
	shown := revision()
	h.Post("/admin/api/connectors", asVersion(t, "2.0.0", quiet(t, "api", strings.Replace(apiManifest, "api.example.com", "other.example.com", 1)))).Want(201)
	h.Delete("/admin/api/connectors/api?revision="+shown).Fault(409, "stale_revision")
	h.Delete("/admin/api/connectors/api?revision=" + revision()).Want(204)
}
