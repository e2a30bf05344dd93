package main

import (
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// overheard has the keys of the latest messages that were not addressed to the bot. An edit does not say what the
// message was before, so only these are known to have had no answer.
var overheard = sdk.Entry[[]string]{Key: "overheard", Volatile: true}

const maxOverheard = 200

func (m *message) key() string { return decimal(m.Chat.ID) + ":" + decimal(m.ID) }

// receiveEdit emits an edit. It is addressed only if the message that it changes is in unaddressed, so that nothing is
// answered twice.
func receiveEdit(c *sdk.Call, bot user, m *message, raw []byte, unaddressed []string) {
	in, ok := m.incoming(bot, raw)
	// A live location is edited at each step. Telegram also reports changes that are no edit, such as reactions.
	if !ok || m.Location != nil || m.EditDate == 0 || in.Command != nil {
		return
	}
	// The host drops a repeat of either id as a duplicate.
	in.MessageID, in.SentAt, in.Album = "edit:"+in.MessageID, m.EditDate*1000, ""
	if !*in.Addressed || !slices.Contains(unaddressed, m.key()) {
		hash := fnv.New32a()
		hash.Write([]byte(in.Text))
		in.MessageID += fmt.Sprintf(":%d:%x", m.EditDate, hash.Sum32())
		in.Text, in.Addressed = joined(" ", "(edited)", in.Text), new(false)
		in.ReplyTo, in.Quotes = decimal(m.ID), nil
		in.Attachments = slices.DeleteFunc(in.Attachments, func(a sdk.Attachment) bool { return a.Quoted })
	}
	c.Emit(in)
}
