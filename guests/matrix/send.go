package main

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
	"github.com/bulkhead-host/bulkhead/guests/sdk/markdown"
)

func render(_ *sdk.Call, message sdk.Outgoing) ([]sdk.Part, error) {
	parts, err := sdk.AppendFiles(format(message.Text), message.Files)
	if err == nil && message.Prompt != "" {
		// The prompt is a message of its own, so that markup in the text cannot hide or change it.
		parts = append(parts, format(sdk.TypedPrompt(message.Prompt))...)
	}
	return parts, err
}

// notice returns the content of a text message. Other bots do not answer an m.notice, and the empty m.mentions
// notifies nobody.
func notice(part sdk.Part) object {
	return object{
		"msgtype": "m.notice", "body": part.Text, "m.mentions": object{},
		"format": "org.matrix.custom.html", "formatted_body": string(part.Data),
	}
}

func checkRoom(c *sdk.Call, id string) error {
	if !strings.HasPrefix(id, "!") {
		return sdk.Permanent(`%.80q is not the id of a room, which starts with "!"`, id)
	}
	if indexOfRoom(encryptedRooms.Get(c), id) >= 0 {
		return sdk.Permanent("the room %s is encrypted, and the bot cannot encrypt; use a room without encryption", id)
	}
	return nil
}

func send(c *sdk.Call, delivery sdk.Delivery) (string, error) {
	if err := checkRoom(c, delivery.ConversationID); err != nil {
		return "", err
	}
	body := notice(delivery.Part)
	if file := delivery.Part.File; file != nil {
		var err error
		if body, err = upload(c, *file); err != nil {
			return "", err
		}
	}
	parent := eventID(delivery.ReplyTo)
	if delivery.ThreadID != "" {
		// Reply is for clients without threads, which show the message as a reply instead.
		body["m.relates_to"] = relation{
			Type: "m.thread", Event: delivery.ThreadID,
			Fallback: parent == "" || delivery.Index > 0, Reply: reference{cmp.Or(parent, delivery.ThreadID)},
		}
	} else if parent != "" && delivery.Index == 0 {
		body["m.relates_to"] = relation{Reply: reference{parent}}
	}
	return sendEvent(c, delivery.ConversationID, "m.room.message", delivery.Key, body)
}

// sendEvent sends an event. For a duplicate key, the homeserver returns the id of the first event.
func sendEvent(c *sdk.Call, room, kind, key string, body object) (string, error) {
	var sent reference
	err := api.Call(c, "PUT", roomPath(room, "send", kind, key), body, &sent)
	return sent.Event, err
}

func act(c *sdk.Call, action sdk.Action) error {
	room := action.ConversationID
	err := checkRoom(c, room)
	switch {
	case err != nil:
	case action.Name == sdk.ActionTyping:
		err = api.Call(c, "PUT", roomPath(room, "typing", botAccount.Get(c).ID), object{"typing": true, "timeout": 6000}, nil)
	case eventID(action.MessageID) == "":
		err = sdk.Permanent("%.80q is not the id of a Matrix event", action.MessageID)
	case action.Name == sdk.ActionEdit:
		err = edit(c, action)
	case action.Name == sdk.ActionDelete:
		err = api.Call(c, "PUT", roomPath(room, "redact", action.MessageID, action.Key), object{}, nil)
	case action.Name == sdk.ActionReact:
		reaction := relation{Type: "m.annotation", Event: action.MessageID, Key: strings.TrimSpace(action.Text)}
		_, err = sendEvent(c, room, "m.reaction", action.Key, object{"m.relates_to": reaction})
		err = jsonapi.Ignore(err, "M_DUPLICATE_ANNOTATION")
	default:
		err = sdk.Permanent("Matrix has no action %.80q", action.Name)
	}
	return err
}

func edit(c *sdk.Call, action sdk.Action) error {
	parts := format(action.Text)
	if action.Part != nil {
		parts = []sdk.Part{*action.Part}
	}
	if len(parts) != 1 {
		return sdk.Permanent("an edit needs text that fits one message, of about %d bytes", maxContent/2)
	}
	_, err := sendEvent(c, action.ConversationID, "m.room.message", action.Key, object{
		"msgtype": "m.notice", "body": "* " + parts[0].Text, "m.mentions": object{},
		"m.new_content": notice(parts[0]), "m.relates_to": relation{Type: "m.replace", Event: action.MessageID},
	})
	return err
}

// maxContent bounds the plain and HTML forms of a text together, in bytes of JSON. A whole event may have 65,536
// bytes, including what servers add, and an edit holds the plain form twice.
const maxContent = 30_000

// format returns parts that have the plain form as their text, and HTML as their data.
func format(source string) []sdk.Part {
	return markdown.Parts(markdown.Parse(source).SpellLinks(markdown.Web), maxContent, measure, func(text markdown.Text) sdk.Part {
		return sdk.Part{Text: text.SpellLinks(nil).String(), Data: []byte(markdown.HTML{}.Render(text))}
	})
}

// measure returns an upper bound on the size of both forms. It runs often, so it does not write them.
func measure(text markdown.Text) (size int) {
	const mostTags = len(`<blockquote><a href=\"\"><del><em><strong><code></code></strong></em></del></a></blockquote> ()`)
	for _, run := range text {
		size += mostTags + len(run.Language) + 2*len(run.URL) + 4*strings.Count(run.URL, "&") + 2*len(run.Text)
		for _, b := range []byte(run.Text) {
			// HTML or JSON escapes these. 0xa8 and 0xa9 are the last bytes of U+2028 and U+2029.
			switch b {
			case '&', '<', '>', '"', '\\', '\n', '\t', 0xa8, 0xa9:
				size += 6
			}
		}
	}
	return size
}

// mediaPath turns mxc://server/id into "/server/id", and anything else into "".
func mediaPath(address string) string {
	rest, isMedia := strings.CutPrefix(address, "mxc://")
	server, id, _ := strings.Cut(rest, "/")
	if !isMedia || server == "" || id == "" || len(address) > 1024 {
		return ""
	}
	return "/" + url.PathEscape(server) + "/" + url.PathEscape(id)
}

func download(c *sdk.Call, attachment sdk.Attachment) (sdk.File, error) {
	var err error
	// Servers older than Matrix 1.11 serve only the second path.
	for _, prefix := range []string{"/_matrix/client/v1/media/download", "/_matrix/media/v3/download"} {
		var response sdk.Response
		response, err = c.HTTP(sdk.Request{Target: sdk.Target{Endpoint: "media", Path: prefix + mediaPath(attachment.Ref)}, Save: true})
		if err != nil {
			break
		} else if response.File != nil {
			return sdk.File{Handle: response.File.Handle}, nil
		}
		if err = api.Decode(response, nil); jsonapi.ErrorOf(err).Code != "M_UNRECOGNIZED" {
			break
		}
	}
	return sdk.File{}, err
}

// upload stores a file on the homeserver, and returns the content of a message that shows it.
func upload(c *sdk.Call, file sdk.File) (object, error) {
	name, mediaType := cmp.Or(file.Name, "file"), cmp.Or(file.MediaType, "application/octet-stream")
	var stored struct {
		Address string `json:"content_uri"`
	}
	err := api.Do(c, sdk.Request{
		Target: sdk.Target{Endpoint: "media", Path: "/_matrix/media/v3/upload", Query: url.Values{"filename": {name}}.Encode()},
		Method: "POST", Headers: map[string]string{"Content-Type": mediaType}, File: file.Handle,
	}, &stored)
	kind := "m.file"
	if class, _, _ := strings.Cut(mediaType, "/"); class == "image" || class == "audio" || class == "video" {
		kind = "m." + class
	}
	return object{
		"msgtype": kind, "body": name, "filename": name, "url": stored.Address,
		"info": object{"mimetype": mediaType, "size": file.Size}, "m.mentions": object{},
	}, err
}
