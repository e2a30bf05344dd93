package sandbox

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tetratelabs/wazero/sys"
)

var (
	// ErrBusy means that no instance, slot or memory became available in time. The guest is not at
	// fault, but it may have started and made host calls.
	ErrBusy = errors.New("the sandbox is busy")
	// ErrClosed means that the pool, its module or the engine was closed. The guest did not run.
	ErrClosed = errors.New("the sandbox is closed")
	// ErrTooLarge is wrapped by the GuestError for an envelope over its limit.
	ErrTooLarge = errors.New("over the envelope limit")
)

// InvalidError reports a module that cannot be loaded. Its text names the cause and is safe to show.
type InvalidError struct {
	reason string
}

func (e *InvalidError) Error() string { return e.reason }

func invalid(format string, args ...any) error {
	return &InvalidError{fmt.Sprintf(format, args...)}
}

// GuestError reports a call that trapped, hit a limit, or had its reply refused. The sandbox puts
// no text of the guest's into the error's own.
type GuestError struct {
	cause error
	// Report is what the guest printed as it crashed, and its stack, in lines without control characters.
	// It may be empty, and may quote anything that the guest has seen.
	Report string
}

func (e *GuestError) Error() string { return e.cause.Error() }
func (e *GuestError) Unwrap() error { return e.cause }

func guestError(format string, args ...any) error {
	return &GuestError{cause: fmt.Errorf(format, args...)}
}

func tooLarge(what string, size int64, limit int) error {
	return guestError("%s of %d bytes is %w of %s", what, size, ErrTooLarge, formatBytes(int64(limit)))
}

// describeTrap puts an error from wazero into plain words.
func describeTrap(err error) error {
	var exit *sys.ExitError
	if errors.As(err, &exit) {
		return guestError("the connector exited with code %d", exit.ExitCode())
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	switch cause, _, _ := strings.Cut(err.Error(), "\n"); cause {
	case "stack overflow":
		return errStack
	case "unreachable":
		return guestError("the connector crashed: it panicked or reached unreachable code")
	default:
		return guestError("the connector crashed: %s", printable(cause, 200))
	}
}

// printable reduces text that a module may control to one short line without control characters.
func printable(text string, runes int) string {
	text, _, _ = strings.Cut(text, "\n")
	return CleanLine(fmt.Sprintf("%.*s", runes, text))
}

func formatBytes(n int64) string {
	switch {
	case n%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", n>>20)
	case n%(1<<10) == 0:
		return fmt.Sprintf("%d KiB", n>>10)
	default:
		return fmt.Sprintf("%d bytes", n)
	}
}
