package main

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

func render(_ *sdk.Call, message sdk.Outgoing) ([]sdk.Part, error) {
	return sdk.AppendFiles(format(message.Text, message.Prompt), message.Files)
}

func send(c *sdk.Call, delivery sdk.Delivery) (string, error) {
	// In Slack a reply is always in a thread. A direct chat would hide the answer there, so it gets none.
	thread := delivery.ThreadID
	if thread == "" && isTimestamp(timestampOf(delivery.ReplyTo)) && !strings.HasPrefix(delivery.ConversationID, "D") {
		thread = timestampOf(delivery.ReplyTo)
	}
	// A slash command leaves no message to start a thread from.
	if strings.HasPrefix(thread, commandPrefix) {
		thread = ""
	}
	if file := delivery.Part.File; file != nil {
		return "", upload(c, delivery.ConversationID, thread, *file)
	}
	params, err := compose(delivery.ConversationID, delivery.Part)
	if err != nil {
		return "", err
	}
	// Previews are off, or Slack would fetch any address that a model wrote.
	params["unfurl_links"], params["unfurl_media"], params["mrkdwn"] = false, false, false
	if thread != "" {
		params["thread_ts"] = thread
	}
	var sent struct{ TS string }
	err = call(c, "chat.postMessage", params, &sent)
	return sent.TS, err
}

// isTimestamp reports whether an id is a message's, and not a click's or a command's.
func isTimestamp(id string) bool { return strings.Trim(id, "0123456789") == "." }

func compose(channel string, part sdk.Part) (object, error) {
	var message formatted
	err := sdk.Unpack(part.Data, &message)
	blocks := []object{{"type": "rich_text", "elements": message.Sections}}
	if message.Prompt != "" {
		button := func(id, label, style string) object {
			return object{"type": "button", "action_id": id, "value": message.Prompt, "style": style, "text": object{"type": "plain_text", "text": label}}
		}
		blocks = append(blocks, object{"type": "actions", "elements": []object{button(approve, "Approve", "primary"), button(deny, "Deny", "danger")}})
	}
	// Without "parse", an edit would turn @names in the text into mentions.
	return object{"channel": channel, "text": part.Text, "blocks": blocks, "parse": "none"}, err
}

func act(c *sdk.Call, action sdk.Action) error {
	channel, ts := action.ConversationID, timestampOf(action.MessageID)
	switch action.Name {
	case sdk.ActionEdit:
		parts := format(action.Text, "")
		if action.Part != nil {
			parts = []sdk.Part{*action.Part}
		}
		if len(parts) != 1 {
			return sdk.Permanent("an edit needs text that fits one message, of about %d bytes", maxText)
		}
		params, err := compose(channel, parts[0])
		if err != nil {
			return err
		}
		params["ts"] = ts
		return call(c, "chat.update", params, nil)
	case sdk.ActionDelete:
		return jsonapi.Ignore(call(c, "chat.delete", object{"channel": channel, "ts": ts}, nil), "message_not_found")
	case sdk.ActionReact:
		name := emojiName(action.Text)
		if name == "" {
			return sdk.Permanent("Slack takes a reaction by name, and that of %.20q is not known here; write it as :name:", action.Text)
		}
		return jsonapi.Ignore(call(c, "reactions.add", object{"channel": channel, "timestamp": ts, "name": name}, nil), "already_reacted")
	}
	return sdk.Permanent("Slack has no action %.80q", action.Name)
}

var emojiNames = map[string]string{
	"👍": "+1", "👎": "-1", "✅": "white_check_mark", "✔": "heavy_check_mark", "❌": "x", "👀": "eyes", "❤": "heart",
	"🎉": "tada", "🙏": "pray", "🔥": "fire", "🤔": "thinking_face", "👋": "wave", "👏": "clap", "👌": "ok_hand", "🙌": "raised_hands",
	"🚀": "rocket", "⚠": "warning", "❓": "question", "❗": "exclamation", "⏳": "hourglass_flowing_sand", "💯": "100", "⭐": "star",
	"😀": "grinning", "😄": "smile", "😊": "blush", "🙂": "slightly_smiling_face", "😂": "joy", "😢": "cry", "💡": "bulb", "📝": "memo",
}

func emojiName(emoji string) string {
	emoji = strings.ReplaceAll(strings.TrimSpace(emoji), "\ufe0f", "")
	if strings.HasPrefix(emoji, ":") {
		return strings.Trim(emoji, ":")
	}
	return emojiNames[emoji]
}

// callWithForm runs one of the methods that do not accept JSON.
func callWithForm(c *sdk.Call, method string, form url.Values, result any) error {
	return do(c, formRequest(method, form), result)
}

func formRequest(method string, form url.Values) sdk.Request {
	return sdk.Request{
		Target: sdk.Target{Endpoint: "api", Path: "/" + method}, Method: "POST",
		Headers: map[string]string{"Content-Type": "application/x-www-form-urlencoded"}, Body: []byte(form.Encode()),
	}
}

// fileTarget turns an address from Slack into a target. It keeps the host name, so that the host refuses an
// address outside the endpoint.
func fileTarget(endpoint, address string) (sdk.Target, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return sdk.Target{}, sdk.Permanent("Slack gives no address for this file")
	}
	return sdk.Target{Endpoint: endpoint, Host: u.Hostname(), Path: u.EscapedPath(), Query: u.RawQuery}, nil
}

// upload makes three requests, of which only the last shows anything in the chat.
func upload(c *sdk.Call, channel, thread string, file sdk.File) error {
	var slot struct {
		Address string `json:"upload_url"`
		ID      string `json:"file_id"`
	}
	form := url.Values{"filename": {cmp.Or(file.Name, "file")}, "length": {strconv.FormatInt(file.Size, 10)}}
	if err := callWithForm(c, "files.getUploadURLExternal", form, &slot); err != nil {
		return err
	}
	target, err := fileTarget("uploads", slot.Address)
	if err != nil {
		return err
	}
	response, err := c.HTTP(sdk.Request{
		Target: target, Method: "POST", Headers: map[string]string{"Content-Type": "application/octet-stream"}, File: file.Handle,
	})
	if err != nil {
		return err
	} else if response.Status != 200 {
		return fmt.Errorf("the upload was answered with HTTP %d", response.Status)
	}
	form = url.Values{"files": {string(jsonapi.Encode([]object{{"id": slot.ID}}))}, "channel_id": {channel}}
	if thread != "" {
		form.Set("thread_ts", thread)
	}
	return callWithForm(c, "files.completeUploadExternal", form, nil)
}
