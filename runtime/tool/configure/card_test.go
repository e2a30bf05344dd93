package configure_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestTheCardSaysWhatChanges(t *testing.T) {
	f := open(t)
	f.Save("made", object{"plugin": "webhook", "enabled": false, "secrets": object{"secret": hosttest.HookSecret},
		"config": object{"allowed_user_ids": []string{"7", "8"}, "scheme": "github", "reply_url": "http://127.0.0.1:1/old-token-1"}}).Want(200)
	turn := f.turn()
	queued := turn.Begin("channel_configure", f.proposal(object{"plugin": "webhook", "enabled": false, "secrets": object{"secret": secret},
		"config": object{"scheme": "github", "reply_url": "http://127.0.0.1:2/new-token-2"}}))
	card := f.Pending()
	var notes []string
	for _, note := range card.Get("notes").Array() {
		notes = append(notes, note.String())
	}
	for _, want := range []string{
		`"allowed_user_ids" loses "7", "8".`, "Nobody will be admitted", `The secret "secret" is replaced.`,
		`"reply_url" changes from "http://127.0.0.1:1/[redacted]" to "http://127.0.0.1:2/[redacted]".`,
	} {
		if !strings.Contains(strings.Join(notes, "\n"), want) {
			t.Errorf("the card does not say %s: %s", want, card)
		}
	}
	f.Decide(true)
	queued().Is("result.status", "QUEUED")
	f.Approved(turn, "channel_configuration", object{"operation": "discover"}).Has("[redacted]").Lacks("old-token")
	if shown := card.Raw + f.Get("/admin/api/audit").Body; strings.Contains(shown, "-token-") {
		t.Errorf("a token is shown: %s", shown)
	}
}
