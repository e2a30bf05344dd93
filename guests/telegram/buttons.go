package main

import (
	"fmt"
	"strings"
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

// buttons returns the way to answer a prompt, or nil for no prompt.
func buttons(handle string) *keyboard {
	if handle == "" {
		return nil
	}
	return &keyboard{[][]button{{{"Approve", "y:" + handle}, {"Deny", "n:" + handle}}}}
}

// receiveCallback emits a tap on a button whose data is "y:HANDLE" or
// "n:HANDLE". A client can send any data, so the host judges who may decide.
func receiveCallback(c *sdk.Call, query *callback) {
	verdict, handle, _ := strings.Cut(query.Data, ":")
	if verdict != "y" && verdict != "n" || handle == "" || query.Message == nil {
		return
	}
	tap := query.Message.place()
	query.From.describe(&tap)
	tap.MessageID, tap.ReplyTo = "callback:"+query.ID, decimal(query.Message.ID)
	tap.Approval = &sdk.Approval{Handle: handle, Allow: verdict == "y"}
	c.Emit(tap)
}

// callbackAnswer stops a button's spinner. It has no text, as the host's verdict is not known here.
type callbackAnswer struct {
	ID string `json:"callback_query_id"`
}

// answersKey holds the queries that wait for an answer, the first of them under
// way. They go one by one in the background, so that they never hold up a poll.
const answersKey = "answers"

// maxAnswers bounds that queue. Telegram refuses a late answer anyway.
const maxAnswers = 1000

func queueAnswer(c *sdk.Call, id string) {
	var queue []string
	if c.Volatile().Get(answersKey, &queue); len(queue) == maxAnswers {
		return
	}
	if len(queue) == 0 {
		startAnswer(c, id)
	}
	c.Volatile().Set(answersKey, append(queue, id))
}

func startAnswer(c *sdk.Call, id string) {
	c.Fetch(answersKey, request("answerCallbackQuery", callbackAnswer{id}), 10*time.Second)
}

func answered(c *sdk.Call, event sdk.Fetched) {
	if event.Error != nil {
		logUnanswered(event.Error)
	} else {
		logUnanswered(decode(*event.Response, nil))
	}
	var queue []string
	c.Volatile().Get(answersKey, &queue)
	if queue = queue[1:]; len(queue) > 0 {
		startAnswer(c, queue[0])
	}
	c.Volatile().Set(answersKey, queue)
}

func logUnanswered(err error) {
	if err != nil {
		fmt.Println("could not answer a tap on a button:", err)
	}
}
