package web_test

import (
	"slices"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/release/releasetest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const feedCard = "#connector-feed"

// withFeed opens the Connectors page of a host that has version 1.0.0 of the feed's connector, and its connection "live".
func withFeed(t *testing.T, traits ...string) (*hosttest.Host, *browsertest.Browser, *releasetest.Feed) {
	t.Helper()
	h, b := signedIn(t)
	feed := releasetest.StartFeed(t)
	h.Post("/admin/api/connectors", releasetest.Module("1.0.0", traits...)).Want(201)
	h.Connect("live", feed.Connection())
	b.Open("/connectors")
	return h, b, feed
}

func uploadFeed(t *testing.T, b *browsertest.Browser, version string, traits ...string) {
	t.Helper()
	b.Upload("Upload a connector", tempFile(t, "feed.wasm", releasetest.Module(version, traits...)))
}

// release submits the dialog, and waits for the end of the check, which closes it.
func release(t *testing.T, b *browsertest.Browser, verb string) {
	t.Helper()
	b.ClickIn("#release", verb)
	testenv.Eventually(t, "the dialog closes", func() bool { return b.Eval(`document.querySelector("#release").open`) == "false" })
}

// flows checks that a new message of the feed reaches the host.
func flows(t *testing.T, h *hosttest.Host, feed *releasetest.Feed, text string) {
	t.Helper()
	feed.Push(text)
	testenv.Eventually(t, text+" is stored", func() bool { return slices.Contains(releasetest.Received(h.Client, "feed"), text) })
}

func TestStagingTryingAndPromotingAVersion(t *testing.T) {
	t.Parallel()
	h, b, feed := withFeed(t)
	h.Connect("staging", releasetest.StartFeed(t).Connection())
	versions := func() string { return h.Get("/admin/api/connections").Get("connections.#.version").Raw }

	uploadFeed(t, b, "1.1.0", "panics-in-open")
	b.See("#outcome", "feed 1.1.0 is stored but not active", "was rolled back")
	b.See(feedCard, "1.1.0 was rolled back to 1.0.0", "open is broken")
	b.Check("release-rolled-back")
	b.ClickIn(feedCard, "Remove")
	b.ClickIn("#confirm", "Remove")
	b.See(feedCard+" summary", "1 version")

	b.Click("Only store it, to try or activate later")
	uploadFeed(t, b, "2.0.0", "renamed")
	b.See("#outcome", "feed 2.0.0 is stored but not active")
	rename := func() {
		b.Choose(`The value of "room"`, `Moves to "channel"`)
		b.Choose(`The value of "token"`, `Moves to "key"`)
	}
	try := func() {
		b.ClickIn(feedCard, "Try")
		b.Choose("Connection that tries it", "staging")
		b.See("#release", "The connection staging restarts on 2.0.0", "These go away", `The setting "room"`)
		rename()
		b.Check("release-try")
		release(t, b, "Try")
		b.See(feedCard, "On trial", "Tried by staging")
		equal(t, "versions in the trial", versions(), `["1.0.0","2.0.0"]`)
	}
	try()
	b.Check("release-on-trial")
	b.ClickIn(feedCard, "Abandon")
	b.See("#release", "Abandon feed 2.0.0, and go back to 1.0.0?", "staging restarts on 1.0.0", "staging gets back the state", `"channel" is renamed to "room"`)
	b.Check("release-abandon")
	release(t, b, "Abandon")
	b.SeeNo(feedCard, "On trial")
	equal(t, "versions after the trial", versions(), `["1.0.0","1.0.0"]`)

	try()
	b.ClickIn(feedCard, "Promote")
	b.See("#release", "The connection live restarts on 2.0.0")
	rename()
	release(t, b, "Promote")
	b.See(feedCard+" h2", "feed 2.0.0")
	flows(t, h, feed, "promoted")

	// The way back asks for nothing.
	b.ClickIn(feedCard, "Activate")
	b.See("#release", "This is a way back", "2 connections restart")
	b.SeeNo("#release", "The value of")
	b.Check("release-way-back")
	release(t, b, "Activate")
	b.See(feedCard+" h2", "feed 1.0.0")
	h.Get("/admin/api/connections/live").Is("config.room", "lobby")
	flows(t, h, feed, "rolled back")
}

func TestGoingBackWithAConnectionThatCameLater(t *testing.T) {
	t.Parallel()
	h, b, _ := withFeed(t)
	h.Post("/admin/api/connectors", releasetest.Module("2.0.0", "rewrites")).Want(201).Is("active", "true")
	feed := releasetest.StartFeed(t)
	h.Connect("later", feed.Connection())
	flows(t, h, feed, "on the later version")
	off := feed.Connection()
	off["enabled"] = false
	h.Save("off", off).Want(200)

	b.Open("/connectors")
	b.Click("2 versions")
	b.ClickIn(feedCard, "Activate")
	b.See("#release", "later has no restore point", "so they are not checked")
	b.Click("Reset the state where there is no earlier one")
	b.Check("release-reset-state")
	release(t, b, "Activate")
	b.See("#outcome", "feed 1.0.0 is active", "were not checked", "off")
	b.Check("release-unchecked")
	flows(t, h, feed, "back")
}

func TestNewValuesGoWithARelease(t *testing.T) {
	t.Parallel()
	axe := axeSource(t)
	h, b, feed := withFeed(t)
	uploadFeed(t, b, "2.0.0", "renamed")
	b.See("#outcome", "stored but not active", "live")
	b.UseKeyboard()
	b.ClickIn(feedCard, "Activate")
	b.ExpectRefusal(422)
	b.ClickIn("#release", "Activate")
	b.See("#release [role=alert]", "channel")

	b.Fill("channel", "a room that the feed refuses")
	b.Fill("key", releasetest.Token)
	b.Audit("release-new-values", axe)
	b.ExpectRefusal(409)
	b.ClickIn("#release", "Activate")
	b.See("#release [role=alert]", "rolled back", "403")
	b.Check("release-failed-in-dialog")

	// The secret that was typed is still there.
	b.Fill("channel", "lobby")
	release(t, b, "Activate")
	b.See(feedCard+" h2", "feed 2.0.0")
	flows(t, h, feed, "with new values")
	b.See("#toasts", "feed 2.0.0 is active")
	equal(t, "inputs left in the closed dialog", b.Eval(`document.querySelectorAll("#release input").length`), "0")
}

func TestAStaleReleaseDialogShowsWhatItWouldNowGrant(t *testing.T) {
	t.Parallel()
	h, b, _ := withFeed(t, "provides")
	first := h.Get("/admin/api/connectors").Text(`connectors.#(id=="feed").digest`)
	uploadFeed(t, b, "2.0.0", "provides", "skips-approval")
	b.See("#outcome", "stored but not active", "asks for more")
	b.See(feedCard, "It needed approval", "1 operation")
	b.ClickIn(feedCard, "Activate")
	b.See("#release", "It needed approval")
	release(t, b, "Activate")
	b.See(feedCard+" h2", "feed 2.0.0")

	h.Post("/admin/api/connectors?activate=false", releasetest.Module("3.0.0", "provides", "skips-approval", "third")).Want(201)
	b.See(feedCard, "3.0.0")
	b.ClickIn(feedCard, "Activate")
	b.See("#release", "Activate feed 3.0.0?", "3.0.0 asks for no more access than 2.0.0")
	h.Post("/admin/api/connectors/feed/activate", object{"digest": first}).Want(200)
	b.ExpectRefusal(409)
	b.ClickIn("#release", "Activate")
	b.See("#release", "3.0.0 asks for more access than 1.0.0", "It needed approval", "now compared with 1.0.0")
	b.Check("release-stale")
	h.Get("/admin/api/connections/live").Is("version", "1.0.0")
	release(t, b, "Activate")
	b.See(feedCard+" h2", "feed 3.0.0")
}

func TestViewingAndResettingAConnectionsState(t *testing.T) {
	t.Parallel()
	h, b, feed := withFeed(t)
	flows(t, h, feed, "first")
	h.SQL(`INSERT INTO connection_state SELECT key, convert_to($1::text, 'UTF8'), convert_to($1::text, 'UTF8') FROM connections`, markup)
	b.Open("/connections/live")
	b.See("#capabilities", `The secret "token" goes to `+feed.URL)
	b.Click("State")
	b.See("#state", "cursor", markup)
	b.Check("connection-state")
	equal(t, "elements made from the state", b.Eval(`document.querySelectorAll(".injected").length`), "0")

	h.Post("/admin/api/connectors?activate=false", releasetest.Module("2.0.0")).Want(201)
	h.Operator("vi", "viewer")
	viewer := browsertest.Start(t, h.URL)
	viewer.SignInAt("/connections/live", "vi", hosttest.Password)
	viewer.Click("State")
	viewer.See("#state", "cursor")
	viewer.SeeNo("#state", "Reset")
	viewer.Open("/connectors")
	viewer.See(feedCard, "2.0.0")
	for _, verb := range []string{"Activate", "Try", "Remove"} {
		viewer.SeeNo(feedCard, verb)
	}

	// The name is given to another connection while the question is open.
	b.Click("Reset state")
	b.See("#confirm", "Reset the state of live?")
	b.ExpectRefusals(404)
	h.Delete("/admin/api/connections/live?revision=" + h.Revision()).Want(200)
	h.Connect("live", feed.Connection())
	b.ExpectRefusal(409)
	b.ClickIn("#confirm", "Reset")
	b.See("#confirm [role=alert]", "restarted or replaced")

	h.SQL(`INSERT INTO connection_state SELECT key, 'stuck', '\x01' FROM connections`)
	b.Open("/connections/live")
	b.Click("State")
	b.See("#state", "stuck")
	b.Click("Reset state")
	b.ClickIn("#confirm", "Reset")
	b.See("#toasts", "The state is reset")
	b.SeeNo("#state", "stuck")
	flows(t, h, feed, "after the reset")
}
