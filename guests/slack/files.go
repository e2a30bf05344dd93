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

// callWithForm runs one of the methods that do not accept JSON.
func callWithForm(c *sdk.Call, method string, form url.Values, result any) error {
	return do(c, sdk.Request{
		Target: sdk.Target{Endpoint: "api", Path: "/" + method}, Method: "POST",
		Headers: map[string]string{"Content-Type": "application/x-www-form-urlencoded"}, Body: []byte(form.Encode()),
	}, result)
}

// fileTarget keeps the address's host name, so that Bulkhead refuses an address outside the endpoint.
func fileTarget(endpoint, address string) (sdk.Target, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return sdk.Target{}, sdk.Permanent("Slack gives no address for this file")
	}
	return sdk.Target{Endpoint: endpoint, Host: u.Hostname(), Path: u.EscapedPath(), Query: u.RawQuery}, nil
}

const scopeHint = "check that the app has the scope files:read, and was installed again after that"

func download(c *sdk.Call, attachment sdk.Attachment) (sdk.File, error) {
	// An event from a shared channel has only the file's id.
	var info struct {
		File struct {
			Name      string
			MediaType string `json:"mimetype"`
			Address   string `json:"url_private"`
			Size      int64
		}
	}
	if err := callWithForm(c, "files.info", url.Values{"file": {attachment.Ref}}, &info); err != nil {
		return sdk.File{}, err
	}
	target, err := fileTarget("files", info.File.Address)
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
	case strings.HasPrefix(response.File.MediaType, "text/html") && response.File.Size != info.File.Size:
		return sdk.File{}, sdk.Permanent("Slack sent its sign-in page in place of the file; %s", scopeHint)
	}
	return sdk.File{Handle: response.File.Handle, Name: info.File.Name, MediaType: info.File.MediaType}, nil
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
