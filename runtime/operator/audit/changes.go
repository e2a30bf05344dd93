package audit

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"
)

// Change is what a save did to one field. A list of names has Added and Removed, and any other value From and To.
type Change struct {
	// Field is a dotted path of JSON keys.
	Field string `json:"field"`
	// Label is set where a connector gives the field its name in the form.
	Label   string   `json:"label,omitempty"`
	From    any      `json:"from,omitempty"`
	To      any      `json:"to,omitempty"`
	Added   []string `json:"added,omitempty"`
	Removed []string `json:"removed,omitempty"`
}

// Changes compares two values by their JSON, so that a field which is added to them is audited with no further
// code. Neither may hold a secret. It is the value of the detail "changed".
func Changes(before, after any) []Change {
	return compare([]Change{}, "", asJSON(before), asJSON(after))
}

// A stand-in is what the log shows of a text, then standInMark, then a keyed digest by which Changes sees whether the
// text differs. Changes drops the mark and the digest. The key stays in this process, so no guess can be tested against one.
var standInMark, standInKey = rand.Text(), rand.Text()

func standIn(shown, text string) string {
	digest := hmac.New(sha256.New, []byte(standInKey))
	digest.Write([]byte(text))
	return fmt.Sprintf("%s%s%x", shown, standInMark, digest.Sum(nil))
}

func withoutDigest(value any) any {
	if text, isText := value.(string); isText {
		shown, _, _ := strings.Cut(text, standInMark)
		return shown
	}
	return value
}

// Summary stands, in a field that is given to Changes, for a text that the log must not keep. The log gets its length.
func Summary(text string) string {
	switch length := utf8.RuneCountInString(text); length {
	case 0:
		return ""
	case 1:
		return standIn("1 character", text)
	default:
		return standIn(fmt.Sprint(length, " characters"), text)
	}
}

// Origin is Summary for a URL or a host:port. The log gets its scheme, host and port, since any other part may be a token.
func Origin(address string) string {
	written := strings.TrimSpace(address)
	if !strings.Contains(written, "://") {
		written = "//" + written
	}
	parsed, err := url.Parse(written)
	if err != nil || parsed.Host == "" {
		return Summary(address)
	}
	return standIn(strings.TrimPrefix(parsed.Scheme+"://"+parsed.Host, "://"), address)
}

func asJSON(value any) any {
	encoded, _ := json.Marshal(value) // A value that cannot be encoded cannot be stored either, so its save fails.
	return decode(encoded)
}

// decode keeps numbers as they were written. It returns nil for what is not JSON.
func decode(encoded []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

func compare(changes []Change, field string, before, after any) []Change {
	oldFields, wasObject := before.(map[string]any)
	newFields, isObject := after.(map[string]any)
	if (wasObject || before == nil) && (isObject || after == nil) {
		keys := slices.Concat(slices.Collect(maps.Keys(oldFields)), slices.Collect(maps.Keys(newFields)))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			changes = compare(changes, strings.TrimPrefix(field+"."+key, "."), oldFields[key], newFields[key])
		}
		return changes
	}
	oldNames, wasList := namesOf(before)
	newNames, isList := namesOf(after)
	if wasList && isList {
		if change := (Change{Field: field, Added: without(newNames, oldNames), Removed: without(oldNames, newNames)}); change.Added != nil || change.Removed != nil {
			return append(changes, change)
		}
		return changes
	}
	if reflect.DeepEqual(before, after) || isBlank(before) && isBlank(after) {
		return changes
	}
	return append(changes, Change{Field: field, From: withoutDigest(before), To: withoutDigest(after)})
}

// isBlank reports whether a value means the same as one that is left out.
func isBlank(value any) bool { return value == nil || value == "" || value == false }

// namesOf returns a list of strings as a set. A value that is left out is an empty list.
func namesOf(value any) (names map[string]bool, ok bool) {
	list, isList := value.([]any)
	names = map[string]bool{}
	for _, entry := range list {
		name, isText := entry.(string)
		if !isText {
			return nil, false
		}
		names[name] = true
	}
	return names, isList || value == nil
}

func without(names, others map[string]bool) (rest []string) {
	for name := range names {
		if !others[name] {
			rest = append(rest, name)
		}
	}
	slices.Sort(rest)
	return rest
}
