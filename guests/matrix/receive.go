package main

import (
	"slices"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// receive emits what people wrote.
func (r *reader) receive(id string, timeline []event) error {
	for _, e := range timeline {
		if !e.isFromPerson(r.bot) {
			continue
		}
		if e.Type == encryptedType {
			explainEncryption(r.call, id)
		}
		where, err := lookUpRoom(r.call, id)
		if err != nil {
			return err
		}
		convert := r.message
		if e.isEdit() {
			convert = r.edit
		}
		in, ok := convert(id, where, e)
		// The bot could not send an answer to an encrypted room.
		if e.Type == encryptedType && indexOfRoom(encryptedRooms.Get(r.call), id) >= 0 {
			in.Addressed = new(false)
		}
		if ok {
			r.call.Emit(in)
		}
	}
	return nil
}

// isFromPerson reports whether e is a message that the bot may answer. A notice comes from another bot or the server.
func (e event) isFromPerson(bot account) bool {
	return e.Sender != bot.ID && e.Sender != "" && slices.Contains(messageTypes, e.Type) && (e.StateKey == nil || e.sharesLiveLocation()) &&
		e.Content.Kind != "m.notice" && e.Content.Kind != "m.server_notice" && e.Content.Relation.Type != "m.annotation"
}

// message converts an event, and reports whether it has any content. A deleted one has none.
func (r *reader) message(id string, where room, e event) (sdk.Message, bool) {
	s := e.read(r.bot)
	// Only the whole id names a person: another server can have the same local part.
	in := sdk.Message{
		MessageID: e.ID, ConversationID: id, ConversationName: where.Name, Private: where.Private,
		SenderID: e.Sender, SenderUsername: e.Sender, SentAt: e.Time, ThreadID: e.thread(), ReplyTo: e.repliesTo(),
		Text: s.text, Attachments: s.files, Omitted: s.omitted,
	}
	if s.empty() {
		return in, false
	}
	parent := r.quote(&in, s.fallback)
	rest, named := sdk.CutName(s.own, r.bot.names()...)
	if e.Content.Kind == "m.text" && s.quoted == "" {
		in.Approval, in.Command = sdk.TypedApproval(rest), sdk.TypedCommand(rest, named)
	}
	in.Addressed = new(where.Private || named || parent.Sender == r.bot.ID || e.mentions(r.bot, s, parent) || in.Approval != nil || in.Command != nil)
	return in, true
}

// mentions reports whether the sender's own words mention the bot.
func (e event) mentions(bot account, s shown, parent event) bool {
	written := s.linksToBot || bot.isIn(s.own)
	// Older clients only write the id, or a link to it.
	if e.Content.Mentions == nil {
		return written
	}
	// Clients also list whoever a quotation or the replied-to message mentions.
	borrowed := bot.isIn(s.quoted) || parent.Content.lists(bot)
	return e.Content.lists(bot) && (written || !borrowed)
}

func (c content) lists(bot account) bool {
	return c.Mentions != nil && slices.Contains(c.Mentions.Users, bot.ID)
}

// editPrefix goes before the id of a message that an edit has addressed to the bot.
const editPrefix = "edit:"

// edit converts an edit. It is addressed only if the message that it changes was not, so that nothing is answered twice.
func (r *reader) edit(id string, where room, e event) (sdk.Message, bool) {
	target := eventID(e.Content.Relation.Event)
	original, found := r.event(id, target)
	if !found {
		original = event{Sender: e.Sender, Type: e.Type}
	}
	changed, valid := original.editedBy(&e)
	in, ok := r.message(id, where, changed)
	if !valid || !ok || target == "" || in.Command != nil || in.Approval != nil {
		return in, false
	}
	in.SentAt = e.Time
	if found && *in.Addressed && r.surelyUnaddressed(id, where, original) {
		in.MessageID = editPrefix + target // the host drops any further one as a duplicate
		return in, true
	}
	in.MessageID, in.Text, in.Addressed = e.ID, "(edited) "+in.Text, new(false)
	in.ReplyTo, in.Quotes = target, nil
	in.Attachments = slices.DeleteFunc(in.Attachments, func(a sdk.Attachment) bool { return a.Quoted })
	return in, true
}

// surelyUnaddressed is false for a reply whose parent cannot be fetched, since that may be the bot's.
func (r *reader) surelyUnaddressed(id string, where room, e event) bool {
	in, ok := r.message(id, where, e)
	return ok && !*in.Addressed && (in.ReplyTo == "" || len(in.Quotes) > 0)
}
