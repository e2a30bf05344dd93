package agent_test

import "testing"

func TestAnAnswerFollowsWhatItsRunSentUnlessItRepeatsIt(t *testing.T) {
	h, bot := external(t, automatic)
	turn := turnIn(h, bot, "a", "ann", "add them up")
	turn.Call("channel_send", object{"text": "Working on it"}).Want(200)
	turn.Finish("Working on it took a while. The total is 12.")
	bot.WaitReply("a", "Working on it")
	bot.WaitReply("a", "The total is 12.")
	h.Get("/api/v1/runs/"+turn.ID).Is("outcome", "sent", "sent.#", "2")

	turn = turnIn(h, bot, "a", "ann", "and now?")
	turn.Call("channel_send", object{"text": "Working on it\n"}).Want(200)
	turn.Call("channel_send", object{"text": "Nearly there"}).Want(200)
	turn.Finish(" Working on it")
	h.Get("/api/v1/runs/"+turn.ID).Is("outcome", "unsent", "sent.#", "2", "draft", "false")

	// What an earlier run sent is no repeat.
	turn = turnIn(h, bot, "a", "ann", "once more")
	turn.Finish("Nearly there")
	h.Get("/api/v1/runs/"+turn.ID).Is("outcome", "sent")
}

func TestAnAnswerAfterAnApprovedSendIsADraftUnlessItRepeatsIt(t *testing.T) {
	for name, policies := range map[string]object{"without auto_reply": nil, "in an aside": automatic} {
		t.Run(name, func(t *testing.T) {
			h, bot := external(t, policies)
			first := turnIn(h, bot, "a", "ann", "hello")
			first.Finish("")
			session := first.Text("session_id")
			h.Watch("/api/v1/sessions/" + session + "/events")
			for answer, outcome := range map[string]string{"The total is 12.": "draft", "Working on it": "unsent"} {
				if policies == nil {
					bot.Say("a", "ann", "add them up")
				} else {
					h.Say(session, "add them up")
				}
				turn := h.Claim()
				h.Approved(turn, "channel_send", object{"text": "Working on it"}).Want(200)
				turn.Finish(answer)
				h.Get("/api/v1/runs/"+turn.ID).Is("outcome", outcome, "sent.#", "1")
			}
		})
	}
}
