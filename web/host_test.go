package web_test

import (
	"crypto/ed25519"
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/vpntest"
)

func TestHostAndControlsHaveRealEffects(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "rclone")
	allowed, remote, peer := t.TempDir(), t.TempDir(), vpntest.Start(t)
	testenv.Check(t, os.MkdirAll(filepath.Join(allowed, "projects", "site"), 0o755))
	testenv.Check(t, os.Mkdir(filepath.Join(remote, "folder1"), 0o755))
	var restarted atomic.Bool
	h, b := signedIn(t, func(c *host.Config) { c.AllowedRoot, c.Restart = allowed, func() { restarted.Store(true) } })
	model := h.StartModel("anthropic")
	model.Respond(func(modeltest.Request) modeltest.Step {
		return modeltest.Say("Answer " + strconv.Itoa(len(model.Requests())))
	})

	b.ClickIn("nav", "Host")
	b.See("#guide", "As shipped")
	b.Check("host-empty")
	b.Click("Add a reference")
	b.Fill("Name", "tone")
	b.Check("host-reference")
	b.ClickIn("dialog", "Add")
	b.See("#guide", "Not saved yet")
	b.Fill("Text", "Always sign as Otter.")
	b.ClickIn("#guide", "Save")
	b.See("#guide", "Changed here")

	b.Click("Sync with Drive")
	b.Fill("Another remote", remote)
	b.ClickIn("#drive", "Save")
	b.See("#drive .state", "Ready")

	b.Click("Add a profile")
	b.Fill("Name", "office")
	b.Fill("WireGuard profile", peer.WithoutKeys())
	b.Check("host-profile")
	b.Click("Save profile")
	b.See("#profiles", "Incomplete", "Missing: PrivateKey, PresharedKey")
	b.ClickIn("#profiles", "Change")
	b.Fill("Private key", peer.PrivateKey)
	b.Fill("Preshared key", peer.PresharedKey)
	b.Click("Save profile")
	b.See("#profiles", "Ready", "10.77.0")

	public, _, err := ed25519.GenerateKey(nil)
	testenv.Check(t, err)
	b.Fill("Source address", "http://me:hunter2@127.0.0.1:1/releases")
	b.Fill("Public key", base64.StdEncoding.EncodeToString(public))
	b.ClickIn("#update", "Save")
	b.See("#update", "http://127.0.0.1:1/releases", "Update now")
	equal(t, "the address in its field", b.Value("Source address"), "")
	b.Check("host")

	b.ClickIn("nav", "Chat")
	tellAgent(b, "Hello")
	b.See("#rows", "Answer 1")
	b.Click("Controls")
	b.See("#modes", "can only read")
	b.Check("controls-empty")
	// What is typed in one card outlasts the saves of the others.
	b.Click("Bash")
	b.Click("Browse")
	b.Click("projects/")
	b.Click("site/")
	b.See("#folder", "site")
	b.Check("controls-folders")
	b.Click("Use this folder")
	b.ClickIn("#workspace", "Save")
	b.See("#workspace .state", "Custom", "/projects/site", "/workspace")
	b.ClickIn("#modes", "Save")
	b.See("#modes .state", "each with an approval")

	b.Click("Allow the network")
	b.Choose("VPN profile", "office")
	b.Click("Use the VPN")
	b.ClickIn("#reach", "Save")
	b.See("#reach .state", "Connected")

	site := filepath.Join(allowed, "projects", "site")
	b.Fill("Drive folder", "https://drive.google.com/drive/folders/folder1")
	b.ClickIn("#drive", "Save")
	// The first sync starts by itself. Its result is stored just before it ends, and until then another would be refused.
	b.See("#drive .state", "until an admin confirms")
	b.SeeNo("#drive .state", "Syncing")
	b.Click("Review")
	b.Click("Confirm and sync")
	b.See("#drive .state", "Synced")
	b.SeeNo("#drive .state", "Syncing")
	testenv.Check(t, os.WriteFile(filepath.Join(remote, "folder1", "prices.txt"), []byte("Kettle: 20"), 0o644))
	b.Click("Sync now")
	b.See("#drive .state", "both sides: 1")
	prices, err := os.ReadFile(filepath.Join(site, "prices.txt"))
	testenv.Check(t, err)
	equal(t, "the synced file", string(prices), "Kettle: 20")

	b.Fill("Instructions", "Answer in Welsh.")
	testenv.Check(t, os.WriteFile(filepath.Join(site, "MEMORY.md"), []byte("Ann likes tea."), 0o644))
	b.ClickIn("#notes", "Save")
	b.See("#notes", `someone else changed "Memory"`)
	b.ClickIn("#notes", "Save mine")
	testenv.Eventually(t, "the instructions are written", func() bool {
		_, err := os.Stat(filepath.Join(site, "INSTRUCTIONS.md"))
		return err == nil
	})
	b.Check("controls")

	b.Click("The agent's chat")
	tellAgent(b, "Hello again")
	b.See("#rows", "Answer 2")
	before, after := model.Requests()[0], model.Requests()[1]
	equal(t, "write_file before", slices.Contains(before.Tools, "write_file"), false)
	equal(t, "write_file after", slices.Contains(after.Tools, "write_file"), true)
	for _, text := range []string{"Always sign as Otter.", "Answer in Welsh.", "Ann likes tea."} {
		equal(t, "the model is told "+text, strings.Contains(after.System, text), true)
	}

	b.ClickIn("nav", "Host")
	b.Choose("File", "references/tone.md")
	b.Click("Reset")
	b.ClickIn("dialog", "Reset")
	b.See("#guide", "As shipped")
	h.Get("/admin/api/guide").Lacks("Otter")
	b.ClickIn("#restart", "Restart")
	b.ClickIn("dialog", "Restart")
	testenv.Eventually(t, "the process is told to restart", restarted.Load)
}
