package control_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// wantOffForSchema8 reads the switch as a binary of schema 8 does, which syncs without a preview.
func wantOffForSchema8(t *testing.T, url string) {
	t.Helper()
	var enabled bool
	testenv.Check(t, postgrestest.Connect(t, url).Get(&enabled, `SELECT value ->> 'enabled' IS NOT DISTINCT FROM 'true' FROM settings WHERE name = 'drive/'`))
	if enabled {
		t.Error("a binary of schema 8 would sync")
	}
}

func TestABinaryThatKnowsNoPairingSyncsNothing(t *testing.T) {
	l := openLinked(t)
	wantOffForSchema8(t, l.Config.DatabaseURL)
	write(t, "of the first", l.workspace, "contract.txt")
	l.link("first")

	// That binary's own save, with sync on.
	l.SQL(`INSERT INTO settings VALUES ('drive/', $1, NULL, 'r') ON CONFLICT (name) DO UPDATE SET value = $1`, `{"enabled":true,"remote":"`+l.remote+`"}`)
	wantOffForSchema8(t, l.Config.DatabaseURL)
	l.Get("/admin/api/drive").Is("enabled", "true", "remote", l.remote)
	l.sync().Is("preview.reason", "new_pairing")
}

func TestARemotesTokenIsRemovedFromEveryMirror(t *testing.T) {
	const token = "tok-5be1d0a977"
	root := t.TempDir()
	// The chat is not linked, so no pass comes by.
	mirror := filepath.Join(root, ".drive", "unlinked", "0123456789abcdef")
	write(t, `{"Pair":":webdav,bearer_token=`+token+`:","Filters":"+ kept\n","Files":{}}`, mirror, "state.json")
	for _, name := range []string{"rclone.log", "state.new", "listings/path1.lst"} {
		write(t, token, mirror, name)
	}
	open(t, func(c *host.Config) { c.WorkspaceRoot = root })
	testenv.Eventually(t, "only the state is left, without the token", func() bool {
		entries, _ := os.ReadDir(mirror)
		state, _ := os.ReadFile(filepath.Join(mirror, "state.json"))
		return len(entries) == 1 && strings.Contains(string(state), "+ kept") && !strings.Contains(string(state), token)
	})
}
