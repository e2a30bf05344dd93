package main

import (
	"cmp"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// extensions complete the name of a file that Telegram gives none. Transcription services go by the extension.
var extensions = map[string]string{
	"image/jpeg": ".jpg", "image/webp": ".webp", "audio/ogg": ".ogg", "audio/mpeg": ".mp3", "audio/mp4": ".m4a",
	"video/mp4": ".mp4", "video/webm": ".webm", "application/x-tgsticker": ".tgs",
}

func (r *reading) media(m *media) {
	photo := m.Photo
	if len(photo) == 0 && m.LivePhoto != nil {
		photo = m.LivePhoto.Photo
	}
	if len(photo) > 0 {
		r.file(&photo[len(photo)-1], "photo", "image/jpeg") // the last size is the largest
	}
	// An animation is also given as a document.
	if m.Animation != nil {
		r.file(m.Animation, "animation", "video/mp4")
	} else {
		r.file(m.Document, "document", "")
	}
	r.file(m.LivePhoto, "live-photo", "video/mp4")
	r.file(m.Video, "video", "video/mp4")
	notes := len(r.files)
	r.file(cmp.Or(m.Voice, m.VoiceNote), "voice", "audio/ogg")
	r.file(m.VideoNote, "video-note", "video/mp4")
	for i := notes; i < len(r.files); i++ {
		r.files[i].Voice = true
	}
	if audio := m.Audio; audio != nil {
		r.file(audio, cmp.Or(joined(" - ", audio.Performer, audio.Title), "audio"), "audio/mpeg")
	}
	if sticker := m.Sticker; sticker != nil {
		r.line(sticker.Emoji)
		r.file(sticker, "sticker", sticker.stickerType())
	}
	r.place(m.Venue, m.Location)
	if m.Link != nil {
		r.line(m.Link.URL)
	}
}

func (f *file) stickerType() string {
	switch {
	case f.IsVideo:
		return "video/webm"
	case f.IsAnimated:
		return "application/x-tgsticker"
	}
	return "image/webp"
}

// file adds f, unless it is nil. The name and the media type are defaults.
func (r *reading) file(f *file, name, mediaType string) {
	if f != nil {
		mediaType = cmp.Or(f.MediaType, mediaType)
		r.attach(sdk.Attachment{Ref: f.ID, Name: cmp.Or(f.Name, name+extensions[mediaType]), MediaType: mediaType, Size: f.Size})
	}
}

func (r *reading) attach(attachment sdk.Attachment) {
	if len(r.files) == sdk.MaxAttachments {
		r.omit("the files after the first " + decimal(sdk.MaxAttachments))
		return
	}
	r.files = append(r.files, attachment)
}

func download(c *sdk.Call, attachment sdk.Attachment) (sdk.File, error) {
	var file struct {
		Path string `json:"file_path"`
	}
	if err := call(c, "getFile", map[string]string{"file_id": attachment.Ref}, &file); err != nil {
		if strings.Contains(err.Error(), "file is too big") {
			err = &sdk.Error{Code: sdk.CodeTooLarge, Message: err.Error(), Permanent: true}
		}
		return sdk.File{}, err
	}
	if file.Path == "" || file.Path[0] == '/' {
		return sdk.File{}, sdk.Permanent("the Bot API server gives no download for this file; if it is your own, run it without --local")
	}
	path := "/" + strings.NewReplacer("%", "%25", "?", "%3F").Replace(file.Path)
	return c.Download(sdk.Target{Endpoint: "files", Path: path})
}
