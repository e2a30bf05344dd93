package web_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/vpntest"
)

func TestABrokenChatSaysWhyAndCanBeMendedInThePanel(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t, hosttest.ExternalEngine)
	bot := h.OpenBot("desk", nil)
	chat, other := bot.Chat("ticket-7"), bot.Chat("ticket-8")
	path := "/api/v1/chats/" + chat
	h.Get("/api/v1/chats/" + other + "/notes").Want(200)
	root := filepath.Dir(filepath.Dir(h.Get(path).Text("workspace.workspace")))
	site := filepath.Join(root, "site")
	testenv.Check(t, os.Mkdir(site, 0o755), os.Mkdir(root+"/taken", 0o755))
	h.EditChat(other, object{"workdir": root + "/taken"}).Want(200)
	h.Put("/admin/api/vpn-profiles/office", object{"profile": vpntest.Start(t).Profile}).Want(200)
	h.EditChat(chat, object{"network": true, "vpn": true, "vpn_profile": "office"}).Want(200)

	b.Open("/controls?chat=" + chat)
	b.Click("Browse")
	b.See("#subfolders", "site/")
	b.SeeNo("#subfolders", "desk/")
	b.SeeNo("#subfolders", "taken/")
	b.See("#refusal", "cannot be or hold")
	b.Click("site/")
	b.See("#folder", "site")
	b.Click("Use this folder")
	b.ClickIn("#workspace", "Save")
	b.See("#workspace .state", "Custom", "2,048 MiB")

	b.Click("Allow the network")
	// The notes are refused at every event that makes the page read them again.
	b.ExpectRefusals(422)
	testenv.Check(t, os.Rename(site, site+"-old"))
	h.Delete("/admin/api/vpn-profiles/office?revision=" + h.Get("/admin/api/vpn-profiles").Text("profiles.0.revision")).Want(204)
	b.See("#reach .state", "Failed", "reaches nothing")
	b.See("#problem", "wait, unanswered", site+" is missing")
	b.ClickIn("#reach", "Save")
	h.WaitFor(path, "network", "false")

	testenv.Check(t, os.WriteFile(site+"-old/INSTRUCTIONS.md", []byte("Ask Jos\xe9."), 0o644), os.Rename(site+"-old", site))
	b.Open("/controls?chat=" + chat)
	b.See("#problem", "INSTRUCTIONS.md", "Windows-1252")
	b.See("#notes", "Windows-1252")
	b.Check("controls-held")
	b.Click("Replace INSTRUCTIONS.md")
	b.Fill("New text", "Ask José.")
	b.Check("controls-replace")
	b.ClickIn("#replace", "Replace")
	b.See("#toasts", "kept as INSTRUCTIONS.md.replaced-")
	b.SeeNo("#problem", "unanswered")
	b.SeeNo("#notes", "Windows-1252")
	testenv.Eventually(t, "the form has the new text", func() bool { return b.Value("Instructions") == "Ask José." })

	b.Fill("Custom folder", root+"/taken")
	b.ExpectRefusal(409)
	b.ClickIn("#workspace", "Save")
	b.SeeError("Custom folder", "Another conversation has that folder")
	b.Click("Share it with another conversation")
	b.ClickIn("#workspace", "Save")
	b.See("#workspace .state", root+"/taken")

	// A deletion by an earlier version left the profile's name behind.
	h.SQL(`UPDATE chats SET vpn_profile = 'gone', network = true WHERE id = $1`, chat)
	b.Open("/controls?chat=" + chat)
	b.See("#reach", "Failed", "gone")
	b.Click("Allow the network")
	b.ClickIn("#reach", "Save")
	b.See("#reach .state", "Off")
	h.Get(path).Is("network", "false")
	b.Fill("Custom folder", "")
	b.ClickIn("#workspace", "Save")
	b.See("#workspace .state", "Default")
}
