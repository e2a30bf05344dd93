package configure_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestTheCardKeepsWhatDoesNotChangeApart(t *testing.T) {
	f := open(t)
	f.Save("made", object{"plugin": "webhook", "enabled": false, "chat_approvals": true, "secrets": object{"secret": hosttest.HookSecret},
		"config": object{"allowed_user_ids": []string{"*"}, "reply_url": "http://127.0.0.1:1"}}).Want(200)
	turn := f.turn()
	notesOf := func(edit object) string {
		edit["plugin"], edit["enabled"] = "webhook", false
		ended := turn.Begin("channel_configure", f.proposal(edit))
		var notes []string
		for _, note := range f.Decide(false).Get("notes").Array() {
			notes = append(notes, note.String())
		}
		ended()
		return strings.Join(notes, "\n")
	}
	const want = `Changes the connection made.
Nobody will be admitted, so no message will be stored.
"allowed_user_ids" loses "*".
Unchanged: the secret "secret"; where it connects, and where its secrets go; every admitted sender may approve tool calls in their own chat.`
	if got := notesOf(object{"config": object{"reply_url": "http://127.0.0.1:1"}}); got != want {
		t.Errorf("the card says:\n%s", got)
	}

	moved := object{"config": object{"allowed_user_ids": []string{"*"}, "reply_url": "http://127.0.0.1:2"}, "secrets": object{"secret": hosttest.HookSecret}, "keep_conversations": false}
	changes, unchanged, _ := strings.Cut(notesOf(moved), "Unchanged:")
	if !strings.Contains(changes, "Sends POST requests to http://127.0.0.1:2") || !strings.Contains(changes, "starts other conversations") ||
		!strings.Contains(unchanged, "everyone who can reach the bot") || strings.Contains(unchanged, "where it connects") {
		t.Errorf("the card says:\n%s\nand as unchanged: %s", changes, unchanged)
	}
}
