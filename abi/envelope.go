// Package abi is the contract between the host and a connector (the guest): the manifest that says what a
// connector may do, and the CBOR messages that cross the sandbox. Host and guests compile these same types.
// docs/abi.md describes them for other languages.
//
// Every exchange is a [Call] answered by a [Reply]. The host calls the guest with an event (calls.go). The guest
// may make host calls meanwhile, and returns effects, which the host carries out only if the call succeeds
// (effects.go). Start reading at envelope.go.
package abi

import (
	"fmt"
	"reflect"

	"github.com/fxamacker/cbor/v2"
)

// Version is the ABI that this package describes.
const Version = 1

// ManifestSection is the custom section of a module that holds its manifest.
const ManifestSection = "bulkhead.manifest"

// Op names a call into the guest, a host call or an effect.
type Op string

// Raw is an encoded CBOR value whose type depends on the op.
type Raw = cbor.RawMessage

// Call is a request in either direction, and also an effect.
type Call struct {
	Op   Op  `json:"op"`
	Args Raw `json:"args,omitempty"`
}

// Reply answers a Call. The empty reply is success with no effect. When Err is
// set, the rest is ignored.
type Reply struct {
	OK      Raw    `json:"ok,omitempty"`
	Effects []Call `json:"effects,omitempty"`
	Err     *Error `json:"err,omitempty"`
}

// Error is a failure reported across the sandbox.
type Error struct {
	Code    string `json:"code,omitempty"`
	Message string `json:"message,omitempty"`
	// RetryAfterMS is the least delay that the platform asked for.
	RetryAfterMS int64 `json:"retry_after_ms,omitempty"`
	// Permanent says that a retry cannot help.
	Permanent bool `json:"permanent,omitempty"`
}

func (e *Error) Error() string {
	if e.Message == "" {
		return e.Code
	}
	return e.Message
}

// Errorf returns an Error with a formatted message.
func Errorf(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Codes that have a meaning to the other side. A guest may use others.
const (
	CodeUnsupported  = "unsupported"  // the op is not known
	CodeInvalid      = "invalid"      // the arguments cannot be read
	CodeDenied       = "denied"       // the manifest or the operator does not allow it
	CodeUnreachable  = "unreachable"  // the request provably did not leave
	CodeUncertain    = "uncertain"    // the request may have taken effect
	CodeTooLarge     = "too_large"    // the reply or frame does not fit an envelope
	CodePoisoned     = "poisoned"     // the guest failed three times on this input
	CodeUnavailable  = "unavailable"  // the host cannot answer now
	CodeUnauthorized = "unauthorized" // the platform does not accept the connection's credential
)

// Bytes is a byte string. A text string is accepted in its place, since many
// encoders cannot tell the two apart.
type Bytes []byte

// UnmarshalCBOR accepts a byte string or a text string.
func (b *Bytes) UnmarshalCBOR(data []byte) error {
	const majorTypeText = 3
	if data[0]>>5 != majorTypeText {
		return Unmarshal(data, (*[]byte)(b))
	}
	var text string
	err := Unmarshal(data, &text)
	*b = Bytes(text)
	return err
}

var (
	// Sorted keys make equal values encode to equal bytes.
	encoder = must(cbor.EncOptions{
		Sort:          cbor.SortCoreDeterministic,
		ShortestFloat: cbor.ShortestFloat16,
		NilContainers: cbor.NilContainerAsEmpty,
	}.EncMode())

	decoder = must(cbor.DecOptions{
		DupMapKey:         cbor.DupMapKeyEnforcedAPF,
		DefaultMapType:    reflect.TypeFor[map[string]any](),
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
		MaxNestedLevels:   64,
		TagsMd:            cbor.TagsForbidden,
		// Platforms deliver invalid UTF-8, and that must not block a connection.
		UTF8: cbor.UTF8DecodeInvalid,
	}.DecMode())
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Marshal encodes a value as deterministic CBOR.
func Marshal(value any) ([]byte, error) { return Append(nil, value) }

// Append is like Marshal, but appends to a buffer that the caller reuses.
func Append(buffer []byte, value any) ([]byte, error) {
	if c := (coder{data: buffer}); c.write(value) {
		return c.data, nil
	}
	encoded, err := encoder.Marshal(value)
	if buffer == nil {
		return encoded, err
	}
	return append(buffer, encoded...), err
}

// Unmarshal decodes CBOR, ignoring unknown keys. Empty data leaves value unchanged, because absent arguments and
// results mean the empty map.
func Unmarshal(data []byte, value any) error { return unmarshal(data, value, false) }

// Borrow is like Unmarshal, but avoids copies: a Raw or a body in the value may point into data.
func Borrow(data []byte, value any) error { return unmarshal(data, value, true) }

func unmarshal(data []byte, value any, borrowing bool) error {
	if c := (coder{reading: true, borrowing: borrowing, data: data}); len(data) == 0 || c.read(value) {
		return nil
	}
	return decoder.Unmarshal(data, value)
}
