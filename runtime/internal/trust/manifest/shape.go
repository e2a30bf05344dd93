package manifest

import (
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

// at and item build the dotted path by which an error names a key or a list element.
func at(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

func item(path string, index int) string { return at(path, strconv.Itoa(index)) }

func sortedKeys[V any](object map[string]V) []string { return slices.Sorted(maps.Keys(object)) }

// normalize refuses what JSON or PostgreSQL cannot hold, and turns each whole
// number into an integer, however it was written. It changes value in place.
func normalize(path string, value any, depth int) (any, error) {
	if depth > strictjson.MaxDepth+1 {
		return nil, invalid(path, "is nested more than %d levels deep", strictjson.MaxDepth)
	}
	var err error
	switch value := value.(type) {
	case nil, bool, int64:
	case string:
		if !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
			return nil, invalid(path, "must be UTF-8 text with no NUL character")
		}
	case uint64:
		return normalizeNumber(path, json.Number(strconv.FormatUint(value, 10)))
	case float64:
		return normalizeNumber(path, json.Number(strconv.FormatFloat(value, 'g', -1, 64)))
	case json.Number:
		return normalizeNumber(path, value)
	case []any:
		for i := range value {
			if value[i], err = normalize(item(path, i), value[i], depth+1); err != nil {
				return nil, err
			}
		}
	case map[string]any:
		for _, key := range sortedKeys(value) {
			if len(key) > maxKey || !utf8.ValidString(key) || strings.ContainsRune(key, 0) {
				return nil, invalid(at(path, key), "must be a key of at most %d bytes of UTF-8, with no NUL character", maxKey)
			}
			if value[key], err = normalize(at(path, key), value[key], depth+1); err != nil {
				return nil, err
			}
		}
	default:
		return nil, invalid(path, "must be a value that JSON can hold; write text as a CBOR text string")
	}
	return value, nil
}

// maxKey bounds a key's length, since keys are copied into the paths in error messages.
const maxKey = 256

func normalizeNumber(path string, number json.Number) (any, error) {
	if whole, err := number.Int64(); err == nil {
		return whole, nil
	}
	if whole, err := strconv.ParseUint(number.String(), 10, 64); err == nil {
		return whole, nil
	}
	float, err := number.Float64()
	switch {
	case err != nil || math.IsNaN(float) || math.IsInf(float, 0):
		return nil, invalid(path, "must be a finite number")
	case !strings.ContainsAny(number.String(), ".eE"):
		return nil, invalid(path, "must fit in 64 bits; write it as a string")
	case float == math.Trunc(float) && math.Abs(float) <= 1<<53:
		return int64(float), nil
	}
	return float, nil
}

// checkShape checks that a normalized tree has the structure of a type in package abi.
func checkShape(path string, value any, t reflect.Type) error {
	if t == reflect.TypeFor[abi.Verify]() {
		return checkVerifyShape(path, value)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return checkShape(path, value, t.Elem())
	case reflect.Struct, reflect.Map:
		return checkObjectShape(path, value, t)
	case reflect.Slice:
		list, ok := value.([]any)
		if !ok {
			return invalid(path, "must be a list, in square brackets")
		}
		for i, element := range list {
			if err := checkShape(item(path, i), element, t.Elem()); err != nil {
				return err
			}
		}
	case reflect.String:
		if !is[string](value) {
			return invalid(path, "must be a string, in quotes")
		}
	case reflect.Bool:
		if !is[bool](value) {
			return invalid(path, "must be true or false, without quotes")
		}
	case reflect.Int, reflect.Int64:
		if !is[int64](value) {
			return invalid(path, "must be a whole number, without quotes")
		}
	case reflect.Float64:
		if !is[int64](value) && !is[float64](value) {
			return invalid(path, "must be a number, without quotes")
		}
	}
	return nil
}

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}

func checkObjectShape(path string, value any, t reflect.Type) error {
	object, ok := value.(map[string]any)
	if !ok {
		return invalid(path, "must be an object, in braces")
	}
	fields := map[string]reflect.Type{}
	if t.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				fields[name] = field.Type
			}
		}
	}
	for _, key := range sortedKeys(object) {
		element := fields[key]
		if t.Kind() == reflect.Map {
			element = t.Elem()
		} else if element == nil {
			return invalid(at(path, key), "is not a known key; %s", hint(key, sortedKeys(fields)))
		}
		if err := checkShape(at(path, key), object[key], element); err != nil {
			return err
		}
	}
	return nil
}

func checkVerifyShape(path string, value any) error {
	switch {
	case is[[]any](value):
		return checkShape(path, value, reflect.TypeFor[[]abi.Proof]())
	case is[map[string]any](value):
		return checkShape(path, value, reflect.TypeFor[abi.Proof]())
	case value != "none":
		return invalid(path, `must be "none", a proof or a list of proofs`)
	}
	return nil
}

// hint suggests what to write instead of an unknown name.
func hint(name string, known []string) string {
	for _, candidate := range known {
		if strings.EqualFold(candidate, name) {
			return "letter case matters: write " + strconv.Quote(candidate)
		}
	}
	if len(known) == 0 {
		return "none is declared"
	}
	return "use one of " + strings.Join(known[:min(len(known), 20)], ", ")
}
