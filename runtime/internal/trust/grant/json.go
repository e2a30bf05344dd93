package grant

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// DecodeObject reads a JSON object and keeps the digits of its numbers.
func DecodeObject(data []byte) (map[string]any, error) {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	object, ok := value.(map[string]any)
	if err != nil || !ok {
		return nil, errors.New("not a JSON object")
	}
	return object, nil
}

func withDefaults(m *abi.Manifest, config map[string]any) map[string]any {
	filled := map[string]any{}
	for name, property := range manifest.Properties(m) {
		if value, ok := property["default"]; ok {
			filled[name] = value
		}
	}
	maps.Copy(filled, config)
	return filled
}

// conditionHolds reports whether the config satisfies a "when" condition.
func conditionHolds(when abi.When, config map[string]any) bool {
	for field, want := range when {
		if !sameValue(config[field], want) {
			return false
		}
	}
	return true
}

// sameValue compares as JSON, since one side's numbers come from CBOR and the other's from JSON.
func sameValue(a, b any) bool {
	left, errLeft := json.Marshal(plainNumbers(a))
	right, errRight := json.Marshal(plainNumbers(b))
	return errLeft == nil && errRight == nil && bytes.Equal(left, right)
}

// plainNumbers copies a JSON value with integers and floats in place of json.Number.
func plainNumbers(value any) any {
	switch value := value.(type) {
	case json.Number:
		if n, err := value.Int64(); err == nil {
			return n
		}
		if n, err := strconv.ParseUint(value.String(), 10, 64); err == nil {
			return n
		}
		n, _ := value.Float64() // Check has refused what is out of range
		return n
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = plainNumbers(item)
		}
		return list
	case map[string]any:
		object := make(map[string]any, len(value))
		for key, item := range value {
			object[key] = plainNumbers(item)
		}
		return object
	}
	return value
}

// anyLeaf reports whether a key or scalar anywhere in a JSON value matches.
func anyLeaf(value any, matches func(leaf any) bool) bool {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			if anyLeaf(item, matches) {
				return true
			}
		}
		return false
	case map[string]any:
		for key, item := range value {
			if matches(key) || anyLeaf(item, matches) {
				return true
			}
		}
		return false
	}
	return matches(value)
}

// matchesFrame reports whether the object has each of these values at its JSON pointer. It also
// deletes keys that differ only in letter case, which a server could read instead.
func matchesFrame(object map[string]any, shape map[string]any) bool {
	for pointer, want := range shape {
		var value any = object
		for key := range jsontext.Pointer(pointer).Tokens() {
			parent, _ := value.(map[string]any)
			dropOtherCases(parent, key)
			value = parent[key]
		}
		if !sameValue(value, want) {
			return false
		}
	}
	return true
}

// dropOtherCases deletes other spellings of key, since some servers ignore the letter case of keys.
func dropOtherCases(object map[string]any, key string) {
	maps.DeleteFunc(object, func(other string, _ any) bool { return other != key && strings.EqualFold(other, key) })
}
