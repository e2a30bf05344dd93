package grant

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhead-host/bulkhead/abi"
)

// CaptureFrom returns a response's body or a frame with handles in place of the
// values that the manifest captures from that target.
func (g *Grant) CaptureFrom(target abi.Target, data []byte) []byte {
	if len(g.Manifest.Captures) == 0 {
		return data
	}
	segments, _ := splitPath(escapeStrays(target.Path)) // nothing comes from a path that is refused
	return g.captureJSON(data, g.captures(func(c abi.Capture) bool {
		return c.Endpoint == target.Endpoint && within(segments, c.Request)
	}))
}

// CaptureWebhook does the same for a webhook's body.
func (g *Grant) CaptureWebhook(contentType string, body []byte) []byte {
	if mediaType, _, _ := mime.ParseMediaType(contentType); mediaType != "application/x-www-form-urlencoded" {
		return g.captureJSON(body, g.captures(func(c abi.Capture) bool { return c.Webhook && c.Form == "" }))
	}
	for _, c := range g.captures(func(c abi.Capture) bool { return c.Form != "" }) {
		body = []byte(replaceParameter(string(body), c.Form, func(value string) string {
			if c.JSON == "" {
				return g.hide(c, value)
			}
			return string(g.captureJSON([]byte(value), []abi.Capture{c}))
		}))
	}
	return body
}

func (g *Grant) captures(applies func(abi.Capture) bool) []abi.Capture {
	return slices.DeleteFunc(slices.Clone(g.Manifest.Captures), func(c abi.Capture) bool { return !applies(c) })
}

// captureJSON leaves every other byte as it is. It stops where the data stops
// being JSON, since a guest could otherwise ask for an encoding that hides the value.
func (g *Grant) captureJSON(data []byte, captures []abi.Capture) []byte {
	if len(captures) == 0 {
		return data
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	var out []byte
	for copied := 0; ; {
		start := int(decoder.InputOffset())
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return append(out, data[copied:]...)
		} else if err != nil {
			return append(out, data[copied:start]...)
		}
		if token.Kind() != '"' {
			continue
		}
		if index := slices.IndexFunc(captures, func(c abi.Capture) bool { return pointsAt(decoder, c.JSON) }); index >= 0 {
			handle, _ := json.Marshal(g.hide(captures[index], token.String())) // a string always encodes
			start += bytes.IndexByte(data[start:], '"')
			out, copied = append(append(out, data[copied:start]...), handle...), int(decoder.InputOffset())
		}
	}
}

// pointsAt reports whether the string just read is the value at the pointer, and not its name.
func pointsAt(decoder *jsontext.Decoder, pointer string) bool {
	depth := decoder.StackDepth()
	if depth != strings.Count(pointer, "/") {
		return false
	}
	kind, read := decoder.StackIndex(depth)
	return (kind != '{' || read%2 == 0) && string(decoder.StackPointer()) == pointer
}

func (g *Grant) hide(c abi.Capture, value string) string {
	if address, query, _ := strings.Cut(value, "?"); c.Parameter != "" && hasParameter(query, c.Parameter) {
		hidden := replaceParameter(query, c.Parameter, func(value string) string { return g.seal(c, value) })
		if hidden != query {
			return address + "?" + hidden
		}
	}
	// A URL without its parameter may hold the credential elsewhere.
	return g.seal(c, value)
}

// replaceParameter changes each value of one name in a query or form, and keeps the rest as written.
func replaceParameter(query, name string, change func(value string) string) string {
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		if decoded, _ := url.QueryUnescape(key); decoded == name {
			value, _ = url.QueryUnescape(value) // one that cannot be read is dropped
			pairs[i] = key + "=" + url.QueryEscape(change(value))
		}
	}
	return strings.Join(pairs, "&")
}
