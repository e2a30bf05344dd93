package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

func render(_ *sdk.Call, message sdk.Outgoing) ([]sdk.Part, error) {
	var parts []sdk.Part
	texts := format(message.Text)
	for i, text := range texts {
		if i == len(texts)-1 {
			text.Prompt = message.Prompt
		}
		parts = append(parts, sdk.Part{Text: text.HTML, Data: sdk.Pack(text)})
	}
	return sdk.AppendFiles(parts, message.Files)
}

// textOf returns the text that render put into a part.
func textOf(part sdk.Part) (formatted, error) {
	text := formatted{HTML: part.Text}
	err := sdk.Unpack(part.Data, &text)
	return text, err
}

// destination is the chat and topic to send to. With Message set, it is a message to change.
type destination struct {
	// Chat is a number, or the "@name" of a public chat.
	Chat    any    `json:"chat_id"`
	Thread  int64  `json:"message_thread_id,omitempty"`
	Direct  int64  `json:"direct_messages_topic_id,omitempty"`
	Reply   *reply `json:"reply_parameters,omitempty"`
	Message int64  `json:"message_id,omitempty"`
}

type reply struct {
	Message       int64 `json:"message_id"`
	EvenIfDeleted bool  `json:"allow_sending_without_reply"`
}

// directTopic starts the id of one person's thread in the direct messages of a channel.
const directTopic = "direct:"

func chatID(conversation string) any {
	if id, err := strconv.ParseInt(conversation, 10, 64); err == nil {
		return id
	}
	return conversation
}

func parseDestination(conversation, thread string) (destination, error) {
	to := destination{Chat: chatID(conversation)}
	// A forum's General topic has this id, and is addressed without it.
	if general := "1"; thread == "" || thread == general {
		return to, nil
	}
	number, direct := strings.CutPrefix(thread, directTopic)
	switch id, err := strconv.ParseInt(number, 10, 64); {
	case err != nil:
		return to, sdk.Permanent("%.80q is not the id of a Telegram topic", thread)
	case direct:
		to.Direct = id
	default:
		to.Thread = id
	}
	return to, nil
}

func send(c *sdk.Call, delivery sdk.Delivery) (string, error) {
	to, err := parseDestination(delivery.ConversationID, delivery.ThreadID)
	if err != nil {
		return "", err
	}
	// ReplyTo may be the id of a tap on a button, which is not a number and cannot be quoted.
	if parent, err := strconv.ParseInt(delivery.ReplyTo, 10, 64); err == nil && delivery.Index == 0 {
		to.Reply = &reply{Message: parent, EvenIfDeleted: true}
	}
	var sent message
	err = followMigration(c, delivery.ConversationID, to, func(to destination) error {
		if file := delivery.Part.File; file != nil {
			return upload(c, to, *file, &sent)
		}
		text, err := textOf(delivery.Part)
		if err != nil {
			return err
		}
		return sendText(c, "sendMessage", to, text, &sent)
	})
	return decimal(sent.ID), err
}

// followMigration calls try, and calls it again with the new chat id if the group has become a supergroup.
// Messages get new numbers there, so the reply and the thread are dropped.
func followMigration(c *sdk.Call, conversation string, to destination, try func(destination) error) error {
	err := try(to)
	moved := details(err).Parameters.MigrateTo
	if moved == 0 || decimal(moved) == conversation {
		return err
	}
	c.Moved(conversation, decimal(moved))
	return try(destination{Chat: moved})
}

// sendText sends or edits text, and falls back to plain text if Telegram refuses the markup. Previews are off, or
// Telegram would fetch any address that a model wrote.
func sendText(c *sdk.Call, method string, to destination, text formatted, result any) error {
	params := struct {
		destination
		Text      string          `json:"text"`
		ParseMode string          `json:"parse_mode,omitempty"`
		Preview   map[string]bool `json:"link_preview_options"`
		Buttons   *keyboard       `json:"reply_markup,omitempty"`
	}{to, text.HTML, "HTML", map[string]bool{"is_disabled": true}, buttons(text.Prompt)}
	err := call(c, method, params, result)
	if isBadRequest(err, "entit") { // "can't parse entities", "ENTITIES_TOO_LONG", "ENTITY_…"
		params.Text, params.ParseMode = text.Plain, ""
		return call(c, method, params, result)
	}
	return err
}

func act(c *sdk.Call, action sdk.Action) error {
	if action.Name == sdk.ActionTyping {
		return showTyping(c, action)
	}
	id, err := strconv.ParseInt(action.MessageID, 10, 64)
	if err != nil {
		return sdk.Permanent("%.80q is not the id of a Telegram message", action.MessageID)
	}
	// These actions do not follow a migration, since the same id names another message in the supergroup.
	to := destination{Chat: chatID(action.ConversationID), Message: id}
	switch action.Name {
	case sdk.ActionEdit:
		text, err := editedText(action)
		if err != nil {
			return err
		}
		return ignore(sendText(c, "editMessageText", to, text, nil), "message is not modified")
	case sdk.ActionDelete:
		return ignore(call(c, "deleteMessage", to, nil), "message to delete not found")
	case sdk.ActionReact:
		// Telegram's list of reactions spells each without the variation selector that keyboards add.
		emoji := strings.ReplaceAll(strings.TrimSpace(action.Text), "\ufe0f", "")
		return call(c, "setMessageReaction", struct {
			destination
			Reaction []map[string]string `json:"reaction"`
		}{to, []map[string]string{{"type": "emoji", "emoji": emoji}}}, nil)
	}
	return sdk.Permanent("Telegram has no action %.80q", action.Name)
}

func editedText(action sdk.Action) (formatted, error) {
	if action.Part != nil {
		return textOf(*action.Part)
	}
	texts := format(action.Text)
	if len(texts) != 1 {
		return formatted{}, sdk.Permanent("an edit needs text that fits one message: %d characters and %d styled ranges", maxText, maxEntities)
	}
	return texts[0], nil
}

// ignore treats a bad request with these words in its description as success.
func ignore(err error, words string) error {
	if isBadRequest(err, words) {
		return nil
	}
	return err
}

func showTyping(c *sdk.Call, action sdk.Action) error {
	to, err := parseDestination(action.ConversationID, action.ThreadID)
	if err != nil || to.Direct != 0 { // a channel's direct messages show no typing
		return err
	}
	return followMigration(c, action.ConversationID, to, func(to destination) error {
		return call(c, "sendChatAction", struct {
			destination
			Action string `json:"action"`
		}{to, "typing"}, nil)
	})
}

const maxPhoto = 10_000_000

// upload sends a picture as a photo, and anything else as a document.
func upload(c *sdk.Call, to destination, file sdk.File, sent *message) error {
	if (file.MediaType == "image/jpeg" || file.MediaType == "image/png") && file.Size <= maxPhoto {
		err := api.Do(c, form("sendPhoto", to, sdk.FormField{Name: "photo", File: file.Handle}), sent)
		// Telegram refuses photos of some shapes, but accepts them as documents.
		if !isBadRequest(err, "photo") && !isBadRequest(err, "image") {
			return err
		}
	}
	return api.Do(c, form("sendDocument", to, sdk.FormField{Name: "document", File: file.Handle}), sent)
}

func form(method string, to destination, file sdk.FormField) sdk.Request {
	fields := []sdk.FormField{{Name: "chat_id", Value: fmt.Sprint(to.Chat)}}
	if to.Thread != 0 {
		fields = append(fields, sdk.FormField{Name: "message_thread_id", Value: decimal(to.Thread)})
	}
	if to.Direct != 0 {
		fields = append(fields, sdk.FormField{Name: "direct_messages_topic_id", Value: decimal(to.Direct)})
	}
	if to.Reply != nil {
		fields = append(fields, sdk.FormField{Name: "reply_parameters", Value: string(jsonapi.Encode(to.Reply))})
	}
	return sdk.Request{Target: sdk.Target{Endpoint: "api", Path: "/" + method}, Method: "POST", Form: append(fields, file)}
}
