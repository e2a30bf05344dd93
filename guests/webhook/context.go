package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// contextKeys say whose words a message has, and what belongs with it. A mistake in one never costs the message.
var contextKeys = []string{"quotes", "forwarded_from", "album", "omitted"}

// readContext reads contextKeys, and then names every ignored key to the agent.
func (r *reading) readContext(values map[string][]byte) {
	m := &r.message
	m.Quotes = decodeKey[[]sdk.Quote](r, values, "quotes", `[{"text": "...", "sender_name": "..."}]`)
	m.Omitted = decodeKey[[]string](r, values, "omitted", `["a photo"]`)
	m.Album = string(decodeKey[id](r, values, "album", `"a1"`))
	if author := values["forwarded_from"]; author != nil && string(author) != "false" {
		if author[0] == '"' {
			m.ForwardedFrom = unquote(author)
		} else {
			// The words must not become the sender's own.
			m.ForwardedFrom = "someone"
			r.note(`"forwarded_from" is no name, and is read as "someone"`)
		}
	}
	if m.ForwardedFrom != "" && m.Approval != nil {
		m.Approval = nil
		r.note(`"approval" is ignored, since the message is forwarded`)
	}
	if len(r.ignored) > 0 {
		m.Omitted = append(m.Omitted, describeFields(r.ignored))
	}
}

// decodeKey returns a key's value. It ignores one that a T cannot hold whole.
func decodeKey[T any](r *reading, values map[string][]byte, key, example string) (zero T) {
	if values[key] == nil {
		return zero
	}
	var value T
	decoder := json.NewDecoder(bytes.NewReader(values[key]))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&value) != nil {
		r.note("%q is ignored; it must be such as %s", key, example)
		r.ignore(member{key, values[key]})
		return zero
	}
	return value
}

// ignore records a key that is not carried, unless its value is empty.
func (r *reading) ignore(m member) {
	if !slices.Contains([]string{"null", `""`, "[]", "{}"}, string(m.value)) {
		r.ignored = append(r.ignored, m.key)
	}
}

func describeFields(keys []string) string {
	const mostNamed = 5
	var names []string
	for _, key := range keys[:min(len(keys), mostNamed)] {
		names = append(names, fmt.Sprintf("%.30q", key))
	}
	switch {
	case len(keys) == 1:
		return "the request's field " + names[0]
	case len(keys) > mostNamed:
		names = append(names, fmt.Sprint("and ", len(keys)-mostNamed, " more"))
	}
	return "the request's fields " + strings.Join(names, ", ")
}
