package chaos

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAFullDiskRefusesAndLosesNothing(t *testing.T) {
	if (os.Geteuid() != 0 || runtime.GOOS != "linux") && os.Getenv("CI") != "true" {
		t.Skip("mounting a small disk needs root on Linux")
	}
	t.Parallel()
	const size = 128 << 20
	data := t.TempDir()
	r := startReplica(t, data, "", testenv.Program(t, "unshare"), "--mount", "--propagation", "private",
		"sh", "-c", fmt.Sprintf(`mount -t tmpfs -o size=%d tmpfs "$0" && touch "$0/filler" && exec "$@"`, size), data)
	r.Connect("hooks", hosttest.WebhookConnection(""))

	// The file exists only on the small disk, which only that process sees.
	path := filepath.Join("/proc", fmt.Sprint(r.cmd.Process.Pid), "root", data, "filler")
	filler := testenv.Must(os.OpenFile(path, os.O_WRONLY, 0))(t)
	defer filler.Close()
	block := make([]byte, 1<<20)
	for range size / len(block) {
		_, _ = filler.Write(block)
	}
	var acknowledged []string
	hook := func(n int) hosttest.Reply {
		id := fmt.Sprint("m", n)
		reply := r.Hook("hooks", id, object{"conversation_id": "c", "sender_id": "s", "text": id + rand.Text() + rand.Text()})
		if reply.Status == 200 {
			acknowledged = append(acknowledged, id)
		} else {
			reply.Fault(503, "unavailable")
		}
		return reply
	}
	n := 0
	for refused := 0; refused < 20; n++ {
		if n == 5000 {
			t.Fatal("the disk never filled")
		} else if hook(n).Status != 200 {
			refused++
		}
	}

	r.Get("/readyz").Fault(503, "unavailable", "disk is full")
	// doctor's own connection has met no failure, so it must find the cause by itself.
	sockets := testenv.Must(url.Parse(postgres.ClusterURL(data)))(t).Query().Get("host")
	folder := testenv.Must(os.Open(filepath.Join("/proc", fmt.Sprint(r.cmd.Process.Pid), "root", sockets)))(t)
	defer folder.Close()
	findings := host.Doctor(t.Context(), host.Config{DataDir: t.TempDir(), DatabaseURL: fmt.Sprint("postgres://bulkhead@/postgres?host=/proc/self/fd/", folder.Fd())})
	if !slices.Contains(findings, host.Finding{Check: "writes", Status: "failed", Message: postgres.ErrDiskFull.Message}) {
		t.Errorf("doctor found %v", findings)
	}
	testenv.Check(t, filler.Truncate(0))
	// A load balancer sends nothing until this passes.
	r.WaitFor("/readyz", "status", "ready")
	testenv.Eventually(t, "webhooks are accepted again", func() bool { return hook(n).Status == 200 })
	stored := map[string]int{}
	for after, more := "", true; more; {
		page := r.Get("/api/v1/messages?limit=1000&after=" + after).Want(200)
		for _, id := range page.Get("messages.#.message_id").Array() {
			stored[id.String()]++
		}
		after, more = page.Text("next"), page.Get("messages.#").Int() > 0
	}
	for _, id := range acknowledged {
		if stored[id] != 1 {
			t.Errorf("%s is stored %d times", id, stored[id])
		}
	}
}
