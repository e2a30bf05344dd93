package host_test

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const (
	supportHistory  = "/api/v1/connections/support/history?conversation_id=42"
	supportMessages = "/api/v1/connections/support/messages"
)

func deleteConnection(h *hosttest.Host, id string) {
	h.Delete("/admin/api/connections/" + id + "?revision=" + h.Revision()).Want(200)
}

// nameOf returns the name under which the API gives the connection of the message with this text.
func nameOf(h *hosttest.Host, text string) string {
	return h.Get("/api/v1/messages").Text(`messages.#(text=="` + text + `").connection`)
}

func TestAConnectionMadeAgainHasItsOwnHistory(t *testing.T) {
	t.Parallel()
	for name, retire := range map[string]func(*testing.T, *hosttest.Host){
		"deleted": func(_ *testing.T, h *hosttest.Host) { deleteConnection(h, "support") },
		"given another connector": func(t *testing.T, h *hosttest.Host) {
			h.Post("/admin/api/connectors", quiet(t, "other", "")).Want(201)
			h.Connect("support", object{"plugin": "other"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := hosttest.Start(t)
			first := h.OpenBot("support", nil)
			h.Hook("support", "a1", say("42", "ann", "from Ann")).Want(200)
			h.WaitFor(send(h.Client, "support", "42", "to Ann"), "status", "sent")
			read := h.Get("/api/v1/messages").Get("messages.0")
			retire(t, h)
			second := h.OpenBot("support", nil)
			h.Hook("support", "b1", say("42", "bob", "from Bob")).Want(200)

			h.Get(supportHistory).Has("from Bob").Lacks("Ann")
			h.Get(supportHistory+"&q=ann").Is("history.#", "0")
			h.Get("/api/v1/messages?connection=support").Is("messages.#.text", `["from Bob"]`)
			h.Get("/api/v1/conversations?connection=support").Is("conversations.#.last_text", `["from Bob"]`)
			former := nameOf(h, "from Ann")
			h.Get("/api/v1/conversations").Is("conversations.#.last_text", `["from Bob","to Ann"]`, "conversations.#.former_connection", "[false,true]",
				"conversations.1.connection", former, "conversations.1.connection_ref", read.Get("connection_ref").String())
			h.Get("/api/v1/messages?connection="+former).Is("messages.#.text", `["from Ann"]`)
			h.Get("/api/v1/messages/"+read.Get("id").String()+"/trace").Is("message.connection", former, "message.former_connection", "true")
			formerHistory := "/api/v1/connections/" + former + "/history?conversation_id=42"
			h.Get(formerHistory).Is("former_connection", "true", "history.0.out.connection", former).Has("from Ann", "to Ann").Lacks("Bob")

			answer := object{"conversation_id": "42", "text": "for Ann only"}
			h.Post("/api/v1/connections/"+former+"/messages", answer).Fault(409, "connection_disabled", "deleted")
			h.Post("/api/v1/chats", object{"connection": former, "conversation_id": "42"}).Fault(409, "connection_disabled")
			answer["reply_to"] = "a1"
			h.Post(supportMessages, answer).Fault(409, "connection_disabled")
			pinned := h.Get(supportHistory).Text("connection_ref")
			h.Post("/api/v1/connections/"+pinned+"/messages", object{"conversation_id": "42", "text": "to Bob"}).Want(202)
			h.Post(supportMessages, object{"conversation_id": "42", "text": "again", "reply_to": "b1"}).Want(202)
			second.WaitReply("42", "to Bob")
			second.WaitReply("42", "again")
			if got := len(first.Replies("42")); got != 1 {
				t.Errorf("Ann got %d messages, want 1", got)
			}

			h.Delete(formerHistory).Want(204)
			h.Get(supportHistory).Is("history.#", "3")
			h.Get("/api/v1/conversations").Is("conversations.#.connection", `["support"]`)
			if strings.Contains(h.Dump(), "Ann") {
				t.Error("the erased conversation is still in the database")
			}
		})
	}
}

func TestAConnectionMadeAgainHasItsOwnChatsAndBudget(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	h.OpenBot("support", nil).Say("42", "ann", "from Ann")
	turn := h.Claim()
	turn.Finish("noted")
	workspace := func() string {
		chat := h.Post("/api/v1/chats", object{"connection": "support", "conversation_id": "42"}).Want(200).Text("chat_id")
		return h.Runtime.Folders.Default(testenv.Must(session.GetChat(t.Context(), h.Runtime.DB, chat))(t).Owner)
	}
	annsFolder := workspace()
	testenv.Check(t, os.MkdirAll(annsFolder, 0o700))
	h.SQL(`INSERT INTO token_usage VALUES ('support', (now() AT TIME ZONE 'UTC')::date, 1e15, 0) ON CONFLICT (connection, day) DO UPDATE SET input = 1e15`)
	root := h.OpenRoot()
	h.Watch("/api/v1/events")
	h.Say(root, "tell Ann")
	operatorsTurn := h.Claim()
	sending := operatorsTurn.Begin("channel_send", object{"connection_id": "support", "conversation_id": "42", "text": "for Ann only"})
	h.Pending()

	deleteConnection(h, "support")
	second := h.OpenBot("support", nil)
	operatorsTurn.Call("channel_list", object{}).Want(200).Lacks("42")
	h.Decide(true)
	sending().Has("changed since it was approved")
	former := nameOf(h, "from Ann")
	h.Get("/admin/api/usage").Is(`days.#(input_tokens>0)#.connection`, `["`+former+`"]`)

	second.Say("42", "bob", "from Bob")
	turn = h.Claim()
	turn.Lacks("Ann")
	turn.Call("channel_list", object{}).Has("from Bob").Lacks("Ann")
	if workspace() == annsFolder {
		t.Error("both chats have one workspace")
	}
	turn.Finish("noted")
	h.Get("/api/v1/sessions?q=support").Is("sessions.#.connection", `["support","`+former+`"]`)

	// Erasing the present conversation leaves the former one, and its workspace.
	h.Delete(supportHistory).Want(204)
	h.Get("/api/v1/sessions?q=support").Is("sessions.#.connection", `["`+former+`"]`)
	testenv.Must(os.Stat(annsFolder))(t)
	h.Delete("/api/v1/connections/" + former + "/history?conversation_id=42").Want(204)
	if _, err := os.Stat(annsFolder); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the workspace after erasure: %v", err)
	}
}

func TestAnUnusedIDStillReadsItsLastHistory(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.OpenBot("support", nil).Say("42", "ann", "from Ann")
	deleteConnection(h, "support")
	h.Get(supportHistory).Is("former_connection", "true").Has("from Ann")
	h.Get("/api/v1/conversations?connection=support").Is("conversations.#.former_connection", "[true]")
	h.Delete(supportHistory).Want(204)
	h.Get("/api/v1/conversations").Is("conversations.#", "0")
	h.Get("/api/v1/messages").Is("messages.#", "0")
}
