package model

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"path"
	"strings"
	"time"
)

// MaxAudioBytes is the largest recording that OpenAI's transcription API takes.
const MaxAudioBytes = 25 << 20

const (
	maxTranscriptBytes    = 1 << 20
	maxTranscriptionTime  = 3 * time.Minute
	transcriptionAttempts = 3
)

// Transcription says which OpenAI-compatible service turns speech into text.
type Transcription struct {
	BaseURL string // default: OpenAI's own service
	Model   string
	Key     string
	Headers map[string]string // the values are secrets
}

// Normalize trims and checks the settings, like Settings.Normalize.
func (t Transcription) Normalize() (Transcription, error) {
	t.Model, t.Key = strings.TrimSpace(t.Model), trimKey(t.Key)
	err := cmp.Or(checkModelName(t.Model), checkKey(t.Key))
	if err == nil {
		t.BaseURL, err = baseURL(audioPath, t.BaseURL)
	}
	if err == nil {
		t.Headers, err = t.service().checkedHeaders()
	}
	if err != nil {
		return Transcription{}, err
	}
	return t, nil
}

// Secrets returns the key and the headers' values.
func (t Transcription) Secrets() []string { return t.service().secrets() }

func (t Transcription) service() service {
	return service{baseURL: t.BaseURL, key: t.Key, headers: t.Headers}
}

// Transcribe returns the words of a recording, which are empty if nobody speaks in it. The name and the media type
// only help to tell its format. Its error is the context's if that ended. Otherwise it is an *Error.
func Transcribe(ctx context.Context, t Transcription, transport http.RoundTripper, name, mediaType string, audio []byte) (string, error) {
	t, err := t.Normalize()
	format := audioFormat(name, mediaType, audio)
	switch {
	case err != nil:
		return "", &Error{Message: "Transcription is not set up correctly.", Detail: err.Error()}
	case len(audio) == 0:
		return "", &Error{Message: "The recording is empty."}
	case len(audio) > MaxAudioBytes:
		return "", &Error{Message: fmt.Sprintf("The recording is larger than %d MiB, the most that can be transcribed.", MaxAudioBytes>>20)}
	case format == "":
		return "", &Error{Message: "The recording's format cannot be transcribed.", Detail: "The formats are FLAC, MP3, MP4, M4A, Ogg, WAV and WebM."}
	}
	limited, cancel := context.WithTimeoutCause(ctx, maxTranscriptionTime, errStalled)
	defer cancel()
	form, contentType := audioForm(t.Model, format, audio)
	for attempt := 1; ; attempt++ {
		text, f := t.post(limited, newHTTPClient(transport), form, contentType)
		if f == nil {
			return text, nil
		} else if ctx.Err() != nil {
			return "", ctx.Err()
		}
		message, transient := f.explain()
		message = strings.Replace(message, "The model", "The transcription model", 1)
		if f.tooLong() {
			message = "The recording is too large for the transcription model."
		}
		if !transient || attempt == transcriptionAttempts || f.retryAfter > maxRetryAfter || limited.Err() != nil {
			return "", &Error{Message: message, Detail: f.detail(t.service()), OfService: f.ofService()}
		}
		select {
		case <-time.After(cmp.Or(f.retryAfter, time.Duration(attempt)*time.Second)):
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

func (t Transcription) post(ctx context.Context, client *http.Client, form []byte, contentType string) (string, *failure) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, t.service().url(audioPath), bytes.NewReader(form))
	if err != nil {
		return "", &failure{cause: err}
	}
	request.Header = t.service().header()
	request.Header.Set("Content-Type", contentType)
	response, err := client.Do(request)
	if err != nil {
		return "", &failure{cause: cmp.Or(context.Cause(ctx), err), unreachable: true}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxTranscriptBytes+1))
	var answer struct{ Text *string }
	switch {
	case response.StatusCode != http.StatusOK:
	case err != nil:
		return "", &failure{cause: cmp.Or(context.Cause(ctx), err)}
	case len(body) > maxTranscriptBytes:
		return "", &failure{cause: fmt.Errorf("%w: the transcript has more than %d MiB", errTooLong, maxTranscriptBytes>>20)}
	case json.Unmarshal(body, &answer) == nil && answer.Text != nil:
		return strings.TrimSpace(strings.ReplaceAll(*answer.Text, "\x00", "")), nil
	}
	return "", failureOf(response, body)
}

// audioForm names the file by its format, since the API reads the extension and the sender's name for it is not needed.
func audioForm(model, format string, audio []byte) (form []byte, contentType string) {
	var buffer bytes.Buffer // writing to it cannot fail
	writer := multipart.NewWriter(&buffer)
	_ = writer.WriteField("model", model)
	_ = writer.WriteField("response_format", "json")
	file, _ := writer.CreatePart(textproto.MIMEHeader{
		"Content-Disposition": {multipart.FileContentDisposition("file", "audio."+format)},
		"Content-Type":        {audioTypes[format]},
	})
	_, _ = file.Write(audio)
	_ = writer.Close()
	return buffer.Bytes(), writer.FormDataContentType()
}

// audioTypes has the media type of each extension that the API accepts.
var audioTypes = map[string]string{
	"flac": "audio/flac", "mp3": "audio/mpeg", "mp4": "video/mp4", "m4a": "audio/mp4", "ogg": "audio/ogg", "wav": "audio/wav", "webm": "audio/webm",
}

// audioAliases are other extensions and media subtypes of those formats. Telegram names its voice notes .oga.
var audioAliases = map[string]string{"oga": "ogg", "opus": "ogg", "mpeg": "mp3", "mpga": "mp3", "wave": "wav", "vnd.wave": "wav", "weba": "webm"}

// audioFormat returns an extension that the API accepts, or "". The data decides where it can, since chats mislabel files.
func audioFormat(name, mediaType string, audio []byte) string {
	switch {
	case bytes.HasPrefix(audio, []byte("fLaC")):
		return "flac"
	case len(audio) >= 12 && string(audio[4:11]) == "ftypM4A":
		return "m4a"
	}
	subtype := func(mediaType string) string {
		mediaType, _, _ = mime.ParseMediaType(mediaType)
		return strings.TrimPrefix(path.Base(mediaType), "x-")
	}
	for _, hint := range []string{subtype(http.DetectContentType(audio)), subtype(mediaType), strings.ToLower(strings.TrimPrefix(path.Ext(name), "."))} {
		if format := cmp.Or(audioAliases[hint], hint); audioTypes[format] != "" {
			return format
		}
	}
	return ""
}
