package guard

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
)

const (
	pieceSize = 4
	sieveBits = 13
	maxStride = 48
)

// sieve tells whether data holds one of a secret's forms by looking at only a part of it.
// Wherever a form lies, one of its first stride pieces starts at a multiple of stride.
type sieve struct {
	forms  [][]byte
	stride int
	pieces []piece // sorted by value
	hashes [1 << sieveBits / 64]uint64
}

// piece is the bytes at an offset in a form.
type piece struct {
	value        uint32
	form, offset uint16
}

func newSieve(forms [][]byte) *sieve {
	s := &sieve{forms: forms, stride: maxStride}
	for _, form := range forms {
		s.stride = min(s.stride, len(form)-pieceSize+1)
	}
	s.pieces = make([]piece, 0, len(forms)*s.stride)
	for i, form := range forms {
		for offset := range s.stride {
			value := binary.LittleEndian.Uint32(form[offset:])
			s.pieces = append(s.pieces, piece{value, uint16(i), uint16(offset)})
			s.hashes[hash(value)/64] |= 1 << (hash(value) % 64)
		}
	}
	slices.SortFunc(s.pieces, func(a, b piece) int { return cmp.Compare(a.value, b.value) })
	return s
}

func hash(value uint32) uint32 { return value * 0x9e3779b1 >> (32 - sieveBits) }

func (s *sieve) catches(data []byte) bool {
	for at := 0; at+pieceSize <= len(data); at += s.stride {
		value := binary.LittleEndian.Uint32(data[at:])
		if s.hashes[hash(value)/64]&(1<<(hash(value)%64)) != 0 && s.formAround(data, at, value) {
			return true
		}
	}
	return false
}

// formAround checks a piece in its place, since one such as "&amp" is common in clean data.
func (s *sieve) formAround(data []byte, at int, value uint32) bool {
	first, _ := slices.BinarySearchFunc(s.pieces, value, func(p piece, value uint32) int { return cmp.Compare(p.value, value) })
	for _, p := range s.pieces[first:] {
		if p.value != value {
			break
		}
		if start := at - int(p.offset); start >= 0 && bytes.HasPrefix(data[start:], s.forms[p.form]) {
			return true
		}
	}
	return false
}
