package main

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// file is a file that a person shared: an upload, a snippet, a clip, a canvas, an e-mail or a link to another service.
type file struct {
	ID, Name, Title, Mode, Subtype, Filetype string
	Size                                     int64

	MediaType string `json:"mimetype"`
	Access    string `json:"file_access"`
	External  bool   `json:"is_external"`
	Address   string `json:"url_private"`
	Download  string `json:"url_private_download"`

	// The rest is set for an e-mail.
	Subject     string
	From        []struct{ Original string }
	Body        string `json:"plain_text"`
	Attachments []struct{ Filename string }
}

func (f file) name() string   { return cmp.Or(f.Name, f.Title) }
func (f file) isCanvas() bool { return f.MediaType == "application/vnd.slack-docs" }

// mediaType is the type of what a download gives.
func (f file) mediaType() string {
	if f.isCanvas() {
		return "text/html"
	}
	// Slack labels some voice clips by their container.
	if container, found := strings.CutPrefix(f.MediaType, "video/"); found && f.Subtype == "slack_audio" {
		return "audio/" + container
	}
	return f.MediaType
}

// unavailable names a file that cannot be downloaded, and is empty for any other.
func (f file) unavailable() string {
	switch {
	case f.Mode == "tombstone", f.Access == "file_not_found":
		return "a file that was deleted"
	case f.Mode == "hidden_by_limit":
		return "a file that the workspace's plan hides"
	case f.Access == "access_denied":
		return "a file that the bot may not read"
	case f.External, f.Mode == "external":
		return fmt.Sprintf("the contents of %q, which is kept outside Slack at %s", f.name(), f.Address)
	case f.Filetype == "list":
		return fmt.Sprintf("the rows of the Slack list %q", cmp.Or(f.Title, f.Name))
	}
	return ""
}

func (r *reader) addFiles(files []file, quoted bool) {
	for _, f := range files {
		if slices.ContainsFunc(r.in.Attachments, func(a sdk.Attachment) bool { return a.Ref == f.ID }) {
			continue
		}
		if f.Access == "check_file_info" && r.complete != nil {
			f = r.complete(f)
		}
		if what := f.unavailable(); what != "" {
			r.omit(what)
			continue
		}
		if len(r.in.Attachments) == sdk.MaxAttachments {
			r.omit(fmt.Sprintf("the files after the first %d", sdk.MaxAttachments))
			return
		}
		isMail := f.Filetype == "email"
		if isMail {
			r.quoteMail(f)
		}
		r.in.Attachments = append(r.in.Attachments, sdk.Attachment{
			Ref: f.ID, Name: f.name(), MediaType: f.mediaType(), Size: f.Size, Quoted: quoted || isMail, Voice: f.Subtype == "slack_audio" || f.Subtype == "slack_video",
		})
	}
}

func (r *reader) quoteMail(f file) {
	quote := sdk.Quote{Text: joinLines("Subject: "+cmp.Or(f.Subject, f.Title), f.Body), SenderName: "an e-mail", Forwarded: true}
	if len(f.From) > 0 {
		quote.SenderName += " from " + f.From[0].Original
	}
	r.in.Quotes = append(r.in.Quotes, quote)
	for _, attached := range f.Attachments {
		r.omit(fmt.Sprintf("the e-mail's attachment %q", attached.Filename))
	}
}

// lookUpFile waits no longer than timeout, unless that is 0.
func lookUpFile(c *sdk.Call, id string, timeout time.Duration) (file, error) {
	var info struct{ File file }
	r := formRequest("files.info", url.Values{"file": {id}})
	r.TimeoutMS = timeout.Milliseconds()
	err := do(c, r, &info)
	return info.File, err
}

// fileCompleter looks up the files of a Slack Connect channel, whose events have only their ids. Slack wants an event
// acknowledged within three seconds, so a file that takes too long stays as it is, and gets its name when it is downloaded.
func fileCompleter(c *sdk.Call) func(file) file {
	deadline := time.Now().Add(2 * time.Second)
	return func(f file) file {
		left := time.Until(deadline)
		if left < time.Millisecond {
			return f
		}
		whole, err := lookUpFile(c, f.ID, left)
		if err != nil {
			fmt.Println("could not look up a file:", err)
			return f
		}
		return whole
	}
}

const scopeHint = "check that the app has the scope files:read, and was installed again after that"

func download(c *sdk.Call, attachment sdk.Attachment) (sdk.File, error) {
	f, err := lookUpFile(c, attachment.Ref, 0)
	if err != nil {
		return sdk.File{}, err
	}
	if what := f.unavailable(); what != "" {
		return sdk.File{}, sdk.Permanent("Slack cannot give %s", what)
	}
	// For a PDF, url_private redirects to a page for people.
	target, err := fileTarget("files", cmp.Or(f.Download, f.Address))
	if err != nil {
		return sdk.File{}, err
	}
	response, err := c.HTTP(sdk.Request{Target: target, Save: true})
	switch {
	case sdk.ErrorOf(err).Code == sdk.CodeDenied:
		return sdk.File{}, fmt.Errorf("%w; if Slack keeps this file, %s", err, scopeHint)
	case err != nil:
		return sdk.File{}, err
	case response.File == nil:
		return sdk.File{}, fmt.Errorf("the download was answered with HTTP %d; %s", response.Status, scopeHint)
	case strings.HasPrefix(response.File.MediaType, "text/html") && response.File.Size != f.Size && !f.isCanvas():
		return sdk.File{}, sdk.Permanent("Slack sent its sign-in page in place of the file; %s", scopeHint)
	}
	return sdk.File{Handle: response.File.Handle, Name: f.name(), MediaType: f.mediaType()}, nil
}
