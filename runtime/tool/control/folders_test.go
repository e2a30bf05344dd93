package control_test

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// webChat opens a web root as the client's operator, and returns its chat's id.
func webChat(c *hosttest.Client) string {
	return c.Post("/api/v1/sessions", object{}).Want(201).Text("chat_id")
}

func notesOf(chat string) string { return "/api/v1/chats/" + chat + "/notes" }

func saveNotes(c *hosttest.Client, chat, instructions, memory string) hosttest.Reply {
	return c.Put(notesOf(chat), object{"revision": c.Get(notesOf(chat)).Want(200).Text("revision"), "instructions": instructions, "memory": memory})
}

// folderOf returns a chat's workspace, which reading its notes has created.
func folderOf(c *hosttest.Client, chat string) string {
	c.Get(notesOf(chat)).Want(200)
	return c.Get("/api/v1/chats/" + chat).Text("workspace.workspace")
}

func browse(c *hosttest.Client, path string) hosttest.Reply {
	return c.Get("/admin/api/folders?path=" + url.QueryEscape(path))
}

func TestDefaultWorkspacesAndTheHostsFoldersAreNeitherListedNorAccepted(t *testing.T) {
	r := open(t)
	bea := r.Operator("bea", "admin")
	private, gone := webChat(bea), r.OpenBot("gone", nil).Chat("x")
	saveNotes(bea, private, "", "Bea's secret").Want(200)
	theirs, customers, orphan := folderOf(bea, private), folderOf(r.Client, r.bot.Chat("b")), folderOf(r.Client, gone)
	r.Delete("/admin/api/connections/gone?revision=" + r.Revision())
	r.Get("/admin/api/connections/gone").Want(404)
	r.OpenBot("unused", nil)
	root := filepath.Dir(filepath.Dir(theirs))
	for _, dir := range []string{theirs + "/inner", root + "/.drive/copy", root + "/.trash/old", root + "/unused", root + "/projects/site"} {
		write(t, "", dir, "file")
	}
	testenv.Check(t, os.Symlink(theirs, root+"/projects/link"), os.Symlink("../_web", root+"/projects/up"))

	turn := r.turn("ada")
	for _, path := range []string{
		theirs, theirs + "/inner", filepath.Dir(theirs), customers, filepath.Dir(customers), orphan, root + "/unused", root + "/.drive/copy", root + "/.trash", root + "/.trash/old",
		theirs + "/.", " " + root + "//_web/./" + private + "/", root + "/projects/link", root + "/projects/up/" + private, root + "/projects/../_web", root + "/../plugins",
	} {
		r.EditChat(r.chat, object{"workdir": path}).Want(422).Is("error", "invalid_path", "field", "workdir")
		turn.Call("set_channel_workdir", object{"path": path}).Fault(422, "invalid_path")
		turn.Call("list_folders", object{"path": path}).Fault(422, "invalid_path")
		browse(r.Client, path).Fault(422, "invalid_path")
	}
	r.EditChat(r.chat, object{"workdir": root}).Fault(422, "invalid_path")
	only := fmt.Sprintf(`["%s/projects"]`, root)
	browse(r.Client, "").Is("folders", only).Has("refusal")
	turn.Call("list_folders", nil).Is("result.folders", only)
	r.Approved(turn, "set_channel_workdir", object{"path": root + "/projects/site"}).Is("result.custom", "true")

	// The folder stops being a workspace once a connection would keep default workspaces beside it.
	r.Get(notesOf(r.chat)).Want(200)
	r.OpenBot("projects", nil)
	r.Get(notesOf(r.chat)).Fault(422, "invalid_path", "default workspaces")
}

func TestASavedWorkdirThatIsRefusedIsNotUsed(t *testing.T) {
	r := open(t)
	bea := r.Operator("bea", "admin")
	private := webChat(bea)
	saveNotes(bea, private, "", "Bea's secret").Want(200)
	theirs := folderOf(bea, private)
	projects := filepath.Join(filepath.Dir(filepath.Dir(theirs)), "projects")
	write(t, "In the project", projects, "site", "MEMORY.md")
	save := func(chat, workdir string) { r.SQL(`UPDATE chats SET workdir = $2 WHERE id = $1`, chat, workdir) }

	for _, workdir := range []string{theirs, filepath.Dir(theirs)} {
		save(r.chat, workdir)
		r.Get(notesOf(r.chat)).Fault(422, "invalid_path", "default workspaces").Lacks("secret")
		r.Put(notesOf(r.chat), object{"revision": bea.Get(notesOf(private)).Text("revision"), "instructions": "", "memory": "x"}).Fault(422, "invalid_path")
		r.Get("/api/v1/chats/" + r.chat).Has(`"problem":"the custom workspace cannot be used`)
	}
	bea.Get(notesOf(private)).Is("memory", "Bea's secret")

	// Two conversations go on sharing a folder, but not with a private chat, and of nested folders the outer is refused.
	other := r.bot.Chat("b")
	save(r.chat, projects+"/site")
	save(other, projects+"/site")
	r.Get(notesOf(r.chat)).Is("memory", "In the project")
	save(other, projects)
	r.Get(notesOf(other)).Fault(422, "invalid_path", "holds another chat's")
	r.Get(notesOf(r.chat)).Is("memory", "In the project")
	save(private, projects+"/site")
	r.Get(notesOf(r.chat)).Fault(422, "invalid_path", "private chat")
	r.EditChat(r.chat, object{"workdir": ""}).Is("workspace.custom", "false").Lacks(`"problem":"the custom`)
	bea.Get(notesOf(private)).Is("memory", "In the project")
}

func TestACustomFolderBelongsToOneChatUnlessItIsShared(t *testing.T) {
	allowed := t.TempDir()
	for _, dir := range []string{"people/bea/inner", "people/free", "clients/acme/inner", "raced", "late"} {
		write(t, "", allowed, dir, "file")
	}
	r := open(t, func(c *host.Config) { c.AllowedRoot = allowed })
	bea, other := r.Operator("bea", "admin"), r.bot.Chat("b")
	bea.EditChat(webChat(bea), object{"workdir": allowed + "/people/bea"}).Want(200)
	r.EditChat(other, object{"workdir": allowed + "/clients/acme"}).Want(200)

	turn, own := r.turn("ada"), webChat(r.Client)
	for _, dir := range []string{"people/bea", "people/bea/inner", "people", "clients/acme", "clients/acme/inner", "clients"} {
		path := filepath.Join(allowed, dir)
		r.EditChat(r.chat, object{"workdir": path}).Fault(409, "in_use")
		r.EditChat(own, object{"workdir": path, "share_workdir": true}).Fault(409, "in_use")
		turn.Call("set_channel_workdir", object{"path": path}).Fault(409, "in_use")
		if dir != "clients/acme" {
			r.EditChat(r.chat, object{"workdir": path, "share_workdir": true}).Fault(409, "in_use")
		}
	}
	browse(r.Client, allowed+"/people").Is("folders", fmt.Sprintf(`["%s/people/free"]`, allowed)).Has("holds another chat's")
	browse(r.Client, allowed+"/people/bea").Fault(409, "in_use")
	turn.Call("list_folders", object{"path": allowed + "/clients"}).Is("result.folders.#", "0")
	r.Get("/admin/api/folders?chat="+other+"&path="+allowed+"/clients").Is("folders.#", "1")
	browse(bea, allowed+"/people").Is("folders.#", "2")
	bea.EditChat(webChat(bea), object{"workdir": allowed + "/people/bea"}).Want(200)
	r.EditChat(r.chat, object{"workdir": allowed + "/clients/acme", "share_workdir": true}).Want(200)
	r.Get(notesOf(r.chat)).Want(200)

	waiting := turn.Begin("set_channel_workdir", object{"path": allowed + "/late"})
	r.Pending()
	r.EditChat(own, object{"workdir": allowed + "/late"}).Want(200)
	r.Decide(true)
	waiting().Fault(409, "in_use")

	var chats, revisions []string
	for i := range 6 {
		chats = append(chats, r.bot.Chat(fmt.Sprint("racer-", i)))
		revisions = append(revisions, r.Get("/api/v1/chats/"+chats[i]).Text("revision"))
	}
	if got := hosttest.Race(6, func(i int) hosttest.Reply {
		return r.Put("/api/v1/chats/"+chats[i], object{"revision": revisions[i], "workdir": allowed + "/raced"})
	}); got[200] != 1 || got[409] != 5 {
		t.Errorf("six chats chose one folder at once: %v", got)
	}
}

func TestTheOperatorsHomeAndLinkedHostFoldersOpenNoWayAround(t *testing.T) {
	allowed, data := t.TempDir(), t.TempDir()
	write(t, "", allowed, "home", "code", "file")
	write(t, "", allowed, "disk", "plugins", "file")
	testenv.Check(t, os.Symlink(allowed+"/disk/plugins", data+"/plugins"))
	r := open(t, func(c *host.Config) { c.AllowedRoot, c.DataDir, c.OperatorHome = allowed, data, allowed+"/home" })
	for _, dir := range []string{"home", "disk", "disk/plugins"} {
		r.EditChat(r.chat, object{"workdir": filepath.Join(allowed, dir)}).Fault(422, "invalid_path")
	}
	browse(r.Client, "").Is("folders", fmt.Sprintf(`["%s/home"]`, allowed))

	bea := r.Operator("bea", "admin")
	private := webChat(bea)
	r.EditChat(r.chat, object{"admin_mode": true}).Has("/home/operator\"")
	bea.EditChat(private, object{"admin_mode": true, "workdir": allowed + "/home/code"}).Want(200).Has("/home/operator\"")
	r.turn("ada").Call("get_channel_workdir", nil).Is("result.extra_mounts.#", "0").Has("private chat")

	inside := r.Config
	inside.OperatorHome = folderOf(r.Client, r.chat)
	r.Stop()
	if h, err := host.Open(t.Context(), inside); err == nil {
		h.Close()
		t.Error("a chat's default workspace was accepted as --operator-home")
	} else if !strings.Contains(err.Error(), "--operator-home") {
		t.Error(err)
	}
}

func TestChatsOfSchema8KeepTheirFolders(t *testing.T) {
	t.Parallel()
	root, database := t.TempDir(), postgrestest.EmptyURL(t)
	write(t, "In the default", root, "desk", "first", "MEMORY.md")
	write(t, "In the project", root, "project", "MEMORY.md")
	db := postgrestest.Connect(t, database)
	testenv.Check(t, db.MigrateTo(t.Context(), 8))
	// The last path is too long to be the key of an index.
	db.MustExec(`
		INSERT INTO chats (id, connection, connection_key, conversation_id, revision, workdir) VALUES
			('first', 'desk', 1, 'a', 'r', ''), ('second', 'desk', 1, 'b', 'r', $1 || '/project'), ('third', 'desk', 1, 'c', 'r', $1 || '/desk/first'),
			('long', 'desk', 1, 'd', 'r', (SELECT $1 || string_agg('/' || md5(n::text), '') FROM generate_series(1, 120) n))`, root)
	h := hosttest.Start(t, func(c *host.Config) { c.DatabaseURL, c.WorkspaceRoot = database, root })
	h.Get(notesOf("first")).Is("memory", "In the default")
	h.Get(notesOf("second")).Is("memory", "In the project")
	h.Get(notesOf("third")).Fault(422, "invalid_path", "default workspaces")
}
