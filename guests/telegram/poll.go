package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

const pollSeconds = 30

var currentPoll = sdk.Entry[poll]{Key: "poll", Volatile: true}

// poll holds the parameters of a getUpdates request.
type poll struct {
	// Offset confirms every update below it. It is sent only in the poll that follows those updates: after a quiet
	// week Telegram may restart at a lower id, and an old offset would discard the new updates.
	Offset int64 `json:"offset,omitempty"`
	// Limit is 1 while the connector looks for the update that made the host withhold a response.
	Limit int `json:"limit,omitempty"`
	// Timeout is 0 for the first poll, so that the connection is reported as running at once.
	Timeout int      `json:"timeout"`
	Allowed []string `json:"allowed_updates"`
}

func (p poll) start(c *sdk.Call) {
	p.Allowed = allowedUpdates
	currentPoll.Set(c, p)
	c.Fetch(currentPoll.Key, api.Request("POST", "/getUpdates", p), (pollSeconds+15)*time.Second)
}

// cursor is the range of updates that are stored but perhaps not yet confirmed.
// Telegram offers them again after a restart.
type cursor struct{ First, Last int64 }

func cursorOf(bot user) sdk.Entry[cursor] { return sdk.Entry[cursor]{Key: "cursor:" + decimal(bot.ID)} }

func fetched(c *sdk.Call, event sdk.Fetched) error {
	if event.ID == unanswered.Key {
		answerFinished(c, event)
		return nil
	}
	p, bot := currentPoll.Get(c), botUser.Get(c)
	var updates []json.RawMessage
	if err := api.DecodeFetched(event, &updates); sdk.Withheld(err) {
		return p.skip(c, event)
	} else if err != nil {
		return err
	}
	if p.Timeout == 0 {
		c.Running("Polling as @" + bot.Username + ".")
	}
	next := poll{Timeout: pollSeconds}
	if len(updates) > 0 {
		next.Offset, next.Limit = store(c, bot, updates)+1, p.Limit
	} else if p.Offset != 0 {
		cursorOf(bot).Delete(c)
	}
	next.start(c)
	return nil
}

// store emits the updates that are new, and returns the last id.
func store(c *sdk.Call, bot user, updates []json.RawMessage) int64 {
	var batch cursor
	stored, resumed := cursorOf(bot).Lookup(c)
	recent := overheard.Get(c)
	known := len(recent)
	for i, raw := range updates {
		var u update
		err := json.Unmarshal(raw, &u) // the id is read even if another field has the wrong type
		if batch.Last = u.ID; i == 0 {
			batch.First = u.ID
		}
		switch {
		case resumed && stored.First <= u.ID && u.ID <= stored.Last:
		case err != nil:
			fmt.Printf("skipped update %d, which cannot be read: %v\n", u.ID, err)
		case u.Callback != nil:
			receiveCallback(c, u.Callback)
			queueAnswer(c, u.Callback.ID)
		case u.Message != nil:
			if receive(c, bot, u.Message, raw) {
				recent = append(recent, u.Message.key())
			}
		case u.Edit != nil:
			receiveEdit(c, bot, u.Edit, raw, recent)
		}
	}
	if len(recent) > known {
		overheard.Set(c, recent[max(len(recent)-maxOverheard, 0):])
	}
	cursorOf(bot).Set(c, batch)
	return batch.Last
}

// skip gets past a response that the host withheld. It polls for one update at a time, so that only the update at
// fault is lost.
func (p poll) skip(c *sdk.Call, event sdk.Fetched) error {
	if p.Limit != 1 {
		p.Limit = 1
		p.start(c)
		return nil
	}
	_, first, _ := bytes.Cut(event.Head, []byte("[")) // the response's first list holds the updates
	id, err := strconv.ParseInt(jsonapi.Field(first, "update_id"), 10, 64)
	if err != nil {
		return event.Error
	}
	fmt.Printf("skipped update %d: %v\n", id, event.Error)
	poll{Offset: id + 1, Timeout: p.Timeout}.start(c)
	return nil
}
