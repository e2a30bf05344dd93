package host_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// crowd is a number of clients that each send the start of a request to a host, and stall.
type crowd struct {
	// busy counts those that were refused with 503 and Retry-After, and other those that got any other answer.
	busy, other atomic.Int64
	leave       func()
}

func stall(t *testing.T, h *hosttest.Host, clients int, start string) *crowd {
	var conns []net.Conn
	var reading sync.WaitGroup
	c := &crowd{leave: func() {
		for _, conn := range conns {
			conn.Close()
		}
		reading.Wait()
	}}
	t.Cleanup(c.leave)
	sent := []byte(start)
	for range clients {
		conn := testenv.Must(net.Dial("tcp", hosttest.Address(h.URL)))(t)
		conns = append(conns, conn)
		testenv.Check(t, conn.SetDeadline(time.Now().Add(testenv.Timeout)))
		_, _ = conn.Write(sent) // The host may refuse it before it has all been sent.
		reading.Go(func() {
			response, err := http.ReadResponse(bufio.NewReaderSize(conn, 512), nil)
			if err != nil {
				return
			}
			defer response.Body.Close()
			if response.StatusCode == http.StatusServiceUnavailable && response.Header.Get("Retry-After") != "" {
				c.busy.Add(1)
			} else {
				c.other.Add(1)
			}
		})
	}
	return c
}

func (c *crowd) waitRefused(t *testing.T, clients int64) {
	t.Helper()
	testenv.Eventually(t, "the crowd is answered", func() bool { return c.busy.Load()+c.other.Load() >= clients })
	if c.busy.Load() < clients {
		t.Fatalf("%d were refused as too many, and %d otherwise; want %d as too many", c.busy.Load(), c.other.Load(), clients)
	}
}

// unfinished is a POST of one byte more than it sends.
func unfinished(path, headers string, size int) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: a\r\n%sContent-Length: %d\r\n\r\n%s", path, headers, size+1, strings.Repeat(" ", size))
}

// everyoneElseIsServed comes from the crowd's own address, as it would behind a proxy.
func everyoneElseIsServed(t *testing.T, h *hosttest.Host, id string) {
	t.Helper()
	h.As("").Get("/healthz").Want(200)
	h.As("").Get("/readyz").Want(200)
	h.Operator(id, "viewer").Get("/admin/api/me").Want(200)
	for _, connection := range []string{"hooks", "other"} {
		h.Hook(connection, id, say("c", "ann", "hello")).Want(200)
		body := `{"conversation_id": "c", "sender_id": "ann", "text": "long"}` + strings.Repeat(" ", 900_000)
		h.Signed(id+"-long", body).Post("/hooks/"+connection, body).Want(200)
	}
}

func TestStalledStrangersAreBoundedAndCrowdOutNobody(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(""))
	h.Connect("other", hosttest.WebhookConnection(""))
	for _, c := range []struct {
		name, start   string
		clients, kept int
	}{
		{"large-bodies", unfinished("/hooks/hooks", "", 1_000_000), 100, 64},
		{"small-bodies", unfinished("/hooks/hooks", "", 9000), 1100, 1024},
		{"token-bodies", unfinished("/agent-auth/v1/token", "", 1_000_000), 80, 64},
		{"headers", "POST /hooks/hooks HTTP/1.1\r\nHost: a\r\nX-", 2150, 2048},
		{"silence", "", 2150, 2048},
	} {
		t.Log(c.name)
		strangers := stall(t, h, c.clients, c.start)
		strangers.waitRefused(t, int64(c.clients-c.kept))
		everyoneElseIsServed(t, h, c.name)
		strangers.leave()
	}
	if !strings.Contains(h.Log(), "too many requests are in flight") {
		t.Error("the log does not mention the refusals")
	}
}

func TestOneCallersUploadsAreBoundedAndCrowdOutNobody(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	ann := h.Operator("ann", "editor")
	for _, path := range []string{"/admin/api/connectors", "/admin/api/catalog"} {
		uploads := stall(t, h, 5, unfinished(path, "Authorization: Bearer "+hosttest.AdminToken+"\r\n", 20<<20))
		uploads.waitRefused(t, 2)
		ann.Post("/api/v1/files?name=a", make([]byte, 2<<20)).Want(201)
		h.Get("/admin/api/me").Want(200)
		uploads.leave()
	}
}

func TestRefusedStrangersDoNotThrottleWhoeverSharesTheirAddress(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(""))
	for i := range 20 {
		testenv.Eventually(t, "the stranger is throttled", func() bool {
			return hosttest.Race(20, func(int) hosttest.Reply { return h.As("").Post("/hooks/hooks", "{}") })[429] > 0
		})
		h.Hook("hooks", fmt.Sprint(i), say("c", "ann", "hello")).Want(200)
	}
}

func TestOrdinaryLoadIsNeverRefused(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(""))
	stall(t, h, 70, unfinished("/hooks/hooks", "", 1_000_000)).waitRefused(t, 1)
	for round := range 3 {
		statuses := hosttest.Race(256, func(i int) hosttest.Reply {
			return h.Hook("hooks", fmt.Sprint(round, "-", i), say("c", "ann", "hello"))
		})
		if statuses[200] != 256 {
			t.Fatalf("statuses: %v", statuses)
		}
	}
}
