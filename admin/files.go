package admin

import (
	"mime"
	"net/http"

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
			func(r *request) error { return sendAttachment(r, api.connections, r.caller, r.intParam("id")) }),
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
			return api.outbox.AddFile(r.ctx, r.query("name"), r.Get("Content-Type"), body)
		}).withBody([]byte{}).withStatus(http.StatusCreated),
	}
}

func sendAttachment(r *request, connections *supervisor.Supervisor, by access.Caller, message int64) error {
	file, err := connections.Attachment(r.ctx, by, message, int(r.intParam("index")))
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
	r.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": file.Name}))
	return r.SendStream(file.Open(r.ctx), int(file.Size))
}
