package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestTheImportCommandAsksBeforeItOverwrites(t *testing.T) {
	t.Parallel()
	h, file := hosttest.Start(t), filepath.Join(t.TempDir(), "catalog.json")
	env := []string{"BULKHEAD_URL=" + h.URL, "BULKHEAD_TOKEN=" + hosttest.AdminToken}
	save := func(instructions string) {
		h.Save("desk", object{"plugin": "webhook", "enabled": false, "instructions": instructions}).Want(200)
	}
	save("Mine.")
	testenv.Check(t, os.WriteFile(file, []byte(run(t, true, env, "catalog", "export")), 0o600))
	save("Theirs.")

	refusal := run(t, false, env, "catalog", "import", file)
	wantText(t, refusal, "since this file was exported", `from "Theirs." to "Mine."`)
	wantText(t, run(t, true, env, "catalog", "import", file, "--dry-run"), `from "Theirs." to "Mine."`)
	code := regexp.MustCompile(`--confirm (\w+)`).FindStringSubmatch(refusal)[1]
	save("Later.")
	wantText(t, run(t, false, env, "catalog", "import", file, "--confirm", code), "preview it again")
	h.Get("/admin/api/connections/desk").Is("instructions", "Later.")

	code = regexp.MustCompile(`--confirm (\w+)`).FindStringSubmatch(run(t, false, env, "catalog", "import", file))[1]
	run(t, true, env, "catalog", "import", file, "--confirm", code)
	h.Get("/admin/api/connections/desk").Is("instructions", "Mine.")
	wantText(t, run(t, true, env, "catalog", "import", file), "Nothing changes")
	save("Again.")
	run(t, true, env, "catalog", "import", file, "--yes")
	h.Get("/admin/api/connections/desk").Is("instructions", "Mine.")

	testenv.Check(t, os.WriteFile(file, []byte("{\"version\": 2, \"connections\": {\"Jos\xe9\": {}}}"), 0o600))
	wantText(t, run(t, false, env, "catalog", "import", file), "Windows-1252")
}
