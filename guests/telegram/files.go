package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

const maxPhoto = 10_000_000

// attachments returns the message's file, if it has one. An album is several messages.
func (m *message) attachments() []sdk.Attachment {
	var largest *media
	if len(m.Photo) > 0 {
		largest = &m.Photo[len(m.Photo)-1]
	}
	// An animation is also given as a document, so only the first match counts.
	for _, kind := range []struct {
		file            *media
		name, mediaType string
	}{
		{m.Document, "document", ""},
		{largest, "photo.jpg", "image/jpeg"},
		{m.Voice, "voice.ogg", "audio/ogg"},
		{m.Audio, "audio", ""},
		{cmp.Or(m.Video, m.VideoNote, m.Animation), "video.mp4", "video/mp4"},
		{m.Sticker, "sticker", ""},
	} {
		if f := kind.file; f != nil {
			return []sdk.Attachment{{
				Ref: f.FileID, Name: cmp.Or(f.Name, kind.name), MediaType: cmp.Or(f.MediaType, kind.mediaType), Size: f.Size,
			}}
		}
	}
	return nil
}

func download(c *sdk.Call, attachment sdk.Attachment) (sdk.File, error) {
	var file struct {
		Path string `json:"file_path"`
	}
	if err := call(c, "getFile", map[string]string{"file_id": attachment.Ref}, &file); err != nil {
		return sdk.File{}, err
	}
	if file.Path == "" || file.Path[0] == '/' {
		return sdk.File{}, sdk.Permanent("the Bot API server gives no download for this file; if it is your own, run it without --local")
	}
	path := "/" + strings.NewReplacer("%", "%25", "?", "%3F").Replace(file.Path)
	return c.Download(sdk.Target{Endpoint: "files", Path: path})
}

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
