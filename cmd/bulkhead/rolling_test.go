package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestARollingUpgradeFailsNoRequestToAReadyReplica(t *testing.T) {
	t.Parallel()
	newer, database, data := newerBinary(), hosttest.Database(t), [2]string{t.TempDir(), t.TempDir()}
	var replicas [2]atomic.Pointer[process]
	start := func(i int, program string) {
		replicas[i].Store(serveBinary(t, program, data[i], "--database-url", database))
		replicas[i].Load().WaitFor("/readyz", "status", "ready")
	}
	start(0, binary)
	copyBinary(t, data[0]+"/master.key", data[1]+"/master.key")
	replicas[0].Load().Connect("hooks", hosttest.WebhookConnection(""))
	start(1, binary)

	ctx, stop := context.WithTimeout(t.Context(), 3*testenv.Timeout)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer stop()
	var taken atomic.Int64
	sending.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			p := replicas[n%2].Load()
			if ready, _ := p.Try("GET", "/readyz", nil); ready.Status != 200 {
				continue
			}
			if reply := p.Hook("hooks", fmt.Sprint(n), object{"conversation_id": "c", "sender_id": "s", "text": "hello"}); reply.Status != 200 {
				t.Errorf("a ready replica answered %d %s", reply.Status, reply.Body)
			}
			taken.Add(1)
		}
	})
	flows := func() {
		before := taken.Load()
		testenv.Eventually(t, "webhooks flow", func() bool { return taken.Load() > before+20 })
	}
	for i := range replicas {
		flows()
		replicas[i].Load().signal(syscall.SIGTERM)
		start(i, newer)
	}
	flows()
	replicas[0].Load().Get("/admin/api/replicas").Is("replicas.#.version", `["v1.1.0","v1.1.0"]`)
	replicas[0].Load().Get("/admin/api/audit").Has("migration.add")
}
