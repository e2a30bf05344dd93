package main

import (
	"encoding/json"
	"strings"
)

// event has the parts of Matrix's events that the connector reads.
type event struct {
	ID       string  `json:"event_id"`
	Room     string  `json:"room_id"`
	Type     string  `json:"type"`
	Sender   string  `json:"sender"`
	Time     int64   `json:"origin_server_ts"`
	StateKey *string `json:"state_key"`
	Content  content `json:"content"`
	Unsigned struct {
		Before    content   `json:"prev_content"`
		Deletion  *struct{} `json:"redacted_because"`
		Relations struct {
			Edit *event `json:"m.replace"`
		} `json:"m.relations"`
	} `json:"unsigned"`
}

// UnmarshalJSON keeps the fields that it can read and never fails, since anyone in a room can send content of any
// shape.
func (e *event) UnmarshalJSON(data []byte) error {
	type plain event
	_ = json.Unmarshal(data, (*plain)(e))
	return nil
}

type content struct {
	Membership string `json:"membership"`
	Kind       string `json:"msgtype"`
	Body       string `json:"body"`
	HTML       string `json:"formatted_body"`
	URL        string `json:"url"`
	Filename   string `json:"filename"`
	Info       struct {
		MediaType string `json:"mimetype"`
		Size      int64  `json:"size"`
	} `json:"info"`
	Mentions *struct {
		Users []string `json:"user_ids"`
	} `json:"m.mentions"`
	Relation relation `json:"m.relates_to"`
	Edited   *content `json:"m.new_content"`

	Name      string    `json:"displayname"`
	Place     string    `json:"geo_uri"`
	Live      bool      `json:"live"`
	Encrypted *struct{} `json:"file"`
	Voice     *struct{} `json:"org.matrix.msc3245.voice"`
	Poll      *poll     `json:"m.poll"`
	// Polls are not yet in the specification, and most clients use the proposal's names.
	ProposedPoll *poll `json:"org.matrix.msc3381.poll.start"`
}

type poll struct {
	Question pollText   `json:"question"`
	Answers  []pollText `json:"answers"`
}

type pollText struct {
	Proposed string `json:"org.matrix.msc1767.text"`
	Body     string `json:"body"`
	Forms    []struct {
		Body string `json:"body"`
	} `json:"m.text"`
}

type relation struct {
	Type     string    `json:"rel_type,omitempty"`
	Event    string    `json:"event_id,omitempty"`
	Key      string    `json:"key,omitempty"`
	Fallback bool      `json:"is_falling_back,omitempty"`
	Reply    reference `json:"m.in_reply_to,omitzero"`
}

type reference struct {
	Event string `json:"event_id"`
}

// eventID returns id if it has the form of an event id, and otherwise "". A sender can put anything in a relation.
func eventID(id string) string {
	if !strings.HasPrefix(id, "$") || len(id) > 255 {
		return ""
	}
	return id
}

// editedBy returns e with the content of an edit. It reports false, and changes nothing, if the edit is not valid:
// anyone can send one that names someone else's event, and the edits of a deleted event stay in the room.
func (e event) editedBy(edit *event) (_ event, valid bool) {
	if edit == nil || edit.Content.Edited == nil || edit.Sender != e.Sender || edit.Type != e.Type || e.isEdit() || e.Unsigned.Deletion != nil {
		return e, false
	}
	related := e.Content.Relation
	e.Content = *edit.Content.Edited
	e.Content.Relation = related
	return e, true
}

func (e event) isEdit() bool { return e.Content.Relation.Type == "m.replace" }

// thread returns the id of the first event of e's thread, or "".
func (e event) thread() string {
	if e.Content.Relation.Type != "m.thread" {
		return ""
	}
	return eventID(e.Content.Relation.Event)
}

// repliesTo returns the id of the event that e replies to, or "". Clients without threads are shown a message of a
// thread as a reply to the one before, which its sender did not choose.
func (e event) repliesTo() string {
	if e.Content.Relation.Fallback {
		return ""
	}
	return eventID(e.Content.Relation.Reply.Event)
}
