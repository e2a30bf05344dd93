package host_test

import (
	"bytes"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// lossyProxy stands before a database. Once armed, it lets one write commit and then hangs up in place of the answer.
type lossyProxy struct {
	// request is in what the client sends for that write, and tag is how the server names it, before the count of rows.
	request, tag string
	armed        atomic.Bool
}

func (p *lossyProxy) start(t *testing.T) *hosttest.Host {
	database, listener := testenv.Must(url.Parse(postgrestest.URL(t)))(t), testenv.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	var relays sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		relays.Wait()
	})
	relays.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("unix", database.Query().Get("host")+"/.s.PGSQL.5432")
			if err != nil {
				t.Error(err)
				client.Close()
				return
			}
			var asked atomic.Bool
			relays.Go(func() {
				relay(client, server, func(data []byte) bool {
					asked.CompareAndSwap(false, bytes.Contains(data, []byte(p.request)))
					return true
				})
			})
			relays.Go(func() { relay(server, client, p.answers(&asked)) })
		}
	})
	return hosttest.Start(t, func(c *host.Config) {
		c.DatabaseURL = "postgres://bulkhead@" + listener.Addr().String() + database.Path + "?sslmode=disable"
	})
}

func (p *lossyProxy) answers(asked *atomic.Bool) func([]byte) bool {
	const outsideTransaction = "Z\x00\x00\x00\x05I"
	wrote := false
	return func(data []byte) bool {
		if bytes.Contains(data, []byte(p.tag)) && asked.Swap(false) {
			wrote = bytes.Contains(data, []byte(p.tag+" 1\x00"))
		}
		if !bytes.HasSuffix(data, []byte(outsideTransaction)) {
			return true
		}
		lose := wrote && p.armed.Swap(false)
		wrote = false
		return !lose
	}
}

func relay(from, to net.Conn, pass func([]byte) bool) {
	defer from.Close()
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil || !pass(buffer[:n]) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func TestAWriteWhoseAnswerIsLostCountsOnce(t *testing.T) {
	t.Parallel()
	for name, proxy := range map[string]*lossyProxy{
		"the claim of a lease":    {request: "epoch = epoch + 1", tag: "UPDATE"},
		"messages without any id": {request: "said twice", tag: "INSERT 0"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := proxy.start(t)
			message := abi.Message{ConversationID: "c", SenderID: "ann", Text: "said twice"}
			h.Post("/admin/api/connectors", emitting(t, "talker", message, message)).Want(201)
			proxy.armed.Store(true)
			h.Connect("talker", object{"plugin": "talker", "config": object{"allowed_user_ids": []string{"ann"}}})
			if proxy.armed.Load() {
				t.Fatal("no answer was lost")
			}
			equal(t, "stored", strs(h.Get("/api/v1/messages").Get("messages.#.text")), "said twice", "said twice")
		})
	}
}
