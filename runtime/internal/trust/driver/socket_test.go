package driver

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// socketEvents lists the first events on the socket, with the start of their data.
func socketEvents(p *probe, count int) string {
	var lines []string
	for _, e := range waitCalls[abi.SocketEvent](p, abi.OpSocket, count)[:count] {
		line := fmt.Sprintf("%s %.40s", e.Event, e.Data)
		if e.Error != nil {
			line += " " + e.Error.Code
		}
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return strings.Join(lines, "; ")
}

var oversized = "large" + strings.Repeat(" ", 4<<20)

func TestWebSocket(t *testing.T) {
	conns := make(chan *websocket.Conn, 8)
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			t.Error(err)
			return
		}
		conns <- conn
	})
	p := start(t, setup{config: map[string]any{"ws": "ws" + server.URL[4:]}, scripts: script.Set{
		"open 1":        effects(op(abi.OpSocketOpen, abi.Target{Endpoint: "ws", Path: "/gate", Query: "v=1"})),
		"socket opened": effects(write(`{"op":2,"OP":3}`), write(`{"op":3,"d":{}}`), running),
		"send":          effects(op(abi.OpSocketWrite, abi.SocketWrite{Data: []byte{0xff}, Binary: true})),
	}})
	p.waitFor(abi.Running)
	conn, handshake := <-conns, server.received()[0]
	defer conn.CloseNow() //nolint:errcheck // it is closed already unless the test failed
	equal(t, "handshake", handshake.RequestURI+handshake.Header.Get("Authorization"), "/gate?v=1"+token)
	equal(t, "send", p.Send(t.Context(), abi.Delivery{}, nil).Outcome, Sent)
	identify := fmt.Sprintf(`{"d":{"token":%s},"op":2}`, testenv.Must(json.Marshal(token))(t))
	for _, want := range []string{identify, `{"op":3,"d":{}}`, "\xff"} {
		kind, data, err := conn.Read(t.Context())
		if err != nil || string(data) != want || (kind == websocket.MessageBinary) != (want == "\xff") {
			t.Fatalf("got %v %q, %v; want %q", kind, data, err, want)
		}
	}
	for _, frame := range []string{identify, oversized, "next"} {
		equal(t, "write", conn.Write(t.Context(), websocket.MessageText, []byte(frame)), nil)
	}
	conn.Close(4004, "bad "+token)
	equal(t, "events", socketEvents(p, 5), `opened; message {"d":{"token":"[redacted]"},"op":2}; skipped large too_large; message next; closed unreachable`)
	equal(t, "close code", waitCalls[abi.SocketEvent](p, abi.OpSocket, 5)[4].Code, 4004)
	equal(t, "failures", p.waitFor(abi.Failing).Failures, 1)
}

func TestAGuestClosesItsWebSocketWithACode(t *testing.T) {
	codes := make(chan websocket.StatusCode, 8)
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		if err == nil {
			_, _, err = conn.Read(t.Context())
		}
		codes <- websocket.CloseStatus(err)
	})
	start(t, setup{config: map[string]any{"ws": "ws" + server.URL[4:]}, scripts: script.Set{
		"open 1":        effects(op(abi.OpSocketOpen, abi.Target{Endpoint: "ws"})),
		"socket opened": effects(op(abi.OpSocketClose, abi.SocketClose{Code: 4000})),
	}}).waitFor(abi.Failing)
	equal(t, "code", <-codes, 4000)
}

func TestAWebSocketFollowsNoRedirect(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/next?"+core, http.StatusFound) })
	p := start(t, setup{config: map[string]any{"ws": "ws" + server.URL[4:]}, scripts: script.Set{"open 1": effects(op(abi.OpSocketOpen, abi.Target{Endpoint: "ws"}))}})
	equal(t, "events", socketEvents(p, 1), "closed unreachable")
	equal(t, "requests", len(server.received()), 1)
}

func TestLines(t *testing.T) {
	listener := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	line := func(name string) abi.Call { return op(abi.OpSocketWrite, abi.SocketWrite{Line: name}) }
	p := start(t, setup{config: map[string]any{"lines": listener.Addr().String()}, scripts: script.Set{
		"open 1":             effects(op(abi.OpSocketOpen, abi.Target{Endpoint: "lines"})),
		"socket opened":      effects(line("pass"), line("sasl"), running),
		"socket message bad": {Panic: true},
		"action two":         effects(write("first"), write("say hi\r\nQUIT")),
		"action unknown":     effects(line("other")),
		"action say":         effects(write("say hi")),
	}})
	p.waitFor(abi.Running)
	conn := testenv.Must(listener.Accept())(t)
	defer conn.Close()
	equal(t, "deadline", conn.SetDeadline(time.Now().Add(testenv.Timeout)), nil)
	for _, name := range []string{"two", "unknown", "say"} {
		equal(t, name+" is sent", p.Act(t.Context(), abi.Action{Name: name}).Outcome == Sent, name == "say")
	}
	reader, sasl := bufio.NewReader(conn), base64.StdEncoding.EncodeToString([]byte("sam\x00sam\x00"+token))
	for _, want := range []string{"PASS " + token, "AUTHENTICATE " + sasl, "say hi"} {
		equal(t, "line", testenv.Must(reader.ReadString('\n'))(t), want+"\r\n")
	}
	fmt.Fprint(conn, "PASS ", token, "\r\nbad\n", oversized, "\r\nnext\n", sasl, "\n", token[:20])
	conn.Close()
	equal(t, "events", socketEvents(p, 8), "opened; message PASS [redacted]; message bad; message bad; message bad; "+
		"skipped bad poisoned; skipped large too_large; message next")
	equal(t, "a line with no ending", waitCalls[abi.SocketEvent](p, abi.OpSocket, 10)[9].Event, abi.SocketClosed)
}
