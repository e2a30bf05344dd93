package main

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

// Anyone can invite the bot, so the cache of rooms is bounded.
const maxRooms = 200

var roomCache = sdk.Entry[map[string]room]{Key: "rooms", Volatile: true}

// room is cached until its members or its name change.
type room struct {
	Name    string
	Private bool
}

func lookUpRoom(c *sdk.Call, id string) (room, error) {
	rooms := roomCache.Get(c)
	if known, ok := rooms[id]; ok {
		return known, nil
	}
	found, err := fetchRoom(c, id)
	if err != nil {
		return room{}, err
	}
	if rooms == nil || len(rooms) == maxRooms {
		rooms = map[string]room{}
	}
	rooms[id] = found
	roomCache.Set(c, rooms)
	return found, nil
}

func fetchRoom(c *sdk.Call, id string) (room, error) {
	var found struct {
		Joined map[string]struct{} `json:"joined"`
		Name   string              `json:"name"`
	}
	// A large room has more members than a response can hold. It then counts as not private.
	if err := api.Call(c, "GET", roomPath(id, "joined_members"), nil, &found); err != nil && !skippable(err) {
		return room{}, err
	}
	_ = api.Call(c, "GET", roomPath(id, "state", "m.room.name"), nil, &found) // many rooms have no name
	return room{Name: fmt.Sprintf("%.100s", found.Name), Private: len(found.Joined) == 2}, nil
}

// applyRoomEvents updates what the connector remembers about a room from its events.
func applyRoomEvents(c *sdk.Call, id string, timeline []event) {
	if slices.ContainsFunc(timeline, func(e event) bool { return e.Type == "m.room.member" || e.Type == "m.room.name" }) {
		rooms := roomCache.Get(c)
		delete(rooms, id)
		roomCache.Set(c, rooms)
	}
	// Only a state event counts: any member can send an ordinary event of this type.
	if slices.ContainsFunc(timeline, func(e event) bool { return e.Type == "m.room.encryption" && e.StateKey != nil && *e.StateKey == "" }) {
		addEncrypted(c, id)
	}
}

// Beyond this many encrypted rooms, the oldest is forgotten.
const maxEncrypted = 500

var encryptedRooms = sdk.Entry[[]encryptedRoom]{Key: "encrypted"}

// encryptedRoom is an encrypted room that the bot is in.
type encryptedRoom struct {
	ID string
	// Notified says that the bot has told the members that it cannot read the room.
	Notified bool `json:"Told"`
}

func indexOfRoom(list []encryptedRoom, id string) int {
	return slices.IndexFunc(list, func(r encryptedRoom) bool { return r.ID == id })
}

func addEncrypted(c *sdk.Call, id string) {
	if list := encryptedRooms.Get(c); indexOfRoom(list, id) < 0 {
		encryptedRooms.Set(c, append(list[max(len(list)-maxEncrypted+1, 0):], encryptedRoom{ID: id}))
	}
}

func removeEncrypted(c *sdk.Call, id string) {
	list := encryptedRooms.Get(c)
	if at := indexOfRoom(list, id); at >= 0 {
		encryptedRooms.Set(c, slices.Delete(list, at, at+1))
	}
}

const cannotRead = "This room is encrypted, and this bot cannot read encrypted messages. Invite it to a new room with encryption turned off."

// explainEncryption answers the first encrypted message in a room, so that nobody waits for a reply.
func explainEncryption(c *sdk.Call, id string) {
	list := encryptedRooms.Get(c)
	at := indexOfRoom(list, id)
	if at < 0 || list[at].Notified {
		return
	}
	notice := object{"msgtype": "m.notice", "body": cannotRead, "m.mentions": object{}}
	_, err := sendEvent(c, id, "m.room.message", fmt.Sprintf("encrypted-%.8x", sha256.Sum256([]byte(id))), notice)
	if err != nil {
		fmt.Printf("could not tell %s that it is encrypted: %v\n", id, err)
	}
	list[at].Notified = err == nil || skippable(err)
	encryptedRooms.Set(c, list)
}

// reportStatus tells the operator who the bot is, and which rooms it cannot read.
func reportStatus(c *sdk.Call) {
	const mostNamed = 5
	detail := "Syncing as " + botAccount.Get(c).ID + "."
	if list := encryptedRooms.Get(c); len(list) > 0 {
		var ids []string
		for _, r := range list[max(len(list)-mostNamed, 0):] {
			ids = append(ids, r.ID)
		}
		if len(list) > mostNamed {
			ids = append(ids, fmt.Sprint("and ", len(list)-mostNamed, " more"))
		}
		detail += " The bot cannot read or write in these encrypted rooms: " + strings.Join(ids, ", ") + "."
	}
	c.Running(detail)
}

// A sync reports an invitation only once, so pending ones are durable. They are accepted one by one in the
// background, since a join across servers is slow.
var (
	pendingInvites = sdk.Entry[[]invite]{Key: "invites"}
	joining        = sdk.Entry[bool]{Key: "joining", Volatile: true}
)

const maxInvites, maxTries = 500, 5

type invite struct {
	Room  string
	Tries int
}

func queueInvites(c *sdk.Call, rooms []string) {
	if len(rooms) == 0 || !sdk.Setting[bool](c, "accept_invites") {
		return
	}
	queue := pendingInvites.Get(c)
	for _, room := range rooms {
		if len(queue) == maxInvites {
			fmt.Println("too many invitations are waiting; ignored the one to", room)
		} else if !slices.ContainsFunc(queue, func(i invite) bool { return i.Room == room }) {
			queue = append(queue, invite{Room: room})
		}
	}
	pendingInvites.Set(c, queue)
	joinNext(c)
}

func joinNext(c *sdk.Call) {
	if queue := pendingInvites.Get(c); len(queue) > 0 && !joining.Get(c) {
		joining.Set(c, true)
		c.Fetch(joinFetch, api.Request("POST", roomPath(queue[0].Room, "join"), object{}), 2*time.Minute)
	}
}

func joinFinished(c *sdk.Call, result sdk.Fetched) {
	queue := pendingInvites.Get(c)
	tried, queue := queue[0], queue[1:]
	err := api.DecodeFetched(result, nil)
	if err != nil {
		fmt.Printf("could not join %s: %v\n", tried.Room, err)
	}
	if tried.Tries++; err != nil && !skippable(err) && tried.Tries < maxTries {
		pendingInvites.Set(c, append(queue, tried))
		delay := time.Second << tried.Tries
		if e := jsonapi.ErrorOf(err); e.Code != "" { // only the homeserver's own delay counts, and not a proxy's
			delay = max(delay, e.RetryAfter)
		}
		c.SetTimer(joinFetch, delay)
		return
	}
	pendingInvites.Set(c, queue)
	joining.Delete(c)
	joinNext(c)
}

func retryJoin(c *sdk.Call, _ string) error {
	joining.Delete(c)
	joinNext(c)
	return nil
}
