package admin

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
	"github.com/bulkhead-host/bulkhead/runtime/tool/configure"
)

// eventAPI streams what changes as server-sent events.
type eventAPI struct {
	agent   *agent.Agent
	notices notifier
}

// notifier calls fn after each change on a topic, on any replica, until cancel is called.
type notifier interface {
	Subscribe(topic string, fn func(payload string)) (cancel func())
}

func (api eventAPI) routes() []httpRoute {
	return []httpRoute{
		rawRoute("GET /api/v1/sessions/:id/events", needs(access.SessionsRead), "Server-sent entry, run, text and approval events of one session", api.sessionEvents),
		rawRoute("GET /api/v1/events", needs(access.SessionsRead), `The same for every session that the caller may see, with "change" events that name what to read again`, api.sessionEvents),
	}
}

// sessionEvents registers the listener as an approver before it responds.
func (api eventAPI) sessionEvents(r *request) error {
	caller, session := r.caller, r.param("id")
	feed, err := api.agent.Watch(r.ctx, caller, session)
	if err != nil {
		return err
	}
	return r.stream(func(ctx context.Context, e *eventWriter) {
		ctx, cancel := context.WithCancel(ctx)
		var following sync.WaitGroup
		defer following.Wait()
		defer cancel()
		defer feed.Close()
		if session == "" {
			following.Go(func() { api.followChanges(ctx, caller, e) })
		}
		feed.Run(ctx, e.send)
	})
}

// topicPermissions lists the topics that a page can follow, with the permission that each needs.
var topicPermissions = map[string]access.Permission{
	registry.Topic:         access.ConnectorsRead,
	catalog.Topic:          access.ConnectionsRead,
	supervisor.StatusTopic: access.ConnectionsRead,
	supervisor.LogTopic:    access.ConnectionsRead,
	messages.RefusedTopic:  access.ConnectionsRead,
	messages.InboxTopic:    access.MessagesRead,
	messages.OutboxTopic:   access.MessagesRead,
	route.Topic:            access.ClientsRead,
	business.Topic:         access.ClientsRead,
	session.Topic:          access.SessionsRead,
	session.RunTopic:       access.SessionsRead,
	session.ChatTopic:      access.SessionsRead,
	workspace.ServiceTopic: access.SessionsRead,
	approval.Topic:         access.SessionsRead,
	configure.Topic:        access.ConnectionsRead,
	settings.Topic:         access.SystemRead,
}

// followChanges sends each topic at most a few times a second, however busy it is.
func (api eventAPI) followChanges(ctx context.Context, caller access.Caller, e *eventWriter) {
	const pace = 150 * time.Millisecond
	var changed sync.Map
	for topic, permission := range topicPermissions {
		if caller.Can(permission) {
			// Send a first event for each topic, to cover changes made before the subscription.
			changed.Store(topic, true)
			defer api.notices.Subscribe(topic, func(string) { changed.Store(topic, true) })()
		}
	}
	for tick := time.Tick(pace); ctx.Err() == nil; <-tick {
		for topic := range topicPermissions {
			if _, due := changed.LoadAndDelete(topic); due && e.send("change", topic) != nil {
				return
			}
		}
	}
}

// heartbeat is how often a stream is written to and its caller checked again.
const heartbeat = 5 * time.Second

// eventWriter writes server-sent events.
type eventWriter struct {
	// Nothing is written once ctx has ended.
	ctx  context.Context
	conn net.Conn
	mu   sync.Mutex
	out  *bufio.Writer
}

func (e *eventWriter) send(name string, data any) error {
	encoded, err := json.Marshal(data)
	if err != nil {
		return err
	}
	return e.write(fmt.Sprintf("event: %s\ndata: %s\n\n", name, encoded))
}

func (e *eventWriter) write(text string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := cmp.Or(e.ctx.Err(), e.conn.SetWriteDeadline(time.Now().Add(writeTimeout))); err != nil {
		return err
	}
	if _, err := e.out.WriteString(text); err != nil {
		return err
	}
	return e.out.Flush()
}

// stream answers with server-sent events. produce runs after the handler has
// returned, until the client leaves, its permissions change, or the server stops.
func (r *request) stream(produce func(context.Context, *eventWriter)) error {
	r.Set("Content-Type", "text/event-stream")
	r.Set("X-Accel-Buffering", "no")
	r.Context().SetConnectionClose()
	conn, server, check, caller := r.Context().Conn(), r.server, r.credential(), r.caller
	r.Context().SetBodyStreamWriter(func(out *bufio.Writer) {
		ctx, cancel := server.operators.WhileUnchanged(server.stopping, caller)
		e := &eventWriter{ctx: ctx, conn: conn, out: out}
		var watching sync.WaitGroup
		defer watching.Wait()
		defer cancel()
		defer watchForHangUp(conn, cancel)()
		if e.write(": open\n\n") != nil {
			cancel()
		}
		watching.Go(func() {
			defer cancel()
			e.keepAlive(ctx, caller, check)
		})
		produce(ctx, e)
	})
	return nil
}

func (e *eventWriter) keepAlive(ctx context.Context, caller access.Caller, check func() (access.Caller, error)) {
	for tick := time.Tick(heartbeat); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		now, err := check()
		if fault.Code(err) != "" || err == nil && now.Role != caller.Role || e.write(": alive\n\n") != nil {
			return
		}
	}
}
