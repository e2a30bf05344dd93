// Package jsonapi calls a platform's JSON API from a connector. Describe the API
// once with [API]. Its methods build requests, decode results, and turn each
// failure into an [Error] that tells the host whether to retry:
//
//	var api = jsonapi.API{Endpoint: "api"}
//
//	func send(c *sdk.Call, d sdk.Delivery) (string, error) {
//		var sent struct{ ID string }
//		err := api.Call(c, "POST", "/messages", jsonapi.Object{"text": d.Part.Text}, &sent)
//		return sent.ID, err
//	}
//
// [DecodeOrSkip] and [Field] help a connector to get past a received event that it cannot read.
package jsonapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// Object is a JSON object.
type Object = map[string]any

// Encode returns value as JSON. It does not escape "<", ">" and "&", since escapes count towards size limits. It
// panics if the type has no JSON form.
func Encode(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err) // only a type such as a function cannot be encoded
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// Request returns a request with a JSON body, or with none if body is nil.
func Request(method, endpoint, path string, body any) sdk.Request {
	r := sdk.Request{Target: sdk.Target{Endpoint: endpoint, Path: path}, Method: method, Headers: map[string]string{}}
	if body != nil {
		r.Body, r.Headers["Content-Type"] = Encode(body), "application/json; charset=utf-8"
	}
	return r
}

// RetryAfterMS returns the delay in a response's Retry-After header, in milliseconds. The header may hold seconds
// or a date. Without one the result is 0.
func RetryAfterMS(response sdk.Response) int64 {
	header := response.Headers["retry-after"]
	if date, err := time.Parse(time.RFC1123, header); err == nil {
		return max(time.Until(date).Milliseconds(), 0)
	}
	seconds, _ := strconv.ParseInt(header, 10, 32)
	return 1000 * seconds
}

// DecodeOrSkip decodes a received event into v, and reports whether it could. If not, it
// logs that it skipped what, as in "a message". Returning an error instead would
// only make the platform deliver the same event again.
func DecodeOrSkip(data []byte, v any, what string) bool {
	err := json.Unmarshal(data, v)
	if err != nil {
		fmt.Println("skipped", what, "that cannot be read:", err)
	}
	return err == nil
}

// Field returns a top-level string or number of a JSON object, as text, or "" if there is none. The object may be
// cut short, like the start of an input that the host withheld.
func Field(head []byte, name string) string {
	decoder := json.NewDecoder(bytes.NewReader(head))
	if token, _ := decoder.Token(); token != json.Delim('{') {
		return ""
	}
	for {
		var value json.RawMessage
		key, err := decoder.Token()
		// A number at the very end may have lost digits.
		if err != nil || decoder.Decode(&value) != nil || decoder.InputOffset() == int64(len(head)) {
			return ""
		}
		if key != name {
			continue
		}
		var text string
		if json.Unmarshal(value, &text) != nil && strings.Trim(string(value), "-.0123456789") == "" {
			return string(value)
		}
		return text
	}
}
