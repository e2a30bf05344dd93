package maintenance_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// fileHost has the connection "bot", which carries files.
type fileHost struct {
	*hosttest.Host
	t      *testing.T
	server *telegramtest.Server
}

func startWithFiles(t *testing.T) *fileHost {
	t.Parallel()
	h := &fileHost{Host: hosttest.Start(t), t: t}
	h.connect()
	return h
}

func (h *fileHost) connect() {
	h.server = telegramtest.Start(h.t)
	h.Connect("bot", object{
		"plugin": "telegram", "agent": false, "config": object{"api_base": h.server.URL, "allowed_user_ids": []string{"*"}},
		"secrets": object{"token": telegramtest.Token}, "allow_private": []string{hosttest.Address(h.server.URL)},
	})
}

// receive has the host cache a file from a private chat, and returns the path of its download.
func (h *fileHost) receive(chat int64, name, content string) string {
	h.server.PushDocument(chat, chat, "", name, "text/plain", []byte(content))
	h.server.WaitConfirmed()
	path := "/api/v1/messages/" + h.Get("/api/v1/messages").Text("messages.@reverse.0.id") + "/attachments/0"
	h.Get(path).Want(200)
	return path
}

func (h *fileHost) upload(name, content string) string {
	return h.Post("/api/v1/files?name="+name, content).Want(201).Text("id")
}

// send returns the path of the sent file's download.
func (h *fileHost) send(chat, file string) string {
	path := "/api/v1/outbox/" + h.Post("/api/v1/connections/bot/messages", object{"conversation_id": chat, "files": []string{file}}).Want(202).Text("id")
	h.WaitFor(path, "status", "sent")
	return path + "/files/0"
}

func (h *fileHost) query(query string) (result string) {
	db := postgrestest.Connect(h.t, h.Config.DatabaseURL)
	defer db.Close()
	testenv.Check(h.t, db.Get(&result, query))
	return result
}

func (h *fileHost) wantFiles(names string) {
	h.t.Helper()
	if got := h.query(`SELECT coalesce(string_agg(name, ' ' ORDER BY name), '') FROM files`); got != names {
		h.t.Errorf("the stored files are %q, want %q", got, names)
	}
}

func TestFilesOpenAfterARotationAndARestoreUnderAnotherKey(t *testing.T) {
	h := startWithFiles(t)
	content := strings.Repeat("private ", messages.ChunkSize/4)
	paths := []string{h.receive(100, "in", content), h.send("100", h.upload("out", content))}
	check := func(when string) {
		t.Helper()
		for _, path := range paths {
			if h.Get(path).Want(200).Body != content {
				t.Errorf("%s, %s came back changed", when, path)
			}
		}
		if strings.Contains(h.Dump(), "private private") || len(h.server.Requests("getFile")) != 1 {
			t.Errorf("%s, a file is plain or was downloaded again", when)
		}
	}
	archive := backUp(t, h.Config)
	h.Stop()
	if damaged := rotate(t, h.Config, testKey(8)).Damaged; len(damaged) > 0 {
		t.Errorf("damaged: %q", damaged)
	}
	h.Config.MasterKey = testKey(8)
	h.Host = h.Restart()
	check("after a rotation")

	h.Stop()
	h.Host = restoreAndRelease(t, archive, func(c *host.Config) { c.DataDir, c.MasterKey = h.Config.DataDir, testKey(8) })
	check("after a restore")
	h.Delete("/api/v1/connections/bot/history?conversation_id=100").Want(204)
	h.wantFiles("")
}

func TestErasureTakesAConversationsFilesAndNoOthers(t *testing.T) {
	h := startWithFiles(t)
	h.receive(100, "former", "a")
	former := h.Get("/api/v1/messages").Text("messages.0.connection_ref")
	h.Delete("/admin/api/connections/bot?revision=" + h.Revision()).Want(200)
	h.connect()
	h.receive(100, "expired", "a")
	h.send("100", h.upload("expired", "a"))
	h.SQL(`DELETE FROM outbox; DELETE FROM inbox WHERE id = (SELECT max(id) FROM inbox)`)
	h.receive(100, "received", "a")
	h.receive(200, "theirs", "a")
	shared := h.upload("shared", "for both")
	h.send("100", shared)
	theirs := h.send("200", shared)

	h.Delete("/api/v1/connections/bot/history?conversation_id=100").Want(204)
	h.wantFiles("former shared theirs")
	h.Get(theirs).Want(200).Has("for both")
	h.Delete("/api/v1/connections/bot/history?conversation_id=200").Want(204)
	h.Delete("/api/v1/connections/" + former + "/history?conversation_id=100").Want(204)
	h.wantFiles("")
}

func TestRetentionFollowsAFilesMessages(t *testing.T) {
	h := startWithFiles(t)
	h.receive(100, "orphan", "a")
	h.SQL(`DELETE FROM inbox`)
	h.receive(100, "answered", "a")
	h.send("100", h.upload("sent", strings.Repeat("large ", messages.ChunkSize/4)))
	h.receive(200, "unanswered", "a")
	h.upload("unsent", "a")
	h.SQL(`INSERT INTO files (id, name, media_type) VALUES ('cut off by a crash', 'a', ''); INSERT INTO sealed_chunks VALUES ('cut off by a crash', 0, 'start')`)
	age(t, h.Host)
	sweep(t, h.Host)
	h.wantFiles("answered sent unanswered unsent")

	keepAWeek(h.Host)
	sweep(t, h.Host)
	h.wantFiles("unanswered")
	if chunks := h.query(`SELECT count(*) FROM sealed_chunks`); chunks != "1" {
		t.Errorf("%s chunks are left", chunks)
	}
}

func TestAnOlderArchivesFilesAreSealedAndGetTheirReferences(t *testing.T) {
	t.Parallel()
	const stored = `\"2026-12-25 00:00:00+00\"`
	archive := releaseArchive(t, strings.NewReplacer(`{"end":28}`, `{"end":31}`,
		`\"\"private\"\":false}`, `\"\"private\"\":false,\"\"attachments\"\":[{\"\"ref\"\":\"\"r\"\"}]}`,
		`{"table":"files"}`, `{"table":"files"}
{"row":"(1-0,cached,text/plain,\"cached words\",`+stored+`)"}
{"row":"(SENT,sent,text/plain,\"sent words\",`+stored+`)"}`,
		`{"table":"outbox"}`, `{"table":"outbox"}
{"row":"(2,first,1,c,c,ada,\"\",\"\",here,\"[{\"\"handle\"\":\"\"SENT\"\"}]\",\"\",\"\",,hash,key,sent,\"\",,{},0,f,,`+stored+`,\"\",f)"}`))
	h := &fileHost{Host: restoreAndRelease(t, archive, func(*host.Config) {}), t: t}
	testenv.Eventually(t, "the files are sealed", func() bool { return h.query(`SELECT count(sealed_key) FROM files`) == "2" })
	h.Get("/api/v1/messages/1/attachments/0").Want(200).Has("cached words")
	h.Get("/api/v1/outbox/2/files/0").Want(200).Has("sent words")
	if dump := h.Dump(); strings.Contains(dump, "cached words") || strings.Contains(dump, "sent words") {
		t.Error("a file is still plain")
	}
	h.Delete("/api/v1/connections/first/history?conversation_id=c").Want(204)
	h.wantFiles("")
}

func TestPlainFilesWaitForTheLastOlderReplica(t *testing.T) {
	h := startWithFiles(t)
	h.SQL(`INSERT INTO replicas (id, expires_at, version) VALUES ('older', now() + interval '1 hour', 'older')`)
	h.SQL(`INSERT INTO files (id, name, media_type, data) VALUES ('OLD', 'old.txt', 'text/plain', 'old words')`)
	path := h.send("100", "OLD")
	for _, wantPlain := range []bool{true, false} {
		testenv.Check(t, h.Runtime.Maintenance.SealPlainFiles(t.Context()))
		if h.Get(path).Want(200).Has("old words"); strings.Contains(h.Dump(), "old words") != wantPlain {
			t.Errorf("the file is plain: %t", !wantPlain)
		}
		h.SQL(`DELETE FROM replicas WHERE id = 'older'`)
	}
}
