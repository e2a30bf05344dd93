package vpn_test

import (
	"context"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/shell"
	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/vpntest"
)

var helper = []string{os.Args[0], "shell-child"}

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == helper[1] {
		shell.Child()
	}
	os.Exit(m.Run())
}

func TestOnlyTheShellWithTheTunnelFetchesItsPage(t *testing.T) {
	testenv.Program(t, "bwrap")
	testenv.Program(t, "curl")
	tunnel := start(t, vpntest.Start(t).Profile, vpn.Keys{}, time.Hour)
	waitForState(t, tunnel, vpn.Connected)
	commands := shell.New(shell.Config{Helper: helper})
	workspace, err := os.Open(t.TempDir())
	testenv.Check(t, err)
	defer workspace.Close()
	testenv.Check(t, commands.Chown(workspace))
	job := shell.Job{Workspace: workspace, Command: "curl -sS http://" + vpntest.Name + "; curl -sS --proxytunnel http://" + vpntest.Name}

	job.Dial = func(ctx context.Context, host string, port uint16) (net.Conn, error) {
		return tunnel.Dial(ctx, host, port, direct)
	}
	if got, err := commands.Run(t.Context(), job); err != nil || got.Output != vpntest.Page+vpntest.Page {
		t.Errorf("%+v, %v", got, err)
	}
	tunnel = nil
	if got, err := commands.Run(t.Context(), job); err != nil || strings.Contains(got.Output, vpntest.Page) || len(got.Refused) == 0 {
		t.Errorf("another conversation: %+v, %v", got, err)
	}
}
