package fault

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"reflect"
	"strings"
	"syscall"
	"time"
)

// Plain returns an error's text for a person. Wherever its chain holds one of Go's own errors about
// time, the network, certificates or JSON, plain words replace that part. It adds nothing that the text did not say.
func Plain(err error) string {
	if words := reword(err); words != "" {
		return words
	}
	var causes []error
	switch err := err.(type) { //nolint:errorlint // This walks the chain itself.
	case interface{ Unwrap() error }:
		causes = []error{err.Unwrap()}
	case interface{ Unwrap() []error }:
		causes = err.Unwrap()
	}
	text := err.Error()
	for _, cause := range causes {
		if cause == nil {
			continue
		}
		// A cause comes after the words that introduce it, which may quote a user.
		if at := strings.LastIndex(text, cause.Error()); at >= 0 {
			text = text[:at] + Plain(cause) + text[at+len(cause.Error()):]
		}
	}
	return text
}

// Sprintf formats as fmt.Sprintf does, with each error among the arguments in plain words.
func Sprintf(format string, args ...any) string {
	plain := make([]any, len(args))
	for i, arg := range args {
		if err, isError := arg.(error); isError {
			arg = Plain(err)
		}
		plain[i] = arg
	}
	return fmt.Sprintf(format, plain...)
}

// reword returns the plain words for one link of a chain, or "" if it has none.
//
//nolint:errorlint // Plain walks the chain.
func reword(err error) string {
	switch err {
	case context.DeadlineExceeded, os.ErrDeadlineExceeded:
		return "it timed out"
	case context.Canceled:
		return "it was interrupted"
	case io.EOF, io.ErrUnexpectedEOF:
		return "it was cut off"
	case net.ErrClosed:
		return "the connection was closed"
	}
	switch err := err.(type) {
	case *url.Error:
		return rewordRequest(err)
	case *net.OpError:
		return rewordNetwork(err)
	case *net.DNSError:
		if err.IsNotFound {
			return "DNS knows no such host as " + err.Name
		}
		return "DNS gave no answer for " + err.Name
	case *tls.CertificateVerificationError:
		return rewordCertificate(err.Err)
	case tls.RecordHeaderError:
		return "the server does not speak TLS on that port"
	case *json.SyntaxError:
		return fmt.Sprintf("the JSON is not valid at byte %d", err.Offset)
	case *json.UnmarshalTypeError:
		if err.Field == "" {
			return "the JSON must be " + Expected(err.Type)
		}
		return fmt.Sprintf("%q must be %s", err.Field, Expected(err.Type))
	case interface{ SQLState() string }:
		// The driver asks for this cancellation when a context ends, and the server then speaks of a user's request.
		if err.SQLState() == "57014" {
			return "the database did not finish a statement in time"
		}
	}
	return ""
}

func rewordRequest(err *url.Error) string {
	address, parseErr := url.Parse(err.URL)
	_, network := errors.AsType[*net.OpError](err.Err)
	switch {
	case parseErr != nil || address.Host == "":
		return ""
	case err.Timeout():
		return address.Host + " did not answer in time"
	case network:
		return Plain(err.Err)
	}
	return "the request to " + address.Host + " failed: " + Plain(err.Err)
}

func rewordNetwork(err *net.OpError) string {
	cause := Plain(err.Err)
	if errno, ok := errors.AsType[syscall.Errno](err.Err); ok {
		cause = errno.Error()
	}
	switch {
	case err.Addr == nil:
		return cause
	case err.Op == "listen":
		return fmt.Sprintf("cannot listen on %s: %s", err.Addr, cause)
	case err.Timeout():
		return fmt.Sprintf("%s did not answer in time", err.Addr)
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Sprintf("connection refused by %s", err.Addr)
	}
	return fmt.Sprintf("the connection to %s failed: %s", err.Addr, cause)
}

func rewordCertificate(err error) string {
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return "the server's certificate is signed by an unknown authority"
	} else if name, wrong := errors.AsType[x509.HostnameError](err); wrong {
		return "the server's certificate is not for " + name.Host
	}
	return "the server's certificate cannot be used: " + strings.TrimPrefix(err.Error(), "x509: ")
}

// Expected describes the JSON that a Go type is read from, to follow "must be".
func Expected(t reflect.Type) string {
	switch {
	case t == nil || t.Kind() == reflect.Interface:
		return "a string, a finite number, true, false, a list or an object"
	case t == reflect.TypeFor[time.Time]():
		return `a time in quotes, such as "2030-01-31T09:00:00Z"`
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return "a string, in quotes"
	}
	switch t.Kind() {
	case reflect.Pointer:
		return Expected(t.Elem())
	case reflect.Bool:
		return "true or false, without quotes"
	case reflect.String:
		return "a string, in quotes"
	case reflect.Slice, reflect.Array:
		if t.Elem() == reflect.TypeFor[byte]() {
			return "a string in base64"
		}
		return "a list"
	case reflect.Map, reflect.Struct:
		return "an object"
	case reflect.Float32, reflect.Float64:
		return "a finite number"
	default:
		return "a whole number, without quotes or a point"
	}
}
