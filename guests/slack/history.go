package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

// Slack advises pages of at most 200 messages, and allows about 50 requests a minute.
const pageSize, maxPages = "200", 5

func history(c *sdk.Call, request sdk.HistoryRequest) ([]sdk.Message, error) {
	bot, signedIn := botIdentity.Lookup(c)
	if !signedIn {
		return nil, errors.New("the bot has not signed in yet")
	}
	before := timestampOf(request.Before)
	if !isTimestamp(before) || !isTimestamp(request.ThreadID) || before == request.ThreadID {
		return nil, nil
	}
	thread, whole, err := readThread(c, request.ConversationID, request.ThreadID, before)
	if err != nil {
		return nil, err
	}
	var messages []sdk.Message
	for _, ts := range slices.Backward(slices.SortedFunc(maps.Keys(thread), compareTimestamps)) {
		isFirst := ts == request.ThreadID
		if compareTimestamps(ts, before) >= 0 || len(messages) >= request.Limit && !isFirst {
			continue
		}
		m := decodeMessage(thread[ts])
		m.Channel = request.ConversationID
		// A thread is often about an app's message, such as an alert.
		if !m.isFromPerson(bot) && (!isFirst || m.Bot == "") {
			continue
		}
		if in := m.convert(bot, nil); !isEmpty(in) {
			messages = append(messages, in)
		}
	}
	if !whole && len(messages) > 0 {
		messages[0].Omitted = append(messages[0].Omitted, "other messages of this thread, which could not be read")
	}
	slices.Reverse(messages)
	return messages, nil
}

// readThread returns a thread's messages up to a timestamp, by their own timestamps, and whether those are all.
// Slack has no way to ask for the latest ones only.
func readThread(c *sdk.Call, channel, thread, before string) (messages map[string]json.RawMessage, whole bool, err error) {
	messages = map[string]json.RawMessage{}
	query := url.Values{"channel": {channel}, "ts": {thread}, "latest": {before}, "limit": {pageSize}}
	for range maxPages {
		var page struct {
			Messages []json.RawMessage
			Metadata struct {
				Next string `json:"next_cursor"`
			} `json:"response_metadata"`
		}
		r := jsonapi.Request("GET", "threads", "/conversations.replies", nil)
		r.Query = query.Encode()
		if err := do(c, r, &page); err != nil && len(messages) == 0 {
			return nil, false, err
		} else if err != nil {
			fmt.Println("could not read all of a thread:", err)
			break
		}
		for _, raw := range page.Messages {
			messages[jsonapi.Field(raw, "ts")] = raw
		}
		if page.Metadata.Next == "" {
			return messages, true, nil
		}
		query.Set("cursor", page.Metadata.Next)
	}
	return messages, false, nil
}

// compareTimestamps relies on their six decimal places.
func compareTimestamps(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }
