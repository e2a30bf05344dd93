package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/release/releasetest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// traffic keeps messages flowing through two replicas: pushed to the feed, posted as webhooks, and sent as replies.
type traffic struct {
	t        *testing.T
	feed     *releasetest.Feed
	replicas [2]atomic.Pointer[process]
	// rounds counts the times that one message has gone each way.
	rounds atomic.Int64
}

// insist repeats a request on alternate replicas until one accepts it, as a platform does.
func (tr *traffic) insist(n int64, path string, body any) {
	for deadline := time.Now().Add(2 * testenv.Timeout); time.Now().Before(deadline); n++ {
		client := tr.replicas[n%2].Load().With("Idempotency-Key", fmt.Sprint("round-", tr.rounds.Load()))
		if reply, err := client.Try("POST", path, body); err == nil && reply.Status/100 == 2 {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
	tr.t.Errorf("no replica accepted %v", body)
}

func (tr *traffic) run(ctx context.Context) {
	for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil && !tr.t.Failed(); <-tick {
		n := tr.rounds.Load()
		tr.feed.Push(fmt.Sprint(n))
		tr.insist(n, "/hooks/a", fmt.Sprint(n))
		tr.insist(n, "/api/v1/connections/a/messages", object{"conversation_id": "feed", "text": fmt.Sprint(n)})
		tr.rounds.Add(1)
	}
}

// flows waits until new messages have come through the feed and gone out to it.
func (tr *traffic) flows() {
	tr.t.Helper()
	wanted := int(tr.rounds.Load()) + 5
	testenv.Eventually(tr.t, "messages flow", func() bool {
		return len(tr.feed.Sent()) >= wanted && len(releasetest.Received(tr.replicas[0].Load().Client, "feed")) >= wanted
	})
}

func TestReleasesUnderTrafficLoseAndDoubleNothing(t *testing.T) {
	t.Parallel()
	database, data := hosttest.Database(t), [2]string{t.TempDir(), t.TempDir()}
	tr := &traffic{t: t, feed: releasetest.StartFeed(t)}
	start := func(i int) {
		tr.replicas[i].Store(serve(t, data[i], "--database-url", database))
		tr.replicas[i].Load().WaitFor("/readyz", "status", "ready")
	}
	first := func() *process { return tr.replicas[0].Load() }
	start(0)
	copyBinary(t, data[0]+"/master.key", data[1]+"/master.key")
	start(1)
	run(t, true, first().env(), "connector", "upload", feedFile(t, "1"))
	first().Connect("a", tr.feed.Connection())
	for version, trait := range map[string]string{"2": "panics-on-a-message", "3": "renamed", "4": "rewrites"} {
		run(t, true, first().env(), "connector", "upload", feedFile(t, version, trait), "--no-activate")
	}

	ctx, stop := context.WithTimeout(t.Context(), 6*testenv.Timeout)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer stop()
	sending.Go(func() { tr.run(ctx) })

	db := testenv.Must(sqlx.Open("postgres", database))(t)
	defer db.Close()
	// With kill, activate kills the replica that runs the connection, and that was asked for the release, once the release has begun.
	activate := func(kill bool, version, verdict, after string, flags ...string) {
		t.Helper()
		tr.flows()
		var holder, earlier int
		// A replica that has just come back may be taking the connection over.
		testenv.Eventually(t, "a replica has the connection", func() bool {
			return db.Get(&holder, `SELECT (split_part(name, ':', -1) <> split_part($1, ':', -1))::int FROM leases JOIN replicas ON id = holder`, first().URL) == nil
		})
		testenv.Check(t, db.Get(&earlier, `SELECT coalesce(max(id), 0) FROM releases`))
		release := func() (state string) {
			testenv.Check(t, db.Get(&state, `SELECT coalesce(max(state), '') FROM releases WHERE id > $1`, earlier))
			return state
		}
		cmd := command(binary, tr.replicas[holder].Load().env(), append([]string{"connector", "activate", "feed", version, "--timeout", "3m"}, flags...)...)
		testenv.Check(t, cmd.Start())
		testenv.Eventually(t, "the release begins", func() bool { return release() != "" })
		if kill {
			tr.replicas[holder].Load().signal(syscall.SIGKILL)
			t.Logf("replica %d was killed while the release of %s was %s", holder, version, release())
		}
		if err := cmd.Wait(); !kill && (err == nil) != (verdict == "kept") {
			t.Errorf("activating %s: %v", version, err)
		}
		testenv.Eventually(t, "the release has a verdict", func() bool { return release() != "checking" })
		if kill {
			start(holder)
		}
		first().Get("/admin/api/connectors").Is(`connectors.#(id=="feed").[release.state,version]`, fmt.Sprintf("[%q,%q]", verdict, after))
	}
	activate(false, "2", "rolled_back", "1")
	activate(true, "2", "rolled_back", "1")
	activate(true, "3", "kept", "3", "--rename", "room=channel", "--rename", "token=key")
	activate(false, "1", "kept", "1")
	activate(false, "4", "kept", "4")
	activate(true, "1", "kept", "1")
	tr.flows()
	stop()
	sending.Wait()

	var want []string
	for n := range tr.rounds.Load() {
		want = append(want, fmt.Sprint(n))
	}
	t.Logf("%d messages went each way", len(want))
	for way, read := range map[string]func() []string{
		"polled":   func() []string { return releasetest.Received(first().Client, "feed") },
		"webhooks": func() []string { return releasetest.Received(first().Client, "hooks") },
		"sent":     tr.feed.Sent,
	} {
		testenv.Eventually(t, "the last message is through: "+way, func() bool { return slices.Contains(read(), want[len(want)-1]) })
		if got := read(); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want each of 0 to %d once", way, got, len(want)-1)
		}
	}
}
