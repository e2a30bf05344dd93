// Package guard finds known secrets in data, as they are or in the encodings
// that servers echo them in: percent-encoded or JSON-escaped in any mixture,
// base64 at any alignment, hex, and escaped for HTML or a second time as common
// libraries do it. It is a backstop. What keeps a secret from a guest is that
// only the host ever handles it.
package guard

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
)

// MinLength is the shortest secret that is looked for. Shorter ones would match ordinary text.
const MinLength = 8

// Placeholder takes the place of a secret.
const Placeholder = "[redacted]"

// maxAdded bounds the short-lived secrets that are remembered.
const maxAdded = 16

// Guard is safe for concurrent use.
type Guard struct {
	fixed   int
	adding  sync.Mutex
	secrets atomic.Pointer[[]secret]
}

// New returns a guard for the secrets.
func New(secrets ...string) *Guard {
	var known []secret
	for _, text := range secrets {
		if len(text) >= MinLength {
			known = append(known, prepare(text))
		}
	}
	g := &Guard{fixed: len(known)}
	g.secrets.Store(&known)
	return g
}

// Add guards a short-lived secret, such as an access token, until many newer ones have followed.
func (g *Guard) Add(text string) {
	g.adding.Lock()
	defer g.adding.Unlock()
	known := *g.secrets.Load()
	if len(text) < MinLength || slices.ContainsFunc(known, func(s secret) bool { return s.text == text }) {
		return
	}
	recent := known[max(g.fixed, len(known)-maxAdded+1):]
	known = slices.Concat(known[:g.fixed], recent, []secret{prepare(text)})
	g.secrets.Store(&known)
}

// Contains reports whether data holds a secret.
func (g *Guard) Contains(data []byte) bool { return len(g.find(data)) > 0 }

// ContainsJSON reports whether a value's JSON holds a secret. What cannot be encoded counts as holding one.
func (g *Guard) ContainsJSON(value any) bool {
	encoded, err := json.Marshal(value)
	return err != nil || g.Contains(encoded)
}

// SurelyClean reports that data holds neither a secret nor the start of any escape.
func (g *Guard) SurelyClean(data []byte) bool {
	return bytes.IndexByte(data, '%') < 0 && bytes.IndexByte(data, '\\') < 0 && len(findForms(*g.secrets.Load(), data)) == 0
}

// ContainsFold is Holds for short text whose letter case was lost, such as a header's name.
func (g *Guard) ContainsFold(text string) bool {
	for _, data := range [][]byte{bytes.ToLower([]byte(text)), bytes.ToLower(unescape([]byte(text), "%"))} {
		for _, s := range *g.secrets.Load() {
			if slices.ContainsFunc(s.folded, func(form []byte) bool { return bytes.Contains(data, form) }) {
				return true
			}
		}
	}
	return false
}

// Redact returns data with Mark in place of each secret. Clean data is returned as it is.
func (g *Guard) Redact(data []byte) []byte { return redact(data, g.find(data)) }

// RedactStart returns the start of data, redacted, in at most size bytes. If
// data was cut short, it leaves out an end that may be the start of a secret.
func (g *Guard) RedactStart(data []byte, size int, cut bool) []byte {
	const mostPerByte = len(`\u00XX`)
	reach := 0
	for _, s := range *g.secrets.Load() {
		for _, form := range s.forms {
			reach = max(reach, mostPerByte*len(form))
		}
	}
	keep := min(size, len(data))
	if cut {
		keep = max(min(keep, len(data)-reach), 0)
	}
	spans := slices.DeleteFunc(g.find(data[:min(len(data), keep+reach)]), func(s span) bool { return s.start >= keep })
	clean := redact(data[:keep], spans)
	return clean[:min(len(clean), size)]
}

// redact takes spans that start within data, and may end beyond it.
func redact(data []byte, spans []span) []byte {
	if len(spans) == 0 {
		return data
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var clean []byte
	done := 0
	for _, s := range spans {
		if s.start >= done {
			clean = append(append(clean, data[done:s.start]...), Placeholder...)
		}
		done = max(done, s.end)
	}
	return append(clean, data[min(done, len(data)):]...)
}

// RedactString is Redact for text.
func (g *Guard) RedactString(text string) string { return string(g.Redact([]byte(text))) }
