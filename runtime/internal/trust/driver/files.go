package driver

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"mime"
	"mime/multipart"
	"net/textproto"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// File is a file's description and contents. The guest sees only the description.
type File struct {
	abi.File
	Data []byte
}

var errFileTooLarge = fault.New(fault.TooLarge, "too_large", "the file is larger than the platform lets a bot download, or than %d MiB; ask for a smaller one", MaxFile>>20)

// Attachment has the guest download a received file. An error that is not a fault is temporary: the
// host could not run the guest or reach the store.
func (d *Driver) Attachment(ctx context.Context, attachment abi.Attachment) (File, error) {
	var described abi.File
	c := &call{driver: d, op: abi.OpAttachment, result: &described}
	p, err := c.run(ctx, attachment)
	if e, fromGuest := asABIError(err); fromGuest && e.Code == abi.CodeTooLarge {
		d.log(slog.LevelInfo, "%s: %v", c.op, err)
		return File{}, errFileTooLarge
	} else if err != nil {
		return File{}, d.hideGuestError(c.op, err)
	}
	file, saved := c.files[described.Handle]
	if !saved {
		return File{}, d.hideGuestError(c.op, abi.Errorf(abi.CodeInvalid, "the result is not the handle of a saved response"))
	}
	if !p.commit.empty() {
		if err := d.store.Commit(ctx, p.commit); err != nil {
			return File{}, err
		}
	}
	file.Name = truncate(cmp.Or(described.Name, attachment.Name), maxName)
	file.MediaType = truncate(cmp.Or(described.MediaType, attachment.MediaType, file.MediaType), maxName)
	return file, nil
}

// saveFile stores a downloaded body under a new handle. It replaces the call's previous file, which
// bounds the memory of a call.
func (c *call) saveFile(body []byte, mediaType string) *abi.File {
	body = c.driver.grant.Guard.Redact(body)
	file := File{File: abi.File{Handle: rand.Text(), MediaType: c.driver.sanitize(mediaType), Size: int64(len(body))}, Data: body}
	c.files = map[string]File{file.Handle: file}
	return &file.File
}

var errNoFile = abi.Errorf(abi.CodeDenied, "this call has no file with that handle")

// withBody turns a request's file or form into its body.
func (c *call) withBody(r abi.Request) (abi.Request, error) {
	var mediaType string
	switch {
	case r.File != "" && len(r.Form) > 0, len(r.Body) > 0 && (r.File != "" || len(r.Form) > 0):
		return r, abi.Errorf(abi.CodeInvalid, "a request has at most one of body, file and form")
	case r.File != "":
		file, ok := c.files[r.File]
		if !ok {
			return r, errNoFile
		}
		r.Body = file.Data
		return r, nil
	case len(r.Form) > 0:
		var err error
		if r.Body, mediaType, err = c.multipart(r.Form); err != nil {
			return r, err
		}
		headers := map[string]string{}
		maps.Copy(headers, r.Headers)
		maps.DeleteFunc(headers, func(name, _ string) bool { return strings.EqualFold(name, "Content-Type") })
		headers["Content-Type"] = mediaType
		r.Headers = headers
	}
	return r, nil
}

func (c *call) multipart(fields []abi.FormField) (body []byte, mediaType string, err error) {
	var buffer bytes.Buffer
	form := multipart.NewWriter(&buffer)
	for _, field := range fields {
		header, content := textproto.MIMEHeader{}, []byte(field.Value)
		header.Set("Content-Disposition", `form-data; name="`+quoteField(field.Name)+`"`)
		if field.File != "" {
			file, ok := c.files[field.File]
			if !ok {
				return nil, "", errNoFile
			}
			content = file.Data
			header.Set("Content-Disposition", header.Get("Content-Disposition")+`; filename="`+quoteField(cmp.Or(file.Name, "file"))+`"`)
			header.Set("Content-Type", "application/octet-stream")
			if essence, _, err := mime.ParseMediaType(file.MediaType); err == nil {
				header.Set("Content-Type", essence)
			}
		}
		if int64(buffer.Len()+len(content)) > MaxFile+c.driver.maxInput() {
			return nil, "", abi.Errorf(abi.CodeDenied, "a form may hold %d MiB of files", MaxFile>>20)
		}
		// Without room for what follows a file, the buffer would double.
		buffer.Grow(len(content) + envelopeRoom)
		part, err := form.CreatePart(header)
		if err == nil {
			_, err = part.Write(content)
		}
		if err != nil {
			return nil, "", err
		}
	}
	err = form.Close()
	return buffer.Bytes(), form.FormDataContentType(), err
}

// quoteField escapes a name as browsers do, which is what servers expect.
var quoteField = strings.NewReplacer("\r", "%0D", "\n", "%0A", `"`, "%22", `\`, "%5C").Replace
