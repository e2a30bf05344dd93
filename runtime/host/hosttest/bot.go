package hosttest

import (
	"crypto/rand"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Bot is a webhook connection that admits everyone, and the server that its replies reach.
type Bot struct {
	// Client is the host that takes its messages. A test sets it after a restart.
	Client *Client
	ID     string
	edit   Object

	mu      sync.Mutex
	replies []gjson.Result
	taken   map[string]int
}

// Refused makes a bot's server refuse any reply that holds it, for good.
const Refused = "unwelcome"

// RefusingConnection returns a webhook connection whose every send fails.
func (c *Client) RefusingConnection() Object {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGone) }))
	c.t.Cleanup(server.Close)
	return WebhookConnection(server.URL)
}

// OpenBot connects a bot, with any further keys of the connection.
func (c *Client) OpenBot(id string, more Object) *Bot {
	c.t.Helper()
	b := &Bot{Client: c, ID: id, taken: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // What is cut short matches nothing.
		if strings.Contains(string(body), Refused) {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.replies = append(b.replies, gjson.ParseBytes(body))
	}))
	c.t.Cleanup(server.Close)
	b.edit = WebhookConnection(server.URL)
	b.Change(more)
	return b
}

// Change saves the connection with further keys.
func (b *Bot) Change(more Object) {
	b.Client.t.Helper()
	maps.Copy(b.edit, more)
	b.Client.Connect(b.ID, b.edit)
}

// Admit replaces the senders that the connection admits.
func (b *Bot) Admit(senders ...string) {
	b.Client.t.Helper()
	b.edit["config"].(Object)["allowed_user_ids"] = senders
	b.Change(nil)
}

// Send delivers a message with any keys.
func (b *Bot) Send(message Object) {
	b.Client.t.Helper()
	b.Client.Hook(b.ID, rand.Text(), message).Want(http.StatusOK)
}

// Say delivers a text.
func (b *Bot) Say(conversation, sender, text string) {
	b.Client.t.Helper()
	b.Send(Object{"conversation_id": conversation, "sender_id": sender, "text": text})
}

// Answer delivers a decision about a prompt.
func (b *Bot) Answer(conversation, sender, handle string, allow bool) {
	b.Client.t.Helper()
	b.Send(Object{"conversation_id": conversation, "sender_id": sender, "approval": Object{"handle": handle, "allow": allow}})
}

// Replies returns all that has reached a conversation.
func (b *Bot) Replies(conversation string) []gjson.Result {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.replies), func(r gjson.Result) bool { return r.Get("conversation_id").String() != conversation })
}

// WaitReply waits for a conversation's next reply, which must hold the text.
func (b *Bot) WaitReply(conversation, text string) gjson.Result {
	t := b.Client.t
	t.Helper()
	b.mu.Lock()
	index := b.taken[conversation]
	b.taken[conversation]++
	b.mu.Unlock()
	testenv.Eventually(t, conversation+" hears "+text, func() bool { return len(b.Replies(conversation)) > index })
	reply := b.Replies(conversation)[index]
	if !strings.Contains(reply.Get("text").String(), text) {
		t.Fatalf("%s heard %s, want %q", conversation, reply, text)
	}
	return reply
}

// Prompt waits for an approval prompt as a conversation's next reply, and returns its handle.
func (b *Bot) Prompt(conversation string) string {
	b.Client.t.Helper()
	return b.WaitReply(conversation, "Approval needed").Get("prompt").String()
}

// Chat returns the id of a conversation's chat.
func (b *Bot) Chat(conversation string) string {
	b.Client.t.Helper()
	return b.Client.Post("/api/v1/chats", Object{"connection": b.ID, "conversation_id": conversation}).Want(http.StatusOK).Text("chat_id")
}

// LinkAdmin adds an admin, and links the sender with the same name to them.
func (b *Bot) LinkAdmin(name string) *Client {
	b.Client.t.Helper()
	b.Change(Object{"sender_links": true})
	admin := b.Client.Operator(name, "admin")
	b.Say("links", name, "/link "+admin.Post("/admin/api/me/link-code", nil).Want(http.StatusOK).Text("code"))
	b.WaitReply("links", "now linked")
	return admin
}
