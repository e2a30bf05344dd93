package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// heartbeat is how often a stream is written to and its caller checked again.
const heartbeat = 5 * time.Second

// events writes server-sent events.
type events struct {
	conn net.Conn
	mu   sync.Mutex
	out  *bufio.Writer
}

// send writes one event. id may be empty.
func (e *events) send(name, id string, data any) error {
	encoded, err := json.Marshal(data)
	if err != nil {
		return err
	}
	if id != "" {
		id = "id: " + id + "\n"
	}
	return e.write(fmt.Sprintf("%sevent: %s\ndata: %s\n\n", id, name, encoded))
}

func (e *events) write(text string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.conn.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	if _, err := e.out.WriteString(text); err != nil {
		return err
	}
	return e.out.Flush()
}

// stream answers with server-sent events. produce runs after the handler has
// returned, until the client leaves, its permissions change, or the server stops.
func (r *request) stream(produce func(context.Context, *events)) error {
	r.Set("Content-Type", "text/event-stream")
	r.Set("X-Accel-Buffering", "no")
	r.Context().SetConnectionClose()
	conn, stopping, check, caller := r.Context().Conn(), r.server.stopping, r.credential(), r.caller
	r.Context().SetBodyStreamWriter(func(out *bufio.Writer) {
		e := &events{conn: conn, out: out}
		ctx, cancel := context.WithCancel(stopping)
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

func (e *events) keepAlive(ctx context.Context, caller access.Caller, check func() (access.Caller, error)) {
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

// untilHangUp returns a context for a request that may wait long, which ends if its client
// leaves or the server stops. Watching costs the connection, so a request that will not wait does without.
func (r *request) untilHangUp(mayWait bool) (_ context.Context, stop func()) {
	if !mayWait {
		return r.ctx, func() {}
	}
	r.Context().SetConnectionClose()
	ctx, cancel := context.WithCancel(r.server.stopping)
	unwatch := watchForHangUp(r.Context().Conn(), cancel)
	return ctx, func() {
		unwatch()
		cancel()
	}
}

// watchForHangUp calls left if the client closes its side, which fasthttp does
// not report. It takes over the connection's input, so the response must close it.
func watchForHangUp(conn net.Conn, left func()) (stop func()) {
	var reading sync.WaitGroup
	_ = conn.SetReadDeadline(time.Time{}) // On a closed connection the read ends at once.
	reading.Go(func() {
		_, _ = io.Copy(io.Discard, conn)
		left()
	})
	return func() {
		_ = conn.SetReadDeadline(time.Now())
		reading.Wait()
		_ = conn.SetReadDeadline(time.Time{})
	}
}
