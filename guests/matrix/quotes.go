package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// A slow homeserver must not hold up a batch of messages, and quotes must not make it too large to return.
const (
	lookupTimeout = 3 * time.Second
	lookupsTime   = 8 * time.Second
	batchBytes    = 3 << 20
)

// reader turns the events of one call into messages, and looks up the events that they refer to.
type reader struct {
	call     *sdk.Call
	bot      account
	deadline time.Time
	// spare is how many bytes of quotes the call may still add.
	spare int
	// fetched has the events that were asked for, by path. One that could not be had is empty.
	fetched map[string]event
}

// newReader starts on the events of a response, which may be nil.
func newReader(c *sdk.Call, bot account, response *sdk.Response) *reader {
	r := &reader{call: c, bot: bot, deadline: time.Now().Add(lookupsTime), spare: batchBytes, fetched: map[string]event{}}
	if response != nil {
		r.spare -= len(response.Body)
	}
	return r
}

// get fetches a path into result, unless the time for lookups has run out.
func (r *reader) get(path string, result any) {
	if time.Now().After(r.deadline) {
		return
	}
	request := api.Request("GET", path, nil)
	request.TimeoutMS = lookupTimeout.Milliseconds()
	if err := api.Do(r.call, request, result); err != nil && !skippable(err) {
		fmt.Println("could not look up what a message refers to:", err)
	}
}

func (r *reader) event(room, id string) (_ event, found bool) {
	path := roomPath(room, "event", id)
	e, asked := r.fetched[path]
	if !asked && id != "" {
		r.get(path, &e)
		r.fetched[path] = e
	}
	// A homeserver that finds an event by its id alone would let a reply quote from another of the bot's rooms.
	if id == "" || e.ID != id || e.Room != room {
		return event{}, false
	}
	return e, true
}

// name returns a member's display name with their id, since anyone can take any name.
func (r *reader) name(room, user string) string {
	path := roomPath(room, "state", "m.room.member", user)
	member, asked := r.fetched[path]
	if !asked {
		r.get(path, &member.Content)
		r.fetched[path] = member
	}
	if member.Content.Name == "" {
		return user
	}
	return fmt.Sprintf("%.40s (%s)", member.Content.Name, user)
}

// quote adds the message that in replies to, and returns its event. If that cannot be fetched, the sender's own copy
// stands in for it. With neither, the host looks among the messages that it has stored.
func (r *reader) quote(in *sdk.Message, fallback string) event {
	parent, found := r.event(in.ConversationID, in.ReplyTo)
	if !found {
		return quoteFallback(in, fallback)
	}
	latest, _ := parent.editedBy(parent.Unsigned.Relations.Edit)
	s := latest.read(r.bot)
	const overhead = 2 << 10 // a name, a file and omissions
	if r.spare -= len(s.text) + overhead; r.spare < 0 {
		return parent
	}
	if s.empty() {
		s.omitted = []string{"something that was deleted or is no message"}
	}
	in.Quotes = []sdk.Quote{{Text: s.text, SenderName: r.name(in.ConversationID, parent.Sender)}}
	for _, file := range s.files {
		file.Quoted = true
		in.Attachments = append(in.Attachments, file)
	}
	for _, what := range s.omitted {
		in.Omitted = append(in.Omitted, what+", in the message that it replies to")
	}
	return parent
}

// quoteFallback reads "> <@user:server> text", with "> " before each further line.
func quoteFallback(in *sdk.Message, fallback string) event {
	_, rest, _ := strings.Cut(fallback, "<")
	sender, text, found := strings.Cut(rest, ">")
	if !found || in.ReplyTo == "" {
		return event{}
	}
	in.Quotes = []sdk.Quote{{Text: strings.TrimSpace(strings.ReplaceAll(text, "\n> ", "\n")), SenderName: sender}}
	return event{Sender: sender}
}
