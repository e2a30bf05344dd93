package control_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/vpntest"
)

func TestEveryCardShowsBeforeAndAfterAndLapsesWhenBeforeChanges(t *testing.T) {
	allowed := t.TempDir()
	for _, dir := range []string{"one", "two", "three"} {
		write(t, "", allowed, dir, "file")
	}
	r := open(t, func(c *host.Config) { c.AllowedRoot = allowed })
	r.Put(officeProfile, object{"profile": vpntest.Start(t).Profile}).Want(200)
	r.Put("/admin/api/vpn-profiles/bank", object{"profile": vpntest.Start(t).Profile}).Want(200)
	r.set(object{"bash": true, "vpn_profile": "office"})
	dir := folderOf(r.Client, r.chat)
	write(t, "token=hunter2\nmore\n", dir, "a.txt")
	edit := func(change object) func() { return func() { r.set(change) } }
	guide := func(file, content string) func() {
		return func() {
			revision := r.Get("/admin/api/guide").Text(`files.#(file=="` + file + `").revision`)
			r.Put("/admin/api/guide", object{"file": file, "content": content, "revision": revision}).Want(200)
		}
	}
	source := func(address string) func() {
		return func() {
			key, _, err := ed25519.GenerateKey(nil)
			testenv.Check(t, err)
			revision := r.Get("/admin/api/update-source").Text("revision")
			r.Put("/admin/api/update-source", object{"revision": revision, "url": address, "public_key": base64.StdEncoding.EncodeToString(key)}).Want(200)
		}
	}
	turn := r.turn("ada")
	for _, c := range []struct {
		tool          string
		arguments     object
		before, after string
		// meanwhile changes what the card was about. Without it the call is denied.
		meanwhile func()
	}{
		{"write_file", object{"path": "a.txt", "content": "new"}, `"a.txt" has 2 lines (19 bytes`, "1 line (3 bytes", func() { write(t, "token=hunter3\nmore\n", dir, "a.txt") }},
		{"write_file", object{"path": "b.txt", "content": "new"}, "does not exist", "1 line", func() { write(t, "theirs", dir, "b.txt") }},
		{"set_channel_auto_mode", on, "Auto mode is off. The agent can write files and run commands, each with an approval", "without approval", edit(object{"bash": false})},
		{"set_channel_admin_mode", on, "Admin mode is off", "can only read the workspace; for an admin, it can write", edit(object{"auto_mode": true})},
		{"set_channel_bash", off, "Bash mode is off", "without approval", edit(object{"bash": true})},
		{"set_channel_vpn", on, "The VPN is off", `profile "office"`, edit(object{"vpn_profile": "bank"})},
		{"set_channel_network", on, "The network is off", "reaches public addresses.", edit(object{"vpn": true})},
		{"set_channel_workdir", object{"path": allowed + "/one"}, "default folder", allowed + "/one", edit(object{"workdir": allowed + "/two"})},
		{"clear_channel_workdir", object{}, allowed + "/two", "default folder", edit(object{"workdir": allowed + "/three"})},
		{"update_gateway_guide", object{"content": "Be terse."}, "SKILL.md has the shipped text", "1 line (9 bytes", guide("SKILL.md", "Be kind.")},
		{"reset_gateway_guide", object{"file": "SKILL.md"}, "an operator's text of 1 line (8 bytes", "the shipped text", guide("SKILL.md", "Be calm.")},
		{"reset_gateway_guide", object{}, "SKILL.md has an operator's text", "The whole guide has the shipped", guide("references/new.md", "More.")},
		{"update_gateway", object{}, "version test", "no update source", source("http://me:hunter2@127.0.0.1:1/hunter2")},
		{"update_gateway", object{}, "version test", "from 127.0.0.1:1 that is signed", source("http://127.0.0.1:1/other")},
		{"restart_gateway", object{}, "version test", "starts again", nil},
	} {
		reply := turn.Begin(c.tool, c.arguments)
		card := r.Pending()
		notes := card.Get("notes").Array()
		if n := len(notes); n < 2 || strings.Contains(card.Raw, "hunter2") ||
			!strings.HasPrefix(notes[n-2].Str, "Before: ") || !strings.Contains(notes[n-2].Str, c.before) ||
			!strings.HasPrefix(notes[n-1].Str, "After: ") || !strings.Contains(notes[n-1].Str, c.after) {
			t.Errorf("the card of %s says %s", c.tool, card.Get("notes"))
		}
		if c.meanwhile == nil {
			r.Decide(false)
			reply().Fault(403, "approval_denied")
			continue
		}
		c.meanwhile()
		// The host may have withdrawn the card already.
		r.Post("/api/v1/approvals/"+card.Get("id").Str, object{"allow": true})
		reply().Fault(409, "approval_outdated")
	}
	r.Get("/api/v1/chats/"+r.chat).Is("admin_mode", "false", "network", "false", "workdir", allowed+"/three")
	turn.Call("read_file", object{"path": "b.txt"}).Is("result.content", "theirs")

	guide("references/new.md", "Keep.\nDrop.\nKeep too.\n")()
	reply := turn.Begin("update_gateway_guide", object{"file": "references/new.md", "content": "Keep.\nKeep too.\n"})
	if replaces := r.Decide(true).Get("arguments.replaces").Str; replaces != "Drop.\n" {
		t.Errorf("the card says that it replaces %q", replaces)
	}
	reply().Want(200)
}
