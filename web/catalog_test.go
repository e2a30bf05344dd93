package web_test

import (
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func idleWebhook(instructions string) object {
	edit := hosttest.WebhookConnection("http://127.0.0.1:1/a-t0ken-in-the-path")
	edit["enabled"], edit["instructions"] = false, instructions
	return edit
}

func TestThePanelRefusesAFileInWindows1252(t *testing.T) {
	t.Parallel()
	_, b := signedIn(t)
	b.Click("Import")
	choose := func(data string) {
		b.Eval(fmt.Sprintf(`(() => {
			const chooser = document.querySelector("#catalog [type=file]"), chosen = new DataTransfer();
			chosen.items.add(new File([Uint8Array.from(atob(%q), (c) => c.charCodeAt(0))], "catalog.json"));
			chooser.files = chosen.files;
			return String(chooser.dispatchEvent(new Event("change")));
		})()`, base64.StdEncoding.EncodeToString([]byte(data))))
	}
	choose("Jos\xe9")
	b.See("#catalog", "catalog.json is not UTF-8", "Windows-1252")
	equal(t, "the text", b.Value("Catalog"), "")
	b.Check("connections-import-encoding")
	choose("\uFEFFJosé")
	b.SeeNo("#catalog", "Windows-1252")
	equal(t, "the text", b.Value("Catalog"), "José")
}

func TestThePanelPreviewsAnImport(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.Save("desk", idleWebhook("Mine.")).Want(200)
	exported := h.Get("/admin/api/catalog").Body
	h.Save("desk", idleWebhook("Theirs.")).Want(200)
	b.Click("Import")
	b.Fill("Catalog", exported)
	b.ClickIn("#catalog", "Preview")
	b.See("#confirm", "since this file was exported", `"instructions" changes from "Theirs." to "Mine.".`)
	b.Check("connections-import-preview")

	h.Save("desk", idleWebhook("Later.")).Want(200)
	b.ExpectRefusal(409)
	b.ClickIn("#confirm", "Import")
	b.See("#confirm", "preview it again")
	b.ClickIn("#confirm", "Cancel")
	b.ClickIn("#catalog", "Preview")
	b.See("#confirm", `from "Later." to "Mine."`)
	b.ClickIn("#confirm", "Import")
	h.WaitFor("/admin/api/connections/desk", "instructions", "Mine.")
}

func TestDeleteOnAnOutdatedPageConflicts(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.Save("desk", idleWebhook("The first.")).Want(200)
	b.Open("/connections/desk")
	b.See("#about", "webhook")
	// The page hears nothing, as in a laptop that is asleep.
	b.Eval(`import("/static/js/live.js").then(({pause}) => String(pause()))`)
	// The page's first reads may still be on their way.
	b.ExpectRefusals(404)
	h.Delete("/admin/api/connections/desk?revision=" + h.Revision()).Want(200)
	h.Save("desk", idleWebhook("A colleague's.")).Want(200)
	b.ExpectRefusal(409)
	b.Click("Delete connection")
	b.Click("Delete")
	b.See("#confirm", "Not deleted", "reload")
	h.Get("/admin/api/connections/desk").Want(200)

	b.Open("/connections/desk")
	b.See("#about", "webhook")
	equal(t, "the address", b.Value("Reply URL"), "http://127.0.0.1:1/[redacted]")
	b.Check("connection-hidden-address")
	b.Click("Delete connection")
	b.Click("Delete")
	b.See("main", "No connections yet")
}
