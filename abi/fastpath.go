package abi

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"slices"
)

// Reflection is slow in WebAssembly, so the envelopes that every message passes through have a fast path. It
// handles only their common shapes, with keys in deterministic order. Everything else, errors included, falls back
// to the CBOR library. A test checks that both give the same results.

// coder either encodes or decodes, so that one list of a type's fields serves for both.
type coder struct {
	reading, borrowing, failed bool
	// data is what was written, or what is left to read.
	data []byte
	// pairs counts the current map's entries that were written, or that are left to read.
	pairs int
}

// open begins a struct, and close ends it.
func (c *coder) open() (start, outer int) {
	start, outer = len(c.data), c.pairs
	if c.reading {
		c.pairs = c.readSize(majorMap)
	} else {
		c.data, c.pairs = append(c.data, majorMap), 0
	}
	return start, outer
}

func (c *coder) close(start, outer int) {
	if c.reading {
		c.fallBackIf(c.pairs != 0)
	} else {
		c.data[start] |= byte(c.pairs) // no struct has more than 23 fields
	}
	c.pairs = outer
}

// fallBackIf leaves the whole value to the library if the condition holds.
func (c *coder) fallBackIf(unsupported bool) { c.failed = c.failed || unsupported }

// key reports whether a field's value comes next.
func (c *coder) key(name string, write bool) bool {
	if !c.reading {
		if write {
			c.data = append(append(c.data, majorText|byte(len(name))), name...)
			c.pairs++
		}
		return write
	}
	if c.pairs == 0 || len(c.data) <= len(name) || c.data[0] != majorText|byte(len(name)) || string(c.data[1:1+len(name)]) != name {
		return false
	}
	c.data = c.data[1+len(name):]
	c.pairs--
	return true
}

func (c *coder) text(name string, value *string, required bool) {
	if !c.key(name, required || *value != "") {
		return
	}
	if c.reading {
		*value = string(c.readString(majorText))
	} else {
		c.writeText(*value)
	}
}

func (c *coder) bytes(name string, value *Bytes, required bool) {
	if !c.key(name, required || len(*value) > 0) {
		return
	}
	if c.reading {
		*value = c.keep(c.readString(majorBytes))
	} else {
		c.writeHead(majorBytes, uint64(len(*value)))
		c.data = append(c.data, *value...)
	}
}

func (c *coder) raw(name string, value *Raw) {
	if !c.key(name, len(*value) > 0) {
		return
	}
	if !c.reading {
		check := coder{data: *value}
		check.skip(fastDepth)
		c.fallBackIf(check.failed || len(check.data) > 0)
		c.data = append(c.data, *value...)
		return
	}
	from := c.data
	c.skip(fastDepth)
	*value = c.keep(from[:len(from)-len(c.data)])
}

func (c *coder) keep(data []byte) []byte {
	if c.borrowing {
		return slices.Clip(data)
	}
	return bytes.Clone(data)
}

func number[N int | int64](c *coder, name string, value *N) {
	if !c.key(name, *value != 0) {
		return
	}
	if c.reading {
		major, argument := c.readHead()
		*value = N(argument)
		c.fallBackIf(major != majorUint || uint64(*value) != argument)
	} else {
		c.writeHead(majorUint, uint64(*value))
	}
	c.fallBackIf(*value < 0)
}

func (c *coder) flag(name string, value *bool) {
	if c.key(name, *value) {
		*value = c.boolean(*value)
	}
}

func (c *coder) optionalFlag(name string, value **bool) {
	if c.key(name, *value != nil) {
		*value = new(c.boolean(*value != nil && **value))
	}
}

func (c *coder) boolean(value bool) bool {
	switch {
	case c.reading:
		simple := c.take(1)
		c.fallBackIf(len(simple) == 0 || simple[0] != simpleFalse && simple[0] != simpleTrue)
		return !c.failed && simple[0] == simpleTrue
	case value:
		c.data = append(c.data, simpleTrue)
	default:
		c.data = append(c.data, simpleFalse)
	}
	return value
}

func (c *coder) headers(name string, value *map[string]string, required bool) {
	if !c.key(name, required || len(*value) > 0) {
		return
	}
	if c.reading {
		c.fallBackIf(*value != nil) // the library would add to it
		count := c.readSize(majorMap)
		*value = make(map[string]string, count)
		for range count {
			key := string(c.readString(majorText))
			(*value)[key] = string(c.readString(majorText))
		}
		c.fallBackIf(len(*value) != count)
		return
	}
	keys := make([]string, 0, len(*value))
	for key := range *value {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	c.writeHead(majorMap, uint64(len(keys)))
	for _, key := range keys {
		c.writeText(key)
		c.writeText((*value)[key])
	}
}

func (c *coder) calls(name string, value *[]Call) {
	if !c.key(name, len(*value) > 0) {
		return
	}
	if c.reading {
		c.fallBackIf(*value != nil)
		*value = make([]Call, c.readSize(majorArray))
	} else {
		c.writeHead(majorArray, uint64(len(*value)))
	}
	for i := range *value {
		c.call(&(*value)[i])
	}
}

// CBOR's major types, shifted into the top three bits of a byte.
const (
	majorUint   = 0 << 5
	majorBytes  = 2 << 5
	majorText   = 3 << 5
	majorArray  = 4 << 5
	majorMap    = 5 << 5
	majorTag    = 6 << 5
	majorSimple = 7 << 5

	simpleFalse, simpleTrue, simpleNull = 0xf4, 0xf5, 0xf6

	// These are well inside the library's limits.
	fastDepth, fastItems = 16, 4096
)

func (c *coder) writeHead(major byte, argument uint64) {
	switch {
	case argument < 24:
		c.data = append(c.data, major|byte(argument))
	case argument <= math.MaxUint8:
		c.data = append(c.data, major|24, byte(argument))
	case argument <= math.MaxUint16:
		c.data = binary.BigEndian.AppendUint16(append(c.data, major|25), uint16(argument))
	case argument <= math.MaxUint32:
		c.data = binary.BigEndian.AppendUint32(append(c.data, major|26), uint32(argument))
	default:
		c.data = binary.BigEndian.AppendUint64(append(c.data, major|27), argument)
	}
}

func (c *coder) writeText(text string) {
	c.writeHead(majorText, uint64(len(text)))
	c.data = append(c.data, text...)
}

func (c *coder) take(size uint64) (taken []byte) {
	if c.fallBackIf(size > uint64(len(c.data))); !c.failed {
		taken, c.data = c.data[:size], c.data[size:]
	}
	return taken
}

// readHead reads an item's type and argument. It falls back for indefinite lengths, tags, floats and rare simple
// values.
func (c *coder) readHead() (major byte, argument uint64) {
	if c.fallBackIf(len(c.data) == 0); c.failed {
		return 0, 0
	}
	first := c.data[0]
	major, argument, c.data = first&0xe0, uint64(first&0x1f), c.data[1:]
	c.fallBackIf(argument > 27 || major == majorTag || major == majorSimple && (first < simpleFalse || first > simpleNull))
	if argument >= 24 {
		size := uint64(1) << (argument - 24)
		argument = 0
		for _, b := range c.take(size) {
			argument = argument<<8 | uint64(b)
		}
	}
	return major, argument
}

func (c *coder) readString(want byte) []byte {
	major, size := c.readHead()
	c.fallBackIf(major != want)
	return c.take(size)
}

func (c *coder) readSize(want byte) int {
	major, size := c.readHead()
	if c.fallBackIf(major != want || size > fastItems); c.failed {
		return 0
	}
	return int(size)
}

// skip moves past one well-formed item.
func (c *coder) skip(depth int) {
	switch major, size := c.readHead(); major {
	case majorBytes, majorText:
		c.take(size)
	case majorArray, majorMap:
		c.fallBackIf(depth == 0 || size > fastItems)
		if major == majorMap {
			size *= 2
		}
		for ; size > 0 && !c.failed; size-- {
			c.skip(depth - 1)
		}
	}
}

// A field is required if its tag lacks omitempty.
const required, optional = true, false

// write appends a value, and reports whether it could.
func (c *coder) write(value any) bool {
	switch v := value.(type) {
	case Call:
		c.call(&v)
	case Reply:
		c.reply(&v)
	case WebhookRequest:
		c.webhookRequest(&v)
	case Message:
		c.message(&v)
	case Response:
		c.response(&v)
	default:
		return false
	}
	return !c.failed
}

// read decodes all the data, or else leaves the value as it is.
func (c *coder) read(value any) bool {
	switch v := value.(type) {
	case *Call:
		return readInto(c, v, (*coder).call)
	case *Reply:
		return readInto(c, v, (*coder).reply)
	case *WebhookRequest:
		return readInto(c, v, (*coder).webhookRequest)
	case *Message:
		return readInto(c, v, (*coder).message)
	case *Response:
		return readInto(c, v, (*coder).response)
	}
	return false
}

func readInto[T any](c *coder, value *T, fields func(*coder, *T)) bool {
	if value == nil {
		return false
	}
	before := *value
	fields(c, value)
	if c.fallBackIf(len(c.data) > 0); c.failed {
		*value = before
	}
	return !c.failed
}

// Each list below is in the order of the encoding: shorter names first.

func (c *coder) call(v *Call) {
	start, outer := c.open()
	c.text("op", (*string)(&v.Op), required)
	c.raw("args", &v.Args)
	c.close(start, outer)
}

func (c *coder) reply(v *Reply) {
	c.fallBackIf(v.Err != nil)
	start, outer := c.open()
	c.raw("ok", &v.OK)
	c.calls("effects", &v.Effects)
	c.close(start, outer)
}

func (c *coder) webhookRequest(v *WebhookRequest) {
	start, outer := c.open()
	c.bytes("body", &v.Body, required)
	c.text("path", &v.Path, required)
	c.text("query", &v.Query, required)
	c.text("method", &v.Method, required)
	c.headers("headers", &v.Headers, required)
	c.close(start, outer)
}

func (c *coder) response(v *Response) {
	c.fallBackIf(v.File != nil)
	start, outer := c.open()
	c.bytes("body", &v.Body, optional)
	number(c, "status", &v.Status)
	c.headers("headers", &v.Headers, optional)
	c.close(start, outer)
}

func (c *coder) message(v *Message) {
	c.fallBackIf(len(v.Attachments) > 0 || v.Command != nil || v.Approval != nil || len(v.Quotes) > 0 || len(v.Omitted) > 0)
	start, outer := c.open()
	c.text("text", &v.Text, required)
	c.text("album", &v.Album, optional)
	c.flag("private", &v.Private)
	number(c, "sent_at", &v.SentAt)
	c.text("reply_to", &v.ReplyTo, optional)
	c.optionalFlag("addressed", &v.Addressed)
	c.text("sender_id", &v.SenderID, required)
	c.text("thread_id", &v.ThreadID, optional)
	c.text("message_id", &v.MessageID, required)
	c.text("sender_name", &v.SenderName, optional)
	c.text("forwarded_from", &v.ForwardedFrom, optional)
	c.text("conversation_id", &v.ConversationID, required)
	c.text("sender_username", &v.SenderUsername, optional)
	c.optionalFlag("sender_verified", &v.SenderVerified)
	c.text("conversation_name", &v.ConversationName, optional)
	c.close(start, outer)
}
