package main

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/release/releasetest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

// feedFile writes a version of the connector "feed", and returns its path.
func feedFile(t *testing.T, version string, traits ...string) string {
	return writeFile(t, t.TempDir(), "feed.wasm", string(releasetest.Module(version, traits...)))
}

func TestAReleaseCommandSucceedsOnlyIfItsVersionGotThere(t *testing.T) {
	t.Parallel()
	h, feed := hosttest.Start(t), releasetest.StartFeed(t)
	env := []string{"BULKHEAD_URL=" + h.URL, "BULKHEAD_TOKEN=" + hosttest.AdminToken}
	connector := func(succeeds bool, args ...string) printed {
		t.Helper()
		return runJSON(t, succeeds, env, append([]string{"connector"}, args...)...)
	}
	first := feedFile(t, "1.0.0")
	connector(true, "upload", first).has("active", "true")
	connector(true, "upload", first).has("active", "true")
	h.Connect("staging", feed.Connection())
	h.Connect("live", feed.Connection())

	connector(false, "upload", feedFile(t, "1.0.0", "other")).has("error", "version_exists")
	connector(false, "upload", feedFile(t, "0.9.0")).has("error", "waits", "result.doubts", "It is older than 1.0.0")
	connector(false, "upload", feedFile(t, "1.1.0", "panics-in-open")).has("error", "rolled_back", "message", "open is broken", "result.active", "false")
	wantText(t, run(t, true, env, "connector", "list"), "rolled back")

	connector(true, "upload", feedFile(t, "2.0.0", "renamed"), "--no-activate").has("active", "false", "rejects.0.connection", "live")
	renames := []string{"--rename", "room=channel", "--rename", "token=key"}
	connector(false, "promote", "feed").has("error", "no_trial")
	connector(false, "try", "feed", "2.0.0", "staging").has("error", "connections_rejected", "result.drops", `The setting \"room\"`)
	connector(true, append([]string{"try", "feed", "2.0.0", "staging"}, renames...)...).has("on_trial", "staging")
	wantText(t, run(t, true, env, "connector", "list"), "on trial: staging")
	wantText(t, run(t, false, env, "connector", "upload", feedFile(t, "3.0.0")), "2.0.0 is on trial. End that first")
	connector(false, "abandon", "feed", "1.1.0").has("error", "no_trial")
	wantText(t, run(t, true, env, "connector", "abandon", "feed"), "feed 1.0.0 is active", "staging: its state", "channel is renamed to room, with its present value", "checked: 1 of 1")

	// Some editors begin a file with a byte order mark.
	settings := writeFile(t, t.TempDir(), "settings.json", "\ufeff"+`{"rename": {"room": "channel", "token": "key"}}`)
	connector(false, "try", "feed", "2.0.0", "staging", "--settings", filepath.Join(t.TempDir(), "missing.json")).has("message", "missing.json")
	connector(true, "try", "feed", "2.0.0", "staging", "--settings", settings)
	connector(false, "promote", "feed", "--from", "0.9.0", "--settings", settings).has("error", "stale_revision", "message", "not on 0.9.0")
	connector(false, "promote", "feed", "--timeout", "11m").has("error", "usage", "message", "--timeout must be from 1s to 10m")
	connector(true, "promote", "feed", "2.0.0", "--from", "1.0.0", "--settings", settings).has("active", "true", "moves", "live")
	h.Get("/admin/api/connections").Is("connections.#.[version,status]", `[["2.0.0","running"],["2.0.0","running"]]`)
}

func TestTheWayBackNamesItsRemedy(t *testing.T) {
	t.Parallel()
	h, feed := hosttest.Start(t), releasetest.StartFeed(t)
	env := []string{"BULKHEAD_URL=" + h.URL, "BULKHEAD_TOKEN=" + hosttest.AdminToken}
	key := filepath.Join(t.TempDir(), "acme")
	run(t, true, nil, "connector", "keygen", key)
	// Each version is stored twice: as it was built, and signed.
	for _, file := range []string{feedFile(t, "1.0.0"), feedFile(t, "2.0.0", "rewrites")} {
		run(t, true, env, "connector", "upload", file, "--no-activate")
		run(t, true, nil, "connector", "sign", file, "--key", key+".key")
		run(t, true, env, "connector", "upload", file)
	}
	h.Connect("later", feed.Connection())
	back := []string{"connector", "activate", "feed", "1.0.0", "--from", "2.0.0"}
	runJSON(t, false, env, append(back, "--timeout", "1s")...).has("error", "rolled_back", "message", "no earlier state for later", "message", "--reset-state")
	h.WaitFor("/admin/api/connections/later", "status", "running")
	runJSON(t, true, env, append(back, "--reset-state")...).has("returns.0.state", "reset", "signer", "ed25519")
	runJSON(t, false, env, "connector", "remove", "feed", "2.0.0").has("message", "2 modules of feed match")
}

func TestARequestWhoseAnswerIsLostMayHaveTakenEffect(t *testing.T) {
	t.Parallel()
	dying := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, _ *http.Request) { panic(http.ErrAbortHandler) }))
	defer dying.Close()
	env := []string{"BULKHEAD_URL=" + dying.URL, "BULKHEAD_TOKEN=any"}
	runJSON(t, false, env, "connector", "upload", writeFile(t, t.TempDir(), "any.wasm", "any")).has("error", "unreachable", "message", "may have taken effect")
	runJSON(t, false, env, "connector", "list").has("error", "unreachable", "message", "check that the host runs")
}

func TestUploadAndInspectListTheOperations(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	env := []string{"BULKHEAD_URL=" + h.URL, "BULKHEAD_TOKEN=" + hosttest.AdminToken}
	const line = "refund (scope money) writes, after an approval: POST /send"
	first := feedFile(t, "1.0.0", "provides")
	wantText(t, run(t, true, nil, "connector", "inspect", first), line)
	runJSON(t, true, nil, "connector", "inspect", first).has("operations.0.name", "refund", "operations.0.approval", "true")
	wantText(t, run(t, true, env, "connector", "upload", first), line)
	wantText(t, run(t, false, env, "connector", "upload", feedFile(t, "2.0.0", "provides", "skips-approval")),
		strings.Replace(line, ", after an approval", "", 1), "It needed approval", "bulkhead connector activate feed")
}
