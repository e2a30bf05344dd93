package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestTheFormAsksAboutConversationsWhenASecretOrAddressChanges(t *testing.T) {
	t.Parallel()
	const hidden = `String(document.getElementById("field-keep_conversations")?.closest(".field").hidden)`
	h, b := signedIn(t)
	h.OpenBot("shop", nil).Say("42", "ann", "Where is my parcel?")
	b.Open("/connections/shop")
	b.Fill("Allowed usernames", "ann")
	equal(t, "the choice is hidden", b.Eval(hidden), "true")

	b.Fill("Signing secret", "whsec_YW5vdGhlciBjb21wYW55J3Mga2V5")
	b.Fill("Reply URL", "http://127.0.0.1:1/second")
	b.Choose("Earlier conversations", "Keep them: it is the same system")
	b.Check("connection-other-system")
	b.Click("Save")
	b.See("#toasts", "Saved")
	h.Get("/api/v1/conversations").Is("conversations.#.former_connection", "[false]")
	equal(t, "the choice is hidden after a save", b.Eval(hidden), "true")

	b.Fill("Signing secret", hosttest.HookSecret)
	b.Fill("Reply URL", "http://127.0.0.1:1/third")
	b.Click("Save")
	b.See("#toasts", "shop~1")
	b.Open("/conversations")
	b.See("#conversations", "Former connection", "Given another system")
	b.Check("conversations-other-system")
}

func TestAnOpenConversationStopsTakingRepliesWhenItsConnectionGoes(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.OpenBot("support", nil).Say("42", "ann", "Where is my parcel?")
	b.Open("/conversations/support?id=42")
	b.See(".bubble", "Where is my parcel?")
	b.Fill("Your reply", "It went to 1 Elm Street.")
	h.Delete("/admin/api/connections/support?revision=" + h.Revision()).Want(200)
	b.See("#former", "Nothing can be sent")
	equal(t, "the box is read-only, and Send is gone",
		b.Eval(`String([document.querySelector("#text").readOnly, !document.querySelector("#reply .primary").checkVisibility()])`), "true,true")
	equal(t, "what was typed", b.Value("Your reply"), "It went to 1 Elm Street.")
	b.See("#former", "was deleted")
	b.Check("conversation-gone")
}
