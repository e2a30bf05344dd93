package main

import (
	"fmt"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

type keyboard struct {
	Rows [][]button `json:"inline_keyboard"`
}

type button struct {
	Text string `json:"text"`
	Data string `json:"callback_data"`
}

// buttons returns the keyboard of an approval prompt, or nil if there is no prompt.
func buttons(handle string) *keyboard {
	if handle == "" {
		return nil
	}
	approve, deny := sdk.ButtonData(handle)
	return &keyboard{[][]button{{{"Approve", approve}, {"Deny", deny}}}}
}

// receiveCallback emits a tap on a button. A client can send any data, so the host checks who may decide.
func receiveCallback(c *sdk.Call, query *callback) {
	approval := sdk.ButtonApproval(query.Data)
	if approval == nil || query.Message == nil {
		return
	}
	tap := query.Message.conversation()
	query.From.setSender(&tap)
	tap.MessageID, tap.ReplyTo, tap.Approval = "callback:"+query.ID, decimal(query.Message.ID), approval
	c.Emit(tap)
}

// callbackAnswer stops a button's spinner. It has no text, since the connector does not learn whether the tap
// counted.
type callbackAnswer struct {
	ID string `json:"callback_query_id"`
}

// unanswered holds the ids of the callback queries that need an answer; the first is being answered. Answers go
// one by one in the background, so that they never delay a poll.
var unanswered = sdk.Entry[[]string]{Key: "answers", Volatile: true}

// maxAnswers bounds that queue. Telegram refuses a late answer anyway.
const maxAnswers = 1000

func queueAnswer(c *sdk.Call, id string) {
	queue := unanswered.Get(c)
	if len(queue) == maxAnswers {
		return
	}
	if len(queue) == 0 {
		startAnswer(c, id)
	}
	unanswered.Set(c, append(queue, id))
}

func startAnswer(c *sdk.Call, id string) {
	c.Fetch(unanswered.Key, api.Request("POST", "/answerCallbackQuery", callbackAnswer{id}), 10*time.Second)
}

func answerFinished(c *sdk.Call, event sdk.Fetched) {
	logUnanswered(api.DecodeFetched(event, nil))
	queue := unanswered.Get(c)[1:]
	if len(queue) > 0 {
		startAnswer(c, queue[0])
	}
	unanswered.Set(c, queue)
}

func logUnanswered(err error) {
	if err != nil {
		fmt.Println("could not answer a tap on a button:", err)
	}
}
