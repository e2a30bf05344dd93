package driver

import (
	"bytes"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// redactCBOR redacts the connection's secrets in a CBOR value. Call arguments, replies and the
// results of host calls all pass through it. It redacts rather than refuses, so that one message
// with a secret in it cannot stall a poll.
func (c *call) redactCBOR(data []byte) []byte {
	clean, redacted := RedactCBOR(c.driver.grant.Guard, data)
	c.redacted = c.redacted || redacted
	return clean
}

// RedactCBOR returns a CBOR value without the guard's secrets, and reports whether it held any.
func RedactCBOR(secrets *guard.Guard, data []byte) (_ []byte, redacted bool) {
	// A CBOR length byte can equal "%" or "\", and would then be read as an escape that hides what
	// follows. Decoding can be skipped only if the data has neither byte.
	if secrets.SurelyClean(data) {
		return data, false
	}
	var value any
	if err := abi.Unmarshal(data, &value); err != nil {
		if secrets.Contains(data) {
			return notCBOR, true
		}
		return data, false
	}
	value, changed := redactValue(secrets, value)
	if !changed {
		return data, false
	}
	clean, err := abi.Marshal(value)
	if err != nil {
		return notCBOR, true
	}
	return clean, true
}

// notCBOR replaces a value that could not be redacted. No decoder accepts it.
var notCBOR = []byte{0xff}

func redactValue(secrets *guard.Guard, value any) (_ any, changed bool) {
	inner := func(item any) any {
		clean, found := redactValue(secrets, item)
		changed = changed || found
		return clean
	}
	switch value := value.(type) {
	case string:
		clean := secrets.RedactString(value)
		return clean, clean != value
	case []byte:
		clean := secrets.Redact(value)
		return clean, !bytes.Equal(clean, value)
	case []any:
		for i, item := range value {
			value[i] = inner(item)
		}
	case map[string]any:
		// Keys need no redaction: they are the ABI's field names, or header names that headerMap has checked.
		for key, item := range value {
			value[key] = inner(item)
		}
	}
	return value, changed
}

func (d *Driver) carriesSecret(r abi.Request) bool {
	encoded, err := abi.Marshal(r)
	return err != nil || d.grant.Guard.Contains(encoded)
}

// headerMap converts headers for the guest. It leaves out the hidden ones, and any whose name holds a secret.
func (d *Driver) headerMap(header http.Header, hidden ...string) map[string]string {
	headers := make(map[string]string, len(header))
	for name, values := range header {
		lower := strings.ToLower(name)
		if !slices.Contains(hidden, lower) && !d.grant.Guard.ContainsFold(lower) {
			headers[lower] = d.grant.Echoes.RedactString(strings.Join(values, ", "))
		}
	}
	return headers
}

// redactedHead returns the start of an input that the guest cannot be given whole. An input over
// the size limit was truncated, perhaps in the middle of a secret.
func (d *Driver) redactedHead(data []byte) []byte {
	return d.grant.Guard.RedactStart(data, headSize, int64(len(data)) > d.maxInput())
}

// errorForGuest turns any error into one that a guest may see, and logs refusals for the operator.
func (d *Driver) errorForGuest(err error) *abi.Error {
	e := d.sanitizeError(err)
	if e.Code == abi.CodeDenied {
		d.log(slog.LevelWarn, "refused: %s", e.Message)
	}
	return e
}

// errorForGuest is the driver's, except that the log does not get the path of a tool call's request.
func (c *call) errorForGuest(err error) *abi.Error {
	if c.invocation == nil {
		return c.driver.errorForGuest(err)
	}
	e := c.driver.sanitizeError(err)
	if e.Code == abi.CodeDenied {
		c.driver.log(slog.LevelWarn, "%.200s: refused: %s", c.invocation.operation.Name, c.driver.withoutPaths(e.Message))
	}
	return e
}

func (d *Driver) sanitizeError(err error) *abi.Error {
	e, ok := asABIError(err)
	if !ok {
		e = abi.Error{Code: abi.CodeUnavailable, Message: "the host cannot answer now"}
	}
	e.Message = d.sanitize(e.Message)
	return &e
}

// A text may have been truncated before its closing quote.
var (
	quotedPath = regexp.MustCompile(`("(?:https?://[^/?"\s]*)?)[/?](?:[^"\\]|\\.)*("?)`)
	bareURL    = regexp.MustCompile(`(https?://[^/?"\s]*)[/?][^"\s]*`)
)

// withoutPaths cuts the paths and queries out of an error of a tool call, for the log. They hold the call's arguments,
// and more people read the log than may see those. An author's development build keeps them.
func (d *Driver) withoutPaths(text string) string {
	if d.isDevBuild() {
		return text
	}
	return bareURL.ReplaceAllString(quotedPath.ReplaceAllString(d.redactText(text), "$1/…$2"), "$1/…")
}

// sanitize makes text safe to log or show. It redacts before it truncates, since the guard would
// not find half a secret.
func (d *Driver) sanitize(text string) string { return truncate(d.redactText(text), maxLogLine) }

func (d *Driver) redactText(text string) string {
	return d.grant.Echoes.RedactString(d.grant.Guard.RedactString(text))
}

func truncate(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size], "") + "…"
}
