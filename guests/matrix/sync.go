package main

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

const (
	// An event has up to 64 KiB, so this many fit in one response.
	timelineLimit = 20
	pollTime      = 30 * time.Second

	// The ids of fetches. A narrow sync asks for one event of each room, and leaves the others to be read as gaps.
	syncFetch, narrowFetch, gapFetch, joinFetch = "sync", "narrow", "gap", "join"
)

var eventTypes = append([]string{"m.room.encryption", "m.room.member", "m.room.name"}, messageTypes...)

// cursor is how far the bot has read. It commits with the messages that it covers.
type cursor struct {
	User, Since string
	// Gaps are read to their end before the next sync, so a room's messages stay in order.
	Gaps []gap
}

// gap is the events of a room that a sync left out. They lie between the token From and the cursor's Since.
type gap struct{ Room, From string }

var savedCursor = sdk.Entry[cursor]{Key: "cursor"}

// loadCursor returns the saved cursor, unless it belongs to another account.
func loadCursor(c *sdk.Call) cursor {
	user := botAccount.Get(c).ID
	if at := savedCursor.Get(c); at.User == user {
		return at
	}
	return cursor{User: user}
}

// advance saves the cursor, and asks for what follows it.
func (at cursor) advance(c *sdk.Call, limit int, wait time.Duration) {
	if stored := savedCursor.Get(c); stored.User != at.User || stored.Since != at.Since || !slices.Equal(stored.Gaps, at.Gaps) {
		savedCursor.Set(c, at)
	}
	if len(at.Gaps) > 0 {
		r := api.Request("GET", roomPath(at.Gaps[0].Room, "messages"), nil)
		r.Query = url.Values{
			"dir": {"f"}, "from": {at.Gaps[0].From}, "to": {at.Since}, "limit": {strconv.Itoa(timelineLimit)},
		}.Encode()
		c.Fetch(gapFetch, r, time.Minute)
		return
	}
	id, query := syncFetch, url.Values{"timeout": {strconv.FormatInt(wait.Milliseconds(), 10)}}
	if at.Since == "" {
		limit = 1 // the first sync only finds the cursor, and its messages are dropped
	} else {
		query.Set("since", at.Since)
	}
	if limit == 1 {
		id = narrowFetch
	}
	nothing := object{"not_types": []string{"*"}}
	query.Set("filter", string(jsonapi.Encode(object{
		"presence": nothing, "account_data": nothing,
		"room": object{
			"ephemeral": nothing, "account_data": nothing,
			"state": object{"types": []string{"m.room.encryption"}}, "timeline": object{"limit": limit, "types": eventTypes},
		},
	})))
	r := api.Request("GET", "/sync", nil)
	r.Query = query.Encode()
	c.Fetch(id, r, wait+2*time.Minute)
}

func fetched(c *sdk.Call, result sdk.Fetched) error {
	switch result.ID {
	case joinFetch:
		joinFinished(c, result)
		return nil
	case gapFetch:
		return fillGap(c, result)
	}
	return syncFinished(c, result)
}

type events struct {
	Events  []event `json:"events"`
	Limited bool    `json:"limited"`
}

type batch struct {
	Next  string `json:"next_batch"`
	Rooms struct {
		Join          map[string]struct{ State, Timeline events }
		Invite, Leave map[string]struct{}
	} `json:"rooms"`
}

func syncFinished(c *sdk.Call, result sdk.Fetched) error {
	at := loadCursor(c)
	var b batch
	switch err := api.DecodeFetched(result, &b); {
	case sdk.Withheld(err) && result.ID == syncFetch:
		at.advance(c, 1, 0)
		return nil
	case sdk.Withheld(err) && jsonapi.Field(result.Head, "next_batch") != "":
		fmt.Println("skipped a batch of events:", err)
		b.Next = jsonapi.Field(result.Head, "next_batch")
	case err != nil:
		return err
	case b.Next == "":
		return errors.New("the answer is not a homeserver's; check the homeserver address")
	}
	for id := range b.Rooms.Leave {
		removeEncrypted(c, id)
	}
	r := newReader(c, botAccount.Get(c), result.Response)
	for _, id := range slices.Sorted(maps.Keys(b.Rooms.Join)) {
		room := b.Rooms.Join[id]
		applyRoomEvents(c, id, slices.Concat(room.State.Events, room.Timeline.Events))
		recent, joined := sinceJoin(room.Timeline.Events, at.User)
		switch {
		case at.Since == "":
		case room.Timeline.Limited && !joined:
			at.Gaps = append(at.Gaps, gap{id, at.Since})
		default:
			if err := r.receive(id, recent); err != nil {
				return err
			}
		}
	}
	queueInvites(c, slices.Sorted(maps.Keys(b.Rooms.Invite)))
	reportStatus(c)
	at.Since = b.Next
	at.advance(c, timelineLimit, pollTime)
	return nil
}

func fillGap(c *sdk.Call, result sdk.Fetched) error {
	at := loadCursor(c)
	var page struct {
		Chunk []event `json:"chunk"`
		End   string  `json:"end"`
	}
	current := &at.Gaps[0]
	if err := api.DecodeFetched(result, &page); skippable(err) {
		fmt.Printf("skipped missed messages in %s: %v\n", current.Room, err)
	} else if err != nil {
		return err
	}
	applyRoomEvents(c, current.Room, page.Chunk)
	recent, _ := sinceJoin(page.Chunk, at.User)
	if err := newReader(c, botAccount.Get(c), result.Response).receive(current.Room, recent); err != nil {
		return err
	}
	if page.End == "" || page.End == current.From {
		at.Gaps = at.Gaps[1:]
	} else {
		current.From = page.End
	}
	reportStatus(c)
	at.advance(c, timelineLimit, pollTime)
	return nil
}

// sinceJoin drops the history that comes with a newly joined room. It keeps what was said after the invitation,
// since people write without waiting for the bot.
func sinceJoin(timeline []event, user string) (recent []event, joined bool) {
	start, invitation := 0, -1
	for i, e := range timeline {
		if e.Type != "m.room.member" || e.StateKey == nil || *e.StateKey != user {
			continue
		}
		switch {
		case e.Content.Membership == "invite":
			invitation = i
		case e.Content.Membership != "join", e.Unsigned.Before.Membership == "join": // a change of display name is a join event too
		case invitation >= 0:
			start, joined = invitation, true
		case e.Unsigned.Before.Membership == "invite":
			joined = true // the invitation is older than all of these
		default:
			start, joined = i, true
		}
	}
	return timeline[start:], joined
}
