package host_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func noise(size int) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{byte(size)}), int64(size))
}

// receiveDocument has the bot receive a message with a document, and returns the message's id.
func receiveDocument(h *hosttest.Host, server *telegramtest.Server, id string) string {
	message := server.Message(100, 100, "")
	delete(message, "text")
	message["document"] = object{"file_id": id, "file_unique_id": id, "file_name": id}
	server.Push("message", message)
	server.WaitConfirmed()
	return h.Get("/api/v1/messages").Text("messages.@reverse.0.id")
}

func sendFile(t *testing.T, h *hosttest.Host, server *telegramtest.Server, id string, want []byte) {
	t.Helper()
	queued := h.Post("/api/v1/connections/bot/messages", object{"conversation_id": "100", "files": []string{id}}).Want(202)
	h.WaitFor("/api/v1/outbox/"+queued.Text("id"), "status", "sent")
	sent := server.Requests("sendDocument")
	if got := sent[len(sent)-1].Params["document"].(telegramtest.File).Data; !bytes.Equal(got, want) {
		t.Errorf("a file of %d bytes arrived changed, with %d", len(want), len(got))
	}
}

func storedFiles(t *testing.T, h *hosttest.Host) (rows int) {
	db := postgrestest.Connect(t, h.Config.DatabaseURL)
	defer db.Close()
	testenv.Check(t, db.Get(&rows, `SELECT (SELECT count(*) FROM files) + (SELECT count(*) FROM sealed_chunks)`))
	return rows
}

func TestFilesOfEverySizeAndOfTheReleaseAreSentOpenedAndErased(t *testing.T) {
	t.Parallel()
	old := testenv.Must(io.ReadAll(noise(2*messages.ChunkSize + 5)))(t)
	database := postgrestest.EmptyURL(t)
	db := postgrestest.Connect(t, database)
	testenv.Check(t, db.MigrateTo(t.Context(), 8))
	db.MustExec(`INSERT INTO files (id, name, media_type, data) VALUES ('OLD', 'old.bin', 'application/octet-stream', $1)`, old)
	server, h := telegramtest.Start(t), hosttest.Start(t, func(c *host.Config) { c.DatabaseURL = database })
	h.Connect("bot", bot(server, object{"allowed_user_ids": []string{"100"}}))

	sendFile(t, h, server, "OLD", old)
	message := receiveDocument(h, server, "cached")
	db.MustExec(`INSERT INTO files (id, name, media_type, data) VALUES ($1, 'old.bin', 'application/octet-stream', $2)`, message+"-0", old)
	if h.Get("/api/v1/messages/"+message+"/attachments/0").Want(200).Body != string(old) {
		t.Error("an attachment that the release had cached came back changed")
	}

	for _, size := range []int{messages.ChunkSize - 1, messages.ChunkSize, 2*messages.ChunkSize + 1} {
		data, name := testenv.Must(io.ReadAll(noise(size)))(t), strconv.Itoa(size)
		sendFile(t, h, server, h.Post("/api/v1/files?name=a.bin", data).Want(201).Is("size", name).Text("id"), data)
		server.AddFile(name, data)
		path := "/api/v1/messages/" + receiveDocument(h, server, name) + "/attachments/0"
		hosttest.Race(3, func(int) hosttest.Reply {
			reply := h.Get(path)
			if reply.Body != string(data) {
				t.Errorf("an attachment of %d bytes came back changed, with status %d", size, reply.Status)
			}
			return reply
		})
	}

	h.Delete("/api/v1/connections/bot/history?conversation_id=100").Want(204)
	if rows := storedFiles(t, h); rows != 0 {
		t.Errorf("%d rows of files outlived their conversation", rows)
	}
}

func TestAFileIsAttachedOnlyByItsOwnerOrByAReaderOfItsMessage(t *testing.T) {
	t.Parallel()
	server, h := telegramtest.Start(t), hosttest.Start(t)
	h.Connect("bot", bot(server, object{"allowed_user_ids": []string{"100"}}))
	attach := func(by *hosttest.Client, id string) hosttest.Reply {
		return by.Post("/api/v1/connections/bot/messages", object{"conversation_id": "200", "files": []string{id}})
	}
	server.AddFile("theirs", []byte("private"))
	message := receiveDocument(h, server, "theirs")
	h.Get("/api/v1/messages/" + message + "/attachments/0").Want(200)
	attach(h.Client, message+"-0").Fault(400, "invalid_request", "there is no file")

	ada, bob := h.Operator("ada", "admin"), h.Operator("bob", "admin")
	writer := func(operator *hosttest.Client) *hosttest.Client {
		return h.As(operator.Post("/admin/api/tokens", object{"name": "writer", "permissions": []string{"messages:write"}}).Want(201).Text("token"))
	}
	id := ada.Post("/api/v1/files?name=a.txt", "ada's").Want(201).Text("id")
	attach(bob, id).Fault(400, "invalid_request", "there is no file")
	attach(writer(ada), id).Want(202)
	attach(writer(bob), id).Fault(400, "invalid_request", "there is no file")
	attach(bob, id).Want(202)
}

func TestADamagedFileFailsItsMessageAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	server, h := telegramtest.Start(t), hosttest.Start(t)
	h.Connect("bot", bot(server, object{"allowed_user_ids": []string{"100"}}))
	id := h.Post("/api/v1/files?name=a.txt", "a").Want(201).Text("id")
	h.SQL(`UPDATE sealed_chunks SET sealed = sealed || 'x'`)
	queued := h.Post("/api/v1/connections/bot/messages", object{"conversation_id": "100", "files": []string{id}}).Want(202)
	h.WaitFor("/api/v1/outbox/"+queued.Text("id"), "status", "failed").Has("damaged")
	sendFile(t, h, server, h.Post("/api/v1/files?name=a.txt", "b").Want(201).Text("id"), []byte("b"))
	if sent := len(server.Requests("sendDocument")); sent != 1 {
		t.Errorf("%d files were sent", sent)
	}
}

func TestAnUploadThatBreaksOffLeavesNothing(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	conn := testenv.Must(net.Dial("tcp", hosttest.Address(h.URL)))(t)
	defer conn.Close()
	fmt.Fprint(conn, unfinished("/api/v1/files?name=a", "Authorization: Bearer "+hosttest.AdminToken+"\r\n", 2*messages.ChunkSize))
	testenv.Eventually(t, "the file and two chunks are stored", func() bool { return storedFiles(t, h) == 3 })
	conn.Close()
	testenv.Eventually(t, "they are removed", func() bool { return storedFiles(t, h) == 0 })

	h.Post("/api/v1/files?name=a", "").Fault(400, "invalid_request", "empty")
	if rows := storedFiles(t, h); rows != 0 {
		t.Errorf("an empty upload left %d rows", rows)
	}
}

// liveHeap is the lowest of several samples. One sample also counts the garbage that a transfer makes while the collector runs.
func liveHeap() int {
	// This makes the first sample's collection the second, which empties the pools.
	runtime.GC()
	lowest := math.MaxInt
	for range 8 {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		lowest = min(lowest, int(stats.HeapAlloc))
	}
	return lowest
}

// readerFunc lets a test act in the middle of a stream.
type readerFunc func()

func (f readerFunc) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

// This test is not parallel, since it measures the process's heap.
func TestUploadsAndDownloadsDoNotHoldTheFile(t *testing.T) {
	const size, allowed = 40 << 20, 16 << 20
	server, h := telegramtest.Start(t), hosttest.Start(t)
	h.Connect("bot", bot(server, object{"allowed_user_ids": []string{"100"}}))
	before := liveHeap()
	checkHeap := func(during string) {
		if held := liveHeap() - before; held > allowed {
			t.Errorf("%s of %d MiB holds %d MiB", during, size>>20, held>>20)
		}
	}

	upload := testenv.Must(http.NewRequest(http.MethodPost, h.URL+"/api/v1/files?name=a", io.MultiReader(noise(size), readerFunc(func() { checkHeap("an upload") }))))(t)
	upload.Header.Set("Authorization", "Bearer "+hosttest.AdminToken)
	stored, err := http.DefaultClient.Do(upload)
	testenv.Check(t, err)
	var file messages.File
	testenv.Check(t, json.NewDecoder(stored.Body).Decode(&file), stored.Body.Close())

	// The upload becomes the file of a message that was sent, so that the platform need not hold it.
	entry := "/api/v1/outbox/" + h.Post("/api/v1/connections/bot/messages", object{"conversation_id": "100", "text": "a"}).Want(202).Text("id")
	h.WaitFor(entry, "status", "sent")
	h.SQL(`UPDATE outbox SET files = json_build_array(json_build_object('handle', $1::text))`, file.ID)
	download, err := http.DefaultClient.Do(testenv.Must(h.Request(http.MethodGet, entry+"/files/0", nil))(t))
	testenv.Check(t, err)
	defer download.Body.Close()
	checkHeap("a download")
	got, want := sha256.New(), sha256.New()
	testenv.Must(io.Copy(got, download.Body))(t)
	testenv.Must(io.Copy(want, noise(size)))(t)
	if !bytes.Equal(got.Sum(nil), want.Sum(nil)) {
		t.Error("the file came back changed")
	}
}
