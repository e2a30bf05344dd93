package main

import (
	"net/url"
	"slices"
	"strconv"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

// history reads at most this many pages of a room. A page of the largest events still fits in one response.
const historyPages, historyPage = 20, 50

func history(c *sdk.Call, request sdk.HistoryRequest) ([]sdk.Message, error) {
	bot, err := signIn(c)
	if err != nil {
		return nil, err
	}
	where, err := fetchRoom(c, request.ConversationID)
	if err != nil {
		return nil, err
	}
	t := threadSearch{HistoryRequest: request, bot: bot, edits: map[[2]string]*event{}}
	if err := t.run(c); err != nil {
		return nil, err
	}
	r := newReader(c, bot, nil)
	if root, found := r.event(request.ConversationID, request.ThreadID); found && root.isFromPerson(bot) {
		t.found = append(t.found, root)
	}
	var messages []sdk.Message
	for _, e := range slices.Backward(t.found) {
		e, _ = e.editedBy(t.edits[[2]string{e.ID, e.Sender}])
		if in, ok := r.message(request.ConversationID, where, e); ok {
			messages = append(messages, in)
		}
	}
	if !t.done && len(messages) > 0 {
		messages[0].Omitted = append(messages[0].Omitted, "any messages of the thread that are too far back in the room")
	}
	return messages, nil
}

// threadSearch goes back through a room's events for those of one thread. The endpoint for relations would be direct,
// but it is outside the manifest's paths, and a new path would make every stored connection wait for an operator.
type threadSearch struct {
	sdk.HistoryRequest
	bot account
	// started is set once the search has passed Before, and done once it has reached the thread's start or the limit.
	started, done bool
	// found is newest first.
	found []event
	// edits has the latest edit of each event, by that event's id and the edit's sender.
	edits map[[2]string]*event
}

func (t *threadSearch) run(c *sdk.Call) error {
	query := url.Values{"dir": {"b"}, "limit": {strconv.Itoa(historyPage)}, "filter": {string(jsonapi.Encode(object{"types": messageTypes}))}}
	for i := 0; i < historyPages && !t.done; i++ {
		var page struct {
			Chunk []event `json:"chunk"`
			End   string  `json:"end"`
		}
		request := api.Request("GET", roomPath(t.ConversationID, "messages"), nil)
		request.Query = query.Encode()
		if err := api.Do(c, request, &page); err != nil {
			return err
		}
		t.done = slices.ContainsFunc(page.Chunk, t.visit) || page.End == "" || page.End == query.Get("from")
		query.Set("from", page.End)
	}
	return nil
}

// visit takes the next older event, and reports whether the search is done.
func (t *threadSearch) visit(e event) bool {
	if key := [2]string{e.Content.Relation.Event, e.Sender}; e.isEdit() && t.edits[key] == nil {
		t.edits[key] = &e
	}
	switch {
	case e.ID == t.ThreadID:
		return true
	case !t.started:
		// An edit that is addressed stands for the event that it changes.
		t.started = e.ID == t.Before || editPrefix+e.ID == t.Before
	case e.thread() == t.ThreadID && e.isFromPerson(t.bot):
		t.found = append(t.found, e)
	}
	return t.started && len(t.found) >= t.Limit-1
}
