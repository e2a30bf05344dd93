package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"
)

// Change is what a save did to one field. A list of names has Added and Removed, and any other value From and To.
type Change struct {
	// Field is a dotted path of JSON keys.
	Field   string   `json:"field"`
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

// Summary stands for a text that the log must not keep, or that is too long for it. It differs if the text does.
func Summary(text string) string {
	if text == "" {
		return ""
	}
	return fmt.Sprintf("%d characters (digest %.4x)", utf8.RuneCountInString(text), sha256.Sum256([]byte(text)))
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
	return append(changes, Change{Field: field, From: before, To: after})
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
