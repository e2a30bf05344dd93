package chat_test

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/document/documenttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

type object = hosttest.Object

// ann is the sender, and the id of her private chat.
const ann = 100

type fixture struct {
	*hosttest.Host
	t      *testing.T
	server *telegramtest.Server
}

func setup(t *testing.T, options ...func(*host.Config)) fixture {
	t.Parallel()
	f := fixture{Host: hosttest.Start(t, append(options, hosttest.ExternalEngine)...), t: t}
	return f.withBot("bot", 1)
}

func (f fixture) withBot(id string, account int64) fixture {
	f.server = telegramtest.StartBot(f.t, account)
	f.Connect(id, object{
		"plugin": "telegram", "config": object{"api_base": f.server.URL, "allowed_user_ids": []string{"*"}},
		"secrets": object{"token": f.server.Token}, "allow_private": []string{hosttest.Address(f.server.URL)},
	})
	return f
}

// receive has ann send a file to a chat, and returns the turn that answers it and the file's id.
func (f fixture) receive(chat int64, name string, data []byte) (*hosttest.Turn, string) {
	const mention = "@" + telegramtest.Username
	id, message := rand.Text(), f.server.Message(chat, ann, "")
	delete(message, "text")
	message["caption"], message["caption_entities"] = mention+" total?", []object{{"type": "mention", "offset": 0, "length": len(mention)}}
	message["document"] = object{"file_id": id, "file_unique_id": id, "file_name": name}
	f.server.AddFile(id, data)
	f.server.Push("message", message)
	turn := f.Claim()
	return turn, f.Get("/api/v1/messages").Text("messages.@reverse.0.id") + "-0"
}

// setModes changes the modes of ann's private chat.
func (f fixture) setModes(modes object) {
	f.EditChat(f.Post("/api/v1/chats", object{"connection": "bot", "conversation_id": "100"}).Want(200).Text("chat_id"), modes).Want(200)
}

func readWhole(turn *hosttest.Turn, tool string, arguments object) (text string, pages int) {
	for {
		page := turn.Call(tool, arguments).Want(200)
		text, pages = text+page.Text("result.content"), pages+1
		if arguments["offset"] = page.Get("result.next_offset").Int(); !page.Get("result.next_offset").Exists() {
			return text, pages
		}
	}
}

func TestAFileIsReadPageByPageAsAnAttachmentAndFromTheWorkspace(t *testing.T) {
	f := setup(t)
	f.setModes(object{"bash": true, "auto_mode": true})
	table := strings.Repeat("Müller;12,50 €;東京 😀\r\n", 5000)
	for _, c := range []struct {
		name, want string
		data       []byte
		minPages   int
	}{
		{"sales.csv", table, []byte(table), 3},
		{"unicode.txt", table, testenv.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(table)))(t), 3},
		{"report.pdf", "[Page 1 of 2]\nGrüße\n\n[Page 2 of 2]\nИтого: 42\n\n", documenttest.Print(t, `<p>Grüße<p style="break-before: page">Итого: 42`), 1},
		{"report.pdf", "[Page 1 of 1]\nRevised\n\n", documenttest.Print(t, `<p>Revised`), 1},
	} {
		turn, id := f.receive(ann, c.name, c.data)
		turn.Call("save_attachment", object{"id": id, "path": "in/" + c.name}).Want(200)
		for tool, arguments := range map[string]object{"read_attachment": {"id": id}, "read_file": {"path": "in/" + c.name}} {
			if text, pages := readWhole(turn, tool, arguments); text != c.want || pages < c.minPages {
				t.Errorf("%s of %s gave %d pages with %d bytes: %.80q", tool, c.name, pages, len(text), text)
			}
		}
		turn.Finish("Done.")
	}
	if downloads := len(f.server.Requests("getFile")); downloads != 4 {
		t.Errorf("four files took %d downloads", downloads)
	}
}

func TestWhatCannotBeReadIsSaid(t *testing.T) {
	f := setup(t)
	turn, id := f.receive(ann, "sales.csv", []byte("M\xfcller;12 \x80\r\n"))
	turn.Call("read_attachment", object{"id": id}).Fault(422, "invalid_encoding", "Windows-1252", "encoding")
	turn.Call("read_attachment", object{"id": id, "encoding": "windows-1252"}).Is("result.content", "Müller;12 €\r\n", "result.name", "sales.csv")
	turn.Finish("12 €")
	turn, id = f.receive(ann, "photo.png", []byte("\x89PNG\r\n\x1a\n\x00"))
	turn.Call("read_attachment", object{"id": id}).Fault(422, "unsupported", "photo.png", "image/png")
	message := strings.TrimSuffix(id, "-0")
	for _, wrong := range []string{"", "photo.png", message, message + "-1", message + "--1", "99999-0"} {
		turn.Call("read_attachment", object{"id": wrong}).Fault(404, "not_found", "12-0")
	}
}

func TestARunReachesOnlyItsOwnConversationsAttachments(t *testing.T) {
	const group, supergroup = -41, -1001
	f := setup(t)
	ids := map[string]string{}
	keep := func(f fixture, chat int64, text string) {
		turn, id := f.receive(chat, "a.txt", []byte(text))
		turn.Call("read_attachment", object{"id": id}).Is("result.content", text)
		turn.Finish("Read.")
		ids[text] = id
	}
	keep(f, group, "of the former connection")
	f.Delete("/admin/api/connections/bot?revision=" + f.Revision()).Want(200)
	f = f.withBot("bot", 2)
	keep(f.withBot("other", 3), group, "of another connection")
	keep(f, ann, "of another conversation")
	keep(f, group, "from before the move")
	moved := f.server.Message(group, ann, "")
	delete(moved, "text")
	moved["migrate_to_chat_id"] = supergroup
	f.server.Push("message", moved)
	keep(f, supergroup, "from after the move")

	check := func(turn *hosttest.Turn) {
		t.Helper()
		for text, id := range ids {
			if reply := turn.Call("read_attachment", object{"id": id}); strings.HasSuffix(text, "the move") {
				reply.Is("result.content", text)
			} else {
				reply.Fault(404, "not_found")
			}
		}
		turn.Finish("Done.")
	}
	turn, _ := f.receive(supergroup, "b.txt", []byte("b"))
	check(turn)
	// An admin's scope has every connection.
	f.Say(turn.Text("session_id"), "read them all")
	check(f.Claim())
}

func TestAWebRootReadsAttachmentsOnlyWithThePermission(t *testing.T) {
	f := setup(t)
	turn, id := f.receive(ann, "a.txt", []byte("private words"))
	turn.Finish("Seen.")
	f.Say(f.OpenRoot(), "read it")
	turn = f.Claim()
	turn.Call("read_attachment", object{"id": id}).Is("result.content", "private words")
	turn.Finish("Read.")

	token := f.Operator("ada", "admin").Post("/admin/api/tokens", object{"name": "narrow", "permissions": []string{"sessions:read", "sessions:write"}}).Want(201)
	narrow := f.As(token.Text("token"))
	narrow.Say(narrow.OpenRoot(), "read it")
	f.Claim().Call("read_attachment", object{"id": id}).Fault(403, "forbidden", "messages:read")
}

func TestSavingAnAttachmentFollowsTheRulesOfWriting(t *testing.T) {
	f := setup(t, func(c *host.Config) { c.Space.Size = 2 * messages.ChunkSize })
	f.Watch("/api/v1/events")
	data := bytes.Repeat([]byte{0, 0xff, 7}, messages.ChunkSize/2)
	turn, id := f.receive(ann, "data.bin", data)
	turn.Call("save_attachment", object{"id": id, "path": "a"}).Fault(403, "forbidden")
	turn.Finish("I may not.")

	f.setModes(object{"bash": true})
	turn, _ = f.receive(ann, "other.txt", []byte("other"))
	saved := filepath.Join(turn.Call("get_channel_workdir", nil).Text("result.workspace"), "data.bin")
	denied := turn.Begin("save_attachment", object{"id": id, "path": "data.bin"})
	if card := f.Decide(false).Raw; !strings.Contains(card, "does not exist") || !strings.Contains(card, `a copy of \"data.bin\", which \"100\" sent`) {
		t.Errorf("the card is %s", card)
	}
	denied().Fault(403, "approval_denied")
	if _, err := os.Stat(saved); err == nil {
		t.Error("a denied call wrote the file")
	}
	f.Approved(turn, "save_attachment", object{"id": id, "path": "data.bin"}).Want(200)
	if !bytes.Equal(testenv.Must(os.ReadFile(saved))(t), data) {
		t.Error("the copy differs")
	}
	f.Approved(turn, "save_attachment", object{"id": id, "path": "again.bin"}).Fault(413, "workspace_full")
	for _, path := range []string{"INSTRUCTIONS.md", "/workspace/memory.md", "link/MEMORY.md/", "../outside"} {
		turn.Call("save_attachment", object{"id": id, "path": path}).Fault(422, "invalid_path")
	}
}
