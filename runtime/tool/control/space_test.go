package control_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func openWithSpace(t *testing.T, limits workspace.Limits) (r *room, turn *hosttest.Turn, dir string) {
	testenv.Program(t, "bwrap")
	r = open(t, func(c *host.Config) { c.Space = limits })
	r.set(object{"auto_mode": true})
	return r, r.turn("pat"), folderOf(r.Client, r.chat)
}

func wantStopped(t *testing.T, reply hosttest.Reply, words string) {
	t.Helper()
	if !strings.Contains(reply.Text("result.stopped"), words) || strings.Contains(reply.Text("result.output"), "finished") {
		t.Errorf("the command was not stopped with %q: %s", words, reply.Body)
	}
}

// linger gives the host time to notice, and ends a command that it fails to stop.
const linger = "; sleep 20; echo finished"

func TestACommandIsStoppedAtTheWorkspacesLimit(t *testing.T) {
	r, turn, dir := openWithSpace(t, workspace.Limits{Size: 4 << 20, MinFree: 1})
	const limit = "size limit of 4 MiB"
	r.Get("/api/v1/chats/"+r.chat).Is("workspace.space.max_workspace_bytes", "4194304")
	for _, command := range []string{
		"head -c 64M /dev/zero > one",
		"for i in 1 2 3; do head -c 3M /dev/zero > part$i; done" + linger,
		"touch empty{1..1500}" + linger,
		"for i in 1 2 3; do exec {fd}> held; rm held; head -c 3M /dev/zero >&$fd; done" + linger,
		"for i in 1 2 3; do fallocate --posix -l 3M room$i; done" + linger,
		"mkdir -p $(printf 'd/%.0s' {1..300})" + linger,
	} {
		wantStopped(t, bash(turn, command), limit)
		bash(turn, "rm -rf ./*").Is("result.exit_code", "0")
	}
	bash(turn, "touch big; fallocate --keep-size -l 64M big; du -k big").Has("supported", `0\tbig`).Is("result.notice", "")
	bash(turn, "head -c 3M /dev/zero > big; ln big same; truncate -s 4M sparse; rm big same").Is("result.exit_code", "0", "result.stopped", "", "result.notice", "")

	// Each of these stays within the limit, and only together they pass it.
	var running []func() hosttest.Reply
	for i := range 3 {
		running = append(running, turn.Begin("bash", object{"command": fmt.Sprintf(
			"touch ready%d; until [ -e go ]; do sleep 0.02; done; head -c 2M /dev/zero > with%[1]d", i) + linger}))
	}
	testenv.Eventually(t, "all three run", func() bool { return exists(dir, "ready0") && exists(dir, "ready1") && exists(dir, "ready2") })
	write(t, "", dir, "go")
	for _, reply := range running {
		wantStopped(t, reply(), limit)
	}
}

func TestAFullWorkspaceCanBeReadAndCleanedButNotFilled(t *testing.T) {
	r, turn, dir := openWithSpace(t, workspace.Limits{Size: 1 << 20, MinFree: 1})
	write := func(path string, size int) hosttest.Reply {
		return turn.Call("write_file", object{"path": path, "content": strings.Repeat("x", size)})
	}
	saveNotes(r.Client, r.chat, "Be brief.", strings.Repeat("m", 9000)).Want(200)
	write("a", 600<<10).Want(200)
	write("b", 600<<10).Fault(413, "workspace_full", "1 MiB", "--workspace-max-mib")
	write("a", 700<<10).Want(200)
	testenv.Check(t, os.WriteFile(dir+"/big", make([]byte, 2<<20), 0o644))

	write("b", 1).Fault(413, "workspace_full")
	saveNotes(r.Client, r.chat, strings.Repeat("i", 30000), "").Fault(413, "workspace_full")
	r.Get(notesOf(r.chat)).Is("instructions", "Be brief.", "memory", strings.Repeat("m", 9000))
	wantStopped(t, bash(turn, "head -c 100 /dev/zero >> a"), "size limit of 1 MiB")
	bash(turn, "sleep 0.3; wc -c < a").Is("result.output", "716800\n", "result.stopped", "").Has("can read and delete")
	turn.Call("read_file", object{"path": "a"}).Want(200)
	write("a", 10).Want(200)
	saveNotes(r.Client, r.chat, "Be short.", "").Want(200)

	bash(turn, "rm big").Is("result.exit_code", "0").Has("room for the next")
	bash(turn, "echo more > b").Is("result.exit_code", "0", "result.notice", "")
}

func TestNothingIsWrittenBelowTheFloorOfFreeSpace(t *testing.T) {
	// No disk has this much free.
	r, turn, dir := openWithSpace(t, workspace.Limits{MinFree: 1 << 60})
	write(t, "old", dir, "old")
	turn.Call("write_file", object{"path": "a", "content": "a"}).Fault(413, "volume_full", "--workspace-min-free-mib")
	saveNotes(r.Client, r.chat, "Be brief.", "").Fault(413, "volume_full")
	wantStopped(t, bash(turn, "head -c 100 /dev/zero > a"), "free space")
	bash(turn, "sleep 0.3; cat old; rm old").Is("result.output", "old", "result.exit_code", "0")
	r.Get("/api/v1/chats/"+r.chat).Is("workspace.space.max_workspace_bytes", fmt.Sprint(2<<30))
}

func TestACommandIsStoppedAtTheFloorOfFreeSpace(t *testing.T) {
	testenv.Program(t, "bwrap")
	// Few other programs write to this volume, so its free space is steady enough to put the floor just below it.
	root, err := os.MkdirTemp("/dev/shm", "bulkhead-workspaces-")
	testenv.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(root) })
	r := open(t, func(c *host.Config) {
		var stat unix.Statfs_t
		testenv.Check(t, unix.Statfs(root, &stat))
		free := int64(stat.Bavail) * stat.Bsize
		c.WorkspaceRoot, c.Space.MinFree = root, free-min(free/4, 64<<20)
	})
	r.set(object{"auto_mode": true})
	wantStopped(t, bash(r.turn("pat"), "for i in {1..100}; do head -c 4M /dev/zero > part$i; sleep 0.01; done; echo finished"), "free space")
}
