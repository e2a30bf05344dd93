package control_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// linked is a room with Drive sync on, and a local folder in place of Drive that holds the folders "first" and "second".
type linked struct {
	*room
	t                                *testing.T
	path                             string
	allowed, remote                  string
	workspace, first, second, states string
}

func openLinked(t *testing.T, options ...func(*host.Config)) *linked {
	testenv.Program(t, "rclone")
	l := &linked{t: t, allowed: t.TempDir(), remote: t.TempDir()}
	l.room = open(t, append(options, func(c *host.Config) { c.AllowedRoot = l.allowed })...)
	l.path, l.first, l.second = "/api/v1/chats/"+l.chat, filepath.Join(l.remote, "first"), filepath.Join(l.remote, "second")
	l.workspace = l.Get(l.path).Text("workspace.workspace")
	l.states = filepath.Join(l.workspace, "..", "..", ".drive", l.chat)
	testenv.Check(t, os.Mkdir(l.first, 0o755), os.Mkdir(l.second, 0o755))
	l.saveDrive(object{"remote": l.remote}).Want(200)
	return l
}

func (l *linked) saveDrive(edit object) hosttest.Reply {
	edit["revision"], edit["enabled"] = l.Get("/admin/api/drive").Text("revision"), true
	return l.Put("/admin/api/drive", edit)
}

// post repeats a request for as long as a scheduled pass is in its way.
func (l *linked) post(route string, body any) (reply hosttest.Reply) {
	l.t.Helper()
	testenv.Eventually(l.t, "no other pass runs", func() bool {
		reply = l.Post(l.path+route, body)
		return reply.Text("status") != "busy" && reply.Text("error") != "busy"
	})
	return reply
}

func (l *linked) sync() hosttest.Reply { return l.post("/drive-sync", nil).Want(200) }

func (l *linked) confirm(asked hosttest.Reply, deletions string) hosttest.Reply {
	return l.post("/drive-confirm", object{"preview": asked.Text("preview.id"), "deletions": deletions})
}

// link links a folder and syncs it, and confirms the preview if there is one.
func (l *linked) link(folder string) hosttest.Reply {
	l.t.Helper()
	l.set(object{"drive_link": folder})
	reply := l.sync()
	if reply.Get("preview").Exists() {
		reply = l.confirm(reply, "")
	}
	return reply.Is("status", "synced")
}

// holds fails the test unless dir has exactly these regular files.
func (l *linked) holds(dir string, want ...string) {
	l.t.Helper()
	var got []string
	testenv.Check(l.t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && name != ".bulkhead-sync" {
			got = append(got, name)
		}
		return err
	}))
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		l.t.Fatalf("%s holds %q, want %q", filepath.Base(dir), got, want)
	}
}

// fill writes files that each hold their own name.
func (l *linked) fill(dir, pattern string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf(pattern, i))
		write(l.t, names[i], dir, names[i])
	}
	return names
}

func (l *linked) remove(dir string, names ...string) {
	for _, name := range names {
		testenv.Check(l.t, os.RemoveAll(filepath.Join(dir, name)))
	}
}

func (l *linked) contentIs(want string, path ...string) {
	l.t.Helper()
	if got := testenv.Must(os.ReadFile(filepath.Join(path...)))(l.t); string(got) != want {
		l.t.Errorf("%s holds %q, want %q", filepath.Base(filepath.Join(path...)), got, want)
	}
}

func TestAnotherFolderGetsNothingUntilItsPreviewIsConfirmed(t *testing.T) {
	l := openLinked(t)
	write(t, "of the first", l.first, "contract.txt")
	write(t, "of the second", l.second, "merger.txt")
	l.link("first")

	l.set(object{"drive_link": "second"})
	asked := l.sync()
	l.holds(l.second, "merger.txt")
	l.holds(l.workspace, "contract.txt")
	asked.Is("status", "needs_confirmation", "preview.reason", "new_pairing", "preview.uploads", "1", "preview.downloads", "1", "preview.synced_elsewhere", "1")
	preview := l.path + "/drive-preview?preview=" + asked.Text("preview.id")
	l.Get(preview).Is("changes.0.path", "contract.txt", "changes.0.action", "upload", "changes.1.path", "merger.txt", "changes.1.action", "download")

	// Only an admin confirms, or learns what the other folder holds.
	editor := l.Operator("eda", "editor")
	editor.Post(l.path+"/drive-confirm", object{"preview": asked.Text("preview.id")}).Want(403)
	editor.Get(preview).Want(403)
	editor.Get(l.path).Lacks("merger")

	write(t, "changed since the preview", l.workspace, "contract.txt")
	l.confirm(asked, "").Fault(409, "stale_preview")
	l.Get(preview).Fault(409, "stale_preview")
	l.holds(l.second, "merger.txt")
	asked = l.sync()
	l.confirm(asked, "delete").Fault(400, "invalid_request", "deletes nothing")
	l.confirm(asked, "").Is("status", "synced", "files", "2")
	l.confirm(asked, "").Fault(409, "stale_preview")
	l.holds(l.second, "contract.txt", "merger.txt")
	l.Get("/admin/api/audit").Has("drive.confirm")

	l.set(object{"drive_link": "first"})
	l.sync().Is("status", "needs_confirmation", "preview.uploads", "1", "preview.differing", "1", "preview.synced_elsewhere", "2")
	l.holds(l.first, "contract.txt")
}

func TestEveryOtherChangeOfThePairingAsksToo(t *testing.T) {
	for name, change := range map[string]func(*linked){
		"work folder": func(l *linked) {
			l.workspace = filepath.Join(l.allowed, "other")
			testenv.Check(l.t, os.Mkdir(l.workspace, 0o755))
			l.set(object{"workdir": l.workspace})
		},
		"remote": func(l *linked) {
			l.first = filepath.Join(l.second, "first")
			write(l.t, "shared", l.first, "shared.txt")
			l.saveDrive(object{"remote": l.second}).Want(200)
		},
		"there and back with no pass": func(l *linked) {
			l.set(object{"drive_link": ""})
			l.set(object{"drive_link": "first"})
		},
		"state lost": func(l *linked) { l.remove(l.states, "") },
	} {
		t.Run(name, func(t *testing.T) {
			l := openLinked(t)
			write(t, "shared", l.first, "shared.txt")
			l.link("first")
			change(l)
			write(t, "private", l.workspace, "private.txt")
			asked := l.sync()
			l.holds(l.first, "shared.txt")
			asked.Is("status", "needs_confirmation", "preview.uploads", "1")
		})
	}
}

func TestDriveCardsSayBeforeAndAfterAndTheAgentCanConfirm(t *testing.T) {
	l := openLinked(t)
	write(t, "ours", l.workspace, "offer.txt")
	write(t, "theirs", l.first, "merger.txt")
	turn := l.turn("ada")
	approve := func(tool string, arguments object, meanwhile func(), words ...string) hosttest.Reply {
		t.Helper()
		reply := turn.Begin(tool, arguments)
		card := l.Pending().Raw
		for _, text := range words {
			if !strings.Contains(card, text) || strings.Contains(card, "merger") {
				t.Errorf("the card should have %q, and no name from an unconfirmed folder: %s", text, card)
			}
		}
		meanwhile()
		l.Decide(true)
		return reply()
	}
	nothing := func() {}
	approve("set_channel_drive_folder", object{"link": "second"}, nothing, "Before: No Drive folder is linked", "After: The Drive folder second").Want(200)
	approve("set_channel_drive_folder", object{"link": "first"}, nothing, "Before: The Drive folder second", "After: The Drive folder first", "until an admin confirms").Want(200)

	l.sync()
	answer := object{"preview": turn.Call("get_channel_drive_folder", nil).Lacks("merger").Text("result.last_sync.preview.id")}
	if l.turnIn("b", "pat").Offers("confirm_channel_drive_sync") {
		t.Error("a participant may confirm")
	}
	approve("confirm_channel_drive_sync", answer, func() { write(t, "unseen", l.workspace, "late.txt") }, "Before: ", "offer.txt").Want(409)
	l.holds(l.first, "merger.txt")
	answer = object{"preview": l.sync().Text("preview.id")}
	approve("confirm_channel_drive_sync", answer, nothing, "After: ", "late.txt", "offer.txt").Is("result.status", "synced")
	l.holds(l.first, "late.txt", "merger.txt", "offer.txt")
	approve("clear_channel_drive_folder", object{}, nothing, "Before: The Drive folder first", "After: No Drive folder is linked").Want(200)
}

func TestDotfilesAndKeysStayAndTheStatusListsThem(t *testing.T) {
	saved := hosttest.HookSecret
	for _, side := range []string{"workspace", "drive"} {
		t.Run(side, func(t *testing.T) {
			l := openLinked(t)
			l.link("first")
			from, to := l.workspace, l.first
			if side == "drive" {
				from, to = to, from
			}
			const key = "-----BEGIN OPENSSH " + "PRIVATE KEY-----\nb3BlbnNzaA\n"
			for name, content := range map[string]string{
				".git-credentials": "x", ".kube/config": "x", "prod.env": "x", "deploy_key": key, "notes/backup.txt": "see\n" + key,
				"master.key": "0123456789abcdef", "todo.txt": "use " + saved, "Q3 deck.key": "PK\x03\x04slides",
			} {
				write(t, content, from, name)
			}
			testenv.Check(t, os.Symlink("todo.txt", filepath.Join(from, "shortcut")))
			l.sync()
			l.holds(to, "Q3 deck.key")
			status := l.Get(l.path).Is("drive.last_sync.stayed_count", "8").Lacks(saved)
			for name, reason := range map[string]string{
				".git-credentials": "dotfile", ".kube": "dotfile", "prod.env": "key_name", "deploy_key": "key_name", "notes/backup.txt": "holds_key",
				"master.key": "key_name", "todo.txt": "saved_secret", "shortcut": "symlink",
			} {
				entry := `drive.last_sync.stayed.#(path=="` + name + `")`
				status.Is(entry+".reason", reason, entry+".side", side)
			}
		})
	}
}

func TestAnEmptiedFolderAsksAndItsFilesGoToTheTrash(t *testing.T) {
	l := openLinked(t)
	names := l.fill(l.first, "%d.txt", 10)
	l.link("first")
	l.remove(l.first, names...)

	// The pass is a scheduled one, and it tells the operators.
	l.SQL(`UPDATE drive_pairings SET last_pass = jsonb_set(last_pass::jsonb, '{at}', '"2001-01-01T00:00:00Z"')::json`)
	l.saveDrive(object{"remote": l.remote}).Want(200)
	testenv.Eventually(t, "the scheduled pass ends", func() bool {
		return time.Since(l.Get(l.path).Get("drive.last_sync.at").Time()) < time.Hour
	})
	l.holds(l.workspace, names...)
	l.WaitFor("/api/v1/drive-syncs", "stopped.0.status", "needs_confirmation").Is("stopped.0.chat_id", l.chat)
	l.Get("/admin/api/audit").Has("drive.ask")
	l.Get("/metrics").Has("bulkhead_drive_syncs_stopped 1")

	asked := l.sync().Is("preview.reason", "many_deletions", "preview.delete_in_workspace", "10")
	l.confirm(asked, "").Fault(400, "invalid_request", "put_back")
	l.confirm(asked, "delete").Is("status", "synced", "trashed", "10")
	l.holds(l.workspace)
	l.Get("/api/v1/drive-syncs").Is("stopped.#", "0")

	trash := l.Get(l.path+"/drive-trash?limit=4").Is("files.#", "4", "files.0.path", "9.txt", "files.0.side", "workspace", "files.0.removal", "deleted")
	l.Get(l.path+"/drive-trash?after="+url.QueryEscape(trash.Text("next"))).Is("files.#", "6", "next", "")
	restore := object{"files": []string{trash.Text("files.0.id")}}
	l.Operator("vic", "viewer").Post(l.path+"/drive-trash/restore", restore).Want(403)
	l.post("/drive-trash/restore", restore).Is("files.0.path", "9.txt")
	l.post("/drive-trash/restore", restore).Want(404)
	l.post("/drive-trash/restore", object{"files": []string{"1-a-b-c/../../state.json"}}).Want(404)
	l.contentIs("9.txt", l.workspace, "9.txt")

	l.Delete("/api/v1/connections/bot/history?conversation_id=a").Want(204)
	if exists(l.states) {
		t.Error("the trash outlived its conversation")
	}
}

func TestWithdrawnFilesComeBackOnlyWhenAnAdminSaysSo(t *testing.T) {
	for _, side := range []string{"drive", "workspace"} {
		t.Run(side, func(t *testing.T) {
			l := openLinked(t)
			names := l.fill(l.workspace, "%d.txt", 21)
			l.link("first")
			emptied, other := l.first, l.workspace
			if side == "workspace" {
				emptied, other = other, emptied
			}
			l.remove(emptied, names[1:]...)
			l.sync()
			asked := l.sync()
			l.holds(emptied, names[0])
			l.holds(other, names...)
			l.confirm(asked, "put_back").Is("status", "synced", "files", "21")
			l.holds(emptied, names...)

			l.remove(emptied, names[1:]...)
			l.confirm(l.sync(), "delete").Is("trashed", "20")
			l.holds(other, names[0])
			l.Get(l.path+"/drive-trash").Is("files.#", "20")
		})
	}
}

func TestARenamedFolderEndsAsOneFolder(t *testing.T) {
	l := openLinked(t)
	l.fill(l.workspace, "2024/deep/%d.txt", 15)
	l.link("first")
	for i, side := range []string{l.first, l.workspace} {
		old, renamed := fmt.Sprint(2024+i), fmt.Sprint(2025+i)
		testenv.Check(t, os.Rename(filepath.Join(side, old), filepath.Join(side, renamed)))
		result := l.sync()
		for _, side := range []string{l.first, l.workspace} {
			if exists(side, old) || !exists(side, renamed, "deep", "14.txt") {
				t.Fatalf("%s should have the folder %s, and not %s", filepath.Base(side), renamed, old)
			}
		}
		result.Is("status", "synced", "files", "15")
	}
}

func TestOverwrittenFilesAreKeptAndConflictsReported(t *testing.T) {
	l := openLinked(t)
	l.fill(l.workspace, "%d.txt", 4)
	l.link("first")
	write(t, "edited here", l.workspace, "0.txt")
	write(t, "edited there", l.first, "1.txt")
	write(t, "ours", l.workspace, "2.txt")
	write(t, "theirs", l.first, "2.txt")
	write(t, "edited after it was withdrawn", l.workspace, "3.txt")
	l.remove(l.first, "3.txt")
	l.sync()
	l.sync().Is("conflict_count", "2", "conflicts.0.path", "3.txt", "conflicts.0.kind", "deleted_in_drive", "conflicts.1.copy", "2.conflict1.txt")
	l.holds(l.first, "0.txt", "1.txt", "2.txt", "2.conflict1.txt")

	trash := l.Get(l.path + "/drive-trash")
	id := func(name string) string { return trash.Text(`files.#(path=="` + name + `").id`) }
	l.post("/drive-trash/restore", object{"files": []string{id("0.txt")}}).Is("files.0.path", "0.restored1.txt")
	l.contentIs("0.txt", l.workspace, "0.restored1.txt")
	l.contentIs("edited here", l.workspace, "0.txt")

	// A file of the first folder does not slip into the second through the trash.
	l.remove(l.workspace, "0.txt", "0.restored1.txt", "1.txt", "2.txt", "2.conflict1.txt", "3.txt")
	l.link("second")
	editor, restore := l.Operator("eda", "editor"), object{"files": []string{id("1.txt")}}
	editor.Post(l.path+"/drive-trash/restore", restore).Want(403)
	l.post("/drive-trash/restore", restore).Want(200)
	l.contentIs("1.txt", l.workspace, "1.txt")
	l.sync().Is("status", "needs_confirmation")
	l.holds(l.second)

	// Emptying spares what has come since the page was read.
	editor.Post(l.path+"/drive-trash/empty", object{"through": trash.Text("files.0.at")}).Want(403)
	l.post("/drive-trash/empty", object{"through": trash.Get("files.0.at").Time().Add(-time.Second)}).Want(204)
	l.Get(l.path+"/drive-trash").Is("files.#", "1")
	l.post("/drive-trash/empty", object{"through": trash.Text("files.0.at")}).Want(204)
	l.Get(l.path+"/drive-trash").Is("files.#", "0")
}

func TestATokenInTheRemoteIsSealedAndMasked(t *testing.T) {
	const token = "tok-3f9a1c77e2"
	l := openLinked(t)
	var mu sync.Mutex
	var requests, arguments []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		requests, arguments = append(requests, r.URL.Path), append(arguments, childArguments()...)
		http.Error(w, "no such "+r.URL.Path, http.StatusTeapot)
	}))
	t.Cleanup(server.Close)
	l.saveDrive(object{"remote": ":webdav,url='" + server.URL + "/" + token + "':"}).Want(200).Lacks(token)
	shown := l.Operator("vic", "viewer").Get("/admin/api/drive").Lacks(token).Text("remote")
	l.saveDrive(object{"remote": shown + "more:"}).Fault(422, "invalid_remote", "mask")
	l.saveDrive(object{"remote": shown, "interval_minutes": 5}).Is("remote", shown)

	l.EditChat(l.chat, object{"drive_link": "first"}).Lacks(token)
	l.sync().Is("status", "failed").Lacks(token)
	l.Get("/api/v1/drive-syncs").Is("stopped.0.status", "failed")
	log := string(testenv.Must(os.ReadFile(filepath.Join(l.states, "rclone.log")))(t))
	mu.Lock()
	defer mu.Unlock()
	if len(requests) == 0 || !strings.Contains(requests[0], token) || !strings.Contains(log, "no such") {
		t.Fatalf("the remote should be used whole, and its refusal logged: %q, %s", requests, log)
	}
	if exists("/proc/self/task") && !strings.Contains(strings.Join(arguments, " "), "lsjson") {
		t.Errorf("rclone's arguments were not seen: %q", arguments)
	}
	for place, text := range map[string]string{"database": l.Dump(), "log": l.Log(), "rclone.log": log, "arguments": strings.Join(arguments, " ")} {
		if strings.Contains(text, token) {
			t.Errorf("the token is in the %s", place)
		}
	}
}

// childArguments returns the command lines of this process's own children.
func childArguments() (lines []string) {
	lists, _ := filepath.Glob("/proc/self/task/*/children")
	for _, list := range lists {
		ids, _ := os.ReadFile(list)
		for id := range strings.FieldsSeq(string(ids)) {
			line, _ := os.ReadFile("/proc/" + id + "/cmdline")
			lines = append(lines, string(line))
		}
	}
	return lines
}
