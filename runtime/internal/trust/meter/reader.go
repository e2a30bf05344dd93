package meter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"unicode/utf8"
)

const unsupported = "is not part of WebAssembly 2.0; build without threads, exceptions, tail calls and other later features"

const (
	typeI32       = 0x7f
	typeF64       = 0x7c // the last of the plain numbers
	typeFuncref   = 0x70
	typeExternref = 0x6f
	typeFunction  = 0x60
	typeEmpty     = 0x40
)

var valueTypes = map[byte]string{
	typeI32: "i32", 0x7e: "i64", 0x7d: "f32", typeF64: "f64", 0x7b: "v128",
	typeFuncref: "funcref", typeExternref: "externref",
}

var errEnd = errors.New("unexpected end")

// reader decodes the binary format. The first error sticks and every later
// read yields zero, so a caller checks once, after its loop.
type reader struct {
	data []byte
	pos  int
	err  error
}

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *reader) more() bool {
	return r.err == nil && r.pos < len(r.data)
}

func (r *reader) since(start int) []byte {
	return r.data[start:r.pos:r.pos]
}

func (r *reader) rest() []byte {
	return r.bytes(uint32(len(r.data) - r.pos))
}

func (r *reader) bytes(n uint32) []byte {
	if uint64(n) > uint64(len(r.data)-r.pos) {
		r.fail("%w", errEnd)
	}
	if r.err != nil {
		return nil
	}
	r.pos += int(n)
	return r.since(r.pos - int(n))
}

func (r *reader) byte() byte {
	if !r.more() {
		r.fail("%w", errEnd)
		return 0
	}
	r.pos++
	return r.data[r.pos-1]
}

// leb reads a LEB128 number of at most size bytes, without extending its sign.
func (r *reader) leb(size int) uint64 {
	var value uint64
	for i := range size {
		b := r.byte()
		value |= uint64(b&0x7f) << (7 * i)
		if b < 0x80 {
			return value
		}
	}
	r.fail("a number is too long")
	return 0
}

func (r *reader) u32() uint32 {
	value := r.leb(binary.MaxVarintLen32)
	if value > math.MaxUint32 {
		r.fail("a number is too large")
		return 0
	}
	return uint32(value)
}

// i32 reads a signed number.
func (r *reader) i32() int32 {
	start := r.pos
	value := r.leb(binary.MaxVarintLen32)
	spare := 64 - 7*(r.pos-start)
	return int32(int64(value) << spare >> spare)
}

// sized reads a length-prefixed byte string.
func (r *reader) sized() []byte {
	return r.bytes(r.u32())
}

func (r *reader) name() string {
	name := r.sized()
	if !utf8.Valid(name) {
		r.fail("a name is not UTF-8")
	}
	return string(name)
}

// each reads a vector of at most limit items, and returns their number.
func (r *reader) each(what string, limit uint32, item func()) uint32 {
	count := r.u32()
	if count > limit {
		r.fail("%d %s are over the limit of %d", count, what, limit)
	}
	for i := uint32(0); i < count && r.err == nil; i++ {
		item()
	}
	return count
}

// index reads an index, which must be below count.
func (r *reader) index(what string, count int) uint32 {
	index := r.u32()
	if uint64(index) >= uint64(count) {
		r.fail("%s %d does not exist", what, index)
		return 0
	}
	return index
}

// limits reads the size of a table or memory.
func (r *reader) limits() (initial, maximum uint32) {
	switch r.byte() {
	case 0:
		return r.u32(), math.MaxUint32
	case 1:
		return r.u32(), r.u32()
	}
	r.fail("a shared or 64-bit memory or table %s", unsupported)
	return 0, 0
}

// number reads the immediate of a const instruction.
func (r *reader) number(op byte) []byte {
	start := r.pos
	switch op {
	case opI32Const:
		r.leb(5)
	case opI64Const:
		r.leb(10)
	case opF32Const:
		r.bytes(4)
	case opF64Const:
		r.bytes(8)
	}
	return r.since(start)
}

func (r *reader) valueType() byte {
	t := r.byte()
	if valueTypes[t] == "" {
		r.fail("value type 0x%02x %s", t, unsupported)
	}
	return t
}

func (r *reader) referenceType() byte {
	t := r.byte()
	if t != typeFuncref && t != typeExternref {
		r.fail("reference type 0x%02x %s", t, unsupported)
	}
	return t
}

func (r *reader) valueTypes(what string) string {
	var types []byte
	r.each(what, maxValues, func() {
		types = append(types, r.valueType())
	})
	return string(types)
}

func appendU32(out []byte, value uint32) []byte {
	return binary.AppendUvarint(out, uint64(value))
}

// appendPositive writes a non-negative number as signed LEB128.
func appendPositive(out []byte, value uint32) []byte {
	for ; value >= 0x40; value >>= 7 {
		out = append(out, byte(value)|0x80)
	}
	return append(out, byte(value))
}

func appendSized(out, body []byte) []byte {
	return append(appendU32(out, uint32(len(body))), body...)
}

func vector(count uint32, items []byte) []byte {
	return append(appendU32(nil, count), items...)
}
