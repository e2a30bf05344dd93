package business_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestTheManualsScriptCallsAToolAfterAnApproval(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "curl")
	testenv.Program(t, "jq")
	h, dir := hosttest.Start(t), t.TempDir()
	system := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Method) }))
	defer system.Close()
	testenv.Check(t, os.WriteFile(filepath.Join(dir, "stock.wasm"), hosttest.StockModule(t), 0o600))
	_, script, _ := strings.Cut(string(testenv.Must(os.ReadFile("../../../docs/writing-tools.md"))(t)), "### By API")
	_, script, _ = strings.Cut(script, "```sh\n")
	script, _, _ = strings.Cut(script, "```")
	// The scaffold's template has the id "hello" until `connector new` replaces it.
	shell := exec.CommandContext(t.Context(), "sh", "-ec", strings.Replace(script, `"plugin": "stock"`, `"plugin": "hello"`, 1))
	shell.Dir = dir
	shell.Env = []string{"PATH=" + os.Getenv("PATH"), "BULKHEAD_URL=" + h.URL, "BULKHEAD_TOKEN=" + hosttest.AdminToken, "SYSTEM=" + hosttest.Address(system.URL)}
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	h.Get("/admin/api/invocations").Is("calls.#.state", `["executed"]`, "calls.0.requests.#.path", `["/items/7/notes","/items/7"]`)
}
