package driver

import (
	"bytes"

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

// head is the start of an input that the guest cannot be given whole. One that
// is over the limit has been cut there, perhaps in the middle of a secret.
func (d *Driver) head(data []byte) []byte {
	return d.grant.Guard.RedactStart(data, headSize, int64(len(data)) > d.maxInput())
}
