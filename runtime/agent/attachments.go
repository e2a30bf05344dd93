package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"mime"
	"path"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/document"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// What one turn is shown of its files without asking. The model can read the rest with read_attachment.
const (
	maxSmallFile  = 16 << 10
	maxSmallFiles = 10
	maxRecordings = 5
	// maxTranscript is about four hours of speech.
	maxTranscript = 256 << 10
)

const unreadNote = "not shown; read_attachment gives its text, if it has any"

// fileReader fetches one turn's files, and keeps count of them.
type fileReader struct {
	*Agent
	turn *turn

	pictures, pictureBytes, texts, recordings int
}

// read fills in each file among the enclosures, or gives it a note that says why the model is not shown it.
func (r *fileReader) read(ctx context.Context, enclosures []session.Enclosure) {
	for i := range enclosures {
		file := &enclosures[i]
		if file.Kind != session.File {
			continue
		}
		mediaType := strings.ToLower(file.MediaType)
		if mediaType == "" || mediaType == "application/octet-stream" {
			mediaType = mime.TypeByExtension(path.Ext(file.Name))
		}
		switch family, _, _ := strings.Cut(mediaType, "/"); {
		case family == "image" && !strings.Contains(mediaType, "svg"):
			file.Note = r.picture(ctx, file)
		case family == "audio":
			file.Note = r.recording(ctx, file)
		case family == "video":
			file.Note = strings.TrimSuffix("you cannot watch this video; "+r.recording(ctx, file), "; ")
		default:
			file.Note = r.smallText(ctx, file)
		}
	}
}

// errTooLarge means that a file is too large for what it was fetched for.
var errTooLarge = errors.New("it is too large")

// fetch returns a file's content, unless it has more than limit bytes. Any other error has been reported to operators.
func (r *fileReader) fetch(ctx context.Context, file *session.Enclosure, limit int64) ([]byte, error) {
	if file.Size > limit {
		return nil, errTooLarge
	}
	stored, err := twice(ctx, func() (messages.File, error) {
		return r.config.Connections.Attachment(ctx, r.turn.Caller(), file.Message, file.Index)
	})
	if fault.Code(err) == abi.CodeTooLarge {
		return nil, errTooLarge
	}
	var data []byte
	if err == nil {
		if file.Size = stored.Size; file.Size > limit {
			return nil, errTooLarge
		}
		data, err = stored.Bytes(ctx)
	}
	if err != nil {
		if fault.Code(err) == "" {
			postgres.LogUnexpected(ctx, r.config.Log.Warn, "fetching a received file", err)
		}
		r.turn.tell(fmt.Sprintf("A file could not be fetched: %s.", strings.TrimSuffix(causeFor(err), ".")))
	}
	return data, err
}

const unfetchedNote = "it could not be fetched"

func (r *fileReader) picture(ctx context.Context, file *session.Enclosure) (note string) {
	tooMany := fmt.Sprintf("this picture is not shown, since you are shown up to %d, of %d MiB together", maxPictures, maxPictureBytes>>20)
	if r.pictures == maxPictures {
		return tooMany
	}
	shown, err := r.shrinker.picture(ctx, fileID{file.Message, file.Index}, func(ctx context.Context) ([]byte, error) { return r.fetch(ctx, file, maxPictureFile) })
	switch {
	case errors.Is(err, errTooLarge), errors.Is(err, errNoPicture):
		return "this picture is not shown, since " + err.Error()
	case err != nil:
		return unfetchedNote
	case r.pictureBytes+len(shown.Data) > maxPictureBytes:
		return tooMany
	}
	r.pictures, r.pictureBytes, file.PictureBytes = r.pictures+1, r.pictureBytes+len(shown.Data), len(shown.Data)
	return ""
}

func (r *fileReader) recording(ctx context.Context, file *session.Enclosure) (note string) {
	const deaf = "you cannot hear this recording"
	if can, err := r.canTranscribe(ctx); err != nil || !can {
		postgres.LogUnexpected(ctx, r.config.Log.Error, "reading the transcription settings", err)
		return deaf + ", since no transcription is set up; ask for it in writing"
	}
	if r.recordings++; r.recordings > maxRecordings {
		return fmt.Sprintf("%s, since only %d are transcribed in a turn", deaf, maxRecordings)
	}
	data, err := r.fetch(ctx, file, model.MaxAudioBytes)
	if errors.Is(err, errTooLarge) {
		return deaf + ", since it is too large"
	} else if err != nil {
		return deaf + ", since " + unfetchedNote
	}
	words, err := r.transcribe(ctx, file.Name, file.MediaType, data)
	if err != nil {
		r.turn.tell("A recording could not be transcribed: " + explained(err))
		return deaf + ", since its transcription failed; ask for it in writing"
	}
	if file.Kind, file.Text = session.Speech, model.CutMiddle(strings.TrimSpace(words), maxTranscript); file.Text == "" {
		return "nobody speaks in this recording"
	}
	return ""
}

func (r *fileReader) smallText(ctx context.Context, file *session.Enclosure) (note string) {
	if r.texts == maxSmallFiles {
		return unreadNote
	}
	data, err := r.fetch(ctx, file, maxSmallFile)
	if errors.Is(err, errTooLarge) {
		return unreadNote
	} else if r.texts++; err != nil {
		return unfetchedNote
	}
	page, err := document.Plain(document.FromBytes(cmp.Or(file.Name, "the file"), data), 0, maxSmallFile)
	if fault.Code(err) == document.CodeEncoding {
		return "not shown, since it is in an old encoding, probably Windows-1252; read_attachment can take that encoding"
	} else if err != nil || strings.HasPrefix(page.Content, "%PDF-") {
		return unreadNote
	} else if file.Text = page.Content; file.Text == "" {
		return "it is empty"
	}
	return ""
}

// Attachment is a file of a received message, with its place in that message.
type Attachment struct {
	abi.Attachment
	Message int64
	Index   int
}

// Attachments returns the files of those of a run's messages that are still stored, in order.
func (a *Agent) Attachments(ctx context.Context, run *session.Run) (files []Attachment) {
	received, err := messages.GetMany(ctx, a.config.DB, run.Messages())
	// The run's input still names them.
	postgres.LogUnexpected(ctx, a.config.Log.Error, "reading a message's files", err)
	for _, m := range received {
		for index, file := range m.Attachments {
			files = append(files, Attachment{file, m.ID, index})
		}
	}
	return files
}
