package configure_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestTheChatThatAskedIsToldEachOutcome(t *testing.T) {
	f := open(t)
	wantNotice := func(text string) {
		t.Helper()
		testenv.Eventually(t, "the chat is told: "+text, func() bool {
			return strings.Contains(f.Get("/api/v1/sessions/"+f.root+"/entries").Text(`entries.#(author=="the host").text`), text)
		})
	}
	stale := f.queue(nil)
	f.Save("rival", object{"plugin": "tiny"}).Want(200)
	stale.Finish("")
	wantNotice("`made` was **not saved**, because someone changed")

	f.Post("/api/v1/runs/"+f.queue(nil).ID+"/cancel", nil)
	wantNotice("**not saved**, because the turn that asked for it was stopped")

	f.apply(nil)
	wantNotice("`made` was saved, and it is running")

	f.queue(nil)
	f.Host = f.Restart()
	wantNotice("**not saved**, because the host was stopping")
}

func TestTheChatIsToldOfARequestThatDiedWithItsReplica(t *testing.T) {
	f := open(t)
	entries := "/api/v1/sessions/" + f.root + "/entries"
	const notices, outcome = `entries.#(author=="the host")#|#`, `entries.#(kind=="result").call_outcome`
	turn := f.queue(nil)
	f.Replica().Get(entries).Is(notices, "0", outcome, "queued")

	f.SQL(`UPDATE configuration_requests SET replica = 'dead'`)
	f.Replica().WaitFor(entries, notices, "1").Is(outcome, "not_saved").Has("**not saved**, because the host stopped unexpectedly")
	f.Get("/admin/api/audit").Is(`events.#(action=="connection.request").detail.reason`, "HOST_DIED")
	// A replica that was only frozen must not save it after all.
	turn.Finish("")
	f.outcome("CANCELLED", "HOST_STOPPING")
	f.Get("/admin/api/connections/made").Fault(404, "not_found")

	f.queue(nil)
	f.SQL(`UPDATE configuration_requests SET replica = 'dead', saving = true`)
	f.Replica().WaitFor(entries, outcome, "may_be_saved")
	f.WaitFor(entries, notices, "2").Has("**may not have been saved**")
}
