package web_test

import (
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// repacked returns the path of a module whose manifest has been changed.
func repacked(t *testing.T, wasm []byte, change func(*abi.Manifest)) string {
	t.Helper()
	m, err := pack.Inspect(wasm)
	testenv.Check(t, err)
	change(m)
	packed, err := pack.Pack(wasm, m)
	testenv.Check(t, err)
	return tempFile(t, m.ID+".wasm", packed)
}

func TestUploadConfigureAndTalkOverIRC(t *testing.T) {
	t.Parallel()
	server := irctest.Start(t, irctest.Options{})
	h, b := signedIn(t)
	wasm, err := pack.Build(t.Context(), "../guests/irc")
	testenv.Check(t, err)

	b.Click("Connectors")
	b.Upload("Upload a connector", repacked(t, wasm, func(m *abi.Manifest) { m.ID, m.Name = "team-irc", "Team IRC" }))
	b.See("#outcome", "team-irc 1.0.0 is installed and active")
	b.See("#connector-team-irc", `Exchanges lines of text with the address that you set as "server"`, `"PASS :<secret>"`)
	b.Check("connectors")

	b.ClickIn("#connector-team-irc", "New connection")
	b.Fill("Server", server.Addr)
	b.Fill("Name", "office")
	b.Click("Use TLS")
	b.Fill("Nick", "two words")
	b.Fill("Channels", "#support\n")
	b.Fill("Server password", "a wrong password")
	b.ExpectRefusal(422)
	b.Click("Create connection")
	b.SeeError("Nick", "two words")
	b.Check("new-connection")
	b.Fill("Nick", "bot")
	b.Click("Create connection")

	b.See("#status", "Error", server.Addr+" is a private address")
	b.Check("connection-private")
	b.Click("Allow")
	b.See("#toasts", "is allowed")
	b.See("#status", "password")
	b.Fill("Server password", " "+server.Password+" ")
	b.Click("Save")
	b.See("#status", "Running", "Connected as bot")
	b.See("#log", "password")

	alice := server.Connect(t, "Alice")
	alice.Join("#support")
	alice.Say("#support", "bot: may I come in?")
	b.See("#refused", "alice", "#support")
	b.Check("connection")
	b.Click("Admit")
	b.SeeNo("#refused", "alice")

	b.ClickIn("nav", "Conversations")
	b.See("main", "No conversations yet")
	b.Check("conversations-empty")
	alice.Say("#support", "bot: is the printer fixed?")
	b.See("#conversations", "is the printer fixed?")
	b.Click("#support")
	b.See(".message", "Alice", "is the printer fixed?")
	h.Get("/api/v1/messages?connection=office").Has("is the printer fixed?").Lacks("may I come in")

	b.Fill("Your reply", "Yes, since this morning.")
	b.Press(kb.Enter)
	equal(t, "the reply", alice.NextMessage(), irctest.Message{From: "bot", To: "#support", Text: "Yes, since this morning."})
	b.See(".outgoing", "ann", "Sent")

	// Had the second line been a command, the bot would have left before it said the third.
	b.Fill("Your reply", "One\r\nQUIT :bye\nThree")
	b.Click("Send")
	for _, line := range []string{"One", "QUIT :bye", "Three"} {
		equal(t, "a line of the reply", alice.NextMessage().Text, line)
	}
	b.Check("conversation")

	b.Click("Audit log")
	b.See("#events", "Installed a connector", "Saved a connection")
	b.SeeNo("#events", server.Password)
	b.Check("audit")
}
