package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

const pageSize = 100 // the most that Discord gives

func history(c *sdk.Call, request sdk.HistoryRequest) ([]sdk.Message, error) {
	// An interaction's id is ordered by time among those of messages.
	before := strings.TrimPrefix(request.Before, interactionPrefix)
	if !isID(before) || request.ThreadID == "" {
		return nil, nil
	}
	path, err := destination(c, request.ConversationID, request.ThreadID)
	if err != nil {
		return nil, err
	}
	thread, err := lookUpChannel(c, request.ThreadID)
	if err != nil {
		return nil, err
	}
	page, err := listMessages(c, path, "before="+before+"&limit="+strconv.Itoa(pageSize))
	if err != nil {
		return nil, err
	}
	if len(page) == pageSize {
		if oldest, err := listMessages(c, path, "after=0&limit=1"); err != nil {
			fmt.Println("could not read the start of a thread:", err)
		} else if len(oldest) == 1 && oldest[0].ID != page[0].ID {
			page = append(oldest, page...)
		}
	}
	var messages []sdk.Message
	bot := savedSession.Get(c).Bot
	for i, m := range page {
		ch := thread
		if m.Type == typeThreadStarter {
			// It only points to the message, in the thread's channel, from which the thread was started.
			if m.lookUpParent(c); m.Parent.message == nil {
				continue
			}
			m, ch = *m.Parent.message, channel{ID: thread.Parent}
		}
		// A thread is often about a bot's message, such as an alert.
		if m.isNotice() || m.isFromBot() && i > 0 {
			continue
		}
		m.Server = thread.Server // only an event has it
		if in := m.convert(c, bot, ch); !isEmpty(in) {
			messages = append(messages, in)
		}
	}
	return messages, nil
}

// listMessages returns some of a channel's messages, oldest first.
func listMessages(c *sdk.Call, path, query string) ([]message, error) {
	r := request("GET", path+"/messages", nil)
	r.Query = query
	var page []json.RawMessage
	err := do(c, r, &page)
	messages := make([]message, len(page))
	for i, data := range page {
		if !jsonapi.DecodeOrSkip(data, &messages[i], "a message") {
			messages[i] = message{}
		}
	}
	slices.Reverse(messages)
	return messages, err
}
