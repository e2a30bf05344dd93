package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/lib/pq"
)

// Unavailable reports whether an error from the database means that it is
// away, read-only, full or too slow, so that the same request may work later.
func Unavailable(err error) bool {
	if refusal, ok := errors.AsType[*pq.Error](err); ok {
		switch refusal.Code.Class() {
		case "08", "40", "53", "57", "58": // connection, deadlock, resources, shutdown or timeout, I/O
			return true
		}
		switch refusal.Code {
		case "25006", "25P03", "55P03": // read-only, idle for too long, lock timeout
			return true
		}
		return false
	}
	_, network := errors.AsType[*net.OpError](err)
	return network ||
		errors.Is(err, driver.ErrBadConn) ||
		errors.Is(err, sql.ErrConnDone) ||
		errors.Is(err, io.EOF) ||
		errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, context.DeadlineExceeded)
}

// ReadOnly reports whether a write was refused because the database takes none.
func ReadOnly(err error) bool {
	refusal, ok := errors.AsType[*pq.Error](err)
	return ok && refusal.Code == "25006"
}

// IsUniqueViolation reports whether a write met a unique constraint.
func IsUniqueViolation(err error) bool {
	refusal, ok := errors.AsType[*pq.Error](err)
	return ok && refusal.Code == "23505"
}

// Text replaces what a text column cannot hold, NUL and invalid UTF-8, with U+FFFD.
func Text(s string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(s, "\uFFFD"), "\x00", "\uFFFD")
}
