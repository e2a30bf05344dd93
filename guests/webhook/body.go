package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// How a body was read.
const (
	asMessage = "message"
	asText    = "text"
	asNothing = "nothing" // it is refused
)

// These bound the response to a body with many unknown keys, and the search for misspelt ones among them.
const (
	maxNotes     = 10
	maxOtherKeys = 100
)

// reading is what became of a body, and why.
type reading struct {
	as      string
	message sdk.Message
	notes   []string
	// nearMiss is set for a body that seems to be meant as a message, and is not read as one.
	nearMiss bool
	// ignored has the keys whose values the message does not carry.
	ignored []string
}

func (r *reading) note(format string, args ...any) {
	if len(r.notes) < maxNotes {
		r.notes = append(r.notes, fmt.Sprintf(format, args...))
	}
}

var gzipStart = []byte{0x1f, 0x8b, 0x08}

// read takes a body as a message in the connector's own format if that is clearly what it is, despite small mistakes.
// Any other body is kept whole, as text, unless that could make a private message public.
func read(body []byte) reading {
	if bytes.HasPrefix(body, gzipStart) {
		return reading{as: asNothing, notes: []string{`nothing was stored: the body is packed with gzip, so send it with "Content-Encoding: gzip"`}}
	}
	var r reading
	document, isJSON := r.repair(body)
	var private bool
	if isJSON && document[0] == '{' {
		if private = r.readObject(members(document)); r.as == asMessage {
			return r
		}
	} else {
		r.nearMiss, private = resemblesMessage(document, isJSON)
		r.notes = []string{whyNoObject(document, isJSON)}
	}
	if r.nearMiss && private {
		r.as = asNothing
		r.notes = append(r.notes, "nothing was stored: the body may be meant as private, and as text it would go to a shared conversation")
		return r
	}
	if text, marked := fromUTF16(body); marked {
		body = text
	}
	r.as, r.message = asText, sdk.Message{ConversationID: "default", SenderID: "webhook", Text: string(bytes.TrimPrefix(body, byteOrderMark))}
	return r
}

// readObject reads the message, or leaves only notes on why there is none. It reports whether the body may be meant as private.
func (r *reading) readObject(given []member) (private bool) {
	var problems reading
	values, near := r.match(given, &problems)
	m := &r.message
	for _, field := range []struct {
		key  string
		into *string
	}{
		{"conversation_id", &m.ConversationID}, {"sender_id", &m.SenderID}, {"text", &m.Text},
		{"message_id", &m.MessageID}, {"thread_id", &m.ThreadID}, {"reply_to", &m.ReplyTo}, {"sender_name", &m.SenderName},
	} {
		*field.into = r.text(field.key, values[field.key], &problems)
	}
	var clear bool
	if m.Private, clear = r.boolean("private", values["private"]); !clear {
		problems.note(`"private" must be true or false`)
	}
	if values["approval"] != nil {
		m.Approval = r.approval(values["approval"], &problems)
	}

	found := 0
	for _, key := range required {
		switch {
		case key == "text" && values["approval"] != nil:
		case values[key] == nil && near[key] != "":
			problems.note("%q is missing; is %q meant?", key, near[key])
		case values[key] == nil:
			problems.note("%q is missing", key)
			continue
		case key != "text" && string(values[key]) == `""`:
			problems.note("%q is empty", key)
		}
		found++
	}
	if len(problems.notes) == 0 {
		r.as = asMessage
		r.readContext(values)
		return m.Private
	}
	r.notes, r.nearMiss = problems.notes, found >= 2
	return r.nearMiss && slices.ContainsFunc(given, func(m member) bool {
		yes, clear := parseBoolean(m.value)
		return (yes || !clear) && resembles(m.key, "private")
	})
}

// match returns the values by the format's own keys, without nulls. near has the keys that only resemble one.
func (r *reading) match(given []member, problems *reading) (values map[string][]byte, near map[string]string) {
	values, near = map[string][]byte{}, map[string]string{}
	set := func(key string, value []byte) {
		if earlier := values[key]; earlier != nil && !bytes.Equal(earlier, value) {
			problems.note("%q is given twice, with different values", key)
		}
		values[key] = value
	}
	var others []member
	for _, m := range given {
		key := strings.ToLower(m.key)
		if known := slices.Contains(keys, key); known && string(m.value) != "null" {
			set(key, m.value)
		} else if !known && len(others) < maxOtherKeys {
			others = append(others, m)
		} else if !known {
			r.ignore(m)
		}
	}
	// Another system's event may have "conversationId", "senderId" and "text", and must stay text.
	missing := 0
	for _, key := range required {
		if values[key] == nil && (key != "text" || values["approval"] == nil) {
			missing++
		}
	}
	for _, m := range others {
		at := slices.IndexFunc(keys, func(key string) bool { return values[key] == nil && resembles(m.key, key) })
		if at < 0 || string(m.value) == "null" {
			r.note("%.40q is not a key of a message, and is ignored", m.key)
			r.ignore(m)
			continue
		}
		key := keys[at]
		// To guess at a typing mistake is safe only where it keeps a message private: "sender_ip" is no sender.
		if yes, _ := parseBoolean(m.value); missing <= 1 && (squash(m.key) == squash(key) || key == "private" && yes) {
			r.note("%q is read as %q", m.key, key)
			set(key, m.value)
		} else {
			r.note("%q is ignored; is %q meant?", m.key, key)
			r.ignore(m)
			near[key] = m.key
		}
	}
	return values, near
}

// text reads a string, or a number with all its digits.
func (r *reading) text(key string, value []byte, problems *reading) string {
	switch {
	case value == nil:
		return ""
	case value[0] == '"':
		if !utf8.Valid(value) {
			r.note("%q is not UTF-8, so some of its characters are replaced", key)
		}
		return unquote(value)
	case value[0] == '-' || value[0] >= '0' && value[0] <= '9':
		if key == "text" || key == "sender_name" {
			r.note("%q is a number, and is read as text", key)
		}
		return string(value)
	}
	problems.note("%q must be a string", key)
	return ""
}

func (r *reading) boolean(key string, value []byte) (yes, clear bool) {
	yes, clear = parseBoolean(value)
	if clear && value != nil && string(value) != "true" && string(value) != "false" {
		r.note("%q is %s, and is read as %t; write true or false without quotes", key, value, yes)
	}
	return yes, clear
}

func parseBoolean(value []byte) (yes, clear bool) {
	if len(value) > len(`"false"`) {
		return false, false
	}
	switch strings.ToLower(strings.Trim(string(value), `"`)) {
	case "true", "yes", "1":
		return true, true
	case "false", "no", "0", "null", "":
		return false, true
	}
	return false, false
}

func (r *reading) approval(value []byte, problems *reading) *sdk.Approval {
	var given struct {
		Handle string
		Allow  json.RawMessage
	}
	err := json.Unmarshal(value, &given)
	allow, clear := r.boolean("approval.allow", given.Allow)
	if err != nil || !clear {
		problems.note(`"approval" must be such as {"handle": "...", "allow": true}`)
	} else if given.Allow == nil {
		r.note(`"approval.allow" is missing, and is read as false`)
	}
	return &sdk.Approval{Handle: given.Handle, Allow: allow}
}
