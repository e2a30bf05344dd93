package sdk

import (
	"errors"
	"fmt"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
)

// Permanent returns an error that the host does not retry. It fails a send, or stops a connection until an
// operator saves it again.
func Permanent(format string, args ...any) error {
	return &Error{Code: "failed", Message: fmt.Sprintf(format, args...), Permanent: true}
}

// RetryAfter returns an error that the host retries after at least this delay.
func RetryAfter(delay time.Duration, format string, args ...any) error {
	return &Error{Code: "failed", Message: fmt.Sprintf(format, args...), RetryAfterMS: delay.Milliseconds()}
}

// Uncertain returns an error for a send that may have taken effect. The host retries it only if the manifest sets
// channel.repeat_safe.
func Uncertain(format string, args ...any) error {
	return abi.Errorf(abi.CodeUncertain, format, args...)
}

// Invalid returns an error that refuses an operation's arguments. It is the only error whose text the operation's
// caller sees.
func Invalid(format string, args ...any) error { return abi.Errorf(abi.CodeInvalid, format, args...) }

// ErrorOf returns the [Error] that err is or wraps. For nil, a nil *Error or any other error it
// returns the zero Error, so its fields can be tested without a check.
func ErrorOf(err error) Error {
	if inner, ok := errors.AsType[*Error](err); ok && inner != nil {
		return *inner
	}
	return Error{}
}

// Withheld reports whether the host withheld a response or frame, because it is too
// large or has crashed the connector three times. Asking for the same input again
// fails again, so the connector should ask for less, or skip it.
func Withheld(err error) bool {
	code := ErrorOf(err).Code
	return code == CodeTooLarge || code == CodePoisoned
}

// toWire keeps the code, delay and permanence of a wrapped Error, and the text of the whole chain.
func toWire(err error) *Error {
	wire := Error{Code: "failed"}
	if inner, ok := errors.AsType[*Error](err); ok && inner != nil {
		wire = *inner
	}
	wire.Message = err.Error()
	return &wire
}
