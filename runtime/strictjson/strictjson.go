// Package strictjson reads JSON that people or their programs wrote. It
// refuses what a lenient reader would silently drop or guess at, and names the
// key or the line at fault. SchemaOptions.Describe states the same rules as a
// JSON Schema, for the tools' arguments and for /openapi.json.
package strictjson

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
)

// MaxDepth is the deepest nesting that Decode accepts.
const MaxDepth = 32

// maxArgumentsDepth holds instead within the top-level key "arguments", where a tool may take a recursive filter.
const maxArgumentsDepth = 128

// Decode reads data into v. Unknown or duplicate keys, wrong types, null for
// a top-level key, invalid UTF-8 and trailing data are a *fault.Error with the
// code invalid_request. Fields of type json.RawMessage keep their digits.
// The keys in nullable may be null.
func Decode(data []byte, v any, nullable ...string) error {
	data = textfile.Decode(data)
	if err := scan(data, nullable); err != nil {
		return err
	}
	err := json.Unmarshal(data, v, json.RejectUnknownMembers(true))
	if err == nil {
		return nil
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return syntaxFault(data, err)
	}
	field := dotted(semantic.JSONPointer)
	switch {
	case errors.Is(err, json.ErrUnknownName):
		return fault.Request(field, "%q is not a known key; check its spelling or remove it", field)
	case field == "":
		return fault.Request("", "the JSON must be %s", expectation(semantic))
	default:
		return fault.Request(field, "%q must be %s", field, expectation(semantic))
	}
}

// Complete is Decode into a struct, of which every key that is not marked omitempty must be given.
func Complete(data []byte, v any, nullable ...string) error {
	if err := Decode(data, v, nullable...); err != nil {
		return err
	}
	var given map[string]jsontext.Value
	if err := Decode(data, &given, nullable...); err != nil {
		return err
	}
	for _, key := range keysOf(reflect.TypeOf(v).Elem()) {
		if key.required && given[key.name] == nil {
			return fault.Request(key.name, "%q is required", key.name)
		}
	}
	return nil
}

// scan checks what the unmarshaller has no option for: depth and nulls.
func scan(data []byte, nullable []string) error {
	decoder := jsontext.NewDecoder(bytes.NewReader(data))
	for limit := MaxDepth; ; {
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return fault.Request("", "the JSON is empty")
		} else if err != nil {
			return syntaxFault(data, err)
		}
		depth := decoder.StackDepth()
		if depth == 1 && token.Kind() == '"' {
			if limit = MaxDepth; decoder.StackPointer() == "/arguments" {
				limit = maxArgumentsDepth
			}
		}
		if depth > limit {
			return fault.Request("", "the JSON is nested more than %d levels deep", limit)
		}
		if token.Kind() == 'n' && depth <= 1 {
			if field := dotted(decoder.StackPointer()); field == "" {
				return fault.Request("", "the JSON must not be null")
			} else if !slices.Contains(nullable, field) {
				return fault.Request(field, "%q must not be null; give it a value or leave it out", field)
			}
		}
		if depth == 0 {
			return nil
		}
	}
}

// syntaxFault gives the place and never the text, which may be a secret.
func syntaxFault(data []byte, err error) error {
	syntactic, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return fault.Request("", "the JSON cannot be read")
	}
	field := dotted(syntactic.JSONPointer)
	if errors.Is(err, jsontext.ErrDuplicateName) {
		return fault.Request(field, "the key %q is given twice", field)
	}
	before := data[:min(int(syntactic.ByteOffset), len(data))]
	line := 1 + bytes.Count(before, []byte("\n"))
	column := len(before) - bytes.LastIndexByte(before, '\n')
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return fault.Request(field, "the JSON is not UTF-8 text at line %d; a file may be in another encoding, such as Windows-1252, so save it as UTF-8", line)
	} else if errors.Is(err, io.ErrUnexpectedEOF) {
		return fault.Request(field, "the JSON ends too early, at line %d", line)
	}
	return fault.Request(field, "the JSON is not valid at line %d, column %d: it must be one value, "+
		"with straight double quotes, finite numbers, and no comments or trailing commas", line, column)
}

func dotted(pointer jsontext.Pointer) string {
	return strings.Join(slices.Collect(pointer.Tokens()), ".")
}

// expectation says what a value that could not be read must be.
func expectation(err *json.SemanticError) string {
	zero := reflect.Zero(cmp.Or(err.GoType, reflect.TypeFor[any]()))
	isNumber, outOfRange := err.JSONKind == '0', errors.Is(err, strconv.ErrRange)
	switch {
	case zero.CanUint() && (outOfRange || bytes.HasPrefix(err.JSONValue, []byte("-"))):
		return fmt.Sprintf("a whole number from 0 to %d", uint64(math.MaxUint64)>>(64-err.GoType.Bits()))
	case zero.CanInt() && outOfRange:
		largest := int64(math.MaxInt64) >> (64 - err.GoType.Bits())
		return fmt.Sprintf("a whole number of at most %d digits", len(strconv.FormatInt(largest, 10))-1)
	case outOfRange:
		return "a number from -1e308 to 1e308"
	case zero.CanInt() && isNumber && err.Err == nil:
		return "a whole number in quotes" // Only a field with the option "string" refuses a bare number.
	case (zero.CanInt() || zero.CanUint()) && isNumber && bytes.ContainsAny(err.JSONValue, "eE"):
		return "a whole number, written out in digits"
	}
	return fault.Expected(err.GoType)
}
