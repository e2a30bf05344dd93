package main

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

// render puts the handle of a prompt into the data of its last text.
func render(_ *sdk.Call, message sdk.Outgoing) ([]sdk.Part, error) {
	var parts []sdk.Part
	for _, text := range format(message.Text) {
		parts = append(parts, sdk.Part{Text: text})
	}
	if len(parts) > 0 {
		parts[len(parts)-1].Data = []byte(message.Prompt)
	}
	return sdk.AppendFiles(parts, message.Files)
}

// compose returns the body of a send or an edit. An edit must repeat allowed_mentions, since Discord does not keep
// it. Embeds are off, or Discord would fetch any address that a model wrote.
func compose(content, prompt string) object {
	const flagNoEmbeds = 1 << 2
	rows := []object{}
	if prompt != "" {
		const row, button, green, red = 1, 2, 3, 4
		approve, deny := sdk.ButtonData(prompt)
		rows = append(rows, object{"type": row, "components": []object{
			{"type": button, "style": green, "label": "Approve", "custom_id": approve},
			{"type": button, "style": red, "label": "Deny", "custom_id": deny},
		}})
	}
	return object{"content": content, "allowed_mentions": object{"parse": []string{}}, "flags": flagNoEmbeds, "components": rows}
}

func send(c *sdk.Call, delivery sdk.Delivery) (string, error) {
	path, err := destination(c, delivery.ConversationID, delivery.ThreadID)
	if err != nil {
		return "", err
	}
	body := compose(delivery.Part.Text, string(delivery.Part.Data))
	// Discord drops a duplicate nonce for a few minutes, so a retry after a server error shows only once.
	body["nonce"], body["enforce_nonce"] = fmt.Sprintf("%.12x", sha256.Sum256([]byte(delivery.Key))), true
	if isID(delivery.ReplyTo) && delivery.Index == 0 {
		body["message_reference"] = object{"message_id": delivery.ReplyTo, "fail_if_not_exists": false}
	}
	r := request("POST", path+"/messages", body)
	if file := delivery.Part.File; file != nil {
		r.Body, r.Form = nil, []sdk.FormField{{Name: "payload_json", Value: string(r.Body)}, {Name: "files[0]", File: file.Handle}}
	}
	var sent struct{ ID string }
	err = do(c, r, &sent)
	return sent.ID, err
}

func act(c *sdk.Call, action sdk.Action) error {
	path, err := destination(c, action.ConversationID, action.ThreadID)
	messagePath := path + "/messages/" + action.MessageID
	switch {
	case err != nil:
		return err
	case action.Name == sdk.ActionTyping:
		return call(c, "POST", path+"/typing", nil, nil)
	case !isID(action.MessageID):
		return sdk.Permanent("%.80q is not the id of a Discord message", action.MessageID)
	case action.Name == sdk.ActionEdit && action.Part != nil:
		return call(c, "PATCH", messagePath, compose(action.Part.Text, ""), nil)
	case action.Name == sdk.ActionEdit:
		texts := format(action.Text)
		if len(texts) != 1 {
			return sdk.Permanent("an edit needs text that fits one message: %d characters with its markup", maxText)
		}
		return call(c, "PATCH", messagePath, compose(texts[0], ""), nil)
	case action.Name == sdk.ActionDelete:
		const unknownMessage = "10008"
		return jsonapi.Ignore(call(c, "DELETE", messagePath, nil, nil), unknownMessage)
	case action.Name == sdk.ActionReact:
		return call(c, "PUT", messagePath+"/reactions/"+url.PathEscape(strings.TrimSpace(action.Text))+"/@me", nil, nil)
	}
	return sdk.Permanent("Discord has no action %.80q", action.Name)
}

// download reads the message again, since the address of a file expires.
func download(c *sdk.Call, attachment sdk.Attachment) (sdk.File, error) {
	channel, rest, _ := strings.Cut(attachment.Ref, "/")
	id, wanted, _ := strings.Cut(rest, "/")
	var m message
	if err := call(c, "GET", "/channels/"+channel+"/messages/"+id, nil, &m); err != nil {
		return sdk.File{}, err
	}
	for _, snapshot := range m.Snapshots {
		m.Attachments = append(m.Attachments, snapshot.Message.Attachments...)
	}
	for _, a := range m.Attachments {
		if address, err := url.Parse(a.URL); a.ID == wanted && err == nil {
			return c.Download(sdk.Target{Endpoint: "files", Host: address.Hostname(), Path: address.EscapedPath(), Query: address.RawQuery})
		}
	}
	return sdk.File{}, sdk.Permanent("the file was removed from its message")
}
