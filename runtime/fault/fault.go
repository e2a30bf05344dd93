// Package fault is the one error shape that callers see: a stable code, a
// message that names the cause and the remedy, and the field it applies to.
// Any other error is internal, and its text goes to the server's log only.
package fault

import (
	"errors"
	"net/http"
)

// Kind says whose problem a fault is. Its value is the HTTP status.
type Kind int

// The kinds of fault.
const (
	Malformed    Kind = http.StatusBadRequest            // the request cannot be read
	Unauthorized Kind = http.StatusUnauthorized          // the caller is unknown
	Forbidden    Kind = http.StatusForbidden             // the caller is known and may not
	NotFound     Kind = http.StatusNotFound              // the subject does not exist
	Conflict     Kind = http.StatusConflict              // the stored state does not allow it
	TooLarge     Kind = http.StatusRequestEntityTooLarge // a size limit
	Unsupported  Kind = http.StatusUnsupportedMediaType  // a body in an encoding that is not taken
	Invalid      Kind = http.StatusUnprocessableEntity   // readable, but not acceptable
	Throttled    Kind = http.StatusTooManyRequests       // too many attempts
	Upstream     Kind = http.StatusBadGateway            // a connector or its platform failed
	Unavailable  Kind = http.StatusServiceUnavailable    // worth retrying later
)

// Status is the HTTP status for the kind.
func (k Kind) Status() int { return int(k) }

// Error is a fault. Its text must be safe to show to the caller.
type Error struct {
	Kind    Kind   `json:"-"`
	Code    string `json:"error"`
	Message string `json:"message"`
	Field   string `json:"field,omitempty"`
	// cause is for the log only.
	cause error
}

// New returns a fault with a formatted message, in which errors are put into plain words.
func New(kind Kind, code, format string, args ...any) *Error {
	return &Error{Kind: kind, Code: code, Message: Sprintf(format, args...)}
}

// Request returns the fault for a request whose field is missing or malformed.
func Request(field, format string, args ...any) *Error {
	return New(Malformed, "invalid_request", format, args...).At(field)
}

// NoSuch returns the fault for a record that does not exist, or that the caller may not see.
func NoSuch(what string) *Error { return New(NotFound, "not_found", "there is no such %s", what) }

// At returns a copy that names the field, as a dotted path.
func (e *Error) At(field string) *Error {
	located := *e
	located.Field = field
	return &located
}

// Because returns a copy that carries an internal error, which the caller does not see.
func (e *Error) Because(cause error) *Error {
	caused := *e
	caused.cause = cause
	return &caused
}

// Cause returns the internal error that the fault in err's chain carries, or else err itself. It is for the log.
func Cause(err error) error {
	if f, ok := errors.AsType[*Error](err); ok && f.cause != nil {
		return f.cause
	}
	return err
}

func (e *Error) Error() string { return e.Message }

// Code returns the code of the fault in err's chain, or "" if there is none.
func Code(err error) string {
	if f, ok := errors.AsType[*Error](err); ok {
		return f.Code
	}
	return ""
}

// Locate returns a fault with its field replaced, and any other error unchanged.
func Locate(err error, field string) error {
	if f, ok := errors.AsType[*Error](err); ok {
		return f.At(field)
	}
	return err
}
