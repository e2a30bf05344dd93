package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// freeAddress returns an unused address, for a host that must restart on the same port.
func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// newerBinary is version v1.1.0, with two more migrations. The second fails where there is a client named "fail".
var newerBinary = sync.OnceValue(func() string {
	dir, replace := filepath.Dir(binary), map[string]string{}
	for name, statement := range map[string]string{
		"9998_add.sql":  `CREATE TABLE added_later (); INSERT INTO audit_log (actor, action, target, detail) VALUES ('test', 'migration.add', '', '{}');`,
		"9999_fail.sql": `SELECT 1 / (1 - count(*)) FROM clients WHERE app_id = 'fail';`,
	} {
		target, _ := filepath.Abs("../../migrations/" + name)
		replace[target] = filepath.Join(dir, name)
		_ = os.WriteFile(replace[target], []byte("-- +goose Up\n"+statement+"\n"), 0o600)
	}
	overlay, _ := json.Marshal(map[string]any{"Replace": replace})
	_ = os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600)
	newer := filepath.Join(dir, "newer")
	if log, err := exec.Command("go", "build", "-overlay", filepath.Join(dir, "overlay.json"), "-ldflags", "-s -w -X main.version=v1.1.0", "-o", newer, ".").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, log))
	}
	return newer
})

func copyBinary(t *testing.T, from, to string) {
	program, err := os.ReadFile(from)
	testenv.Check(t, err)
	// A process that another test forks meanwhile would hold the file open, and it could not be executed.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	testenv.Check(t, os.WriteFile(to, program, 0o755))
}

// hostPID finds the host as the parent of its PostgreSQL. After a rollback it is not the process that the test started.
func hostPID(data string) int {
	pidFile, _ := os.ReadFile(filepath.Join(data, "postgres", "data", "postmaster.pid"))
	postmaster, _, _ := strings.Cut(string(pidFile), "\n")
	parent, _ := exec.Command("ps", "-o", "ppid=", "-p", postmaster).Output()
	pid, _ := strconv.Atoi(strings.TrimSpace(string(parent)))
	return pid
}

// waitForNotice waits, across a restart, until a session's last entry is from the host and contains the text.
func waitForNotice(t *testing.T, p *process, session, text string) {
	t.Helper()
	testenv.Eventually(t, "the session has the notice "+text, func() bool {
		reply, err := p.Try("GET", "/api/v1/sessions/"+session+"/entries", nil)
		return err == nil && reply.Text("entries.0.author") == "the host" && strings.Contains(reply.Text("entries.0.text"), text)
	})
}

func TestRestartAndUpdate(t *testing.T) {
	t.Parallel()
	newer, data, release := newerBinary(), t.TempDir(), t.TempDir()
	installed := filepath.Join(t.TempDir(), "bulkhead")
	copyBinary(t, binary, installed)
	p := serveBinary(t, installed, data, "--engine", "external", "--listen", freeAddress(t))
	t.Cleanup(func() {
		if pid := hostPID(data); pid > 1 && pid != p.cmd.Process.Pid {
			_ = syscall.Kill(pid, syscall.SIGTERM)
			testenv.Eventually(t, "the restarted host has stopped", func() bool { return hostPID(data) != pid })
		}
	})
	root := p.OpenRoot()
	p.EditChat(p.Get("/api/v1/sessions/"+root).Text("chat_id"), object{"admin_mode": true}).Want(200)
	ask := func(tool string) (*hosttest.Turn, hosttest.Reply) {
		p.Say(root, tool)
		turn := p.Claim()
		return turn, turn.Call(tool, nil)
	}

	turn, reply := ask("restart_gateway")
	reply.Is("result.status", "queued")
	turn.Call("list_files", nil).Want(200)
	turn.Finish("Restarting.")
	if waitForNotice(t, p, root, "has restarted"); strings.Count(p.output(), "is running at") != 2 || hostPID(data) != p.cmd.Process.Pid {
		t.Fatal("the process did not execute itself again")
	}
	p.Get("/admin/api/restarts").Is("restarts.#.state", `["restarted"]`)

	source := httptest.NewServer(http.FileServer(http.Dir(release)))
	defer source.Close()
	copyBinary(t, newer, filepath.Join(release, "bulkhead-"+runtime.GOOS+"-"+runtime.GOARCH))
	keys := t.TempDir()
	public := regexp.MustCompile(`\S+\n`).FindString(run(t, true, nil, "release", "keygen", keys+"/ours"))
	run(t, true, nil, "release", "keygen", keys+"/theirs")
	p.Put("/admin/api/update-source", object{"revision": p.Get("/admin/api/update-source").Text("revision"), "url": source.URL, "public_key": public}).Want(200)
	update := func(key, outcome string, wanted string) {
		t.Helper()
		run(t, true, nil, "release", "sign", release, "v1.1.0", "--key", keys+"/"+key)
		turn, reply := ask("update_gateway")
		if reply.Is("result.state", "running"); key == "ours" {
			turn.Call("update_gateway", nil).Fault(409, "busy")
		}
		turn.Finish("")
		waitForNotice(t, p, root, outcome)
		now, _ := os.ReadFile(installed)
		if want, _ := os.ReadFile(wanted); !bytes.Equal(now, want) {
			t.Fatalf("after %q the wrong binary is installed", outcome)
		}
	}
	update("theirs", "signature", binary)

	// The turn that asked for this update hangs, and its restart is cancelled.
	run(t, true, nil, "release", "sign", release, "v1.1.0", "--key", keys+"/ours")
	turn, _ = ask("update_gateway")
	waiting := p.WaitFor("/admin/api/restarts", "restarts.0.held_by.0.run_id", turn.ID).Is("restarts.0.cause", "update").Text("restarts.0.id")
	p.Say(p.OpenRoot(), "meanwhile")
	p.Claim().Finish("")
	p.Post("/admin/api/restarts/"+waiting+"/cancel", nil).Want(204)
	waitForNotice(t, p, root, "an operator cancelled it")
	p.Get("/admin/api/update-source").Is("last.state", "rolled_back", "version", "v1.0.0")
	turn.Finish("")

	failing := p.Post("/admin/api/clients", object{"app_id": "fail", "name": "Makes the migration fail"}).Want(201).Text("revision")
	update("ours", "rolled back", binary)
	p.Get("/admin/api/audit").Has("migration.add", "client.create")
	p.Get("/api/v1/sessions/" + root + "/entries").Has("Restarting.")

	p.Delete("/admin/api/clients/fail?revision=" + failing).Want(204)
	update("ours", "v1.1.0 is running", newer)
	p.Get("/readyz").Is("version", "v1.1.0")
}

func TestARollingUpgradeFailsNoRequestToAReadyReplica(t *testing.T) {
	t.Parallel()
	newer, database, data := newerBinary(), hosttest.Database(t), [2]string{t.TempDir(), t.TempDir()}
	var replicas [2]atomic.Pointer[process]
	start := func(i int, program string) {
		replicas[i].Store(serveBinary(t, program, data[i], "--database-url", database))
		replicas[i].Load().WaitFor("/readyz", "status", "ready")
	}
	start(0, binary)
	copyBinary(t, data[0]+"/master.key", data[1]+"/master.key")
	replicas[0].Load().Connect("hooks", hosttest.WebhookConnection(""))
	start(1, binary)

	ctx, stop := context.WithTimeout(t.Context(), 3*testenv.Timeout)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer stop()
	var received atomic.Int64
	sending.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			p := replicas[n%2].Load()
			if ready, _ := p.Try("GET", "/readyz", nil); ready.Status != 200 {
				continue
			}
			if reply := p.Hook("hooks", fmt.Sprint(n), object{"conversation_id": "c", "sender_id": "s", "text": "hello"}); reply.Status != 200 {
				t.Errorf("a ready replica answered %d %s", reply.Status, reply.Body)
			}
			received.Add(1)
		}
	})
	waitForWebhooks := func() {
		before := received.Load()
		testenv.Eventually(t, "webhooks flow", func() bool { return received.Load() > before+20 })
	}
	for i := range replicas {
		waitForWebhooks()
		replicas[i].Load().signal(syscall.SIGTERM)
		start(i, newer)
	}
	waitForWebhooks()
	replicas[0].Load().Get("/admin/api/replicas").Is("replicas.#.version", `["v1.1.0","v1.1.0"]`)
	replicas[0].Load().Get("/admin/api/audit").Has("migration.add")
}
