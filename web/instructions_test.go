package web_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestTheControlsPageOffersToGoOnWithoutLostInstructions(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	h.StartModel("openai").Play(modeltest.Say("No refunds."))
	bot := h.OpenBot("desk", object{"auto_reply": true})
	id := bot.Chat("a")
	file := filepath.Join(h.EditChat(id, object{"auto_mode": true}).Text("workspace.workspace"), "INSTRUCTIONS.md")
	testenv.Check(t, os.WriteFile(file, []byte("Never refund."), 0o644))
	bot.Say("a", "uma", "A refund, please.")
	bot.WaitReply("a", "No refunds.")
	testenv.Check(t, os.Remove(file))

	b.Open("/controls?chat=" + id)
	b.See("#modes", "In everyone's turns here")
	b.See("#problem", "Messages here wait", "INSTRUCTIONS.md")
	b.Check("controls-instructions-lost")
	b.Click("Go on without instructions")
	b.SeeNo("#problem", "Messages here wait")
}
