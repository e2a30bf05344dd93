package agent_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestALongAnswerAppearsAsItIsWrittenAndEndsAsAPlainSendWould(t *testing.T) {
	for name, test := range map[string]struct {
		join func(*testing.T, *hosttest.Host) groupChat
		// sentences is how many overflow one message.
		sentences int
	}{"telegram": {telegramGroup, 100}, "slack": {slackGroup, 100}, "discord": {discordGroup, 50}, "matrix": {matrixGroup, 330}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := hosttest.Start(t)
			model, chat := startDictation(t, h), test.join(t, h)
			send := chat.ask("tell me")
			answer, whole := model.next(), ""
			write := func(text, shows string, messages int) {
				t.Helper()
				answer.write(text)
				whole += text
				testenv.Eventually(t, "the chat shows "+shows, func() bool {
					shown := chat.shown()
					return len(shown) == messages && strings.Contains(shown[messages-1].Markup, shows) && strings.Contains(shown[messages-1].Markup, "…")
				})
			}
			write(opening+"It is **unfinished bold and https://exam", "unfinished bold and", 1)
			if shown := chat.shown()[0]; strings.Contains(shown.Markup, "exam") || shown.Place == "" {
				t.Errorf("it has half an address, or replies to nothing: %+v", shown)
			}
			write("ple.com**\n\n```go\nopenFence() \n", "openFence", 1)
			write("```\n\n"+sentences(7, test.sentences)+"Overflowed. ", "Overflowed", 2)
			h.Get("/api/v1/connections/bot/history?conversation_id="+chat.conversation).Is("history.#", "1")
			early := chat.shown()

			rest := sentences(1000, test.sentences) + "The *end*."
			answer.write(rest).end("stop")
			history := h.WaitFor("/api/v1/connections/bot/history?conversation_id="+chat.conversation, "history.0.out.status", "sent")
			history.Is("history.#", "2", "history.0.out.text", whole+rest, "history.0.out.message_ids.0", early[0].ID, "history.0.out.message_ids.1", early[1].ID)
			waitNoPartials(t, h)
			h.Get("/api/v1/outbox?status=sent&q=sentence").Is("entries.#", "1")
			h.Get("/api/v1/messages/"+history.Text("history.1.id")+"/trace").Is("entries.#.kind", `["message","answer"]`, "replies.#", "1")

			parts := int(history.Get("history.0.out.message_ids.#").Int())
			maps.Copy(send, object{"conversation_id": chat.conversation, "text": whole + rest})
			h.Post("/api/v1/connections/bot/messages", send).Want(202)
			h.WaitFor("/api/v1/connections/bot/history?conversation_id="+chat.conversation, "history.#.out.status", `["sent","sent"]`)
			testenv.Eventually(t, "the plain send shows", func() bool { return len(chat.shown()) >= 2*parts })
			shown := chat.shown()
			if parts < 3 || !slices.EqualFunc(shown[:parts], shown[parts:], func(a, b shownMessage) bool { return a.Markup == b.Markup && a.Place == b.Place }) {
				t.Errorf("the answer's %d parts and a plain send differ: %+v", parts, shown)
			}
		})
	}
}

func TestAShortOrQuickAnswerIsOneSend(t *testing.T) {
	c := startPrivateChats(t)
	c.ask(1, "quickly").write(opening).write("Done.").end("stop")
	slow := c.ask(2, "briefly").write("A few slow words. ")
	c.outlast()
	slow.write("Done.").end("stop")
	for chat, want := range map[int64]string{1: opening + "Done.", 2: "A few slow words. Done."} {
		c.waitEnd(chat, want)
		if requests := c.requestsFor(chat); len(requests) != 1 {
			t.Errorf("the chat was sent %q", requests)
		}
	}
}

func TestAScriptWithoutSpacesAppearsEarlyToo(t *testing.T) {
	c := startPrivateChats(t)
	text := strings.Repeat("这是很长的回答", 12)
	answer := c.ask(1, "请讲").write(text + "Bulk")
	c.waitShown(1, text+" …")
	answer.write("head").end("stop")
	c.waitEnd(1, text+"Bulkhead")
}

func TestEditsKeepToTheLatestTextAndWaitWhenTheyAreToldTo(t *testing.T) {
	c := startPrivateChats(t)
	answer := c.begin(1)
	c.telegram.Fail("editMessageText", telegramtest.Failure{Code: 429, Description: "Too Many Requests: retry after 3", RetryAfter: 3})
	beforeRefusal := time.Now()
	answer.write("One. ")
	testenv.Eventually(t, "an edit is refused", func() bool { return len(c.requestsFor(1)) == 2 })
	for range 100 {
		answer.write("More. ")
	}
	answer.write("Done.").end("stop")
	c.waitEnd(1, opening+"One. "+strings.Repeat("More. ", 100)+"Done.")
	if requests, waited := c.requestsFor(1), time.Since(beforeRefusal); len(requests) > 4 || len(c.telegram.Sent()) != 1 || waited < 3*time.Second {
		t.Errorf("after %s the chat had been sent %q", waited, requests)
	}
}

func TestTextBeforeAToolCallLeavesTheChat(t *testing.T) {
	c := startPrivateChats(t)
	c.begin(1).call("channel_send", object{"text": "Working on it"})
	answer := c.model.next()
	c.waitShown(1, "Working on it")
	answer.write(sentences(7, 6))
	c.waitShown(1, "Working on it", sentences(7, 6)+"…")
	answer.write("Done.").end("stop")
	c.waitEnd(1, "Working on it", sentences(7, 6)+"Done.")

	// An answer that repeats what was sent is dropped, along with what showed of it.
	c.ask(2, "twice").call("channel_send", object{"text": opening + "Done."})
	answer = c.model.next().write(opening)
	c.waitShown(2, opening+"Done.", partial)
	answer.write("Done.").end("stop")
	c.waitEnd(2, opening+"Done.")
}

func TestAnApprovalIsAskedForInTheChatAfterTextHasShown(t *testing.T) {
	c := startPrivateChats(t)
	c.save(object{"auto_reply": true, "chat_approvals": true})
	c.EditChat(c.chatID(1), object{"bash": true}).Want(200)
	c.begin(1).call("write_file", object{"path": "notes.txt", "content": "Be brief."})
	testenv.Eventually(t, "only the prompt shows", func() bool {
		shown := c.telegram.Shown(1)
		return len(shown) == 1 && len(shown[0].Buttons()) == 2
	})
	c.telegram.Tap(c.telegram.Shown(1)[0], 1, "Approve")
	c.model.next().write("Written.").end("stop")
	testenv.Eventually(t, "the answer follows", func() bool { return slices.Contains(c.texts(1), "Written.") })
}

func TestAnAnswerThatDoesNotComeLeavesNoHalfBehind(t *testing.T) {
	const cutOff = "\n\n(My answer was cut off at its length limit.)"
	for name, test := range map[string]func(*privateChats, dictated){
		"the attempt breaks off": func(c *privateChats, answer dictated) {
			close(answer)
			answer = c.model.next().write(sentences(7, 6))
			c.waitShown(1, sentences(7, 6)+"…")
			answer.write("Done.").end("stop")
			c.waitEnd(1, sentences(7, 6)+"Done.")
		},
		"the provider refuses": func(c *privateChats, answer dictated) {
			answer.end("content_filter")
			c.waitEnd(1, "The model declined to answer this.")
		},
		"it reaches its length limit": func(c *privateChats, answer dictated) {
			answer.write("And").end("length")
			c.waitEnd(1, opening+"And"+cutOff)
		},
		"the sender stops it": func(c *privateChats, _ dictated) {
			c.telegram.PushText(1, 1, "/stop")
			c.waitEnd(1, "Stopped.")
		},
		"the agent is paused": func(c *privateChats, _ dictated) {
			c.EditChat(c.chatID(1), object{"paused": true}).Want(200)
			c.waitEnd(1)
		},
		"the conversation is erased": func(c *privateChats, _ dictated) {
			c.Delete("/api/v1/connections/bot/history?conversation_id=1").Want(204)
			c.waitEnd(1)
		},
		"auto_reply is switched off": func(c *privateChats, answer dictated) {
			c.save(object{"auto_reply": false})
			c.waitShown(1)
			answer.write("Done.").end("stop")
			c.WaitFor("/api/v1/connections/bot/conversation?conversation_id=1", "drafts.#", "1")
			c.waitEnd(1)
		},
		"the host restarts": func(c *privateChats, _ dictated) {
			c.Host = c.Restart()
			c.model.next().write("A second try.").end("stop")
			c.waitEnd(1, "A second try.")
		},
		"the host cannot store the run's end": func(c *privateChats, answer dictated) {
			c.SQL(`ALTER TABLE runs ADD CHECK (status <> 'succeeded' OR attempt > 1)`)
			answer.write("Done.").end("stop")
			c.model.next().write("A second try.").end("stop")
			c.waitEnd(1, "A second try.")
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := startPrivateChats(t)
			test(c, c.begin(1))
		})
	}
}

func TestAFallbacksAnswerReplacesWhatTheFirstModelWrote(t *testing.T) {
	c := startPrivateChats(t)
	c.AddModel("spare", nil).Play(modeltest.Say("From the spare."))
	c.EditModel("default", object{"fallback": "spare"}).Want(200)
	c.begin(1).end("an_unknown_reason")
	c.waitEnd(1, "From the spare.")
}

func TestTheWholeAnswerArrivesOnceWhateverBecomesOfAnEdit(t *testing.T) {
	refused, lost := telegramtest.Failure{Code: 400, Description: "Bad Request: message can't be edited"}, telegramtest.Failure{Drop: true}
	timedOut := telegramtest.Failure{Code: 504, Description: "Gateway Timeout"}
	for name, test := range map[string]struct {
		// midway is for an edit while the answer is written, and last for those with the whole answer.
		midway, last []telegramtest.Failure
		sends        int
	}{
		"an early edit is refused":          {midway: []telegramtest.Failure{refused}, sends: 2},
		"an early edit gets no answer":      {midway: []telegramtest.Failure{lost}, sends: 2},
		"the last edit is refused":          {last: []telegramtest.Failure{refused}, sends: 2},
		"its repeat is not modified":        {last: []telegramtest.Failure{lost}, sends: 1},
		"the last edit never has an answer": {last: []telegramtest.Failure{timedOut, timedOut, timedOut}, sends: 2},
	} {
		t.Run(name, func(t *testing.T) {
			c := startPrivateChats(t)
			answer, whole := c.begin(1), opening+"Done."
			if c.telegram.Fail("editMessageText", slices.Concat(test.midway, test.last)...); test.midway != nil {
				answer.write("More. ")
				whole = opening + "More. Done."
				testenv.Eventually(t, "an edit fails", func() bool { return len(c.requestsFor(1)) == 2 })
			}
			answer.write("Done.").end("stop")
			c.WaitFor("/api/v1/outbox?status=sent&q=Done", "entries.#.status", `["sent"]`)
			c.waitEnd(1, whole)
			if sent := c.telegram.Sent(); len(sent) != test.sends {
				t.Errorf("%d messages were sent, want %d", len(sent), test.sends)
			}
		})
	}
}

func TestAMessageThatCannotBeDeletedSaysThatItWasWithdrawn(t *testing.T) {
	c := startPrivateChats(t)
	c.telegram.Fail("deleteMessage", telegramtest.Failure{Code: 400, Description: "Bad Request: message can't be deleted"})
	c.begin(1).end("content_filter")
	c.waitEnd(1, "(This message was withdrawn.)", "The model declined to answer this.")
}

func TestAFirstSendWithNoAnswerIsNotRepeated(t *testing.T) {
	c := startPrivateChats(t)
	c.telegram.Fail("sendMessage", telegramtest.Failure{Drop: true})
	c.begin(1).write("Done.").end("stop")
	// Telegram never gave its id, so it cannot be removed. It stays marked as unfinished.
	c.waitEnd(1, partial, opening+"Done.")
	if !strings.Contains(c.Log(), "could not be removed") {
		t.Error("the log does not say so")
	}
}

func TestAnAnswerKeepsItsPlaceAfterAnOperatorsReply(t *testing.T) {
	c := startPrivateChats(t)
	answer := c.begin(1)
	c.Post("/api/v1/connections/bot/messages", object{"conversation_id": "1", "text": "A person here."}).Want(202)
	c.waitShown(1, partial, "A person here.")
	answer.write("Done.").end("stop")
	c.waitEnd(1, "A person here.", opening+"Done.")
}

func TestNeitherAnAsideNorADraftShowsInTheChat(t *testing.T) {
	c := startPrivateChats(t)
	c.ask(1, "hello").write("Hello.").end("stop")
	c.waitEnd(1, "Hello.")
	c.Say(c.Get("/api/v1/sessions").Text("sessions.0.id"), "what do you make of them?")
	aside := c.model.next().write(opening)

	quiet := telegramtest.StartBot(t, 5151)
	c.Connect("quiet", object{
		"plugin": "telegram", "secrets": object{"token": quiet.Token}, "allow_private": []string{hosttest.Address(quiet.URL)},
		"config": object{"api_base": quiet.URL, "allowed_user_ids": []string{"*"}},
	})
	quiet.PushText(1, 1, "tell me")
	draft := c.model.next().write(opening)

	c.outlast()
	aside.end("stop")
	draft.end("stop")
	c.WaitFor("/api/v1/connections/quiet/conversation?conversation_id=1", "drafts.#", "1")
	c.waitEnd(1, "Hello.")
	if requests := c.requestsFor(1); len(requests) != 1 || len(quiet.Sent()) > 0 {
		t.Errorf("the chats were sent %q and %v", requests, quiet.Sent())
	}
}

func TestNoPieceOfASecretShowsEarly(t *testing.T) {
	const phrase, word = "correct staple of a passphrase", "s3cret-in-one-word"
	c := startPrivateChats(t)
	for id, secret := range map[string]string{"one": phrase, "two": word} {
		c.Save(id, object{"plugin": "webhook", "enabled": false, "config": object{"scheme": "github"}, "secrets": object{"secret": secret}}).Want(200)
	}
	told := c.ask(1, "repeat "+phrase).write(opening + "correct staple of ")

	// Here the host cannot tell that the model knows it.
	unasked := c.ask(2, "tell me").write(opening + word[:10])
	c.waitShown(2, partial)
	unasked.write(word[10:] + " is it. ")
	c.waitShown(2)

	c.outlast()
	if early := slices.Concat(c.requestsFor(1), c.requestsFor(2)); !slices.Equal(early, []string{partial}) {
		t.Errorf("the chats were sent %q", early)
	}
	for _, answer := range []dictated{told, unasked} {
		answer.end("stop")
	}
}
