package admin

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/agent/feed"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// eventAPI streams what changes as server-sent events.
type eventAPI struct{ hub *feed.Hub }

func (api eventAPI) routes() []httpRoute {
	return []httpRoute{
		rawRoute("GET /api/v1/sessions/:id/events", needs(access.SessionsRead),
			"Server-sent entry, run, text and approval events of one session. The header Last-Event-ID resumes a stream", api.stream),
		rawRoute("GET /api/v1/events", needs(access.SessionsRead), `The same for every session that the caller may see, with "change" events that name what to read again`, api.stream),
	}
}

// stream registers the listener as an approver before it responds. The events follow after the handler has returned,
// until the client leaves, loses its access or falls behind, or the server stops.
func (api eventAPI) stream(r *request) error {
	stream, err := api.hub.Open(r.ctx, r.caller, r.param("id"), validText(r.Get("Last-Event-ID")))
	if err != nil {
		return err
	}
	r.Set("Content-Type", "text/event-stream")
	r.Set("X-Accel-Buffering", "no")
	r.Context().SetConnectionClose()
	conn, server := r.Context().Conn(), r.server
	r.Context().SetBodyStreamWriter(func(out *bufio.Writer) {
		defer stream.Close()
		ctx, cancel := context.WithCancel(server.stopping)
		defer cancel()
		defer watchForHangUp(conn, cancel)()
		write := func(text string) error {
			if err := cmp.Or(ctx.Err(), conn.SetWriteDeadline(time.Now().Add(writeTimeout))); err != nil {
				return err
			}
			_, err := out.WriteString(text)
			return cmp.Or(err, out.Flush())
		}
		if write(": open\n\n") != nil {
			return
		}
		if err := stream.Run(ctx, func(m feed.Message) error {
			text, err := formatEvent(m)
			if err != nil {
				return err
			}
			return write(text)
		}); err != nil {
			server.log.Warn("an event stream could not be resumed", "error", err)
		}
	})
	return nil
}

func formatEvent(m feed.Message) (string, error) {
	text := ": alive\n"
	if m.Name != "" {
		data, err := json.Marshal(m.Data)
		if err != nil {
			return "", err
		}
		text = fmt.Sprintf("event: %s\ndata: %s\n", m.Name, data)
	}
	if m.ID != "" {
		text += "id: " + m.ID + "\n"
	}
	return text + "\n", nil
}
