package control_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAChangeWaitsForTheNextMessage(t *testing.T) {
	allowed, outside := t.TempDir(), t.TempDir()
	project, data := filepath.Join(allowed, "team", "project"), filepath.Join(allowed, "host", "data")
	write(t, "from the project", project, "a.txt")
	write(t, "from outside", outside, "project", "a.txt")
	testenv.Check(t, os.Symlink(outside, filepath.Join(allowed, "out")), os.Symlink(data, filepath.Join(allowed, "to-data")))
	r := open(t, func(c *host.Config) { c.AllowedRoot, c.DataDir = allowed, data })

	turn := r.turn("ada")
	for _, path := range []string{
		"team/project", project + "/../project", allowed + "/..", allowed + "/out", outside, project + "/a.txt", allowed + "/missing",
		data, data + "/plugins", data + "/workspaces", allowed + "/host", allowed, allowed + "/to-data",
	} {
		turn.Call("set_channel_workdir", object{"path": path}).Fault(422, "invalid_path")
	}
	turn.Call("list_folders", nil).Is("result.parent", "", "result.folders", fmt.Sprintf(`["%s/team"]`, allowed))
	turn.Call("list_folders", object{"path": allowed + "/team/"}).Is("result.parent", allowed, "result.folders.0", project)
	turn.Call("list_folders", object{"path": allowed + "/out"}).Fault(422, "invalid_path")
	turn.Call("list_folders", object{"path": data + "/plugins"}).Fault(422, "invalid_path")

	standard := turn.Call("get_channel_workdir", nil).Is("result.policy", "read-only", "result.custom", "false").Text("result.workspace")
	r.Approved(turn, "set_channel_auto_mode", on).Is("result.policy", "auto").Has(`"sandbox":"bubblewrap"`, `"at":"/workspace"`)
	turn.Call("write_file", object{"path": "a.txt", "content": "too early"}).Fault(403, "forbidden")
	turn.Finish("")

	turn = r.turn("ada")
	r.Approved(turn, "set_channel_workdir", object{"path": project + "/"}).Is("result.workspace", project)
	turn.Call("write_file", object{"path": "/workspace/a.txt", "content": "in the default"}).Want(200)
	turn.Call("get_channel_workdir", nil).Is("result.workspace", project, "result.custom", "true").Lacks("a.txt")
	r.Approved(turn, "set_channel_auto_mode", off).Want(200)
	turn.Call("write_file", object{"path": "../b.txt", "content": "x"}).Fault(422, "invalid_path")
	turn.Finish("")

	turn = r.turn("ada")
	read := object{"path": "a.txt"}
	turn.Call("read_file", read).Is("result.content", "from the project")
	turn.Call("write_file", object{"path": "a.txt", "content": "x"}).Fault(403, "forbidden")
	testenv.Check(t, os.Symlink(outside+"/project/a.txt", project+"/link"))
	turn.Call("read_file", object{"path": "link"}).Fault(422, "invalid_path").Lacks(outside)
	testenv.Check(t, os.Rename(allowed+"/team", allowed+"/moved"), os.Symlink(outside, allowed+"/team"))
	turn.Call("read_file", read).Fault(422, "invalid_path", "symlink")
	r.Approved(turn, "clear_channel_workdir", nil).Is("result.workspace", standard)
	turn.Finish("")
	if r.turn("pat").Call("read_file", read).Is("result.content", "in the default"); !exists(allowed, "moved", "project", "a.txt") {
		t.Error("clearing deleted a file")
	}
}

func TestTheShellSeesOnlyItsOwn(t *testing.T) {
	testenv.Program(t, "bwrap")
	home := t.TempDir()
	write(t, "the operator's own", home, "notes.txt")
	testenv.Check(t, os.Chmod(home, 0o755))
	r := open(t, func(c *host.Config) { c.OperatorHome, c.MasterKey = home, "" })
	r.EditChat(r.bot.Chat("b"), object{"auto_mode": true}).Want(200)
	bash(r.turnIn("b", "pat"), "echo theirs > secret-of-b").Is("result.exit_code", "0")

	r.set(object{"bash": true, "admin_mode": true})
	turn := r.turn("pat")
	r.Approved(turn, "write_file", object{"path": "notes/é.txt", "content": "written"}).Want(200)
	look := fmt.Sprintf("echo ' twice' >> notes/é.txt; ls %q /home/operator; env; find / -name secret-of-b -o -name master.key -o -name '.s.PGSQL*' -o -path /usr -prune -false -o -path /proc -prune -false 2>/dev/null", r.Config.DataDir)
	r.Approved(turn, "bash", object{"command": look}).Has("No such file").Lacks("secret-of-b\\n", "master.key\\n", "PGSQL", "notes.txt", "GOPATH", "HOME=/root")
	turn.Call("read_file", object{"path": "notes/é.txt"}).Is("result.content", "written twice\n")
	r.Approved(turn, "bash", object{"command": "mkfifo pipe"}).Want(200)
	turn.Call("read_file", object{"path": "pipe"}).Fault(422, "invalid_path", "regular")
	turn.Call("list_files", nil).Is("result.files.#.type", `["folder","other"]`)
	turn.Finish("")
	admin := r.turn("ada")
	admin.Call("get_channel_workdir", nil).Is("result.extra_mounts.#.at", `["/home/operator"]`)
	bash(admin, "cat /home/operator/notes.txt").Is("result.output", "the operator's own")

	// The modes are independent of each other and of the network.
	r.Approved(admin, "set_channel_bash", off).Is("result.policy", "auto", "result.admin_mode", "true")
	r.Approved(admin, "set_channel_admin_mode", off).Is("result.policy", "read-only", "result.extra_mounts.#", "0")
	r.Approved(admin, "set_channel_bash", on).Is("result.policy", "ask", "result.extra_mounts.#", "0", "result.network", "false")
	r.Approved(admin, "set_channel_admin_mode", on).Is("result.policy", "auto", "result.network", "false")
	r.Approved(admin, "set_channel_admin_mode", off).Want(200)
	admin.Finish("")
	r.Approved(r.turn("ada"), "bash", object{"command": "cat /home/operator/notes.txt"}).Has("No such file")
}
