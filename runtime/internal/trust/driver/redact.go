package driver

import (
	"bytes"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
)

// scrub redacts the connection's secrets in a CBOR value. Everything that goes
// to a guest or comes from one passes here. It redacts rather than refuses, so
// that one poisoned message cannot stall a poll.
func (c *call) scrub(data []byte) []byte {
	guard := c.d.grant.Guard
	// A string's length can read as the start of an escape and hide what
	// follows, so only data with no such byte can be cleared undecoded.
	if guard.SurelyClean(data) {
		return data
	}
	var value any
	if err := abi.Unmarshal(data, &value); err != nil {
		if guard.Contains(data) {
			c.metSecret = true
			return notCBOR
		}
		return data
	}
	value, changed := c.d.redact(value)
	if !changed {
		return data
	}
	c.metSecret = true
	clean, err := abi.Marshal(value)
	if err != nil {
		return notCBOR
	}
	return clean
}

// notCBOR stands for a value that could not be cleaned: no decoder accepts it.
var notCBOR = []byte{0xff}

func (d *Driver) redact(value any) (_ any, changed bool) {
	inner := func(item any) any {
		clean, found := d.redact(item)
		changed = changed || found
		return clean
	}
	switch value := value.(type) {
	case string:
		clean := d.grant.Guard.RedactString(value)
		return clean, clean != value
	case []byte:
		clean := d.grant.Guard.Redact(value)
		return clean, !bytes.Equal(clean, value)
	case []any:
		for i, item := range value {
			value[i] = inner(item)
		}
	case map[string]any:
		// Keys are the ABI's own words, apart from header names, which headerMap checks.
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

func (d *Driver) headerMap(header http.Header, hidden ...string) map[string]string {
	headers := make(map[string]string, len(header))
	for name, values := range header {
		lower := strings.ToLower(name)
		if !slices.Contains(hidden, lower) && !d.grant.NamesSecret(lower) {
			headers[lower] = strings.Join(values, ", ")
		}
	}
	return headers
}

// head is the start of an input that the guest cannot be given whole. One that
// is over the limit has been cut there, perhaps in the middle of a secret.
func (d *Driver) head(data []byte) []byte {
	return d.grant.Guard.RedactStart(data, headSize, int64(len(data)) > d.maxInput())
}

// forGuest turns any error into one that a guest may see, and logs refusals for the operator.
func (d *Driver) forGuest(err error) *abi.Error {
	e, ok := reported(err)
	if !ok {
		e = abi.Error{Code: abi.CodeUnavailable, Message: "the host cannot answer now"}
	}
	e.Message = d.fitToShow(e.Message)
	if e.Code == abi.CodeDenied {
		d.log(slog.LevelWarn, "refused: %s", e.Message)
	}
	return &e
}

// fitToShow redacts before it cuts, since half a secret would not be found.
func (d *Driver) fitToShow(text string) string {
	return clip(d.grant.Guard.RedactString(text), maxLogLine)
}

func clip(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size], "") + "…"
}
