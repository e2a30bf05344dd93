package attention

import (
	"context"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// anyKind, in a Filter, keeps the conversations in which anything waits.
const anyKind = "any"

// Filter selects conversations. An empty field matches all.
type Filter struct {
	Connection string
	// Waiting is "any", or the name of one of the Counts.
	Waiting string
}

// Conversation is a conversation in a list, with what waits in it.
type Conversation struct {
	messages.Conversation
	Waiting Counts `json:"waiting"`
	// Paused is false without sessions:read.
	Paused bool `json:"paused"`
}

// Conversations is a page of conversations, the most recently active first.
type Conversations struct {
	Conversations []Conversation `json:"conversations"`
	Next          string         `json:"next"`
}

// placesSQL is itemsSQL for conversations only, each under its current id.
var placesSQL = `(
	SELECT kind, connection, items.connection_key, coalesce(to_id, conversation_id) AS conversation_id FROM ` + itemsSQL + ` items
	LEFT JOIN conversation_moves m ON m.connection_key = items.connection_key AND from_id = conversation_id WHERE items.connection_key <> 0
)`

// countIn returns the Counts of conversations, which are given by their current ids.
func (f *Finder) countIn(ctx context.Context, by access.Caller, places []messages.Place) (map[messages.Place]Counts, error) {
	var rows []struct {
		messages.Place
		Counts
	}
	keys, ids := messages.PlaceArrays(places)
	err := f.DB.SelectContext(ctx, &rows, `
		SELECT connection_key, conversation_id, `+countsSQL+` FROM `+placesSQL+` places
		WHERE (connection_key, conversation_id) IN (SELECT * FROM unnest($9::bigint[], $10::text[])) GROUP BY 1, 2`, append(itemArgs(by), keys, ids)...)
	counts := make(map[messages.Place]Counts, len(rows))
	for _, row := range rows {
		counts[row.Place] = row.Counts
	}
	return counts, err
}

// Conversations lists the conversations in the caller's scope.
func (f *Finder) Conversations(ctx context.Context, by access.Caller, filter Filter, r page.Request) (Conversations, error) {
	found, err := f.list(ctx, by, filter, r)
	if err != nil {
		return Conversations{}, err
	}
	var places []messages.Place
	for _, c := range found.Conversations {
		places = append(places, c.Place())
	}
	counts, err := f.countIn(ctx, by, places)
	if err != nil {
		return Conversations{}, err
	}
	var paused []messages.Place
	keys, ids := messages.PlaceArrays(places)
	chats := messages.UnderEachIDSQL(`conversation_ids(listed.connection_key, listed.conversation_id)`, `chats WHERE connection_key = listed.connection_key AND connection_key <> 0`)
	err = f.DB.SelectContext(ctx, &paused, `
		SELECT * FROM unnest($1::bigint[], $2::text[]) listed (connection_key, conversation_id) WHERE $3 AND EXISTS (
			SELECT FROM `+chats+` owner WHERE paused AND `+answerableSQL+` OFFSET 0)`,
		keys, ids, by.Can(access.SessionsRead))
	list := Conversations{Conversations: []Conversation{}, Next: found.Next}
	for _, c := range found.Conversations {
		list.Conversations = append(list.Conversations, Conversation{c, counts[c.Place()], slices.Contains(paused, c.Place())})
	}
	return list, err
}

func (f *Finder) list(ctx context.Context, by access.Caller, filter Filter, r page.Request) (messages.Conversations, error) {
	if filter.Waiting == "" {
		return f.Inbox.Conversations(ctx, by, filter.Connection, r)
	} else if filter.Waiting != anyKind && !slices.Contains(kinds, filter.Waiting) {
		return messages.Conversations{}, fault.Request("waiting", `"waiting" must be %s, or one of %s`, anyKind, strings.Join(kinds, ", "))
	}
	var places []messages.Place
	if err := f.DB.SelectContext(ctx, &places, `SELECT DISTINCT connection_key, conversation_id FROM `+placesSQL+` places WHERE $9 IN ('`+anyKind+`', kind)`,
		append(itemArgs(by), filter.Waiting)...); err != nil {
		return messages.Conversations{}, err
	}
	return f.Inbox.ConversationsAmong(ctx, by, filter.Connection, r, places)
}

// State is what can be done in a conversation, and what the agent is doing there.
type State struct {
	// Enabled is false if the connection is disabled or gone. Nothing can be sent then.
	Enabled bool `json:"enabled"`
	// SendRefusal says why any message would be refused. It is empty if one can be sent.
	SendRefusal string `json:"send_refusal"`
	// Agent is set if the agent answers on this connection.
	Agent bool `json:"agent"`
	// Files and Threads are the connector's, as its manifest has them.
	Files   bool   `json:"files"`
	Threads bool   `json:"threads"`
	Waiting Counts `json:"waiting"`
	session.Activity
}

// State returns the state of a conversation, given any id that it has had. The agent's side is empty without sessions:read.
func (f *Finder) State(ctx context.Context, by access.Caller, connection, conversation string) (s State, err error) {
	ref, err := catalog.Find(ctx, f.DB, by, connection)
	if err != nil {
		return s, err
	}
	if conversation, err = messages.StoredID(ctx, f.DB, ref, conversation); err != nil {
		return s, err
	}
	place := messages.Place{ConnectionKey: ref.Key}
	if _, place.ConversationID, err = messages.Resolve(ctx, f.DB, ref.Key, conversation); err != nil {
		return s, err
	}
	if saved, err := catalog.Get(ctx, f.DB, ref.ID); err == nil && saved.Key == ref.Key {
		s.Enabled, s.Agent = saved.Enabled, saved.Agent
	} else if err != nil && fault.Code(err) == "" {
		return s, err
	}
	if err := f.Outbox.CheckSending(ctx, f.DB, catalog.Pinned(ref.ID, ref.Key)); fault.Code(err) != "" {
		s.SendRefusal = err.Error()
	} else if err != nil {
		return s, err
	}
	channel, err := f.Catalog.ChannelOf(ctx, ref.Key)
	if err != nil {
		return s, err
	}
	counts, err := f.countIn(ctx, by, []messages.Place{place})
	if err != nil {
		return s, err
	}
	s.Files, s.Threads, s.Waiting = channel.Files, channel.Threads, counts[place]
	s.Activity, err = f.Sessions.ActivityIn(ctx, by, place)
	return s, err
}
