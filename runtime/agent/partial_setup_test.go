package agent_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/discord/discordtest"
	"github.com/bulkhead-host/bulkhead/guests/matrix/matrixtest"
	"github.com/bulkhead-host/bulkhead/guests/slack/slacktest"
	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// dictation is a model whose answers the test writes, piece by piece.
type dictation struct {
	t       *testing.T
	answers chan dictated
}

// dictated is the answer to one request. Its chunks go to the host, and closing it ends the response.
type dictated chan object

func startDictation(t *testing.T, h *hosttest.Host) *dictation {
	d := &dictation{t, make(chan dictated, 16)}
	server := httptest.NewServer(http.HandlerFunc(d.serve))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	h.Put("/admin/api/model", object{"revision": h.Get("/admin/api/model").Text("revision"), "provider": "openai", "base_url": server.URL, "model": "slow"}).Want(200)
	return d
}

func (d *dictation) serve(w http.ResponseWriter, r *http.Request) {
	if _, err := io.Copy(io.Discard, r.Body); err != nil || !strings.HasSuffix(r.URL.Path, "/chat/completions") {
		http.NotFound(w, r)
		return
	}
	answer := make(dictated, 16)
	d.answers <- answer
	w.Header().Set("Content-Type", "text/event-stream")
	for {
		w.(http.Flusher).Flush()
		select {
		case <-r.Context().Done():
			return
		case choice, open := <-answer:
			if !open {
				return
			}
			fmt.Fprintf(w, "data: %s\n\n", testenv.Fixture(json.Marshal(object{"choices": []object{choice}})))
			if choice["finish_reason"] != nil {
				fmt.Fprint(w, "data: [DONE]\n\n")
			}
		}
	}
}

// next waits for the host's next request.
func (d *dictation) next() dictated {
	d.t.Helper()
	testenv.Eventually(d.t, "the model is asked", func() bool { return len(d.answers) > 0 })
	return <-d.answers
}

func (a dictated) write(text string) dictated {
	a <- object{"index": 0, "delta": object{"content": text}}
	return a
}

func (a dictated) end(reason string) {
	a <- object{"index": 0, "delta": object{}, "finish_reason": reason}
	close(a)
}

func (a dictated) call(tool string, arguments object) {
	function := object{"name": tool, "arguments": string(testenv.Fixture(json.Marshal(arguments)))}
	a <- object{"index": 0, "delta": object{"tool_calls": []object{{"index": 0, "id": "call_" + tool, "type": "function", "function": function}}}}
	a.end("tool_calls")
}

// sentences returns numbered sentences of about 45 characters each.
func sentences(from, count int) (text string) {
	for i := range count {
		text += fmt.Sprintf("This is sentence number %d of the long answer. ", from+i)
	}
	return text
}

// shownMessage is a message of the bot's as a group sees it now. Place says what it replies to, and in which thread.
type shownMessage struct{ ID, Markup, Place string }

// groupChat is a group chat on a platform, to which the connection "bot" belongs.
type groupChat struct {
	conversation string
	// ask addresses the bot, and returns the place and id of the message, as the keys of a send that replies to it.
	ask   func(text string) object
	shown func() []shownMessage
}

func connectBot(h *hosttest.Host, plugin, address string, config object, secrets any) {
	config["allowed_user_ids"] = []string{"*"}
	h.Connect("bot", object{"plugin": plugin, "auto_reply": true, "config": config, "secrets": secrets, "allow_private": []string{hosttest.Address(address)}})
}

func telegramGroup(t *testing.T, h *hosttest.Host) groupChat {
	server := telegramtest.Start(t)
	connectBot(h, "telegram", server.URL, object{"api_base": server.URL}, object{"token": server.Token})
	return groupChat{
		conversation: "-100",
		ask: func(text string) object {
			message := server.Message(-100, 7, "@"+telegramtest.Username+" "+text)
			message["entities"] = []object{{"type": "mention", "offset": 0, "length": len(telegramtest.Username) + 1}}
			server.Push("message", message)
			return object{"reply_to": fmt.Sprint(message["message_id"])}
		},
		shown: func() (shown []shownMessage) {
			for _, m := range server.Shown(-100) {
				shown = append(shown, shownMessage{fmt.Sprint(m.MessageID), m.Param("text"), m.Param("reply_parameters")})
			}
			return shown
		},
	}
}

// withMessage adds a message, or applies an edit of one.
func withMessage(shown []shownMessage, m shownMessage) []shownMessage {
	i := slices.IndexFunc(shown, func(earlier shownMessage) bool { return earlier.ID == m.ID })
	if i < 0 {
		return append(shown, m)
	}
	shown[i].Markup = m.Markup
	return shown
}

func withoutMessage(shown []shownMessage, id any) []shownMessage {
	return slices.DeleteFunc(shown, func(m shownMessage) bool { return m.ID == id })
}

func slackGroup(t *testing.T, h *hosttest.Host) groupChat {
	server := slacktest.Start(t)
	connectBot(h, "slack", server.URL, server.Config(), slacktest.Secrets())
	return groupChat{
		conversation: "C1",
		ask: func(text string) object {
			message := server.Message("C1", "U1", "")
			message["text"] = "<@" + slacktest.BotID + "> " + text
			server.Push(slacktest.Event(message))
			return object{"reply_to": message["ts"], "thread_id": message["ts"]}
		},
		shown: func() (shown []shownMessage) {
			for _, m := range server.Sent() {
				shown = withMessage(shown, shownMessage{m.TS, m.Text, m.Thread})
			}
			for _, deletion := range server.Requests("chat.delete") {
				shown = withoutMessage(shown, deletion["ts"])
			}
			return shown
		},
	}
}

func discordGroup(t *testing.T, h *hosttest.Host) groupChat {
	server := discordtest.Start(t)
	connectBot(h, "discord", server.URL, server.Config(), object{"token": discordtest.Token})
	return groupChat{
		conversation: discordtest.Channel,
		ask: func(text string) object {
			message := server.Message(discordtest.Channel, "7", "<@"+discordtest.BotID+"> "+text)
			message["mentions"] = []object{{"id": discordtest.BotID, "username": "mybot"}}
			server.Dispatch("MESSAGE_CREATE", message)
			return object{"reply_to": message["id"]}
		},
		shown: func() (shown []shownMessage) {
			for _, m := range server.Sent() {
				shown = withMessage(shown, shownMessage{ID: m.ID, Markup: m.Content})
			}
			for i, send := range server.Requests("send")[:len(shown)] {
				if reference := send.JSON["message_reference"]; reference != nil {
					shown[i].Place = fmt.Sprint(reference)
				}
			}
			for _, deletion := range server.Requests("delete") {
				shown = withoutMessage(shown, deletion.PathValue("message"))
			}
			return shown
		},
	}
}

func matrixGroup(t *testing.T, h *hosttest.Host) groupChat {
	server := matrixtest.Start(t)
	bot, alice, bob := server.Register(t), server.Register(t), server.Register(t)
	room := alice.CreateRoom(bot, nil)
	bot.Join(room)
	alice.Invite(room, bob)
	bob.Join(room)
	connectBot(h, "matrix", server.URL, object{"homeserver": server.URL}, object{"access_token": bot.Token})
	return groupChat{
		conversation: room,
		ask: func(text string) object {
			return object{"reply_to": alice.Send(room, "m.room.message", object{"msgtype": "m.text", "body": text, "m.mentions": object{"user_ids": []string{bot.ID}}})}
		},
		shown: func() (shown []shownMessage) {
			for _, e := range alice.Timeline(room) {
				relation, _ := e.Content["m.relates_to"].(object)
				if edited, isEdit := e.Content["m.new_content"].(object); isEdit {
					shown = withMessage(shown, shownMessage{ID: relation["event_id"].(string), Markup: edited["formatted_body"].(string)})
				} else if markup, isText := e.Content["formatted_body"].(string); isText && e.Sender == bot.ID {
					shown = withMessage(shown, shownMessage{e.ID, markup, strings.TrimPrefix(fmt.Sprint(relation), "map[]")})
				}
			}
			return shown
		},
	}
}

// privateChats is a Telegram bot with auto_reply, and a model that the test dictates to.
type privateChats struct {
	*hosttest.Host
	t        *testing.T
	telegram *telegramtest.Server
	model    *dictation
}

func startPrivateChats(t *testing.T) *privateChats {
	t.Parallel()
	c := &privateChats{Host: hosttest.Start(t), t: t, telegram: telegramtest.Start(t)}
	c.model = startDictation(t, c.Host)
	connectBot(c.Host, "telegram", c.telegram.URL, object{"api_base": c.telegram.URL}, object{"token": c.telegram.Token})
	return c
}

// save saves the connection with other policies.
func (c *privateChats) save(policies object) {
	c.t.Helper()
	maps.Copy(policies, object{
		"plugin": "telegram", "allow_private": []string{hosttest.Address(c.telegram.URL)},
		"config": object{"api_base": c.telegram.URL, "allowed_user_ids": []string{"*"}},
	})
	c.Connect("bot", policies)
}

func (c *privateChats) chatID(chat int64) string {
	c.t.Helper()
	return c.Post("/api/v1/chats", object{"connection": "bot", "conversation_id": fmt.Sprint(chat)}).Want(200).Text("chat_id")
}

func (c *privateChats) ask(chat int64, text string) dictated {
	c.t.Helper()
	c.telegram.PushText(chat, chat, text)
	return c.model.next()
}

// opening is long enough to be shown early, and partial is how it then shows.
var (
	opening = sentences(1, 6)
	partial = opening + "…"
)

// begin has the start of an answer shown in a chat that has nothing yet.
func (c *privateChats) begin(chat int64) dictated {
	c.t.Helper()
	answer := c.ask(chat, "tell me").write(opening)
	c.waitShown(chat, partial)
	return answer
}

func (c *privateChats) texts(chat int64) (texts []string) {
	for _, m := range c.telegram.Shown(chat) {
		texts = append(texts, m.Text())
	}
	return texts
}

// waitShown waits until a chat has exactly these messages of the bot's.
func (c *privateChats) waitShown(chat int64, want ...string) {
	c.t.Helper()
	var last []string
	defer func() {
		if !slices.Equal(last, want) {
			c.t.Logf("the chat shows %q", last)
		}
	}()
	testenv.Eventually(c.t, fmt.Sprintf("the chat shows %q", want), func() bool {
		last = c.texts(chat)
		return slices.Equal(last, want)
	})
}

// waitEnd is waitShown for a chat that nothing more will happen in.
func (c *privateChats) waitEnd(chat int64, want ...string) {
	c.t.Helper()
	c.waitShown(chat, want...)
	waitNoPartials(c.t, c.Host)
	c.WaitFor("/api/v1/outbox?status=queued", "entries.#", "0")
	c.waitShown(chat, want...)
}

func waitNoPartials(t *testing.T, h *hosttest.Host) {
	t.Helper()
	testenv.Eventually(t, "no partial answer is left", func() bool { return strings.Contains(h.Dump(), "partial_answers []\n") })
}

// outlast returns once an answer that began later has been shown and edited in another chat. By then an earlier one has had its chance.
func (c *privateChats) outlast() {
	c.t.Helper()
	const other = 99
	answer := c.begin(other).write("More. ")
	c.waitShown(other, opening+"More. …")
	answer.end("stop")
}

// requestsFor returns the texts of all sends and edits for a chat, including refused ones.
func (c *privateChats) requestsFor(chat int64) (texts []string) {
	for _, r := range slices.Concat(c.telegram.Requests("sendMessage"), c.telegram.Requests("editMessageText")) {
		if r.Param("chat_id") == fmt.Sprint(chat) {
			texts = append(texts, r.Text())
		}
	}
	return texts
}
