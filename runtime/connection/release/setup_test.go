package release_test

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/release/releasetest"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

type object = hosttest.Object

const (
	connectors = "/admin/api/connectors"
	feedPath   = connectors + "/feed"
	listed     = `connectors.#(id=="feed").`
)

// fixture is a host with version 1.0.0 of the feed's connector, and its running connection "a".
type fixture struct {
	*hosttest.Host
	t     *testing.T
	feed  *releasetest.Feed
	first hosttest.Reply
	said  []string
}

func start(t *testing.T, options ...func(*host.Config)) *fixture {
	t.Parallel()
	return startWith(t, releasetest.Module("1.0.0"), options...)
}

func startWith(t *testing.T, first []byte, options ...func(*host.Config)) *fixture {
	f := &fixture{t: t, feed: releasetest.StartFeed(t)}
	f.Host = hosttest.Start(t, options...)
	f.first = f.Post(connectors, first).Want(201)
	f.Connect("a", f.feed.Connection())
	return f
}

// neverSteady keeps a release that works in its check, until something fails it.
func neverSteady(c *host.Config) { c.Timeouts.Steady = time.Hour }

func (f *fixture) upload(version string, traits ...string) hosttest.Reply {
	f.t.Helper()
	return f.Post(connectors, releasetest.Module(version, traits...)).Want(201)
}

func (f *fixture) stage(version string, traits ...string) hosttest.Reply {
	f.t.Helper()
	return f.Post(connectors+"?activate=false", releasetest.Module(version, traits...)).Want(201).Is("active", "false")
}

// ask posts a release of a version to "activate", "try" or "abandon".
func (f *fixture) ask(verb string, version hosttest.Reply, more object) hosttest.Reply {
	f.t.Helper()
	body := object{"digest": version.Text("digest")}
	for key, value := range more {
		body[key] = value
	}
	return f.Post(feedPath+"/"+verb, body)
}

// begin runs a request in the background, until its release is being checked. The function waits for the reply.
func (f *fixture) begin(request func() hosttest.Reply) func() hosttest.Reply {
	done := make(chan hosttest.Reply, 1)
	go func() {
		defer close(done)
		done <- request()
	}()
	f.WaitFor(connectors, listed+"release.state", "checking")
	return func() hosttest.Reply { return <-done }
}

func (f *fixture) connection(id string) hosttest.Reply {
	return f.Get("/admin/api/connections/" + id).Want(200)
}

func (f *fixture) state(id string) string {
	return f.Get("/admin/api/connections/" + id + "/state").Want(200).Get("entries.#.[key,value]").Raw
}

// flows pushes a message, and checks that the host then has each message so far once.
func (f *fixture) flows() {
	f.t.Helper()
	text := fmt.Sprint("message ", len(f.said))
	f.said = append(f.said, text)
	f.feed.Push(text)
	f.caughtUp()
}

func (f *fixture) caughtUp() {
	f.t.Helper()
	received := func() []string { return releasetest.Received(f.Client, "feed") }
	testenv.Eventually(f.t, "the last message is stored", func() bool { return slices.Contains(received(), f.said[len(f.said)-1]) })
	if got := received(); !slices.Equal(got, f.said) {
		f.t.Fatalf("stored %q, want %q", got, f.said)
	}
}

func equal(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %s, want %s", what, got, want)
	}
}

var renames = object{"rename": object{"room": "channel", "token": "key"}}
