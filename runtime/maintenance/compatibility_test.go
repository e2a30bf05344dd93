package maintenance_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var fixture = flag.String("fixture", "", "write the current schema's stored data to this new file in testdata")

const abi1Manifest = `{"abi": 1, "id": "first", "version": "1.0.0", "channel": {}, "webhook": {"verify": {"equals": "secret", "header": "X-Secret"}},
	"schema": {"properties": {"secret": {"type": "string", "writeOnly": true}}}}`

func postWebhooks(h *hosttest.Host) {
	h.As("").Post("/hooks/first", "x").Want(401)
	h.As("").With("X-Secret", "a stored secret").Post("/hooks/first", "x").Want(200)
}

// TestAModuleOfABI1Runs also makes the data that a fixture holds.
func TestAModuleOfABI1Runs(t *testing.T) {
	t.Parallel()
	wasm := testenv.Must(exec.Command(testenv.Program(t, "wat2wasm"), "testdata/abi-1.wat", "--output=-").Output())(t)
	h := hosttest.Start(t, hosttest.ExternalEngine)
	h.Post("/admin/api/connectors", testenv.Must(pack.Pack(wasm, testenv.Must(manifest.FromJSON([]byte(abi1Manifest)))(t)))(t)).Want(201)
	h.Post("/admin/api/routes", object{"route_key": "orders", "name": "Orders", "permission": "read"}).Want(201)
	h.Amend("/admin/api/routes/orders/agent-setup", object{"agent_client": object{"enabled": true, "system_info": object{"summary": "Stored purpose"}}}).Want(200)
	h.Post("/admin/api/clients", object{"app_id": "shop", "name": "Shop"}).Want(201)
	h.Put("/admin/api/guide", object{"file": "references/stored.md", "content": "A stored override."}).Want(200)
	h.Post("/admin/api/operators", object{"name": "ada", "role": "editor", "password": hosttest.Password}).Want(201)
	h.Connect("first", object{"plugin": "first", "config": object{"allowed_user_ids": []string{"s"}}, "secrets": object{"secret": "a stored secret"}, "routes": []string{"orders"}})
	postWebhooks(h)
	turn := h.Claim()
	turn.Is("input", "from ABI 1")
	turn.Finish("A stored answer.")
	h.EditChat(h.Get("/api/v1/sessions").Text("sessions.0.chat_id"), object{"bash": true}).Want(200)
	if *fixture != "" {
		// A fixture is the lines alone, which makes it an archive of format 1.
		plain := strings.Replace(unsealed(t, backUp(t, h.Config), h.Config.MasterKey), `{"bulkhead_backup":2,`, `{"bulkhead_backup":1,`, 1)
		file := testenv.Must(os.OpenFile(filepath.Join("testdata", *fixture), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644))(t)
		defer file.Close()
		testenv.Must(file.WriteString(regexp.MustCompile(`(?s)^.*?\n\{"end":\d+\}\n`).FindString(plain)))(t)
	}
}

// Each fixture is a backup from one schema version. Restoring one builds that version's tables, fills them, and runs every later migration.
func TestStoredDataOpensWhole(t *testing.T) {
	t.Parallel()
	fixtures := testenv.Must(filepath.Glob("testdata/schema-*.jsonl"))(t)
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, path := range fixtures {
		h := restoreAndRelease(t, write(t, filepath.Join(t.TempDir(), "backup"), gzipped(read(t, path))), func(*host.Config) {})
		h.As("").Post("/admin/api/login", object{"name": "ada", "password": hosttest.Password}).Is("role", "editor")
		h.Get("/admin/api/clients/shop").Is("name", "Shop")
		h.Get("/admin/api/audit").Has("connection.save")
		postWebhooks(h)
		h.Get("/api/v1/messages").Is("messages.#.text", `["from ABI 1","from ABI 1"]`)
		turn := h.Claim()
		if turn.Is("history.#.text", `["from ABI 1","[not sent to the chat] A stored answer."]`).Has("A stored override.", "Stored purpose"); !turn.Offers("bash") {
			t.Error("the chat's modes were lost")
		}
	}
}
