package main

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// Anyone can invite the bot, so what it keeps of rooms is bounded.
const roomsKey, maxRooms = "rooms", 200

// room is what is known of a room, until its members or its name change.
type room struct {
	Name    string
	Private bool
}

func knownRooms(c *sdk.Call) map[string]room {
	rooms := map[string]room{}
	c.Volatile().Get(roomsKey, &rooms)
	return rooms
}

func describe(c *sdk.Call, id string) (room, error) {
	rooms := knownRooms(c)
	if known, ok := rooms[id]; ok {
		return known, nil
	}
	var found struct {
		Joined map[string]struct{} `json:"joined"`
		Name   string              `json:"name"`
	}
	// A room may have more members than a reply can hold.
	if err := call(c, request("GET", inRoom(id, "joined_members"), nil), &found); err != nil && !hopeless(err) {
		return room{}, err
	}
	_ = call(c, request("GET", inRoom(id, "state", "m.room.name"), nil), &found) // many rooms have no name
	if len(rooms) == maxRooms {
		clear(rooms)
	}
	rooms[id] = room{Name: fmt.Sprintf("%.100s", found.Name), Private: len(found.Joined) == 2}
	c.Volatile().Set(roomsKey, rooms)
	return rooms[id], nil
}

// observe notes what events say about their room.
func observe(c *sdk.Call, id string, timeline []event) {
	if slices.ContainsFunc(timeline, func(e event) bool { return e.Type == "m.room.member" || e.Type == "m.room.name" }) {
		rooms := knownRooms(c)
		delete(rooms, id)
		c.Volatile().Set(roomsKey, rooms)
	}
	// Only the room's state counts: any member can send an event of this type.
	if slices.ContainsFunc(timeline, func(e event) bool { return e.Type == "m.room.encryption" && e.StateKey != nil && *e.StateKey == "" }) {
		noteEncrypted(c, id)
	}
}

// Beyond this many, the oldest is forgotten.
const encryptedKey, maxEncrypted = "encrypted", 500

// encryptedRoom is one that the bot is in. Told says that its members know that the bot cannot read it.
type encryptedRoom struct {
	ID   string
	Told bool
}

func encrypted(c *sdk.Call) (list []encryptedRoom) {
	c.State().Get(encryptedKey, &list)
	return list
}

func find(list []encryptedRoom, id string) int {
	return slices.IndexFunc(list, func(r encryptedRoom) bool { return r.ID == id })
}

func noteEncrypted(c *sdk.Call, id string) {
	if list := encrypted(c); find(list, id) < 0 {
		c.State().Set(encryptedKey, append(list[max(len(list)-maxEncrypted+1, 0):], encryptedRoom{ID: id}))
	}
}

func left(c *sdk.Call, id string) {
	list := encrypted(c)
	if at := find(list, id); at >= 0 {
		c.State().Set(encryptedKey, slices.Delete(list, at, at+1))
	}
}

const cannotRead = "This room is encrypted, and this bot cannot read encrypted messages. Invite it to a new room with encryption turned off."

// explain answers the first message that the bot cannot read, so that nobody waits in vain.
func explain(c *sdk.Call, id string) {
	list := encrypted(c)
	at := find(list, id)
	if at < 0 || list[at].Told {
		return
	}
	notice := object{"msgtype": "m.notice", "body": cannotRead, "m.mentions": object{}}
	_, err := put(c, id, "m.room.message", fmt.Sprintf("encrypted-%.8x", sha256.Sum256([]byte(id))), notice)
	if err != nil {
		fmt.Printf("could not tell %s that it is encrypted: %v\n", id, err)
	}
	list[at].Told = err == nil || hopeless(err)
	c.State().Set(encryptedKey, list)
}

// report tells the operator who the bot is, and which rooms it cannot read.
func report(c *sdk.Call) {
	const mostNamed = 5
	detail := "Syncing as " + self(c).ID + "."
	if list := encrypted(c); len(list) > 0 {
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

// A sync names an invitation only once, so those not yet accepted are durable.
// They are taken one by one in the background, as a join across servers is slow.
const (
	invitesKey, joiningKey = "invites", "joining"
	maxInvites, maxTries   = 500, 5
)

type invite struct {
	Room  string
	Tries int
}

func pending(c *sdk.Call) (queue []invite) {
	c.State().Get(invitesKey, &queue)
	return queue
}

func invited(c *sdk.Call, rooms []string) error {
	var config struct {
		Accept bool `json:"accept_invites"`
	}
	if err := c.Config(&config); err != nil || !config.Accept || len(rooms) == 0 {
		return err
	}
	queue := pending(c)
	for _, room := range rooms {
		if len(queue) == maxInvites {
			fmt.Println("too many invitations are waiting; ignored the one to", room)
		} else if !slices.ContainsFunc(queue, func(i invite) bool { return i.Room == room }) {
			queue = append(queue, invite{Room: room})
		}
	}
	c.State().Set(invitesKey, queue)
	joinNext(c)
	return nil
}

func joinNext(c *sdk.Call) {
	if queue := pending(c); len(queue) > 0 && !c.Volatile().Get(joiningKey, new(bool)) {
		c.Volatile().Set(joiningKey, true)
		c.Fetch(joinFetch, request("POST", inRoom(queue[0].Room, "join"), object{}), 2*time.Minute)
	}
}

func joined(c *sdk.Call, result sdk.Fetched) {
	queue := pending(c)
	tried, queue := queue[0], queue[1:]
	err := decodeFetched(result, nil)
	if err != nil {
		fmt.Printf("could not join %s: %v\n", tried.Room, err)
	}
	if tried.Tries++; err != nil && !hopeless(err) && tried.Tries < maxTries {
		c.State().Set(invitesKey, append(queue, tried))
		c.SetTimer(joinFetch, max(time.Second<<tried.Tries, time.Duration(refusalIn(err).DelayMS)*time.Millisecond))
		return
	}
	c.State().Set(invitesKey, queue)
	c.Volatile().Delete(joiningKey)
	joinNext(c)
}

func retryJoin(c *sdk.Call, _ string) error {
	c.Volatile().Delete(joiningKey)
	joinNext(c)
	return nil
}
