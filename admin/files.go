package admin

import (
	"cmp"
	"errors"
	"io"
	"log/slog"
	"mime"
	"net/http"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// transferMemory is what the upload or download of a file counts for: a chunk, and its copy on the way to or from the database.
const transferMemory = 2 * messages.ChunkSize

// fileAPI serves the files that messages carry.
type fileAPI struct {
	connections *supervisor.Supervisor
	outbox      *messages.Outbox
}

func (api fileAPI) routes() []httpRoute {
	return []httpRoute{
		rawRoute("GET /api/v1/messages/:id/attachments/:index", needs(access.MessagesRead), "Download a file of a received message",
			func(r *request) error {
				return sendAttachment(r, api.connections, r.caller, r.intParam("id"), int(r.intParam("index")))
			}),
		rawRoute("GET /api/v1/outbox/:id/files/:index", needs(access.MessagesRead), "Download a file of a sent message", func(r *request) error {
			file, err := api.outbox.SentFile(r.ctx, r.caller, r.intParam("id"), int(r.intParam("index")))
			if err != nil {
				return err
			}
			return sendFile(r, file)
		}),
		jsonRoute("POST /api/v1/files?name", needs(access.MessagesWrite), "Store a file for a message to carry", func(r *request) (messages.File, error) {
			body, err := r.openBody(messages.MaxFile)
			if err == nil {
				err = r.reserve(transferMemory)
			}
			if err != nil {
				return messages.File{}, err
			}
			return api.outbox.AddFile(r.ctx, r.caller, r.query("name"), r.Get("Content-Type"), body)
		}).withBody([]byte{}).withStatus(http.StatusCreated),
	}
}

func sendAttachment(r *request, connections *supervisor.Supervisor, by access.Caller, message int64, index int) error {
	file, err := connections.Attachment(r.ctx, by, message, index)
	if err != nil {
		return err
	}
	return sendFile(r, file)
}

// sendFile makes the browser download the file, since an outside sender or the model may have chosen its content and type.
func sendFile(r *request, file messages.File) error {
	if err := r.reserve(min(transferMemory, 2*int(file.Size))); err != nil {
		return err
	}
	mediaType, _, err := mime.ParseMediaType(file.MediaType)
	if err != nil {
		mediaType = "application/octet-stream"
	}
	r.Set("Content-Type", mediaType)
	r.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": downloadName(file.Name)}))
	return r.SendStream(download{file.Open(r.ctx), r.server.log.With("file", file.ID)}, int(file.Size))
}

// downloadName returns the last part of a sender's file name, without the characters that are invisible or
// change the direction of text. With those, "photo<U+202E>gpj.exe" would show as "photoexe.jpg".
func downloadName(name string) string {
	name = strings.Map(func(r rune) rune {
		// The two joiners are part of Persian words and of emoji.
		if unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) && !unicode.Is(unicode.Join_Control, r) {
			return -1
		}
		return r
	}, name)
	name = name[strings.LastIndexAny(name, `/\`)+1:]
	return cmp.Or(strings.TrimFunc(name, func(r rune) bool { return r == '.' || unicode.IsSpace(r) }), "file")
}

// download logs why a file breaks off. Its response has begun by then, and cannot say so.
type download struct {
	content io.Reader
	log     *slog.Logger
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.content.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		d.log.Warn("a download broke off", "error", err)
	}
	return n, err
}
