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
